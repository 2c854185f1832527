//! Where asyncio lists its tasks: in a `WeakSet` up to 3.13, and from 3.14 in each thread's list.

use super::super::objects::Heap;
use crate::runtimes::tasks::Memory;

/// In one call.
const MOST_SLOTS: u64 = 4096;
const MOST_LINKS: usize = 512;

/// The table that `_asyncio` has for debuggers, in its section `.AsyncioDebug`.
pub type DebugOffsets = [u64; 13];
const TASK_LINKS: usize = 6;
const THREAD_TASKS: usize = 12;

#[derive(Clone, Copy)]
pub enum Registry {
    /// The set of weak references, and the slot at which the last call stopped.
    Set { set: u64, next_slot: u64 },
    /// The offsets of a task's links and of a thread's list, and the link at which the last call stopped.
    Lists { links: u64, list: u64, next_link: Option<(u64, u64)> },
}

impl Registry {
    /// `None` if the version needs `offsets` and has none, or `weak_set` is not laid out as expected.
    pub fn new(heap: &Heap, weak_set: u64, offsets: Option<DebugOffsets>) -> Option<Self> {
        if heap.layout.has_task_lists {
            let at = offsets?;
            Some(Self::Lists { links: at[TASK_LINKS], list: at[THREAD_TASKS], next_link: None })
        } else {
            Some(Self::Set { set: set_in(heap, weak_set)?, next_slot: 0 })
        }
    }

    pub fn tasks(&mut self, heap: &Heap, memory: &dyn Memory) -> Vec<u64> {
        match self {
            Self::Set { set, next_slot } => {
                let references;
                (references, *next_slot) = heap.set_items(*set, *next_slot, MOST_SLOTS);
                let referent = |it: u64| it.wrapping_add(heap.layout.objects.header.into());
                memory.words_at_each(&Vec::from_iter(references.into_iter().map(referent)), 1)
            }
            Self::Lists { links, list, next_link } => {
                let heads = heap
                    .threads()
                    .map(|thread| thread.wrapping_add(*list))
                    .map(|head| (head, head));
                let mut found = Vec::new();
                // The newest come last. A long list is also gone through, a part in each call.
                for (head, start) in next_link.take().into_iter().chain(heads) {
                    let previous = |link: &u64| {
                        Some(heap.field(*link, 8)).filter(|it| ![0, head].contains(it))
                    };
                    let part = Vec::from_iter(
                        std::iter::successors(previous(&start), previous).take(MOST_LINKS),
                    );
                    *next_link = next_link.or(part.get(MOST_LINKS - 1).map(|link| (head, *link)));
                    found.extend(part.iter().map(|link| link.wrapping_sub(*links)));
                    if found.len() as u64 >= MOST_SLOTS {
                        break;
                    }
                }
                found
            }
        }
    }
}

/// `searched` is the table of `sys.modules`, and the entry up to which asyncio is not in it.
pub fn find_weak_set(heap: &Heap, searched: &mut (u64, u64)) -> Option<u64> {
    let offsets = &heap.layout.interpreter;
    let interpreter = heap.field(offsets.runtime, offsets.runtime_interpreters);
    let modules = heap.field(interpreter, offsets.interpreter_modules);
    let (table, count) = heap.dict_table(modules);
    let first = if table == searched.0 { searched.1 } else { 0 };
    let Some(module) = heap.dict_item(modules, "asyncio.tasks", first) else {
        *searched = (table, count);
        return None;
    };
    let globals = heap.field(module, heap.layout.objects.header);
    // Until its import has got this far, the module has a set that it will replace.
    heap.dict_item(globals, "_c_register_task", 0)?;
    ["_scheduled_tasks", "_all_tasks"].into_iter().find_map(|name| heap.dict_item(globals, name, 0))
}

/// A `WeakSet`'s first attribute. An object's values lie in it from 3.13, and before that behind a
/// pointer in front of it, which 3.12 marks by taking one off.
fn set_in(heap: &Heap, weak_set: u64) -> Option<u64> {
    let before = |bytes: u64| heap.word(weak_set.wrapping_sub(bytes));
    let inline = weak_set.wrapping_add(u64::from(heap.layout.objects.header) + 8);
    let places = [before(32), before(24).wrapping_add(1), inline];
    places
        .into_iter()
        .map(|values| heap.word(values))
        .find(|it| heap.type_of(*it) == heap.types.set)
}
