//! Where the JDK's classes keep what tells of a virtual thread. Fields and constants are looked up
//! by name, since they move from release to release.

use rperf_common::jvm::HeapLayout;
use rustc_hash::FxHashMap;

use super::super::classes::Class;
use super::super::vm::Vm;
use crate::runtimes::tasks::{Memory, TaskState};

const MOST_CLASSES: usize = 16_384;
const MAP: &str = "java.util.concurrent.ConcurrentHashMap";
const CONTAINERS: &str = "jdk.internal.vm.ThreadContainers";

/// A thread in any other state is on a carrier.
const STATES: [(TaskState, &[&str]); 3] = [
    (TaskState::Waiting, &["PARKED", "TIMED_PARKED", "BLOCKED", "WAIT", "TIMED_WAIT"]),
    (TaskState::Ready, &["STARTED", "RUNNABLE", "UNPARKED", "YIELDED", "UNBLOCKED"]),
    (TaskState::Unused, &["NEW", "TERMINATED"]),
];

/// The classes that the JVM itself has loaded.
#[derive(Default)]
pub struct BootClasses {
    by_name: FxHashMap<String, Class>,
    newest: u64,
}

/// Offsets are named after the class and the field.
#[derive(Clone, Default)]
pub struct Layout {
    pub heap: HeapLayout,
    pub thread_class: u64,
    pub thread_id: u64,
    pub thread_blocker: u64,
    pub thread_state: u64,
    pub thread_continuation: u64,
    pub continuation_tail: u64,
    pub chunk_parent: u64,
    pub chunk_size: u64,
    pub chunk_sp: u64,
    pub chunk_stack: u64,
    pub set_map: u64,
    pub map_table: u64,
    pub table_elements: u64,
    pub node_key: u64,
    pub node_next: u64,
    pub referent: u64,
    /// The set of weak references to the executors, and that of the threads outside of any.
    pub containers: Static,
    pub root_threads: Option<Static>,
    pub states: Vec<(u32, TaskState)>,
    /// The state of a thread that waits to enter a monitor, from JDK 24.
    pub blocked: Option<u32>,
}

/// A static field is in its class's mirror, which moves as any object does.
#[derive(Clone, Copy, Default)]
pub struct Static {
    mirror_handle: u64,
    offset: u64,
}

impl BootClasses {
    /// The JVM puts each new class at the head of its list.
    pub fn update(&mut self, vm: &Vm) -> Option<()> {
        let loader = vm.pointer(Class::of_threads(vm)?.0, "Klass::_class_loader_data")?;
        let head = vm.pointer(loader, "ClassLoaderData::_klasses")?;
        let known = std::mem::replace(&mut self.newest, head);
        let all =
            std::iter::successors(Some(head), |class| vm.pointer(*class, "Klass::_next_link"));
        for class in all.take(MOST_CLASSES).take_while(|class| *class != known).map(Class) {
            self.by_name.extend(class.name(vm).map(|name| (name, class)));
        }
        Some(())
    }

    fn get(&self, name: &str) -> Option<Class> {
        self.by_name.get(name).copied()
    }

    /// Whether some virtual threads are in no set that the JDK lists.
    pub fn has_unlisted_threads(&self) -> bool {
        let untracked = format!("{CONTAINERS}$RootContainer$CountingRootContainer");
        self.get(&untracked).or(self.get("jdk.internal.misc.ThreadFlock")).is_some()
    }
}

impl Static {
    fn of(vm: &Vm, class: Class, field: &str) -> Option<Self> {
        let mirror_handle = vm.word(vm.address(class.0, "Klass::_java_mirror")?)?;
        Some(Self { mirror_handle, offset: class.field_offset(vm, field)? })
    }

    fn word(self, memory: &dyn Memory, heap: &HeapLayout) -> Option<u64> {
        memory.value(heap.uncoloured(memory.value(self.mirror_handle)?).wrapping_add(self.offset))
    }
}

impl Layout {
    /// `None` until a virtual thread has waited, which loads the last of these classes.
    pub fn read(
        vm: &Vm,
        memory: &dyn Memory,
        heap: HeapLayout,
        classes: &BootClasses,
    ) -> Option<Self> {
        let offset = |class: &str, field| classes.get(class)?.field_offset(vm, field);
        let (thread, chunk) =
            (classes.get("java.lang.VirtualThread")?, classes.get("jdk.internal.vm.StackChunk")?);
        let constant = |name: &str| Some(Static::of(vm, thread, name)?.word(memory, &heap)? as u32);
        let states = STATES.iter().flat_map(|(state, names)| {
            names.iter().filter_map(move |name| Some((constant(name)?, *state)))
        });
        let root = classes.get(&format!("{CONTAINERS}$RootContainer$TrackingRootContainer"));
        let (node, shape) =
            (format!("{MAP}$Node"), |class: Class| vm.get(class.0, "Klass::_layout_helper"));
        Some(Self {
            heap,
            thread_class: thread.0,
            thread_id: offset("java.lang.Thread", "tid")?,
            thread_blocker: offset("java.lang.Thread", "parkBlocker")?,
            thread_state: thread.field_offset(vm, "state")?,
            thread_continuation: thread.field_offset(vm, "cont")?,
            continuation_tail: offset("jdk.internal.vm.Continuation", "tail")?,
            chunk_parent: chunk.field_offset(vm, "parent")?,
            chunk_size: chunk.field_offset(vm, "size")?,
            chunk_sp: chunk.field_offset(vm, "sp")?,
            // The frames follow the fields. The lowest bit of their size is a flag.
            chunk_stack: shape(chunk)? & 0xfff8,
            set_map: offset(&format!("{MAP}$CollectionView"), "map")?,
            map_table: offset(MAP, "table")?,
            table_elements: shape(classes.get(&format!("[L{node};"))?)? >> 16 & 0xff,
            node_key: offset(&node, "key")?,
            node_next: offset(&node, "next")?,
            referent: offset("java.lang.ref.Reference", "referent")?,
            containers: Static::of(vm, classes.get(CONTAINERS)?, "CONTAINER_REGISTRY")?,
            root_threads: root.and_then(|root| Static::of(vm, root, "VTHREADS")),
            states: states.collect(),
            blocked: constant("BLOCKED"),
        })
    }

    pub fn state(&self, value: u32) -> TaskState {
        self.states.iter().find(|(known, _)| *known == value).map_or(TaskState::Running, |it| it.1)
    }

    pub fn static_object(&self, memory: &dyn Memory, field: Static) -> u64 {
        field.word(memory, &self.heap).map_or(0, |word| self.heap.referent(word))
    }

    /// The word at an offset in each object. That of a null is zero.
    pub fn words(&self, memory: &dyn Memory, objects: &[u64], offset: u64) -> Vec<u64> {
        let real = objects.iter().filter(|object| **object != 0);
        let addresses = Vec::from_iter(real.map(|object| object.wrapping_add(offset)));
        let mut words = memory.words_at_each(&addresses, 1).into_iter();
        objects
            .iter()
            .map(|object| if *object == 0 { 0 } else { words.next().unwrap_or(0) })
            .collect()
    }

    /// What a field of each object refers to.
    pub fn referents(&self, memory: &dyn Memory, objects: &[u64], offset: u64) -> Vec<u64> {
        self.words(memory, objects, offset)
            .into_iter()
            .map(|word| self.heap.referent(word))
            .collect()
    }

    pub fn classes(&self, memory: &dyn Memory, objects: &[u64]) -> Vec<u64> {
        let headers = self.words(memory, objects, self.heap.class_word.into());
        headers
            .into_iter()
            .map(|header| self.heap.class_at(self.heap.stored_class(header)))
            .collect()
    }
}
