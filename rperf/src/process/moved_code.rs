//! Code that a program has copied to anonymous memory at the same addresses, to put it on huge
//! pages. It keeps the names of the file that it came from.

use super::Processes;
use super::address_space::{Mapping, file_path};
use crate::kernel::memory;
use crate::kernel::sideband::Map;

const COMPARED_BYTES: u64 = 64;
const SMALLEST_PAGE: u64 = 4096;

impl Processes {
    /// The mapping of a binary's code that `map` is a copy of. The rest of that binary is still
    /// mapped next to it.
    pub(super) fn moved_code(&mut self, pid: u32, time: u64, map: &Map) -> Option<Mapping> {
        if !map.executable || map.shared || map.start >= map.end || file_path(map).is_some() {
            return None;
        }
        let nearby = [map.start, map.start.wrapping_sub(1), map.end];
        nearby.into_iter().find_map(|address| self.copy_of_file_at(pid, time, map, address))
    }

    fn copy_of_file_at(&mut self, pid: u32, time: u64, map: &Map, address: u64) -> Option<Mapping> {
        let space = self.table.latest_mut(pid)?;
        let neighbour = space.memory.find(time, address)?.clone();
        let file = Map { executable: true, ..neighbour.private_file()? };
        let origin = self.live.is_some().then_some((pid, time));
        let id =
            neighbour.binary.or_else(|| self.binaries.register(&file, origin, &mut space.root))?;
        let elf = self.binaries[id].elf()?;
        let start = match neighbour.binary {
            Some(_) => elf.code_address(neighbour.offset)?,
            None => elf.address_of(neighbour.offset)?,
        };
        let start = start.wrapping_add(map.start.wrapping_sub(neighbour.start));
        // Code need not start at the start of its first page, nor reach the end of that.
        let (into, code) = [0, SMALLEST_PAGE - COMPARED_BYTES]
            .into_iter()
            .find_map(|into| Some((into, elf.code_offset(start.wrapping_add(into))?)))?;
        let (offset, original) = (code.checked_sub(into)?, elf.file.read(code, COMPARED_BYTES)?);
        let copied = || memory::read(pid, pid, map.start.wrapping_add(into), original.len());
        // A JIT may take the place of a library that was closed, but never that of the program.
        let is_copy = space.memory.is_program(id) || (origin.is_some() && copied()? == original);
        is_copy.then(|| {
            Mapping::new(Map { start: map.start, end: map.end, offset, ..file }, Some(id), time)
        })
    }
}
