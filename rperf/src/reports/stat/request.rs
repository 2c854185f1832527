//! What to count, and which events that comes to.

use std::time::Duration;

use anyhow::Result;

use crate::exit::bail_usage;
use crate::kernel::pmu::Pmus;
use crate::schema::counter::Aggregation;
use crate::sources::counters::catalog::Catalog;
use crate::sources::counters::event::Group;
use crate::targets::{Scope, Target, TargetSpec};

const DEFAULT: &str = "context-switches,cpu-migrations,page-faults,cycles,\
    stalled-cycles-frontend,stalled-cycles-backend,instructions,branches,branch-misses";
/// What each further `-d` adds.
const DETAILS: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses,cache-references,cache-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];

pub struct Request {
    pub target: TargetSpec,
    /// Lists in the syntax of `-e`. `None` asks for the default events.
    pub events: Option<Vec<String>>,
    pub detail: usize,
    /// `u` or `k`, for each event that does not say.
    pub privilege: Option<char>,
    /// Counts each event in each cgroup, and not the nth event in the nth cgroup.
    pub in_each_cgroup: bool,
    pub inherit: bool,
    pub per: Option<Aggregation>,
    pub runs: u32,
    pub interval: Option<Duration>,
    pub most_intervals: Option<u64>,
}

impl Request {
    pub(super) fn groups(&self, target: &Target) -> Result<Vec<Group>> {
        let is_on_cpus = matches!(target.scope, Scope::System | Scope::Cgroups(_));
        self.check_parts(target, is_on_cpus)?;
        let clock = match is_on_cpus && self.per != Some(Aggregation::Thread) {
            true => "cpu-clock",
            false => "task-clock",
        };
        let lists = match &self.events {
            Some(lists) => lists.iter().map(String::as_str).collect(),
            None => vec![clock, DEFAULT],
        };
        let mut catalog = Catalog::new(Pmus::system());
        let mut groups = Vec::new();
        for list in lists.into_iter().chain(DETAILS.into_iter().take(self.detail)) {
            groups.extend(catalog.groups(list)?);
        }

        let cgroups = self.target.cgroups.len();
        let pairs_up = cgroups > 1 && self.events.is_some() && !self.in_each_cgroup;
        if pairs_up && cgroups != catalog.written {
            bail_usage!(
                "as in perf, -G takes one cgroup, or one for each of the {} events; to count every \
                 event in each cgroup, use --for-each-cgroup",
                catalog.written
            );
        }
        for event in groups.iter_mut().flatten().filter(|event| !event.is_time()) {
            event.cgroup = pairs_up.then_some(event.written);
            if let Some(privilege) = self.privilege.filter(|_| !event.modifiers.names_a_privilege())
            {
                event.limit_to(privilege);
            }
        }
        Ok(groups)
    }

    fn check_parts(&self, target: &Target, is_on_cpus: bool) -> Result<()> {
        match (self.per, &target.scope) {
            (Some(Aggregation::Thread), Scope::Command(_) | Scope::Cgroups(_)) => {
                bail_usage!("--per-thread needs threads that exist already; use -p, -t or -a")
            }
            (Some(Aggregation::Thread), Scope::System) if self.target.cpus.is_some() => {
                bail_usage!("--per-thread with -C needs -p or -t")
            }
            (None | Some(Aggregation::Thread), _) => Ok(()),
            (Some(kind), _) if !is_on_cpus && self.target.cpus.is_none() => {
                bail_usage!("a count for each {kind} needs CPUs to count on; add -a or -C")
            }
            _ => Ok(()),
        }
    }
}
