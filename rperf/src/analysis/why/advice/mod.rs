//! What to do about a cause. Each rule applies only where its evidence is there, and the first that
//! does gives the advice. No advice is better than a template.

mod locks;
mod threads;
mod waits;
mod waste;

use super::Context;
use super::ledger::{Account, total};
use super::rows::Row;
use crate::reports::why::report::{Cause, Kind, PAUSES, SLOWER_CPU, STOPPED, UNSEEN};
use crate::reports::why::sites::{by_function, own_function};
use crate::schema::Site;
use crate::trace::{Origin, SiteId};

pub struct Case<'a> {
    pub context: &'a Context<'a>,
    pub row: &'a Row,
    /// A replay shows that the job would end sooner had this step begun first.
    pub is_started_late: bool,
}

struct Advice {
    fix: String,
    /// What the rule saw, beyond the cause's own evidence.
    evidence: Option<String>,
}

type Rule = fn(&Case, &Cause) -> Option<Advice>;

const RULES: [Rule; 25] = [
    outside_the_program,
    waits::nagle,
    waits::pinned_carrier,
    waits::full_executor,
    waits::blocked_event_loop,
    waits::durable_writes,
    waits::slow_reader,
    waits::awaited_replies,
    waits::fixed_sleep,
    waste::collector,
    waste::spinning_pool,
    waste::costly_fork,
    waste::mapping_churn,
    waste::thundering_herd,
    waste::tiny_hand_offs,
    locks::runtime_lock,
    locks::sleeping_holder,
    locks::lock_inside_library,
    locks::small_pool,
    locks::long_critical_section,
    threads::idle_workers,
    threads::late_step,
    threads::slow_program,
    threads::running_code,
    threads::too_few_threads,
];

pub fn advise(case: &Case, cause: &mut Cause) {
    if let Some(Advice { fix, evidence }) = RULES.iter().find_map(|rule| rule(case, cause)) {
        cause.fix = fix;
        cause.evidence.extend(evidence);
    }
}

fn say(fix: impl Into<String>) -> Option<Advice> {
    Some(Advice { fix: fix.into(), evidence: None })
}

fn because(evidence: String, fix: String) -> Option<Advice> {
    Some(Advice { fix, evidence: Some(evidence) })
}

fn when(holds: bool) -> Option<()> {
    holds.then_some(())
}

/// The program's function with the most blame, or else that in which most was waited.
fn function(cause: &Cause) -> Option<&str> {
    let blames = if cause.culprits.is_empty() { &cause.waiters } else { &cause.culprits };
    own_function(by_function(blames).first()?.site)
}

impl Case<'_> {
    /// The share of the row whose culprit is at such a site.
    fn share_at(&self, holds: impl Fn(SiteId) -> bool) -> f64 {
        let known = || self.row.charges.iter().filter(|it| it.culprit_site().is_some());
        total(known().filter(|it| it.culprit_site().is_some_and(&holds))) / total(known()).max(1.0)
    }

    fn culprit_sites(&self) -> impl Iterator<Item = (&Site, f64)> {
        let sites = self.row.charges.iter().filter_map(|it| Some((it.culprit_site()?, it.ns)));
        sites.map(|(site, ns)| (&self.context.trace.sites[site].site, ns))
    }

    /// Whether the user can edit a function of this name.
    fn is_own(&self, name: &str) -> bool {
        let trace = self.context.trace;
        let id = trace.functions.iter().position(|it| it == name);
        let has_line = |id| {
            trace.sites.iter().flat_map(|it| &it.path).any(|it| it.function == id && it.line != 0)
        };
        id.is_some_and(|id| trace.origin(id) == Origin::Own && has_line(id))
    }
}

fn outside_the_program(case: &Case, cause: &Cause) -> Option<Advice> {
    say(match cause.kind {
        Kind::FalseSharing | Kind::TrueSharing => match case.row.account {
            Account::SharedLine(index) => &case.context.trace.shared_lines[index].fix,
            _ => "",
        },
        Kind::Quota => {
            "Raise the cgroup's CPU limit, or run no more busy threads than it pays for."
        }
        Kind::Affinity => {
            "Let its threads use all of their CPUs: find the call of sched_setaffinity, or the setting such as taskset or OMP_PROC_BIND, that binds them. New threads inherit it."
        }
        Kind::Deadlock => {
            "Take these locks in the same order everywhere; `rperf lock` shows who holds each."
        }
        Kind::OtherProcesses if cause.name == SLOWER_CPU => {
            "Use cores of one kind whose sibling threads are free, or give slower cores less of the work."
        }
        Kind::OtherProcesses => "Give the target CPUs of its own, or move the other processes.",
        Kind::Steal => "Use a virtual machine with dedicated cores.",
        Kind::NoDemand => "Measure again under more load to find its limit.",
        Kind::Unexplained if cause.name == STOPPED => {
            "Continue or thaw the target, and measure again."
        }
        Kind::Unexplained if cause.name == UNSEEN => {
            "They may wait for a timer or in a queue inside the program; its runtime's own instrument can tell."
        }
        Kind::Unexplained => "Measure for longer, and read the warnings for what was not seen.",
        Kind::Serial if cause.name == PAUSES => "",
        _ => return None,
    })
}
