//! asyncio's tasks, under its own event loop or uvloop: which wait, on what, and in which coroutine.

mod registry;
mod search;

use std::sync::Arc;

use rperf_common::python::{MOST_FRAMES, RawFrame};

use self::registry::Registry;
pub use self::search::Search;
use super::layout::StackTop;
use super::library::is_standard_library;
use super::objects::{CodeObject, Heap};
use crate::cache::Cache;
use crate::process::NamedFrame;
use crate::runtimes::native::waits::LockType;
use crate::runtimes::tasks::{
    Glance, Memory, TaskFrame, TaskReader, TaskState, TaskWait, WaitKind,
};
use crate::trace::Primitive;

const MOST_REMEMBERED: usize = 16_384;
/// The words after a task's header among which its coroutine is. Those before are a future's.
const COROUTINE_WORDS: std::ops::Range<u32> = 10..20;
/// Of a future, after its header: its loop, its first callback, a context, and its other callbacks.
const FUTURE_WORDS: usize = 4;
/// The low bits of a reference in a frame are flags.
const REFERENCE: u64 = !7;

const UNREAD: &str = "the target's asyncio tasks are not seen, since it keeps them in a way that rperf \
    does not know; `python -m asyncio pstree` (3.14) shows what they wait for";

/// By the innermost function of a task. In each, `self` is what it waits for.
const WAITS: [(&str, WaitKind); 10] = [
    ("Lock.acquire", WaitKind::lock(LockType::Mutex, "mutex")),
    ("Semaphore.acquire", WaitKind::new(Primitive::Semaphore, "semaphore")),
    ("Queue.get", WaitKind::new(Primitive::Signal, "queue")),
    ("Queue.put", WaitKind::new(Primitive::Room, "queue")),
    ("Queue.join", WaitKind::new(Primitive::Join, "join")),
    ("Condition.wait", WaitKind::new(Primitive::Signal, "condvar")),
    ("Event.wait", WaitKind::new(Primitive::Signal, "event")),
    ("FlowControlMixin._drain_helper", WaitKind::new(Primitive::Room, "socket")),
    ("TaskGroup.__aexit__", WaitKind::new(Primitive::Join, "join")),
    ("TaskGroup._aexit", WaitKind::new(Primitive::Join, "join")),
];

pub struct Tasks {
    heap: Arc<Heap>,
    registry: Option<Registry>,
    /// The offset of a task's coroutine, once one was seen. The future that it awaits comes just before.
    coroutine: Option<u32>,
    code_objects: Cache<(u64, u32), Option<CodeObject>, MOST_REMEMBERED>,
    /// By task, its last wait. Reading one takes dozens of system calls, and checking it a few.
    waits: Cache<u64, (Suspension, TaskWait), MOST_REMEMBERED>,
}

/// What stays the same for as long as a task is in one wait.
#[derive(Clone, Copy, PartialEq)]
struct Suspension {
    future: u64,
    /// The innermost frame's address, its place in the code, and its first argument.
    frame: u64,
    place: RawFrame,
    own: u64,
}

impl Tasks {
    fn new(heap: Arc<Heap>, registry: Option<Registry>) -> Self {
        Self {
            heap,
            registry,
            coroutine: None,
            code_objects: Default::default(),
            waits: Default::default(),
        }
    }

    fn find_coroutine(&self, task: u64) -> Option<u32> {
        let heap = &self.heap;
        let mut offsets = COROUTINE_WORDS.map(|word| heap.layout.objects.header + 8 * word);
        offsets.find(|at| heap.type_of(heap.field(task, *at)) == heap.types.coroutine)
    }

    /// The coroutine or generator that a suspended frame awaits, which is at the top of its stack.
    fn awaited(&self, frame: u64) -> Option<u64> {
        let (heap, offsets) = (&self.heap, self.heap.layout.coroutines);
        let top = match offsets.stack_top {
            StackTop::Index(at) => {
                let index = u64::from(heap.field(frame, at) as u32);
                frame.wrapping_add(u64::from(offsets.locals) + 8 * index)
            }
            StackTop::Pointer(at) => heap.field(frame, at),
        };
        let awaited = heap.word(top.wrapping_sub(8 * offsets.awaited_depth)) & REFERENCE;
        let resumable = [heap.types.coroutine, heap.types.generator, heap.types.async_generator];
        // `anext` and `__await__` give a wrapper, whose first field is the real one.
        let candidates = [awaited, heap.field(awaited, heap.layout.objects.header)];
        candidates.into_iter().find(|object| resumable.contains(&heap.type_of(*object)))
    }

    fn place(&self, frame: u64) -> RawFrame {
        let mut raw = RawFrame::default();
        self.heap.layout.interpreter.read_frame(
            &|address| self.heap.word(address),
            frame,
            &mut raw,
        );
        raw
    }

    fn suspension(&self, future: u64, frame: u64) -> Suspension {
        let own = self.heap.field(frame, self.heap.layout.coroutines.locals) & REFERENCE;
        Suspension { future, frame, place: self.place(frame), own }
    }

    fn named(&mut self, frame: u64) -> Option<NamedFrame> {
        let (heap, raw) = (&self.heap, self.place(frame));
        let key = (raw.code_object(), raw.fingerprint);
        let code = self.code_objects.get_or_insert(key, || heap.code_object(raw)).as_ref()?;
        let objects = &heap.layout.objects;
        let original = (objects.code_copies != 0).then(|| heap.in_original(raw)).flatten();
        Some(code.frame(original.unwrap_or(raw), objects, is_standard_library(&code.file)))
    }
}

impl TaskReader for Tasks {
    fn discover(&mut self, memory: &dyn Memory) -> Result<Vec<u64>, String> {
        let tasks = self.registry.as_mut().ok_or(UNREAD)?.tasks(&self.heap, memory);
        if self.coroutine.is_none() && !tasks.is_empty() {
            let found = tasks.iter().take(16).find_map(|task| self.find_coroutine(*task));
            self.coroutine = Some(found.ok_or(UNREAD)?);
        }
        Ok(tasks)
    }

    fn glance(&mut self, memory: &dyn Memory, tasks: &[u64]) -> Vec<Option<Glance>> {
        let Some(coroutine) = self.coroutine else { return vec![None; tasks.len()] };
        let (layout, types) = (&self.heap.layout, &self.heap.types);
        let (header, offsets) = (layout.objects.header, layout.coroutines);
        let read = |objects: &[u64], offset: u32, count: usize| {
            let addresses = objects.iter().map(|object| object.wrapping_add(offset.into()));
            memory.words_at_each(&Vec::from_iter(addresses), count)
        };
        let pairs = read(tasks, coroutine - 8, 2);
        let (futures, coroutines): (Vec<u64>, Vec<u64>) =
            pairs.as_chunks().0.iter().map(|[future, coroutine]| (*future, *coroutine)).unzip();
        let [code, instruction] =
            [layout.interpreter.frame_code, layout.interpreter.frame_instruction]
                .map(|field| (offsets.frame + field) as usize / 8);
        let state = offsets.state as usize;
        let length = code.max(instruction).max(state / 8).max(header as usize / 8) + 1;
        let (coroutines, callbacks) =
            (read(&coroutines, 0, length), read(&futures, header, FUTURE_WORDS));
        let glance = |((coroutine, future), callbacks): ((&[u64], u64), &[u64])| {
            (coroutine[header as usize / 8 - 1] == types.coroutine).then_some(())?;
            // A future that is done has handed its callbacks to the loop.
            let is_pending = future != 0 && (callbacks[1] != 0 || callbacks[3] != 0);
            let state = match (coroutine[state / 8].to_le_bytes()[state % 8] as i8)
                .cmp(&offsets.executing)
            {
                std::cmp::Ordering::Less if is_pending => TaskState::Waiting,
                std::cmp::Ordering::Less => TaskState::Ready,
                std::cmp::Ordering::Equal => TaskState::Running,
                std::cmp::Ordering::Greater => return None,
            };
            let (family, stamp) =
                (coroutine[code] & REFERENCE, future ^ coroutine[instruction] << 16);
            Some(Glance { state, family, stamp, own_memory: 0..0 })
        };
        coroutines
            .chunks(length)
            .zip(futures)
            .zip(callbacks.chunks(FUTURE_WORDS))
            .map(glance)
            .collect()
    }

    fn wait(&mut self, _: &dyn Memory, task: u64) -> Option<TaskWait> {
        let (heap, coroutine) = (self.heap.clone(), self.coroutine?);
        let (offsets, future) = (heap.layout.coroutines, heap.field(task, coroutine - 8));
        if let Some((last, wait)) = self.waits.peek(&task)
            && last.future == future
            && self.suspension(future, last.frame) == *last
        {
            return Some(wait.clone());
        }
        let frame_of = |coroutine: u64| coroutine.wrapping_add(offsets.frame.into());
        let first = Some(frame_of(heap.field(task, coroutine)));
        let chain = std::iter::successors(first, |frame| self.awaited(*frame).map(frame_of));
        let chain = Vec::from_iter(chain.take(MOST_FRAMES));
        let frames: Vec<_> =
            chain.iter().rev().map(|frame| self.named(*frame)).collect::<Option<_>>()?;
        let suspension = self.suspension(future, *chain.last()?);
        let awaits_task = heap.type_of(future) == heap.type_of(task);
        let (kind, object) = kind_of(&frames, awaits_task, suspension.own);
        // The task may have run meanwhile.
        (future != 0 && future == heap.field(task, coroutine - 8)).then_some(())?;
        let wait = TaskWait {
            frames: frames.into_iter().map(TaskFrame::Named).collect(),
            kind,
            object,
            name: None,
        };
        // Plain futures are freed and made again at the same addresses, by any code.
        if object != 0 {
            self.waits.put(task, (suspension, wait.clone()));
        }
        Some(wait)
    }
}

/// With the object that is waited for. `own` is the first argument of the innermost function.
fn kind_of(frames: &[NamedFrame], awaits_task: bool, own: u64) -> (WaitKind, u64) {
    let mut own_functions =
        frames.iter().take_while(|it| it.is_runtime).map(|it| &*it.frame.function);
    let innermost = own_functions.next().unwrap_or("");
    // It waits on an event of its own.
    let function = own_functions.next().filter(|it| *it == "Queue.join").unwrap_or(innermost);
    match WAITS.iter().find(|(name, _)| *name == function) {
        Some((_, kind)) => (*kind, own),
        None if function == "sleep" => (WaitKind::new(Primitive::Timer, "timer"), 0),
        None if awaits_task => (WaitKind::new(Primitive::Join, "join"), 0),
        None => (WaitKind::new(Primitive::Signal, "future"), 0),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::super::layout;
    use super::super::objects::Types;
    use super::registry::find_weak_set;
    use super::*;

    #[test]
    fn waiting_for_other_tasks_to_finish_is_a_join() {
        let primitive = |stack: &str| {
            let named = |function: &str| NamedFrame {
                is_runtime: function != "main",
                ..crate::runtimes::native::frames::bare_frame(function.into(), None)
            };
            kind_of(&Vec::from_iter(stack.split(' ').map(named)), false, 8).0.primitive
        };
        assert_eq!(primitive("Event.wait Queue.join main"), Primitive::Join);
        assert_eq!(primitive("TaskGroup._aexit TaskGroup.__aexit__ main"), Primitive::Join);
        assert_eq!(primitive("Event.wait main"), Primitive::Signal);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(96))]

        /// Few distinct words, so that many pass for pointers and for types.
        #[test]
        fn any_memory_gives_bounded_answers(
            words in prop::collection::vec(
                prop_oneof![4 => Just(8), 8 => (0..64u64).prop_map(|it| 8 * it), 1 => any::<u64>()],
                192,
            ),
            version in prop_oneof![Just(0x030b_01f0), Just(0x030c_01f0)],
            has_task_lists: bool,
        ) {
            let mut memory = tempfile::tempfile().unwrap();
            memory.write_all(bytemuck::cast_slice(&words)).unwrap();
            let types = Types { code: 8, text: 8, set: 8, coroutine: 8, generator: 16, async_generator: 24 };
            let layout = layout::Layout { has_task_lists, ..layout::of(version, &[0; _]).unwrap() };
            let heap = Arc::new(Heap { memory, layout, types });
            find_weak_set(&heap, &mut (0, 0));
            let registry = Registry::new(&heap, 64, Some([8; _]));
            let mut reader = Tasks::new(heap, registry);
            let mut tasks = reader.discover(&words).unwrap_or_default();
            prop_assert!(tasks.len() <= 8192);
            tasks.truncate(4);
            prop_assert_eq!(reader.glance(&words, &tasks).len(), tasks.len());
            for task in tasks {
                prop_assert!(reader.wait(&words, task).is_none_or(|it| it.frames.len() <= MOST_FRAMES));
            }
        }
    }
}
