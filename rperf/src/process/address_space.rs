//! What one process has mapped where, now and a short while ago.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::location::{BinaryId, Region, SharedMemory};
use crate::kernel::sideband::Map;

/// Unmapping is not announced, so a process that never reuses addresses would grow without end.
const MOST_MAPPINGS: usize = 1 << 18;
const MOST_REPLACED: usize = 256;
/// A binary's variables lie within this many mappings above its code.
const MAPPINGS_OF_A_BINARY: usize = 8;
const FARTHEST_HEAP: u64 = 2 << 30;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backing {
    Anonymous,
    Heap,
    Stack,
    File(Rc<MappedFile>),
}

#[derive(Debug, PartialEq, Eq)]
pub struct MappedFile {
    path: Arc<str>,
    device: u64,
    inode: u64,
    shared: bool,
}

impl MappedFile {
    pub fn is_same_file(&self, other: &Self) -> bool {
        self.path == other.path
            || (self.inode != 0 && (self.device, self.inode) == (other.device, other.inode))
    }
}

#[derive(Clone, Debug)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub backing: Backing,
    pub executable: bool,
    pub writable: bool,
    /// Set for a file's code.
    pub binary: Option<BinaryId>,
    since: u64,
}

/// The path of a mapping's file, without the kernel's remark; `None` for other memory.
pub fn file_path(map: &Map) -> Option<String> {
    let path = map.path.to_string_lossy();
    let path = path.strip_suffix(" (deleted)").unwrap_or(&path);
    let is_anonymous = path == "//anon" || matches!(path, "/dev/zero" | "/anon_hugepage");
    match path.starts_with('/') {
        true if map.shared || !is_anonymous => Some(path.into()),
        false if map.shared && map.inode != 0 => Some(path.into()),
        _ => None,
    }
}

impl Mapping {
    pub fn new(map: Map, binary: Option<BinaryId>, since: u64) -> Self {
        let Map { start, end, offset, executable, writable, device, inode, shared, .. } = map;
        let backing = match (file_path(&map), map.path.to_str()) {
            (Some(path), _) => {
                Backing::File(Rc::new(MappedFile { path: path.into(), device, inode, shared }))
            }
            (_, Some("[heap]")) => Backing::Heap,
            (_, Some("[stack]")) => Backing::Stack,
            _ => Backing::Anonymous,
        };
        Self { start, end, offset, backing, executable, writable, binary, since }
    }

    pub fn offset_of(&self, address: u64) -> u64 {
        self.offset.wrapping_add(address.wrapping_sub(self.start))
    }

    pub fn region(&self) -> Region {
        match &self.backing {
            Backing::Anonymous => Region::Anonymous,
            Backing::Heap => Region::Heap,
            Backing::Stack => Region::Stack,
            Backing::File(file) if file.shared => Region::Shared(file.path.clone()),
            Backing::File(file) => Region::File(file.path.clone()),
        }
    }

    #[inline]
    pub fn shared_memory(&self, address: u64) -> Option<SharedMemory> {
        let Backing::File(file) = &self.backing else { return None };
        // A System V segment's inode is its id, which other memory on the same device may have too.
        let device = file.device | u64::from(file.path.starts_with("/SYSV")) << 31;
        let offset = self.offset_of(address);
        (file.shared && device != 0).then_some(SharedMemory { device, inode: file.inode, offset })
    }

    /// What would announce this mapping again, if it is a private one of a file.
    pub fn private_file(&self) -> Option<Map> {
        let Backing::File(file) = &self.backing else { return None };
        let (Self { start, end, offset, .. }, MappedFile { device, inode, .. }) = (self, &**file);
        let map = Map {
            start: *start,
            end: *end,
            offset: *offset,
            device: *device,
            inode: *inode,
            ..Map::default()
        };
        (!file.shared).then(|| Map { path: (*file.path).into(), ..map })
    }

    fn part(&self, start: u64, end: u64) -> Self {
        Self { start, end, offset: self.offset_of(start), ..self.clone() }
    }

    fn means_the_same(&self, other: &Self) -> bool {
        let is_file = matches!(self.backing, Backing::File(_));
        (&self.backing, self.binary) == (&other.backing, other.binary)
            && (!is_file || self.offset_of(0) == other.offset_of(0))
    }
}

#[derive(Default)]
pub struct AddressSpace {
    /// By start, without overlaps. A forked child shares its parent's until either changes.
    current: Rc<BTreeMap<u64, Mapping>>,
    /// What was mapped over, and when; oldest first.
    replaced: VecDeque<(Mapping, u64)>,
    /// What was replaced before this time is no longer known.
    forgotten_until: u64,
    /// The first code that was mapped: the executable's.
    program: Option<(u64, BinaryId)>,
}

impl AddressSpace {
    pub fn forked(&self) -> Self {
        Self { current: self.current.clone(), program: self.program, ..Self::default() }
    }

    pub fn is_program(&self, binary: BinaryId) -> bool {
        self.program.is_some_and(|(_, program)| program == binary)
    }

    pub fn mapping_count(&self) -> usize {
        self.current.len() + self.replaced.len()
    }

    pub fn binaries(&self) -> impl Iterator<Item = BinaryId> {
        self.current.values().filter_map(|mapping| mapping.binary)
    }

    /// The mapping of a binary's code that was made last, since unmapping is not announced.
    pub fn code_of(&self, binary: BinaryId) -> Option<&Mapping> {
        let mappings = self.current.values().filter(|mapping| mapping.binary == Some(binary));
        mappings.max_by_key(|mapping| mapping.since)
    }

    pub fn insert(&mut self, mut new: Mapping) {
        if new.start >= new.end {
            return;
        }
        self.program = self.program.or(new.binary.map(|binary| (new.start, binary)));
        if new.backing == Backing::Anonymous && self.is_first_heap(&new) {
            new.backing = Backing::Heap;
        }
        let current = Rc::make_mut(&mut self.current);
        while let Some((&start, _)) =
            current.range(..new.end).next_back().filter(|(_, old)| old.end > new.start)
            && let Some(old) = current.remove(&start)
        {
            for (start, end) in [(old.start, new.start), (new.end, old.end)] {
                if start < end {
                    current.insert(start, old.part(start, end));
                }
            }
            if !old.means_the_same(&new) {
                let covered = old.part(old.start.max(new.start), old.end.min(new.end));
                self.replaced.push_back((covered, new.since));
            }
        }
        if current.len() >= MOST_MAPPINGS {
            let mut times: Vec<_> = current.values().map(|mapping| mapping.since).collect();
            let median = *times.select_nth_unstable(MOST_MAPPINGS / 2).1;
            current.retain(|_, mapping| mapping.since > median);
        }
        current.insert(new.start, new);
        while self.replaced.len() > MOST_REPLACED {
            self.forgotten_until = self.replaced.pop_front().map_or(0, |(_, until)| until);
        }
    }

    /// The kernel announces the first piece of the heap before it counts it as heap. That piece
    /// is the next mapping after the executable, and near it.
    fn is_first_heap(&self, new: &Mapping) -> bool {
        let code = self.code_below(new.since, new.start).next();
        code.is_some_and(|code| {
            self.program.is_some_and(|(start, _)| start == code.start)
                && new.start - code.start < FARTHEST_HEAP
        })
    }

    #[inline]
    pub fn find(&self, time: u64, address: u64) -> Option<&Mapping> {
        let (_, current) = self.current.range(..=address).next_back()?;
        if address >= current.end {
            return None;
        }
        if current.since <= time {
            return Some(current);
        }
        if time < self.forgotten_until {
            return None;
        }
        let mut earlier = self.replaced.iter().filter(|(_, until)| time < *until);
        let earlier = earlier.find(|(old, _)| (old.start..old.end).contains(&address));
        Some(earlier.map_or(current, |(old, _)| old))
    }

    pub fn address_of(&self, wanted: SharedMemory) -> Option<u64> {
        self.current.values().find_map(|mapping| {
            let address = mapping.start.checked_add(wanted.offset.checked_sub(mapping.offset)?)?;
            (address < mapping.end && mapping.shared_memory(address)? == wanted).then_some(address)
        })
    }

    pub fn changed_since(&self, time: u64, addresses: Range<u64>) -> bool {
        let below = self.current.range(..addresses.end).rev().map(|(_, mapping)| mapping);
        below
            .take_while(|mapping| mapping.end > addresses.start)
            .any(|mapping| mapping.since > time)
    }

    /// The code of binaries at or below `address`, nearest first. Some may have been unmapped.
    pub fn code_below(&self, time: u64, address: u64) -> impl Iterator<Item = &Mapping> {
        let below = self.current.range(..=address).rev().take(MAPPINGS_OF_A_BINARY);
        below
            .filter_map(
                move |(start, now)| {
                    if now.since <= time { Some(now) } else { self.find(time, *start) }
                },
            )
            .filter(|mapping| mapping.binary.is_some())
    }
}
