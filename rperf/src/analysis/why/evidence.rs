//! The observations that a cause rests on, as sentences with figures.

use super::Context;
use super::ledger::{Account, Charge, Source, largest, total};
use super::rows::{Row, source_name};
use crate::process::comm::thread_name;
use crate::reports::why::report::{Kind, Loss, cores};
use crate::text::units::duration;
use crate::trace::{FIRST_TASK, Primitive, ResourceId, SiteId, Wait};

const MOST_MEMBERS: usize = 4;
const MOST_NOTES: usize = 3;

pub fn of_row(context: &Context, row: &Row) -> Vec<String> {
    let (trace, instants) = (context.trace, context.instants);
    let mut evidence = row.evidence.clone();
    if !row.members.is_empty() {
        let first = row.members[..row.members.len().min(MOST_MEMBERS)].join(", ");
        evidence
            .push(format!("It sums up {} causes, the largest first: {first}.", row.members.len()));
    }
    let idle = row.charges.iter().filter(|it| it.loss == Loss::Idle).filter_map(|it| it.instant);
    let idle = rustc_hash::FxHashSet::from_iter(idle).len();
    if idle > 0 {
        evidence.push(format!("It left cores idle at {idle} of {} instants.", instants.all.len()));
    }
    let sampled = row
        .charges
        .iter()
        .filter(|it| matches!(it.loss, Loss::Spinning | Loss::InKernel | Loss::Collecting));
    let samples = (total(sampled) / context.cpu.each_ns.max(1.0)).round();
    if samples > 0.0 {
        evidence.push(format!(
            "It took {samples} of {} samples of the CPU clock.",
            context.cpu.all.len()
        ));
    }
    match row.account {
        Account::Turn(id) if row.members.is_empty() => {
            let is_waiter = |wait: &&&Wait| wait.point.is_some_and(|it| it.resource == id);
            let waiting = instants.mean(|it| {
                it.claims.iter().filter(is_waiter).map(|it| context.graph.weight(it.tid)).sum()
            });
            evidence.extend(
                (waiting > 0.0).then(|| format!("On average {} slept on it.", cores(waiting))),
            );
            let verdict = &context.purposes.verdicts[id];
            evidence.extend(
                (trace.resources[id].primitive != Primitive::Lock)
                    .then(|| format!("{} (Rule: {}.)", verdict.evidence, verdict.rule)),
            );
        }
        Account::Oversubscription | Account::Affinity | Account::Quota(_) => {
            let ready = instants.mean(|it| it.ready.len() as f64);
            evidence.push(format!("On average {} threads waited for a CPU.", cores(ready)));
        }
        Account::SharedLine(_) => {
            evidence.push("Its cost is the cache line report's estimate.".into())
        }
        _ => {}
    }
    if let Some(loads) =
        context.loads.as_ref().filter(|_| !matches!(row.kind, Kind::OtherProcesses | Kind::Steal))
    {
        let mean = |figure: fn(&super::demand::Load) -> f64| {
            loads.iter().map(figure).sum::<f64>() / loads.len().max(1) as f64
        };
        let (in_flight, queued) = (cores(mean(|it| it.in_flight)), cores(mean(|it| it.queued)));
        evidence.push(format!(
            "On average {in_flight} requests were in flight, and {queued} of them queued."
        ));
    }
    if evidence.is_empty() {
        evidence.push(format!("It took {} of core time.", duration(row.ns() as u64)));
    }
    evidence
}

/// The waits that lead to the root, if there are several, or a request's.
pub fn chain(context: &Context, row: &Row) -> Vec<String> {
    let is_long = |it: &&Charge| it.root.chain.len() > 1;
    let long = row.charges.iter().filter(is_long);
    let names = |chain: &[(ResourceId, SiteId)]| {
        let mut names = Vec::from_iter(chain.iter().map(|(id, site)| hop(context, *id, *site)));
        names.dedup();
        names
    };
    let usual = largest(long.clone().map(|it| (&it.root.chain, it.ns)))
        .filter(|_| 5.0 * total(long) > row.ns());
    let mut chain = usual.map(|(chain, _)| names(chain)).unwrap_or_default();
    match row.account {
        _ if chain.len() < 2 => chain.clear(),
        Account::Io(source) => chain.push(source_name(context, source)),
        Account::Running => chain.push(row.name.clone()),
        _ => {}
    }
    chain.dedup();
    chain
}

fn hop(context: &Context, resource: ResourceId, site: SiteId) -> String {
    let (trace, name) = (context.trace, &context.names[resource]);
    let function = trace.sites[site].site.function.as_deref().unwrap_or("unknown code");
    match trace.resources[resource].primitive {
        Primitive::Timer => format!("a sleep in {function}"),
        Primitive::Device => function.into(),
        _ if name.contains(function) => name.clone(),
        _ => format!("{name} in {function}"),
    }
}

/// The threads that one wait for a lock or a device kept for most of the run.
pub fn notes(context: &Context) -> Vec<String> {
    let (trace, graph) = (context.trace, context.graph);
    let is_stuck = |wait: &&&Wait| {
        2 * (wait.woken - wait.start) > trace.duration_ns()
            && wait.tid < FIRST_TASK
            && !context.subject.deadlocked.contains(&wait.tid)
            && graph.primitive(wait) == Some(Primitive::Lock)
    };
    let note = |wait: &&Wait| {
        let point = wait.point?;
        let name = thread_name(trace.schedule.threads.get(&wait.tid)?.comm);
        let (length, on) =
            (duration(wait.woken - wait.start), hop(context, point.resource, point.site));
        Some(format!(
            "Thread {name} ({}) was blocked for {length} at a stretch, on {on}.",
            wait.tid
        ))
    };
    let stuck = graph.waits.iter().filter(is_stuck).filter_map(note).take(MOST_NOTES);
    stuck.chain(awaited_peer(context)).collect()
}

/// For a server that keeps up: the peer that makes most of its requests' time, if one does.
fn awaited_peer(context: &Context) -> Option<String> {
    let requests = &context.trace.requests;
    context.loads.as_ref().filter(|loads| loads.iter().any(|it| !it.is_saturated))?;
    let served_ns: f64 = requests.listeners.iter().map(|it| it.totals.total_ns as f64).sum();
    let (index, peer) = (0..).zip(&requests.peers).max_by_key(|(_, peer)| peer.totals.total_ns)?;
    let share =
        Some(peer.totals.total_ns as f64 / served_ns).filter(|it| (0.5..=1.0).contains(it))?;
    let name = source_name(context, Source::Peer(index));
    Some(format!("Waiting for {name} takes {:.0}% as long as its requests do.", 100.0 * share))
}
