//! The target's processes from fork to exit, as the kernel's sideband events tell.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::kernel::sideband::{Change, Event};

/// When this many have ended in a period, the shorter half goes: they delay a job least.
const MOST_ENDED: usize = 1 << 16;
/// Programs whose purpose is to run another on chosen CPUs.
const BINDERS: [&str; 4] = ["taskset", "numactl", "hwloc-bind", "likwid-pin"];

/// One exec. Children share it until they make their own.
#[derive(Debug, Default)]
pub struct Program {
    /// The kernel's short name, which stands in if the command line could not be read in time.
    pub name: String,
    pub command_line: OnceLock<Vec<String>>,
}

#[derive(Clone, Debug)]
pub struct Life {
    pub pid: u32,
    pub parent_tid: u32,
    pub span: Range<u64>,
    pub program: Arc<Program>,
}

struct Running {
    life: Life,
    threads: FxHashSet<u32>,
}

/// An exec whose command line is still to be read.
pub struct Started {
    pub pid: u32,
    pub time: u64,
    pub program: Arc<Program>,
    /// Whether a program such as `taskset` ran it.
    pub was_bound: bool,
}

#[derive(Default)]
pub struct Lives {
    pub follows_children: bool,
    running: FxHashMap<u32, Running>,
    ended: Vec<Life>,
    pub dropped: u64,
}

impl Lives {
    pub fn knows(&self, pid: u32) -> bool {
        self.running.contains_key(&pid)
    }

    /// Whether `started` is still what its process runs.
    pub fn is_current(&self, started: &Started) -> bool {
        let running = self.running.get(&started.pid);
        running.is_some_and(|it| Arc::ptr_eq(&it.life.program, &started.program))
    }

    /// Adds a process that is running already.
    pub fn adopt(&mut self, pid: u32, name: String, threads: Vec<u32>) -> Started {
        let program = Arc::new(Program { name, ..Program::default() });
        let life = Life { pid, parent_tid: 0, span: 0..u64::MAX, program: program.clone() };
        self.running.insert(pid, Running { life, threads: threads.into_iter().collect() });
        Started { pid, time: 0, program, was_bound: false }
    }

    /// Events must come in order of time.
    pub fn apply(&mut self, Event { time, pid, tid, change }: Event) -> Option<Started> {
        match change {
            Change::Fork { parent_pid, parent_tid } if parent_pid != pid => {
                // If the id is still taken, that process's exit was lost.
                self.end(pid, time);
                let parent = self.running.get(&parent_pid).filter(|_| self.follows_children)?;
                let program = parent.life.program.clone();
                let life = Life { pid, parent_tid, span: time..u64::MAX, program };
                self.running.insert(pid, Running { life, threads: FxHashSet::from_iter([tid]) });
            }
            Change::Fork { .. } => _ = self.running.get_mut(&pid)?.threads.insert(tid),
            Change::Exec(name) => {
                let Running { life, threads } = self.running.get_mut(&pid)?;
                let was_bound = BINDERS.contains(&&*life.program.name);
                life.program = Arc::new(Program { name, ..Program::default() });
                *threads = FxHashSet::from_iter([pid]);
                return Some(Started { pid, time, program: life.program.clone(), was_bound });
            }
            Change::Exit => {
                let threads = &mut self.running.get_mut(&pid)?.threads;
                if threads.remove(&tid) && threads.is_empty() {
                    self.end(pid, time);
                }
            }
            Change::Map(_) | Change::Rename(_) => {}
        }
        None
    }

    fn end(&mut self, pid: u32, time: u64) {
        let Some(Running { mut life, .. }) = self.running.remove(&pid) else { return };
        life.span.end = time;
        if self.ended.len() >= MOST_ENDED {
            let longest_first = |life: &Life| std::cmp::Reverse(life.span.end - life.span.start);
            self.ended.select_nth_unstable_by_key(MOST_ENDED / 2, longest_first);
            self.dropped += self.ended.drain(MOST_ENDED / 2..).count() as u64;
        }
        self.ended.push(life);
    }

    /// Those that have lived since the last call, in order of their start.
    pub fn take(&mut self) -> Vec<Life> {
        let mut lives = std::mem::take(&mut self.ended);
        lives.extend(self.running.values().map(|running| running.life.clone()));
        lives.sort_by_key(|life| (life.span.start, life.pid));
        lives
    }

    /// Forgets those whose exit was lost.
    pub fn retain_running(&mut self, is_running: impl Fn(u32) -> bool) {
        self.running.retain(|pid, _| is_running(*pid));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell() -> Lives {
        let mut lives = Lives { follows_children: true, ..Lives::default() };
        lives.adopt(1, "sh".into(), vec![1]);
        lives
    }

    fn fork(parent_pid: u32) -> Change {
        Change::Fork { parent_pid, parent_tid: parent_pid }
    }

    #[test]
    fn a_process_lasts_until_its_last_thread_exits_and_keeps_its_last_program() {
        let mut lives = shell();
        let events = [
            (2, 2, fork(1)),
            (2, 2, Change::Exec("taskset".into())),
            (2, 2, Change::Exec("xz".into())),
            (2, 3, fork(2)),
            (2, 2, Change::Exit),
            (2, 3, Change::Exit),
            // A stranger's child gets the id.
            (2, 2, fork(9)),
            (2, 2, Change::Exec("cron".into())),
        ];
        let started = (events.into_iter().zip(10..))
            .filter_map(|((pid, tid, change), time)| lives.apply(Event { time, pid, tid, change }));
        assert_eq!(Vec::from_iter(started.map(|it| it.was_bound)), [false, true]);
        let found = lives.take();
        let found = found.iter().map(|it| (&*it.program.name, it.parent_tid, it.span.clone()));
        assert_eq!(Vec::from_iter(found), [("sh", 0, 0..u64::MAX), ("xz", 1, 10..15)]);
    }

    #[test]
    fn a_fork_storm_drops_the_shortest_and_counts_them() {
        let (mut lives, forks) = (shell(), 3 * MOST_ENDED as u64);
        let mut time = 0;
        for index in 0..forks {
            lives.apply(Event { time, pid: 2, tid: 2, change: fork(1) });
            time += if index == 7 { 1000 } else { 1 };
            lives.apply(Event { time, pid: 2, tid: 2, change: Change::Exit });
        }
        let kept = lives.take();
        assert!(kept.len() <= MOST_ENDED + 1 && kept.iter().any(|life| life.span == (7..1007)));
        assert_eq!(kept.len() as u64 + lives.dropped, forks + 1);
    }
}
