//! Sums a recording's waits by lock and thread, and names them.

use std::collections::BTreeMap;
use std::rc::Rc;

use rperf_common::lock::kind::{MUTEX, SPIN};
use rustc_hash::FxHashMap;

use crate::process::is_kernel;
use crate::reports::lock::name::after_function;
use crate::reports::lock::report::{
    Blame, Figures, Holds, Kind, Lock, Thread, Total, merge_blames,
};
use crate::runtimes::kernel::{lock_name, site};
use crate::schema::{Address, Header};
use crate::sources::perf_data::sample::Sample;
use crate::symbols::Symbols;

/// A thread takes these as it leaves its CPU and releases them as it returns, which is no hold.
const HELD_WHILE_SWITCHING: [&[u8]; 3] = [b"&rq->__lock", b"&ctx->lock", b"rcu_read_lock"];

/// What the events say of a lock.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Label {
    Flags(u32),
    Name(Rc<[u8]>),
}

#[derive(Clone, Copy)]
pub struct PartId(usize);

pub struct Wait {
    part: PartId,
    since: u64,
    stack: Vec<u64>,
}

/// One thread's dealings with one lock.
struct ThreadUse {
    address: u64,
    tid: u32,
    label: Label,
    figures: Figures,
    /// The count and the total of the waits, by kernel stack.
    waiters: FxHashMap<Vec<u64>, (u64, u64)>,
}

#[derive(Default)]
pub struct Tally {
    parts: Vec<ThreadUse>,
    ids: FxHashMap<(u64, u32, Label), PartId>,
    lost: BTreeMap<&'static str, u64>,
}

impl Tally {
    pub fn part(&mut self, address: u64, tid: u32, label: Label) -> PartId {
        let label = match label {
            Label::Flags(flags) if flags & MUTEX != 0 => Label::Flags(flags & !SPIN),
            other => other,
        };
        *self.ids.entry((address, tid, label)).or_insert_with_key(|(_, _, label)| {
            let mut figures =
                Figures { failed: Some(0), returned_at_once: Some(0), ..Figures::default() };
            if let Label::Name(name) = label {
                figures.acquired = Some(0);
                figures.hold_ns = (!HELD_WHILE_SWITCHING.contains(&&**name)).then(Holds::default);
            }
            let waiters = FxHashMap::default();
            self.parts.push(ThreadUse { address, tid, label: label.clone(), figures, waiters });
            PartId(self.parts.len() - 1)
        })
    }

    pub fn end(&mut self, wait: Wait, time: u64, has_lock: bool) {
        let (part, ns) = (&mut self.parts[wait.part.0], time.saturating_sub(wait.since));
        part.figures.add_waits(ns, 1);
        *part.figures.failed.get_or_insert(0) += u64::from(!has_lock);
        let (count, total) = part.waiters.entry(wait.stack).or_default();
        (*count, *total) = (*count + 1, total.saturating_add(ns));
    }

    /// For a wait that had not ended when the recording did.
    pub fn leave_open(&mut self, wait: Wait, time: u64) {
        let part = &mut self.parts[wait.part.0];
        part.waiters.entry(wait.stack).or_default();
        let open = &mut part.figures.open;
        open.count += 1;
        open.wait_ns = open.wait_ns.saturating_add(time.saturating_sub(wait.since));
    }

    pub fn count_acquired(&mut self, part: PartId, change: i64) {
        let acquired = self.parts[part.0].figures.acquired.get_or_insert_default();
        *acquired = acquired.saturating_add_signed(change);
    }

    pub fn count_hold(&mut self, part: PartId, ns: u64) {
        let Some(holds) = &mut self.parts[part.0].figures.hold_ns else { return };
        *holds = Holds {
            count: holds.count + 1,
            total: holds.total.saturating_add(ns),
            max: holds.max.max(ns),
        };
    }

    pub fn lose(&mut self, cause: &'static str, count: u64) {
        if count > 0 {
            *self.lost.entry(cause).or_default() += count;
        }
    }

    pub fn needs_symbols(&self) -> bool {
        self.parts.iter().any(|part| {
            matches!(part.label, Label::Flags(_))
                || part.waiters.keys().any(|stack| !stack.is_empty())
        })
    }

    pub fn into_parts(mut self, symbols: &Symbols, header: &mut Header) -> Vec<Lock> {
        self.lost.iter().for_each(|(cause, count)| header.lose(cause, *count));
        // Lockdep also follows things that are never acquired, such as work items.
        self.parts.retain(|part| part.figures.acquired > Some(0) || !part.waiters.is_empty());
        let mut locks: Vec<_> = self.parts.iter().map(|part| part.to_lock(symbols)).collect();
        // A lock without a name is called after the site that waited longest, in any thread.
        locks.sort_by_key(|lock| lock.address);
        for same in locks.chunk_by_mut(|a, b| a.address == b.address) {
            let waiters = merge_blames(same.iter().flat_map(|lock| &lock.waiters));
            let taker =
                waiters.iter().map(|blame| &blame.site).find(|site| site.function.is_some());
            for lock in same {
                if lock.name.is_empty() {
                    let address = lock.address.unwrap_or_default().0;
                    lock.name = lock_name(address, &lock.kind, 0, taker, symbols.kernel())
                        .unwrap_or_else(|| after_function(taker, &lock.kind));
                }
                lock.waiters.retain(|blame| blame.contended > 0);
            }
        }
        locks
    }
}

impl Wait {
    pub fn begin(part: PartId, sample: &Sample) -> Self {
        let stack = sample.stack().filter(|address| is_kernel(*address)).collect();
        Self { part, since: sample.time, stack }
    }
}

impl ThreadUse {
    fn to_lock(&self, symbols: &Symbols) -> Lock {
        let comm =
            if self.tid == 0 { Some("swapper".into()) } else { symbols.thread_name(self.tid) };
        let blame = |(stack, (count, total)): (&Vec<u64>, &(u64, u64))| {
            // A return address may lie just past the end of its function.
            let functions = stack.iter().filter_map(|at| symbols.kernel().function_at(at - 1));
            Blame {
                site: site(functions.map(|symbol| symbol.name), comm.clone()),
                tid: Some(self.tid),
                contended: *count,
                wait_ns: Total { total: *total },
                estimated: false,
            }
        };
        let (name, kind) = match &self.label {
            Label::Flags(flags) => (String::new(), Kind::of_kernel(*flags)),
            Label::Name(name) => (String::from_utf8_lossy(name).into(), Kind::Unknown),
        };
        Lock {
            name,
            kind,
            address: Some(Address(self.address)),
            waiters: merge_blames(&self.waiters.iter().map(blame).collect::<Vec<_>>()),
            thread: Some(Thread { tid: self.tid, comm }),
            figures: self.figures.clone(),
            ..Lock::default()
        }
    }
}
