//! The software engine, which needs no PMU.
//!
//! The CPU clock samples registers, and the code at each sample gives the addresses in use. On a
//! named target, watchpoints visit the hottest lines to find the users that sampling misses.

mod candidates;
mod locator;
mod threads;
mod watchpoint;
mod watchpoints;

use std::time::Duration;

use anyhow::Result;
use rperf_common::clock::RegisterSample;
use serde::{Deserialize, Serialize};

use self::candidates::Candidates;
use self::locator::Locator;
use self::watchpoint::Program;
use self::watchpoints::Watchpoints;
use super::access::{Evidence, LineId};
use super::accumulator::Accumulator;
use crate::decode::Architecture;
use crate::process::is_kernel;
use crate::recorder::{Due, Session, Source};
use crate::report::Header;
use crate::sources::clock::{self, Clock, Subscription};
use crate::target::Scope;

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
}

pub struct Sampler {
    samples: Subscription,
    architecture: Architecture,
    locator: Locator,
    accesses: Accumulator,
    candidates: Candidates,
    watchpoints: Option<(Watchpoints, Program)>,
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
        let watchpoints = match &session.target.scope {
            Scope::System => None,
            _ if uses_watchpoints => Some((Watchpoints::new(), Program::load(session.probes()?)?)),
            _ => None,
        };
        Ok(Self {
            samples: clock.subscribe(),
            architecture: clock.architecture,
            locator: Locator::new(clock.architecture),
            accesses,
            candidates: Candidates::new(line_size),
            watchpoints,
            is_stopped: false,
            period,
            user_samples: 0,
            memory_samples: 0,
        })
    }

    fn add(&mut self, sample: &RegisterSample, session: &mut Session) {
        if is_kernel(self.architecture.instruction_pointer(&sample.registers)) {
            return;
        } else if sample.watched == 0 {
            self.user_samples += 1;
        } else if let Some((watchpoints, _)) = &mut self.watchpoints {
            watchpoints.hits += 1;
        }
        // A watchpoint follows its thread to any CPU.
        let cpus = session.target.spec.cpus.as_ref();
        if cpus.is_some_and(|cpus| !cpus.contains(&(sample.cpu as u32))) {
            return;
        }
        for found in self.locator.accesses(sample, &mut session.processes) {
            let access = &found.access;
            self.memory_samples += u64::from(found.is_sure && access.evidence == Evidence::Clock);
            // No one can write to private, read-only memory.
            if !found.data.writable && found.data.shared.is_none() {
                continue;
            }
            if self.watchpoints.is_some() {
                let line = LineId::of(access.memory, access.address, self.accesses.line_size);
                self.candidates.note(line, &found, sample.watched != 0);
            }
            if found.is_sure {
                self.accesses.add(access, &mut session.processes);
            }
        }
    }

    pub fn finish(mut self, session: &Session, header: &mut Header) -> (Accumulator, Coverage) {
        let watchpoints = self.watchpoints.map(|(watchpoints, _)| watchpoints);
        let coverage = Coverage {
            kernel_samples: clock::kernel_samples(session),
            memory_samples: self.memory_samples,
            watchpoint_hits: watchpoints.as_ref().and_then(Watchpoints::total_hits),
        };
        self.accesses.samples = self.user_samples + coverage.kernel_samples;
        header.lose("unreadable_code", self.locator.unreadable);
        if let Some(warning) = watchpoints.and_then(|watchpoints| watchpoints.warning()) {
            header.warn(warning);
        }
        (self.accesses, coverage)
    }
}

impl Source for Sampler {
    fn due(&self) -> Due<'_> {
        match &self.watchpoints {
            Some((watchpoints, _)) => Box::pin(tokio::time::sleep_until(watchpoints.due().into())),
            None => Box::pin(std::future::pending()),
        }
    }

    fn drain(&mut self, session: &mut Session) {
        while let Ok(batch) = self.samples.try_recv() {
            batch.iter().for_each(|sample| self.add(&sample.registers, session));
        }
        if let Some((watchpoints, program)) = self.watchpoints.as_mut().filter(|_| !self.is_stopped)
        {
            let samples = self.user_samples + clock::kernel_samples(session);
            let busy = self.period.mul_f64(samples as f64);
            let choose = || self.candidates.next(|line| self.accesses.bounces(line));
            watchpoints.move_on(
                choose,
                busy,
                &session.target.scope,
                &mut session.processes,
                program,
            );
        }
    }

    fn stop(&mut self, _: &mut Session) {
        self.is_stopped = true;
        self.watchpoints.iter_mut().for_each(|(watchpoints, _)| watchpoints.disarm());
    }
}
