//! Events that are open on a target.

mod open;

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::event::Event;
use super::scope::EventScope;
use super::tally::{EventReading, Reading};
use crate::kernel::id_list::{IdList, online_cpus};
use crate::kernel::perf_event::PerfEvent;
use crate::recorder::{Session, Source};

/// One source of one event at one scope.
struct OpenEvent {
    event: usize,
    source: usize,
    scope: EventScope,
    /// `None` where the event is not supported.
    file: Option<PerfEvent>,
    leads: bool,
    last: Reading,
}

#[derive(Default)]
pub struct CounterSet {
    /// As they are counted: `:u` is added where nothing more is allowed.
    pub events: Vec<Event>,
    opened: Vec<OpenEvent>,
    /// For a thread on one CPU: an event that runs exactly while the thread is there.
    presence: HashMap<EventScope, (PerfEvent, Reading)>,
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
    fn starts_at_exec(&self, scope: EventScope) -> bool {
        scope.tid.is_some() && scope.tid == self.command
    }

    fn leaders(&self) -> impl Iterator<Item = (EventScope, &PerfEvent)> {
        let opened = self.opened.iter().filter(|it| it.leads);
        let presence = self.presence.iter().map(|(scope, (file, _))| (*scope, file));
        opened.filter_map(|it| Some((it.scope, it.file.as_ref()?))).chain(presence)
    }

    pub fn enable(&mut self) {
        self.started = Some(Instant::now());
        for (_, file) in self.leaders().filter(|(scope, _)| !self.starts_at_exec(*scope)) {
            // An event that did not start is reported as not counted.
            let _ = file.enable();
        }
    }

    pub fn disable(&mut self) {
        self.leaders().for_each(|(_, file)| drop(file.disable()));
        self.window = self.elapsed();
        self.started = None;
    }

    /// Pauses or resumes the events of a PMU that follow threads or cgroups.
    pub fn pause_hardware(&self, is_paused: bool) {
        for file in self.switched_hardware().filter(|it| it.leads).flat_map(|it| &it.file) {
            // An event that stays paused is reported as not counted.
            let _ = if is_paused { file.disable() } else { file.enable() };
        }
    }

    pub fn has_switched_hardware(&self) -> bool {
        self.switched_hardware().any(|it| it.file.is_some())
    }

    fn switched_hardware(&self) -> impl Iterator<Item = &OpenEvent> {
        let is_switched = |scope: EventScope| scope.tid.is_some() || scope.cgroup.is_some();
        self.opened
            .iter()
            .filter(move |it| is_switched(it.scope) && !self.events[it.event].is_software())
    }

    /// The count of a generic event so far. Unlike `read`, it ends no period.
    pub fn peek(&self, generic: &str) -> u64 {
        let is_it = |it: &&OpenEvent| self.events[it.event].generic.as_deref() == Some(generic);
        let files = self.opened.iter().filter(is_it).flat_map(|it| &it.file);
        files.map(|file| Reading::default().advance(file).count).sum()
    }

    /// From the start until the stop, or until now.
    fn elapsed(&self) -> Duration {
        self.started.map_or(self.window, |started| started.elapsed())
    }

    /// What each open event has counted since the last call.
    pub fn read(&mut self) -> Vec<EventReading> {
        self.read_after = self.elapsed();
        let present = |(scope, (file, last)): (&EventScope, &mut (PerfEvent, Reading))| {
            (*scope, last.advance(file).running)
        };
        let present: HashMap<_, _> = self.presence.iter_mut().map(present).collect();
        let sample = |it: &mut OpenEvent| {
            let encoding = &self.events[it.event].sources[it.source].encoding;
            let reading = it.file.as_ref().map(|file| {
                let mut reading = it.last.advance(file);
                if encoding.snapshot {
                    reading.count = it.last.count;
                }
                // The kernel calls an event enabled while its thread runs on any CPU. Scaling by
                // that would count the other CPUs in.
                if let Some(&there) = present.get(&it.scope) {
                    let never_waits = self.events[it.event].is_software();
                    reading.enabled = reading.running.max(if never_waits { 0 } else { there });
                }
                reading
            });
            EventReading { event: it.event, scope: it.scope, scale: encoding.scale, reading }
        };
        self.opened.iter_mut().map(sample).collect()
    }

    /// What each open event has counted since the start.
    pub fn read_totals(&mut self) -> Vec<EventReading> {
        let present = self.presence.values_mut().map(|(_, last)| last);
        self.opened
            .iter_mut()
            .map(|it| &mut it.last)
            .chain(present)
            .for_each(|last| *last = Reading::default());
        self.read()
    }

    /// What the reader of the counts should know. Call this after the last `read`.
    pub fn warnings(&self) -> Vec<String> {
        let on_cpus =
            || self.opened.iter().filter(|it| it.file.is_some() && it.scope.tid.is_none());
        // A CPU's events end when it goes offline, and do not come back with it.
        let stopped_early = |it: &&OpenEvent| {
            let lived = Duration::from_nanos(it.last.enabled) + Duration::from_millis(100);
            it.scope.cgroup.is_none()
                && it.last.running > 0
                && lived < self.read_after.mul_f64(0.98)
        };
        let mut changed = Vec::from_iter(on_cpus().filter(stopped_early).flat_map(|t| t.scope.cpu));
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
