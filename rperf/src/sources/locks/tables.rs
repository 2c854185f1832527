//! User space's side of the probes' tables: switching generations, and emptying the old one.

use std::time::{Duration, Instant};

use anyhow::Result;
use aya::Ebpf;
use rperf_common::cpu::Cpu;
use rperf_common::lock::*;
use rperf_common::shared::{Shared, clear};
use rustc_hash::FxHashMap;

use super::figures::{Figures, Holds, Times};
use super::totals::{Identity, Role, ThreadStack, Totals, Weight};
use crate::kernel::mapped_array::MappedArray;
use crate::kernel::record::until_nul;
use crate::process::comm::comm_text;
use crate::process::{Code, Processes, Stack};

/// Far longer than a probe runs, unless its CPU is taken away meanwhile.
pub const GRACE: Duration = Duration::from_micros(500);

pub struct Tables {
    cpus: MappedArray<Cpu>,
    locks: MappedArray<LockSlot>,
    sites: MappedArray<SiteSlot>,
    stacks: MappedArray<StackSlot>,
    wait_keys: MappedArray<Shared<u64>>,
    waits: MappedArray<Wait>,
    generation: u32,
    /// When the probes were pointed away from the other generation, if that is still unread.
    retired_at: Option<Instant>,
}

/// A wait that has not ended.
pub struct OpenWait {
    pub identity: Identity,
    pub pid: u32,
    pub tid: u32,
    pub start_ns: u64,
    /// One of `origin`.
    pub origin: u32,
    pub value: u32,
    pub owner: Option<(u32, String)>,
}

impl Tables {
    pub fn open(ebpf: &Ebpf) -> Result<Self> {
        Ok(Self {
            cpus: MappedArray::open(ebpf, "CPUS")?,
            locks: MappedArray::open(ebpf, "LOCKS")?,
            sites: MappedArray::open(ebpf, "SITES")?,
            stacks: MappedArray::open(ebpf, "STACKS")?,
            wait_keys: MappedArray::open(ebpf, "WAIT_KEYS")?,
            waits: MappedArray::open(ebpf, "WAITS")?,
            generation: 0,
            retired_at: None,
        })
    }

    pub fn open_spins(&self) -> u64 {
        let spins = self.cpus.iter().flat_map(|cpu| &cpu.locks.spins);
        spins.filter(|spin| spin.address.get() != 0).count() as u64
    }

    pub fn has_retired(&self) -> bool {
        self.retired_at.is_some()
    }

    /// Points the probes at the other generation, unless that one is still to be collected.
    pub fn retire(&mut self) {
        if self.retired_at.is_none() {
            self.generation ^= 1;
            self.cpus.iter().for_each(|cpu| cpu.locks.generation.set(self.generation));
            self.retired_at = Some(Instant::now());
        }
    }

    /// How many locks the tables hold that have not been collected.
    pub fn uncollected(&self) -> u64 {
        self.locks.iter().filter(|slot| slot.key.get() != 0).count() as u64
    }

    /// Moves the retired generation to `totals`. It stays for a later call while a probe may still
    /// be writing to it, however long that takes.
    pub fn collect(&mut self, totals: &mut Totals, processes: &mut Processes) -> bool {
        let old = self.generation ^ 1;
        let mut busy = self.cpus.iter().flat_map(|cpu| &cpu.locks.busy);
        if self.retired_at.is_none_or(|at| at.elapsed() < GRACE)
            || busy.any(|busy| busy.get() == old + 1)
        {
            return false;
        }
        self.retired_at = None;
        let stacks = self.take_stacks(old, processes);
        let stack = |key: u64| stacks.get(&key).cloned().unwrap_or_default();
        let hot = self.take_hot(old);
        for slot in half(&self.locks, old).iter().filter(|slot| slot.key.get() != 0) {
            let identity = Identity {
                address: slot.address.get(),
                kind: slot.kind.get(),
                pid: slot.pid.get(),
            };
            let first =
                ThreadStack { stack: stack(slot.first_caller.get()), comm: slot.comm.get() };
            let lock = totals.lock(identity);
            lock.introduce(first, slot.first_caller.get(), slot.detail.get());
            if slot.slab_cache.get()[0] != 0 {
                let name = slot.slab_cache.get();
                let name = until_nul(bytemuck::bytes_of(&name));
                lock.slab_cache = Some(String::from_utf8_lossy(name).into());
            }
            for (figures, followed_ns) in [&figures(&slot.tally)]
                .into_iter()
                .chain(hot.get(&slot.key.get()).into_iter().flatten())
            {
                lock.count(
                    (slot.tid.get(), slot.cgroup.get()),
                    slot.comm.get(),
                    figures,
                    *followed_ns,
                );
            }
            clear(slot);
        }
        for site in half(&self.sites, old).iter().filter(|site| site.key.get() != 0) {
            let weight =
                |[waits, ns]: &[Shared<u64>; 2]| Weight { waits: waits.get(), ns: ns.get() };
            let thread = ThreadStack { stack: stack(site.stack.get()), comm: site.comm.get() };
            let role = if site.role.get() == role::HOLDER { Role::Holder } else { Role::Waiter };
            let sum = totals.stack(site.lock.get(), role, thread, site.tid.get());
            sum.exact += weight(&site.exact);
            sum.estimated += weight(&site.estimated);
            clear(site);
        }
        true
    }

    fn take_stacks(&self, generation: u32, processes: &mut Processes) -> FxHashMap<u64, Stack> {
        let take = |slot: &StackSlot| {
            let returns = slot.frames.iter().map(Shared::get).take_while(|address| *address != 0);
            // A call may be the last instruction of its function.
            let frames: Vec<_> = returns.map(|address| Code::Kernel(address - 1)).collect();
            let taken = (slot.key.get(), processes.intern_stack(&frames));
            clear(slot);
            taken
        };
        half(&self.stacks, generation).iter().filter(|slot| slot.key.get() != 0).map(take).collect()
    }

    fn take_hot(&self, generation: u32) -> FxHashMap<u64, Vec<(Figures, u64)>> {
        let mut taken = FxHashMap::<_, Vec<_>>::default();
        for hot in self.cpus.iter().map(|cpu| &cpu.locks.hot[generation as usize]) {
            for (key, tally) in hot.keys.iter().zip(&hot.tallies).filter(|(key, _)| key.get() != 0)
            {
                taken.entry(key.get()).or_default().push(figures(tally));
                clear(tally);
                clear(key);
            }
        }
        taken
    }

    pub fn open_waits(&self) -> Vec<OpenWait> {
        let read = |(key, wait): (&Shared<u64>, &Wait)| {
            let (key_before, start_ns) =
                (Some(key.get()).filter(|key| *key != 0)?, wait.start_ns.get());
            let (kind, pid, comm) = (wait.kind.get(), wait.pid.get(), wait.owner_comm.get());
            let is_futex = kind & kind::FUTEX != 0;
            let open = OpenWait {
                identity: Identity {
                    address: wait.address.get(),
                    kind,
                    pid: if is_futex { pid } else { 0 },
                },
                pid,
                tid: wait.tid.get(),
                start_ns,
                value: wait.futex_value.get(),
                origin: if is_futex { wait.origin.get() } else { origin::SEEN },
                owner: (!is_futex && comm[0] != 0).then(|| (wait.owner_tid.get(), comm_text(comm))),
            };
            let is_asleep = !is_futex || wait.timed_out_ns.get() == 0;
            (is_asleep
                && start_ns != 0
                && wait.start_ns.get() == start_ns
                && key.get() == key_before)
                .then_some(open)
        };
        // Nearly all are free, and passing over them here spares a call for each.
        let slots = self.wait_keys.iter().zip(self.waits.iter());
        slots.filter(|(key, _)| key.get() != 0).filter_map(read).collect()
    }
}

fn half<T>(table: &[T], generation: u32) -> &[T] {
    &table[generation as usize * (table.len() / 2)..][..table.len() / 2]
}

/// With every optional figure present; and the time of the waits whose holder was looked for.
fn figures(tally: &Tally) -> (Figures, u64) {
    let contended = tally.count.get();
    let min = if contended == 0 { 0 } else { !tally.not_shortest_ns.get() };
    let mut figures = Figures {
        acquired: Some(tally.acquired.get()),
        contended,
        wait_ns: Times {
            total: tally.total_ns.get(),
            min,
            max: tally.longest_ns.get(),
            ..Times::default()
        },
        failed: Some(tally.failed.get()),
        timed_out: tally.timed_out.get(),
        returned_at_once: Some(tally.at_once.get()),
        spin_ns: Some(tally.spin_ns.get()),
        spin_cycles: Some(tally.burnt[0].get()),
        spin_instructions: Some(tally.burnt[1].get()),
        hold_ns: Some(Holds {
            count: tally.holds.get(),
            total: tally.held_ns.get(),
            max: tally.longest_hold_ns.get(),
        }),
        ..Figures::default()
    };
    for (index, bucket) in tally.buckets.iter().enumerate().filter(|(_, bucket)| bucket.get() != 0)
    {
        figures.histogram.add_to_bucket(index, bucket.get().into());
    }
    (figures, tally.followed_ns.get())
}
