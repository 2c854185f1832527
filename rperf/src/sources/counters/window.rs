//! The few counters that are taken beside the other sources, over the same window.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::{Resource, getrlimit};

use super::budget::{Activity, SwitchBudget};
use super::busy_time::BusyTime;
use super::catalog::Catalog;
use super::event::Group;
use super::metrics::derive;
use super::scope::EventScope;
use super::set::CounterSet;
use super::support::can_count;
use super::tally::{EventReading, tally};
use crate::kernel::pmu::Pmus;
use crate::recorder::{Due, Session, Source};
use crate::schema::counter::Counter;
use crate::targets::{Scope, Target};

const SOFTWARE: &str = "task-clock,context-switches";
const HARDWARE: &str =
    "cycles,instructions,stalled-cycles-frontend,stalled-cycles-backend,cache-misses";
/// Keeps the attach quick. Three quarters of the open files are also left to others.
const MOST_FILES: u64 = 4096;
/// The scheduler's accounts move in steps of 10 ms, which would swamp a shorter window.
const SHORTEST_FOR_TICKS: Duration = Duration::from_millis(50);

/// It never fails: what it cannot count is left out or null, and `warnings` says why.
pub struct Counters {
    set: Option<CounterSet>,
    /// Stands in for task-clock, with its last reading.
    busy: Option<(BusyTime, HashMap<u32, u64>)>,
    /// While hardware counters follow the target, with the time of its next check.
    budget: Option<(SwitchBudget, Instant)>,
    has_paused: bool,
    warnings: Vec<String>,
}

impl Counters {
    pub fn open(target: &Target) -> Self {
        Self::of(target, true)
    }

    /// For a recorder that has the software counts from the scheduler. `None` without a PMU, since any
    /// counter on a thread adds half a microsecond to each of its switches.
    pub fn if_hardware(target: &Target) -> Option<Self> {
        let groups = Catalog::new(Pmus::system()).groups(HARDWARE).ok()?;
        groups.iter().any(|group| can_count(&group[0])).then(|| Self::open(target))
    }

    /// For a watch that goes on for weeks, and should leave the PMU to others.
    pub fn without_hardware(target: &Target) -> Self {
        Self::of(target, false)
    }

    fn of(target: &Target, with_hardware: bool) -> Self {
        let mut warnings = Vec::new();
        let set = open_set(target, with_hardware, &mut warnings);
        let set = set.map_err(|error| warnings.push(format!("no counters: {error:#}"))).ok();
        let needs_busy = set.is_none() || matches!(target.scope, Scope::System | Scope::Cgroups(_));
        let busy = BusyTime::of(target).filter(|_| needs_busy).map(|busy| (busy, HashMap::new()));
        Self { set, busy, budget: None, has_paused: false, warnings }
    }

    /// What was counted since the start or the last call, which was `window` ago.
    pub fn read(&mut self, window: Duration) -> Vec<Counter> {
        let mut counters = Vec::new();
        if let Some(set) = &mut self.set {
            let mut samples = set.read();
            if self.has_paused {
                include_pauses(&mut samples);
            }
            counters.extend(tally(&set.events, samples, |_| ()).into_values().map(|(c, _)| c));
        }
        if let Some(mut busy) = self.busy_counter() {
            if window < SHORTEST_FOR_TICKS {
                (busy.value, busy.supported) = (None, false);
            }
            counters.retain(|counter| !counter.is_clock());
            counters.insert(0, busy);
        }
        counters.iter_mut().for_each(|counter| counter.value = counter.value_or_idle());
        derive(&mut counters, window.as_nanos() as u64);
        counters
    }

    /// For the report's header, after `read`.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.iter().cloned().chain(self.set.iter().flat_map(|s| s.warnings())).collect()
    }

    fn busy_counter(&mut self) -> Option<Counter> {
        let (busy, last) = self.busy.as_mut()?;
        let now = HashMap::from_iter(busy.read());
        // A process that has been reaped takes its account with it.
        let is_whole = !now.is_empty() && last.keys().all(|id| now.contains_key(id));
        let used = now.iter().filter_map(|(id, ns)| Some(ns.saturating_sub(*last.get(id)?))).sum();
        *last = now;
        let mut counter = Counter {
            name: "task-clock".into(),
            generic: Some("task-clock".into()),
            unit: Some("ns".into()),
            value: (is_whole || matches!(busy, BusyTime::Cpus(_)) && used > 0)
                .then_some(used as f64),
            estimated: true,
            ..Counter::default()
        };
        counter.supported = counter.value.is_some();
        counter.set_times(used, used);
        Some(counter)
    }
}

impl Source for Counters {
    fn start(&mut self, _: &mut Session) -> Result<()> {
        self.busy_counter();
        self.set.iter_mut().for_each(CounterSet::enable);
        let budget = SwitchBudget::default();
        let due = Instant::now() + budget.next_check;
        self.budget =
            self.set.as_ref().filter(|set| set.has_switched_hardware()).and(Some((budget, due)));
        Ok(())
    }

    fn due(&self) -> Due<'_> {
        match self.budget {
            Some((_, due)) => Box::pin(tokio::time::sleep_until(due.into())),
            None => Box::pin(std::future::pending()),
        }
    }

    fn drain(&mut self, _: &mut Session) {
        let budget = self.budget.as_mut().filter(|(_, due)| *due <= Instant::now());
        let Some(((budget, due), set)) = budget.zip(self.set.as_ref()) else { return };
        let (cpu_ns, switches) = (set.peek("task-clock"), set.peek("context-switches"));
        if budget.update(Activity { cpu_ns, switches }) {
            set.pause_hardware(budget.is_paused);
            self.has_paused = true;
        }
        *due = Instant::now() + budget.next_check;
    }

    fn stop(&mut self, _: &mut Session) {
        self.budget = None;
        self.set.iter_mut().for_each(CounterSet::disable);
    }
}

/// The software counters of a window, from figures that were measured without them.
pub fn software_counters(cpu_ns: u64, switches: u64, window: Duration) -> Vec<Counter> {
    let counter = |(name, unit, value): (&str, Option<&str>, u64)| {
        let (name, generic, unit) = (name.into(), Some(name.into()), unit.map(String::from));
        let mut counter = Counter {
            name,
            generic,
            unit,
            value: Some(value as f64),
            supported: true,
            ..Counter::default()
        };
        counter.set_times(cpu_ns, cpu_ns);
        counter
    };
    let mut counters = [("task-clock", Some("ns"), cpu_ns), ("context-switches", None, switches)]
        .map(counter)
        .to_vec();
    derive(&mut counters, window.as_nanos() as u64);
    counters
}

/// The kernel does not count a pause as time in which an event should have counted. The first
/// event, the clock, is never paused.
fn include_pauses(samples: &mut [EventReading]) {
    let clocks = samples.iter().filter(|sample| sample.event == 0);
    let whole: HashMap<_, _> =
        clocks.filter_map(|it| Some((it.scope, it.reading?.enabled))).collect();
    for sample in samples.iter_mut().filter(|sample| sample.event >= SOFTWARE.split(',').count()) {
        if let Some((reading, whole)) = sample.reading.as_mut().zip(whole.get(&sample.scope)) {
            reading.enabled = reading.enabled.max(*whole);
        }
    }
}

fn open_set(
    target: &Target,
    with_hardware: bool,
    warnings: &mut Vec<String>,
) -> Result<CounterSet> {
    let mut catalog = Catalog::new(Pmus::system());
    let mut groups = catalog.groups(SOFTWARE)?;
    let hardware = if with_hardware { catalog.groups(HARDWARE)? } else { Vec::new() };
    let scopes = EventScope::all_of(target).len() as u64;
    let room = MOST_FILES.min(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4);
    let fits = |events: usize| scopes * events as u64 <= room;
    ensure!(fits(groups.len() + 1), "{scopes} threads or CPUs would need too many open files");
    let countable = |group: &&Group| can_count(&group[0]);
    if fits(groups.len() + 1 + hardware.iter().filter(countable).count()) {
        groups.extend(hardware);
    } else {
        warnings.push(format!("no hardware counters: {scopes} threads or CPUs are too many"));
    }
    CounterSet::open(&groups, target, target.scope.follows_children(), EventScope::all_of)
}
