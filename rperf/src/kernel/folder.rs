//! Writing a file as root, in folders that other users may change.
//!
//! A path is walked one name at a time, and its last folder is then held open, so that nothing
//! that is renamed later can redirect the write. Root follows a link only if nobody else could
//! have put it there, or if it is the caller's and leads to what is the caller's anyway.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::fchown;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;
const ROOT: u32 = 0;

#[derive(Clone, Copy, Debug)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

/// On whose behalf a file is written, and what a new one is like. One that exists keeps its
/// owner and its mode.
#[derive(Clone, Copy)]
pub struct Access {
    /// The user who called sudo.
    pub caller: Option<Owner>,
    pub owner: Option<Owner>,
    pub mode: u32,
    pub makes_folders: bool,
}

pub enum Located {
    /// A device, a FIFO or an open descriptor, ready to be appended to.
    Special(File),
    Regular(Slot),
}

/// A name in an open folder, which has a regular file or nothing.
pub struct Slot {
    folder: OwnedFd,
    name: OsString,
    access: Access,
}

impl Access {
    /// Fails if `path` cannot be written, or not safely.
    pub fn locate(self, path: &Path) -> io::Result<Located> {
        let mut folder = open_folder(if path.is_absolute() { "/" } else { "." })?;
        let mut names = names_from_the_end(path.as_os_str());
        let (mut links, mut took_callers_link) = (0, false);
        loop {
            let name = names.pop().ok_or(Errno::NOENT)?;
            // The links in /proc are the kernel's, and lead to open files, not to paths.
            let is_proc = fs::fstatfs(&folder)?.f_type == fs::PROC_SUPER_MAGIC;
            let follow = if is_proc { OFlags::empty() } else { OFlags::NOFOLLOW };
            let open =
                |flags| fs::openat(&folder, &name, flags | follow | OFlags::CLOEXEC, Mode::empty());
            let found = match open(OFlags::PATH) {
                Err(Errno::NOENT) if names.is_empty() => None,
                Err(Errno::NOENT) if self.makes_folders => {
                    self.check_callers(took_callers_link, &fs::fstat(&folder)?)?;
                    fs::mkdirat(&folder, &name, Mode::from_raw_mode(0o755))?;
                    Some(open(OFlags::PATH)?)
                }
                found => Some(found?),
            };
            let stat = found.as_ref().map(fs::fstat).transpose()?;
            match (found, stat) {
                (Some(link), Some(stat)) if kind(&stat) == FileType::Symlink => {
                    links += 1;
                    if links > MOST_LINKS {
                        return Err(Errno::LOOP.into());
                    }
                    took_callers_link |= !self.trusts(&name, &stat, &fs::fstat(&folder)?)?;
                    let target = fs::readlinkat(&link, "", Vec::new())?;
                    if target.as_bytes().starts_with(b"/") {
                        folder = open_folder("/")?;
                    }
                    names.extend(names_from_the_end(OsStr::from_bytes(target.as_bytes())));
                }
                (Some(next), _) if !names.is_empty() => folder = next,
                (_, Some(stat)) if is_proc || kind(&stat) != FileType::RegularFile => {
                    self.check_callers(took_callers_link, &stat)?;
                    let file = open(OFlags::WRONLY | OFlags::APPEND | OFlags::NOCTTY)?;
                    let opened = fs::fstat(&file)?;
                    if (opened.st_dev, opened.st_ino) != (stat.st_dev, stat.st_ino) {
                        return Err(io::Error::other("it was replaced while rperf opened it"));
                    }
                    return Ok(Located::Special(file.into()));
                }
                (_, stat) => {
                    self.check_callers(took_callers_link, &fs::fstat(&folder)?)?;
                    if let Some(stat) = stat {
                        self.check_callers(took_callers_link, &stat)?;
                        open(OFlags::WRONLY | OFlags::NONBLOCK)?;
                    }
                    let slot = Slot { folder, name, access: self };
                    slot.remove(&slot.create_temporary()?.0);
                    return Ok(Located::Regular(slot));
                }
            }
        }
    }

    /// Whether a link may lead anywhere. If not, it may lead to what is the caller's, or this fails.
    fn trusts(&self, name: &OsStr, link: &Stat, folder: &Stat) -> io::Result<bool> {
        let is_roots_alone = folder.st_uid == ROOT && folder.st_mode & 0o022 == 0;
        // Without root, the kernel's own checks keep a link from doing harm.
        let is_root = rustix::process::geteuid().is_root();
        match self.caller.map(|caller| caller.uid).filter(|uid| *uid != ROOT) {
            _ if !is_root || (link.st_uid == ROOT && is_roots_alone) => Ok(true),
            None if link.st_uid == ROOT => Ok(true),
            Some(caller) if [ROOT, caller].contains(&link.st_uid) => Ok(false),
            _ => Err(io::Error::other(format!(
                "{} is a link that belongs to another user (uid {})",
                name.display(),
                link.st_uid
            ))),
        }
    }

    fn check_callers(&self, took_callers_link: bool, target: &Stat) -> io::Result<()> {
        let is_callers = self.caller.is_some_and(|caller| caller.uid == target.st_uid);
        // Anybody may write to /dev/null, or make a file in /tmp.
        let is_anybodys = target.st_mode & 0o002 != 0;
        match !took_callers_link || is_callers || is_anybodys {
            true => Ok(()),
            false => Err(io::Error::other(
                "under sudo, a link may only lead to files and folders of your own",
            )),
        }
    }
}

impl Slot {
    /// Puts `contents` there in one step, and returns the file, for more to be added.
    pub fn replace(&self, contents: impl Read) -> io::Result<File> {
        let (temporary, file) = self.create_temporary()?;
        let placed = self
            .fill(&file, contents)
            .and_then(|()| Ok(fs::renameat(&self.folder, &temporary, &self.folder, &self.name)?));
        placed.map(|()| file).inspect_err(|_| self.remove(&temporary))
    }

    fn fill(&self, mut file: &File, mut contents: impl Read) -> io::Result<()> {
        let old = fs::statat(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW).ok();
        let (owner, mode) = match old.filter(|old| kind(old) == FileType::RegularFile) {
            Some(old) => (Some(Owner { uid: old.st_uid, gid: old.st_gid }), old.st_mode & 0o777),
            None => (self.access.owner, self.access.mode),
        };
        // Some file systems have no owners or modes; the contents matter more.
        let _ = fs::fchmod(file, Mode::from_raw_mode(mode));
        let _ = fchown(file, owner.map(|it| it.uid), owner.map(|it| it.gid));
        io::copy(&mut contents, &mut file)?;
        file.sync_data()
    }

    fn create_temporary(&self) -> io::Result<(String, File)> {
        let name = format!(".rperf-{:016x}", RandomState::new().hash_one(()));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = fs::openat(&self.folder, &name, flags, Mode::RUSR | Mode::WUSR)?;
        Ok((name, file.into()))
    }

    fn remove(&self, temporary: &str) {
        let _ = fs::unlinkat(&self.folder, temporary, AtFlags::empty());
    }
}

fn open_folder(path: &str) -> io::Result<OwnedFd> {
    Ok(fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// A path that ends in `/` names a folder, and so ends in `.` here.
fn names_from_the_end(path: &OsStr) -> Vec<OsString> {
    let folder = path.as_bytes().ends_with(b"/").then_some(&b"."[..]);
    let names = path.as_bytes().rsplit(|byte| *byte == b'/').filter(|name| !name.is_empty());
    folder.into_iter().chain(names).map(|name| OsStr::from_bytes(name).into()).collect()
}
