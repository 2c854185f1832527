//! Follows running processes through the kernel's sideband events and `/proc`.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use tokio::time::{Instant, timeout_at};

use super::proc_maps::{read_maps, read_youngest};
use crate::kernel::id_list::{IdList, online_cpus};
use crate::kernel::perf_event::PerfTarget;
use crate::kernel::process::exists;
use crate::kernel::sideband::{Change, Event, Map, Sideband};
use crate::kernel::{memory, now};
use crate::process::Processes;
use crate::schema::Header;
use crate::targets::{Scope, name_of};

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
    /// Those that have started a 32-bit program since a source last asked.
    with_32_bit_code: FxHashSet<u32>,
    /// For processes that have not been asked for yet, and may be gone when they are.
    maps_read_ahead: FxHashMap<u32, Vec<Map>>,
    read_ahead_at: u64,
    /// Whether an address was asked for in a process that had gone before it was read.
    was_too_late: bool,
    /// Forks, execs and exits, if a source takes them.
    life_events: Option<Vec<Event>>,
}

impl Live {
    pub fn note_map(&mut self, pid: u32, map: &Map) {
        // The kernel puts these at the top of the address space.
        if map.end <= 1 << 32 && matches!(map.path.to_str(), Some("[stack]" | "[vdso]")) {
            self.with_32_bit_code.insert(pid);
        }
    }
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
            with_32_bit_code: FxHashSet::default(),
            read_ahead_at: now(),
            maps_read_ahead: match scope {
                Scope::System => read_youngest(scope.processes()),
                _ => FxHashMap::default(),
            },
            was_too_late: false,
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

    /// The processes that have started a 32-bit program since the last call.
    pub fn take_32_bit(&mut self) -> FxHashSet<u32> {
        let live = self.live.as_mut();
        live.map(|live| std::mem::take(&mut live.with_32_bit_code)).unwrap_or_default()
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
    pub fn explain(&mut self, header: &mut Header) {
        let Some(live) = &mut self.live else { return };
        if std::mem::take(&mut live.was_too_late) {
            header.warn("a process ended before rperf could read its mappings, so its code and locks show as raw addresses; name it with -p, or run it as the command");
        }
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
            self.keep_read_ahead_true(&event);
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

    fn keep_read_ahead_true(&mut self, Event { pid, tid, change, .. }: &Event) {
        let Some(maps) = self.live.as_mut().and_then(|live| live.maps_read_ahead.get_mut(pid))
        else {
            return;
        };
        match change {
            Change::Map(new) if new.executable => {
                maps.retain(|old| old.end <= new.start || new.end <= old.start);
                maps.push(new.clone());
            }
            Change::Exec(_) => self.use_read_ahead(*pid),
            Change::Exit if pid == tid => self.use_read_ahead(*pid),
            _ => {}
        }
    }

    /// For a process whose mappings can no longer be read.
    fn use_read_ahead(&mut self, pid: u32) {
        let Some(live) = &mut self.live else { return };
        let (maps, time) = (live.maps_read_ahead.remove(&pid), live.read_ahead_at);
        if let Some(maps) = maps {
            self.table.adopt(pid);
            if self.table.latest_mut(pid).is_some_and(|space| !space.complete) {
                self.fill(pid, maps, time);
            }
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
        let is_unread = |address| {
            self.table.at(pid, time).is_none_or(|space| {
                space.ended && !space.complete && space.memory.find(time, address).is_none()
            })
        };
        if address.is_some_and(|address| pid != 0 && address != 0 && is_unread(address)) {
            // Of a named target, only the command goes unread, while it is a copy of rperf.
            self.live.iter_mut().for_each(|live| live.was_too_late |= live.follows_all);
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
            None if is_same => {
                self.use_read_ahead(pid);
                self.table.end(pid);
            }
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
