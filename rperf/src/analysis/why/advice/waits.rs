//! Advice on waits for a device, a peer or a timer.

use super::{Advice, Case, because, function, say, when};
use crate::analysis::why::Context;
use crate::analysis::why::ledger::{Account, Source, largest, total};
use crate::analysis::why::peers::is_in_executor;
use crate::reports::why::report::{Cause, Kind};
use crate::runtimes::jvm::PINNED;
use crate::trace::requests::DELAYED_ACK_NS;
use crate::trace::{FIRST_TASK, Primitive, SiteId};

pub fn nagle(case: &Case, cause: &Cause) -> Option<Advice> {
    let Context { trace, graph, .. } = case.context;
    when(cause.kind == Kind::Io && case.row.account != Account::Io(Source::Disk))?;
    let split = trace
        .requests
        .served
        .iter()
        .chain(&trace.requests.calls)
        .filter(|it| it.is_split_under_nagle)
        .count();
    let is_held_back = |it: &&crate::analysis::why::ledger::Charge| {
        let wait = it.root.culprit.zip(it.instant).and_then(|(culprit, at)| {
            graph.wait_at(culprit.actor, case.context.instants.all[at].time)
        });
        wait.is_some_and(|it| {
            (DELAYED_ACK_NS * 3 / 4..6 * DELAYED_ACK_NS).contains(&(it.woken - it.start))
        })
    };
    let is_own_reply = matches!(case.row.account, Account::Io(Source::Nagle(_)));
    when(
        is_own_reply
            || split > 0
                && 2.0 * total(case.row.charges.iter().filter(is_held_back)) > case.row.ns(),
    )?;
    because(
        format!(
            "{split} messages were written in pieces with Nagle's rule on, and the waits last as long as a delayed ACK."
        ),
        "Set TCP_NODELAY on the socket that writes in pieces, or send each message in one write."
            .into(),
    )
}

pub fn pinned_carrier(case: &Case, cause: &Cause) -> Option<Advice> {
    let is_pinned =
        |site: SiteId| case.context.trace.sites[site].site.stack.iter().any(|it| it == PINNED);
    let pinned =
        case.row.charges.iter().filter(|it| it.root.chain.iter().any(|(_, site)| is_pinned(*site)));
    when(2.0 * total(pinned) > case.row.ns())?;
    because(
        "A virtual thread waits here while it is pinned, so no other can use its carrier.".into(),
        format!(
            "{} waits while pinned to its carrier. Call it outside synchronized and computeIfAbsent, or use JDK 24 or later.",
            function(cause)?
        ),
    )
}

pub fn full_executor(case: &Case, cause: &Cause) -> Option<Advice> {
    let Context { trace, graph, .. } = case.context;
    let is_worker =
        |site: SiteId| trace.sites[site].site.stack.iter().any(|it| it == "_WorkItem.run");
    when(cause.kind != Kind::Lock && case.share_at(is_worker) > 0.5)?;
    let threads = rustc_hash::FxHashSet::from_iter(
        case.row.charges.iter().filter_map(|it| Some(it.root.culprit?.actor)),
    )
    .len();
    let queued = graph
        .waits
        .iter()
        .filter(|it| it.point.is_some_and(|it| is_in_executor(&trace.sites[it.site].site)));
    let tasks = queued.map(|it| graph.weight(it.tid) * (it.woken - it.start) as f64).sum::<f64>()
        / trace.duration_ns() as f64;
    when(tasks > 2.0 * threads as f64)?;
    say(format!(
        "Tasks queue for the executor's threads, which wait in {}. Raise its max_workers, or await an asynchronous call.",
        function(cause)?
    ))
}

/// A thread waits in the middle of a task, or of a request while others are not even read.
pub fn blocked_event_loop(case: &Case, cause: &Cause) -> Option<Advice> {
    let (context, function) = (case.context, function(cause)?);
    when(matches!(case.row.account, Account::Sleep(_) | Account::Io(_)))?;
    if case.share_at(|site| context.trace.polling_sites.contains(&site)) > 0.5 {
        let is_rust = context
            .trace
            .sites
            .iter()
            .any(|it| it.site.stack.iter().any(|it| it.starts_with("tokio::")));
        let how = if is_rust { "move it to spawn_blocking" } else { "run it in a thread" };
        return because(
            "The thread sleeps in the middle of a task, so no other task can use it.".into(),
            format!(
                "{function} blocks a thread that runs tasks. Await an asynchronous call, or {how}."
            ),
        );
    }
    let is_threads =
        case.row.charges.iter().filter_map(|it| it.root.culprit).all(|it| it.actor < FIRST_TASK);
    let has_queue = context.loads.iter().flatten().any(|load| load.has_queue);
    // An event loop that waits for its sockets blocks nothing.
    let awaited =
        largest(case.row.charges.iter().filter_map(|it| Some((it.root.chain.last()?.0, it.ns))));
    let is_idle_loop =
        awaited.is_some_and(|(id, _)| context.trace.resources[id].primitive == Primitive::Poll);
    when(
        has_queue
            && !is_idle_loop
            && is_threads
            && matches!(case.row.account, Account::Io(Source::Peer(_)))
            && !cause.culprits.is_empty(),
    )?;
    say(format!(
        "Requests queue while {function} waits. Have more calls in flight: await an asynchronous client, or run it on more threads or workers."
    ))
}

pub fn durable_writes(case: &Case, cause: &Cause) -> Option<Advice> {
    when(
        case.row.account == Account::Io(Source::Disk)
            && case.share_at(|site| case.context.purposes.is_sync(site)) > 0.5,
    )?;
    say(format!(
        "Put more writes into each sync of {}, or use a faster disk. Syncing less often than you acknowledge loses data in a crash.",
        function(cause)?
    ))
}

pub fn slow_reader(case: &Case, _: &Cause) -> Option<Advice> {
    let trace = case.context.trace;
    when(matches!(
        case.row.account,
        Account::Sleep(_) | Account::Io(Source::Process(_) | Source::Other(_))
    ))?;
    let for_room = case.row.charges.iter().filter_map(|it| {
        let (_, site) = it
            .root
            .chain
            .iter()
            .find(|(id, _)| trace.resources[*id].primitive == Primitive::Room)?;
        Some((trace.sites[*site].site.function.as_ref()?, it.ns))
    });
    when(2.0 * for_room.clone().map(|it| it.1).sum::<f64>() > case.row.ns())?;
    say(format!(
        "{} writes faster than the other end reads. Make the reader faster, or write less.",
        largest(for_room)?.0
    ))
}

pub fn awaited_replies(case: &Case, cause: &Cause) -> Option<Advice> {
    match (case.row.account, function(cause)) {
        (Account::Io(Source::Peer(_)), Some(function)) if case.is_own(function) => say(format!(
            "Have more of the calls of {function} in flight at once, or put more into each."
        )),
        (Account::Io(Source::Peer(_)), _) => say(
            "Requests wait for this peer. Allow more connections to it, call it less often, or make it faster.",
        ),
        (Account::Io(Source::Disk), Some(function)) => {
            say(format!("Have {function} make fewer and larger requests, or more of them at once."))
        }
        _ => None,
    }
}

pub fn fixed_sleep(case: &Case, cause: &Cause) -> Option<Advice> {
    when(cause.kind == Kind::Sleep)?;
    if cause.name == "sleep" && case.context.trace.processes.len() > 2 {
        return say(
            "In the script, wait for the event itself, as with wait -n, and not for a fixed time.",
        );
    }
    let function = function(cause).filter(|it| case.is_own(it))?;
    say(format!("In {function}, wait for the event itself and not for a fixed time."))
}
