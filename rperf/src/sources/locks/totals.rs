//! What has been measured and not yet named: raw totals for each lock.

use std::ops::AddAssign;

use rperf_common::cpu::INTERRUPT;
use rperf_common::lock::{SEVERAL_THREADS, kind, lock_id};
use rustc_hash::FxHashMap;

use super::figures::{Figures, Open};
use crate::process::{Data, Stack};
use crate::runtimes::native::waits::{Class, Use};

/// Past this many entries the totals are named and folded, so that memory does not grow with a run's length.
const MOST_ENTRIES: usize = 24_000;

#[derive(Default)]
pub struct Totals {
    open: FxHashMap<u64, LockTotals>,
    /// Of futexes whose address has since been used for something else.
    closed: Vec<LockTotals>,
}

/// One lock, taken in one way. `pid` is zero for the kernel's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub address: u64,
    pub kind: u32,
    pub pid: u32,
}

#[derive(Default)]
pub struct LockTotals {
    /// `None` while only a holder has been charged, and no wait has ended.
    pub identity: Option<Identity>,
    /// Who is taken to have waited, when no sample says otherwise.
    pub first: ThreadStack,
    pub first_caller: u64,
    pub detail: u32,
    pub futex: Option<Futex>,
    /// By thread id and cgroup id, each zero unless told apart.
    pub parts: FxHashMap<(u32, u64), Part>,
    pub followed_ns: u64,
    /// By role and stack.
    pub charges: FxHashMap<(u32, ThreadStack), Charge>,
    /// Where a thread is waiting still.
    pub open_stack: Option<ThreadStack>,
}

#[derive(Default)]
pub struct Part {
    pub comm: [u64; 2],
    pub figures: Figures,
    pub open: Open,
}

/// A stack, leaf first, and the name of the thread that was in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ThreadStack {
    pub stack: Stack,
    pub comm: [u64; 2],
}

#[derive(Clone)]
pub struct Futex {
    pub used_as: Use,
    pub data: Data,
    pub waiter: ThreadStack,
    /// What the waiter expected in the futex.
    pub value: u32,
    /// No stack was seen, only the function that made the system call.
    pub is_guess: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub waits: u64,
    pub ns: u64,
}

#[derive(Default)]
pub struct Charge {
    pub tid: Option<u32>,
    pub exact: Weight,
    pub estimated: Weight,
    /// For a thread's own futex: what this stack waited for, and the waits that were sampled.
    pub parked: Option<Box<(Class, Figures)>>,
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
}

/// The kernel's 16 bytes of a thread's name.
pub fn comm_text(comm: [u64; 2]) -> String {
    let bytes = bytemuck::bytes_of(&comm).split(|byte| *byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn comm_words(text: &str) -> [u64; 2] {
    let mut comm = [0; 2];
    bytemuck::bytes_of_mut(&mut comm)
        .iter_mut()
        .zip(text.bytes())
        .for_each(|(to, from)| *to = from);
    comm
}

/// The probes leave the name empty in an interrupt, which is no thread's.
pub fn thread_name(comm: [u64; 2]) -> String {
    if comm == [0; 2] { "interrupt".into() } else { comm_text(comm) }
}

impl ThreadStack {
    pub fn comm(&self) -> Option<String> {
        Some(thread_name(self.comm))
    }
}

impl Totals {
    pub fn account(&mut self, identity: Identity) -> &mut LockTotals {
        let account = self.open.entry(identity.id()).or_default();
        account.identity = Some(identity);
        account
    }

    pub fn charge(&mut self, lock: u64, role: u32, stack: ThreadStack, tid: u32) -> &mut Charge {
        let tid = Some(tid).filter(|tid| ![0, INTERRUPT, SEVERAL_THREADS].contains(tid));
        let charges = &mut self.open.entry(lock).or_default().charges;
        let charge =
            charges.entry((role, stack)).or_insert_with(|| Charge { tid, ..Charge::default() });
        charge.tid = charge.tid.filter(|_| charge.tid == tid);
        charge
    }

    /// Sets aside what was counted while the address was `futex`.
    pub fn close(&mut self, identity: Identity, futex: &Futex) {
        let account = self.open.remove(&identity.id());
        self.closed
            .extend(account.map(|account| LockTotals { futex: Some(futex.clone()), ..account }));
    }

    pub fn relabel(&mut self, identity: Identity, futex: &Futex) {
        if let Some(account) = self.open.get_mut(&identity.id()) {
            account.futex = Some(futex.clone());
        }
    }

    pub fn unlabelled(&mut self) -> impl Iterator<Item = (Identity, &mut LockTotals)> {
        let unlabelled = self.open.values_mut().filter(|account| account.futex.is_none());
        unlabelled.filter_map(|account| {
            Some((account.identity.filter(|identity| identity.is_futex())?, account))
        })
    }

    pub fn is_full(&self) -> bool {
        let entries = |account: &LockTotals| 1 + account.parts.len() + account.charges.len();
        self.open.values().chain(&self.closed).map(entries).sum::<usize>() > MOST_ENTRIES
    }

    pub fn into_accounts(self) -> impl Iterator<Item = (Identity, LockTotals)> {
        self.open
            .into_values()
            .chain(self.closed)
            .filter_map(|account| Some((account.identity?, account)))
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
        let part = self.parts.entry(who).or_default();
        part.comm = comm;
        part.figures.add(figures);
        self.followed_ns += followed_ns;
    }

    pub fn leave_open(
        &mut self,
        tid: u32,
        comm: [u64; 2],
        waited_ns: u64,
        stack: Option<ThreadStack>,
    ) {
        let own = self.parts.keys().copied().filter(|(other, _)| *other == tid).min();
        let part = self
            .parts
            .entry(own.unwrap_or((tid, 0)))
            .or_insert_with(|| Part { comm, ..Part::default() });
        part.open = Open { count: part.open.count + 1, wait_ns: part.open.wait_ns + waited_ns };
        self.open_stack = self.open_stack.take().or(stack);
    }
}

impl Charge {
    pub fn park(&mut self, class: Class, weight: Weight) {
        let (_, figures) =
            &mut **self.parked.get_or_insert_with(|| Box::new((class, Figures::default())));
        figures.add_waits(weight.ns / weight.waits.max(1), weight.waits);
    }
}
