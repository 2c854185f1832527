//! The scheduler: when each of the target's threads ran, slept or waited for a CPU, and who woke it.

pub mod allowance;
mod options;
mod records;
pub mod sleeps;
pub mod system_calls;
pub mod thinning;
mod wakers;

use std::time::Duration;

use anyhow::Result;
use aya::programs::RawTracePoint;
use bytemuck::Zeroable;
use rperf_common::cpu::Cpu;
use rperf_common::cpu_ring::RingId;
use rperf_common::scheduler::*;
use rperf_common::windows::extra_levels;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::time::{Instant, timeout_at};

use self::allowance::{AllowanceWatch, Allowances};
pub use self::options::Options;
pub use self::records::Recorded;
use self::records::Records;
use self::sleeps::leaf_alone;
use self::thinning::{Detail, Thinning};
use super::clock::user_code;
use crate::kernel::{self, bpf};
use crate::probes::CpuRings;
use crate::process::LATEST;
use crate::recorder::{Due, Session, Source};
use crate::targets::Scope;
use crate::trace::schedule::CpuTime;

const DRAIN_EVERY: Duration = Duration::from_millis(50);
/// Of the threads that sleep at the start, this many have their stacks read.
const MOST_SLEEPERS_UNWOUND: usize = 1024;
const FILE_LOCK_TRACEPOINTS: [&str; 2] = ["flock_lock_inode", "posix_lock_inode"];

pub struct Period {
    pub schedule: Recorded,
    /// By CPU.
    pub cpu_times: FxHashMap<u32, CpuTime>,
    pub switches: u64,
    pub allowances: Allowances,
}

pub struct Scheduler {
    options: Options,
    intervals: CpuRings,
    stacks: CpuRings,
    records: Records,
    thinning: Thinning,
    allowances: AllowanceWatch,
    /// By CPU: the probes' totals, when the period began.
    unsent_before: Vec<CpuTime>,
    switches_before: u64,
    own_ns_before: u64,
    /// Without `CONFIG_PARAVIRT_TIME_ACCOUNTING`, the kernel charges threads for what the hypervisor takes.
    charges_steal: bool,
    next_drain: Instant,
    is_stopped: bool,
    /// It is ended as measuring stops, since the probes' totals go on growing.
    last_period: Option<Result<Period>>,
}

impl Scheduler {
    /// The probes must have been loaded with `options`.
    pub fn open(session: &mut Session, options: Options) -> Result<Self> {
        session.follow_processes()?;
        let cpus = session.target.cpus.clone();
        let probes = session.probes()?;
        probes.load_task_iterator("rperf_open_intervals")?;
        bpf::attach_raw(&mut probes.ebpf, "rperf_waking", "sched_waking")?;
        bpf::attach_raw(&mut probes.ebpf, "rperf_new_thread", "sched_wakeup_new")?;
        bpf::attach_raw(&mut probes.ebpf, "rperf_switch", "sched_switch")?;
        if probes.btf()?.has_tracepoint(FILE_LOCK_TRACEPOINTS[0]) {
            bpf::with_program(&mut probes.ebpf, "rperf_tried_lock", |it: &mut RawTracePoint| {
                it.load()?;
                FILE_LOCK_TRACEPOINTS.iter().try_for_each(|name| it.attach(name).map(drop))
            })?;
        }
        let mut scheduler = Self {
            options,
            charges_steal: probes.btf()?.offset("rq.prev_steal_time_rq").is_none(),
            intervals: CpuRings::open(&mut probes.ebpf, RingId::Intervals)?,
            stacks: CpuRings::open(&mut probes.ebpf, RingId::SchedulerStacks)?,
            records: Records::default(),
            thinning: Thinning::new(Detail::default(), 0),
            allowances: AllowanceWatch::new(&cpus),
            unsent_before: Vec::new(),
            switches_before: 0,
            own_ns_before: 0,
            next_drain: Instant::now(),
            is_stopped: false,
            last_period: None,
        };
        scheduler.set_detail(Detail::default(), session);
        Ok(scheduler)
    }

    /// Call it before measuring starts.
    pub fn set_detail(&mut self, detail: Detail, session: &Session) {
        self.thinning = Thinning::new(detail, kernel::now());
        self.tell_probes(session);
    }

    /// Leaves out all that came before, such as rperf's own code in a command that it starts.
    pub fn open_window(&mut self, session: &Session) {
        (self.unsent_before, self.switches_before) = (unsent_times(session), switches(session));
        self.own_ns_before = own_ns(session);
        let now = kernel::now();
        self.records.schedule.window = now..u64::MAX;
        self.thinning = self.thinning.next_period(now);
    }

    /// What happened since the start or the last call.
    pub fn take(&mut self, session: &mut Session) -> Result<Period> {
        self.last_period.take().unwrap_or_else(|| self.end_period(session))
    }

    fn end_period(&mut self, session: &mut Session) -> Result<Period> {
        let end = kernel::now();
        self.records.schedule.window.end = end;
        let (unsent, all_switches) = (unsent_times(session), switches(session));
        let switches = all_switches - std::mem::replace(&mut self.switches_before, all_switches);
        let own_before = std::mem::replace(&mut self.own_ns_before, own_ns(session));
        self.records.schedule.own_ns = self.own_ns_before.wrapping_sub(own_before);
        // An interval that ends in between is then seen twice, and never missed.
        let open = open_intervals(session)?;
        let mut closed = self.receive(session);
        self.learn_sleepers(&open, session);
        closed.iter().for_each(|interval| self.records.add(interval, false, session));
        closed.retain(|interval| interval.span.end > end);
        let ended_since =
            FxHashSet::from_iter(closed.iter().map(|it| (it.span.tid, it.span.start)));
        for OpenInterval { interval, .. } in &open {
            if !ended_since.contains(&(interval.span.tid, interval.span.start)) {
                self.records.add(interval, true, session);
            }
        }
        let is_foreign = |it: &OpenInterval| it.interval.span.kind == interval_kind::FOREIGN_RUN;
        if self.is_stopped && open.iter().all(is_foreign) {
            self.records.schedule.end_with_target();
        }
        let allowances = self.allowances.take(self.records.target_threads());
        let mut schedule = std::mem::take(&mut self.records.schedule);
        let mut cpu_times = std::mem::take(&mut self.records.cpu_times);
        self.thinning.finish(&mut schedule);
        for wait in &mut schedule.waits {
            if let Some(point) = &mut wait.point {
                self.records.sleeps.complete(point, wait.start, session);
            }
        }
        for ((cpu, now), before) in (0..).zip(&unsent).zip(&self.unsent_before) {
            let time = cpu_times.entry(cpu).or_default();
            time.run_ns += now.run_ns - before.run_ns;
            time.cpu_ns += now.cpu_ns - before.cpu_ns;
        }
        if self.charges_steal {
            let capacity =
                session.target.cpus.len() as u64 * (schedule.window.end - schedule.window.start);
            cpu_times.values_mut().for_each(|time| time.discount(allowances.steal_ns, capacity));
        }
        (self.unsent_before, self.thinning) = (unsent, self.thinning.next_period(end));
        self.tell_probes(session);
        self.records.begin(end, &open);
        closed.iter().for_each(|interval| self.records.add(interval, false, session));
        Ok(Period { schedule, cpu_times, switches, allowances })
    }

    /// Reads the stacks of the threads that fell asleep before the probes could see it.
    fn learn_sleepers(&mut self, open: &[OpenInterval], session: &mut Session) {
        let mut unwound = 0;
        for OpenInterval { interval: Interval { span, sleep, .. }, registers, details } in open {
            let Span { pid, tid, .. } = *span;
            if sleep.state != 0 && !self.records.sleeps.knows(pid, sleep) {
                unwound += 1;
                let stack = match self.options.copies_stacks
                    && unwound <= MOST_SLEEPERS_UNWOUND
                    && sleep.place.ip != 0
                {
                    true => session.unwind_sleeper(pid, tid, *registers),
                    false => leaf_alone((pid, LATEST), sleep.place.ip, session),
                };
                self.records.sleeps.learn((pid, tid, LATEST), *sleep, (stack, details), session);
            }
        }
    }

    /// The intervals that have ended since the last call. Their stacks are known by the return.
    fn receive(&mut self, session: &mut Session) -> Vec<Interval> {
        let mut intervals = Vec::new();
        let fill = self.intervals.drain(|record| match bytemuck::try_from_bytes::<Span>(record) {
            Ok(run) => intervals.push(Interval { span: *run, ..Interval::zeroed() }),
            Err(_) => intervals.extend(bytemuck::try_from_bytes::<Interval>(record)),
        });
        self.thinning.advance(kernel::now(), intervals.len(), extra_levels(fill));
        self.tell_probes(session);
        let is_command = matches!(session.target.scope, Scope::Command(_));
        let exec_at = if is_command { self.records.schedule.window.start } else { 0 };
        self.stacks.drain(|record| {
            if let Ok(whole) = bytemuck::try_from_bytes::<SleepSampleWithStack>(record) {
                if whole.sample.time >= exec_at {
                    let stack = user_code::unwind(&whole.user, session);
                    self.records.learn(&whole.sample, stack, session);
                }
            } else if let Ok(sample) = bytemuck::try_from_bytes::<SleepSample>(record) {
                let leaf = leaf_alone((sample.pid, sample.time), sample.sleep.place.ip, session);
                self.records.learn(sample, leaf, session);
            }
        });
        // A thread's name and CPU time are those of its latest interval.
        intervals.sort_by_key(|interval| interval.span.end);
        intervals
    }

    fn tell_probes(&self, session: &Session) {
        for cpu in probe_states(session) {
            cpu.level.set(self.thinning.level().into());
            cpu.grid_shift.set(self.thinning.grid_shift().into());
        }
    }
}

impl Source for Scheduler {
    fn start(&mut self, session: &mut Session) -> Result<()> {
        let now = kernel::now();
        let unswitched = probe_states(session).filter(|cpu| cpu.switched_at.get() == 0);
        unswitched.for_each(|cpu| cpu.switched_at.set(now));
        let open = open_intervals(session)?;
        self.records.begin(now, &open);
        // A command is still held, and has only rperf's own code on its stack.
        if !matches!(session.target.scope, Scope::Command(_)) {
            self.learn_sleepers(&open, session);
            // Reading their stacks took time, in which the others ran.
            self.records.begin(now, &open_intervals(session)?);
        }
        self.allowances.start();
        self.next_drain = Instant::now() + DRAIN_EVERY;
        self.open_window(session);
        Ok(())
    }

    fn due(&self) -> Due<'_> {
        let wanted = async {
            tokio::select! {
                () = self.intervals.wanted() => {}
                () = self.stacks.wanted() => {}
            }
        };
        Box::pin(async { drop(timeout_at(self.next_drain, wanted).await) })
    }

    fn drain(&mut self, session: &mut Session) {
        self.next_drain = Instant::now() + DRAIN_EVERY;
        if self.is_stopped {
            return;
        }
        for interval in self.receive(session) {
            self.records.add(&interval, false, session);
        }
        self.allowances.poll(self.records.target_threads());
        let threads = probe_states(session).map(|cpu| cpu.threads.get()).fold(0, u64::wrapping_add);
        let threads = (threads as i64).max(0) as usize;
        self.thinning.allow_for(threads, session.target.cpus.len());
        self.thinning.fit(&mut self.records.schedule, threads);
    }

    fn stop(&mut self, session: &mut Session) {
        self.is_stopped = true;
        self.last_period = Some(self.end_period(session));
    }
}

fn open_intervals(session: &mut Session) -> Result<Vec<OpenInterval>> {
    session.probes.iter().for_each(|probes| probes.members.refresh(&session.target.scope));
    bpf::iterate(&mut session.probes()?.ebpf, "rperf_open_intervals")
}

fn probe_states(session: &Session) -> impl Iterator<Item = &SchedulerCpu> {
    session.probes.iter().flat_map(|probes| &*probes.cpus).map(|cpu| &cpu.scheduler)
}

fn unsent_times(session: &Session) -> Vec<CpuTime> {
    probe_states(session)
        .map(|it| CpuTime { run_ns: it.unsent_run_ns.get(), cpu_ns: it.unsent_cpu_ns.get() })
        .collect()
}

fn switches(session: &Session) -> u64 {
    watched_cpus(session).map(|cpu| cpu.scheduler.switches.get()).sum()
}

fn own_ns(session: &Session) -> u64 {
    watched_cpus(session).map(|cpu| cpu.probe_ns.get()).sum()
}

fn watched_cpus(session: &Session) -> impl Iterator<Item = &Cpu> {
    session.probes.iter().flat_map(|probes| &*probes.cpus).filter(|cpu| cpu.watched.get() != 0)
}
