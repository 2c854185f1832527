//! Opens and reads files that other users control.

use std::fs::{File, Metadata};
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::SystemTime;

use procfs::{Current, Meminfo, process::Process};
use rustix::fs::{MemfdFlags, Mode, OFlags, ResolveFlags, memfd_create, open, openat2};

/// The most that is read at once, and so the largest section, before and after decompression.
pub const LARGEST_READ: u64 = 2 << 30;
const MOST_RESIDENT: u64 = 4 << 30;
const SMALL_READ: u64 = 1 << 20;

/// Names a file without opening it, since opening a FIFO blocks and opening a device acts.
const NAME_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A process's root folder, which outlives the process.
pub struct Root(OwnedFd);

impl Root {
    pub fn of(pid: u32) -> Option<Self> {
        open(format!("/proc/{pid}/root"), NAME_ONLY, Mode::empty()).ok().map(Self)
    }

    pub fn identity(&self) -> Option<(u64, u64)> {
        rustix::fs::fstat(&self.0).ok().map(|status| (status.st_dev, status.st_ino))
    }

    /// Links and `..` stay inside this root.
    pub fn open(&self, path: &Path) -> Option<RegularFile> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        RegularFile::from_name(openat2(&self.0, path, NAME_ONLY, Mode::empty(), resolve).ok()?)
    }
}

/// The file at `path` as the process sees it, then as rperf does, with the host's links. So the
/// caller must check by an inode or an id that it is the file that it wants.
pub fn candidates(root: Option<&Root>, path: &Path) -> impl Iterator<Item = RegularFile> {
    let inside = root.into_iter().filter_map(|root| root.open(path));
    inside.chain(std::iter::once_with(|| RegularFile::open(path)).flatten())
}

/// Changes when a file is written or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        let modified = (metadata.mtime(), metadata.mtime_nsec());
        Self { inode: metadata.ino(), size: metadata.size(), modified }
    }
}

/// Read by copying, because a mapped file that shrinks kills its reader with SIGBUS.
pub struct RegularFile {
    file: File,
    pub stamp: Stamp,
}

impl AsFd for RegularFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl RegularFile {
    pub fn open(path: &Path) -> Option<Self> {
        Self::from_name(open(path, NAME_ONLY, Mode::empty()).ok()?)
    }

    /// A file in memory.
    pub fn copy_of(mut bytes: impl Read) -> Option<Self> {
        let mut file = File::from(memfd_create("rperf", MemfdFlags::CLOEXEC).ok()?);
        std::io::copy(&mut bytes, &mut file).ok()?;
        Some(Self { stamp: Stamp::of(&file.metadata().ok()?), file })
    }

    fn from_name(name: OwnedFd) -> Option<Self> {
        let name = File::from(name);
        // Files of /proc and /sys, which may block when read, claim to be empty or one page long.
        let metadata = name.metadata().ok().filter(|file| file.is_file() && file.size() > 0)?;
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file =
            open(format!("/proc/self/fd/{}", name.as_raw_fd()), flags, Mode::empty()).ok()?;
        Some(Self { file: file.into(), stamp: Stamp::of(&metadata) })
    }

    pub fn size(&self) -> u64 {
        self.stamp.size
    }

    pub fn is_unchanged(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| Stamp::of(&metadata) == self.stamp)
    }

    /// By the time of the inode's last change, which no program can set back.
    pub fn is_older_than(&self, time: SystemTime) -> bool {
        let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let time = (since_1970.as_secs() as i64, since_1970.subsec_nanos().into());
        self.file.metadata().is_ok_and(|file| (file.ctime(), file.ctime_nsec()) <= time)
    }

    pub fn metadata(&self) -> Option<Metadata> {
        self.file.metadata().ok()
    }

    /// Up to `most` bytes of a file that is still being added to.
    pub fn read_appended(&self, offset: u64, most: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; self.metadata()?.size().checked_sub(offset)?.min(most) as usize];
        self.file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }

    /// `None` past the end or the limit, and once the file has been written to.
    pub fn read(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        if offset.checked_add(length)? > self.size() {
            return None;
        }
        let mut bytes = room_for(length)?;
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        self.is_unchanged().then_some(bytes)
    }
}

/// A buffer of zeros for a part of a target's file, unless that is past a limit. The limits go by
/// all that rperf holds, since a sparse or compressed file can ask for any amount.
pub fn room_for(length: u64) -> Option<Vec<u8>> {
    if length > SMALL_READ {
        let resident = Process::myself().ok()?.statm().ok()?.resident * procfs::page_size();
        let available = Meminfo::current().ok().and_then(|memory| memory.mem_available);
        fits(length, resident, available.unwrap_or(u64::MAX)).then_some(())?;
    }
    bytemuck::try_zeroed_vec(length as usize).ok()
}

fn fits(length: u64, resident: u64, available: u64) -> bool {
    length <= LARGEST_READ
        && resident + length <= MOST_RESIDENT.min(resident.saturating_add(available) / 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sections_stop_at_each_limit() {
        const GIB: u64 = 1 << 30;
        assert!(fits(2 * GIB, GIB, 100 * GIB));
        assert!(!fits(2 * GIB + 1, 0, 100 * GIB));
        assert!(!fits(2 * GIB, 3 * GIB, 100 * GIB));
        assert!(!fits(GIB, GIB, 2 * GIB));
        assert!(room_for(2 * SMALL_READ).is_some() && room_for(u64::MAX).is_none());
    }
}
