//! The waits that are still open when a report is made.

use rperf_common::lock::{FutexCall, FutexSleeper, kind, origin};
use rustc_hash::{FxHashMap, FxHashSet};

use super::futexes::Futexes;
use super::options::Options;
use super::sleepers::{self, Owners};
use super::tables::OpenWait;
use super::totals::{Futex, Identity, ThreadStack, Totals};
use crate::kernel;
use crate::process::comm::comm_words;
use crate::recorder::Session;
use crate::runtimes::native::waits::{Class, Use};
use crate::targets::name_of;

const STUCK_AFTER_NS: u64 = 400_000_000;
const MOST_STUCK: usize = 256;

/// A thread that is waiting for a lock, or for what may turn out to be one.
pub struct BlockedThread {
    pub identity: Identity,
    pub pid: u32,
    pub tid: u32,
    pub waited_ns: u64,
    /// It was blocked before the measurement began.
    pub before_start: bool,
    pub stack: ThreadStack,
    /// `None` for a kernel lock.
    pub used_as: Option<Use>,
    /// The id and the name of the thread that holds the lock.
    pub owner: Option<(u32, String)>,
}

impl BlockedThread {
    /// Under which its wait is in the totals.
    pub fn lock(&self) -> Identity {
        match self.used_as {
            Some(Use { is_parker: true, .. }) => self.identity.parked_in(&self.stack.stack),
            _ => self.identity,
        }
    }
}

pub struct ExaminedWait {
    wait: OpenWait,
    comm: [u64; 2],
    /// `None` for an idle wait.
    thread: Option<BlockedThread>,
}

/// Looks at the threads that are in open waits.
pub struct Examiner<'a> {
    pub session: &'a mut Session,
    pub options: &'a Options,
    pub futexes: Option<&'a mut Futexes>,
    pub totals: &'a mut Totals,
    pub warnings: &'a mut Vec<String>,
    /// The threads that were stuck on user-space locks at the last look.
    pub stuck: &'a mut Vec<ExaminedWait>,
}

impl Examiner<'_> {
    pub fn sleepers(&mut self) -> FxHashMap<u32, FutexSleeper> {
        sleepers::in_futex(self.session).unwrap_or_else(|error| {
            self.warnings.push(format!(
                "threads that are blocked on user-space locks are not listed: {error:#}"
            ));
            self.warnings.dedup();
            FxHashMap::default()
        })
    }

    /// Adds the waits to the totals, with their time in the last `period_ns`.
    pub fn blocked_threads(
        &mut self,
        waits: Vec<OpenWait>,
        now_ns: u64,
        period_ns: u64,
    ) -> Vec<BlockedThread> {
        let mut blocked = Vec::new();
        for ExaminedWait { wait, comm, thread } in self.examine(waits, now_ns) {
            let tid = if self.options.by_thread { wait.tid } else { 0 };
            let futex =
                self.futexes.as_ref().and_then(|futexes| futexes.get(wait.identity)).cloned();
            let parker = futex.as_ref().filter(|futex| futex.used_as.is_parker);
            let parked = parker.map(|parker| wait.identity.parked_in(&parker.waiter.stack));
            let lock = self.totals.lock(parked.unwrap_or(wait.identity));
            lock.is_sampled |= parked.is_some();
            lock.futex = lock.futex.take().or(futex);
            let stack = thread.as_ref().map(|thread| thread.stack.clone());
            lock.leave_open(tid, comm, (now_ns - wait.start_ns).min(period_ns), stack);
            blocked.extend(thread);
        }
        self.add_killed(&mut blocked);
        blocked
    }

    /// Looks at the threads that are stuck on user-space locks, while they are still there.
    /// Ctrl-C ends a hung command before rperf can, and its deadlock must not go with it.
    pub fn remember_stuck(&mut self, mut waits: Vec<OpenWait>) {
        let Some(futexes) = &self.futexes else { return };
        let now_ns = kernel::now();
        waits.retain(|wait| {
            let is_lock = |futex: &Futex| matches!(futex.used_as.class, Class::Lock(_));
            wait.start_ns + STUCK_AFTER_NS < now_ns
                && futexes.get(wait.identity).is_some_and(is_lock)
        });
        waits.truncate(MOST_STUCK);
        let starts = |wait: &OpenWait| (wait.tid, wait.start_ns);
        if !waits.iter().map(starts).eq(self.stuck.iter().map(|stuck| starts(&stuck.wait))) {
            *self.stuck = self.examine(waits, now_ns);
        }
        for ExaminedWait { wait, thread, .. } in self.stuck.iter_mut() {
            thread.iter_mut().for_each(|thread| thread.waited_ns = now_ns - wait.start_ns);
        }
    }

    /// Adds the threads that were stuck a moment ago, and that a signal has ended since.
    fn add_killed(&mut self, blocked: &mut Vec<BlockedThread>) {
        let listed: FxHashSet<_> = blocked.iter().map(|thread| thread.tid).collect();
        // By process, since a dying owner may hand its lock to a waiter, whose wait then succeeds.
        let has_failed = |wait: &&OpenWait| {
            let mut subtotals = self.totals.lock(wait.identity).subtotals.values();
            // PostgreSQL's own timers interrupt its waits, which then go on.
            wait.identity.kind & kind::POSTGRES == 0
                && subtotals.any(|it| it.counted.failed > Some(0))
        };
        let waits = self.stuck.iter().map(|stuck| &stuck.wait);
        let killed: FxHashSet<_> = waits.filter(has_failed).map(|wait| wait.pid).collect();
        for ExaminedWait { wait, thread, .. } in self.stuck.drain(..) {
            if killed.contains(&wait.pid) && !listed.contains(&wait.tid) {
                blocked.extend(thread);
            }
        }
    }

    fn examine(&mut self, waits: Vec<OpenWait>, now_ns: u64) -> Vec<ExaminedWait> {
        let has_futex = waits.iter().any(|wait| wait.identity.is_futex());
        let sleepers = if has_futex { self.sleepers() } else { FxHashMap::default() };
        let mut owners = Owners::default();
        let examine = |wait: OpenWait| {
            let Identity { address, kind, .. } = wait.identity;
            let waited_ns = now_ns.checked_sub(wait.start_ns)?;
            let sleeper = sleepers.get(&wait.tid).and_then(|sleeper| {
                let sleeps_elsewhere =
                    wait.origin == origin::REFUSED || kind & (kind::OF_RUNTIME | kind::JAVA) != 0;
                let call = FutexCall { address, kind, value: wait.value };
                match sleeps_elsewhere {
                    true => Some(FutexSleeper { call, ..*sleeper }),
                    false => (sleeper.call.address == address).then_some(*sleeper),
                }
            });
            // A thread that woke just as it was found asleep leaves a wait that never ends.
            if u128::from(waited_ns) < self.options.min_wait.as_nanos()
                || (wait.origin != origin::SEEN && sleeper.is_none())
            {
                return None;
            }
            let comm = sleeper.map_or_else(
                || comm_words(&name_of(wait.tid).unwrap_or_default()),
                |sleeper| sleeper.comm,
            );
            let mut thread = BlockedThread {
                identity: wait.identity,
                pid: wait.pid,
                tid: wait.tid,
                waited_ns,
                before_start: wait.origin == origin::FOUND,
                stack: ThreadStack { comm, ..ThreadStack::default() },
                used_as: None,
                owner: wait.owner.clone(),
            };
            let thread = if wait.identity.is_futex() {
                self.on_futex(thread, sleeper.as_ref(), &mut owners)
            } else {
                let processes = &mut self.session.processes;
                thread.stack.stack = sleepers::kernel_stack(wait.pid, wait.tid, processes);
                Some(thread)
            };
            Some(ExaminedWait { wait, comm, thread })
        };
        waits.into_iter().filter_map(examine).collect()
    }

    /// `None` if the thread is idle.
    fn on_futex(
        &mut self,
        thread: BlockedThread,
        sleeper: Option<&FutexSleeper>,
        owners: &mut Owners,
    ) -> Option<BlockedThread> {
        let futexes = self.futexes.as_mut()?;
        let known = futexes.get(thread.identity).map(|futex| futex.used_as);
        let (stack, used_as) = match (sleeper, known) {
            (_, Some(Use { class: Class::Idle(_), is_parker: false, .. })) => return None,
            (Some(sleeper), _) => futexes.examine(sleeper, self.session, self.totals),
            (None, known) => (thread.stack, known.filter(|known| !known.is_parker)?),
        };
        let owner = sleeper.and_then(|sleeper| owners.of(sleeper, used_as.owner, self.session));
        (!matches!(used_as.class, Class::Idle(_))).then_some(BlockedThread {
            stack,
            used_as: Some(used_as),
            owner,
            ..thread
        })
    }
}
