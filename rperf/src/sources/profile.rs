//! Keeps the CPU clock's samples, each with what its thread was doing: working, spinning, or in a
//! system call.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::clock::pace::MOST_SAMPLES;
use super::clock::{self, Clock, ClockSample, Subscription};
use super::scheduler::system_calls::SystemCall;
use crate::cache::Cache;
use crate::decode::plan::REACH;
use crate::decode::spin::{Role, backs_off_from_lock};
use crate::decode::{self, Architecture, Loops};
use crate::process::{Code, CodeCache, Data, NoticedLock, Processes, Stack, is_kernel};
use crate::recorder::{Session, Source};
use crate::runtimes::Activity;
use crate::runtimes::native::frames::symbol_frame;

/// Decoding is dear, and a spin loop is short, so it soon has this many samples at one place.
const SAMPLES_FOR_DECODING: u32 = 3;

pub struct Sample {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    /// How long a fixed loop took on its CPU. Zero without stacks.
    pub reference_ns: u32,
    /// As in the trace.
    pub repeats: Option<bool>,
    pub doing: Arc<Doing>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Doing {
    pub stack: Stack,
    pub instruction: Instruction,
    pub activity: Activity,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    Plain,
    /// Just after a load that streams through memory.
    Streaming,
    /// In a spin loop, with the word that it polls.
    Spinning(Role, Option<Data>),
    /// In the futex call, on this word.
    Futex(Data),
    /// In `sched_yield`.
    Yielding(Role),
}

/// The samples of a period.
pub struct Samples {
    /// In order of time.
    pub all: Vec<Sample>,
    /// The CPU time that each stands for.
    pub each_ns: u64,
    /// Without stacks, time in the kernel is not sampled either.
    pub has_stacks: bool,
}

pub struct Profile {
    subscription: Subscription,
    options: clock::Options,
    architecture: Architecture,
    samples: Vec<Sample>,
    /// How many times the samples have been halved.
    coarseness: u32,
    first_coarseness: u32,
    interned: FxHashSet<Arc<Doing>>,
    loops: CodeCache<Loops>,
    /// Whether code is in the C library's `sched_yield`, around its system call.
    yields: Cache<Code, bool, { 1 << 15 }>,
    /// By the call of `sched_yield`.
    yield_roles: Cache<Code, Role, 4096>,
    /// A hash of the registers, by thread and instruction.
    states: Cache<(u32, u64), u64, 4096>,
}

impl Profile {
    pub fn open(clock: &mut Clock) -> Self {
        let coarseness = clock.options.stack_stride.max(1).ilog2();
        Self {
            subscription: clock.subscribe(),
            options: clock.options,
            architecture: clock.architecture,
            samples: Vec::new(),
            coarseness,
            first_coarseness: coarseness,
            interned: FxHashSet::default(),
            loops: CodeCache::new(clock.architecture, SAMPLES_FOR_DECODING, Loops::around),
            yields: Cache::default(),
            yield_roles: Cache::default(),
            states: Cache::default(),
        }
    }

    pub fn take(&mut self, session: &Session) -> Samples {
        let mut all = std::mem::take(&mut self.samples);
        all.sort_by_key(|sample| sample.time);
        let each_ns = (self.options.period.as_nanos() as u64) << self.coarseness;
        self.interned.clear();
        self.set_coarseness(self.first_coarseness, session);
        Samples { all, each_ns, has_stacks: self.has_stacks() }
    }

    fn has_stacks(&self) -> bool {
        self.options.stack_stride != 0
    }

    fn set_coarseness(&mut self, coarseness: u32, session: &Session) {
        self.coarseness = coarseness;
        let cpus = session.probes.iter().flat_map(|probes| &*probes.cpus);
        cpus.filter(|_| self.has_stacks()).for_each(|cpu| cpu.stack_stride.set(1 << coarseness));
    }

    fn doing(&mut self, sample: &ClockSample, session: &mut Session) -> Doing {
        let Session { processes, runtimes, .. } = session;
        let (pid, time) = (sample.registers.pid, sample.registers.time);
        let registers = &sample.registers.registers;
        let ip = self.architecture.instruction_pointer(registers);
        let code = processes.code_at(pid, time, ip);
        let stack = match &sample.context {
            Some(context) => context.stack.clone(),
            None => processes.intern_stack(&[code]),
        };
        let call = sample.context.as_ref().and_then(|context| context.system_call);
        let instruction = match call.map(|(number, argument)| (SystemCall::of(number), argument)) {
            Some((SystemCall::Futex, word)) => {
                Instruction::Futex(processes.data_at(pid, time, word))
            }
            Some((SystemCall::Yield, _)) => {
                Instruction::Yielding(self.role_of_yield(&stack, processes))
            }
            _ => self.user_instruction(sample, (code, &stack), processes),
        };
        let activity = runtimes.activity(processes.space_of(pid, time), &stack, processes);
        Doing { stack, instruction, activity }
    }

    fn repeats(&mut self, ClockSample { registers: sample, .. }: &ClockSample) -> Option<bool> {
        let registers = &sample.registers[..self.architecture.register_words()];
        let ip =
            Some(self.architecture.instruction_pointer(registers)).filter(|ip| !is_kernel(*ip))?;
        let state = FxBuildHasher.hash_one(registers);
        self.states.put((sample.tid, ip), state).map(|last| last == state)
    }

    fn user_instruction(
        &mut self,
        ClockSample { registers: sample, .. }: &ClockSample,
        (code, stack): (Code, &[Code]),
        processes: &mut Processes,
    ) -> Instruction {
        let Code::File { .. } = code else { return Instruction::Plain };
        let Some(loops) = self.loops.at(sample, processes) else { return Instruction::Plain };
        if let Some(spin) = loops.spin.as_ref().filter(|spin| spin.is_waiting(&sample.registers)) {
            let word = spin.awaited.map(|awaited| awaited.value(&sample.registers));
            let word = word.map(|at| processes.data_at(sample.pid, sample.time, at));
            return Instruction::Spinning(spin.role, word);
        }
        let is_yielding = || symbol_frame(processes, code).frame.function.ends_with("sched_yield");
        match (*self.yields.get_or_insert(code, is_yielding), loops.is_streaming) {
            (true, _) => Instruction::Yielding(self.role_of_yield(stack, processes)),
            (_, true) => Instruction::Streaming,
            _ => Instruction::Plain,
        }
    }

    /// The innermost user frame is the C library's, and the next has the loop.
    fn role_of_yield(&mut self, stack: &[Code], processes: &Processes) -> Role {
        let caller = stack.iter().filter(|code| !matches!(code, Code::Kernel(_))).nth(1);
        let Some(&caller) = caller else { return Role::Flag };
        *self.yield_roles.get_or_insert(caller, || {
            let (before, bytes) =
                processes.code_around(caller.offset_by(1), REACH).unwrap_or_default();
            let around = decode::Code { start: 0, bytes: &bytes };
            let is_lock = backs_off_from_lock(before, around, self.architecture);
            if is_lock { Role::Acquire } else { Role::Flag }
        })
    }
}

impl Source for Profile {
    fn drain(&mut self, session: &mut Session) {
        while let Ok(batch) = self.subscription.try_recv() {
            for sample in batch.iter().filter(|sample| sample.registers.watched == 0) {
                let (time, pid, tid) =
                    (sample.registers.time, sample.registers.pid, sample.registers.tid);
                if sample.context.is_some() == self.has_stacks()
                    && clock::is_kept(time, self.coarseness)
                {
                    let doing = Arc::new(self.doing(sample, session));
                    let known = self.interned.get(&doing).cloned();
                    if let (None, Instruction::Spinning(Role::Acquire, Some(word))) =
                        (&known, &doing.instruction)
                    {
                        session.processes.noticed_locks.add(NoticedLock::spun_for(pid, tid, word));
                    }
                    self.interned.insert(doing.clone());
                    let reference_ns = sample.context.as_ref().map_or(0, |it| it.reference_ns);
                    let repeats = self.repeats(sample);
                    self.samples.push(Sample {
                        time,
                        pid,
                        tid,
                        reference_ns,
                        repeats,
                        doing: known.unwrap_or(doing),
                    });
                }
            }
        }
        // The clock may have slowed down by itself.
        let for_room = self.coarseness + u32::from(self.samples.len() > MOST_SAMPLES);
        let coarseness = for_room.max(clock::halvings(session));
        if coarseness > self.coarseness {
            self.set_coarseness(coarseness, session);
            self.samples.retain(|sample| clock::is_kept(sample.time, self.coarseness));
            self.interned.retain(|doing| Arc::strong_count(doing) > 1);
        }
    }
}
