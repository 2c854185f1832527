//! Reads CPython's dictionaries and sets, which have had the same layout since 3.11.

use super::objects::Heap;

/// After an object's header.
const DICT_KEYS: u32 = 16;
const SET_MASK: u32 = 16;
const SET_TABLE: u32 = 24;
/// Of a dictionary's keys: three bytes for the table's size, its index's size and its kind.
const KEYS_SHAPE: u32 = 8;
const KEYS_ENTRY_COUNT: u32 = 24;
const KEYS_INDEX: u64 = 32;
const MOST_DICT_ENTRIES: u64 = 1 << 16;
const MOST_SET_SLOTS: u64 = 1 << 24;
/// The hash in a slot of a set whose item was removed.
const REMOVED: u64 = u64::MAX;

impl Heap {
    /// A dictionary's table, which is replaced when it grows, and how many entries that has had.
    pub fn dict_table(&self, dict: u64) -> (u64, u64) {
        let keys = self.field(dict, self.layout.objects.header + DICT_KEYS);
        (keys, self.field(keys, KEYS_ENTRY_COUNT).min(MOST_DICT_ENTRIES))
    }

    /// The value under a string, among the entries from `first` on.
    pub fn dict_item(&self, dict: u64, key: &str, first: u64) -> Option<u64> {
        let (keys, count) = self.dict_table(dict);
        let [_, index_bytes_log2, kind, ..] = self.field(keys, KEYS_SHAPE).to_le_bytes();
        // Where keys may be of any type, an entry starts with the hash.
        let width = if kind == 0 { 3 } else { 2 };
        let entries = keys.checked_add(KEYS_INDEX + 1u64.checked_shl(index_bytes_log2.into())?)?;
        let count = count.checked_sub(first)?;
        let words = self.words(entries.checked_add(8 * width * first)?, width * count);
        let is_it =
            |text| self.length(text) == key.len() as u64 && self.text(text).as_deref() == Some(key);
        words.chunks_exact(width as usize).find_map(|entry| match *entry {
            [.., text, value] => is_it(text).then_some(value),
            _ => None,
        })
    }

    /// The items in up to `most` slots of a set from `first` on, and the slot to go on from.
    pub fn set_items(&self, set: u64, first: u64, most: u64) -> (Vec<u64>, u64) {
        let header = self.layout.objects.header;
        let slots = self.field(set, header + SET_MASK).min(MOST_SET_SLOTS) + 1;
        let first = if first < slots { first } else { 0 };
        let count = most.min(slots - first);
        let words =
            self.words(self.field(set, header + SET_TABLE).wrapping_add(16 * first), 2 * count);
        let used = words.as_chunks().0.iter().filter(|[item, hash]| *item != 0 && *hash != REMOVED);
        (used.map(|[item, _]| *item).collect(), first + count)
    }
}
