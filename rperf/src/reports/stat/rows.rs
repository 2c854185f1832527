//! Sorts samples into the rows of a report: by event, by cgroup, and by CPU, core or thread.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;

use crate::kernel::child::Ended;
use crate::kernel::topology::Topology;
use crate::schema::counter::{Aggregate, Aggregation, Counter};
use crate::sources::counters::EventScope;
use crate::sources::counters::event::Event;
use crate::sources::counters::metrics::derive;
use crate::sources::counters::tally::{EventReading, tally};
use crate::targets::{Scope, Target, name_of, threads_of};

/// A cgroup's index, and the ids that name a part, outermost first.
type Key = (Option<usize>, Option<[u32; 3]>);

pub struct Rows {
    per: Option<Aggregation>,
    topology: Topology,
    cgroups: Vec<String>,
    /// Read early, since a thread's name goes when it exits.
    thread_names: HashMap<u32, String>,
    /// Among all the threads of a system, most count nothing.
    hides_zeros: bool,
}

impl Rows {
    pub fn new(per: Option<Aggregation>, target: &Target) -> Result<Self> {
        let needs_topology =
            per.is_some_and(|kind| ![Aggregation::Thread, Aggregation::Cpu].contains(&kind));
        Ok(Self {
            per,
            topology: if needs_topology { Topology::read()? } else { Topology::default() },
            cgroups: target.spec.cgroups.iter().map(|name| name.trim().into()).collect(),
            thread_names: HashMap::new(),
            hides_zeros: per == Some(Aggregation::Thread) && matches!(target.scope, Scope::System),
        })
    }

    /// Where events must be opened for these rows to be told apart.
    pub fn scopes(&self, target: &Target) -> Vec<EventScope> {
        match self.hides_zeros {
            true => target
                .scope
                .processes()
                .into_iter()
                .flat_map(threads_of)
                .map(EventScope::thread)
                .collect(),
            false => EventScope::all_of(target),
        }
    }

    pub fn learn_thread_names(&mut self, target: &Target) {
        if self.per == Some(Aggregation::Thread) {
            let tids = self.scopes(target).into_iter().flat_map(|scope| scope.tid);
            self.thread_names.extend(tids.filter_map(|tid| Some((tid, name_of(tid)?))));
        }
    }

    /// The rows in perf's order, with their metrics.
    pub fn counters(
        &self,
        events: &[Event],
        samples: Vec<EventReading>,
        elapsed: Duration,
        command: Option<&Ended>,
    ) -> Vec<Counter> {
        let mut tallied = tally(events, samples, |scope| self.key(scope));
        for (index, event) in events.iter().enumerate() {
            // No row of its own: rperf takes it itself, or its threads were gone.
            let has_row = tallied
                .range((index, (None, None))..)
                .next()
                .is_some_and(|(key, _)| key.0 == index);
            if !has_row && event.core_kind.is_none() {
                tallied.insert((index, (None, None)), (unopened(event, elapsed, command), 0));
            }
        }
        let mut rows: Vec<_> = tallied.into_iter().collect();
        for ((_, (cgroup, ids)), (counter, cpus)) in &mut rows {
            counter.cgroup = cgroup.map(|index| self.cgroups[index].clone());
            counter.part = self.per.zip(*ids).map(|(kind, ids)| self.part(kind, ids, *cpus));
        }
        match self.per {
            Some(Aggregation::Thread) => rows.sort_by(|(a, (left, _)), (b, (right, _))| {
                a.0.cmp(&b.0)
                    .then(right.value.unwrap_or(-1.0).total_cmp(&left.value.unwrap_or(-1.0)))
            }),
            Some(Aggregation::Cpu) => {
                rows.sort_by_key(|((event, (cgroup, ids)), _)| (*cgroup, *event, *ids))
            }
            _ => rows.sort_by_key(|((event, (cgroup, ids)), _)| (*ids, *cgroup, *event)),
        }
        let mut counters: Vec<_> = rows.into_iter().map(|(_, (counter, _))| counter).collect();
        derive(&mut counters, elapsed.as_nanos() as u64);
        counters
            .retain(|counter| !self.hides_zeros || counter.value.is_some_and(|value| value > 0.0));
        counters
    }

    fn key(&self, scope: EventScope) -> Key {
        let cpu = scope.cpu.and_then(|cpu| self.topology.cpu(cpu));
        let ids = self.per.and_then(|kind| match kind {
            Aggregation::Thread => scope.tid.map(|tid| [tid, 0, 0]),
            Aggregation::Cpu => scope.cpu.map(|cpu| [cpu, 0, 0]),
            Aggregation::Core => cpu.map(|cpu| [cpu.socket, cpu.die, cpu.core]),
            Aggregation::Die => cpu.map(|cpu| [cpu.socket, cpu.die, 0]),
            Aggregation::Socket => cpu.map(|cpu| [cpu.socket, 0, 0]),
            Aggregation::Node => cpu.map(|cpu| [cpu.node, 0, 0]),
        });
        (scope.cgroup, ids)
    }

    fn part(&self, kind: Aggregation, [id, die, core]: [u32; 3], cpus: u32) -> Aggregate {
        let (name, cpus) = match kind {
            Aggregation::Thread => {
                (format!("{}-{id}", self.thread_names.get(&id).map_or("", String::as_str)), None)
            }
            Aggregation::Cpu => (format!("CPU{id}"), None),
            Aggregation::Core => (format!("S{id}-D{die}-C{core}"), Some(cpus)),
            Aggregation::Die => (format!("S{id}-D{die}"), Some(cpus)),
            Aggregation::Socket => (format!("S{id}"), Some(cpus)),
            Aggregation::Node => (format!("N{id}"), Some(cpus)),
        };
        Aggregate { kind, name, cpus }
    }
}

fn unopened(event: &Event, elapsed: Duration, command: Option<&Ended>) -> Counter {
    let time = match event.generic.as_deref() {
        Some("duration_time") => Some(elapsed),
        Some("user_time") => command.map(|ended| ended.user),
        Some("system_time") => command.map(|ended| ended.system),
        _ => None,
    };
    let value = time.map(|time| time.as_nanos() as f64);
    let mut counter = Counter { value, supported: true, ..event.blank_counter() };
    let elapsed_ns = elapsed.as_nanos() as u64;
    counter.set_times(elapsed_ns, if value.is_some() { elapsed_ns } else { 0 });
    counter
}
