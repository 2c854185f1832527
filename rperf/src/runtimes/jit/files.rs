//! Finds one process's perf map and jitdump file, inside its container, and reads them as they grow.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use procfs::process::{MMPermissions, MMapPath, Process};

use super::dump::Dump;
use super::functions::{Function, Functions, Line};
use super::perf_map;
use crate::kernel::memory::guarded;
use crate::process::files::{RegularFile, Root};

/// Also the longest record or line.
const CHUNK: u64 = 16 << 20;
const MOST_UNLOADED: usize = 4096;
const MOST_CHUNKS_AT_ONCE: usize = 32;
/// The clock that dates files is coarse, and the time of boot is in whole seconds.
const CLOCK_SLACK_SECONDS: i64 = 2;

#[derive(Default)]
pub struct Files {
    pid: u32,
    root: Option<Root>,
    /// Anybody can write to `/tmp`, and a map outlives its process, whose pid comes again. So a
    /// file must be this user's or root's, and have been written since this second.
    user: u32,
    started: i64,
    map: Option<Growing>,
    dump: Option<(Growing, Dump)>,
    /// Its executable memory when it was last looked at, and what the kernel put there.
    code: Vec<Range<u64>>,
    kernels: Vec<Range<u64>>,
    /// Executable memory that it had earlier.
    unloaded: Vec<Range<u64>>,
    functions: Functions,
    has_unnamed: bool,
    has_lost_code: bool,
    /// An address in no known mapping. A process that is inside `execve` has one such.
    stray: Option<u64>,
}

struct Growing {
    path: PathBuf,
    file: Option<RegularFile>,
    taken: u64,
}

impl Growing {
    fn new(path: PathBuf) -> Self {
        Self { path, file: None, taken: 0 }
    }

    /// `parse` returns how many bytes it has taken in.
    fn read(&mut self, mut parse: impl FnMut(&[u8]) -> Option<usize>) -> Option<()> {
        for _ in 0..MOST_CHUNKS_AT_ONCE {
            let bytes = self.file.as_ref()?.read_appended(self.taken, CHUNK)?;
            self.taken += parse(&bytes).filter(|taken| *taken > 0)? as u64;
        }
        Some(())
    }
}

impl Files {
    pub fn of(pid: u32) -> Self {
        let mut files = Self::describe(pid).unwrap_or(Self { pid, ..Self::default() });
        files.look();
        files
    }

    fn describe(pid: u32) -> Option<Self> {
        let process = Process::new(pid as i32).ok()?;
        let status = process.status().ok()?;
        let own_pid = status.nstgid.and_then(|ids| ids.last().copied()).unwrap_or(status.tgid);
        let since_boot = process.stat().ok()?.starttime / procfs::ticks_per_second();
        Some(Self {
            pid,
            root: Root::of(pid),
            user: status.fuid,
            started: (procfs::boot_time_secs().ok()? + since_boot) as i64 - CLOCK_SLACK_SECONDS,
            map: Some(Growing::new(format!("/tmp/perf-{own_pid}.map").into())),
            ..Self::default()
        })
    }

    /// A JIT maps its dump, so that profilers learn where that is.
    pub fn look(&mut self) {
        let pid = self.pid;
        let maps = guarded(pid, move || Process::new(pid as i32).ok()?.maps().ok());
        // One that has exited has no mappings, and its frames are still to be named.
        let maps = maps.filter(|maps| maps.len() > 0);
        let earlier = if maps.is_some() { std::mem::take(&mut self.code) } else { Vec::new() };
        for mapping in maps.into_iter().flatten() {
            let addresses = mapping.address.0..mapping.address.1;
            if is_kernels(&mapping.pathname) && !self.kernels.contains(&addresses) {
                self.kernels.push(addresses);
            } else if mapping.perms.contains(MMPermissions::EXECUTE) {
                self.code.push(addresses);
            }
            match mapping.pathname {
                MMapPath::Path(path) if self.dump.is_none() => {
                    let name = path.file_name().unwrap_or_default().to_string_lossy();
                    if name.starts_with("jit-") && name.ends_with(".dump") {
                        self.dump = Some((Growing::new(path), Dump::default()));
                    }
                }
                _ => {}
            }
        }
        let is_gone = |old: &Range<u64>| !holds(&self.code, old.start);
        let room = MOST_UNLOADED.saturating_sub(self.unloaded.len());
        self.unloaded.extend(earlier.into_iter().filter(is_gone).take(room));
        self.open();
    }

    fn open(&mut self) {
        let is_own = |file: &RegularFile| {
            let file = file.metadata();
            file.is_some_and(|file| {
                [0, self.user].contains(&file.uid()) && file.mtime() >= self.started
            })
        };
        let all = self.map.iter_mut().chain(self.dump.as_mut().map(|(growing, _)| growing));
        for growing in all.filter(|growing| growing.file.is_none()) {
            growing.file =
                self.root.as_ref().and_then(|root| root.open(&growing.path)).filter(is_own);
        }
    }

    /// A dump has lines, so a map is read only where there is none. V8 writes both.
    pub fn catch_up(&mut self) {
        self.open();
        let functions = &mut self.functions;
        match (&mut self.dump, &mut self.map) {
            (Some((growing, dump)), _) if growing.file.is_some() => {
                growing.read(|bytes| dump.parse(bytes, functions))
            }
            (_, Some(map)) => map.read(|bytes| Some(perf_map::parse(bytes, functions))),
            _ => None,
        };
    }

    pub fn function_at(&mut self, address: u64) -> Option<(&Function, Option<&Line>)> {
        let found = self.functions.at(address);
        if found.is_none() && holds(&self.code, address) {
            self.has_unnamed = true;
        } else if found.is_none() && address != 0 {
            self.has_lost_code |= self.unloaded.iter().any(|code| code.contains(&address))
                || *self.stray.get_or_insert(address) != address;
        }
        found
    }

    pub fn is_in_vdso(&self, address: u64) -> bool {
        self.kernels.iter().any(|code| code.contains(&address))
    }

    pub fn has_lost_code(&self) -> bool {
        self.has_lost_code
    }

    pub fn blind_spot(&self) -> Option<String> {
        let has_map = self.map.as_ref().is_some_and(|map| map.file.is_some());
        let cure = match &self.dump {
            Some(_) => {
                "its jitdump file does not describe yet; some JITs write it out only at exit"
            }
            None if has_map => "its perf map does not describe",
            None => {
                "has no names: if it has a JIT, let that write a perf map, as Node does with \
                 NODE_OPTIONS=--perf-basic-prof"
            }
        };
        self.has_unnamed.then(|| format!("pid {} runs generated code that {cure}", self.pid))
    }
}

/// `mappings` are in order.
fn holds(mappings: &[Range<u64>], address: u64) -> bool {
    let following = mappings.partition_point(|mapping| mapping.end <= address);
    mappings.get(following).is_some_and(|mapping| mapping.contains(&address))
}

fn is_kernels(path: &MMapPath) -> bool {
    matches!(path, MMapPath::Vdso | MMapPath::Vsyscall)
        || matches!(path, MMapPath::Other(name) if name.starts_with("uprobes"))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(64))]

        #[test]
        fn each_whole_line_is_read_once_however_the_file_grows(
            pieces in prop::collection::vec("[ab\n]{1,9}", 2..12),
        ) {
            let mut file = tempfile::NamedTempFile::new().unwrap();
            file.write_all(pieces[0].as_bytes()).unwrap();
            let mut growing =
                Growing { file: RegularFile::open(file.path()), ..Growing::new(file.path().into()) };
            let mut read = Vec::new();
            let mut take_lines = |bytes: &[u8]| {
                let length = perf_map::parse(bytes, &mut Functions::default());
                read.extend_from_slice(&bytes[..length]);
                Some(length)
            };
            for piece in &pieces[1..] {
                file.write_all(piece.as_bytes()).unwrap();
                growing.read(&mut take_lines);
            }
            file.as_file().set_len(0).unwrap();
            growing.read(&mut take_lines);
            let all = pieces.concat();
            prop_assert_eq!(read, &all.as_bytes()[..all.rfind('\n').map_or(0, |at| at + 1)]);
        }
    }

    #[test]
    fn code_without_a_name_is_never_passed_over_in_silence() {
        let after = |addresses: &[u64]| {
            let (code, unloaded) =
                (vec![0x100..0x200, 0x800..0x900], vec![0x300..0x400, 0x700..0x710]);
            let mut files = Files { code, unloaded, ..Files::default() };
            addresses.iter().for_each(|address| assert!(files.function_at(*address).is_none()));
            (files.blind_spot().is_some(), files.has_lost_code())
        };
        assert_eq!(after(&[0x880]), (true, false));
        assert_eq!(after(&[0x380]), (false, true));
        assert_eq!(after(&[0x500, 0x600]), (false, true));
        assert_eq!(after(&[0, 0x500, 0x500]), (false, false));
    }
}
