//! Virtual threads, as tasks.

mod frozen;
mod layout;
mod registry;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rperf_common::jvm::HeapLayout;
use rperf_common::key::key_of;
use send_wrapper::SendWrapper;

use self::frozen::FrozenStacks;
use self::layout::{BootClasses, Layout};
use self::registry::Registry;
use super::classes::Class;
use super::code_cache::CodeCache;
use super::threads;
use super::vm::Vm;
use crate::cache::Cache;
use crate::runtimes::tasks::{
    Errand, ErrandFinder, Glance, Memory, TaskReader, TaskState, TaskWait,
};

const MOST_REMEMBERED: usize = 4096;
const MOST_CARRIERS: usize = 256;
/// In every so many steps, the list of classes is looked at again.
const CLASSES_EVERY: u32 = 64;
/// The low bits of the header of an object that the collector has copied. The rest is its new address.
const FORWARDED: u64 = 3;
/// Where executors keep their threads.
const SETS: [&str; 2] = ["virtualThreads", "threads"];
const UNREAD: &str = "the target's virtual threads are not seen, since its JDK keeps them in a way \
    that rperf does not know; Java Flight Recorder shows them (`jcmd PID JFR.start`)";

pub struct VirtualThreads {
    vm: Vm,
    heap: HeapLayout,
    classes: BootClasses,
    steps: u32,
    layout: Option<Layout>,
    registry: Registry,
    /// By a container's class.
    set_offsets: Cache<u64, Option<u64>, MOST_REMEMBERED>,
    /// By thread: its stamp, and the wait that was read at that.
    waits: Cache<u64, (u64, TaskWait), MOST_REMEMBERED>,
    /// It is made, used and dropped on the thread that looks.
    stacks: Option<SendWrapper<FrozenStacks>>,
    has_unlisted: Arc<AtomicBool>,
}

/// One thread at one moment.
struct Seen {
    state: u32,
    blocker: u64,
    chunk: u64,
    stamp: u64,
}

impl VirtualThreads {
    pub fn new(vm: Vm, heap: HeapLayout, has_unlisted: Arc<AtomicBool>) -> Self {
        let (classes, steps, layout, registry, set_offsets, waits, stacks) = Default::default();
        Self {
            vm,
            heap,
            classes,
            steps,
            layout,
            registry,
            set_offsets,
            waits,
            stacks,
            has_unlisted,
        }
    }

    /// `None` for a thread that is not where it was last found.
    fn look(&mut self, memory: &dyn Memory, ids: &[u64]) -> Vec<Option<Seen>> {
        let Some(layout) = &self.layout else { return ids.iter().map(|_| None).collect() };
        let offsets = [
            layout.thread_id,
            layout.thread_state,
            layout.thread_blocker,
            layout.thread_continuation,
        ];
        let length = offsets.into_iter().fold(8, u64::max).div_ceil(8) as usize + 1;
        let addresses = Vec::from_iter(ids.iter().map(|id| self.registry.address(*id)));
        let mut words = memory.words_at_each(&addresses, length);
        for (id, thread) in ids.iter().zip(words.chunks_mut(length)) {
            if thread[0] & FORWARDED == FORWARDED {
                let address = thread[0] & !7;
                self.registry.moved(*id, address);
                memory.read(address, bytemuck::cast_slice_mut(thread));
            }
        }
        let field = |thread: &[u64], offset: u64| -> u64 {
            bytemuck::pod_read_unaligned(&bytemuck::cast_slice(thread)[offset as usize..][..8])
        };
        let heap = &layout.heap;
        let is_it = |id: &u64, thread: &[u64]| {
            let class = heap.class_at(heap.stored_class(field(thread, heap.class_word.into())));
            class == layout.thread_class && field(thread, layout.thread_id) == *id
        };
        let threads = Vec::from_iter(
            ids.iter().zip(words.chunks(length)).map(|(id, it)| is_it(id, it).then_some(it)),
        );
        let continuations = threads
            .iter()
            .map(|it| it.map_or(0, |it| heap.referent(field(it, layout.thread_continuation))));
        let chunks =
            layout.referents(memory, &Vec::from_iter(continuations), layout.continuation_tail);
        let depths = layout.words(memory, &chunks, layout.chunk_sp);
        let seen = |((thread, chunk), depth): ((Option<&[u64]>, u64), u64)| {
            let state = field(thread?, layout.thread_state) as u32;
            let blocker = heap.referent(field(thread?, layout.thread_blocker));
            Some(Seen {
                state,
                blocker,
                chunk,
                stamp: key_of(blocker, depth << 32 | u64::from(state)),
            })
        };
        threads.into_iter().zip(chunks).zip(depths).map(seen).collect()
    }
}

/// Those that are on a carrier now.
fn mounted(vm: &Vm, memory: &dyn Memory, layout: &Layout) -> Option<Vec<u64>> {
    // The handle follows that of the carrier's own thread object, and has no entry in the tables.
    let offset = vm.offset("JavaThread::_threadObj")? + 8;
    let carriers =
        Vec::from_iter(threads::all(vm)?.iter().rev().take(MOST_CARRIERS).map(|it| it.0));
    let objects = layout.words(memory, &layout.words(memory, &carriers, offset), 0);
    let objects = Vec::from_iter(objects.into_iter().map(|it| layout.heap.uncoloured(it)));
    let classes = layout.classes(memory, &objects);
    Some(
        objects
            .into_iter()
            .zip(classes)
            .filter(|it| it.1 == layout.thread_class)
            .map(|it| it.0)
            .collect(),
    )
}

impl TaskReader for VirtualThreads {
    fn discover(&mut self, memory: &dyn Memory) -> Result<Vec<u64>, String> {
        self.vm.memory.forget();
        if self.layout.is_none() || self.steps.is_multiple_of(CLASSES_EVERY) {
            self.classes.update(&self.vm);
            self.has_unlisted.store(self.classes.has_unlisted_threads(), Ordering::Relaxed);
        }
        self.steps = self.steps.wrapping_add(1);
        let (vm, set_offsets) = (&self.vm, &mut self.set_offsets);
        self.layout =
            self.layout.take().or_else(|| Layout::read(vm, memory, self.heap, &self.classes));
        let set_offset = |class: u64| {
            let look_up = || SETS.iter().find_map(|field| Class(class).field_offset(vm, field));
            *set_offsets.get_or_insert(class, look_up)
        };
        let layout = self.layout.as_ref().ok_or(UNREAD)?;
        let mut new = self.registry.step(memory, layout, set_offset);
        // The last are looked at first. Among many idle threads the walk would reach these late.
        new.extend(self.registry.add(
            memory,
            layout,
            mounted(vm, memory, layout).unwrap_or_default(),
        ));
        Ok(new)
    }

    fn glance(&mut self, memory: &dyn Memory, tasks: &[u64]) -> Vec<Option<Glance>> {
        let seen = self.look(memory, tasks);
        let glance = |(id, seen): (&u64, Option<Seen>)| {
            let known = seen
                .zip(self.layout.as_ref())
                .map(|(it, layout)| (layout.state(it.state), it.stamp));
            let Some((state, stamp)) = known.filter(|(state, _)| *state != TaskState::Unused)
            else {
                self.registry.forget(*id);
                return None;
            };
            if self.waits.peek(id).is_some_and(|(read_at, _)| *read_at != stamp) {
                self.waits.pop(id);
            }
            Some(Glance { state, family: 0, stamp, own_memory: 0..0 })
        };
        tasks.iter().zip(seen).map(glance).collect()
    }

    fn wait(&mut self, memory: &dyn Memory, task: u64) -> Option<TaskWait> {
        if let Some((_, wait)) = self.waits.get(&task) {
            return Some(wait.clone());
        }
        let Seen { state, blocker, chunk, stamp } = self.look(memory, &[task]).pop()??;
        let layout = self.layout.as_ref().filter(|it| it.state(state) == TaskState::Waiting)?;
        if self.stacks.is_none() {
            self.stacks = Some(SendWrapper::new(FrozenStacks::new(CodeCache::read(&self.vm)?)));
        }
        let is_blocked = layout.blocked == Some(state);
        let wait =
            self.stacks.as_mut()?.wait((&self.vm, memory, layout), chunk, blocker, is_blocked)?;
        // The thread may have run meanwhile.
        (self.look(memory, &[task]).pop()??.stamp == stamp).then_some(())?;
        // Without a blocker, two waits in one method have the same stamp.
        if blocker != 0 {
            self.waits.put(task, (stamp, wait.clone()));
        }
        Some(wait)
    }

    fn errand_finder(&self) -> ErrandFinder {
        |functions| functions.iter().any(|it| it == PINNED).then_some(Errand::Polling)
    }
}

/// Where a virtual thread waits that cannot leave its carrier.
pub const PINNED: &str = "java.lang.VirtualThread.parkOnCarrierThread";
