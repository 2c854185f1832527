//! The software engine, which needs no PMU.
//!
//! The CPU clock samples registers, and the code at each sample gives the addresses in use. On a
//! named target, watchpoints visit the hottest lines to find the users that sampling misses.

mod candidates;
mod locator;
mod probe;
mod threads;
mod watchpoints;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rperf_common::c2c::{self, Sample};

use self::candidates::Candidates;
use self::locator::Locator;
use self::probe::Probe;
use self::watchpoints::Watchpoints;
use super::access::{Evidence, LineId};
use super::accumulator::Accumulator;
use crate::decode::Architecture;
use crate::kernel::id_list::IdList;
use crate::reports::c2c::capture::Capture;
use crate::reports::c2c::live::Request;
use crate::reports::c2c::report::{Coverage, Engine};
use crate::symbols::Symbols;
use crate::target::{Scope, Target};

/// A tick costs a virtual machine ten microseconds or more. The rate is just off a round number,
/// so that it does not keep step with the target's own timers.
const USUAL_FREQUENCY: u32 = 997;
/// Accesses that are this many sample periods apart, or fewer, count as simultaneous.
const OVERLAP_PERIODS: u32 = 4;
const LONGEST_NAP: Duration = Duration::from_millis(50);

pub struct Sampler {
    probe: Probe,
    symbols: Symbols,
    locator: Locator,
    accesses: Accumulator,
    candidates: Candidates,
    watchpoints: Option<Watchpoints>,
    cpus: Option<IdList>,
    period: Duration,
    user_samples: u64,
    memory_samples: u64,
    batch: Vec<Sample>,
}

impl Sampler {
    pub fn open(target: &Target, request: &Request) -> Result<Self> {
        let architecture = Architecture::NATIVE
            .context("the software engine decodes only x86-64 and arm64; use --engine hardware")?;
        let period = Duration::from_secs(1) / request.frequency.unwrap_or(USUAL_FREQUENCY);
        let is_named = !matches!(target.scope, Scope::System);
        let probe = Probe::open(target, architecture, period)?;
        let mut accesses = Accumulator::for_live_run(request.line_size);
        accesses.set_overlap_window((period * OVERLAP_PERIODS).max(Duration::from_millis(1)));
        Ok(Self {
            probe,
            symbols: Symbols::watch(target)?,
            locator: Locator::new(architecture),
            accesses,
            candidates: Candidates::new(request.line_size),
            watchpoints: (is_named && request.uses_watchpoints)
                .then(|| Watchpoints::new(&target.scope)),
            cpus: target.spec.cpus.clone(),
            period,
            user_samples: 0,
            memory_samples: 0,
            batch: Vec::new(),
        })
    }

    /// Samples until the target ends. It must have been started.
    pub async fn run(mut self, target: &mut Target) -> Result<Capture> {
        self.probe.start(&target.scope)?;
        log::debug!("sampling has started, every {:?}", self.period);
        loop {
            let latest = Instant::now() + LONGEST_NAP;
            let wake = self.watchpoints.as_ref().map_or(latest, |it| it.due().min(latest));
            tokio::select! {
                biased;
                _ = target.ended() => break,
                () = tokio::time::sleep_until(wake.into()) => {}
                () = self.symbols.follow() => {}
            }
            self.drain();
            if let Some(watchpoints) = &mut self.watchpoints {
                let busy = self.period.mul_f64(self.user_samples as f64);
                let busy = busy + self.period.mul_f64(self.probe.count(c2c::KERNEL_SAMPLES) as f64);
                let choose = || self.candidates.next(|line| self.accesses.bounces(line));
                watchpoints.move_on(choose, busy, &target.scope, &mut self.symbols, &self.probe);
            }
        }
        self.probe.stop();
        self.watchpoints.iter_mut().for_each(Watchpoints::disarm);
        self.drain();
        Ok(self.finish(target))
    }

    fn drain(&mut self) {
        self.probe.take(&mut self.batch);
        for sample in &self.batch {
            if sample.watched == 0 {
                self.user_samples += 1;
            } else if let Some(watchpoints) = &mut self.watchpoints {
                watchpoints.hits += 1;
            }
            // A watchpoint follows its thread to any CPU.
            if self.cpus.as_ref().is_some_and(|cpus| !cpus.contains(&(sample.cpu as u32))) {
                continue;
            }
            for found in self.locator.accesses(sample, &mut self.symbols) {
                let access = &found.access;
                self.memory_samples +=
                    u64::from(found.is_sure && access.evidence == Evidence::Clock);
                // No one can write to private, read-only memory.
                if !found.data.writable && found.data.shared.is_none() {
                    continue;
                }
                if self.watchpoints.is_some() {
                    let line = LineId::of(access.memory, access.address, self.accesses.line_size);
                    self.candidates.note(line, &found, sample.watched != 0);
                }
                if found.is_sure {
                    self.accesses.add(access, &mut self.symbols);
                }
            }
        }
    }

    fn finish(self, target: &Target) -> Capture {
        let mut capture = Capture::live(Engine::Software, target, self.accesses, self.symbols);
        let kernel_samples = self.probe.count(c2c::KERNEL_SAMPLES);
        let coverage = Coverage {
            kernel_samples,
            memory_samples: self.memory_samples,
            watchpoint_hits: self.watchpoints.as_ref().and_then(Watchpoints::total_hits),
        };
        capture.coverage = Some((self.user_samples + kernel_samples, coverage));
        let header = &mut capture.header;
        header.lose("ring_buffer_full", self.probe.count(c2c::RING_FULL));
        header.lose("outside_pid_namespace", self.probe.count(c2c::OTHER_NAMESPACE));
        header.lose("unreadable_code", self.locator.unreadable);
        if let Some(warning) = self.watchpoints.and_then(|watchpoints| watchpoints.warning()) {
            header.warn(warning);
        }
        capture
    }
}
