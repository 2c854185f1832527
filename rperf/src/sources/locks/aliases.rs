//! Brings the processes that share a futex to one queue, wherever each has mapped it.

use anyhow::Result;
use aya::Ebpf;
use rperf_common::key::{home_slot, key_of};
use rperf_common::lock::{ALIAS_SLOTS, Alias, queue_key};
use rustc_hash::FxHashMap;

use crate::kernel::mapped_array::MappedArray;
use crate::process::Data;

pub struct Aliases {
    table: MappedArray<Alias>,
    /// From what a word is to its queue, and back.
    queues: FxHashMap<u64, u64>,
    words: FxHashMap<u64, u64>,
}

impl Aliases {
    pub fn open(ebpf: &Ebpf) -> Result<Self> {
        Ok(Self {
            table: MappedArray::open(ebpf, "ALIASES")?,
            queues: Default::default(),
            words: Default::default(),
        })
    }

    pub fn learn(&mut self, pid: u32, data: &Data) {
        if self.queues.len() > 4 * ALIAS_SLOTS as usize {
            self.queues.clear();
            self.words.clear();
        }
        let own = queue_key(data.address, pid);
        let word = data.shared.map_or(own, |at| key_of(key_of(at.device, at.inode), at.offset));
        // Its first waiter is in the queue of its address already, so keep that one if it is free.
        let by_address = queue_key(data.address, 0);
        let first_free = || {
            if *self.words.entry(by_address).or_insert(word) == word { by_address } else { word }
        };
        let queue = *self.queues.entry(word).or_insert_with(first_free);
        let alias = &self.table[home_slot(own, ALIAS_SLOTS) as usize];
        alias.shared_key.set(queue);
        alias.own_key.set(own);
    }
}
