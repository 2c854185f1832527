//! Turns charges into rows: one for each root, and one for many small causes of a kind.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Context;
use super::cpu_use::Use;
use super::delays::Delays;
use super::jobs::{self, Job, Judged};
use super::ledger::{Account, Charge, KernelCause, Source, largest, total};
use crate::analysis::rollup;
use crate::process::comm::thread_name;
use crate::reports::latency::report::NAGLE;
use crate::reports::why::report::{
    AWAITING_INPUT, COLLECTION, Kind, Loss, PAUSES, SLOWER_CPU, STOPPED, UNSEEN,
};
use crate::trace::{CpuState, FIRST_TASK, Primitive, ResourceId};

/// Rows with less than this share of their kind are one row, if there are several.
const SMALL: f64 = 0.3;
/// And if together they take this share of the cores.
const WORTH_A_ROW: f64 = 0.04;
const MOST_NAMED_PROCESSES: usize = 3;

pub struct Row {
    pub kind: Kind,
    pub name: String,
    /// Of its largest part, if it has several.
    pub account: Account,
    pub charges: Vec<Charge>,
    /// What gave it its kind.
    pub evidence: Vec<String>,
    /// The step of a job that it is named after.
    pub step: Option<u32>,
    /// Threads that could do this work got none.
    pub has_idle_equals: bool,
    /// The samples of useful work in its job.
    pub job_samples: usize,
    /// The names of the rows that it sums up, largest first.
    pub members: Vec<String>,
}

impl Row {
    fn new(kind: Kind, name: impl Into<String>, account: Account, charges: Vec<Charge>) -> Self {
        let (evidence, step, has_idle_equals, job_samples, members) = Default::default();
        Self {
            kind,
            name: name.into(),
            account,
            charges,
            evidence,
            step,
            has_idle_equals,
            job_samples,
            members,
        }
    }

    pub fn ns(&self) -> f64 {
        total(&self.charges)
    }

    /// The share of it that was lost in this way.
    pub fn share_of(&self, loss: Loss) -> f64 {
        total(self.charges.iter().filter(|it| it.loss == loss)) / self.ns()
    }
}

pub fn rows(context: &Context, charges: Vec<Charge>) -> Vec<Row> {
    let others = other_processes(context, &charges);
    let mut accounts = BTreeMap::<Account, Vec<Charge>>::new();
    charges.into_iter().for_each(|it| accounts.entry(it.root.account).or_default().push(it));
    let mut rows = running_code(context, &mut accounts, &others);
    for (account, charges) in accounts {
        let (kind, name) = kind_and_name(context, account, &charges, &others);
        rows.push(Row::new(kind, name, account, charges));
    }
    rows.retain(|row| row.ns() >= 1.0);
    rows.sort_by_cached_key(|row| std::cmp::Reverse(row.ns() as u64));
    let mut merged = Vec::<Row>::new();
    let mut index = FxHashMap::<(Kind, String, _), usize>::default();
    for row in rows {
        // Of running code there is one row of each kind, named after its largest job.
        let name = if row.account == Account::Running && row.kind != Kind::OtherProcesses {
            ""
        } else {
            &row.name
        };
        // Two locks may have one name.
        let lock = Some(row.account).filter(|it| matches!(it, Account::Turn(_)));
        let at = *index.entry((row.kind, name.into(), lock)).or_insert(merged.len());
        match merged.get_mut(at) {
            Some(same) => same.charges.extend(row.charges),
            None => merged.push(row),
        }
    }
    join_hand_offs(context, &mut merged);
    sum_up_small(context, merged)
}

fn kind_and_name(
    context: &Context,
    account: Account,
    charges: &[Charge],
    others: &str,
) -> (Kind, String) {
    let trace = context.trace;
    let name_of = |id: ResourceId| context.names[id].clone();
    let samples =
        |state: CpuState| context.cpu.all.iter().filter(|(it, _)| it.state == state).count() as f64;
    match account {
        Account::Turn(id) => (Kind::Lock, name_of(id)),
        Account::Collection if samples(CpuState::Collecting) == 0.0 => {
            (Kind::Serial, PAUSES.into())
        }
        Account::Collection => (Kind::Gc, COLLECTION.into()),
        Account::Io(source) => (Kind::Io, source_name(context, source)),
        Account::Sleep(id) if trace.resources[id].primitive == Primitive::Timer => {
            (Kind::Sleep, name_of(id))
        }
        Account::Sleep(id) => {
            (Kind::Sleep, main_function(context, charges).unwrap_or_else(|| name_of(id)))
        }
        Account::Quota(index) => {
            let quota = &trace.machine.throttlings[index];
            (Kind::Quota, format!("{} ({:.0}% of a CPU)", quota.cgroup, quota.cpus * 100.0))
        }
        Account::SharedLine(index) => {
            (trace.shared_lines[index].kind, trace.shared_lines[index].name.clone())
        }
        Account::OtherProcess(_) | Account::Interrupts => (Kind::OtherProcesses, others.into()),
        Account::Kernel(KernelCause::Fork) => (Kind::Kernel, "forking a large process".into()),
        Account::Kernel(KernelCause::Mapping) => {
            let all =
                context.cpu.all.iter().filter(|(_, used)| *used == Use::Wasted(account)).count()
                    as f64;
            let is_shootdowns = 4.0 * samples(CpuState::Shootdown) >= all;
            (
                Kind::Kernel,
                if is_shootdowns { "TLB shootdowns" } else { "mapping memory and faulting it in" }
                    .into(),
            )
        }
        Account::Spin(Some(id)) => (Kind::Spin, name_of(id)),
        Account::Spin(None) => {
            let sites = charges.iter().filter_map(|it| Some((it.root.waiter?.1, it.ns)));
            let part = rollup::parts(trace, sites).into_iter().next();
            (Kind::Spin, format!("{}()", part.and_then(|it| it.name(trace)).unwrap_or("a loop")))
        }
        Account::Oversubscription => {
            (Kind::Oversubscription, main_function(context, charges).unwrap_or("a loop".into()))
        }
        Account::Affinity => (Kind::Affinity, "CPU affinity".into()),
        Account::Deadlock => (Kind::Deadlock, deadlocked_on(context, charges)),
        Account::Scheduling => (Kind::Scheduling, "scheduling".into()),
        Account::Probes => (Kind::OtherProcesses, others.into()),
        Account::Steal => (Kind::Steal, "the hypervisor".into()),
        Account::TooFewThreads => (Kind::TooFewThreads, "too few threads".into()),
        Account::NoDemand if trace.requests.is_observed && !trace.requests.listeners.is_empty() => {
            (Kind::NoDemand, "waiting for requests".into())
        }
        Account::NoDemand => (Kind::NoDemand, AWAITING_INPUT.into()),
        Account::Stopped => (Kind::Unexplained, STOPPED.into()),
        Account::Unseen => (Kind::Unexplained, UNSEEN.into()),
        Account::Unexplained | Account::Running => {
            (Kind::Unexplained, "waits of unknown cause".into())
        }
    }
}

pub fn source_name(context: &Context, source: Source) -> String {
    let trace = context.trace;
    match source {
        Source::Disk => "the disk".into(),
        Source::Peer(index) => {
            let peer = &trace.requests.peers[index as usize];
            let process =
                peer.process.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
            format!("replies from {}{process}", peer.address)
        }
        Source::Nagle(index) => {
            format!("{NAGLE} {}", trace.requests.listeners[index as usize].address)
        }
        Source::Process(tid) => {
            match trace.schedule.threads.get(&tid).filter(|it| it.comm != [0; 2]) {
                Some(thread) => format!("the process {}", thread_name(thread.comm)),
                None => "another process".into(),
            }
        }
        Source::Other(id) => context.names[id].clone(),
    }
}

/// The deepest function that most of the culprits are in.
pub fn main_function(context: &Context, charges: &[Charge]) -> Option<String> {
    let parts = rollup::parts(
        context.trace,
        charges.iter().filter_map(|it| Some((it.culprit_site()?, it.ns))),
    );
    Some(parts.first()?.name(context.trace)?.into())
}

fn deadlocked_on(context: &Context, charges: &[Charge]) -> String {
    let in_cycle = charges.iter().filter(|it| {
        it.root.waiter.is_some_and(|(tid, _)| context.subject.deadlocked.contains(&tid))
    });
    let names = in_cycle.filter_map(|it| Some(&*context.names[it.resource()?]));
    Vec::from_iter(std::collections::BTreeSet::from_iter(names).into_iter().take(4)).join(" and ")
}

/// Takes the waiting for running code out of `accounts`, and makes rows of it.
fn running_code(
    context: &Context,
    accounts: &mut BTreeMap<Account, Vec<Charge>>,
    others: &str,
) -> Vec<Row> {
    let mut charges = accounts.remove(&Account::Running).unwrap_or_default();
    // Where next to no code ran, the little that did is no evidence of what tasks waited for.
    let is_guess = |it: &Charge| {
        it.root.culprit.is_none() && it.root.waiter.is_some_and(|(actor, _)| actor >= FIRST_TASK)
    };
    if total(charges.iter().filter(|it| is_guess(it))) > 0.9 * total(&charges) {
        let guesses = charges.extract_if(.., |it| is_guess(it));
        accounts.entry(Account::Unexplained).or_default().extend(guesses);
    }
    let too_few = accounts.entry(Account::TooFewThreads).or_default();
    let spare = jobs::spare_threads(context, &[&charges[..], too_few].concat());
    if let Some(spare) = &spare {
        // It has the threads for these cores, and gives them no work.
        let beside_work = total(too_few.iter().filter(|it| it.root.culprit.is_some()));
        let share =
            (spare.count as f64 * context.trace.duration_ns() as f64 / beside_work).min(1.0);
        for charge in too_few.iter_mut().filter(|it| it.root.culprit.is_some()) {
            charges.push(Charge { ns: share * charge.ns, ..charge.clone() });
            charge.ns *= 1.0 - share;
        }
    }
    let mut delays =
        [(others, Delays::by_preemption(context)), (SLOWER_CPU, Delays::by_cpu_speed(context))];
    let (mut rows, hidden) = (Vec::new(), hidden_lock_waits(context));
    for (job, mut charges) in jobs::split(context, charges) {
        // An unfair lock lets some finish early, and the last would have had to queue anyway.
        if let Some(lock) = lock_held_by(context, accounts, &hidden, &job) {
            accounts.entry(lock).or_default().append(&mut charges);
        }
        if charges.is_empty() {
            continue;
        }
        let Judged { job, mut kind, evidence, samples: job_samples, mut charges } =
            jobs::judge(context, (job, charges));
        let mut evidence = vec![evidence];
        let has_idle_equals =
            context.loads.is_some() && spare.as_ref().is_some_and(|it| it.are_equals);
        if let Some(spare) = &spare {
            evidence.push(format!(
                "Other threads of the program, {} of them, slept through most of the run.",
                spare.count
            ));
        }
        if has_idle_equals {
            kind = Kind::Imbalance;
        } else if kind == Kind::Imbalance {
            for (name, delays) in &mut delays {
                rows.push(Row::new(
                    Kind::OtherProcesses,
                    *name,
                    Account::Interrupts,
                    delays.excuse(&mut charges),
                ));
            }
        }
        let (name, step) = name_of_job(context, &job, &charges);
        rows.push(Row {
            evidence,
            step,
            has_idle_equals,
            job_samples,
            ..Row::new(kind, name, Account::Running, charges)
        });
    }
    rows
}

/// A program is named with its input, unless a function with a line of source holds most of its time.
pub fn name_of_job(context: &Context, job: &Job, charges: &[Charge]) -> (String, Option<u32>) {
    let trace = context.trace;
    let program = match job {
        Job::Function(function) => return (trace.function_name(*function).into(), None),
        Job::Unknown => return ("one thread".into(), None),
        Job::Program(program) => *program,
    };
    let pids =
        charges.iter().filter_map(|it| Some((context.graph.pid(it.root.culprit?.actor), it.ns)));
    let step = largest(pids).filter(|(_, share)| *share > 0.5).map(|(pid, _)| pid);
    let label = step.and_then(|pid| context.programs.label(pid)).unwrap_or(program.into());
    let part =
        rollup::parts(trace, charges.iter().filter_map(|it| Some((it.culprit_site()?, it.ns))))
            .into_iter()
            .next();
    let site = part
        .filter(|it| 2.0 * it.weight > total(charges))
        .and_then(|it| it.outline(trace, &it.sites));
    match site.filter(|it| it.source.is_some()).and_then(|it| it.function) {
        Some(function) => (format!("{function} ({label})"), step),
        None => (label, step),
    }
}

/// Waits for locks that left no core idle only because another process took it.
fn hidden_lock_waits(context: &Context) -> Vec<Charge> {
    let crowded = context.instants.all.iter().filter(|it| !it.others.is_empty());
    let hidden = crowded.filter_map(|instant| {
        let root = context.roots.of_sleeper(instant.claims.first()?, instant.time, true);
        let is_lock = matches!(root.account, Account::Turn(_));
        is_lock.then(|| Charge::new(root, Loss::Idle, None, instant.weight_ns))
    });
    hidden.collect()
}

/// The lock whose waits are much blamed on this job, if the job mostly runs while that is awaited.
fn lock_held_by(
    context: &Context,
    accounts: &BTreeMap<Account, Vec<Charge>>,
    hidden: &[Charge],
    job: &Job,
) -> Option<Account> {
    let Job::Function(function) = *job else { return None };
    let own_ns =
        context.cpu.work().filter(|it| job.runs(context, it)).count() as f64 * context.cpu.each_ns;
    let is_blamed = |it: &&Charge| {
        it.culprit_site().is_some_and(|site| rollup::is_under(context.trace, site, function))
    };
    let of_locks = accounts.iter().filter(|(account, _)| matches!(account, Account::Turn(_)));
    let blamed = of_locks.flat_map(|(_, charges)| charges).chain(hidden).filter(is_blamed);
    let (lock, share) = largest(blamed.clone().map(|it| (it.root.account, it.ns)))?;
    (4.0 * share * total(blamed) > own_ns).then_some(lock)
}

/// A queue's lock and its condition variable are waited on in one function. Where their cost is the
/// sleeping and waking, and not a holder's work, both have one root: too many hand-offs.
fn join_hand_offs(context: &Context, rows: &mut Vec<Row>) {
    let Some(scheduling) = rows.iter().position(|row| row.kind == Kind::Scheduling) else { return };
    let functions = |row: &Row| {
        let sites =
            Vec::from_iter(row.charges.iter().filter_map(|it| Some((it.root.waiter?.1, it.ns))));
        let least = 0.1 * row.ns();
        let mut weights = BTreeMap::<_, f64>::new();
        for (site, ns) in sites {
            *weights
                .entry(context.trace.sites[site].path.first().map(|it| it.function))
                .or_default() += ns;
        }
        Vec::from_iter(
            weights.into_iter().filter(|(_, ns)| *ns >= least).filter_map(|(function, _)| function),
        )
    };
    let own = functions(&rows[scheduling]);
    let is_queues = |row: &Row| {
        row.kind == Kind::Lock
            && row.share_of(Loss::Idle) < 0.5
            && functions(row).iter().any(|it| own.contains(it))
    };
    if let Some(lock) = rows.iter().position(is_queues) {
        let (kept, joined) = (lock.min(scheduling), lock.max(scheduling));
        let joined = rows.remove(joined);
        rows[kept].charges.extend(joined.charges);
    }
}

fn sum_up_small(context: &Context, mut rows: Vec<Row>) -> Vec<Row> {
    let capacity = context.subject.cpus.len() as f64 * context.trace.duration_ns() as f64;
    for (kind, name) in [
        (Kind::Lock, "many locks"),
        (Kind::FalseSharing, "many cache lines"),
        (Kind::TrueSharing, "many cache lines"),
        (Kind::Io, "many files and peers"),
        (Kind::Sleep, "many functions"),
        (Kind::Spin, "many variables"),
    ] {
        let all: f64 = rows.iter().filter(|row| row.kind == kind).map(Row::ns).sum();
        let is_small = |row: &Row| row.kind == kind && row.ns() < SMALL * all;
        let small = Vec::from_iter(rows.iter().filter(|row| is_small(row)).map(Row::ns));
        let sum: f64 = small.iter().sum();
        // One row among crumbs keeps its own name.
        if sum >= WORTH_A_ROW * capacity && small.iter().all(|ns| *ns < 0.6 * sum) {
            let small = Vec::from_iter(rows.extract_if(.., |row| is_small(row)));
            let (account, members) =
                (small[0].account, small.iter().map(|row| row.name.clone()).collect());
            let charges = small.into_iter().flat_map(|row| row.charges).collect();
            rows.push(Row { members, ..Row::new(kind, name, account, charges) });
        }
    }
    rows
}

/// The names of the processes that took the most.
fn other_processes(context: &Context, charges: &[Charge]) -> String {
    let (trace, mut taken) = (context.trace, BTreeMap::<Account, f64>::new());
    let others = charges.iter().filter(|it| {
        matches!(it.root.account, Account::Interrupts | Account::Probes | Account::OtherProcess(_))
    });
    others.for_each(|charge| *taken.entry(charge.root.account).or_default() += charge.ns);
    let threads = &trace.schedule.threads;
    let any_thread = BTreeMap::from_iter(threads.values().map(|thread| (thread.pid, thread.comm)));
    let mut named = BTreeMap::<String, f64>::new();
    for (account, ns) in taken {
        let name = match account {
            Account::OtherProcess(pid) if pid == trace.machine.own_pid => "rperf".into(),
            Account::OtherProcess(pid) => {
                match threads.get(&pid).map(|it| &it.comm).or(any_thread.get(&pid)) {
                    Some(comm) if pid != 0 => thread_name(*comm),
                    _ => "outside this pid namespace".into(),
                }
            }
            Account::Probes => "rperf".into(),
            _ => "interrupts".into(),
        };
        *named.entry(name).or_default() += ns;
    }
    let mut named = Vec::from_iter(named);
    named.sort_by(|a, b| b.1.total_cmp(&a.1));
    let least = named.first().map_or(0.0, |(_, ns)| ns / 10.0);
    let named = named.iter().take(MOST_NAMED_PROCESSES).filter(|(_, ns)| *ns >= least);
    Vec::from_iter(named.map(|(name, _)| name.as_str())).join(", ")
}
