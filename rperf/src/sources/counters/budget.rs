//! Hardware counters that follow threads are saved and restored at each context switch. On a target
//! that switches often they are therefore paused for most of the time, and their counts are scaled.

use std::time::Duration;

/// In a virtual machine, where each write to a counter traps. Bare metal pays less.
const SWITCH_COST_NS: f64 = 10_000.0;
/// Of the target's CPU time.
const BUDGET_SHARE: f64 = 0.02;
/// A quiet time saves up no more than this.
const MOST_CREDIT_NS: f64 = 20e6;
/// A check reads two counters of each thread, so checks thin out while nothing changes.
const FIRST_CHECK: Duration = Duration::from_millis(10);
const RAREST_CHECK: Duration = Duration::from_millis(500);

/// What the target has done since the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub cpu_ns: u64,
    pub switches: u64,
}

pub struct SwitchBudget {
    pub is_paused: bool,
    pub next_check: Duration,
    credit_ns: f64,
    last: Activity,
}

impl Default for SwitchBudget {
    fn default() -> Self {
        let (next_check, last) = (FIRST_CHECK, Activity::default());
        Self { is_paused: false, next_check, credit_ns: MOST_CREDIT_NS, last }
    }
}

impl SwitchBudget {
    /// Returns whether `is_paused` has changed.
    pub fn update(&mut self, now: Activity) -> bool {
        let last = std::mem::replace(&mut self.last, now);
        let switches = if self.is_paused { 0 } else { now.switches.saturating_sub(last.switches) };
        let earned = now.cpu_ns.saturating_sub(last.cpu_ns) as f64 * BUDGET_SHARE;
        let balance = earned - switches as f64 * SWITCH_COST_NS;
        self.credit_ns = (self.credit_ns + balance).min(MOST_CREDIT_NS);
        let changes = self.is_paused != (self.credit_ns < 0.0);
        self.is_paused ^= changes;
        let is_steady = !changes && balance >= 0.0;
        self.next_check =
            if is_steady { (self.next_check * 2).min(RAREST_CHECK) } else { FIRST_CHECK };
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a minute in which the counters ran, on two busy CPUs.
    fn counted_share(switches_a_second: f64) -> f64 {
        let (mut budget, mut elapsed, mut counted) = (SwitchBudget::default(), 0.0, 0.0);
        while elapsed < 60.0 {
            let step = budget.next_check.as_secs_f64();
            elapsed += step;
            counted += if budget.is_paused { 0.0 } else { step };
            let switches = (elapsed * switches_a_second) as u64;
            budget.update(Activity { cpu_ns: (elapsed * 2e9) as u64, switches });
        }
        counted / elapsed
    }

    #[test]
    fn counting_goes_on_in_the_share_of_the_time_that_the_switches_allow() {
        assert_eq!(counted_share(3000.0), 1.0);
        for switches in [20_000.0, 300_000.0] {
            let cost = counted_share(switches) * switches * SWITCH_COST_NS / 2e9;
            assert!((0.01..0.022).contains(&cost), "{switches}: {cost}");
        }
    }
}
