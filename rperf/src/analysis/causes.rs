//! Turns accounts into causes: one row for each root, named after its lock or its code.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::culprits::{self, Weighted};
use super::delays::Delays;
use super::grid::Grid;
use super::ledger::{Account, Charges, Culprit, Ledger};
use super::peers::coverage;
use super::roots::Roots;
use crate::process::comm::thread_name;
use crate::reports::why::report::{Blame, Cause, Kind, Loss, SLOWER_CPU, STOPPED};
use crate::trace::{FunctionId, Primitive, ResourceId, Trace};

/// A phase with less than this share of its kind gets no row of its own.
const LEAST_PHASE: f64 = 0.15;
/// A row is named after the innermost function that has this share of its culprits.
const NAMING_SHARE: f64 = 0.6;
const MOST_NAMED_PROCESSES: usize = 3;
const MOST_SITES: usize = 200;

/// A cause whose figures are still charges.
pub struct Row {
    pub cause: Cause,
    pub charges: Charges,
}

struct Rows<'a> {
    roots: &'a Roots<'a>,
    trace: &'a Trace,
    grid: Grid,
    /// With the name of the row that each is charged to.
    delays: [(String, Delays); 2],
    /// The name is empty until the culprits of all accounts are known.
    rows: BTreeMap<(Kind, String), Row>,
}

pub fn rows<'a>(roots: &'a Roots<'a>, (grid, width): (Grid, usize), ledger: &Ledger) -> Vec<Row> {
    let trace = roots.waits.trace;
    let others = other_processes(trace, ledger);
    let delays = [
        (others.clone(), Delays::by_preemption(&ledger.displaced, width)),
        (SLOWER_CPU.into(), Delays::by_cpu_speed(&roots.waits, width)),
    ];
    let mut rows = Rows { roots, trace, grid, delays, rows: BTreeMap::new() };
    for (account, charges) in ledger.accounts.iter().filter(|(_, charges)| charges.total() >= 1.0) {
        let name_of = |id: ResourceId| trace.resources[id].name.clone();
        let (kind, name) = match *account {
            Account::Turn(id) => (Kind::Lock, name_of(id)),
            Account::Output(id) => {
                rows.divide(Some(id), charges);
                continue;
            }
            Account::Phase => {
                rows.divide(None, charges);
                continue;
            }
            Account::Pause(id) => (Kind::Serial, name_of(id)),
            Account::Io(id) => (Kind::Io, name_of(id)),
            Account::Sleep(id) => (Kind::Sleep, name_of(id)),
            Account::Quota(index) => {
                let quota = &trace.machine.throttlings[index];
                (Kind::Quota, format!("{} ({:.0}% of a CPU)", quota.cgroup, quota.cpus * 100.0))
            }
            Account::SharedLine(index) => {
                let line = &roots.waits.trace.shared_lines[index];
                rows.row(line.kind, &line.name).cause.fix = line.fix.clone();
                (line.kind, line.name.clone())
            }
            Account::OtherProcess(_) | Account::Interrupts => {
                (Kind::OtherProcesses, others.clone())
            }
            Account::Scheduling => (Kind::Scheduling, "scheduling".into()),
            Account::Shootdown => (Kind::Kernel, "TLB shootdowns".into()),
            Account::Steal => (Kind::Steal, "the hypervisor".into()),
            Account::TooFewThreads => (Kind::TooFewThreads, TOO_FEW_THREADS.into()),
            Account::NoDemand => (Kind::NoDemand, "waiting for requests".into()),
            Account::Stopped => (Kind::Unexplained, STOPPED.into()),
            Account::Unexplained => (Kind::Unexplained, "waits of unknown cause".into()),
        };
        rows.add_whole(*account, (kind, &name), charges);
    }
    let named = |row: Row| if row.cause.name.is_empty() { phases(trace, row) } else { vec![row] };
    rows.rows.into_values().flat_map(named).collect()
}

const TOO_FEW_THREADS: &str = "too few threads";

impl Rows<'_> {
    fn row(&mut self, kind: Kind, name: &str) -> &mut Row {
        let new = || Row { cause: Cause::new(kind, name), charges: Charges::default() };
        self.rows.entry((kind, name.into())).or_insert_with(new)
    }

    fn add_whole(&mut self, account: Account, (kind, name): (Kind, &str), charges: &Charges) {
        let (roots, grid, trace) = (self.roots, self.grid, self.trace);
        let row = self.row(kind, name);
        row.charges.add_share(charges, 1.0);
        charges.culprits.iter().for_each(|(culprit, ns)| row.charges.add_culprit(*culprit, *ns));
        let rest = charges.total() - charges.culprits.values().sum::<f64>();
        let running = match account {
            Account::Turn(id) => {
                row.cause.primitive = Some(trace.resources[id].type_name.clone());
                culprits::of_resource(roots, grid, id, charges)
            }
            Account::TooFewThreads | Account::Pause(_) => culprits::of_phase(roots, grid, charges),
            // Of a chain's sleepers, the last one is the culprit.
            Account::Io(id) | Account::Sleep(id) => return blame_sleepers(roots, id, rest, row),
            _ => Vec::new(),
        };
        for (index, share) in running {
            row.charges.add_culprit((trace.samples[index].site, None), share * rest);
        }
    }

    /// Divides an account among the kinds of cause that its culprits make.
    fn divide(&mut self, resource: Option<ResourceId>, charges: &Charges) {
        let (roots, trace) = (self.roots, self.trace);
        let mut culprits = match resource {
            Some(id) => culprits::of_resource(roots, self.grid, id, charges),
            None => culprits::of_phase(roots, self.grid, charges),
        };
        let resource_name = resource.map_or("one thread", |id| &trace.resources[id].name);
        if culprits.is_empty() {
            let kind = match resource.map(|id| trace.resources[id].primitive) {
                None => Kind::Serial,
                Some(Primitive::Barrier) => Kind::Imbalance,
                _ if charges.of(Loss::Spinning) > charges.of(Loss::Idle) => Kind::Spin,
                _ => Kind::Producer,
            };
            return self.row(kind, resource_name).charges.add_share(charges, 1.0);
        }
        let locks = self.locks_by_holder();
        let mut parts = BTreeMap::<(Kind, &str), Weighted>::new();
        let kinds = culprits::kinds(roots, resource, &culprits);
        let excused = self.delays.each_mut().map(|(name, delays)| {
            (name.clone(), delays.excuse(trace, (&mut culprits, &kinds), charges.total()))
        });
        for (name, excused) in excused.iter().filter(|(_, excused)| !excused.is_empty()) {
            parts.entry((Kind::OtherProcesses, name)).or_default().extend(excused);
        }
        for (culprit, kind) in culprits.iter().zip(kinds).filter(|((_, share), _)| *share > 0.0) {
            let function = trace.path(&trace.samples[culprit.0]).first().map(|it| it.function);
            // An unfair lock lets some finish early, and the last would have had to queue anyway.
            let lock = function.and_then(|it| locks.get(&it)).filter(|_| resource.is_none());
            let key = match (kind, lock) {
                (_, Some(lock)) => (Kind::Lock, lock.as_str()),
                (Kind::Spin, _) => (kind, resource_name),
                (Kind::TooFewThreads, _) => (kind, TOO_FEW_THREADS),
                _ => (kind, ""),
            };
            parts.entry(key).or_default().push(*culprit);
        }
        for ((kind, name), culprits) in parts {
            let row = &mut self.row(kind, name).charges;
            row.add_share(charges, culprits.iter().map(|(_, share)| share).sum());
            for (index, share) in
                culprits.into_iter().filter(|_| !matches!(kind, Kind::Spin | Kind::OtherProcesses))
            {
                row.add_culprit((trace.samples[index].site, None), share * charges.total());
            }
        }
    }

    /// The functions that much of a lock's cost is blamed on, and that mostly run while it is awaited.
    fn locks_by_holder(&self) -> FxHashMap<FunctionId, String> {
        let trace = self.trace;
        let leaf = |site: usize| trace.sites[site].path.first().map(|call| call.function);
        let mut samples = FxHashMap::<_, f64>::default();
        self.roots
            .waits
            .work()
            .for_each(|(_, it)| *samples.entry(leaf(it.site)).or_default() += 1.0);
        let mut locks = FxHashMap::default();
        for row in self.rows.values().filter(|row| row.cause.kind == Kind::Lock) {
            let mut blames = FxHashMap::<_, f64>::default();
            row.charges
                .culprits
                .iter()
                .for_each(|((site, _), ns)| *blames.entry(leaf(*site)).or_default() += ns);
            for (function, ns) in blames {
                let own_ns = samples.get(&function).unwrap_or(&0.0) * trace.sample_ns as f64;
                if let Some(function) =
                    function.filter(|_| 10.0 * ns > row.charges.total() && 4.0 * ns > own_ns)
                {
                    locks.insert(function, row.cause.name.clone());
                }
            }
        }
        locks
    }
}

fn blame_sleepers(roots: &Roots, resource: ResourceId, ns: f64, row: &mut Row) {
    let sleeps = roots.waits.all.iter().filter_map(|wait| {
        let point = wait.point.filter(|point| point.resource == resource)?;
        roots.claims_a_core(wait).then_some((point.site, (wait.woken - wait.start) as f64))
    });
    let all: f64 = sleeps.clone().map(|(_, length)| length).sum();
    sleeps.for_each(|(site, length)| {
        row.charges.add_culprit((site, None), ns * length / all.max(1.0))
    });
}

/// The names of the processes that took the most.
fn other_processes(trace: &Trace, ledger: &Ledger) -> String {
    let mut taken = BTreeMap::<String, f64>::new();
    let threads = &trace.schedule.threads;
    let any_thread = FxHashMap::from_iter(threads.values().map(|thread| (thread.pid, thread)));
    for (account, charges) in &ledger.accounts {
        let name = match account {
            Account::Interrupts => "interrupts".into(),
            Account::OtherProcess(pid) if *pid == trace.machine.own_pid => "rperf".into(),
            Account::OtherProcess(pid) => match threads.get(pid).or(any_thread.get(pid).copied()) {
                Some(thread) if *pid != 0 => thread_name(thread.comm),
                _ => "outside this pid namespace".into(),
            },
            _ => continue,
        };
        *taken.entry(name).or_default() += charges.total();
    }
    let mut taken = Vec::from_iter(taken);
    taken.sort_by(|a, b| b.1.total_cmp(&a.1));
    let least = taken.first().map_or(0.0, |(_, ns)| ns / 10.0);
    let named = taken.iter().take(MOST_NAMED_PROCESSES).filter(|(_, ns)| *ns >= least);
    Vec::from_iter(named.map(|(name, _)| name.as_str())).join(", ")
}

/// Splits a row into the jobs that its culprits are part of, and names each after its code.
fn phases(trace: &Trace, row: Row) -> Vec<Row> {
    // All serial phases start from `main`, so the next function tells them apart.
    let depth = if row.cause.kind == Kind::Serial { 2 } else { 1 };
    let job_of = |(site, _): &Culprit| {
        Vec::from_iter(trace.sites[*site].path.iter().rev().take(depth).map(|call| call.function))
    };
    let mut jobs = BTreeMap::<_, f64>::new();
    row.charges
        .culprits
        .iter()
        .for_each(|(culprit, ns)| *jobs.entry(job_of(culprit)).or_default() += ns);
    let all: f64 = jobs.values().sum();
    let largest = jobs.iter().max_by(|a, b| a.1.total_cmp(b.1)).map(|(job, _)| job.clone());
    let mut phases = BTreeMap::<_, Charges>::new();
    for (culprit, ns) in &row.charges.culprits {
        let job = Some(job_of(culprit)).filter(|job| jobs[job] >= LEAST_PHASE * all);
        phases.entry(job.or(largest.clone())).or_default().add_culprit(*culprit, *ns);
    }
    let mut names = FxHashSet::default();
    let phase = |mut charges: Charges| {
        let own: f64 = charges.culprits.values().sum();
        charges.add_share(&row.charges, own / all);
        let paths =
            charges.culprits.iter().map(|((site, _), ns)| (&trace.sites[*site].path[..], *ns));
        let functions = coverage(paths);
        let most = functions.iter().map(|(_, ns)| *ns).fold(0.0, f64::max);
        let mut covering = functions.iter().filter(|(_, ns)| *ns >= (NAMING_SHARE * own).min(most));
        let function = covering.find(|(function, _)| names.insert(*function));
        let name = function.map_or("unknown code", |(function, _)| &trace.functions[*function]);
        Row { cause: Cause::new(row.cause.kind, name), charges }
    };
    phases.into_values().map(phase).collect()
}

impl Row {
    pub fn into_cause(self, trace: &Trace) -> Cause {
        let blames = |sites: &mut dyn Iterator<Item = (Culprit, f64)>| {
            let mut sites = Vec::from_iter(sites.filter(|(_, ns)| *ns >= 1.0));
            sites.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
            let blame = |((site, resource), ns): (Culprit, f64)| Blame {
                site: trace.sites[site].site.clone(),
                core_ns: ns as u64,
                waits_for: resource.map(|id| match &trace.resources[id] {
                    timer if timer.primitive == Primitive::Timer => "a timer".into(),
                    other => other.name.clone(),
                }),
            };
            sites.into_iter().take(MOST_SITES).map(blame).collect()
        };
        let Charges { losses, waiters, culprits, .. } = self.charges;
        let parts_ns = BTreeMap::from_iter(losses.into_iter().map(|(loss, ns)| (loss, ns as u64)));
        Cause {
            core_ns: parts_ns.values().sum(),
            parts_ns,
            culprits: blames(&mut culprits.into_iter()),
            waiters: blames(&mut waiters.into_iter().map(|(site, ns)| ((site, None), ns))),
            ..self.cause
        }
    }
}
