//! Hardware watchpoints, moved from line to line within a budget.

use std::io;
use std::time::{Duration, Instant};

use anyhow::Result;
use rperf_common::clock::RegisterSample;

use super::candidates::{Candidates, Selection};
use super::threads::Threads;
use super::timer::Timer;
use super::watchpoint::{Group, Program, Watchpoint, time_a_hit};
use crate::recorder::Session;
use crate::sources::memory::accumulator::Accumulator;

/// A hot word uses up its hits within microseconds. A second allowance, soon after, shows whether
/// the threads' accesses interleave.
const SECOND_ALLOWANCE_AFTER: Duration = Duration::from_micros(150);
const SHORTEST_TURN: Duration = Duration::from_millis(15);
const LONGEST_TURN: Duration = Duration::from_millis(100);
/// An armed watchpoint makes x86's string instructions many times slower, wherever they point. So
/// their time counts as spent, and a target that has just used them gets a turn of only this long.
const BRIEF_TURN: Duration = Duration::from_millis(1);
/// What a hit, a watched thread's context switch, an event and the listing of a thread cost in a
/// virtual machine. Bare metal pays less.
const HIT_COST: Duration = Duration::from_micros(10);
const SWITCH_COST: Duration = Duration::from_micros(25);
const ARMING_COST: Duration = Duration::from_micros(20);
const LISTING_COST: Duration = Duration::from_micros(1);
/// Watching may take one part in this many of the target's CPU time.
const BUDGET_SHARE: u32 = 100;
/// So that the first turns need not wait for a budget to build up.
const ADVANCE: Duration = Duration::from_millis(5);

/// What the timer is set for.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    SecondAllowance,
    EndOfBriefTurn,
    NextTurn,
}

pub struct Watchpoints {
    pub candidates: Candidates,
    pub timer: Timer,
    pub switches: u64,
    pub slowed_samples: u64,
    hits: u64,
    program: Program,
    /// `None` if it could not be measured, so that no write is timed.
    hit_ns: Option<f64>,
    threads: Threads,
    selection: Option<Selection>,
    groups: Vec<Group>,
    step: Step,
    string_samples: u64,
    /// Since the last turn was due.
    has_used_strings: bool,
    is_brief: bool,
    /// With the budget that was not used in time.
    spent: Duration,
    has_armed: bool,
    refusal: Option<io::Error>,
}

impl Watchpoints {
    pub fn new(session: &mut Session, line_size: u32) -> Result<Self> {
        Ok(Self {
            candidates: Candidates::new(line_size),
            timer: Timer::after(SHORTEST_TURN)?,
            switches: 0,
            slowed_samples: 0,
            hits: 0,
            program: Program::load(session.probes()?)?,
            hit_ns: time_a_hit().ok(),
            threads: Threads::default(),
            selection: None,
            groups: Vec::new(),
            step: Step::NextTurn,
            string_samples: 0,
            has_used_strings: false,
            is_brief: false,
            spent: Duration::ZERO,
            has_armed: false,
            refusal: None,
        })
    }

    pub fn note_hit(&mut self, hit: &RegisterSample, is_read: bool) {
        self.hits += 1;
        self.spent += HIT_COST;
        if let Some(group) = self.groups.iter_mut().find(|group| group.tid == hit.tid) {
            group.note_hit(hit.watched, hit.time, is_read);
        }
    }

    /// `total` is how many samples have fallen on string instructions so far.
    pub fn note_strings(&mut self, total: u64, period: Duration) {
        let samples = total.saturating_sub(std::mem::replace(&mut self.string_samples, total));
        self.has_used_strings |= samples > 0;
        if !self.groups.is_empty() {
            self.slowed_samples += samples;
            self.spent += period.mul_f64(samples as f64);
        }
    }

    /// Goes on to the next line, if it is time and the budget allows. `busy` is the CPU time that
    /// the target has used.
    pub fn move_on(&mut self, busy: Duration, accesses: &mut Accumulator, session: &mut Session) {
        if Instant::now() < self.timer.deadline() {
            return;
        }
        self.timer.set(SHORTEST_TURN);
        match std::mem::replace(&mut self.step, Step::NextTurn) {
            Step::SecondAllowance => return self.replace_used_up(accesses),
            Step::EndOfBriefTurn => return self.disarm(accesses),
            Step::NextTurn => {}
        }
        self.is_brief = std::mem::take(&mut self.has_used_strings);
        let Some(unused) = (busy / BUDGET_SHARE + ADVANCE).checked_sub(self.spent) else {
            // A group that the kernel has ended sees nothing, and still adds to each context switch.
            let is_over = |group: &mut Group| self.is_brief || group.switches().1;
            let ended = Vec::from_iter(self.groups.extract_if(.., is_over));
            return self.close(ended, accesses);
        };
        self.spent += unused.saturating_sub(ADVANCE);
        self.disarm(accesses);
        let Some(selection) = self.candidates.next(|line| accesses.bounces(line)) else { return };
        let (scope, processes) = (&session.target.scope, &mut session.processes);
        let mut groups = Vec::new();
        for (tid, line_address) in self.threads.watching(&selection, scope, processes) {
            let Some(mut group) = self.charge(Group::open(tid)) else { continue };
            let addresses = selection.words.iter().map(|word| line_address + word);
            self.watch(&mut group, addresses, selection.sees_reads);
            groups.push(group);
        }
        self.spent += LISTING_COST * std::mem::take(&mut self.threads.listed);
        log::debug!("watching {} threads on {selection:x?}; {:?} spent", groups.len(), self.spent);
        groups.iter().for_each(Group::start);
        if let Some(history) = accesses.histories.get_mut(&selection.line) {
            history.times_watched += u32::from(groups.iter().any(|it| !it.watchpoints.is_empty()));
        }
        (self.groups, self.selection, self.step) = (groups, Some(selection), Step::SecondAllowance);
        self.timer.set(SECOND_ALLOWANCE_AFTER);
    }

    fn replace_used_up(&mut self, accesses: &mut Accumulator) {
        let Some(&Selection { sees_reads, turn, .. }) = self.selection.as_ref() else { return };
        let mut groups = std::mem::take(&mut self.groups);
        for group in &mut groups {
            let used_up = Vec::from_iter(group.watchpoints.extract_if(.., |it| it.is_used_up()));
            self.time_writes(group.tid, &used_up, false, accesses);
            // They must give back their debug registers first.
            let addresses = Vec::from_iter(used_up.into_iter().map(|it| it.address));
            self.watch(group, addresses, sees_reads);
        }
        self.groups = groups;
        if self.is_brief {
            self.step = Step::EndOfBriefTurn;
            return self.timer.set(BRIEF_TURN);
        }
        // A line that has had many turns has little more to tell, except of its rarest writers.
        self.timer.set((SHORTEST_TURN * (1 + turn / 8)).min(LONGEST_TURN));
    }

    fn watch(&mut self, group: &mut Group, words: impl IntoIterator<Item = u64>, sees_reads: bool) {
        for address in words {
            let outcome = group.watch(address, sees_reads, &self.program);
            self.has_armed |= self.charge(outcome).is_some();
        }
    }

    fn charge<T>(&mut self, opened: io::Result<T>) -> Option<T> {
        self.spent += ARMING_COST;
        match opened {
            Ok(event) => return Some(event),
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
            // A debugger may hold some of the thread's registers; the others still serve.
            Err(error) => self.refusal = Some(error),
        }
        None
    }

    fn time_writes(&self, tid: u32, done: &[Watchpoint], early: bool, accesses: &mut Accumulator) {
        let line_size = u64::from(accesses.line_size);
        let history = self.selection.as_ref().and_then(|it| accesses.histories.get_mut(&it.line));
        let Some((history, hit_ns)) = history.zip(self.hit_ns) else { return };
        for watchpoint in done.iter().filter(|it| it.saw_only_writes()) {
            let word = (watchpoint.address % line_size) as u8;
            watchpoint.add_to(history.write_rates.entry((tid, word)).or_default(), hit_ns, early);
        }
    }

    pub fn disarm(&mut self, accesses: &mut Accumulator) {
        let groups = std::mem::take(&mut self.groups);
        self.close(groups, accesses);
    }

    fn close(&mut self, groups: Vec<Group>, accesses: &mut Accumulator) {
        for group in groups {
            let (switches, ended_early) = group.switches();
            self.switches += switches;
            self.spent += SWITCH_COST.mul_f64(switches as f64);
            self.time_writes(group.tid, &group.watchpoints, ended_early, accesses);
        }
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
