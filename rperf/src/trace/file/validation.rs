//! What analyses may take for granted of a trace that was read from a file.
//!
//! A new field that is an index, a time or a list in order needs a line here.

use std::ops::Range;

use anyhow::{Result, ensure};

use crate::output::Report;
use crate::trace::schedule::Waker;
use crate::trace::{CpuState, FIRST_TASK, Trace};

/// Over 36 years of uptime. A few such times still add up without overflow.
const LATEST_NS: u64 = 1 << 60;
const MOST_CPUS: u32 = 1 << 16;
const MOST_SAMPLE_NS: u64 = 1 << 40;
const MOST_TICKS: u64 = 1 << 26;
const MOST_WEIGHT: f32 = 1e9;

pub fn check(trace: &Trace) -> Result<()> {
    let checker = Checker(trace);
    checker.window()?;
    checker.machine()?;
    checker.code()?;
    checker.schedule()?;
    checker.samples()?;
    checker.actors()?;
    checker.resources()?;
    checker.requests()?;
    trace.attachments.lock.iter().try_for_each(Report::validate)?;
    trace.attachments.c2c.iter().try_for_each(Report::validate)
}

fn each<T>(items: impl IntoIterator<Item = T>, what: &str, is: impl Fn(T) -> bool) -> Result<()> {
    ensure!(items.into_iter().all(is), "{what} is impossible");
    Ok(())
}

fn in_order<T, K: PartialOrd>(items: &[T], what: &str, key: impl Fn(&T) -> K) -> Result<()> {
    ensure!(items.is_sorted_by_key(key), "its {what} are out of order");
    Ok(())
}

/// Whether these times follow each other.
fn rise(times: &[u64]) -> bool {
    times.is_sorted() && times.last() < Some(&LATEST_NS)
}

fn spans_in_order(spans: &[Range<u64>], what: &str) -> Result<()> {
    each(spans, what, |span| rise(&[span.start, span.end]))?;
    each(spans.windows(2), what, |pair| pair[0].end <= pair[1].start)
}

/// Whether amounts of time can be added up.
fn fit(amounts: impl IntoIterator<Item = u64>) -> bool {
    amounts.into_iter().map(u128::from).sum::<u128>() < LATEST_NS.into()
}

struct Checker<'a>(&'a Trace);

impl Checker<'_> {
    fn is_site(&self, id: usize) -> bool {
        id < self.0.sites.len()
    }

    fn is_resource(&self, id: usize) -> bool {
        id < self.0.resources.len()
    }

    fn is_function(&self, id: usize) -> bool {
        id < self.0.functions.len()
    }

    fn is_actor(&self, id: u32) -> bool {
        id.checked_sub(FIRST_TASK).is_none_or(|task| (task as usize) < self.0.tasks.len())
    }

    fn window(&self) -> Result<()> {
        let Trace { schedule, machine, sample_ns, .. } = self.0;
        each([&schedule.window], "its window", |it| rise(&[it.start, it.end]))?;
        let capacity = self.0.duration_ns().saturating_mul(machine.cpus.len() as u64);
        each([capacity], "its length", |it| it < LATEST_NS)?;
        spans_in_order(&schedule.complete, "a complete time")?;
        // These may reach beyond the window.
        let complete_ns: u64 = schedule.complete.iter().map(|it| it.end - it.start).sum();
        let is_step = |ns: u64| {
            (1..MOST_SAMPLE_NS).contains(&ns)
                && self.0.duration_ns().max(complete_ns) / ns < MOST_TICKS
        };
        each([*sample_ns], "its rate of samples", is_step)?;
        each([schedule.own_ns], "rperf's own time", |ns| fit([ns]))
    }

    fn machine(&self) -> Result<()> {
        let machine = &self.0.machine;
        ensure!(!machine.cpus.is_empty(), "it has no CPU");
        each(machine.cpus.windows(2), "the order of its CPUs", |pair| pair[0] < pair[1])?;
        let bound = machine.affinities.iter().flat_map(|it| &it.cpus);
        let named = machine.cpus.iter().chain(&machine.offered_cpus).chain(bound);
        each(named.chain(machine.cpu_times.keys()), "a CPU", |cpu| *cpu < MOST_CPUS)?;
        let times = machine.cpu_times.values().flat_map(|it| [it.run_ns, it.cpu_ns]);
        ensure!(fit(times.chain([machine.steal_ns])), "a CPU time is impossible");
        each(&machine.throttlings, "a quota", |it| it.cpus.is_finite() && it.cpus >= 0.0)?;
        machine.throttlings.iter().try_for_each(|it| spans_in_order(&it.periods, "a throttling"))
    }

    fn code(&self) -> Result<()> {
        each(&self.0.polling_sites, "a task's site", |site| self.is_site(*site))?;
        let calls = self.0.sites.iter().flat_map(|site| &site.path);
        each(calls, "a stack", |call| self.is_function(call.function))
    }

    fn schedule(&self) -> Result<()> {
        let schedule = &self.0.schedule;
        each(&schedule.runs, "a run", |run| {
            rise(&[run.start, run.end]) && run.cpu < MOST_CPUS && run.tid < FIRST_TASK
        })?;
        each(&schedule.waits, "a wait", |wait| {
            rise(&[wait.start, wait.woken, wait.end])
                && self.is_actor(wait.tid)
                && wait.woken_from.is_none_or(|site| self.is_site(site))
                && !matches!(wait.waker, Waker::Thread(id) if !self.is_actor(id))
                && wait
                    .point
                    .is_none_or(|it| self.is_resource(it.resource) && self.is_site(it.site))
        })?;
        let runs = schedule.runs.iter().map(|run| run.end - run.start);
        let waits = schedule.waits.iter().map(|wait| wait.end - wait.start);
        ensure!(fit(runs.chain(waits)), "the length of its runs and waits is impossible");
        Ok(())
    }

    fn samples(&self) -> Result<()> {
        in_order(&self.0.samples, "samples", |sample| sample.time)?;
        each(&self.0.samples, "a sample", |sample| {
            let has_resource = match sample.state {
                CpuState::Spinning(id) | CpuState::Calling(id) => self.is_resource(id),
                _ => true,
            };
            rise(&[sample.time])
                && self.is_site(sample.site)
                && has_resource
                && sample.task.is_none_or(|id| id >= FIRST_TASK && self.is_actor(id))
        })
    }

    fn actors(&self) -> Result<()> {
        each(self.0.schedule.threads.keys(), "a thread", |tid| self.is_actor(*tid))?;
        let charged = self.0.schedule.threads.values().map(|thread| thread.cpu_ns);
        ensure!(fit(charged), "a thread's CPU time is impossible");
        each(&self.0.tasks, "a task", |task| (0.0..MOST_WEIGHT).contains(&task.weight))?;
        in_order(&self.0.processes, "processes", |process| process.start)?;
        each(&self.0.processes, "a process", |process| rise(&[process.start, process.end]))
    }

    fn resources(&self) -> Result<()> {
        let shared_lines = &self.0.shared_lines;
        each(&self.0.lock_instances, "a lock", |lock| {
            self.is_resource(lock.resource) && lock.owners.iter().all(|it| rise(&[it.read_at]))
        })?;
        let are_samples = |indexes: &[u32]| {
            indexes.is_sorted() && indexes.iter().all(|it| (*it as usize) < self.0.samples.len())
        };
        each(&self.0.holdings, "a lock's holding", |it| {
            self.is_resource(it.resource) && are_samples(&it.held) && are_samples(&it.owned)
        })?;
        each(&self.0.handoffs, "a hand-off", |it| self.is_site(it.0.0) && self.is_site(it.0.1))?;
        each(shared_lines, "a cache line", |line| {
            line.resource.is_none_or(|id| self.is_resource(id))
                && line.sites.iter().all(|(site, _)| self.is_site(*site))
                && fit(line.sites.iter().map(|(_, amount)| *amount))
        })?;
        ensure!(fit(shared_lines.iter().map(|line| line.cost_ns)), "a line's cost is impossible");
        Ok(())
    }

    fn requests(&self) -> Result<()> {
        let requests = &self.0.requests;
        each([requests.thinning.grid_shift], "the grid of its requests", |it| {
            (1u64 << it.min(63)) < LATEST_NS
        })?;
        let served = requests.listeners.iter().map(|it| &it.totals);
        let amounts = served.chain(requests.peers.iter().map(|it| &it.totals)).flat_map(|it| {
            let counts =
                [it.count, it.overlaps, it.pushes, it.held_by_nagle, it.accept_queue_drops];
            let buckets = it.histogram.0.iter().flat_map(|it| [it.count, it.max_ns]);
            counts
                .into_iter()
                .chain([it.accept_queue_filled, it.total_ns, it.max_ns])
                .chain(buckets)
        });
        ensure!(fit(amounts), "a total of requests is impossible");
        let lists =
            [(&requests.served, requests.listeners.len()), (&requests.calls, requests.peers.len())];
        for (exchanges, endpoints) in lists {
            in_order(exchanges, "requests", |exchange| exchange.start)?;
            each(exchanges, "a request", |it| {
                (it.endpoint as usize) < endpoints
                    && rise(&[it.start, it.end])
                    && rise(&[it.read_at])
            })?;
            ensure!(fit(exchanges.iter().map(|it| it.end - it.start)), "a request is impossible");
        }
        Ok(())
    }
}
