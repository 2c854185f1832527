//! What is on the screen, and how reports and keys change it.

use super::keys::Key;
use super::totals;
use crate::live::Identity;
use crate::live::watch::Interval;
use crate::output::Report as _;
use crate::reports::lock::report::Lock;
use crate::reports::lock::{Field, View};

pub const COLUMNS: [Field; 5] =
    [Field::Contended, Field::AvgWait, Field::WaitTotal, Field::WaitMax, Field::WaitP99];

#[derive(Default)]
pub struct State {
    pub view: View,
    pub shows_totals: bool,
    pub shows_help: bool,
    pub totals: Option<Interval>,
    latest: Option<Interval>,
    /// The latest interval and the totals at the moment of the pause. Counting goes on.
    frozen: Option<[Option<Interval>; 2]>,
    /// One of those, filtered and sorted.
    pub shown: Option<Interval>,
    /// The selection follows a lock as the order changes. Without one it is the worst lock.
    pub(super) selected: Option<Identity>,
    /// How far the selected lock's page is scrolled, while that is open.
    pub detail: Option<usize>,
}

impl State {
    pub fn new(view: View) -> Self {
        Self { view: View { histogram: true, ..view }, ..Self::default() }
    }

    pub fn add(&mut self, mut interval: Interval) {
        // Filtering comes first, because the totals forget addresses and minor callers.
        let filtered = interval.locks.arranged(&self.view).into_owned();
        // That a filter matched nothing in one interval is no warning for the totals.
        let header = std::mem::replace(&mut interval.locks, filtered).header;
        let mut for_totals = interval.clone();
        for_totals.locks.header = header;
        totals::add(&mut self.totals, for_totals);
        self.latest = Some(interval);
        self.arrange();
    }

    pub fn is_paused(&self) -> bool {
        self.frozen.is_some()
    }

    pub fn rows(&self) -> &[Lock] {
        self.shown.as_ref().map_or(&[], |shown| &shown.locks.locks)
    }

    /// `None` if the selected lock had no wait in what is shown.
    pub fn selected_row(&self) -> Option<usize> {
        let is_selected = |lock| self.selected.as_ref().is_none_or(|id| *id == Identity::of(lock));
        self.rows().iter().position(is_selected)
    }

    pub fn press(&mut self, key: Key) {
        let showed_help = std::mem::take(&mut self.shows_help);
        match (key, self.detail) {
            (Key::Help, _) => self.shows_help = !showed_help,
            (Key::Back | Key::Open, _) if showed_help => {}
            (Key::Move(lines), Some(scroll)) => {
                self.detail = Some(scroll.saturating_add_signed(lines))
            }
            (Key::Move(lines), None) => {
                let row = self.selected_row().map_or(0, |row| row.saturating_add_signed(lines));
                self.selected = self.rows().get(row).or(self.rows().last()).map(Identity::of);
            }
            (Key::Open, None) => {
                self.selected = self.rows().get(self.selected_row().unwrap_or(0)).map(Identity::of);
                self.detail = self.selected.as_ref().map(|_| 0);
            }
            (Key::Back, Some(_)) => self.detail = None,
            (Key::Back, None) => self.selected = None,
            (Key::Sort(step), _) => {
                let column = COLUMNS.iter().position(|field| *field == self.view.sort).unwrap_or(0);
                let column = (column as isize + step).rem_euclid(COLUMNS.len() as isize);
                self.view.sort = COLUMNS[column as usize];
            }
            (Key::Totals, _) => self.shows_totals ^= true,
            (Key::Stacks, _) => self.view.stacks ^= true,
            (Key::Reset, _) => (self.totals, self.frozen) = (None, None),
            (Key::Pause, _) => {
                self.frozen =
                    (!self.is_paused()).then(|| [self.latest.clone(), self.totals.clone()]);
            }
            (Key::Open | Key::Redraw | Key::Suspend | Key::Quit, _) => {}
        }
        self.arrange();
    }

    fn arrange(&mut self) {
        let sources = self.frozen.as_ref().map_or([&self.latest, &self.totals], <[_; 2]>::each_ref);
        let order = View { sort: self.view.sort, ..View::default() };
        let source = sources[usize::from(self.shows_totals)].as_ref();
        self.shown = source.map(|it| Interval {
            latency: None,
            locks: it.locks.arranged(&order).into_owned(),
            budget: it.budget.clone(),
        });
    }
}
