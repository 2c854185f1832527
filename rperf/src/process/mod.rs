//! The processes that are watched: their address spaces, threads, binaries and stacks.
//!
//! All of this is cheap enough to use while capturing. [`Processes::code_at`] and
//! [`Processes::data_at`] turn an address into a value that stays true after the process has gone.
//! `symbols` names those values later, from a [`Snapshot`].

mod address_space;
mod binaries;
pub mod binary;
mod calls;
mod code_cache;
pub mod comm;
mod contain;
pub mod debug_files;
pub mod demangle;
pub mod elf;
pub mod files;
mod live;
mod location;
mod moved_code;
mod noticed;
mod proc_maps;
mod release;
mod slots;
mod snapshot;
mod stack;
mod symbol_table;
mod table;
mod unwind;
mod unwind_table;

use std::path::PathBuf;
use std::time::SystemTime;

use rustc_hash::FxHashMap;

use self::address_space::{Backing, Mapping};
use self::binaries::Binaries;
use self::binary::Binary;
#[cfg(test)]
pub use self::contain::contained_panics;
use self::live::Live;
use self::stack::Interner;
use self::table::ProcessTable;
pub use self::{
    code_cache::CodeCache,
    contain::{contained, silence_contained_panics},
    debug_files::in_perf_cache,
    elf::build_id_in_notes,
    location::{BinaryId, Code, Data, Region, SharedMemory, SpaceId, is_kernel},
    noticed::NoticedLock,
    snapshot::Snapshot,
    stack::{NamedFrame, Stack},
};
use crate::cache::Cache;
use crate::kernel::sideband::{Change, Event};

/// In place of a time: as the process is now, or was when it exited.
pub const LATEST: u64 = u64::MAX;

/// What is known of processes' memory and files, from [`Processes::watch`] or from a recording.
#[derive(Default)]
pub struct Processes {
    table: ProcessTable,
    binaries: Binaries,
    live: Option<Live>,
    interner: Interner,
    unwind_cache: unwind::Cache,
    /// For a function that left by one of several jumps: those, by its start.
    uncertain_exits: FxHashMap<Code, Vec<Code>>,
    /// By a callee and its caller: the library function between them that left no frame.
    pub hidden_calls: Cache<(Code, Code), Option<Code>, { 1 << 14 }>,
    pub noticed_locks: noticed::NoticedLocks,
}

impl Processes {
    /// Learns through [`Processes::apply`]. A file that changed after `written` is not the recorded one.
    pub fn for_recording(written: SystemTime) -> Self {
        let mut processes = Self::default();
        processes.binaries.recorded_at = Some(written);
        processes
    }

    pub fn expect_build_id(&mut self, path: PathBuf, build_id: Vec<u8>) {
        self.binaries.build_ids.insert(path, build_id);
    }

    /// Events must come in order of time.
    pub fn apply(&mut self, event: Event) {
        let Event { time, pid, tid, change } = event;
        match change {
            Change::Map(map) => {
                self.table.adopt(pid);
                self.live.iter_mut().for_each(|live| live.note_map(pid, &map));
                let moved = self.moved_code(pid, time, &map);
                if let Some(space) = self.table.latest_mut(pid) {
                    let origin = self.live.is_some().then_some((pid, time));
                    let binary = self.binaries.register(&map, origin, &mut space.root);
                    if let Some(id) =
                        binary.filter(|_| self.live.as_ref().is_some_and(|live| !live.follows_all))
                    {
                        self.binaries.all[id.0 as usize].read_ahead();
                    }
                    space.memory.insert(moved.unwrap_or_else(|| Mapping::new(map, binary, time)));
                    if let Some(live) = self.live.as_mut().filter(|_| binary.is_some()) {
                        live.with_new_code.insert(pid);
                    }
                }
            }
            Change::Rename(name) => self.table.rename(tid, name),
            Change::Exec(name) => self.table.exec(pid, time, name),
            Change::Fork { parent_pid, parent_tid } => {
                self.table.fork((parent_pid, parent_tid), (pid, tid), time);
                if let Some(live) = self.live.as_mut().filter(|_| pid != parent_pid) {
                    live.with_new_code.insert(pid);
                }
            }
            Change::Exit => self.table.exit(pid, tid),
        }
    }

    /// Which address space `pid` had at `time`. Fork, exec and a reused pid each give a new one.
    pub fn space_of(&mut self, pid: u32, time: u64) -> SpaceId {
        self.catch_up(pid, time, None);
        self.table.at(pid, time).map_or(SpaceId::unknown(pid), |space| space.id)
    }

    pub fn code_at(&mut self, pid: u32, time: u64, address: u64) -> Code {
        if is_kernel(address) {
            return Code::Kernel(address);
        }
        self.catch_up(pid, time, Some(address));
        match self.table.at(pid, time).and_then(|space| space.memory.find(time, address)) {
            Some(mapping @ Mapping { binary: Some(binary), .. }) => {
                Code::File { binary: *binary, offset: mapping.offset_of(address) }
            }
            _ => Code::Unknown { space: self.space_of(pid, time), address },
        }
    }

    pub fn is_writable(&self, pid: u32, time: u64, address: u64) -> bool {
        let mapping = self.table.at(pid, time).and_then(|space| space.memory.find(time, address));
        mapping.is_some_and(|mapping| mapping.writable)
    }

    /// As much of [`Processes::data_at`] as tells whose memory an address is, at a part of the cost.
    #[inline]
    pub fn owner_at(&mut self, pid: u32, time: u64, address: u64) -> Data {
        if is_kernel(address) {
            return Data::unmapped(SpaceId::KERNEL, address, Region::Kernel);
        }
        self.catch_up(pid, time, Some(address));
        let space = self.table.at(pid, time);
        let mapping = space.and_then(|space| space.memory.find(time, address));
        let space = space.map_or(SpaceId::unknown(pid), |space| space.id);
        let shared = mapping.and_then(|mapping| mapping.shared_memory(address));
        Data { shared, ..Data::unmapped(space, address, Region::Unknown) }
    }

    pub fn data_at(&mut self, pid: u32, time: u64, address: u64) -> Data {
        let mut data = self.owner_at(pid, time, address);
        let space = self.table.at(pid, time).filter(|_| !is_kernel(address));
        let Some(memory) = space.map(|space| &space.memory) else { return data };
        let Some(mapping) = memory.find(time, address) else { return data };
        (data.region, data.writable) = (mapping.region(), mapping.writable);
        let mut code = memory.code_below(time, address);
        if let Some((binary, linked)) = code.find_map(|code| self.global(code, mapping, address)) {
            data.region = Region::Global(self.binaries[binary].name.clone());
            data.global = Some((binary, linked));
        }
        data
    }

    /// The address at link time, if `address` is in a segment of the binary that `code` maps.
    /// Going by the code finds `.bss` too, which the kernel shows as anonymous memory.
    fn global(&self, code: &Mapping, data: &Mapping, address: u64) -> Option<(BinaryId, u64)> {
        let binary = code.binary?;
        let elf = self.binaries[binary].elf()?;
        let linked = address.wrapping_sub(code.start).wrapping_add(elf.code_address(code.offset)?);
        let segment = elf.segment_at(linked)?;
        let belongs = match (&data.backing, &code.backing) {
            (Backing::File(data), Backing::File(code)) => data.is_same_file(code),
            _ => linked - segment.address >= segment.file_size,
        };
        belongs.then_some((binary, linked))
    }

    /// Where `pid` has mapped a byte of shared memory, if it has.
    pub fn address_of_shared(&mut self, pid: u32, byte: SharedMemory) -> Option<u64> {
        self.catch_up(pid, LATEST, None);
        self.table.at(pid, LATEST)?.memory.address_of(byte)
    }

    pub fn binary(&self, id: BinaryId) -> &Binary {
        &self.binaries[id]
    }

    /// The binaries that `pid` had mapped code of at `time`, some more than once.
    pub fn binaries_of(&self, pid: u32, time: u64) -> impl Iterator<Item = BinaryId> {
        self.table.at(pid, time).into_iter().flat_map(|space| space.memory.binaries())
    }

    /// Where `pid` now has the byte that has the address `linked` in a binary.
    pub fn address_in(&self, pid: u32, binary: BinaryId, linked: u64) -> Option<u64> {
        let code = self.table.at(pid, LATEST)?.memory.code_of(binary)?;
        let start = self.binaries[binary].elf()?.code_address(code.offset)?;
        Some(linked.wrapping_sub(start).wrapping_add(code.start))
    }

    /// Where `pid` now has a binary's variable, by its symbol.
    pub fn variable_address(&self, pid: u32, binary: BinaryId, name: &str) -> Option<u64> {
        self.address_in(pid, binary, self.binaries[binary].symbols().variable_named(name)?)
    }

    /// The symbol of the global that holds a byte.
    pub fn variable_symbol(&self, data: &Data) -> Option<String> {
        let (binary, address) = data.global?;
        let symbol = self.binaries[binary].symbols().variable_at(address)?;
        Some(demangle::demangle(symbol.name))
    }

    /// The code up to `reach` bytes each side of `code`, and how many of its bytes come before that.
    pub fn code_around(&self, code: Code, reach: u64) -> Option<(u64, Vec<u8>)> {
        let Code::File { offset, .. } = code else { return None };
        let before = offset.min(reach);
        Some((before, self.code_bytes(code.offset_by(-(before as i64)), before + reach)?))
    }

    /// Up to `length` bytes from `code` on, as the binary's file has them.
    pub fn code_bytes(&self, code: Code, length: u64) -> Option<Vec<u8>> {
        let Code::File { binary, offset } = code else { return None };
        let file = &self.binaries[binary].elf()?.file;
        file.read(offset, length.min(file.size().checked_sub(offset)?))
    }
}
