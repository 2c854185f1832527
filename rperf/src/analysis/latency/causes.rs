//! Sums the paths of slow jobs into causes, and tells the worst episodes as stalls.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::path::PARKED;
use super::tail::{Key, Path, Step, heaviest};
use crate::analysis::rollup::{self, Weighted};
use crate::reports::latency::report::{ACCEPT_QUEUE, Blame, Cause, NAGLE, Segment, Stall};
use crate::schema::Kind;
use crate::trace::requests::DELAYED_ACK_NS;
use crate::trace::{SiteId, Trace};

const MOST_BLAMES: usize = 4;
/// A client whose handshake was dropped tries again after this long, at the earliest.
const RETRANSMISSION_NS: u64 = 1_000_000_000;

/// Steps, each with the time that it stands for in all jobs.
type Charged<'s, 'a> = Vec<(&'s Step<'a>, f64)>;

fn charged<'s, 'a>(
    paths: impl Iterator<Item = &'s Path<'a>>,
) -> BTreeMap<Key<'a>, Charged<'s, 'a>> {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for path in paths {
        for step in path.steps.iter().filter(|step| step.key().0 != PARKED) {
            by_key.entry(step.key()).or_default().push((step, step.ns * path.job.weight));
        }
    }
    by_key
}

fn total(steps: &Charged) -> f64 {
    steps.iter().map(|(_, ns)| ns).sum()
}

/// The culprits and the waiters. A backlog has none of its own.
fn blames(trace: &Trace, steps: &Charged) -> (Vec<Blame>, Vec<Blame>) {
    let direct = || steps.iter().filter(|(step, _)| step.after.is_none());
    let asleep = direct().filter_map(|(step, _)| step.root.culprit.zip(step.root.waits_for));
    let asleep = FxHashMap::from_iter(asleep);
    let rolled_up = |site_of: fn(&Step) -> Option<SiteId>| {
        let sites = direct().filter_map(|(step, ns)| Some((site_of(step)?, *ns)));
        let blame = |part: &rollup::Part| {
            let first: &Weighted = part.sites.first()?;
            let site =
                part.outline(trace, &part.sites).unwrap_or_else(|| part.site(trace, first.0));
            let waits_for = asleep.get(&first.0).map(|it| it.to_string());
            Some(Blame { site, delay_ns: part.weight as u64, waits_for })
        };
        Vec::from_iter(rollup::parts(trace, sites).iter().take(MOST_BLAMES).filter_map(blame))
    };
    let mut waiters = rolled_up(|step| step.root.waiter);
    waiters.iter_mut().for_each(|waiter| waiter.waits_for = None);
    (rolled_up(|step| step.root.culprit), waiters)
}

/// What a usual job spends on each thing, on average.
pub fn usual_times<'a>(usual: &[Path<'a>]) -> BTreeMap<Key<'a>, f64> {
    let mut times = BTreeMap::<_, f64>::new();
    for step in usual.iter().flat_map(|path| &path.steps) {
        *times.entry(step.key()).or_default() += step.ns;
    }
    times
}

pub fn causes(trace: &Trace, episodes: &[&mut [Path]], usual: &BTreeMap<Key, f64>) -> Vec<Cause> {
    let paths = || episodes.iter().flat_map(|episode| episode.iter());
    let mut causes = BTreeMap::new();
    let jobs: f64 = paths().map(|path| path.job.weight).sum();
    for (key, steps) in charged(paths()) {
        let (culprits, waiters) = blames(trace, &steps);
        let usual_ns = usual.get(&key).copied().unwrap_or(0.0);
        let backlog = steps.iter().filter(|(step, _)| step.after.is_some()).map(|(_, ns)| ns);
        let cause = Cause {
            delay_ns: (total(&steps) - jobs * usual_ns) as u64,
            backlog_ns: backlog.sum::<f64>() as u64,
            usual_ns: usual_ns as u64,
            culprits,
            waiters,
            ..Cause::new(key.0, &*key.1)
        };
        causes.insert(key, cause);
    }
    for episode in episodes {
        let mut stalled = Vec::new();
        for path in episode.iter() {
            for step in path.steps.iter().filter(|step| step.time < path.job.exchange.read_at) {
                causes
                    .entry(step.key())
                    .and_modify(|it| it.unread_ns += (step.ns * path.job.weight) as u64);
            }
            let Some((key, ns)) = path.largest() else { continue };
            let Some(cause) = causes.get_mut(&key) else { continue };
            cause.longest_ns = cause.longest_ns.max(Some(ns as u64));
            // One that is open is counted when it ends, unless it never does.
            cause.count += if path.job.exchange.is_open { 0 } else { path.job.weight as u64 };
            let is_whole_stall =
                |it: &Step| it.own_key() == key && it.root.span_ns >= path.job.slow_ns;
            if !stalled.contains(&key) && path.steps.iter().any(is_whole_stall) {
                cause.stalls += 1;
                stalled.push(key);
            }
        }
    }
    causes.into_values().filter(|cause| cause.delay_ns > 0).chain(unseen_delays(trace)).collect()
}

/// What clients wait for before a request arrives or after its reply begins.
fn unseen_delays(trace: &Trace) -> Vec<Cause> {
    let requests = &trace.requests;
    let estimate = |kind, name: String, count: u64, each_ns: u64| {
        let (delay_ns, longest_ns) = (count.saturating_mul(each_ns), Some(each_ns));
        let cause =
            Cause { count, delay_ns, longest_ns, estimated: true, ..Cause::new(kind, name) };
        (count > 0).then_some(cause)
    };
    let mut held = vec![0.0; requests.listeners.len()];
    for request in requests.held_by_nagle() {
        held.get_mut(request.endpoint as usize)
            .into_iter()
            .for_each(|it| *it += requests.thinning.weight(request));
    }
    let of_listener = |(listener, held): (&crate::trace::requests::Listener, f64)| {
        let (address, drops) = (&listener.address, listener.totals.accept_queue_drops);
        [
            estimate(Kind::Queued, format!("{ACCEPT_QUEUE} {address}"), drops, RETRANSMISSION_NS),
            estimate(Kind::Io, format!("{NAGLE} {address}"), held as u64, DELAYED_ACK_NS),
        ]
    };
    requests.listeners.iter().zip(held).flat_map(of_listener).flatten().collect()
}

/// An episode, told by its slowest job.
pub fn stall(trace: &Trace, episode: &[Path]) -> Option<Stall> {
    let worst = episode.iter().max_by_key(|path| path.job.exchange.duration_ns())?;
    let by_key = charged(episode.iter());
    let (key, _) = heaviest(by_key.iter().map(|(key, steps)| (key, total(steps))))?;
    let (culprits, waiters) = blames(trace, &by_key[key]);
    let (exchange, window) = (&worst.job.exchange, &trace.schedule.window);
    let mut path = Vec::<Segment>::new();
    let mut at = window.start.saturating_sub(exchange.start) as f64;
    for steps in worst.steps.chunk_by(|a, b| a.own_key() == b.own_key()) {
        let (root, ns) = (&steps[0].root, steps.iter().map(|step| step.ns).sum::<f64>());
        let (kind, name) = (root.kind, root.name.to_string());
        path.push(Segment { start_ns: at as u64, duration_ns: ns as u64, kind, name });
        at += ns;
    }
    let listener = trace.requests.listeners.get(exchange.endpoint as usize);
    let thread = trace.schedule.threads.get(&exchange.reader);
    let jobs: f64 = episode.iter().map(|path| path.job.weight).sum();
    Some(Stall {
        start_ns: exchange.start.saturating_sub(window.start),
        wall_clock_ns: (trace.wall_clock_ns.saturating_add(exchange.start))
            .saturating_sub(window.start),
        duration_ns: exchange.duration_ns(),
        kind: key.0,
        name: key.1.to_string(),
        count: jobs as u64,
        listener: listener.filter(|_| worst.job.is_request).map(|it| it.address.clone()),
        tid: thread.map(|_| exchange.reader),
        unread_ns: exchange.read_at.saturating_sub(exchange.start),
        was_unaccepted: exchange.was_unaccepted,
        culprits,
        waiters,
        path,
    })
}
