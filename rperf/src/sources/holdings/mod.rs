//! How much each of the target's locks is held, whether or not anyone waits for it.
//!
//! With each stack that it takes, the clock's probe reads the words of the process's locks. Those
//! are the locks that threads have slept or spun for, and those that the [`scout`] finds.

mod layout;
mod naming;
mod owners;
mod process;
mod scout;

use std::time::{Duration, Instant};

use anyhow::Result;
use rperf_common::holdings::{PROCESS_SLOTS, Watchlist, slots_of};
use rperf_common::jvm::JvmSlot;
use rperf_common::shared::clear;
use rustc_hash::FxHashMap;

use self::layout::{GLIBC_OWNER, Layout};
use self::owners::OwnerWatch;
use self::process::{Locks, Watched};
use self::scout::{Find, Scout};
use super::clock::{self, Clock, ClockSample, Subscription};
use super::locks::sleepers::ids_of;
use crate::kernel::btf::Btf;
use crate::kernel::mapped_array::MappedArray;
use crate::probes::{Config, Configure};
use crate::process::{NoticedLock, Processes, SpaceId};
use crate::recorder::{Session, Source};
use crate::runtimes::native::waits::{Class, LockType, Use};
use crate::targets::Target;
use crate::tracer::naming::resources::word_of;
use crate::tracer::source::{Addition, Opened, TraceSource};

const ASSIGN_EVERY: Duration = Duration::from_millis(20);
/// Past this many readings of held locks, those whose samples the profile has dropped go too.
const MOST_TICKS: usize = 1 << 18;
/// Of the locks of processes that have ended, those that were held most are kept.
const MOST_ENDED: usize = 512;

#[derive(Clone, Debug, Default)]
pub struct Options {}

impl Configure for Options {
    fn configure(&self, config: &mut Config, _: &Btf, _: &Target) -> Result<()> {
        config.set_length("WATCHLISTS", PROCESS_SLOTS);
        Ok(())
    }
}

struct Holdings {
    samples: Subscription,
    lists: MappedArray<Watchlist>,
    jvms: MappedArray<JvmSlot>,
    processes: FxHashMap<u32, Process>,
    ended: Vec<Watched>,
    owners: OwnerWatch,
    assigned: Instant,
}

struct Process {
    space: SpaceId,
    /// `None` while other processes have both of its slots.
    slot: Option<usize>,
    locks: Locks,
    scout: Option<Scout>,
    /// Each thread's id in its own pid namespace. `None` if that is rperf's.
    own_tids: Option<FxHashMap<u32, u32>>,
}

pub fn open(session: &mut Session, clock: &mut Clock) -> Opened {
    let ebpf = &session.probes()?.ebpf;
    Ok(Some(Box::new(Holdings {
        samples: clock.subscribe(),
        lists: MappedArray::open(ebpf, "WATCHLISTS")?,
        jvms: MappedArray::open(ebpf, "JVMS")?,
        processes: FxHashMap::default(),
        ended: Vec::new(),
        owners: OwnerWatch::default(),
        assigned: Instant::now(),
    })))
}

impl Holdings {
    /// `None` if the process has since ended, or runs another program.
    fn process(&mut self, pid: u32, space: SpaceId, table: &mut Processes) -> Option<&mut Process> {
        if !self.processes.contains_key(&pid) && table.is_current(pid, space) {
            let own_tids = (ids_of(pid).len() > 1).then(FxHashMap::default);
            let process =
                Process { space, slot: None, locks: Locks::default(), scout: None, own_tids };
            self.processes.insert(pid, process);
        }
        self.processes.get_mut(&pid).filter(|process| process.space == space)
    }

    fn notice(&mut self, lock: NoticedLock, table: &mut Processes) {
        self.owners.notice(&lock);
        let NoticedLock { pid, call, data, used_as, .. } = lock;
        let is_its = |slot: &&JvmSlot| slot.pid.get() == u64::from(pid);
        let java = self.jvms.iter().find(is_its).map(|slot| slot.layout.get());
        if let Some((layout, address)) = Layout::of(&call, used_as, java)
            && let Some(process) = self.process(pid, data.space, table)
        {
            let (periods, ticks) = Default::default();
            let is_confirmed = true;
            process.locks.add(Watched {
                pid,
                data,
                used_as,
                layout,
                address,
                is_confirmed,
                periods,
                ticks,
            });
        }
    }

    fn take_in(&mut self, sample: &ClockSample, table: &mut Processes) {
        let Some(context) = &sample.context else { return };
        let (pid, tid, time) = (sample.registers.pid, sample.registers.tid, sample.registers.time);
        let space = table.space_of(pid, time);
        let (Some(process), Some(reading)) = (self.process(pid, space, table), &context.locks)
        else {
            return;
        };
        let own_tid = process.own_tids.as_mut().map_or(tid, |ids| {
            *ids.entry(tid).or_insert_with(|| ids_of(tid).last().copied().unwrap_or(tid))
        });
        process.locks.take_in(reading, (time, tid), own_tid);
        let Some(scout) = &mut process.scout else { return };
        for find in scout.search(reading, &sample.registers.registers, own_tid) {
            let (word, offset, layout, lock_type) = match find {
                Find::GlibcMutex(word) => (word, GLIBC_OWNER, Layout::Owner, LockType::Mutex),
                Find::Flag(word) => (word, 0, Layout::Spin, LockType::Spin),
            };
            process.locks.add(Watched {
                pid,
                data: table.data_at(pid, time, word),
                used_as: Use { class: Class::Lock(lock_type), ..Use::UNKNOWN },
                layout,
                address: word + offset,
                is_confirmed: lock_type == LockType::Mutex,
                periods: Vec::new(),
                ticks: Vec::new(),
            });
        }
    }

    fn forget_ended(&mut self, table: &mut Processes) {
        for (_, mut process) in
            self.processes.extract_if(|pid, it| !table.is_current(*pid, it.space))
        {
            process.slot.into_iter().for_each(|slot| clear(&self.lists[slot]));
            self.ended.extend(process.locks.take().into_iter().filter(|it| !it.ticks.is_empty()));
        }
        if self.ended.len() > 2 * MOST_ENDED {
            self.ended.sort_by_key(|lock| std::cmp::Reverse(lock.ticks.len()));
            self.ended.truncate(MOST_ENDED);
        }
    }

    fn assign(&mut self, table: &mut Processes) {
        for (pid, process) in &mut self.processes {
            let mut slots = slots_of(*pid).into_iter().map(|slot| slot as usize);
            let is_new = process.slot.is_none();
            process.slot = process.slot.or_else(|| slots.find(|it| self.lists[*it].pid.get() == 0));
            let Some(list) = process.slot.map(|slot| &self.lists[slot]) else { continue };
            if is_new {
                process.scout = Scout::start(*pid, list, table);
                list.pid.set((*pid).into());
            }
            process.locks.assign(list);
            process.scout.iter_mut().for_each(|scout| scout.move_windows(*pid, list, table));
        }
    }

    fn thin(&mut self, session: &Session) {
        let running = self.processes.values_mut().flat_map(|process| &mut process.locks.all);
        let mut locks = Vec::from_iter(running.chain(&mut self.ended));
        if locks.iter().map(|lock| lock.ticks.len()).sum::<usize>() > MOST_TICKS {
            let cpus = session.probes.iter().flat_map(|probes| &*probes.cpus);
            let halvings = cpus.map(|cpu| cpu.stack_stride.get().max(1).ilog2()).min().unwrap_or(0);
            locks
                .iter_mut()
                .for_each(|lock| lock.ticks.retain(|it| clock::is_kept(it.time, halvings)));
        }
    }
}

impl Source for Holdings {
    fn drain(&mut self, session: &mut Session) {
        let table = &mut session.processes;
        while let Ok(batch) = self.samples.try_recv() {
            batch.iter().for_each(|sample| self.take_in(sample, table));
        }
        table.noticed_locks.take().into_iter().for_each(|lock| self.notice(lock, table));
        if self.assigned.elapsed() >= ASSIGN_EVERY {
            self.assigned = Instant::now();
            self.forget_ended(table);
            self.assign(table);
            self.thin(session);
            self.owners.poll(session);
        }
    }
}

impl TraceSource for Holdings {
    fn take(&mut self, session: &mut Session, _: Duration) -> Result<Addition> {
        self.drain(session);
        let mut owners = FxHashMap::<_, Vec<_>>::default();
        for (data, owner) in self.owners.take(session) {
            owners.entry(word_of(&data)).or_default().push(owner);
        }
        let unread: usize = self.processes.values().map(|process| process.locks.unread()).sum();
        let mut locks = std::mem::take(&mut self.ended);
        locks.extend(self.processes.values_mut().flat_map(|process| process.locks.take()));
        Ok(Box::new(move |builder| {
            for instance in &mut builder.resources.instances {
                instance.owners = owners.get(&instance.queue).cloned().unwrap_or_default();
            }
            naming::add(locks, builder);
            if unread > 0 {
                builder.trace.header.warn(format!(
                    "there was no room to read how much {unread} of the locks are held, so one of them may limit the program sooner than is shown"
                ));
            }
        }))
    }
}
