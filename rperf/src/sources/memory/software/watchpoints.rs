//! Hardware watchpoints, moved from line to line within a budget.
//!
//! The kernel itself disarms each after a few hits, so the cost stays bounded even if rperf is
//! stopped.

use std::io;
use std::time::{Duration, Instant};

use super::candidates::Visit;
use super::threads::Threads;
use super::watchpoint::Program;
use crate::kernel::perf_event::PerfEvent;
use crate::process::Processes;
use crate::target::Scope;

/// A hot word uses up its hits within microseconds. A second allowance, soon after, shows whether
/// the threads' accesses interleave.
const HITS_AT_ONCE: i32 = 2;
const SECOND_ALLOWANCE_AFTER: Duration = Duration::from_micros(150);
const SHORTEST_VISIT: Duration = Duration::from_millis(15);
const LONGEST_VISIT: Duration = Duration::from_millis(100);
/// What a hit, a watchpoint and the listing of a thread cost in a virtual machine. Bare metal pays
/// less.
const HIT_COST: Duration = Duration::from_micros(10);
const ARMING_COST: Duration = Duration::from_micros(20);
const LISTING_COST: Duration = Duration::from_micros(1);
/// Watching may take one part in this many of the target's CPU time.
const BUDGET_SHARE: u32 = 100;
/// So that the first visits need not wait for a budget to build up.
const ADVANCE: Duration = Duration::from_millis(5);

pub struct Watchpoints {
    pub hits: u64,
    armed: Vec<Armed>,
    threads: Threads,
    due: Instant,
    /// The cost of arming, and budget that was not used in time.
    spent: Duration,
    has_armed: bool,
    refusal: Option<io::Error>,
}

struct Armed {
    event: PerfEvent,
    tid: u32,
    address: u64,
}

impl Armed {
    fn is_used_up(&self) -> bool {
        let mut hits = [0];
        self.event.read(&mut hits).is_ok() && hits[0] >= HITS_AT_ONCE as u64
    }
}

impl Watchpoints {
    pub fn new() -> Self {
        Self {
            hits: 0,
            armed: Vec::new(),
            threads: Threads::default(),
            due: Instant::now() + SHORTEST_VISIT,
            spent: Duration::ZERO,
            has_armed: false,
            refusal: None,
        }
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    /// Goes on to the next line, if it is time and the budget allows. `busy` is the CPU time that
    /// the target has used.
    pub fn move_on(
        &mut self,
        choose: impl FnOnce() -> Option<Visit>,
        busy: Duration,
        scope: &Scope,
        processes: &mut Processes,
        program: &Program,
    ) {
        if Instant::now() < self.due {
            return;
        }
        self.due = Instant::now() + SHORTEST_VISIT;
        let cost = self.spent + HIT_COST.mul_f64(self.hits as f64);
        let Some(unused) = (busy / BUDGET_SHARE + ADVANCE).checked_sub(cost) else { return };
        self.spent += unused.saturating_sub(ADVANCE);
        self.disarm();
        if let Some(visit) = choose() {
            for (tid, address) in self.threads.for_visit(&visit, scope, processes) {
                for word in &visit.words {
                    self.open(program, tid, address + word, visit.sees_reads);
                }
            }
            log::debug!("{} watchpoints for {visit:x?}; {cost:?} spent so far", self.armed.len());
            allow_hits(&self.armed);
            std::thread::sleep(SECOND_ALLOWANCE_AFTER);
            self.replace_used_up(program, visit.sees_reads);
            // A line that has had many visits has little more to tell, except of its rarest writers.
            self.due = Instant::now() + (SHORTEST_VISIT * (1 + visit.turn / 8)).min(LONGEST_VISIT);
        }
        self.spent += LISTING_COST * std::mem::take(&mut self.threads.listed);
    }

    fn open(&mut self, program: &Program, tid: u32, address: u64, sees_reads: bool) {
        match program.watchpoint(tid, address, sees_reads) {
            Ok(event) => {
                self.armed.push(Armed { event, tid, address });
                self.spent += ARMING_COST;
                self.has_armed = true;
            }
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
            // A debugger may hold some of the thread's registers; the others still serve.
            Err(error) => self.refusal = Some(error),
        }
    }

    /// A watchpoint must get its allowance only once. Given a second, it traps on every access
    /// on some kernels (seen on 7.3), reports none of them, and so never runs out.
    fn replace_used_up(&mut self, program: &Program, sees_reads: bool) {
        let used_up = self.armed.extract_if(.., |armed| armed.is_used_up());
        let places: Vec<_> = used_up.map(|armed| (armed.tid, armed.address)).collect();
        let kept = self.armed.len();
        places.into_iter().for_each(|(tid, address)| self.open(program, tid, address, sees_reads));
        allow_hits(&self.armed[kept..]);
    }

    pub fn disarm(&mut self) {
        self.armed.clear();
    }

    pub fn total_hits(&self) -> Option<u64> {
        (self.has_armed || self.refusal.is_none()).then_some(self.hits)
    }

    pub fn warning(&self) -> Option<String> {
        let error = self.refusal.as_ref()?;
        let cause = match error.raw_os_error() {
            Some(libc::ENOSPC) => "a debugger or another profiler holds them".into(),
            _ => error.to_string(),
        };
        let which = if self.has_armed {
            "some hardware watchpoints were not"
        } else {
            "no hardware watchpoints were"
        };
        Some(format!("{which} to be had ({cause}), so a rare writer may have been missed"))
    }
}

fn allow_hits(watchpoints: &[Armed]) {
    // This fails only for a thread that has exited.
    watchpoints.iter().for_each(|armed| drop(armed.event.refresh(HITS_AT_ONCE)));
}
