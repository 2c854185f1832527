//! A JVM that has started far enough to be read.

use procfs::process::Process;
use rperf_common::jvm::JvmLayout;
use rperf_common::lock::{FutexCall, kind};
use rperf_common::user_stack::UserStack;
use rustc_hash::{FxHashMap, FxHashSet};

use super::code_cache::CodeCache;
use super::heap::Heap;
use super::lock_names::LockNames;
use super::registration;
use super::stacks::Stacks;
use super::threads::{self, Thread, ThreadFields};
use super::vm::Vm;
use crate::process::{Code, LATEST, Processes};

/// Of new threads, in one look for carriers of virtual threads.
const MOST_EXAMINED: usize = 64;
const CARRIER: &str = "jdk.internal.misc.CarrierThread";

pub struct Started {
    pub layout: JvmLayout,
    heap: Heap,
    fields: ThreadFields,
    stacks: Stacks,
    names: LockNames,
    threads: FxHashMap<u32, Thread>,
    no_carriers: FxHashSet<Thread>,
}

impl Started {
    pub fn read(vm: &Vm, descriptor_bytes: u64) -> Option<Self> {
        // In the order in which the JVM makes them.
        let (code, fields) = (CodeCache::read(vm)?, ThreadFields::read(vm)?);
        (threads::all(vm)?.len() > 1).then_some(())?;
        let heap = Heap::read(vm)?;
        let layout = registration::layout(vm, &heap, &fields, descriptor_bytes)?;
        let (names, threads, no_carriers) = Default::default();
        Some(Self { layout, heap, fields, stacks: Stacks::new(code), names, threads, no_carriers })
    }

    /// `released` is the lock that the thread wakes a waiter of.
    pub fn unwind(
        &mut self,
        vm: &Vm,
        stack: &UserStack,
        released: Option<&FutexCall>,
        processes: &mut Processes,
    ) -> Vec<Code> {
        let awaited_at = released.map_or(&[][..], |lock| self.names.places_of(lock));
        let unwound = self.stacks.unwind(vm, stack, awaited_at, processes);
        let is_asleep = stack.time_ns == LATEST && !unwound.java.is_empty();
        let lock = is_asleep.then(|| self.awaited(vm, stack.tid)).flatten();
        self.names.note(unwound.java, lock.map(|lock| lock.value));
        unwound.frames
    }

    /// By its id in the JVM's pid namespace. Looking at each thread is dear, so all are remembered.
    fn thread(&mut self, vm: &Vm, tid: u32) -> Option<Thread> {
        if self.threads.get(&tid).is_none_or(|thread| thread.tid(vm) != Some(tid)) {
            let with_id = |thread: Thread| Some((thread.tid(vm)?, thread));
            self.threads = threads::all(vm)?.into_iter().filter_map(with_id).collect();
        }
        self.threads.get(&tid).copied()
    }

    fn awaited(&mut self, vm: &Vm, tid: u32) -> Option<FutexCall> {
        let ids = Process::new(tid as i32).ok()?.status().ok()?.nspid.unwrap_or_default();
        let thread = self.thread(vm, ids.last().map_or(tid, |own| *own as u32))?;
        self.layout.awaited(thread.0, |address| vm.word(address).unwrap_or(0))
    }

    pub fn lock_name(
        &mut self,
        vm: &Vm,
        call: &FutexCall,
        is_lock: bool,
        stack: &[Code],
    ) -> Option<String> {
        Some(self.names.get(vm, &self.heap, call, is_lock, stack)?.to_string())
    }

    /// Of the lock that `tid` waits for, by its id in the JVM's pid namespace.
    pub fn owner(&mut self, vm: &Vm, tid: u32) -> Option<u32> {
        let (lock, threads) = (self.awaited(vm, tid)?, threads::all(vm)?);
        let owner = match lock.kind & kind::JAVA {
            kind::JAVA_MONITOR => threads::monitor_owner(vm, &self.heap, &threads, lock.address),
            _ => self.fields.lock_owner(vm, &self.heap, lock.address),
        };
        owner.filter(|owner| threads.contains(owner))?.tid(vm)
    }

    pub fn has_virtual_threads(&mut self, vm: &Vm) -> bool {
        let threads = FxHashSet::from_iter(threads::all(vm).unwrap_or_default());
        self.no_carriers.retain(|thread| threads.contains(thread));
        let class =
            |thread: Thread| self.heap.class_of(vm, thread.object(vm, &self.heap)?)?.name(vm);
        let new = threads.into_iter().filter(|thread| self.no_carriers.insert(*thread));
        new.take(MOST_EXAMINED).any(|thread| class(thread).as_deref() == Some(CARRIER))
    }
}
