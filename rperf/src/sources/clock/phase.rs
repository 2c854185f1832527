//! Makes the CPUs tick at the same moment, so that their samples show what ran beside what.
//!
//! A timer keeps the phase that it was started in. Started one after another, the CPUs of a large
//! machine would be spread over the whole period, which is longer than most critical sections.

use std::io;
use std::thread::sleep;
use std::time::Duration;

use crate::kernel::{self, perf_event::PerfEvent};

/// Every timer is to start within this long from the beginning of a period.
const TOLERANCE_NS: u64 = 30_000;
/// How early to begin trying, since a sleep ends late and an idle CPU is slow to answer.
const LEAD_NS: u64 = 200_000;
/// A CPU that is always slow to answer is left as it is after this many periods.
const MOST_PERIODS_EACH: u64 = 4;
const MOST_PERIODS: u64 = 250;
const TIMED_TICKS: u32 = 3;

trait Timers {
    fn now(&self) -> u64;
    fn sleep(&mut self, ns: u64);
    fn restart(&mut self, index: usize) -> io::Result<()>;
}

struct Events<'a>(&'a [PerfEvent], Duration);

impl Timers for Events<'_> {
    fn now(&self) -> u64 {
        kernel::now()
    }

    fn sleep(&mut self, ns: u64) {
        sleep(Duration::from_nanos(ns));
    }

    fn restart(&mut self, index: usize) -> io::Result<()> {
        self.0[index].restart(self.1.as_nanos() as u64)
    }
}

/// The events must be enabled.
pub fn align(events: &[PerfEvent], period: Duration) -> io::Result<()> {
    restart_in_step(&mut Events(events, period), events.len(), period.as_nanos() as u64)
}

/// What a tick's interrupt takes from a running thread, apart from the probe: the gap that it leaves
/// in a loop that reads the time. The ticks must be in step. Zero if this CPU has none.
pub fn time_interrupt(period: Duration) -> u64 {
    let period = period.as_nanos() as u64;
    let longest_gap = |_| {
        let tick = (kernel::now() + LEAD_NS).next_multiple_of(period);
        let (mut last, mut longest) = (kernel::now(), 0);
        while last < tick + LEAD_NS {
            let now = kernel::now();
            if now + TOLERANCE_NS > tick {
                longest = longest.max(now - last);
            }
            last = now;
        }
        longest
    };
    // A longer one was a preemption.
    (0..TIMED_TICKS).map(longest_gap).filter(|gap| *gap < LEAD_NS).min().unwrap_or(0)
}

fn restart_in_step(timers: &mut impl Timers, count: usize, period: u64) -> io::Result<()> {
    // A timer fires a little late, so it is started just before a multiple of the period.
    let phase = |time: u64| (time + TOLERANCE_NS) % period;
    let end = timers.now() + MOST_PERIODS * period;
    for index in 0..count {
        let deadline = end.min(timers.now() + MOST_PERIODS_EACH * period);
        while timers.now() < deadline {
            let now = phase(timers.now());
            if now > TOLERANCE_NS && now + LEAD_NS < period {
                timers.sleep(period - LEAD_NS - now);
            }
            let before = timers.now();
            timers.restart(index)?;
            if phase(before) + (timers.now() - before) <= TOLERANCE_NS {
                break;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PERIOD: u64 = 1 << 21;

    struct Simulated {
        now: u64,
        call_ns: u64,
        started: Vec<Option<u64>>,
    }

    impl Timers for Simulated {
        fn now(&self) -> u64 {
            self.now
        }

        fn sleep(&mut self, ns: u64) {
            self.now += ns + 60_000;
        }

        /// An idle CPU takes long over its first call.
        fn restart(&mut self, index: usize) -> io::Result<()> {
            let is_idle = index.is_multiple_of(16) && self.started[index].is_none();
            self.now += if is_idle { 120_000 } else { self.call_ns };
            self.started[index] = Some(self.now);
            Ok(())
        }
    }

    fn aligned(now: u64, call_ns: u64, cpus: usize) -> Simulated {
        let mut timers = Simulated { now, call_ns, started: vec![None; cpus] };
        restart_in_step(&mut timers, cpus, PERIOD).unwrap();
        timers
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(64))]

        #[test]
        fn all_cpus_tick_together(now in 0..1u64 << 50, call_ns in 1000..6000u64, cpus in 2..=512usize) {
            let timers = aligned(now, call_ns, cpus);
            let phases = Vec::from_iter(timers.started.iter().map(|it| (it.unwrap() + TOLERANCE_NS) % PERIOD));
            prop_assert!(phases.iter().max().unwrap() - phases.iter().min().unwrap() <= TOLERANCE_NS);
        }
    }

    #[test]
    fn cpus_that_are_always_slow_delay_the_start_only_so_long() {
        assert!(aligned(0, 500_000, 512).now < (MOST_PERIODS + 2) * PERIOD);
    }
}
