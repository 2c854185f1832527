//! Processes' mappings, as `/proc` lists them.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use procfs::{Current, LoadAverage};
use rustc_hash::FxHashMap;

use crate::kernel::memory;
use crate::kernel::sideband::Map;
use crate::targets::threads_of;

/// At least this many processes are read ahead, and more while there is time.
const FEWEST_READ_AHEAD: usize = 16;
const TIME_TO_READ_AHEAD: Duration = Duration::from_millis(30);

/// The mappings of the youngest processes, which are the likeliest to end before anything has asked
/// for them. Unlike following a process, this opens none of its files.
pub fn read_youngest(mut pids: Vec<u32>) -> FxHashMap<u32, Vec<Map>> {
    let latest = LoadAverage::current().map_or(u32::MAX, |load| load.latest_pid);
    let started = Instant::now();
    // Ids are handed out in turn, and wrap around.
    pids.sort_by_key(|pid| (*pid > latest, Reverse(*pid)));
    let has_time = |(index, _): &(usize, u32)| {
        *index < FEWEST_READ_AHEAD || started.elapsed() < TIME_TO_READ_AHEAD
    };
    let chosen = pids.into_iter().enumerate().take_while(has_time);
    chosen.filter_map(|(_, pid)| Some((pid, read_maps(pid)?))).collect()
}

pub fn read_maps(pid: u32) -> Option<Vec<Map>> {
    let read =
        |tid| std::fs::read(format!("/proc/{tid}/maps")).ok().filter(|maps| !maps.is_empty());
    // The first thread shows no mappings once it has exited, though the others run on.
    let read_any = move || read(pid).or_else(|| threads_of(pid).into_iter().take(2).find_map(read));
    let maps = memory::guarded(pid, read_any)?;
    Some(maps.split(|byte| *byte == b'\n').filter_map(parse_map).collect())
}

/// Works on bytes, since a path need not be UTF-8.
fn parse_map(line: &[u8]) -> Option<Map> {
    let mut words = line.splitn(6, |byte| *byte == b' ');
    let mut word = || str::from_utf8(words.next()?).ok();
    let (range, permissions, offset, device, inode) = (word()?, word()?, word()?, word()?, word()?);
    let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    Some(Map {
        start: hex(start)?,
        end: hex(end)?,
        offset: hex(offset)?,
        executable: permissions.contains('x'),
        writable: permissions.contains('w'),
        shared: permissions.contains('s'),
        path: OsStr::from_bytes(words.next().unwrap_or_default().trim_ascii_start()).into(),
        device: rustix::fs::makedev(hex(major)? as u32, hex(minor)? as u32),
        inode: inode.parse().ok()?,
        build_id: None,
    })
}
