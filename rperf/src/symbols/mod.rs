//! Addresses to functions, lines, variables and fields.
//!
//! Naming takes two steps. While capturing, [`Symbols::code_at`] and [`Symbols::data_at`] cheaply
//! turn a process's address into a value that stays true after the process has gone. When
//! reporting, [`Symbols::frames`] and [`Symbols::variable`] read the debug info.

mod address_space;
mod binaries;
mod binary;
mod contain;
mod debug_files;
mod demangle;
mod dwarf;
mod elf;
mod fields;
mod files;
mod live;
mod location;
mod naming;
mod processes;
mod release;
mod symbol_table;
#[cfg(test)]
mod tests;
mod unwind;
mod variables;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::SystemTime;

use rustc_hash::FxHashMap;

use self::address_space::{Backing, Mapping};
use self::binaries::Binaries;
use self::contain::contained;
use self::live::Live;
use self::processes::Processes;
pub use self::{
    contain::silence_contained_panics,
    debug_files::in_perf_cache,
    elf::build_id_in_notes,
    fields::Variable,
    location::{BinaryId, Code, Data, Region, SharedMemory, SpaceId, is_kernel},
    naming::NamedFrame,
    unwind::Registers,
};
use crate::kernel::kallsyms::Kallsyms;
use crate::kernel::sideband::{Change, Event};

/// In place of a time: as the process is now, or was when it exited.
pub const LATEST: u64 = u64::MAX;

/// What is known of processes' memory and files, from [`Symbols::watch`] or from a recording.
#[derive(Default)]
pub struct Symbols {
    processes: Processes,
    binaries: Binaries,
    live: Option<Live>,
    kernel: OnceCell<Kallsyms>,
    frames: FxHashMap<Code, Rc<[NamedFrame]>>,
    unwind_cache: unwind::Cache,
    /// For a function that left by one of several jumps: those, by its start.
    uncertain_exits: FxHashMap<Code, Vec<Code>>,
}

impl Symbols {
    /// Learns through [`Symbols::apply`]. A file that changed after `written` is not the recorded one.
    pub fn for_recording(written: SystemTime) -> Self {
        let mut symbols = Self::default();
        symbols.binaries.recorded_at = Some(written);
        symbols
    }

    pub fn expect_build_id(&mut self, path: PathBuf, build_id: Vec<u8>) {
        self.binaries.build_ids.insert(path, build_id);
    }

    /// Events must come in order of time.
    pub fn apply(&mut self, event: Event) {
        let Event { time, pid, tid, change } = event;
        match change {
            Change::Map(map) => {
                self.processes.adopt(pid);
                if let Some(space) = self.processes.latest_mut(pid) {
                    let origin = self.live.is_some().then_some((pid, time));
                    let binary = self.binaries.register(&map, origin, &mut space.root);
                    space.memory.insert(Mapping::new(map, binary, time));
                }
            }
            Change::Rename(name) => self.processes.rename(tid, name),
            Change::Exec(name) => self.processes.exec(pid, time, name),
            Change::Fork { parent_pid, parent_tid } => {
                self.processes.fork((parent_pid, parent_tid), (pid, tid), time)
            }
            Change::Exit => self.processes.exit(pid, tid),
        }
    }

    /// Which address space `pid` had at `time`. Fork, exec and a reused pid each give a new one.
    pub fn space_of(&mut self, pid: u32, time: u64) -> SpaceId {
        self.catch_up(pid, time, None);
        self.processes.at(pid, time).map_or(SpaceId::unknown(pid), |space| space.id)
    }

    pub fn code_at(&mut self, pid: u32, time: u64, address: u64) -> Code {
        if is_kernel(address) {
            return Code::Kernel(address);
        }
        self.catch_up(pid, time, Some(address));
        match self.processes.at(pid, time).and_then(|space| space.memory.find(time, address)) {
            Some(mapping @ Mapping { binary: Some(binary), .. }) => {
                Code::File { binary: *binary, offset: mapping.offset_of(address) }
            }
            _ => Code::Unknown(address),
        }
    }

    /// As much of [`Symbols::data_at`] as tells whose memory an address is, at a part of the cost.
    pub fn owner_at(&mut self, pid: u32, time: u64, address: u64) -> Data {
        if is_kernel(address) {
            return Data::unmapped(SpaceId::KERNEL, address, Region::Kernel);
        }
        self.catch_up(pid, time, Some(address));
        let space = self.processes.at(pid, time);
        let mapping = space.and_then(|space| space.memory.find(time, address));
        let space = space.map_or(SpaceId::unknown(pid), |space| space.id);
        let shared = mapping.and_then(|mapping| mapping.shared_memory(address));
        Data { shared, ..Data::unmapped(space, address, Region::Unknown) }
    }

    pub fn data_at(&mut self, pid: u32, time: u64, address: u64) -> Data {
        let mut data = self.owner_at(pid, time, address);
        let space = self.processes.at(pid, time).filter(|_| !is_kernel(address));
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
        self.processes.at(pid, LATEST)?.memory.address_of(byte)
    }

    /// Up to `length` bytes from `code` on, as the binary's file has them.
    pub fn code_bytes(&self, code: Code, length: u64) -> Option<Vec<u8>> {
        let Code::File { binary, offset } = code else { return None };
        let file = &self.binaries[binary].elf()?.file;
        file.read(offset, length.min(file.size().checked_sub(offset)?))
    }
}
