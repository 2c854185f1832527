//! The pieces of work whose time is explained: requests, or else what threads do between idle waits.

use rustc_hash::FxHashMap;

use super::path::Paths;
use super::summary::slow_from;
use crate::trace::requests::Exchange;
use crate::trace::schedule::ActorId;
use crate::trace::{FIRST_TASK, Primitive, Trace, Wait};

/// Without requests to go by, a single wait is a stall from this length on.
pub const STALL_NS: u64 = 20_000_000;
/// A thread needs this many rounds to have a usual one.
const LEAST_ROUNDS: usize = 8;
const MOST_USUAL_ROUNDS: usize = 4096;

#[derive(Clone, Copy)]
pub struct Job {
    /// For a thread's round or wait, it was read at its start by the thread that ends it.
    pub exchange: Exchange,
    pub is_request: bool,
    /// How many jobs it stands for.
    pub weight: f64,
    /// From which length on its like are slow.
    pub slow_ns: u64,
}

impl Job {
    pub fn is_slow(&self) -> bool {
        self.exchange.duration_ns() >= self.slow_ns
    }

    fn of_actor(actor: ActorId, (start, end): (u64, u64), weight: f64, slow_ns: u64) -> Self {
        let (reader, sender, read_at) = (actor, actor, start);
        let exchange = Exchange { start, end, read_at, reader, sender, ..Exchange::default() };
        Self { exchange, is_request: false, weight, slow_ns }
    }
}

/// Each is judged by its own listener's median.
pub fn requests(trace: &Trace, slower_than: Option<u64>) -> Vec<Job> {
    let requests = &trace.requests;
    let medians = requests.listeners.iter().map(|it| it.totals.percentile(50).unwrap_or(0));
    let limits = Vec::from_iter(medians.map(|p50| slower_than.unwrap_or(slow_from(p50))));
    // One that was never read would have gone to the listener's latest reader.
    let read = requests.served.iter().filter(|it| it.reader != 0);
    let readers = FxHashMap::from_iter(read.map(|it| (it.endpoint, it.reader)));
    let job = |&(mut exchange): &Exchange| {
        if exchange.reader == 0 {
            exchange.reader = readers.get(&exchange.endpoint).copied().unwrap_or(0);
            exchange.read_at = exchange.end;
        }
        if exchange.sender == 0 {
            exchange.sender = exchange.reader;
        }
        let (weight, slow_ns) =
            (requests.thinning.weight(&exchange), *limits.get(exchange.endpoint as usize)?);
        Some(Job { exchange, is_request: true, weight, slow_ns })
    };
    requests.served.iter().filter_map(job).collect()
}

/// The rounds of the threads that have a rhythm, such as a game loop, and all other long waits that
/// are no rest.
pub fn of_threads(paths: &Paths, slower_than: Option<u64>) -> Vec<Job> {
    let (graph, mut jobs) = (&paths.graph, Vec::new());
    let stall_ns = slower_than.unwrap_or(STALL_NS);
    for &actor in &paths.actors {
        let (waits, weight) = (graph.waits_of(actor), graph.weight(actor));
        let rests = Vec::from_iter(waits.iter().filter(|wait| is_rest(paths, wait)));
        let rounds = Vec::from_iter(rests.windows(2).map(|pair| (pair[0].woken, pair[1].start)));
        let mut lengths = Vec::from_iter(rounds.iter().map(|it| it.1.saturating_sub(it.0)));
        let mut covered = 0..0;
        // A task's rests are sampled, and a runtime's own threads have no work of their own.
        if lengths.len() >= LEAST_ROUNDS && actor < FIRST_TASK && paths.has_rounds(actor, &rests) {
            let median = *lengths.select_nth_unstable(rounds.len() / 2).1;
            let slow_ns = slower_than.unwrap_or(slow_from(median).max(STALL_NS));
            // Of the usual rounds, a few are enough to compare with.
            let step = rounds.len().div_ceil(MOST_USUAL_ROUNDS);
            let all = rounds.iter().map(|round| Job::of_actor(actor, *round, weight, slow_ns));
            jobs.extend(all.clone().filter(Job::is_slow));
            jobs.extend(
                all.filter(|job| !job.is_slow())
                    .step_by(step)
                    .map(|job| Job { weight: weight * step as f64, ..job }),
            );
            covered = rounds[0].0..rounds[rounds.len() - 1].1;
        }
        for wait in waits.iter().filter(|wait| !covered.contains(&wait.start)) {
            let start = if is_rest(paths, wait) { wait.woken } else { wait.start };
            if wait.end.saturating_sub(start) >= stall_ns {
                jobs.push(Job::of_actor(actor, (start, wait.end), weight, stall_ns));
            }
        }
    }
    jobs
}

/// Whether the actor slept because it had nothing to do, as far as its wait tells.
fn is_rest(paths: &Paths, wait: &Wait) -> bool {
    use Primitive::{Device, Pause, Stopped};
    let primitive = paths.graph.primitive(wait);
    primitive.is_some_and(|it| !matches!(it, Device | Pause | Stopped)) && !paths.is_turn(wait)
}
