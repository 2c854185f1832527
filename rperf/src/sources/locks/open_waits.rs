//! The waits that are still open when a report is made.

use rperf_common::lock::{FutexCall, origin};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Capture;
use super::sleepers::{self, Owners};
use super::tables::OpenWait;
use crate::kernel;
use crate::report::{Address, Site};
use crate::reports::lock::report::{Blocked, Scope, Thread};
use crate::reports::lock::{kinds, name};
use crate::runtimes::native::waits::{Class, Use};
use crate::sources::locks::totals::{Futex, Identity, comm_words};
use crate::target::name_of;

const STUCK_AFTER_NS: u64 = 400_000_000;
const MOST_STUCK: usize = 256;

pub struct Examined {
    wait: OpenWait,
    comm: [u64; 2],
    /// `None` unless it waits for a lock.
    thread: Option<Blocked>,
}

impl Capture {
    pub(super) fn sleepers(&mut self) -> FxHashMap<u32, FutexCall> {
        sleepers::in_futex(&mut self.probes.ebpf).unwrap_or_else(|error| {
            self.warnings.push(format!(
                "threads that are blocked on user-space locks are not listed: {error:#}"
            ));
            self.warnings.dedup();
            FxHashMap::default()
        })
    }

    /// Enters them in the ledger, with their time in the last `period_ns`. Returns those that wait
    /// for a lock, which has no name yet.
    pub(super) fn note_open_waits(
        &mut self,
        now_ns: u64,
        period_ns: u64,
    ) -> Vec<(Identity, Blocked)> {
        let mut blocked = Vec::new();
        for Examined { wait, comm, thread } in self.examine(self.tables.open_waits(), now_ns) {
            let tid = if self.probes.settings.by_thread != 0 { wait.tid } else { 0 };
            let futex =
                self.futexes.as_ref().and_then(|futexes| futexes.get(wait.identity)).cloned();
            let account = self.ledger.account(wait.identity);
            account.futex = account.futex.take().or(futex);
            let site = thread.as_ref().map(|thread| thread.site.clone());
            account.leave_open(tid, comm, (now_ns - wait.start_ns).min(period_ns), site);
            blocked.extend(thread.map(|thread| (wait.identity, thread)));
        }
        blocked
    }

    /// Looks at the threads that are stuck on user-space locks, while they are still there.
    /// Ctrl-C ends a hung command before rperf can, and its deadlock must not go with it.
    pub(super) fn remember_stuck(&mut self) {
        let Some(futexes) = &self.futexes else { return };
        let (now_ns, mut waits) = (kernel::now(), self.tables.open_waits());
        waits.retain(|wait| {
            let is_lock = |futex: &Futex| matches!(futex.used_as.class, Class::Lock(_));
            wait.start_ns + STUCK_AFTER_NS < now_ns
                && futexes.get(wait.identity).is_some_and(is_lock)
        });
        waits.truncate(MOST_STUCK);
        let starts = |wait: &OpenWait| (wait.tid, wait.start_ns);
        if !waits.iter().map(starts).eq(self.stuck.iter().map(|stuck| starts(&stuck.wait))) {
            self.stuck = self.examine(waits, now_ns);
        }
        for Examined { wait, thread, .. } in &mut self.stuck {
            thread.iter_mut().for_each(|thread| thread.waited_ns = now_ns - wait.start_ns);
        }
    }

    /// Adds the threads that were stuck a moment ago, and that a signal has ended since.
    pub(super) fn add_killed(&mut self, blocked: &mut Vec<(Identity, Blocked)>) {
        let listed: FxHashSet<_> = blocked.iter().map(|(_, thread)| thread.tid).collect();
        // By process, since a dying owner may hand its lock to a waiter, whose wait then succeeds.
        let has_failed = |wait: &&OpenWait| {
            self.ledger.account(wait.identity).parts.values().any(|part| part.figures.failed > 0)
        };
        let waits = self.stuck.iter().map(|stuck| &stuck.wait);
        let killed: FxHashSet<_> = waits.filter(has_failed).map(|wait| wait.pid).collect();
        for Examined { wait, thread, .. } in std::mem::take(&mut self.stuck) {
            if killed.contains(&wait.pid) && !listed.contains(&wait.tid) {
                blocked.extend(thread.map(|thread| (wait.identity, thread)));
            }
        }
    }

    fn examine(&mut self, waits: Vec<OpenWait>, now_ns: u64) -> Vec<Examined> {
        let has_futex = waits.iter().any(|wait| wait.identity.is_futex());
        let calls = if has_futex { self.sleepers() } else { FxHashMap::default() };
        let mut owners = Owners::default();
        let examine = |wait: OpenWait| {
            let Identity { address, kind, .. } = wait.identity;
            let waited_ns = now_ns.checked_sub(wait.start_ns)?;
            let call = calls.get(&wait.tid).and_then(|call| match wait.origin {
                origin::REFUSED => Some(FutexCall { address, kind, ..*call }),
                _ => (call.address == address).then_some(*call),
            });
            // A thread that woke just as it was found asleep leaves a wait that never ends.
            if waited_ns < self.probes.settings.min_wait_ns
                || (wait.origin != origin::SEEN && call.is_none())
            {
                return None;
            }
            let thread = match wait.identity.is_futex() {
                true => self.user_thread(&wait, call.as_ref(), &mut owners),
                false => Some(kernel_thread(&wait)),
            };
            let thread = thread.map(|thread| Blocked {
                address: Address(address),
                pid: wait.pid,
                tid: wait.tid,
                waited_ns,
                before_start: wait.origin == origin::FOUND,
                ..thread
            });
            let comm = call.map_or_else(
                || comm_words(&name_of(wait.tid).unwrap_or_default()),
                |call| call.comm,
            );
            Some(Examined { wait, comm, thread })
        };
        waits.into_iter().filter_map(examine).collect()
    }

    /// `None` unless the thread waits for a lock.
    fn user_thread(
        &mut self,
        wait: &OpenWait,
        call: Option<&FutexCall>,
        owners: &mut Owners,
    ) -> Option<Blocked> {
        let futexes = self.futexes.as_mut()?;
        let known = futexes.get(wait.identity).map(|futex| futex.used_as);
        let (site, used_as) = match (call, known) {
            (_, Some(Use { class: Class::Idle(_), is_parker: false, .. })) => return None,
            (Some(call), _) => {
                let (visit, used_as) = futexes.visit(call, &mut self.symbols, &mut self.ledger);
                (name::user::site(&visit.frames(&mut self.symbols), visit.comm()), used_as)
            }
            (None, known) => (
                Site { comm: name_of(wait.tid), ..Site::default() },
                known.filter(|known| !known.is_parker)?,
            ),
        };
        let Class::Lock(kind) = used_as.class else { return None };
        let owner = call.and_then(|call| owners.of(call, used_as.owner));
        Some(Blocked {
            scope: Scope::User,
            kind: kind.name().into(),
            site,
            owner,
            is_parked: used_as.is_parker,
            ..Blocked::default()
        })
    }
}

fn kernel_thread(wait: &OpenWait) -> Blocked {
    Blocked {
        scope: Scope::Kernel,
        kind: kinds::kernel_type(wait.identity.kind),
        site: sleepers::kernel_site(wait.tid),
        owner: wait.owner.clone().map(|(tid, comm)| Thread { tid, comm: Some(comm) }),
        ..Blocked::default()
    }
}
