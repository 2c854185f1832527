//! The scheduler: when each of the target's threads ran, slept or waited for a CPU, and who woke it.

pub mod allowance;
mod options;
mod records;
pub mod sleeps;
pub mod system_calls;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rperf_common::scheduler::*;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::time::{Instant, timeout_at};

use self::allowance::{AllowanceWatch, Allowances};
pub use self::options::Options;
use self::records::Records;
use self::sleeps::{SleepPoint, Sleeps, leaf_alone};
use super::clock;
use crate::kernel::{self, bpf};
use crate::probes::Ring;
use crate::process::LATEST;
use crate::recorder::{Due, Session, Source};
use crate::targets::Scope;
use crate::trace::schedule::{CpuTime, Schedule};

const DRAIN_EVERY: Duration = Duration::from_millis(50);
/// About a millisecond, and in step with no timer.
const FINEST_GRID_SHIFT: u32 = 20;
/// Beyond either, the grid is made coarser, so that memory and the probes' traffic stay flat.
const MOST_INTERVALS: usize = 100_000;
const MOST_GRID_POINTS: u64 = 16_384;
/// Of the threads that sleep at the start, this many have their stacks read.
const MOST_SLEEPERS_UNWOUND: usize = 1024;

pub struct Period {
    pub schedule: Schedule<Arc<SleepPoint>>,
    /// By CPU.
    pub cpu_times: FxHashMap<u32, CpuTime>,
    pub switches: u64,
    pub allowances: Allowances,
}

pub struct Scheduler {
    options: Options,
    ring: Ring,
    records: Records,
    allowances: AllowanceWatch,
    /// By CPU: the probes' totals, when the period began.
    unsent_before: Vec<CpuTime>,
    switches_before: u64,
    first_grid_shift: u32,
    /// Without `CONFIG_PARAVIRT_TIME_ACCOUNTING`, the kernel charges threads for what the hypervisor takes.
    charges_steal: bool,
    next_drain: Instant,
    stopped_at: Option<u64>,
}

impl Scheduler {
    /// The probes must have been loaded with `options`.
    pub fn open(session: &mut Session, options: Options) -> Result<Self> {
        session.follow_processes()?;
        let first_grid_shift = FINEST_GRID_SHIFT + (session.target.cpus.len() / 16).max(1).ilog2();
        let cpus = session.target.cpus.clone();
        let probes = session.probes()?;
        probes.load_task_iterator("rperf_open_intervals")?;
        bpf::attach_raw(&mut probes.ebpf, "rperf_waking", "sched_waking")?;
        bpf::attach_raw(&mut probes.ebpf, "rperf_new_thread", "sched_wakeup_new")?;
        bpf::attach_raw(&mut probes.ebpf, "rperf_switch", "sched_switch")?;
        let now = kernel::now();
        for cpu in probes.cpus.iter() {
            cpu.scheduler.grid_shift.set(first_grid_shift.into());
            cpu.scheduler.switched_at.set(now);
        }
        Ok(Self {
            options,
            charges_steal: probes.btf()?.offset("rq.prev_steal_time_rq").is_none(),
            ring: Ring::take(&mut probes.ebpf, "INTERVALS")?,
            records: Records {
                schedule: Schedule::starting(now, first_grid_shift),
                cpu_times: FxHashMap::default(),
                sleeps: Sleeps::default(),
            },
            allowances: AllowanceWatch::new(&cpus),
            unsent_before: Vec::new(),
            switches_before: 0,
            first_grid_shift,
            next_drain: Instant::now(),
            stopped_at: None,
        })
    }

    /// Leaves out all that came before, such as rperf's own code in a command that it starts.
    pub fn open_window(&mut self, session: &Session) {
        (self.unsent_before, self.switches_before) = (unsent_times(session), switches(session));
        self.records.schedule.window = kernel::now()..u64::MAX;
    }

    /// What happened since the start or the last call.
    pub fn take(&mut self, session: &mut Session) -> Result<Period> {
        let end = self.stopped_at.unwrap_or_else(kernel::now);
        self.records.schedule.window.end = end;
        let (unsent, all_switches) = (unsent_times(session), switches(session));
        let switches = all_switches - std::mem::replace(&mut self.switches_before, all_switches);
        // An interval that ends in between is then seen twice, and never missed.
        let open = self.open_intervals(session)?;
        let mut closed = FxHashSet::default();
        self.drain_ring(session, |interval| _ = closed.insert((interval.tid, interval.start)));
        for OpenInterval { interval, .. } in &open {
            if !closed.contains(&(interval.tid, interval.start)) {
                self.records.add(interval, true, session);
            }
        }
        if open.iter().all(|open| open.interval.kind == interval_kind::FOREIGN_RUN)
            && self.stopped_at.is_some()
        {
            self.records.schedule.end_with_target();
        }
        let allowances = self.allowances.take(self.records.target_threads());
        let next = Schedule::starting(end, self.first_grid_shift);
        let mut schedule = std::mem::replace(&mut self.records.schedule, next);
        schedule.complete.push(schedule.window.clone());
        self.records.schedule.window.end = u64::MAX;
        open.iter().for_each(|open| self.records.note_thread(&open.interval));
        self.tell_grid(session);
        let mut cpu_times = std::mem::take(&mut self.records.cpu_times);
        for ((cpu, now), before) in (0..).zip(&unsent).zip(&self.unsent_before) {
            let time = cpu_times.entry(cpu).or_default();
            time.run_ns += now.run_ns - before.run_ns;
            time.cpu_ns += now.cpu_ns - before.cpu_ns;
        }
        self.unsent_before = unsent;
        if self.charges_steal {
            let capacity =
                session.target.cpus.len() as u64 * (schedule.window.end - schedule.window.start);
            cpu_times.values_mut().for_each(|time| time.discount(allowances.steal_ns, capacity));
        }
        Ok(Period { schedule, cpu_times, switches, allowances })
    }

    fn open_intervals(&mut self, session: &mut Session) -> Result<Vec<OpenInterval>> {
        session.probes.iter().for_each(|probes| probes.members.refresh(&session.target.scope));
        let open =
            bpf::iterate::<OpenInterval>(&mut session.probes()?.ebpf, "rperf_open_intervals")?;
        if self.is_before_exec(session) {
            return Ok(open);
        }
        let mut unwound = 0;
        for OpenInterval { interval, registers, details } in &open {
            let Interval { pid, tid, sleep, .. } = *interval;
            if sleep.state != 0 && !self.records.sleeps.knows(pid, &sleep) {
                unwound += 1;
                let stack = match self.options.copies_stacks && unwound <= MOST_SLEEPERS_UNWOUND {
                    true => session.unwind_sleeper(pid, tid, *registers),
                    false => leaf_alone((pid, LATEST), sleep.ip, session),
                };
                self.records.sleeps.learn((pid, LATEST), sleep, (stack, details), session);
            }
        }
        Ok(open)
    }

    /// A command that is still held has only rperf's own code on its stack.
    fn is_before_exec(&self, session: &Session) -> bool {
        matches!(session.target.scope, Scope::Command(_)) && self.unsent_before.is_empty()
    }

    fn drain_ring(&mut self, session: &mut Session, mut on_interval: impl FnMut(&Interval)) {
        let is_command = matches!(session.target.scope, Scope::Command(_));
        let exec_at = if is_command { self.records.schedule.window.start } else { 0 };
        self.ring.drain(|record| {
            if let Ok(interval) = bytemuck::try_from_bytes::<Interval>(record) {
                on_interval(interval);
                self.records.add(interval, false, session);
            } else if let Ok(whole) = bytemuck::try_from_bytes::<SleepSampleWithStack>(record) {
                if whole.sample.time >= exec_at {
                    self.records.learn(&whole.sample, session.unwind(&whole.user), session);
                }
            } else if let Ok(sample) = bytemuck::try_from_bytes::<SleepSample>(record) {
                let leaf = leaf_alone((sample.pid, sample.time), sample.sleep.ip, session);
                self.records.learn(sample, leaf, session);
            }
        });
    }

    fn tell_grid(&self, session: &Session) {
        let cpus = session.probes.iter().flat_map(|probes| &*probes.cpus);
        cpus.for_each(|cpu| cpu.scheduler.grid_shift.set(self.records.schedule.grid_shift.into()));
    }
}

impl Source for Scheduler {
    fn start(&mut self, session: &mut Session) -> Result<()> {
        self.open_intervals(session)?.iter().for_each(|it| self.records.note_thread(&it.interval));
        self.allowances.start();
        self.next_drain = Instant::now() + DRAIN_EVERY;
        self.open_window(session);
        Ok(())
    }

    fn due(&self) -> Due<'_> {
        Box::pin(async { drop(timeout_at(self.next_drain, self.ring.wanted()).await) })
    }

    fn drain(&mut self, session: &mut Session) {
        self.next_drain = Instant::now() + DRAIN_EVERY;
        self.drain_ring(session, |_| {});
        self.allowances.poll(self.records.target_threads());
        let schedule = &mut self.records.schedule;
        let grid_points = (kernel::now() - schedule.window.start) >> schedule.grid_shift;
        // Each thread needs an interval or two at any resolution.
        let most = MOST_INTERVALS.max(8 * schedule.threads.len().min(MOST_INTERVALS));
        if grid_points > MOST_GRID_POINTS || schedule.runs.len() + schedule.waits.len() > most {
            // The samples that are left after a while are those at the coarser strides.
            let coarseness = schedule.grid_shift + 1 - self.first_grid_shift;
            schedule.coarsen(|time| clock::is_kept(time, coarseness));
            self.tell_grid(session);
        }
    }

    fn stop(&mut self, _: &mut Session) {
        let now = kernel::now();
        (self.stopped_at, self.records.schedule.window.end) = (Some(now), now);
    }
}

fn unsent_times(session: &Session) -> Vec<CpuTime> {
    let cpus = session.probes.iter().flat_map(|probes| &*probes.cpus).map(|cpu| &cpu.scheduler);
    cpus.map(|it| CpuTime { run_ns: it.unsent_run_ns.get(), cpu_ns: it.unsent_cpu_ns.get() })
        .collect()
}

fn switches(session: &Session) -> u64 {
    let cpus = session.probes.iter().flat_map(|probes| &*probes.cpus);
    cpus.filter(|cpu| cpu.watched.get() != 0).map(|cpu| cpu.scheduler.switches.get()).sum()
}
