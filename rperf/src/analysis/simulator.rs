//! Runs made-up programs on any number of CPUs, and keeps what the probes would have sent.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rperf_common::scheduler::spans_grid;

use super::subjects::Subject;
use crate::schema::Site;
use crate::trace::schedule::{self, Run, Schedule, Thread, Waker};
use crate::trace::{
    Call, CodeSite, CpuState, Primitive, Resource, ResourceId, Sample, SiteId, Trace, Wait,
    WaitPoint,
};

const START: u64 = 1 << 32;
const GRID_SHIFT: u32 = 20;
const SAMPLE_NS: u64 = 2_003_000;

#[derive(Clone, Copy)]
pub enum Step {
    /// In a function of that name, for about so many microseconds.
    Work(&'static str, u64),
    /// Takes a unit of the named resource, and sleeps until there is one.
    Take(&'static str),
    Give(&'static str),
    /// Waits until so many threads have come.
    Meet(&'static str, usize),
    /// For so many microseconds.
    Io(&'static str, u64),
}

struct Waitable {
    units: usize,
    queue: VecDeque<usize>,
}

struct Task {
    routine: &'static str,
    steps: Vec<Step>,
    next: usize,
    /// How long its work takes, against the usual.
    percent: u64,
    cpu: Option<(u32, u64)>,
    /// The wait that it is in.
    wait: Option<Wait>,
}

pub struct Machine {
    cpus: u32,
    free_cpus: Vec<u32>,
    ready: VecDeque<usize>,
    tasks: Vec<Task>,
    waitables: Vec<Waitable>,
    /// When a task goes on.
    events: BinaryHeap<Reverse<(u64, usize)>>,
    now: u64,
    random: u64,
    trace: Trace,
}

impl Machine {
    pub fn new(cpus: u32, seed: u64) -> Self {
        let (ready, tasks, waitables, events) = Default::default();
        let trace = Trace {
            schedule: Schedule { grid_shift: GRID_SHIFT, ..Schedule::starting(START) },
            sample_ns: SAMPLE_NS,
            has_stacks: true,
            ..Trace::default()
        };
        Self {
            cpus,
            free_cpus: (0..cpus).collect(),
            ready,
            tasks,
            waitables,
            events,
            now: START,
            random: seed,
            trace,
        }
    }

    pub fn resource(mut self, name: &str, primitive: Primitive, units: usize) -> Self {
        self.trace.resources.push(Resource {
            name: name.into(),
            primitive,
            type_name: String::new(),
        });
        self.waitables.push(Waitable { units, queue: VecDeque::new() });
        self
    }

    /// Each thread repeats the steps without end.
    pub fn threads(mut self, count: usize, routine: &'static str, steps: &[Step]) -> Self {
        for _ in 0..count {
            let (id, thread) =
                (self.tasks.len(), Thread { pid: 1, is_target: true, ..Thread::default() });
            self.trace.schedule.threads.insert(id as u32, thread);
            self.tasks.push(Task {
                routine,
                steps: steps.into(),
                next: 0,
                percent: 100,
                cpu: None,
                wait: None,
            });
            self.begin_wait(id, None);
            self.ready.push_back(id);
        }
        self
    }

    /// Gives the last thread a CPU on which all takes so many percent as long.
    pub fn slow_down(mut self, percent: u64) -> Self {
        self.tasks.last_mut().expect("there is a thread").percent = percent;
        self
    }

    pub fn run(mut self, milliseconds: u64) -> (Trace, Subject) {
        let end = START + milliseconds * 1_000_000;
        self.dispatch();
        while let Some(Reverse((time, id))) = self.events.pop().filter(|event| event.0.0 < end) {
            self.now = time;
            match self.tasks[id].cpu {
                Some(_) => self.advance(id),
                None => self.wake(id, Waker::Timer),
            }
            self.dispatch();
        }
        self.now = end;
        for id in 0..self.tasks.len() {
            self.leave_cpu(id);
            self.end_wait(id);
        }
        self.trace.schedule.window.end = end;
        self.trace.samples.retain(|sample| sample.time < end);
        self.trace.samples.sort_by_key(|sample| sample.time);
        let threads = (0..self.tasks.len() as u32).collect();
        (self.trace, Subject { threads, cpus: (0..self.cpus).collect(), ..Subject::default() })
    }

    fn dispatch(&mut self) {
        while !self.free_cpus.is_empty()
            && let Some(id) = self.ready.pop_front()
        {
            self.end_wait(id);
            self.tasks[id].cpu = self.free_cpus.pop().map(|cpu| (cpu, self.now));
            self.advance(id);
        }
    }

    /// Runs a task until it works or sleeps.
    fn advance(&mut self, id: usize) {
        loop {
            let task = &mut self.tasks[id];
            let step = task.steps[task.next % task.steps.len()];
            task.next += 1;
            match step {
                Step::Work(function, us) => return self.work(id, function, us),
                Step::Take(name) => {
                    let resource = self.resource_id(name);
                    match self.waitables[resource].units.checked_sub(1) {
                        Some(left) => self.waitables[resource].units = left,
                        None => return self.queue_up(id, resource),
                    }
                }
                Step::Give(name) => {
                    let resource = self.resource_id(name);
                    match self.waitables[resource].queue.pop_front() {
                        Some(next) => self.wake(next, Waker::Thread(id as u32)),
                        None => self.waitables[resource].units += 1,
                    }
                }
                Step::Meet(name, parties) => {
                    let resource = self.resource_id(name);
                    if self.waitables[resource].queue.len() + 1 < parties {
                        return self.queue_up(id, resource);
                    }
                    for other in std::mem::take(&mut self.waitables[resource].queue) {
                        self.wake(other, Waker::Thread(id as u32));
                    }
                }
                Step::Io(name, us) => {
                    self.leave_cpu(id);
                    self.begin_wait(id, Some(self.resource_id(name)));
                    let done = self.now + self.about(us);
                    return self.events.push(Reverse((done, id)));
                }
            }
        }
    }

    fn about(&mut self, us: u64) -> u64 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        us * (950 + (self.random >> 33) % 100)
    }

    fn work(&mut self, id: usize, function: &str, us: u64) {
        let percent = self.tasks[id].percent;
        let end = self.now + self.about(us) * percent / 100;
        for tick in self.now.div_ceil(SAMPLE_NS)..end.div_ceil(SAMPLE_NS) {
            let (site, time) = (self.site(function, self.tasks[id].routine), tick * SAMPLE_NS);
            let sample = Sample {
                time,
                tid: id as u32,
                site,
                state: CpuState::Work,
                reference_ns: 4 * percent as u32,
                ..Sample::default()
            };
            self.trace.samples.push(sample);
        }
        self.events.push(Reverse((end, id)));
    }

    fn site(&mut self, function: &str, caller: &str) -> SiteId {
        let (functions, sites) = (&mut self.trace.functions, &mut self.trace.sites);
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
        self.trace.resources.iter().position(|it| it.name == name).expect("it was declared")
    }

    fn queue_up(&mut self, id: usize, resource: ResourceId) {
        self.waitables[resource].queue.push_back(id);
        self.leave_cpu(id);
        self.begin_wait(id, Some(resource));
    }

    fn leave_cpu(&mut self, id: usize) {
        let Some((cpu, start)) = self.tasks[id].cpu.take() else { return };
        self.free_cpus.push(cpu);
        if spans_grid(start, self.now, GRID_SHIFT.into()) {
            self.trace.schedule.runs.push(Run {
                tid: id as u32,
                cpu,
                start,
                end: self.now,
                is_target: true,
            });
        }
    }

    fn begin_wait(&mut self, id: usize, resource: Option<ResourceId>) {
        let site = self.site("wait", self.tasks[id].routine);
        let point = resource.map(|resource| WaitPoint { resource, site, queue: 0 });
        let (tid, start, woken) =
            (id as u32, self.now, if point.is_some() { u64::MAX } else { self.now });
        self.tasks[id].wait = Some(schedule::Wait {
            tid,
            start,
            woken,
            end: 0,
            point,
            waker: Waker::Nobody,
            woken_from: None,
        });
    }

    fn wake(&mut self, id: usize, waker: Waker) {
        let wait = self.tasks[id].wait.as_mut().expect("it sleeps");
        (wait.woken, wait.waker) = (self.now, waker);
        // Linux prefers a thread that has just been given a lock too.
        if waker == Waker::Timer { self.ready.push_back(id) } else { self.ready.push_front(id) }
    }

    fn end_wait(&mut self, id: usize) {
        let Some(mut wait) = self.tasks[id].wait.take() else { return };
        (wait.woken, wait.end) = (wait.woken.min(self.now), self.now);
        if spans_grid(wait.start, wait.end, GRID_SHIFT.into())
            || wait.start / SAMPLE_NS != wait.woken / SAMPLE_NS
        {
            self.trace.schedule.waits.push(wait);
        }
    }
}
