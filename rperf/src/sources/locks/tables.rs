//! User space's side of the probes' tables: switching generations, and emptying the old one.

use std::rc::Rc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use aya::Ebpf;
use rperf_common::lock::*;
use rperf_common::shared::{Shared, clear};
use rustc_hash::FxHashMap;

use crate::kernel::mapped_array::MappedArray;
use crate::report::Header;
use crate::reports::lock::report::{Figures, Holds, Times};
use crate::sources::locks::totals::{Identity, Ledger, Visit, Weight, comm_text};
use crate::symbols::Code;

/// Far longer than a probe runs, unless its CPU is taken away meanwhile.
const GRACE: Duration = Duration::from_micros(500);
const MOST_GRACES: u32 = 400;

const LOSS_NAMES: [(Loss, &str); LOSSES] = [
    (Loss::LockTableFull, "waits_lock_table_full"),
    (Loss::WaitTableFull, "waits_too_many_open"),
    (Loss::StackDropped, "kernel_stacks"),
    (Loss::SiteTableFull, "callers_table_full"),
    (Loss::QueueTableFull, "holders_table_full"),
    (Loss::Recursion, "waits_inside_probe"),
    (Loss::UserStackDropped, "user_stacks"),
    (Loss::AcquisitionDropped, "acquisitions"),
];

pub struct Tables {
    cpus: MappedArray<Cpu>,
    locks: MappedArray<LockSlot>,
    sites: MappedArray<SiteSlot>,
    stacks: MappedArray<StackSlot>,
    wait_keys: MappedArray<Shared<u64>>,
    waits: MappedArray<Wait>,
    members: MappedArray<Shared<u64>>,
    generation: u32,
    lost_before: [u64; LOSSES],
}

/// A wait that has not ended.
pub struct OpenWait {
    pub identity: Identity,
    pub pid: u32,
    pub tid: u32,
    pub start_ns: u64,
    /// One of `origin`.
    pub origin: u32,
    pub owner: Option<(u32, String)>,
}

impl Tables {
    pub fn open(ebpf: &Ebpf, watched: Option<&[u32]>) -> Result<Self> {
        let cpus = MappedArray::<Cpu>::open(ebpf, "CPUS")?;
        for (cpu, id) in cpus.iter().zip(0..) {
            cpu.watched.set(watched.is_none_or(|watched| watched.contains(&id)).into());
            cpu.random.set(key_of(id.into(), crate::kernel::now()));
        }
        Ok(Self {
            cpus,
            locks: MappedArray::open(ebpf, "LOCKS")?,
            sites: MappedArray::open(ebpf, "SITES")?,
            stacks: MappedArray::open(ebpf, "STACKS")?,
            wait_keys: MappedArray::open(ebpf, "WAIT_KEYS")?,
            waits: MappedArray::open(ebpf, "WAITS")?,
            members: MappedArray::open(ebpf, "MEMBERS")?,
            generation: 0,
            lost_before: [0; LOSSES],
        })
    }

    /// Only while no program follows forks, which writes the same words.
    pub fn set_members(&self, ids: &[u32]) {
        self.members.iter().for_each(|word| word.set(0));
        for id in ids {
            self.members
                .get(*id as usize / 64)
                .inspect(|word| word.set(word.get() | 1 << (id % 64)));
        }
    }

    pub fn set_state(&self, state: u32) {
        self.cpus.iter().for_each(|cpu| cpu.state.set(state));
    }

    /// Lets the spinning waits end, and then stops. Returns how many of them never did.
    pub fn stop(&self) -> u64 {
        let spinning = || {
            self.cpus
                .iter()
                .flat_map(|cpu| &cpu.spins)
                .filter(|spin| spin.address.get() != 0)
                .count()
        };
        self.set_state(state::CLOSING);
        for _ in (0..40).take_while(|_| spinning() > 0) {
            sleep(GRACE);
        }
        self.set_state(state::OFF);
        spinning() as u64
    }

    /// Points the probes at the other generation, and moves what is in this one to the ledger.
    pub fn harvest(&mut self, ledger: &mut Ledger) {
        let old = self.generation;
        self.generation ^= 1;
        self.cpus.iter().for_each(|cpu| cpu.generation.set(self.generation));
        let is_in_use =
            || self.cpus.iter().flat_map(|cpu| &cpu.busy).any(|busy| busy.get() == old + 1);
        for _ in 0..MOST_GRACES {
            sleep(GRACE);
            if !is_in_use() {
                break;
            }
        }
        let stacks = self.take_stacks(old);
        let stack = |key: u64| stacks.get(&key).cloned().unwrap_or_default();
        let hot = self.take_hot(old);
        for slot in half(&self.locks, old).iter().filter(|slot| slot.key.get() != 0) {
            let identity = Identity {
                address: slot.address.get(),
                kind: slot.kind.get(),
                pid: slot.pid.get(),
            };
            let first = Visit { stack: stack(slot.first_caller.get()), comm: slot.comm.get() };
            let account = ledger.account(identity);
            account.introduce(first, slot.first_caller.get(), slot.detail.get());
            for (figures, followed_ns) in [&figures(&slot.tally)]
                .into_iter()
                .chain(hot.get(&slot.key.get()).into_iter().flatten())
            {
                account.count(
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
            let visit = Visit { stack: stack(site.stack.get()), comm: site.comm.get() };
            let charge = ledger.charge(site.lock.get(), site.role.get(), visit, site.tid.get());
            charge.exact += weight(&site.exact);
            charge.estimated += weight(&site.estimated);
            clear(site);
        }
    }

    fn take_stacks(&self, generation: u32) -> FxHashMap<u64, Rc<[Code]>> {
        let take = |slot: &StackSlot| {
            let returns = slot.frames.iter().map(Shared::get).take_while(|address| *address != 0);
            // A call may be the last instruction of its function.
            let taken =
                (slot.key.get(), returns.map(|address| Code::Kernel(address - 1)).collect());
            clear(slot);
            taken
        };
        half(&self.stacks, generation).iter().filter(|slot| slot.key.get() != 0).map(take).collect()
    }

    fn take_hot(&self, generation: u32) -> FxHashMap<u64, Vec<(Figures, u64)>> {
        let mut taken = FxHashMap::<_, Vec<_>>::default();
        for hot in self.cpus.iter().map(|cpu| &cpu.hot[generation as usize]) {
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
                origin: if is_futex { wait.origin.get() } else { origin::SEEN },
                owner: (!is_futex && comm[0] != 0).then(|| (wait.owner_tid.get(), comm_text(comm))),
            };
            (start_ns != 0 && wait.start_ns.get() == start_ns && key.get() == key_before)
                .then_some(open)
        };
        // Nearly all are free, and passing over them here spares a call for each.
        let slots = self.wait_keys.iter().zip(self.waits.iter());
        slots.filter(|(key, _)| key.get() != 0).filter_map(read).collect()
    }

    /// Adds what was lost since the last call.
    pub fn report_losses(&mut self, header: &mut Header) {
        for (cause, name) in LOSS_NAMES {
            let total = self.cpus.iter().map(|cpu| cpu.lost[cause as usize].get()).sum();
            let lost = total - std::mem::replace(&mut self.lost_before[cause as usize], total);
            header.lose(name, lost);
            if lost > 0 && matches!(cause, Loss::LockTableFull | Loss::AcquisitionDropped) {
                header.warn(format!(
                    "more than -M {} locks were in use at once; raise it to count them all",
                    self.locks.len() / 2
                ));
            }
        }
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
        failed: tally.failed.get(),
        timed_out: tally.timed_out.get(),
        returned_at_once: tally.at_once.get(),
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
