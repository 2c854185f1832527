//! Where the hardware says that a sampled access was served, classed as perf classes it.

use perf_event_open_sys::bindings as sys;
use serde::{Deserialize, Serialize};

/// The kernel's `perf_mem_data_src`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataSource(pub u64);

/// Loads that another core's cache served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfers {
    pub rmt_hitm: u64,
    pub lcl_hitm: u64,
    pub rmt_peer: u64,
    pub lcl_peer: u64,
}

/// All the hardware's samples, by kind and by the level that served them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub loads: u64,
    pub stores: u64,
    pub locked: u64,
    pub fill_buffer_hits: u64,
    pub l1_hits: u64,
    pub l2_hits: u64,
    pub llc_hits: u64,
    pub lcl_dram: u64,
    pub rmt_dram: u64,
    pub store_l1_hits: u64,
    pub store_l1_misses: u64,
    #[serde(flatten)]
    pub transfers: Transfers,
}

impl DataSource {
    fn has(self, shift: u32, flags: u32) -> bool {
        (self.0 >> shift) & u64::from(flags) != 0
    }

    fn level(self, flags: u32) -> bool {
        self.has(sys::PERF_MEM_LVL_SHIFT, flags)
    }

    fn hit_in(self, levels: u32) -> bool {
        self.level(sys::PERF_MEM_LVL_HIT) && self.level(levels)
    }

    fn snoop(self, flag: u32) -> bool {
        self.has(sys::PERF_MEM_SNOOP_SHIFT, flag)
    }

    /// With a hop count, POWER uses the remote bit for another core of the same node.
    fn is_remote(self) -> bool {
        self.has(sys::PERF_MEM_REMOTE_SHIFT, 1) && !self.has(sys::PERF_MEM_HOPS_SHIFT, 0b111)
    }

    pub fn is_load(self) -> bool {
        self.has(sys::PERF_MEM_OP_SHIFT, sys::PERF_MEM_OP_LOAD)
    }

    pub fn is_store(self) -> bool {
        self.has(sys::PERF_MEM_OP_SHIFT, sys::PERF_MEM_OP_STORE)
    }

    /// A locked load is the first half of an atomic update.
    pub fn is_locked(self) -> bool {
        self.has(sys::PERF_MEM_LOCK_SHIFT, sys::PERF_MEM_LOCK_LOCKED)
    }

    #[inline]
    pub fn transfers(self) -> Transfers {
        if !self.is_load() {
            return Transfers::default();
        }
        let modified = self.snoop(sys::PERF_MEM_SNOOP_HITM);
        let peer = self.has(sys::PERF_MEM_SNOOPX_SHIFT, sys::PERF_MEM_SNOOPX_PEER);
        let remote_cache = sys::PERF_MEM_LVL_REM_CCE1 | sys::PERF_MEM_LVL_REM_CCE2;
        let remote =
            (self.level(remote_cache) || self.is_remote()) && !self.snoop(sys::PERF_MEM_SNOOP_HIT);
        let (l2, l3) = (self.hit_in(sys::PERF_MEM_LVL_L2), self.hit_in(sys::PERF_MEM_LVL_L3));
        // How Lunar Lake's large cores describe a line from a cluster of small ones.
        let levels = (self.0 >> sys::PERF_MEM_LVL_SHIFT) as u32 & ((1 << 14) - 1);
        let past_l3 = levels == sys::PERF_MEM_LVL_L3 | sys::PERF_MEM_LVL_MISS && !remote;
        Transfers {
            rmt_hitm: (remote && modified).into(),
            lcl_hitm: ((l2 || l3 || past_l3) && modified).into(),
            rmt_peer: (remote && !modified && peer).into(),
            lcl_peer: u64::from(l2 && peer) + u64::from(l3 && peer),
        }
    }
}

impl Transfers {
    pub fn hitm(&self) -> u64 {
        self.rmt_hitm.saturating_add(self.lcl_hitm)
    }

    pub fn peer(&self) -> u64 {
        self.rmt_peer.saturating_add(self.lcl_peer)
    }

    pub fn all(&self) -> u64 {
        self.hitm().saturating_add(self.peer())
    }

    pub fn plus(mut self, other: &Self) -> Self {
        self.add(other);
        self
    }

    pub fn add(&mut self, other: &Self) {
        self.rmt_hitm = self.rmt_hitm.saturating_add(other.rmt_hitm);
        self.lcl_hitm = self.lcl_hitm.saturating_add(other.lcl_hitm);
        self.rmt_peer = self.rmt_peer.saturating_add(other.rmt_peer);
        self.lcl_peer = self.lcl_peer.saturating_add(other.lcl_peer);
    }
}

impl Totals {
    /// One sample's part. Without an address it is a load or a store, and no more.
    #[inline]
    pub fn of(source: DataSource, has_address: bool) -> Self {
        let (is_load, is_store) = (source.is_load(), source.is_store() && !source.is_load());
        let load = |served: bool| u64::from(is_load && has_address && served);
        let store = |served: bool| u64::from(is_store && has_address && served);
        let remote_ram = sys::PERF_MEM_LVL_REM_RAM1 | sys::PERF_MEM_LVL_REM_RAM2;
        let (l1, l3) = (sys::PERF_MEM_LVL_L1, sys::PERF_MEM_LVL_L3);
        let is_modified = source.snoop(sys::PERF_MEM_SNOOP_HITM);
        Self {
            loads: is_load.into(),
            stores: is_store.into(),
            locked: source.is_locked().into(),
            fill_buffer_hits: load(source.hit_in(sys::PERF_MEM_LVL_LFB)),
            l1_hits: load(source.hit_in(l1)),
            l2_hits: load(source.hit_in(sys::PERF_MEM_LVL_L2) && !is_modified),
            llc_hits: load(source.hit_in(l3) && !is_modified),
            lcl_dram: load(source.hit_in(sys::PERF_MEM_LVL_LOC_RAM)),
            rmt_dram: load(
                source.level(sys::PERF_MEM_LVL_HIT)
                    && (source.level(remote_ram) || source.is_remote()),
            ),
            store_l1_hits: store(source.hit_in(l1)),
            store_l1_misses: store(source.level(sys::PERF_MEM_LVL_MISS) && source.level(l1)),
            transfers: if has_address { source.transfers() } else { Transfers::default() },
        }
    }

    pub fn add(&mut self, other: &Self) {
        let pairs = [
            (&mut self.loads, other.loads),
            (&mut self.stores, other.stores),
            (&mut self.locked, other.locked),
            (&mut self.fill_buffer_hits, other.fill_buffer_hits),
            (&mut self.l1_hits, other.l1_hits),
            (&mut self.l2_hits, other.l2_hits),
            (&mut self.llc_hits, other.llc_hits),
            (&mut self.lcl_dram, other.lcl_dram),
            (&mut self.rmt_dram, other.rmt_dram),
            (&mut self.store_l1_hits, other.store_l1_hits),
            (&mut self.store_l1_misses, other.store_l1_misses),
        ];
        for (ours, theirs) in pairs {
            *ours = ours.saturating_add(theirs);
        }
        self.transfers.add(&other.transfers);
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    const LOAD: u64 = 0x2;
    pub const STORE: u64 = 0x4;
    pub const L1_HIT: u64 = LOAD | (0x2 | 0x8) << 5;
    pub const LCL_HITM: u64 = LOAD | (0x2 | 0x40) << 5 | 0x10 << 19;
    pub const RMT_HITM: u64 = LOAD | (0x2 | 0x400) << 5 | 0x10 << 19;

    #[test]
    fn transfers_are_classed_by_level_and_snoop() {
        let (remote, one_hop, peer) = (1 << 37, 1 << 43, 0x2 << 38);
        let cases = [
            (L1_HIT, [0, 0, 0, 0]),
            (RMT_HITM, [1, 0, 0, 0]),
            (LCL_HITM, [0, 1, 0, 0]),
            (LOAD | (0x4 | 0x40) << 5 | 0x10 << 19, [0, 1, 0, 0]),
            (LOAD | (0x2 | 0x20) << 5 | 0x10 << 19, [0, 1, 0, 0]),
            (LOAD | remote | 0x10 << 19, [1, 0, 0, 0]),
            (LOAD | remote | one_hop | 0x10 << 19, [0, 0, 0, 0]),
            (LOAD | remote | peer, [0, 0, 1, 0]),
            (LOAD | (0x2 | 0x20) << 5 | peer, [0, 0, 0, 1]),
            (LCL_HITM & !LOAD | STORE, [0, 0, 0, 0]),
        ];
        for (source, expected) in cases {
            let found = DataSource(source).transfers();
            let found = [found.rmt_hitm, found.lcl_hitm, found.rmt_peer, found.lcl_peer];
            assert_eq!(found, expected, "{source:#x}");
        }
    }
}
