//! Runs made-up programs on any number of CPUs, and records them as the product would: through its
//! own thinning of the schedule, and at its own pace of samples.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rperf_common::windows::TICK_SHIFT;

use crate::schema::Site;
use crate::sources::clock::pace::{MOST_SAMPLES, Pace, is_kept};
use crate::sources::scheduler::thinning::{Detail, Thinning};
use crate::trace::schedule::{ActorId, Run, Schedule, Thread, Waker};
use crate::trace::{
    Call, CodeSite, CpuState, FIRST_TASK, Primitive, Resource, ResourceId, Sample, SiteId, Task,
    Throttling, Trace, Wait, WaitPoint,
};

const START: u64 = 1 << 32;
const TICK_NS: u64 = 1 << TICK_SHIFT;
const TICKS_A_DRAIN: u64 = 24;
const TICKS_A_QUOTA_PERIOD: u64 = 48;
const PID: u32 = 1;

#[derive(Clone, Copy)]
pub enum Step {
    /// In a function of that name, for about so many microseconds.
    Work(&'static str, u64),
    /// Takes a unit of the named resource, and sleeps until there is one.
    Take(&'static str),
    /// The same, but a thread spins.
    Spin(&'static str),
    Give(&'static str),
    /// Waits until so many threads have come.
    Meet(&'static str, usize),
    /// The same, but a thread spins.
    SpinMeet(&'static str, usize),
    /// For so many microseconds.
    Io(&'static str, u64),
    /// Runs the next task that is ready, and sleeps on the named resource while there is none.
    RunTasks(&'static str),
}

struct Waitable {
    units: usize,
    queue: VecDeque<usize>,
}

/// What a thread does when it has a CPU.
#[derive(Clone, Copy, Default)]
enum Activity {
    #[default]
    NextStep,
    /// With the nanoseconds that were left as it last got a CPU.
    Work(SiteId, u64),
    Spinning(SiteId, ResourceId),
}

/// A thread or a task.
#[derive(Default)]
struct Actor {
    id: ActorId,
    routine: &'static str,
    steps: Vec<Step>,
    next: usize,
    /// How long its work takes, against the usual.
    percent: u64,
    /// With the time at which it got there.
    cpu: Option<(u32, u64)>,
    activity: Activity,
    /// When it goes on. An event at any other time is out of date.
    due: Option<u64>,
    wait: Option<Wait>,
    /// The task that a thread runs.
    task: Option<usize>,
}

pub struct Machine {
    free_cpus: Vec<u32>,
    ready: VecDeque<usize>,
    ready_tasks: VecDeque<usize>,
    /// The resource that threads sleep on while no task is ready.
    pool: Option<ResourceId>,
    actors: Vec<Actor>,
    waitables: Vec<Waitable>,
    events: BinaryHeap<Reverse<(u64, usize)>>,
    time_slice_ns: u64,
    /// In ticks of one CPU: what the program may use in a period, and what is left of that.
    quota: Option<(i64, i64)>,
    now: u64,
    random: u64,
    recording: Recording,
}

/// The probes' and the recorder's part.
struct Recording {
    trace: Trace,
    /// Tasks are not watched by the scheduler's probes.
    task_waits: Vec<Wait>,
    thinning: Thinning,
    pace: Pace,
    halvings: u32,
    /// Since the last drain.
    new_intervals: usize,
    new_samples: usize,
}

impl Machine {
    pub fn new(cpus: u32, seed: u64) -> Self {
        let (ready, ready_tasks, actors, waitables, events) = Default::default();
        let mut trace =
            Trace { schedule: Schedule::starting(START), has_stacks: true, ..Trace::default() };
        (trace.machine.cpus, trace.machine.offered_cpus) =
            ((0..cpus).collect(), (0..cpus).collect());
        Self {
            free_cpus: (0..cpus).collect(),
            ready,
            ready_tasks,
            pool: None,
            actors,
            waitables,
            events,
            time_slice_ns: u64::MAX,
            quota: None,
            now: START,
            random: seed,
            recording: Recording {
                trace,
                task_waits: Vec::new(),
                thinning: Thinning::new(Detail::Windows, START),
                pace: Pace::new(START),
                halvings: 0,
                new_intervals: 0,
                new_samples: 0,
            },
        }
    }

    pub fn resource(mut self, name: &str, primitive: Primitive, units: usize) -> Self {
        let resource = Resource { name: name.into(), primitive, type_name: String::new() };
        self.recording.trace.resources.push(resource);
        self.waitables.push(Waitable { units, queue: VecDeque::new() });
        self
    }

    /// Each thread repeats the steps without end.
    pub fn threads(mut self, count: usize, routine: &'static str, steps: &[Step]) -> Self {
        for _ in 0..count {
            let threads = &mut self.recording.trace.schedule.threads;
            let id = threads.len() as u32;
            threads.insert(id, Thread { pid: PID, is_target: true, ..Thread::default() });
            let index = self.add(id, routine, steps);
            self.ready.push_back(index);
        }
        self
    }

    /// As `threads`. They are run by the threads whose step is [`Step::RunTasks`].
    pub fn tasks(mut self, count: usize, routine: &'static str, steps: &[Step]) -> Self {
        for _ in 0..count {
            let tasks = &mut self.recording.trace.tasks;
            tasks.push(Task { pid: PID, name: routine.into(), weight: 1.0 });
            let id = FIRST_TASK + tasks.len() as u32 - 1;
            let index = self.add(id, routine, steps);
            self.ready_tasks.push_back(index);
        }
        self
    }

    fn add(&mut self, id: ActorId, routine: &'static str, steps: &[Step]) -> usize {
        self.actors.push(Actor {
            id,
            routine,
            steps: steps.into(),
            percent: 100,
            ..Actor::default()
        });
        self.begin_wait(self.actors.len() - 1, None);
        self.actors.len() - 1
    }

    /// Gives the last thread a CPU on which all takes so many percent as long.
    pub fn slow_down(mut self, percent: u64) -> Self {
        self.actors.last_mut().expect("there is a thread").percent = percent;
        self
    }

    /// Preempts a thread that has run for so many microseconds while another is ready.
    pub fn time_slice(mut self, us: u64) -> Self {
        self.time_slice_ns = 1000 * us;
        self
    }

    /// Stops all threads for the rest of each tenth of a second in which they have used so many CPUs.
    pub fn quota(mut self, cpus: f64) -> Self {
        let (cgroup, pids) = ("/simulated".into(), [PID].into_iter().collect());
        let throttling = Throttling { cgroup, cpus, pids, ..Throttling::default() };
        self.recording.trace.machine.throttlings.push(throttling);
        let ticks = (cpus * TICKS_A_QUOTA_PERIOD as f64) as i64;
        self.quota = Some((ticks, ticks));
        self
    }

    pub fn record(mut self, milliseconds: u64) -> Trace {
        let end = START + milliseconds * 1_000_000;
        self.dispatch();
        for tick in (START + TICK_NS..end).step_by(TICK_NS as usize) {
            self.run_until(tick);
            self.tick();
        }
        self.run_until(end);
        self.recording.drain(end, self.actors.len());
        for index in 0..self.actors.len() {
            self.leave_cpu(index);
            self.end_wait(index);
        }
        let Recording { mut trace, task_waits, thinning, halvings, .. } = self.recording;
        (trace.schedule.window.end, trace.sample_ns) = (end, TICK_NS << halvings);
        thinning.finish(&mut trace.schedule);
        trace.schedule.waits.extend(task_waits);
        trace
    }

    fn run_until(&mut self, limit: u64) {
        while let Some(&Reverse((time, index))) = self.events.peek().filter(|it| it.0.0 < limit) {
            self.events.pop();
            if self.actors[index].due.take_if(|due| *due == time).is_none() {
                continue;
            }
            self.now = time;
            match self.actors[index].cpu {
                Some(_) => self.advance(index),
                None => self.wake(index, Waker::Timer),
            }
            self.dispatch();
        }
        self.now = limit;
    }

    fn tick(&mut self) {
        let running =
            Vec::from_iter((0..self.actors.len()).filter(|it| self.actors[*it].cpu.is_some()));
        for actor in running.iter().map(|index| &self.actors[*index]) {
            let (site, state) = match actor.activity {
                Activity::Work(site, _) => (site, CpuState::Work),
                Activity::Spinning(site, resource) => (site, CpuState::Spinning(resource)),
                Activity::NextStep => continue,
            };
            let (task, reference_ns) =
                (actor.task.map(|it| self.actors[it].id), 4 * actor.percent as u32);
            let (time, tid) = (self.now, actor.id);
            self.recording.sample(Sample {
                time,
                tid,
                site,
                state,
                reference_ns,
                task,
                ..Sample::default()
            });
        }
        let number = (self.now - START) / TICK_NS;
        if let Some((whole, left)) = &mut self.quota {
            *left -= running.len() as i64;
            if number.is_multiple_of(TICKS_A_QUOTA_PERIOD) {
                *left = *whole + (*left).min(0);
            }
            if *left <= 0 {
                let periods = &mut self.recording.trace.machine.throttlings[0].periods;
                periods.splice(.., std::iter::once(START..u64::MAX));
            }
        }
        let mut waiting = self.ready.len();
        for index in running {
            let ran_ns = self.actors[index].cpu.map_or(0, |(_, since)| self.now - since);
            if self.is_throttled() || (waiting > 0 && ran_ns >= self.time_slice_ns) {
                waiting = waiting.saturating_sub(1);
                self.preempt(index);
            }
        }
        self.dispatch();
        if number.is_multiple_of(TICKS_A_DRAIN) {
            self.recording.drain(self.now, self.actors.len());
        }
    }

    fn is_throttled(&self) -> bool {
        self.quota.is_some_and(|(_, left)| left <= 0)
    }

    fn preempt(&mut self, index: usize) {
        let actor = &mut self.actors[index];
        if let (Activity::Work(_, left), Some(due)) = (&mut actor.activity, actor.due.take()) {
            *left = due - self.now;
        }
        self.leave_cpu(index);
        self.begin_wait(index, None);
        self.ready.push_back(index);
    }

    fn dispatch(&mut self) {
        while !self.free_cpus.is_empty()
            && !self.is_throttled()
            && let Some(index) = self.ready.pop_front()
        {
            self.end_wait(index);
            self.actors[index].cpu = self.free_cpus.pop().map(|cpu| (cpu, self.now));
            match self.actors[index].activity {
                Activity::NextStep => self.advance(index),
                Activity::Work(_, left) => self.go_on_in(index, left),
                Activity::Spinning(..) => {}
            }
        }
    }

    fn go_on_in(&mut self, index: usize, ns: u64) {
        self.actors[index].due = Some(self.now + ns);
        self.events.push(Reverse((self.now + ns, index)));
    }

    /// Runs a thread until it works, spins or sleeps.
    fn advance(&mut self, thread: usize) {
        self.actors[thread].activity = Activity::NextStep;
        while self.actors[thread].cpu.is_some()
            && matches!(self.actors[thread].activity, Activity::NextStep)
        {
            let index = self.actors[thread].task.unwrap_or(thread);
            let actor = &mut self.actors[index];
            let (step, routine) = (actor.steps[actor.next % actor.steps.len()], actor.routine);
            actor.next += 1;
            let spins = matches!(step, Step::Spin(_) | Step::SpinMeet(..));
            match step {
                Step::Work(function, us) => {
                    let ns = self.about(us) * self.actors[thread].percent / 100;
                    self.actors[thread].activity = Activity::Work(self.site(function, routine), ns);
                    self.go_on_in(thread, ns);
                }
                Step::Take(name) | Step::Spin(name) => {
                    let resource = self.resource_id(name);
                    match self.waitables[resource].units.checked_sub(1) {
                        Some(left) => self.waitables[resource].units = left,
                        None => self.queue_up(thread, resource, spins),
                    }
                }
                Step::Give(name) => {
                    let resource = self.resource_id(name);
                    match self.waitables[resource].queue.pop_front() {
                        Some(next) => self.wake(next, Waker::Thread(self.actors[thread].id)),
                        None => self.waitables[resource].units += 1,
                    }
                }
                Step::Meet(name, parties) | Step::SpinMeet(name, parties) => {
                    let resource = self.resource_id(name);
                    if self.waitables[resource].queue.len() + 1 < parties {
                        self.queue_up(thread, resource, spins);
                        continue;
                    }
                    for other in std::mem::take(&mut self.waitables[resource].queue) {
                        self.wake(other, Waker::Thread(self.actors[thread].id));
                    }
                }
                Step::Io(name, us) => {
                    let (sleeper, ns) =
                        (self.block(thread, self.resource_id(name)), self.about(us));
                    self.go_on_in(sleeper, ns);
                }
                Step::RunTasks(name) => {
                    let pool = *self.pool.insert(self.resource_id(name));
                    self.actors[thread].task = self.ready_tasks.pop_front();
                    match self.actors[thread].task {
                        Some(task) => self.end_wait(task),
                        None => self.queue_up(thread, pool, false),
                    }
                }
            }
        }
    }

    fn about(&mut self, us: u64) -> u64 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        us * (950 + (self.random >> 33) % 100)
    }

    fn site(&mut self, function: &str, caller: &str) -> SiteId {
        let Trace { functions, sites, .. } = &mut self.recording.trace;
        sites.iter().position(|known| known.site.stack == [function, caller]).unwrap_or_else(|| {
            let [inner, outer] = [function, caller].map(|name| {
                functions.iter().position(|known| known == name).unwrap_or_else(|| {
                    functions.push(name.into());
                    functions.len() - 1
                })
            });
            let site = Site {
                function: Some(function.into()),
                stack: vec![function.into(), caller.into()],
                ..Site::default()
            };
            let path = vec![
                Call { function: inner, line: 1 },
                Call { function: outer, line: inner as u32 },
            ];
            sites.push(CodeSite { site, path });
            sites.len() - 1
        })
    }

    fn resource_id(&self, name: &str) -> ResourceId {
        let resources = &self.recording.trace.resources;
        resources.iter().position(|it| it.name == name).expect("it was declared")
    }

    fn queue_up(&mut self, thread: usize, resource: ResourceId, spins: bool) {
        let waiter = if spins { thread } else { self.block(thread, resource) };
        if spins {
            let site = self.site("spin", self.actors[thread].routine);
            self.actors[thread].activity = Activity::Spinning(site, resource);
        }
        self.waitables[resource].queue.push_back(waiter);
    }

    /// Puts the thread's task to sleep, or else the thread. Returns which.
    fn block(&mut self, thread: usize, resource: ResourceId) -> usize {
        let sleeper = self.actors[thread].task.take().unwrap_or(thread);
        self.leave_cpu(sleeper);
        self.begin_wait(sleeper, Some(resource));
        sleeper
    }

    fn leave_cpu(&mut self, index: usize) {
        let Some((cpu, start)) = self.actors[index].cpu.take() else { return };
        self.free_cpus.push(cpu);
        self.recording.run(Run {
            tid: self.actors[index].id,
            cpu,
            start,
            end: self.now,
            is_target: true,
        });
    }

    fn begin_wait(&mut self, index: usize, resource: Option<ResourceId>) {
        let site = self.site("wait", self.actors[index].routine);
        let point = resource.map(|resource| WaitPoint { resource, site, queue: 0 });
        let (tid, start) = (self.actors[index].id, self.now);
        let woken = if point.is_some() { u64::MAX } else { start };
        self.actors[index].wait =
            Some(Wait { tid, start, woken, end: 0, point, waker: Waker::Nobody, woken_from: None });
    }

    fn wake(&mut self, index: usize, waker: Waker) {
        let actor = &mut self.actors[index];
        if let Activity::Spinning(..) = actor.activity {
            actor.activity = Activity::NextStep;
            if actor.cpu.is_some() {
                self.go_on_in(index, 0);
            }
            return;
        }
        let (is_task, wait) = (actor.id >= FIRST_TASK, actor.wait.as_mut().expect("it sleeps"));
        // Tasks are sampled, which does not show who woke them.
        (wait.woken, wait.waker) = (self.now, if is_task { Waker::Unknown } else { waker });
        if is_task {
            self.ready_tasks.push_back(index);
            if let Some(idle) = self.pool.and_then(|pool| self.waitables[pool].queue.pop_front()) {
                self.wake(idle, waker);
            }
        } else if waker == Waker::Timer {
            self.ready.push_back(index);
        } else {
            // Linux prefers a thread that has just been given a lock too.
            self.ready.push_front(index);
        }
    }

    fn end_wait(&mut self, index: usize) {
        let Some(wait) = self.actors[index].wait.take() else { return };
        self.recording.wait(Wait { woken: wait.woken.min(self.now), end: self.now, ..wait });
    }
}

impl Recording {
    fn sample(&mut self, sample: Sample) {
        if is_kept(sample.time, self.halvings) {
            self.trace.samples.push(sample);
            self.new_samples += 1;
        }
    }

    fn run(&mut self, run: Run) {
        let (ns, time) =
            (run.end - run.start, self.trace.machine.cpu_times.entry(run.cpu).or_default());
        (time.run_ns, time.cpu_ns) = (time.run_ns + ns, time.cpu_ns + ns);
        self.trace.schedule.threads.entry(run.tid).and_modify(|thread| thread.cpu_ns += ns);
        if self.thinning.sends(run.start, run.end) {
            self.trace.schedule.runs.push(run);
            self.new_intervals += 1;
        }
    }

    fn wait(&mut self, wait: Wait) {
        if wait.tid >= FIRST_TASK {
            self.task_waits.push(wait);
        } else if self.thinning.sends(wait.start, wait.end) {
            self.trace.schedule.waits.push(wait);
            self.new_intervals += 1;
        }
    }

    fn drain(&mut self, now: u64, actors: usize) {
        self.thinning.advance(now, std::mem::take(&mut self.new_intervals), 0);
        // The probes would name a thread again with its next interval.
        let threads = self.trace.schedule.threads.clone();
        let count = actors - self.trace.tasks.len();
        self.thinning.allow_for(count, self.trace.machine.cpus.len());
        self.thinning.fit(&mut self.trace.schedule, count);
        self.trace.schedule.threads = threads;
        let halvings = self.pace.halvings(now, std::mem::take(&mut self.new_samples));
        self.halvings += halvings.max((self.trace.samples.len() > MOST_SAMPLES).into());
        self.trace.samples.retain(|sample| is_kept(sample.time, self.halvings));
    }
}

#[cfg(test)]
mod tests {
    use super::Step::*;
    use super::*;

    fn busy_cores(trace: &Trace) -> f64 {
        let window = &trace.schedule.window;
        let cpu_ns: u64 = trace.machine.cpu_times.values().map(|it| it.cpu_ns).sum();
        cpu_ns as f64 / (window.end - window.start) as f64
    }

    fn queueing(cpus: u32, threads: usize, take: Step) -> Machine {
        let steps = [Work("prepare", 300), take, Work("update", 300), Give("guard")];
        Machine::new(cpus, 1)
            .resource("guard", Primitive::Lock, 1)
            .threads(threads, "serve", &steps)
    }

    #[test]
    fn idle_cpus_take_nothing_from_the_recording_of_a_small_program() {
        let [small, large] = [8, 512].map(|cpus| queueing(cpus, 8, Spin("guard")).record(2000));
        assert_eq!((large.sample_ns, large.samples.len()), (TICK_NS, small.samples.len()));
        assert_eq!(large.schedule.complete, std::slice::from_ref(&large.schedule.window));
        let working = large.samples.iter().filter(|it| it.state == CpuState::Work).count();
        assert!((0.23..0.27).contains(&(working as f64 / large.samples.len() as f64)));
    }

    #[test]
    fn a_full_machine_is_sampled_at_the_pace_that_the_reader_keeps_up_with() {
        let trace =
            Machine::new(512, 1).threads(512, "compress", &[Work("deflate", 20_000)]).record(2000);
        assert!((4000..=8200).contains(&trace.samples.len()), "{}", trace.samples.len());
    }

    #[test]
    fn a_thousand_threads_that_wake_often_leave_hundreds_of_instants() {
        let machine = Machine::new(64, 1).resource("disk", Primitive::Device, 0);
        let trace =
            machine.threads(1000, "serve", &[Work("parse", 50), Io("disk", 4000)]).record(2000);
        assert!(trace.schedule.instants(TICK_NS).len() > 100);
    }

    #[test]
    fn a_quota_holds_the_threads_to_its_cpus() {
        let trace = queueing(16, 8, Spin("guard")).quota(2.0).time_slice(3000).record(1000);
        assert!((1.9..2.2).contains(&busy_cores(&trace)), "{}", busy_cores(&trace));
        assert_eq!(trace.machine.throttlings[0].periods.len(), 1);
    }

    #[test]
    fn tasks_that_queue_leave_their_threads_idle() {
        let trace = Machine::new(8, 1)
            .resource("guard", Primitive::Lock, 1)
            .resource("pool", Primitive::Pool, 0)
            .threads(8, "worker", &[RunTasks("pool")])
            .tasks(
                20,
                "serve",
                &[Work("prepare", 300), Take("guard"), Work("update", 300), Give("guard")],
            )
            .record(500);
        assert!((1.9..2.1).contains(&busy_cores(&trace)), "{}", busy_cores(&trace));
        assert!(trace.samples.iter().all(|sample| sample.task.is_some()));
    }
}
