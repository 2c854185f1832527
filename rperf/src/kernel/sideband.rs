//! The kernel's sideband records of processes: what they map, and when they fork, exec and exit.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashSet;

use super::id_list::IdList;
use super::now;
use super::perf_event::PerfTarget;
use super::perf_ring::Rings;
use super::record::{Fields, RawRecord, until_nul};

/// The CPUs share this out, each within the bounds below.
const ALL_RINGS_BYTES: usize = 32 << 20;
const LEAST_RING_BYTES: usize = 64 << 10;
const MOST_RING_BYTES: usize = 512 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Map(Map),
    Rename(String),
    Exec(String),
    /// A new thread if `parent_pid` is the event's own pid.
    Fork {
        parent_pid: u32,
        parent_tid: u32,
    },
    Exit,
}

/// A mapping, which replaces whatever lay at its addresses. Unmapping is never announced.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Map {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub executable: bool,
    pub writable: bool,
    pub shared: bool,
    /// Or the kernel's word for other memory: `//anon`, `[heap]`, `[stack]`.
    pub path: PathBuf,
    pub device: u64,
    pub inode: u64,
    /// Given instead of the device and inode by `perf record --buildid-mmap`.
    pub build_id: Option<Vec<u8>>,
}

impl Event {
    /// `None` for records of other kinds, and for damaged ones.
    pub fn parse(record: RawRecord, time: u64) -> Option<Self> {
        let mut fields = Fields::new(record.body);
        let (pid, mut tid) = (fields.u32()?, fields.u32()?);
        let misc = u32::from(record.misc);
        let change = match record.kind {
            sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2 => {
                Change::Map(Map::parse(record.kind, misc, fields)?)
            }
            sys::PERF_RECORD_COMM => {
                let name = String::from_utf8_lossy(until_nul(fields.rest())).into_owned();
                let is_exec = misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0;
                if is_exec { Change::Exec(name) } else { Change::Rename(name) }
            }
            sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
                let parent_pid = std::mem::replace(&mut tid, fields.u32()?);
                match record.kind {
                    sys::PERF_RECORD_EXIT => Change::Exit,
                    _ => Change::Fork { parent_pid, parent_tid: fields.u32()? },
                }
            }
            _ => return None,
        };
        Some(Self { time, pid, tid, change })
    }
}

impl Map {
    fn parse(kind: u32, misc: u32, mut fields: Fields) -> Option<Self> {
        let (start, length, offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
        let mut map = Self { start, end: start.saturating_add(length), offset, ..Self::default() };
        map.executable = misc & sys::PERF_RECORD_MISC_MMAP_DATA == 0;
        map.writable = !map.executable;
        if kind == sys::PERF_RECORD_MMAP2 {
            let mut identity = Fields::new(fields.bytes(24)?);
            if misc & sys::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
                let size = identity.bytes(4)?[0];
                map.build_id = Some(identity.bytes(size.into())?.to_vec());
            } else {
                map.device = rustix::fs::makedev(identity.u32()?, identity.u32()?);
                map.inode = identity.u64()?;
            }
            let (protection, flags) = (fields.u32()? as i32, fields.u32()? as i32);
            map.writable = protection & libc::PROT_WRITE != 0;
            map.shared = flags & libc::MAP_SHARED != 0;
        }
        map.path = OsStr::from_bytes(until_nul(fields.rest())).into();
        Some(map)
    }
}

pub struct Sideband {
    rings: Rings,
    /// Read, but too new to be sure that no other CPU has an earlier one.
    held_back: Vec<Event>,
    /// The threads that have mapped nothing since their exec.
    starting: FxHashSet<u32>,
    /// Every event up to this time has been handed out.
    pub complete_until: u64,
    /// As far as the rings have told.
    pub lost: u64,
}

impl Sideband {
    /// Each place must name a CPU. Threads are followed into their children.
    pub fn open(places: &[PerfTarget]) -> io::Result<Self> {
        let cpus = IdList::from_iter(places.iter().filter_map(|place| place.cpu())).len();
        let bytes =
            (ALL_RINGS_BYTES / cpus.next_power_of_two()).clamp(LEAST_RING_BYTES, MOST_RING_BYTES);
        let mut rings = Rings::new((bytes / rustix::param::page_size()).max(1))?;
        for place in places {
            let cpu = place.cpu().ok_or(io::ErrorKind::InvalidInput)?;
            match Rings::open_event(&attributes(place), *place, None) {
                Ok(event) => rings.add(event, cpu)?,
                // The thread has exited, or the CPU has gone offline.
                Err(error) if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENODEV)) => {}
                Err(error) => return Err(error),
            }
        }
        let (held_back, starting) = Default::default();
        Ok(Self { rings, held_back, starting, complete_until: 0, lost: 0 })
    }

    pub fn lost_in_all(&self) -> u64 {
        self.lost.max(self.rings.dropped())
    }

    /// Waits until a ring is half full. Safe to cancel.
    pub async fn filling(&self) {
        self.rings.readable().await;
    }

    /// The events since the last call, oldest first.
    pub fn drain(&mut self) -> Vec<Event> {
        self.complete_until = now();
        let mut events = std::mem::take(&mut self.held_back);
        self.rings.drain(|record| {
            if record.kind == sys::PERF_RECORD_LOST {
                let mut fields = Fields::new(record.body);
                self.lost += fields.u64().and_then(|_id| fields.u64()).unwrap_or(1);
            } else if let Some(time) = record.body.last_chunk() {
                events.extend(Event::parse(record, u64::from_ne_bytes(*time)));
            }
        });
        events.sort_by_key(|event| event.time);
        let complete = events.partition_point(|event| event.time <= self.complete_until);
        self.held_back = events.split_off(complete);
        events.retain(|event| is_real(event, &mut self.starting));
        events
    }
}

/// An exec that gains privileges is followed by an exit's record, before anything is mapped.
fn is_real(event: &Event, starting: &mut FxHashSet<u32>) -> bool {
    match event.change {
        Change::Exec(_) => _ = starting.insert(event.tid),
        Change::Map(_) => _ = starting.remove(&event.tid),
        Change::Exit => return !starting.remove(&event.tid),
        Change::Fork { .. } | Change::Rename(_) => {}
    }
    true
}

fn attributes(place: &PerfTarget) -> sys::perf_event_attr {
    let mut attr = sys::perf_event_attr {
        type_: sys::PERF_TYPE_SOFTWARE,
        config: sys::PERF_COUNT_SW_DUMMY.into(),
        sample_type: sys::PERF_SAMPLE_TIME.into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attr.set_use_clockid(1);
    attr.set_sample_id_all(1);
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    attr.set_inherit(matches!(place, PerfTarget::Thread { .. }).into());
    attr.set_mmap(1);
    attr.set_mmap2(1);
    attr.set_mmap_data(1);
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_task(1);
    attr
}
