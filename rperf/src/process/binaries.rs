//! The files whose code has been mapped, each opened once and as early as possible.

use std::ops::Index;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::process::{Resource, getrlimit};

use super::address_space::file_path;
use super::binary::{Binary, Proof};
use super::files::{RegularFile, Root, candidates};
use super::location::BinaryId;
use crate::kernel::sideband::Map;
use crate::kernel::{memory, now};

const MOST_BINARIES: usize = 1 << 16;
/// Files held open ahead of need; fewer if that is over a quarter of the limit on open files.
const MOST_HELD: u64 = 4096;

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Inode(u64, u64),
    Recorded(PathBuf, Proof),
}

#[derive(Default)]
pub struct Binaries {
    pub all: Vec<Arc<Binary>>,
    ids: FxHashMap<Key, BinaryId>,
    /// Those that are not released, with whether each was mapped at the last sweep or since.
    kept: FxHashMap<BinaryId, bool>,
    roots: FxHashMap<(u64, u64), Arc<Root>>,
    held: u64,
    pub recorded_at: Option<SystemTime>,
    /// From a recording's header.
    pub build_ids: FxHashMap<PathBuf, Vec<u8>>,
}

impl Index<BinaryId> for Binaries {
    type Output = Binary;

    fn index(&self, id: BinaryId) -> &Binary {
        &self.all[id.0 as usize]
    }
}

impl Binaries {
    /// The binary behind a mapping of code. `origin` is the running process that mapped it, and
    /// when; `root` is that process's root folder as last seen.
    pub fn register(
        &mut self,
        map: &Map,
        origin: Option<(u32, u64)>,
        root: &mut Option<Arc<Root>>,
    ) -> Option<BinaryId> {
        let name = map.executable.then(|| file_path(map))??;
        let bytes = map.path.as_os_str().as_bytes();
        let path = bytes.strip_suffix(b" (deleted)").unwrap_or(bytes);
        let path = Path::new(std::ffi::OsStr::from_bytes(path));
        let key = match origin {
            Some(_) => Key::Inode(map.device, map.inode),
            None => Key::Recorded(path.into(), self.recorded_proof(map, path)),
        };
        let known = self.ids.get(&key).copied();
        if let Some(id) = known.filter(|id| origin.is_none() || self[*id].is_held_and_unchanged()) {
            self.kept.insert(id, true);
            return known;
        }
        let (proof, file) = match origin {
            None => (self.recorded_proof(map, path), None),
            Some((pid, time)) => {
                *root = self.root_of(pid).or(root.take());
                let file = open_mapped(map, path, pid, time, root.as_deref());
                if is_generated(map, &name, file.as_ref()) {
                    return None;
                }
                (file.as_ref().map_or(Proof::Lost, |file| Proof::Stamp(file.stamp)), file)
            }
        };
        let same = known.filter(|id| self[*id].proof == proof);
        let unused = (self.all.len() < MOST_BINARIES).then_some(BinaryId(self.all.len() as u32));
        let id = same.or(unused)?;
        if self.kept.insert(id, true).is_none() {
            let file = file.filter(|_| self.may_hold_another());
            let binary = Binary::new(name.into(), path.into(), root.clone(), proof, file).into();
            match same {
                Some(released) => self.all[released.0 as usize] = binary,
                None => self.all.push(binary),
            }
            self.ids.insert(key, id);
        }
        Some(id)
    }

    /// Releases the binaries that were not mapped at any time since the last sweep, and returns them.
    pub fn sweep(&mut self, mapped: &FxHashSet<BinaryId>) -> FxHashSet<BinaryId> {
        let is_unused = |id: &BinaryId, was_mapped: &mut bool| {
            let is_mapped = mapped.contains(id);
            let was_mapped = std::mem::replace(was_mapped, is_mapped);
            !was_mapped && !is_mapped
        };
        let unused: FxHashSet<_> = self.kept.extract_if(is_unused).map(|(id, _)| id).collect();
        unused.iter().for_each(|id| self.all[id.0 as usize] = self[*id].released().into());
        self.roots.retain(|_, root| Arc::strong_count(root) > 1);
        let files = self.kept.keys().filter(|id| self[**id].is_held()).count();
        self.held = (files + self.roots.len()) as u64;
        unused
    }

    fn recorded_proof(&self, map: &Map, path: &Path) -> Proof {
        match map.build_id.as_ref().or(self.build_ids.get(path)) {
            Some(build_id) => Proof::BuildId(build_id.clone()),
            None => self.recorded_at.map_or(Proof::Lost, |before| Proof::Age {
                inode: Some(map.inode).filter(|inode| *inode != 0),
                before,
            }),
        }
    }

    fn root_of(&mut self, pid: u32) -> Option<Arc<Root>> {
        let root = Root::of(pid)?;
        let identity = root.identity()?;
        if !self.roots.contains_key(&identity) && self.may_hold_another() {
            self.roots.insert(identity, Arc::new(root));
        }
        self.roots.get(&identity).cloned()
    }

    fn may_hold_another(&mut self) -> bool {
        self.held += 1;
        self.held <= getrlimit(Resource::Nofile).current.map_or(MOST_HELD, |n| MOST_HELD.min(n / 4))
    }
}

/// A JIT that keeps no page both writable and executable maps one piece of shared memory twice.
fn is_generated(map: &Map, name: &str, file: Option<&RegularFile>) -> bool {
    let magic = || file.and_then(|file| file.read(0, 4));
    (map.shared || name.starts_with("/memfd:"))
        && magic().is_none_or(|magic| magic != object::elf::ELFMAG)
}

/// Opens the very file that `pid` mapped at `time`. Devices are not compared, since btrfs and
/// overlayfs show a different one in a mapping than in `stat`.
fn open_mapped(
    map: &Map,
    path: &Path,
    pid: u32,
    time: u64,
    root: Option<&Root>,
) -> Option<RegularFile> {
    let inode = map.inode;
    let is_mapped_inode = move |file: &RegularFile| file.stamp.inode == inode;
    let links = [format!("map_files/{:x}-{:x}", map.start, map.end), "exe".into()];
    let open_link = move |link| RegularFile::open(Path::new(&format!("/proc/{pid}/{link}")));
    let by_link = move || links.into_iter().filter_map(open_link).find(is_mapped_inode);
    memory::guarded(pid, by_link).or_else(|| {
        // A file that was built again at the same path often gets the same inode.
        let mapped_at = SystemTime::now() - Duration::from_nanos(now().saturating_sub(time));
        candidates(root, path).filter(is_mapped_inode).find(|file| file.is_older_than(mapped_at))
    })
}
