//! Finds virtual threads in the sets that the JDK keeps for its thread dumps.
//!
//! The collector moves them, so a thread goes by its id, and the sets are walked over and over for
//! its latest address.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::layout::Layout;
use crate::runtimes::tasks::Memory;

/// For one step of the walk.
const MOST_SLOTS: u64 = 1024;
const MOST_SETS: usize = 8;
const MOST_CONTAINER_SLOTS: u64 = 4096;
/// A longer chain is a tree, which keys that hash by identity never need.
const LONGEST_CHAIN: usize = 8;
const LONGEST_TABLE: u64 = 1 << 22;

#[derive(Default)]
pub struct Registry {
    /// By id: a thread's address, and the round in which that was last found.
    threads: FxHashMap<u64, (u64, u32)>,
    round: u32,
    /// The index of a set, and of a slot in it.
    next: (usize, u64),
}

impl Registry {
    pub fn address(&self, id: u64) -> u64 {
        self.threads.get(&id).map_or(0, |(address, _)| *address)
    }

    pub fn moved(&mut self, id: u64, to: u64) {
        self.threads.entry(id).and_modify(|(address, _)| *address = to);
    }

    pub fn forget(&mut self, id: u64) {
        self.threads.remove(&id);
    }

    /// Walks on, and returns the ids that are new. `set_offset` tells where a container of some
    /// class keeps its threads.
    pub fn step(
        &mut self,
        memory: &dyn Memory,
        layout: &Layout,
        mut set_offset: impl FnMut(u64) -> Option<u64>,
    ) -> Vec<u64> {
        let listed = layout.static_object(memory, layout.containers);
        let (references, _) = members(memory, layout, listed, 0..MOST_CONTAINER_SLOTS);
        let containers = layout.referents(memory, &references, layout.referent);
        let (mut found, mut slots_left) = (Vec::new(), MOST_SLOTS);
        for _ in 0..MOST_SETS {
            let (index, slot) = self.next;
            let set = match containers.get(index) {
                Some(container) => set_offset(layout.classes(memory, &[*container])[0])
                    .map(|offset| layout.referents(memory, &[*container], offset)[0]),
                None => layout.root_threads.map(|set| layout.static_object(memory, set)),
            };
            let (threads, length) =
                members(memory, layout, set.unwrap_or(0), slot..slot + slots_left);
            found.extend(threads);
            if slot + slots_left < length {
                self.next.1 += slots_left;
                break;
            }
            slots_left -= length.saturating_sub(slot);
            self.next = (index + 1, 0);
            if index >= containers.len() {
                // One round may miss a thread, as when a table grows.
                self.threads.retain(|_, (_, round)| self.round.wrapping_sub(*round) < 2);
                (self.next, self.round) = ((0, 0), self.round.wrapping_add(1));
                break;
            }
        }
        self.add(memory, layout, found)
    }

    /// Notes where these threads are, and returns the ids that are new.
    pub fn add(&mut self, memory: &dyn Memory, layout: &Layout, found: Vec<u64>) -> Vec<u64> {
        let ids = layout.words(memory, &found, layout.thread_id);
        let is_new =
            |(id, address): &(u64, u64)| self.threads.insert(*id, (*address, self.round)).is_none();
        ids.into_iter().zip(found).filter(is_new).map(|(id, _)| id).collect()
    }
}

/// Those in some slots of a `ConcurrentHashMap`'s key set, and how many slots it has.
fn members(memory: &dyn Memory, layout: &Layout, set: u64, slots: Range<u64>) -> (Vec<u64>, u64) {
    let heap = &layout.heap;
    let map = layout.referents(memory, &[set], layout.set_map);
    let table = layout.referents(memory, &map, layout.map_table);
    let length_offset = if heap.class_word == 0 {
        8
    } else if heap.class_mask == u64::MAX {
        16
    } else {
        12
    };
    let length =
        u64::from(layout.words(memory, &table, length_offset)[0] as u32).min(LONGEST_TABLE);
    let width = if heap.has_narrow_references != 0 { 4 } else { 8 };
    let mut bytes = vec![0; (width * slots.end.min(length).saturating_sub(slots.start)) as usize];
    memory.read(table[0].wrapping_add(layout.table_elements + width * slots.start), &mut bytes);
    let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte));
    let mut nodes = Vec::from_iter(bytes.chunks(width as usize).map(|it| heap.referent(word(it))));
    let mut keys = Vec::new();
    for _ in 0..LONGEST_CHAIN {
        nodes.retain(|node| *node != 0);
        keys.extend(layout.referents(memory, &nodes, layout.node_key));
        nodes = layout.referents(memory, &nodes, layout.node_next);
    }
    keys.retain(|key| *key != 0);
    (keys, length)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rperf_common::jvm::HeapLayout;

    use super::*;

    /// Every reference is a plain address, and the statics' handle is the word at zero.
    fn layout() -> Layout {
        let heap = HeapLayout { class_word: 8, class_mask: u64::MAX, ..HeapLayout::default() };
        let root_threads = Some(Default::default());
        Layout {
            heap,
            table_elements: 24,
            node_next: 8,
            thread_id: 16,
            referent: 32,
            root_threads,
            ..Layout::default()
        }
    }

    #[test]
    fn a_thread_keeps_its_id_when_it_moves_and_is_forgotten_once_it_has_left_its_set() {
        // The mirror, the set, the map, a table of two slots, two chained nodes, and their threads.
        let mut memory =
            vec![8, 16, 24, 32, 0, 0, 2, 0, 72, 104, 88, 128, 0, 0, 0, 7, 0, 0, 9, 0, 0, 9, 0];
        let (layout, mut registry) = (layout(), Registry::default());
        assert_eq!(registry.step(&memory, &layout, |_| None), [7, 9]);
        memory[11] = 152;
        assert!(registry.step(&memory, &layout, |_| None).is_empty());
        assert_eq!([7, 9].map(|id| registry.address(id)), [104, 152]);
        memory[10] = 0;
        (0..3).for_each(|_| drop(registry.step(&memory, &layout, |_| None)));
        assert_eq!([7, 9].map(|id| registry.address(id)), [104, 0]);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(64))]

        #[test]
        fn any_heap_gives_a_bounded_list(
            words in prop::collection::vec(prop_oneof![9 => (0..48u64).prop_map(|it| 8 * it), 1 => any::<u64>()], 48),
        ) {
            let (layout, mut registry) = (layout(), Registry::default());
            for _ in 0..3 {
                let new = registry.step(&words, &layout, |class| Some(class % 64));
                prop_assert!(new.len() <= MOST_SLOTS as usize * LONGEST_CHAIN);
            }
        }
    }
}
