//! From raw totals of addresses and stacks to a report of names.

mod blocked;
mod deadlock;
mod draft;
mod fold;
mod shares;

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use self::draft::{Draft, Drafter};
use super::name;
use super::report::{Grouping, Lock, Report, group};
use crate::process::SharedMemory;
use crate::report::{Header, Site};
use crate::runtimes::native::waits::Class;
use crate::sources::locks::totals::{Identity, Totals};
use crate::sources::locks::{BlockedThread, Measured, Options, Period};
use crate::symbols::Symbols;
use crate::target::cgroup;

const MOST_BLOCKED: usize = 1000;
/// Of idle waits, of which a pool has one for each thread.
const MOST_IDLE_PARTS: usize = 32;

/// The named parts of the report that is being gathered.
pub struct Analysis {
    options: Options,
    /// Whether a lock that other processes can map has been entered.
    pub has_shared_lock: bool,
    pub has_seen_spinlock: bool,
    locks: Vec<Lock>,
    idle: Vec<Lock>,
    unclassified: Vec<Lock>,
}

/// What makes two accounts one lock: its readers and writers, or the processes that share it.
#[derive(PartialEq, Eq, Hash)]
enum Place {
    Private { address: u64, pid: u32 },
    Shared(SharedMemory),
}

impl Analysis {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            has_shared_lock: false,
            has_seen_spinlock: false,
            locks: Vec::new(),
            idle: Vec::new(),
            unclassified: Vec::new(),
        }
    }

    /// Symbolises raw totals and adds them to the report. Returns the name that each lock was given.
    pub fn add(
        &mut self,
        totals: Totals,
        measured: Measured,
        symbols: &mut Symbols,
    ) -> FxHashMap<Identity, String> {
        let accounts: Vec<_> = totals.into_accounts().collect();
        let cgroups = if self.options.by_cgroup {
            cgroup::names().into_iter().collect()
        } else {
            Default::default()
        };
        let mut drafter = Drafter {
            options: &self.options,
            measured,
            symbols,
            cgroups,
            sites: Default::default(),
        };
        let mut drafts: Vec<_> = accounts
            .into_iter()
            .flat_map(|(identity, account)| drafter.drafts(identity, account))
            .collect();

        drafts.sort_by_key(|draft| Reverse(draft.taker.as_ref().map(|(_, ns)| *ns)));
        let (mut by_place, mut names) =
            (FxHashMap::<Place, String>::default(), FxHashMap::default());
        for draft in drafts {
            let place = place(&draft);
            self.has_shared_lock |=
                matches!((&place, draft.class), (Some(Place::Shared(_)), Class::Lock(_)));
            let name = match place {
                Some(place) => {
                    by_place.entry(place).or_insert_with(|| name_of(&draft, symbols)).clone()
                }
                None => name_of(&draft, symbols),
            };
            let list = match draft.class {
                Class::Lock(_) => &mut self.locks,
                Class::Idle(_) => &mut self.idle,
                Class::Unclassified => &mut self.unclassified,
            };
            list.extend(draft.parts.into_iter().map(|part| Lock { name: name.clone(), ..part }));
            names.insert(draft.identity, name);
        }
        let most = self.options.most_parts;
        for (list, most) in [
            (&mut self.locks, most),
            (&mut self.idle, MOST_IDLE_PARTS),
            (&mut self.unclassified, most),
        ] {
            *list = fold::fold(std::mem::take(list), most);
        }
        names
    }

    /// Adds a period's last totals, and hands over all that was added since the last report.
    pub fn report(&mut self, period: Period, mut header: Header, symbols: &mut Symbols) -> Report {
        let names = self.add(period.totals, period.measured, symbols);
        let named = |thread: BlockedThread| {
            let lock = names.get(&thread.identity).cloned().unwrap_or_default();
            blocked::name(thread, lock, symbols)
        };
        let mut blocked: Vec<_> = period.blocked.into_iter().filter_map(named).collect();
        let deadlocks = deadlock::find(&blocked);
        blocked.sort_by_key(|thread| Reverse(thread.waited_ns));
        header.lose("blocked_threads_unlisted", blocked.len().saturating_sub(MOST_BLOCKED) as u64);
        blocked.truncate(MOST_BLOCKED);
        let rows = |parts: &mut Vec<Lock>| group(std::mem::take(parts), Grouping::Class);
        Report {
            header,
            min_wait_ns: self.options.min_wait.as_nanos() as u64,
            locks: rows(&mut self.locks),
            idle: rows(&mut self.idle),
            unclassified: rows(&mut self.unclassified),
            blocked,
            deadlocks,
            ..Report::default()
        }
    }
}

fn place(draft: &Draft) -> Option<Place> {
    let Identity { address, pid, .. } = draft.identity;
    match &draft.futex {
        // A glibc rwlock's readers and writers sleep on the two halves of one word.
        Some(futex) if draft.class.is_rwlock() && futex.data.shared.is_none() => {
            Some(Place::Private { address: address & !7, pid })
        }
        Some(futex) => {
            Some(futex.data.shared.map_or(Place::Private { address, pid }, Place::Shared))
        }
        None => (!draft.identity.is_futex()).then_some(Place::Private { address, pid }),
    }
}

fn name_of(draft: &Draft, symbols: &Symbols) -> String {
    let taker: Option<&Site> = draft.taker.as_ref().map(|(site, _)| site);
    let kind = draft.parts.first().map_or("lock", |part| &part.kind);
    if !draft.identity.is_futex() {
        return name::kernel::lock_name(
            draft.identity.address,
            kind,
            draft.detail,
            taker,
            symbols.kernel(),
        );
    }
    match draft.futex.as_ref().and_then(|futex| futex.used_as.name) {
        Some(name) => name.into(),
        None => name::user::lock_name(
            draft.futex.as_ref().and_then(|futex| symbols.variable(&futex.data)).as_ref(),
            kind,
            taker,
        ),
    }
}
