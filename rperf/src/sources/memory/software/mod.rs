//! The software engine, which needs no PMU.
//!
//! The CPU clock samples registers, and the code at each sample gives the addresses in use. On a
//! named target, watchpoints take turns on the hottest lines, to find the users that sampling
//! misses and to time the writers.

mod candidates;
mod locator;
mod rounds;
mod threads;
mod timer;
mod timing;
mod turns;
mod watchpoint;
mod watchpoints;

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use self::locator::Locator;
pub use self::timing::Timing;
use self::turns::Turns;
pub use self::watchpoint::{WATCHED_BYTES, time_a_hit};
use self::watchpoints::Watchpoints;
use super::access::{Evidence, LineId};
use super::accumulator::Accumulator;
use crate::decode::Architecture;
use crate::process::is_kernel;
use crate::recorder::{Due, Session, Source};
use crate::schema::Header;
use crate::sources::clock::{self, Clock, ClockSample, Subscription};
use crate::targets::Scope;

/// Accesses that are this many sample periods apart, or fewer, count as simultaneous.
const OVERLAP_PERIODS: u32 = 4;

/// What the software engine could see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    /// Samples that fell in the kernel, whose accesses are not decoded.
    pub kernel_samples: u64,
    /// Samples that were charged to a memory access.
    pub memory_samples: u64,
    /// `None` where no watchpoint was to be had, or the target was the whole system.
    pub watchpoint_hits: Option<u64>,
    /// The context switches of threads that had watchpoints at the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watched_switches: Option<u64>,
    /// The samples in string instructions while watchpoints were armed, which slow those down.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slowed_samples: Option<u64>,
}

pub struct Sampler {
    samples: Subscription,
    architecture: Architecture,
    locator: Locator,
    accesses: Accumulator,
    turns: Turns,
    watchpoints: Option<Watchpoints>,
    /// The clock's stride between stacks, while they are put off.
    deferred_stride: Option<u64>,
    is_stopped: bool,
    period: Duration,
    user_samples: u64,
    memory_samples: u64,
}

impl Sampler {
    pub fn open(
        session: &mut Session,
        clock: &mut Clock,
        line_size: u32,
        uses_watchpoints: bool,
    ) -> Result<Self> {
        let period = clock.options.period;
        let mut accesses = Accumulator::for_live_run(line_size);
        accesses.set_overlap_window((period * OVERLAP_PERIODS).max(Duration::from_millis(1)));
        let is_watched = uses_watchpoints && !matches!(session.target.scope, Scope::System);
        let watchpoints = is_watched.then(|| Watchpoints::new(session, line_size)).transpose()?;
        Ok(Self {
            samples: clock.subscribe(),
            architecture: clock.architecture,
            locator: Locator::new(clock.architecture),
            accesses,
            turns: Turns::new(period.as_nanos() as u64),
            watchpoints,
            deferred_stride: None,
            is_stopped: false,
            period,
            user_samples: 0,
            memory_samples: 0,
        })
    }

    /// Has the clock copy no stacks until a line is contended, if nothing else needs them.
    pub fn defer_stacks(&mut self, session: &Session, clock: &Clock) {
        self.deferred_stride = Some(clock.options.stack_stride);
        set_stack_stride(session, 0);
    }

    fn add(&mut self, ClockSample { registers, context }: &ClockSample, session: &mut Session) {
        let (is_hit, mut is_read) = (registers.watched != 0, false);
        if !is_hit {
            self.turns.add(registers.pid, registers.tid, registers.time);
        }
        if is_kernel(self.architecture.instruction_pointer(&registers.registers)) {
            return;
        }
        self.user_samples += u64::from(!is_hit);
        // A watchpoint follows its thread to any CPU.
        let cpus = session.target.spec.cpus.as_ref();
        let is_wanted = cpus.is_none_or(|cpus| cpus.contains(&(registers.cpu as u32)));
        let located = is_wanted.then(|| self.locator.accesses(registers, &mut session.processes));
        let mut last_line = None;
        for found in located.into_iter().flatten() {
            let access = &found.access;
            let tripped_watchpoint = is_hit && found.is_sure;
            is_read |= tripped_watchpoint && !access.writes;
            self.memory_samples += u64::from(found.is_sure && access.evidence == Evidence::Clock);
            // No one can write to private, read-only memory.
            if !found.data.writable && found.data.shared.is_none() {
                continue;
            }
            let line = LineId::of(access.memory, access.address, self.accesses.line_size);
            if let Some(watchpoints) = &mut self.watchpoints {
                watchpoints.candidates.note(line, &found, tripped_watchpoint);
            }
            if found.is_sure
                && let Some(cell) = self.accesses.add(access, &mut session.processes)
            {
                cell.is_locked |= found.is_atomic;
                cell.spin = cell.spin.or(found.spin);
                cell.spin_samples = cell.spin_samples.saturating_add(found.is_waiting.into());
                let is_new = last_line.replace(line) != Some(line);
                let is_near = is_new && !is_hit && access.evidence == Evidence::Sighting;
                cell.near_samples = cell.near_samples.saturating_add(is_near.into());
                context.iter().for_each(|context| cell.add_stack(&context.stack));
            }
        }
        if let Some(watchpoints) = self.watchpoints.as_mut().filter(|_| is_hit) {
            watchpoints.note_hit(registers, is_read);
        }
    }

    pub fn finish(
        mut self,
        session: &Session,
        header: &mut Header,
    ) -> (Accumulator, Coverage, Timing) {
        let coverage = Coverage {
            kernel_samples: clock::kernel_samples(session),
            memory_samples: self.memory_samples,
            watchpoint_hits: self.watchpoints.as_ref().and_then(Watchpoints::total_hits),
            watched_switches: self.watchpoints.as_ref().map(|it| it.switches),
            slowed_samples: self.watchpoints.as_ref().map(|it| it.slowed_samples),
        };
        self.accesses.samples = self.user_samples + coverage.kernel_samples;
        header.lose("unreadable_code", self.locator.unreadable);
        if let Some(warning) = self.watchpoints.and_then(|watchpoints| watchpoints.warning()) {
            header.warn(warning);
        }
        let period_ns = self.period.as_nanos() as f64;
        let access_ns = self.locator.rounds.access_ns(period_ns);
        (
            self.accesses,
            coverage,
            Timing { period_ns, atomic_ns: timing::time_an_atomic(), access_ns, turns: self.turns },
        )
    }
}

fn set_stack_stride(session: &Session, stride: u64) {
    let cpus = session.probes.iter().flat_map(|probes| &*probes.cpus);
    cpus.for_each(|cpu| cpu.stack_stride.set(stride));
}

impl Source for Sampler {
    fn due(&self) -> Due<'_> {
        match &self.watchpoints {
            Some(watchpoints) => Box::pin(watchpoints.timer.expired()),
            None => Box::pin(std::future::pending()),
        }
    }

    fn drain(&mut self, session: &mut Session) {
        while let Ok(batch) = self.samples.try_recv() {
            batch.iter().for_each(|sample| self.add(sample, session));
        }
        if let Some(stride) = self.deferred_stride.take_if(|_| self.accesses.has_contention) {
            set_stack_stride(session, stride);
        }
        let Some(watchpoints) = &mut self.watchpoints else { return };
        if self.is_stopped {
            watchpoints.disarm(&mut self.accesses);
        } else {
            watchpoints.note_strings(clock::string_samples(session), self.period);
            let samples = self.user_samples + clock::kernel_samples(session);
            watchpoints.move_on(self.period.mul_f64(samples as f64), &mut self.accesses, session);
        }
    }

    fn stop(&mut self, _: &mut Session) {
        self.is_stopped = true;
    }
}
