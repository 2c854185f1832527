//! One Go process: its waits while the uprobes are in, and an estimate of those while they are out.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use anyhow::Result;
use rperf_common::go::{MOST_FRAMES, SemaphoreEvent};
use rperf_common::lock::{FutexCall, kind};

use super::budget::Budget;
use super::queues::{Lock, Queues, Sleeper};
use super::recent::{Finding, Recent};
use super::uprobes::Uprobes;
use crate::cache::Cache;
use crate::kernel::{self, memory};
use crate::process::comm::comm_words;
use crate::process::{LATEST, NoticedLock, Stack};
use crate::recorder::Session;
use crate::runtimes::RuntimeId;
use crate::runtimes::go::semaphores;
use crate::runtimes::go::waits::{self, SemaphoreUse};
use crate::runtimes::native::waits::{Class, LockType, Use};
use crate::runtimes::task_log::{ProbedLog, ProbedWait, Release};
use crate::sources::locks::open_waits::BlockedThread;
use crate::sources::locks::options::Options;
use crate::sources::locks::totals::{
    Futex, Identity, Role, StackSample, ThreadStack, Totals, Weight,
};
use crate::targets::name_of;

const MOST_REMEMBERED: usize = 16_384;
const MOST_BLOCKED: usize = 256;
/// A shorter wait that the end of its process cuts off is no sign of trouble.
const STUCK_AFTER_NS: u64 = 400_000_000;

enum State {
    New,
    Watching {
        since_ns: u64,
    },
    /// The recent findings, which took `window_ns`, stand for the time from `since_ns` on.
    Paused {
        since_ns: u64,
        window_ns: u64,
    },
}

pub struct Watch {
    runtime: RuntimeId,
    log: ProbedLog,
    options: Options,
    pub uprobes: Uprobes,
    /// The address of `runtime.semtable`.
    table: Option<u64>,
    pub has_missed_sleepers: bool,
    state: State,
    budget: Budget,
    queues: Queues,
    /// Since the budget was last full.
    recent: Recent,
    stacks: Cache<Box<[u64]>, (Stack, Option<SemaphoreUse>), MOST_REMEMBERED>,
    /// By semaphore.
    locks: Cache<(u64, LockType), Rc<Lock>, MOST_REMEMBERED>,
}

impl Watch {
    pub fn new(
        runtime: RuntimeId,
        uprobes: Uprobes,
        table: Option<u64>,
        options: &Options,
        log: ProbedLog,
    ) -> Self {
        let (budget, queues, recent, stacks, locks) = Default::default();
        let (options, state) = (options.clone(), State::New);
        Self {
            runtime,
            log,
            options,
            uprobes,
            table,
            has_missed_sleepers: false,
            state,
            budget,
            queues,
            recent,
            stacks,
            locks,
        }
    }

    /// Puts the uprobes in when the budget allows. `has_lost` says that events may be missing.
    pub fn go_on(
        &mut self,
        has_lost: bool,
        session: &mut Session,
        totals: &mut Totals,
    ) -> Result<()> {
        match self.state {
            State::Watching { .. } if has_lost => self.end_all_waits(kernel::now(), totals),
            State::New => self.uprobes.attach(&mut session.probes()?.ebpf)?,
            State::Paused { .. }
                if self.budget.is_full(kernel::now()) && self.uprobes.are_gone() =>
            {
                self.uprobes.attach(&mut session.probes()?.ebpf)?;
            }
            _ => return Ok(()),
        }
        let now_ns = kernel::now();
        self.estimate_until(now_ns, totals);
        self.state = State::Watching { since_ns: now_ns };
        self.recent.restart(now_ns);
        self.has_missed_sleepers |= !self.find_sleepers(now_ns, session);
        Ok(())
    }

    /// False if some may have been missed.
    fn find_sleepers(&mut self, since_ns: u64, session: &mut Session) -> bool {
        let (pid, Some(table)) = (self.runtime.pid, self.table) else { return false };
        let list = move || {
            let memory = File::open(format!("/proc/{pid}/mem")).ok()?;
            Some(semaphores::sleepers(table, |address, count| {
                let mut words = vec![0u64; count];
                let bytes = memory.read_at(bytemuck::cast_slice_mut(&mut words), address);
                words.truncate(bytes.unwrap_or(0) / 8);
                words
            }))
        };
        let comm = comm_words(&name_of(pid).unwrap_or_default());
        let Some(sleepers) = memory::guarded(pid, list) else { return false };
        for found in &sleepers {
            let stack = session.unwind_sleeper(pid, pid, found.registers);
            let frames = session.runtimes.frames(self.runtime.space, &stack, &session.processes);
            let Some(used_as) = waits::of_goroutine(&frames) else { continue };
            let thread = ThreadStack { stack, comm };
            let lock = self.lock(found.semaphore, used_as, &thread, session);
            let goroutine = found.goroutine;
            self.queues.sleep(
                found.id,
                Sleeper { lock, goroutine, since_ns, was_found: true, thread, tid: 0, cgroup: 0 },
            );
        }
        sleepers.len() < semaphores::MOST_SLEEPERS
    }

    pub fn take_in(&mut self, event: &SemaphoreEvent, session: &mut Session, totals: &mut Totals) {
        let SemaphoreEvent { time_ns, tid, comm, goroutine, .. } = *event;
        let is_quiet = self.budget.is_full(time_ns);
        let is_affordable = self.budget.spend(time_ns);
        if !matches!(self.state, State::Watching { .. }) {
            return;
        }
        if is_quiet || self.recent.is_full() {
            self.recent.restart(time_ns);
        }
        let cgroup = if self.options.by_cgroup { event.cgroup } else { 0 };
        if event.semaphore != 0 {
            if let (stack, Some(used_as)) = self.stack_of(event, session) {
                let thread = ThreadStack { stack, comm };
                let lock = self.lock(event.semaphore, used_as, &thread, session);
                let sleeper = Sleeper {
                    lock,
                    goroutine,
                    since_ns: time_ns,
                    was_found: false,
                    thread,
                    tid,
                    cgroup,
                };
                self.queues.sleep(event.sleeper, sleeper);
            }
        } else if let Some((sleeper, weight)) = self.queues.wake(event.sleeper, time_ns) {
            let stack = self.stack_of(event, session).0;
            self.log_wait(
                &sleeper,
                time_ns,
                Some(Release { task: goroutine, stack: stack.clone() }),
            );
            // A short hold is no cause of the long waits that `--min-wait` asks for.
            if self.options.holders && weight.ns > self.min_wait_ns() / 2 * weight.waits {
                let thread = ThreadStack { stack, comm };
                let sample = StackSample { thread, tid, cgroup, weight, is_exact: true };
                self.recent.add(
                    Finding { lock: sleeper.lock.clone(), role: Role::Holder, sample },
                    time_ns,
                    totals,
                );
            }
            self.end_wait(sleeper, time_ns, totals);
        }
        if !is_affordable {
            self.uprobes.detach();
            self.end_all_waits(time_ns, totals);
            let window_ns = time_ns.saturating_sub(self.recent.since_ns).max(1);
            self.state = State::Paused { since_ns: time_ns, window_ns };
        }
    }

    fn min_wait_ns(&self) -> u64 {
        self.options.min_wait.as_nanos() as u64
    }

    fn stack_of(
        &mut self,
        event: &SemaphoreEvent,
        session: &mut Session,
    ) -> (Stack, Option<SemaphoreUse>) {
        let callers =
            &event.callers[..event.callers.iter().position(|it| *it == 0).unwrap_or(MOST_FRAMES)];
        if let Some(known) = self.stacks.get(callers) {
            return known.clone();
        }
        let Session { processes, runtimes, .. } = session;
        let codes = Vec::from_iter(
            callers.iter().map(|at| processes.code_at(self.runtime.pid, event.time_ns, at - 1)),
        );
        let used_as = waits::of_goroutine(&runtimes.frames(self.runtime.space, &codes, processes));
        self.stacks
            .get_or_insert(callers.into(), || (processes.intern_stack(&codes), used_as))
            .clone()
    }

    fn lock(
        &mut self,
        semaphore: u64,
        used_as: SemaphoreUse,
        waiter: &ThreadStack,
        session: &mut Session,
    ) -> Rc<Lock> {
        let (pid, SemaphoreUse { lock_type, offset }) = (self.runtime.pid, used_as);
        let describe = || {
            let address = semaphore.wrapping_sub(offset);
            let side = if lock_type == LockType::Read { kind::READ } else { 0 };
            let used_as = Use { class: Class::Lock(lock_type), ..Use::UNKNOWN };
            let (kind, processes) = (kind::FUTEX | kind::OF_RUNTIME | side, &mut session.processes);
            let data = processes.data_at(pid, LATEST, address);
            if lock_type == LockType::Mutex {
                let (call, data) = (FutexCall { address, kind, value: 0 }, data.clone());
                processes.noticed_locks.add(NoticedLock { pid, tid: 0, call, data, used_as });
            }
            let futex = Futex::new(used_as, data, waiter.clone());
            Rc::new(Lock { identity: Identity { address, kind, pid }, futex })
        };
        self.locks.get_or_insert((semaphore, lock_type), describe).clone()
    }

    fn log_wait(&self, sleeper: &Sleeper, now_ns: u64, release: Option<Release>) {
        let Futex { used_as, data, .. } = &sleeper.lock.futex;
        let Class::Lock(lock_type) = used_as.class else { return };
        self.log.add_wait(self.runtime, || ProbedWait {
            task: sleeper.goroutine,
            time: sleeper.since_ns..now_ns,
            stack: sleeper.thread.stack.clone(),
            lock: data.clone(),
            lock_type,
            release,
        });
    }

    /// With these, the log has every wait from the attaching of the uprobes to `now_ns`.
    fn log_open_waits(&self, now_ns: u64) {
        if let State::Watching { since_ns } = self.state {
            self.queues.sleepers().for_each(|sleeper| self.log_wait(sleeper, now_ns, None));
            self.log.add_complete(self.runtime, since_ns..now_ns);
        }
    }

    fn end_all_waits(&mut self, now_ns: u64, totals: &mut Totals) {
        self.log_open_waits(now_ns);
        self.queues.clear().for_each(|sleeper| self.end_wait(sleeper, now_ns, totals));
    }

    fn end_wait(&mut self, sleeper: Sleeper, now_ns: u64, totals: &mut Totals) {
        let Sleeper { lock, since_ns, thread, tid, cgroup, .. } = sleeper;
        let weight = Weight { waits: 1, ns: now_ns.saturating_sub(since_ns) };
        if weight.ns >= self.min_wait_ns() {
            let sample = StackSample { thread, tid, cgroup, weight, is_exact: true };
            self.recent.add(Finding { lock, role: Role::Waiter, sample }, now_ns, totals);
        }
    }

    fn estimate_until(&mut self, now_ns: u64, totals: &mut Totals) {
        if let State::Paused { since_ns, window_ns } = &mut self.state {
            let pause_ns = now_ns.saturating_sub(std::mem::replace(since_ns, now_ns));
            self.recent.repeat(*window_ns, pause_ns, totals);
        }
    }

    /// Adds what the last `period_ns` lack, and returns the goroutines that have waited longest.
    pub fn end_period(
        &mut self,
        now_ns: u64,
        period_ns: u64,
        totals: &mut Totals,
    ) -> Vec<BlockedThread> {
        self.estimate_until(now_ns, totals);
        self.log_open_waits(now_ns);
        let mut blocked = Vec::new();
        for Sleeper { lock, since_ns, was_found, thread, tid, .. } in self.queues.sleepers() {
            let waited_ns = now_ns.saturating_sub(*since_ns);
            if waited_ns < self.min_wait_ns() {
                continue;
            }
            let sums = totals.lock(lock.identity);
            (sums.futex, sums.is_sampled) = (Some(lock.futex.clone()), true);
            let tid = if self.options.by_thread { *tid } else { 0 };
            sums.leave_open(tid, thread.comm, waited_ns.min(period_ns), Some(thread.clone()));
            blocked.push(BlockedThread {
                identity: lock.identity,
                pid: self.runtime.pid,
                tid: 0,
                waited_ns,
                before_start: *was_found,
                stack: ThreadStack { comm: comm_words("goroutine"), ..thread.clone() },
                used_as: Some(lock.futex.used_as),
                owner: None,
            });
        }
        blocked.sort_by_key(|goroutine| std::cmp::Reverse(goroutine.waited_ns));
        blocked.truncate(MOST_BLOCKED);
        blocked
    }

    /// For a process that has ended. Returns the goroutines that were stuck.
    pub fn end(mut self, now_ns: u64, totals: &mut Totals) -> Vec<BlockedThread> {
        let mut blocked = self.end_period(now_ns, u64::MAX, totals);
        blocked.retain(|goroutine| goroutine.waited_ns >= STUCK_AFTER_NS);
        blocked
    }
}
