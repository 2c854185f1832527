//! Events that are open on a target.

mod open;

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

pub use self::open::can_count;
use super::event::Event;
use super::spot::Spot;
use super::tally::{Reading, Sample};
use crate::kernel::id_list::{IdList, online_cpus};
use crate::kernel::perf_event::PerfEvent;
use crate::recorder::{Session, Source};

/// One source of one event at one spot.
struct Tap {
    event: usize,
    source: usize,
    spot: Spot,
    /// `None` where the event is not supported.
    file: Option<PerfEvent>,
    leads: bool,
    last: Reading,
}

#[derive(Default)]
pub struct CounterSet {
    /// As they are counted: `:u` is added where nothing more is allowed.
    pub events: Vec<Event>,
    taps: Vec<Tap>,
    /// For a thread on one CPU: an event that runs exactly while the thread is there.
    presence: HashMap<Spot, (PerfEvent, Reading)>,
    /// The command's process, whose events the kernel starts at its exec.
    command: Option<u32>,
    inherit: bool,
    inherit_threads_only: bool,
    files: usize,
    online: IdList,
    /// How long counting had gone on at the last read.
    read_after: Duration,
    started: Option<Instant>,
    window: Duration,
    warnings: BTreeSet<String>,
}

impl Source for CounterSet {
    fn start(&mut self, _: &mut Session) -> anyhow::Result<()> {
        self.enable();
        Ok(())
    }

    fn stop(&mut self, _: &mut Session) {
        self.disable();
    }
}

impl CounterSet {
    fn starts_at_exec(&self, spot: Spot) -> bool {
        spot.tid.is_some() && spot.tid == self.command
    }

    fn leaders(&self) -> impl Iterator<Item = (Spot, &PerfEvent)> {
        let taps = self.taps.iter().filter(|tap| tap.leads);
        let presence = self.presence.iter().map(|(spot, (file, _))| (*spot, file));
        taps.filter_map(|tap| Some((tap.spot, tap.file.as_ref()?))).chain(presence)
    }

    pub fn enable(&mut self) {
        self.started = Some(Instant::now());
        for (_, file) in self.leaders().filter(|(spot, _)| !self.starts_at_exec(*spot)) {
            // An event that did not start is reported as not counted.
            let _ = file.enable();
        }
    }

    pub fn disable(&mut self) {
        self.leaders().for_each(|(_, file)| drop(file.disable()));
        self.window = self.elapsed();
        self.started = None;
    }

    /// From the start until the stop, or until now.
    fn elapsed(&self) -> Duration {
        self.started.map_or(self.window, |started| started.elapsed())
    }

    /// What each tap has counted since the last call.
    pub fn read(&mut self) -> Vec<Sample> {
        self.read_after = self.elapsed();
        let present = |(spot, (file, last)): (&Spot, &mut (PerfEvent, Reading))| {
            (*spot, last.advance(file).running)
        };
        let present: HashMap<_, _> = self.presence.iter_mut().map(present).collect();
        let sample = |tap: &mut Tap| {
            let encoding = &self.events[tap.event].sources[tap.source].encoding;
            let reading = tap.file.as_ref().map(|file| {
                let mut reading = tap.last.advance(file);
                if encoding.snapshot {
                    reading.count = tap.last.count;
                }
                // The kernel calls an event enabled while its thread runs on any CPU. Scaling by
                // that would count the other CPUs in.
                if let Some(&there) = present.get(&tap.spot) {
                    let never_waits = self.events[tap.event].is_software();
                    reading.enabled = reading.running.max(if never_waits { 0 } else { there });
                }
                reading
            });
            Sample { event: tap.event, spot: tap.spot, scale: encoding.scale, reading }
        };
        self.taps.iter_mut().map(sample).collect()
    }

    /// What each tap has counted since the start.
    pub fn read_totals(&mut self) -> Vec<Sample> {
        let present = self.presence.values_mut().map(|(_, last)| last);
        self.taps
            .iter_mut()
            .map(|tap| &mut tap.last)
            .chain(present)
            .for_each(|last| *last = Reading::default());
        self.read()
    }

    /// What the reader of the counts should know. Call this after the last `read`.
    pub fn warnings(&self) -> Vec<String> {
        let on_cpus =
            || self.taps.iter().filter(|tap| tap.file.is_some() && tap.spot.tid.is_none());
        // A CPU's events end when it goes offline, and do not come back with it.
        let stopped_early = |tap: &&Tap| {
            let lived = Duration::from_nanos(tap.last.enabled) + Duration::from_millis(100);
            tap.spot.cgroup.is_none()
                && tap.last.running > 0
                && lived < self.read_after.mul_f64(0.98)
        };
        let mut changed = Vec::from_iter(on_cpus().filter(stopped_early).flat_map(|t| t.spot.cpu));
        if let (Some(_), Ok(now)) = (on_cpus().next(), online_cpus()) {
            let differs = |cpu: &&u32| now.contains(cpu) != self.online.contains(cpu);
            changed.extend(now.iter().chain(self.online.iter()).filter(differs));
        }
        let changed = IdList::from_iter(changed);
        let hotplug = (!changed.is_empty()).then(|| {
            format!("CPU {changed} went offline or came online, and was not counted from then on")
        });
        self.warnings.iter().cloned().chain(hotplug).collect()
    }

    fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.insert(warning.into());
    }
}
