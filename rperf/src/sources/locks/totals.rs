//! What has been measured and not yet named: raw totals for each lock.

use std::ops::AddAssign;
use std::sync::Arc;

use rperf_common::cpu::INTERRUPT;
use rperf_common::lock::{SEVERAL_THREADS, kind, lock_id};
use rustc_hash::FxHashMap;

use super::figures::{Figures, Open};
use crate::process::comm::thread_name;
use crate::process::{Data, Stack};
use crate::runtimes::native::waits::Use;

/// Past this many entries the totals are named and folded, so that memory does not grow with a run's length.
const MOST_ENTRIES: usize = 24_000;
/// In the kind of a lock that is known only by the stack in which threads park.
const PARKED: u32 = 1 << 31;

pub struct Totals {
    by_thread: bool,
    /// By lock id.
    current: FxHashMap<u64, LockTotals>,
    /// Of futexes whose address has since been used for something else.
    replaced: Vec<LockTotals>,
}

/// One lock, taken in one way. `pid` is zero for the kernel's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub address: u64,
    pub kind: u32,
    pub pid: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Waiter,
    Holder,
}

#[derive(Default)]
pub struct LockTotals {
    /// `None` while only a holder has been seen, and no wait has ended.
    pub identity: Option<Identity>,
    /// Who is taken to have waited, when no sample says otherwise.
    pub first: ThreadStack,
    pub first_caller: u64,
    pub detail: u32,
    pub slab_cache: Option<String>,
    pub futex: Option<Futex>,
    /// By thread id and cgroup id, each zero unless told apart.
    pub subtotals: FxHashMap<(u32, u64), Subtotal>,
    /// The probes' counts are not this lock's alone, so its figures come from its samples.
    pub is_sampled: bool,
    /// The time of the waits for which a holder was looked for.
    pub followed_ns: u64,
    pub stacks: FxHashMap<(Role, ThreadStack), StackTotals>,
    /// Where a thread is waiting still.
    pub open_stack: Option<ThreadStack>,
}

/// One thread's or cgroup's waits for a lock.
#[derive(Default)]
pub struct Subtotal {
    pub comm: [u64; 2],
    pub counted: Figures,
    pub sampled: Figures,
    pub open: Open,
}

/// A stack, leaf first, and the name of the thread that was in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ThreadStack {
    pub stack: Stack,
    pub comm: [u64; 2],
}

/// What is known of a lock of user space's.
#[derive(Clone)]
pub struct Futex {
    pub used_as: Use,
    pub data: Data,
    /// The latest that was seen.
    pub waiter: ThreadStack,
    /// Given by the runtime or the kernel. It wins over any other.
    pub name: Option<Arc<str>>,
    /// What the waiter expected in the futex.
    pub value: u32,
    /// No stack was seen, only the function that made the system call.
    pub is_guess: bool,
    /// Why it is taken for a lock, if its primitive is none.
    pub evidence: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub waits: u64,
    pub ns: u64,
}

/// A stack that waited or made others wait, and the waiting that it stands for.
#[derive(Clone)]
pub struct StackSample {
    pub thread: ThreadStack,
    pub tid: u32,
    /// Zero unless cgroups are told apart.
    pub cgroup: u64,
    pub weight: Weight,
    /// It was certain to be taken.
    pub is_exact: bool,
}

/// The waiting that one stack suffered or caused.
#[derive(Default)]
pub struct StackTotals {
    pub tid: Option<u32>,
    pub exact: Weight,
    pub estimated: Weight,
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        *self = Self { waits: self.waits + other.waits, ns: self.ns + other.ns };
    }
}

impl Identity {
    pub fn id(self) -> u64 {
        lock_id(self.address, self.kind, self.pid)
    }

    pub fn is_futex(self) -> bool {
        self.kind & kind::FUTEX != 0
    }

    /// Whether `address` is where the lock lies in memory.
    pub fn has_address(self) -> bool {
        self.kind & (PARKED | kind::OF_NO_PROCESS) == 0
    }

    /// A thread's own futex is no lock. Each stack in which it parks stands for one.
    pub fn parked_in(self, stack: &Stack) -> Self {
        Self { address: stack.as_ptr() as u64, kind: kind::FUTEX | PARKED, pid: self.pid }
    }
}

impl ThreadStack {
    pub fn comm(&self) -> Option<String> {
        Some(thread_name(self.comm))
    }
}

impl Futex {
    pub fn new(used_as: Use, data: Data, waiter: ThreadStack) -> Self {
        Self { used_as, data, waiter, name: None, value: 0, is_guess: false, evidence: None }
    }
}

impl Totals {
    pub fn new(by_thread: bool) -> Self {
        Self { by_thread, current: Default::default(), replaced: Vec::new() }
    }

    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.by_thread))
    }

    pub fn lock(&mut self, identity: Identity) -> &mut LockTotals {
        let lock = self.current.entry(identity.id()).or_default();
        lock.identity = Some(identity);
        lock
    }

    pub fn stack(
        &mut self,
        lock: u64,
        role: Role,
        stack: ThreadStack,
        tid: u32,
    ) -> &mut StackTotals {
        let tid = Some(tid).filter(|tid| ![0, INTERRUPT, SEVERAL_THREADS].contains(tid));
        let stacks = &mut self.current.entry(lock).or_default().stacks;
        let totals =
            stacks.entry((role, stack)).or_insert(StackTotals { tid, ..Default::default() });
        totals.tid = totals.tid.filter(|_| totals.tid == tid);
        totals
    }

    pub fn add_stack(&mut self, lock: u64, role: Role, sample: &StackSample) {
        let totals = self.stack(lock, role, sample.thread.clone(), sample.tid);
        *(if sample.is_exact { &mut totals.exact } else { &mut totals.estimated }) += sample.weight;
    }

    /// Adds a sample of a wait that the probes count as well.
    pub fn add_waiter(&mut self, identity: Identity, sample: &StackSample) {
        self.add_stack(identity.id(), Role::Waiter, sample);
        let who = (if self.by_thread { sample.tid } else { 0 }, sample.cgroup);
        let subtotal = self.lock(identity).subtotals.entry(who).or_default();
        let Weight { waits, ns } = sample.weight;
        subtotal.comm = sample.thread.comm;
        subtotal.sampled.add_waits(ns / waits.max(1), waits);
        subtotal.sampled.estimated |= !sample.is_exact;
    }

    /// Adds a wait for a lock that is known only from such samples.
    pub fn add_sampled_wait(&mut self, identity: Identity, futex: &Futex, sample: &StackSample) {
        self.add_waiter(identity, sample);
        let lock = self.lock(identity);
        (lock.futex, lock.is_sampled) = (Some(futex.clone()), true);
    }

    /// Sets aside what was seen while the address was `old`. The probes count both uses as one,
    /// so the figures of each come from its samples.
    pub fn replace(&mut self, identity: Identity, old: &Futex) {
        if let Some(lock) = self.current.remove(&identity.id()) {
            self.replaced.push(LockTotals { futex: Some(old.clone()), is_sampled: true, ..lock });
            self.lock(identity).is_sampled = true;
        }
    }

    pub fn relabel(&mut self, identity: Identity, futex: &Futex) {
        if let Some(lock) = self.current.get_mut(&identity.id()) {
            lock.futex = Some(futex.clone());
        }
    }

    /// The locks of user space's.
    pub fn futexes(&mut self) -> impl Iterator<Item = (Identity, &mut LockTotals)> {
        let locks = self.current.values_mut().chain(&mut self.replaced);
        locks.filter_map(|lock| Some((lock.identity.filter(|it| it.is_futex())?, lock)))
    }

    pub fn is_full(&self) -> bool {
        let entries = |lock: &LockTotals| 1 + lock.subtotals.len() + lock.stacks.len();
        self.current.values().chain(&self.replaced).map(entries).sum::<usize>() > MOST_ENTRIES
    }

    /// Without threads' own futexes, whose waits are counted where the threads parked.
    pub fn into_locks(self) -> impl Iterator<Item = (Identity, LockTotals)> {
        let locks = self.current.into_values().chain(self.replaced);
        locks.filter_map(|lock| Some((lock.identity?, lock))).filter(|(identity, lock)| {
            let is_parker = lock.futex.as_ref().is_some_and(|futex| futex.used_as.is_parker);
            !is_parker || identity.kind & PARKED != 0
        })
    }
}

impl LockTotals {
    pub fn introduce(&mut self, first: ThreadStack, first_caller: u64, detail: u32) {
        if self.first.stack.is_empty() {
            (self.first, self.first_caller) = (first, first_caller);
        }
        // A lock in a task's own structures is recognised only while that task is the waiter.
        if self.detail == 0 {
            self.detail = detail;
        }
    }

    pub fn count(&mut self, who: (u32, u64), comm: [u64; 2], figures: &Figures, followed_ns: u64) {
        let subtotal = self.subtotals.entry(who).or_default();
        subtotal.comm = comm;
        subtotal.counted.add(figures);
        self.followed_ns += followed_ns;
    }

    pub fn leave_open(
        &mut self,
        tid: u32,
        comm: [u64; 2],
        waited_ns: u64,
        stack: Option<ThreadStack>,
    ) {
        let own = self.subtotals.keys().copied().filter(|(other, _)| *other == tid).min();
        let subtotal = self.subtotals.entry(own.unwrap_or((tid, 0)));
        let open = &mut subtotal.or_insert_with(|| Subtotal { comm, ..Subtotal::default() }).open;
        *open = Open { count: open.count + 1, wait_ns: open.wait_ns + waited_ns };
        self.open_stack = self.open_stack.take().or(stack);
    }

    pub fn stacks_in(&self, role: Role) -> impl Iterator<Item = (&ThreadStack, &StackTotals)> {
        let stacks = self.stacks.iter().filter(move |((other, _), _)| *other == role);
        stacks.map(|((_, stack), totals)| (stack, totals))
    }
}
