//! What a virtual thread that has left its carrier waits for, by the frames that it left on the heap.

use std::sync::Arc;

use super::super::classes::Class;
use super::super::code_cache::CodeCache;
use super::super::lock_names;
use super::super::methods::{BytecodeSite, JavaFrame, Methods};
use super::super::stacks::named;
use super::super::vm::Vm;
use super::super::waits::{has, primitive};
use super::super::walk::{Frame, Walk};
use super::layout::Layout;
use crate::cache::Cache;
use crate::process::NamedFrame;
use crate::runtimes::native::waits::Class::{Idle, Lock};
use crate::runtimes::native::waits::{IdleKind, LockType};
use crate::runtimes::tasks::{Memory, TaskFrame, TaskWait, WaitKind};
use crate::trace::Primitive;

const MOST_CHUNKS: usize = 8;
const MOST_WORDS: u64 = 2048;
const MOST_REMEMBERED: usize = 4096;
/// Below the innermost frame are its frame pointer and its address.
const SAVED_WORDS: u64 = 2;

/// By how the JDK's methods start. The first that the innermost frames have decides.
const WAITS: [(&[&str], WaitKind); 7] = [
    (&["java.lang.VirtualThread.sleep"], WaitKind::new(Primitive::Timer, "timer")),
    (
        &["sun.nio.ch.NioSocketImpl.accept", "sun.nio.ch.ServerSocketChannelImpl."],
        WaitKind::new(Primitive::Request, "socket"),
    ),
    (
        &[
            "sun.nio.ch.NioSocketImpl.implWrite",
            "sun.nio.ch.SocketChannelImpl.write",
            "sun.nio.ch.SocketChannelImpl.blockingWrite",
        ],
        WaitKind::new(Primitive::Room, "socket"),
    ),
    (&["sun.nio.ch."], WaitKind::new(Primitive::Poll, "socket")),
    (
        &["java.lang.Thread.join", "FutureTask.", "ThreadPerTaskExecutor."],
        WaitKind::new(Primitive::Join, "join"),
    ),
    (
        &["ArrayBlockingQueue.put", "LinkedBlockingQueue.put", "LinkedBlockingDeque.put"],
        WaitKind::new(Primitive::Room, "queue"),
    ),
    (&["CyclicBarrier."], WaitKind::new(Primitive::Barrier, "barrier")),
];

pub struct FrozenStacks {
    code: CodeCache,
    methods: Methods,
    /// By the frames, the class of the object that is parked for, and whether a monitor blocks it,
    /// as it does in `Object.wait` after the notification.
    waits: Cache<(Vec<BytecodeSite>, u64, bool), TaskWait, MOST_REMEMBERED>,
}

impl FrozenStacks {
    pub fn new(code: CodeCache) -> Self {
        Self { code, methods: Methods::default(), waits: Cache::default() }
    }

    /// `blocker` is the object that the thread is parked for, if any.
    pub fn wait(
        &mut self,
        (vm, memory, layout): (&Vm, &dyn Memory, &Layout),
        chunk: u64,
        blocker: u64,
        is_blocked: bool,
    ) -> Option<TaskWait> {
        let frames = self.frames(vm, memory, layout, chunk);
        let class = if blocker == 0 { 0 } else { layout.classes(memory, &[blocker])[0] };
        let key = (Vec::from_iter(frames.iter().map(JavaFrame::place)), class, is_blocked);
        let wait = (frames.len() > 1).then(|| {
            self.waits.get_or_insert(key, || {
                let named = Vec::from_iter(frames.iter().map(named));
                let kind = if is_blocked {
                    WaitKind::lock(LockType::Monitor, "monitor")
                } else {
                    kind_of(&named)
                };
                let name =
                    lock_names::of_lock_taken_in(vm, &frames, (class != 0).then_some(Class(class)));
                TaskWait {
                    frames: named.into_iter().map(TaskFrame::Named).collect(),
                    kind,
                    object: 0,
                    name: name.as_deref().map(Arc::from),
                }
            })
        })?;
        Some(TaskWait { object: blocker, ..wait.clone() })
    }

    /// Leaf first.
    fn frames(
        &mut self,
        vm: &Vm,
        memory: &dyn Memory,
        layout: &Layout,
        chunk: u64,
    ) -> Vec<JavaFrame> {
        let parent =
            |chunk: &u64| Some(layout.referents(memory, &[*chunk], layout.chunk_parent)[0]);
        let chunks = std::iter::successors(Some(chunk), parent).take_while(|chunk| *chunk != 0);
        let mut frames = Vec::new();
        for chunk in chunks.take(MOST_CHUNKS) {
            let number = |offset| u64::from(layout.words(memory, &[chunk], offset)[0] as u32);
            let (first, size) =
                (number(layout.chunk_sp).saturating_sub(SAVED_WORDS), number(layout.chunk_size));
            let start = chunk.wrapping_add(layout.chunk_stack + 8 * first);
            let words = memory.words(start, size.saturating_sub(first).min(MOST_WORDS) as usize);
            let stack =
                &|address: u64| words.get(address.wrapping_sub(start) as usize / 8).copied();
            let (code, methods) = (&mut self.code, &mut self.methods);
            let mut walk =
                Walk { vm, code, methods, stack, awaited_at: &[], is_frozen: true, frames };
            if words.len() > SAVED_WORDS as usize {
                walk.run_above(start);
            }
            frames = walk.frames;
        }
        let java = |frame| if let Frame::Java(frame) = frame { Some(frame) } else { None };
        frames.into_iter().filter_map(java).collect()
    }
}

fn kind_of(frames: &[NamedFrame]) -> WaitKind {
    let called = &frames[..frames.iter().take_while(|frame| frame.is_runtime).count()];
    match (primitive(frames), WAITS.iter().find(|(starts, _)| has(called, starts))) {
        (Some(Lock(lock_type)), _) => WaitKind::lock(lock_type, lock_type.name()),
        (_, Some((_, kind))) => *kind,
        (Some(Idle(IdleKind::Semaphore)), _) => WaitKind::new(Primitive::Semaphore, "semaphore"),
        (Some(Idle(IdleKind::Barrier)), _) => WaitKind::new(Primitive::Barrier, "barrier"),
        (class, _) => WaitKind::new(Primitive::Signal, class.map_or("park", |it| it.type_name())),
    }
}
