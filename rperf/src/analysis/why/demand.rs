//! How much work waited, going by the requests on a server's sockets. An idle core that no work
//! waits for is headroom, and no loss.

use rustc_hash::{FxHashMap, FxHashSet};

use super::instants::Instants;
use super::ledger::Account;
use super::purposes::Purposes;
use crate::trace::Trace;
use crate::trace::requests::{DELAYED_ACK_NS, Exchange};

/// A server is judged to keep up with its load, or not, over periods of this length.
const PERIOD_NS: u64 = 250_000_000;
/// It does not if it has requests for this share of a period, and they queue or their clients wait.
const BUSY: f64 = 0.75;
const LEAST_QUEUE: f64 = 0.5;
/// A client that sends again within this time of a reply was held back by it.
const PROMPT_NS: f64 = 1e6;
/// A request that was read and is still open after this long is a long poll or a stream.
const LONG_POLL_NS: u64 = 1_000_000_000;
/// A program is a server if it does this share of its work while it has requests.
const SERVING: f64 = 0.3;

/// At one instant.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub in_flight: f64,
    /// Of those, the ones that wait for nothing of their own: unread, or behind other requests.
    pub queued: f64,
    /// The peer of a call that awaits its answer.
    pub calling: Option<u32>,
    /// The listener of a reply that Nagle's rule holds back. Such a request is still in flight.
    pub held_back: Option<u32>,
    /// Over the period around it: the server sets the pace, and not its clients.
    pub is_saturated: bool,
    pub has_queue: bool,
}

/// By instant. `None` if the subject is a job, whose work all waits from the start.
pub fn of_server(purposes: &Purposes, instants: &Instants) -> Option<Vec<Load>> {
    let (graph, trace) = (purposes.graph, purposes.graph.trace);
    let requests = &trace.requests;
    let is_own = |call: &&Exchange| {
        let pid = requests.peers[call.endpoint as usize].pid;
        pid.is_some_and(|pid| graph.has(pid))
    };
    let is_long_poll =
        |it: &&Exchange| it.read_at != 0 && it.is_open && it.duration_ns() > LONG_POLL_NS;
    let served = Vec::from_iter(requests.served.iter().filter(|it| !is_long_poll(it)));
    // Its clients are its own threads, so the whole is a job.
    if 2 * requests.calls.iter().filter(is_own).count() >= served.len() {
        return None;
    }
    let held = Vec::from_iter(requests.held_by_nagle());
    let until_acked = |it: &&Exchange| (it.end, it.end.saturating_add(DELAYED_ACK_NS));
    let in_flight = count(
        trace,
        instants,
        served.iter().map(|it| (it.start, it.end)).chain(held.iter().map(until_acked)),
    );
    let read_at = |it: &Exchange| if it.read_at == 0 { it.end } else { it.read_at };
    let unread = count(trace, instants, served.iter().map(|it| (it.start, read_at(it))));
    let work = |only_serving: bool| {
        let instants =
            instants.all.iter().zip(&in_flight).filter(|it| !only_serving || *it.1 > 0.5);
        instants.map(|(it, _)| it.weight_ns * it.running.len() as f64).sum::<f64>()
    };
    let handlers = FxHashSet::from_iter(served.iter().flat_map(|it| [it.reader, it.sender]));
    let cpu_ns = |only_handlers: bool| {
        let threads = trace.schedule.threads.iter().filter(|(tid, _)| graph.has(**tid));
        threads
            .filter(|(tid, _)| !only_handlers || handlers.contains(tid))
            .map(|(_, it)| it.cpu_ns as f64)
            .sum::<f64>()
    };
    // Little work with many replies is a server's too: its threads that reply then do most of it.
    let is_light =
        work(false) < 0.5 * trace.duration_ns() as f64 && cpu_ns(true) >= SERVING * cpu_ns(false);
    if work(true) < SERVING * work(false) && !is_light {
        return None;
    }

    let answered = || requests.calls.iter().filter(|it| !is_own(it) && !it.is_open);
    let calls = count(
        trace,
        instants,
        answered().map(|it| (it.start, it.end)).chain(held.iter().map(until_acked)),
    );
    let mut loads = vec![Load::default(); instants.all.len()];
    for call in answered() {
        loads[instants.within(call.start, call.end)]
            .iter_mut()
            .for_each(|it| it.calling = Some(call.endpoint));
    }
    for reply in &held {
        let (start, end) = until_acked(reply);
        loads[instants.within(start, end)]
            .iter_mut()
            .for_each(|it| it.held_back = Some(reply.endpoint));
    }
    for (index, (load, instant)) in loads.iter_mut().zip(&instants.all).enumerate() {
        let (mut outside, mut for_turns) = (0.0, 0.0);
        for wait in &instant.claims {
            match purposes.of(wait) {
                Some(Account::Io(_) | Account::Sleep(_)) => outside += graph.weight(wait.tid),
                Some(Account::Turn(_)) => for_turns += graph.weight(wait.tid),
                _ => {}
            }
        }
        let on_cpus = (instant.running.len() + instant.ready.len()) as f64;
        load.in_flight = in_flight[index];
        load.queued = (load.in_flight - on_cpus - calls[index].max(outside))
            .max(unread[index])
            .max(for_turns.min(load.in_flight));
    }
    // Clients that are mostly held back come again as soon as they can.
    let is_closed_loop = is_closed_loop(trace, &served) || 2 * held.len() > served.len();
    let mut start = 0;
    for period in instants.all.chunk_by(|a, b| a.time / PERIOD_NS == b.time / PERIOD_NS) {
        let loads = &mut loads[start..start + period.len()];
        start += period.len();
        let mean =
            |figure: fn(&Load) -> f64| loads.iter().map(figure).sum::<f64>() / loads.len() as f64;
        let (busy, queue) = (mean(|it| it.in_flight.min(1.0)), mean(|it| it.queued));
        // A run may begin or end in the middle of a period, under full load.
        let has_queue =
            queue >= LEAST_QUEUE && (busy >= BUSY || queue >= 2.0 * LEAST_QUEUE && is_closed_loop);
        let is_saturated = has_queue || (is_closed_loop && busy >= BUSY);
        loads
            .iter_mut()
            .for_each(|load| (load.is_saturated, load.has_queue) = (is_saturated, has_queue));
    }
    Some(loads)
}

/// By instant, how many of the intervals contain it. Where exchanges are thinned, all that contain a
/// point of their grid are kept, so the nearest of those stands for the instant.
fn count(
    trace: &Trace,
    instants: &Instants,
    intervals: impl Iterator<Item = (u64, u64)>,
) -> Vec<f64> {
    let step = 1u64 << trace.requests.thinning.grid_shift.min(62);
    let points = Vec::from_iter(instants.all.iter().map(|it| (it.time + step / 2) / step * step));
    let mut changes = vec![0.0; points.len() + 1];
    for (start, end) in intervals {
        changes[points.partition_point(|point| *point <= start)] += 1.0;
        changes[points.partition_point(|point| *point <= end.max(start))] -= 1.0;
    }
    let running_total = |sum: &mut f64, change: f64| {
        *sum += change;
        Some(*sum)
    };
    changes.into_iter().scan(0.0, running_total).collect()
}

/// Whether the clients send their next request as soon as they have a reply. By Little's law, a
/// connection's time from one request to the next is their number over the rate of requests.
fn is_closed_loop(trace: &Trace, served: &[&Exchange]) -> bool {
    let mut spans = FxHashMap::<u64, (u64, u64)>::default();
    for request in served {
        let (first, last) = spans.entry(request.connection).or_insert((request.start, 0));
        (*first, *last) = (request.start.min(*first), request.end.max(*last));
    }
    let totals = || trace.requests.listeners.iter().map(|it| &it.totals);
    let count = totals().map(|it| it.count as f64).sum::<f64>();
    let response_ns = totals().map(|it| it.total_ns as f64).sum::<f64>() / count;
    let connected_ns: f64 =
        spans.values().map(|(first, last)| last.saturating_sub(*first) as f64).sum();
    let are_reused = served.len() > 2 * spans.len();
    are_reused && connected_ns / count - response_ns < PROMPT_NS.min(response_ns)
}
