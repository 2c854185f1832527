//! What threads and CPUs were doing at a given time: samples, runs, and the reads and sends that
//! part one request from the next.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::trace::requests::Exchange;
use crate::trace::schedule::{ActorId, Run};
use crate::trace::{CpuState, FIRST_TASK, Primitive, Sample, Trace, Wait};

/// A sample tells of a time this many periods from it, at most.
const NEAR_SAMPLES: u64 = 2;
/// At so many points of a stretch of time, an actor is checked for being at work.
const PROBES: u64 = 8;
const MOST_CALLS_SEARCHED: usize = 256;
/// All who waited for one answer reply within this time of it.
const AFTER_ANSWER_NS: u64 = 10_000_000;

pub struct Activity<'a> {
    trace: &'a Trace,
    /// All of these are in order of time.
    samples: FxHashMap<ActorId, Vec<&'a Sample>>,
    runs_by_cpu: Vec<Vec<&'a Run>>,
    /// When each thread read a request or sent a reply.
    turns: FxHashMap<u32, Vec<u64>>,
    /// When each thread fell asleep with nothing to do, or woke from that.
    rests: FxHashMap<u32, Vec<u64>>,

    callers: FxHashSet<u32>,
}

impl<'a> Activity<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let mut samples = FxHashMap::<_, Vec<_>>::default();
        for sample in &trace.samples {
            for actor in sample.task.into_iter().chain([sample.tid]) {
                samples.entry(actor).or_default().push(sample);
            }
        }
        let (mut turns, mut rests) = <(FxHashMap<_, Vec<_>>, FxHashMap<_, Vec<_>>)>::default();
        for it in &trace.requests.served {
            turns.entry(it.reader).or_default().push(it.read_at);
            turns.entry(it.sender).or_default().push(it.end);
        }
        for wait in &trace.schedule.waits {
            use Primitive::{Poll, Pool, Request};
            let primitive = wait.point.map(|it| trace.resources[it.resource].primitive);
            // A thread that reads no request has only its sleeps to part its pieces of work.
            let is_helper = primitive.is_some() && !turns.contains_key(&wait.tid);
            if is_helper || matches!(primitive, Some(Poll | Pool | Request)) {
                rests.entry(wait.tid).or_default().extend([wait.start, wait.end]);
            }
        }
        turns.values_mut().chain(rests.values_mut()).for_each(|times| times.sort_unstable());
        let mut runs = Vec::from_iter(&trace.schedule.runs);
        runs.sort_by_key(|run| (run.cpu, run.start));
        let by_cpu = runs.chunk_by(|a, b| a.cpu == b.cpu).map(<[_]>::to_vec);
        Self {
            runs_by_cpu: by_cpu.collect(),

            callers: trace.requests.calls.iter().map(|call| call.sender).collect(),
            trace,
            samples,
            turns,
            rests,
        }
    }

    pub fn samples_of(&self, actor: ActorId) -> &[&'a Sample] {
        self.samples.get(&actor).map_or(&[], Vec::as_slice)
    }

    /// The actor's nearest, if that is near.
    pub fn sample(&self, actor: ActorId, time: u64) -> Option<&'a Sample> {
        let samples = self.samples_of(actor);
        let next = samples.partition_point(|sample| sample.time < time);
        let around = samples[next.saturating_sub(1)..].iter().take(2);
        let nearest = around.min_by_key(|sample| sample.time.abs_diff(time))?;
        (nearest.time.abs_diff(time) <= NEAR_SAMPLES * self.trace.sample_ns).then_some(nearest)
    }

    pub fn serves(&self, actor: ActorId) -> bool {
        self.turns.contains_key(&actor)
    }

    pub fn only_serves(&self, actor: ActorId) -> bool {
        self.serves(actor) && !self.callers.contains(&actor)
    }

    pub fn only_calls(&self, actor: ActorId) -> bool {
        self.callers.contains(&actor) && !self.serves(actor)
    }

    /// The last of a thread's times up to `time`, and the first after it.
    fn around(&self, times: &FxHashMap<u32, Vec<u64>>, tid: u32, time: u64) -> (u64, u64) {
        let (times, window) =
            (times.get(&tid).map_or(&[][..], Vec::as_slice), &self.trace.schedule.window);
        let (before, after) = times.split_at(times.partition_point(|it| *it <= time));
        (*before.last().unwrap_or(&window.start), *after.first().unwrap_or(&window.end))
    }

    /// For how long a thread went without a rest, and without turning to another request.
    pub fn time_between_requests(&self, tid: u32, time: u64) -> u64 {
        let (turns, rests) =
            (self.around(&self.turns, tid, time), self.around(&self.rests, tid, time));
        turns.1.min(rests.1).saturating_sub(turns.0.max(rests.0))
    }

    /// Whether this request is the last thing that its reader turned to.
    pub fn is_after_read(&self, request: &Exchange, time: u64) -> bool {
        self.around(&self.turns, request.reader, time).0 == request.read_at
    }

    /// Whether its reply is the next thing that its sender sends.
    pub fn is_before_reply(&self, request: &Exchange, time: u64) -> bool {
        time >= request.read_at && self.around(&self.turns, request.sender, time).1 == request.end
    }

    fn runs_at(&self, time: u64) -> impl Iterator<Item = &'a Run> {
        self.runs_by_cpu.iter().filter_map(move |runs| {
            let run = *runs.get(runs.partition_point(|run| run.end < time))?;
            (run.start < time).then_some(run)
        })
    }

    pub fn is_running(&self, tid: u32, time: u64) -> bool {
        self.runs_at(time).any(|run| run.tid == tid)
    }

    /// What ran on the CPU that a ready thread got in the end, or else on those that it may use.
    pub fn runs_in_the_way(&self, wait: &Wait, time: u64) -> Vec<&'a Run> {
        let next_cpu = self
            .runs_at(wait.end.saturating_add(1))
            .find(|run| run.tid == wait.tid)
            .map(|run| &run.cpu);
        let affinity = self.trace.machine.affinities.iter().find(|it| it.tids.contains(&wait.tid));
        let is_allowed = |run: &&Run| affinity.is_none_or(|it| it.cpus.contains(&run.cpu));
        let runs = Vec::from_iter(self.runs_at(time).filter(is_allowed));
        runs.iter()
            .find(|run| Some(&run.cpu) == next_cpu)
            .map_or_else(|| runs.clone(), |run| vec![run])
    }

    /// The peer of a call that a sleeper waits for: its own, or one that its process made within
    /// the request.
    pub fn call_in_progress(&self, request: &Exchange, wait: &Wait, time: u64) -> Option<String> {
        let (requests, threads) = (&self.trace.requests, &self.trace.schedule.threads);
        let pid = |tid: u32| threads.get(&tid).map(|thread| thread.pid);
        let begun = &requests.calls[..requests.calls.partition_point(|call| call.start <= time)];
        let primitive = wait.point.map(|it| self.trace.resources[it.resource].primitive);
        let is_blocking = primitive == Some(Primitive::Stream) && wait.tid < FIRST_TASK;
        let is_awaited = |call: &&Exchange| {
            // A blocking client may poll for its answer.
            let is_own = call.sender == wait.tid && (is_blocking || time < request.read_at);
            let is_within = call.start >= request.read_at
                && call.end <= request.end
                && pid(call.sender) == pid(request.reader);
            call.end >= time && (is_own || is_within)
        };
        self.peer_of(begun.iter().rev().take(MOST_CALLS_SEARCHED).find(is_awaited)?)
    }

    /// The peer of a call of the request's process that is under way, and whose answer the reply follows.
    pub fn call_just_before_reply(&self, request: &Exchange, time: u64) -> Option<String> {
        let (calls, threads) = (&self.trace.requests.calls, &self.trace.schedule.threads);
        let pid = |tid: u32| threads.get(&tid).map(|thread| thread.pid);
        let is_awaited = |call: &&Exchange| {
            (time..=request.end).contains(&call.end)
                && request.end - call.end < AFTER_ANSWER_NS
                && pid(call.sender) == pid(request.reader)
        };
        let begun = &calls[..calls.partition_point(|call| call.start <= time)];
        self.peer_of(begun.iter().rev().take(MOST_CALLS_SEARCHED).find(is_awaited)?)
    }

    /// A sample at `time` of an actor of the request's process that works for most of the request's
    /// time, and no longer once it is answered. So it is with an actor or a helper thread that was
    /// handed the request while it was busy.
    pub fn work_that_ends_with(&self, request: &Exchange, time: u64) -> Option<&'a Sample> {
        let pid = |tid: u32| self.trace.schedule.threads.get(&tid).map(|thread| thread.pid);
        let step = request.end.saturating_sub(request.read_at) / PROBES;
        let busy_from = |actor, start: u64| {
            (0..PROBES)
                .filter(|at| self.sample(actor, start.saturating_add(at * step)).is_some())
                .count() as u64
        };
        let is_it = |sample: &&Sample| {
            let actor = sample.task.unwrap_or(sample.tid);
            sample.state == CpuState::Work
                && pid(sample.tid) == pid(request.reader)
                && 4 * busy_from(actor, request.read_at) >= 3 * PROBES
                && 2 * busy_from(actor, request.end.saturating_add(AFTER_ANSWER_NS)) <= PROBES
        };
        self.trace.samples_around(time).iter().find(is_it)
    }

    fn peer_of(&self, call: &Exchange) -> Option<String> {
        let peer = self.trace.requests.peers.get(call.endpoint as usize)?;
        Some(match &peer.process {
            Some(process) => format!("{} ({process})", peer.address),
            None => peer.address.clone(),
        })
    }
}
