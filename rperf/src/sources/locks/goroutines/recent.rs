//! The latest waiting that was seen, which stands for the time in which the uprobes are out.

use std::rc::Rc;

use super::queues::Lock;
use crate::sources::locks::totals::{Role, StackSample, Totals, Weight};

const MOST_FINDINGS: usize = 32_768;

/// Waiting that a stack suffered or caused.
pub struct Finding {
    pub lock: Rc<Lock>,
    pub role: Role,
    pub sample: StackSample,
}

#[derive(Default)]
pub struct Recent {
    pub since_ns: u64,
    findings: Vec<Finding>,
}

impl Recent {
    pub fn is_full(&self) -> bool {
        self.findings.len() >= MOST_FINDINGS
    }

    pub fn restart(&mut self, now_ns: u64) {
        self.findings.clear();
        self.since_ns = self.since_ns.max(now_ns);
    }

    /// Adds all of a finding to `totals`, and keeps the part of it that is recent.
    pub fn add(&mut self, mut finding: Finding, now_ns: u64, totals: &mut Totals) {
        finding.add_to(totals, &finding.sample);
        let Weight { waits, ns } = &mut finding.sample.weight;
        *ns = now_ns.saturating_sub(self.since_ns).saturating_mul(*waits).min(*ns);
        self.findings.push(finding);
    }

    /// Adds the findings, which took `window_ns`, as often as that fits into `pause_ns`.
    pub fn repeat(&self, window_ns: u64, pause_ns: u64, totals: &mut Totals) {
        // What is left over goes to the next finding of the same role.
        let mut left_over = [window_ns / 2; 2];
        for finding in &self.findings {
            let left_over = &mut left_over[finding.role as usize];
            let times = (*left_over + pause_ns) / window_ns;
            *left_over = (*left_over + pause_ns) % window_ns;
            let Weight { waits, ns } = finding.sample.weight;
            let weight = Weight { waits: waits * times, ns: ns * times };
            if times > 0 {
                finding.add_to(
                    totals,
                    &StackSample { weight, is_exact: false, ..finding.sample.clone() },
                );
            }
        }
    }
}

impl Finding {
    fn add_to(&self, totals: &mut Totals, sample: &StackSample) {
        match self.role {
            Role::Waiter => totals.add_sampled_wait(self.lock.identity, &self.lock.futex, sample),
            Role::Holder => totals.add_stack(self.lock.identity.id(), Role::Holder, sample),
        }
    }
}
