//! Follows running processes through the kernel's sideband events and `/proc`.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;
use tokio::time::{Instant, timeout_at};

use crate::kernel::id_list::{IdList, online_cpus};
use crate::kernel::perf_event::PerfTarget;
use crate::kernel::process::exists;
use crate::kernel::sideband::{Change, Event, Map, Sideband};
use crate::kernel::{memory, now};
use crate::process::Processes;
use crate::schema::Header;
use crate::targets::{Scope, name_of, threads_of};

/// How soon a new file is opened. After that, it may be deleted or its container may go.
const POLL: Duration = Duration::from_millis(25);
/// A process that has mapped nothing for a while is looked at this seldom, since waking costs.
const QUIET_POLL: Duration = Duration::from_millis(250);
const QUIET_AFTER: Duration = Duration::from_secs(1);
/// Reading a process's mappings again may take one part in this many of the time.
const READ_SHARE: u64 = 200;
const LEAST_READ_GAP_NS: u64 = 100_000_000;

pub struct Live {
    pub sideband: Sideband,
    /// Whether processes that do not descend from a known one matter too.
    pub follows_all: bool,
    next_poll: Instant,
    last_record: Instant,
    /// Those that have a ring.
    cpus: IdList,
    pub with_new_code: FxHashSet<u32>,
    /// Forks, execs and exits, if a source takes them.
    life_events: Option<Vec<Event>>,
}

impl Processes {
    /// Starts to follow a target. Call it before the target starts, inside a tokio runtime.
    pub fn watch(scope: &Scope) -> Result<Self> {
        Self::watch_with(scope, !matches!(scope, Scope::Command(_)))
    }

    pub fn watch_with(scope: &Scope, prefers_cpus: bool) -> Result<Self> {
        let cpus = online_cpus()?;
        let sideband = open_sideband(scope, &cpus, prefers_cpus).context(
            "cannot follow the target's memory mappings (this needs root or CAP_PERFMON, \
             and an open file for each CPU)",
        )?;
        let follows_all = matches!(scope, Scope::System | Scope::Cgroups(_));
        let live = Live {
            sideband,
            follows_all,
            next_poll: Instant::now(),
            last_record: Instant::now(),
            cpus,
            with_new_code: FxHashSet::default(),
            life_events: None,
        };
        let mut processes = Self { live: Some(live), ..Self::default() };
        match scope {
            Scope::System => {}
            // It is still a copy of rperf.
            Scope::Command(pid) => processes.table.adopt(*pid),
            _ => {
                scope.processes().into_iter().for_each(|pid| processes.read_process(pid));
                scope.threads().into_iter().for_each(|tid| drop(processes.thread_name(tid)));
            }
        }
        Ok(processes)
    }

    pub fn is_live(&self) -> bool {
        self.live.is_some()
    }

    /// For a long watch whose samples bring their threads' names with them.
    pub fn forget_ended_threads(&mut self) {
        self.table.forgets_ended_threads = true;
    }

    /// Waits until it is time for [`Processes::update`]. Safe to cancel.
    pub async fn due(&self) {
        match &self.live {
            Some(live) => drop(timeout_at(live.next_poll, live.sideband.filling()).await),
            None => std::future::pending().await,
        }
    }

    /// The processes that have mapped code since the last call.
    pub fn take_with_new_code(&mut self) -> FxHashSet<u32> {
        self.live.as_mut().map(|live| std::mem::take(&mut live.with_new_code)).unwrap_or_default()
    }

    /// From now on, [`Processes::take_life_events`] must be called at each drain.
    pub fn keep_life_events(&mut self) {
        self.live.iter_mut().for_each(|live| live.life_events = Some(Vec::new()));
    }

    /// The forks, execs and exits since the last call, oldest first. Some are not the target's.
    pub fn take_life_events(&mut self) -> Vec<Event> {
        let events = self.live.as_mut().and_then(|live| live.life_events.as_mut());
        events.map(std::mem::take).unwrap_or_default()
    }

    /// Adds what could not be followed.
    pub fn explain(&self, header: &mut Header) {
        let Some(live) = &self.live else { return };
        header.lose("process_events", live.sideband.lost_in_all());
        if online_cpus().is_ok_and(|online| online.iter().any(|cpu| !live.cpus.contains(cpu))) {
            header.warn("a CPU came online after rperf started, so programs that started on it may lack names");
        }
        if let Some(pid) = memory::unresponsive() {
            header.warn(format!(
                "reading process {pid} blocked, as when its mmap_lock is stuck, so its code may lack names"
            ));
        }
    }

    /// The thread's latest name.
    pub fn thread_name(&mut self, tid: u32) -> Option<String> {
        if self.live.is_some() && self.table.name(tid).is_none() {
            self.update();
            if let Some(name) = name_of(tid) {
                self.table.rename(tid, name);
            }
        }
        self.table.name(tid).map(String::from)
    }

    /// Takes in what has happened since the last call.
    pub fn update(&mut self) {
        let Some(live) = &mut self.live else { return };
        let (lost_before, follows_all) = (live.sideband.lost, live.follows_all);
        let events = live.sideband.drain();
        let has_lost = live.sideband.lost > lost_before;
        if let Some(kept) = &mut live.life_events {
            let is_of_life = |it: &&Event| !matches!(it.change, Change::Map(_) | Change::Rename(_));
            kept.extend(events.iter().filter(is_of_life).cloned());
        }
        if follows_all {
            self.adopt_parents(&events);
        }
        for event in events {
            let is_child = matches!(event.change, Change::Fork { parent_pid, .. }
                if self.table.knows(parent_pid));
            // Any other process is read from `/proc` when it is asked for.
            let is_followed = follows_all && !matches!(event.change, Change::Map(_));
            // Processes outside rperf's pid namespace all have the id 0.
            if event.pid != 0 && (is_followed || is_child || self.table.knows(event.pid)) {
                self.apply(event);
                self.live.iter_mut().for_each(|live| live.last_record = Instant::now());
            }
        }
        if let Some(live) = &mut self.live {
            let is_quiet = live.last_record.elapsed() > QUIET_AFTER;
            live.next_poll = Instant::now() + if is_quiet { QUIET_POLL } else { POLL };
        }
        if has_lost {
            self.table.doubt_all(exists);
        }
    }

    /// Reads the processes that fork in `events`, since a child may be gone before it is asked for.
    fn adopt_parents(&mut self, events: &[Event]) {
        let is_birth = |event: &&Event| {
            event.pid == event.tid && matches!(event.change, Change::Exec(_) | Change::Fork { .. })
        };
        let born: FxHashSet<_> = events.iter().filter(is_birth).map(|event| event.pid).collect();
        for event in events.iter().filter(is_birth) {
            if let Change::Fork { parent_pid, .. } = event.change
                && !born.contains(&parent_pid)
                && !self.table.knows(parent_pid)
                && let Some(maps) = read_maps(parent_pid)
            {
                self.table.adopt(parent_pid);
                self.fill(parent_pid, maps, events[0].time);
            }
        }
    }

    /// Makes sure that what can be known of `address` in `pid` at `time` is known.
    pub(super) fn catch_up(&mut self, pid: u32, time: u64, address: Option<u64>) {
        let Some(live) = &self.live else { return };
        if time > live.sideband.complete_until {
            self.update();
        }
        let wants_reading = self.table.at(pid, time).map_or(!self.table.knows(pid), |space| {
            // The kernel does not announce memory that `mremap` has moved.
            let is_missing = |address| space.memory.find(time, address).is_none();
            (!space.complete || (!space.ended && address.is_some_and(is_missing)))
                && now() >= space.next_read
        });
        if wants_reading {
            self.read_process(pid);
        }
    }

    fn read_process(&mut self, pid: u32) {
        self.update();
        self.table.adopt(pid);
        let before = self.table.latest_mut(pid).map(|space| space.id);
        let started = now();
        let maps = read_maps(pid);
        // If it has called exec meanwhile, or its id was reused, the maps may be the new program's.
        self.update();
        let is_same = self.table.latest_mut(pid).map(|space| space.id) == before;
        match maps {
            Some(maps) if is_same => self.fill(pid, maps, started),
            None if is_same => self.table.end(pid),
            _ => {}
        }
        let finished = now();
        let gap = ((finished - started) * READ_SHARE).max(LEAST_READ_GAP_NS);
        self.table.delay_reading(pid, finished + gap);
    }

    /// Adds mappings that were read at `time`, except where an event has told of a newer one.
    fn fill(&mut self, pid: u32, mut maps: Vec<Map>, time: u64) {
        // Code that was moved out of its file is recognised by the mappings on either side.
        maps.sort_by_key(|map| map.executable && map.inode == 0);
        for map in maps {
            let space = self.table.latest_mut(pid);
            if space.is_some_and(|space| !space.memory.changed_since(time, map.start..map.end)) {
                self.apply(Event { time, pid, tid: pid, change: Change::Map(map) });
            }
        }
        if let Some(space) = self.table.latest_mut(pid) {
            space.complete = true;
        }
    }
}

/// An event on each CPU sees every process, whatever the number of threads, and adds nothing to a
/// context switch. Events on threads need less privilege, and other processes cannot flood them.
fn open_sideband(scope: &Scope, cpus: &[u32], prefers_cpus: bool) -> io::Result<Sideband> {
    let on_threads = || {
        let places = |tid| cpus.iter().map(move |cpu| PerfTarget::Thread { tid, cpu: Some(*cpu) });
        Sideband::open(&scope.threads().into_iter().flat_map(places).collect::<Vec<_>>())
    };
    let on_cpus = || Sideband::open(&cpus.iter().copied().map(PerfTarget::Cpu).collect::<Vec<_>>());
    match scope {
        Scope::System | Scope::Cgroups(_) => on_cpus(),
        _ if prefers_cpus => on_cpus().or_else(|_| on_threads()),
        _ => on_threads(),
    }
}

fn read_maps(pid: u32) -> Option<Vec<Map>> {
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
