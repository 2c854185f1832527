//! Keeps the CPU clock's samples, each with what its thread was doing: working, spinning, or in a
//! system call.

use std::hash::BuildHasher;
use std::num::NonZero;
use std::sync::Arc;

use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::clock::{self, Clock, ClockSample, Subscription};
use super::scheduler::system_calls::SystemCall;
use crate::decode::plan::REACH;
use crate::decode::spin::{Role, Spin, backs_off_from_lock};
use crate::decode::stream::follows_streaming_load;
use crate::decode::{self, Architecture};
use crate::process::{Code, Data, Processes, Stack, is_kernel};
use crate::recorder::{Session, Source};
use crate::runtimes::Activity;
use crate::runtimes::native::frames::symbol_frame;

/// Beyond this, every other sample is dropped and the clock copies half as many stacks.
const MOST_SAMPLES: usize = 32_768;
/// Decoding is dear, and a spin loop is short, so it soon has this many samples at one place.
const SAMPLES_BEFORE_DECODING: u32 = 2;
const STATES_REMEMBERED: NonZero<usize> = NonZero::new(4096).unwrap();
const MOST_REMEMBERED: usize = 1 << 16;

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

enum Decoding {
    /// It has had this many samples.
    NotYet(u32),
    Done {
        spin: Option<Spin>,
        is_streaming: bool,
        /// In the C library's `sched_yield`, around its system call.
        is_yielding: bool,
    },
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
    /// By address too, since a loop may poll one that is relative to its own.
    decodings: FxHashMap<(Code, u64), Decoding>,
    /// By the call of `sched_yield`.
    yield_roles: FxHashMap<Code, Role>,
    /// A hash of the registers, by thread and instruction.
    states: LruCache<(u32, u64), u64>,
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
            decodings: FxHashMap::default(),
            yield_roles: FxHashMap::default(),
            states: LruCache::new(STATES_REMEMBERED),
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
            _ if is_kernel(ip) => Instruction::Plain,
            _ => match self.decode(code, ip, registers, processes) {
                Decoding::Done { spin: Some(spin), .. } if spin.is_waiting(registers) => {
                    let word = spin.awaited.map(|awaited| awaited.value(registers));
                    Instruction::Spinning(
                        spin.role,
                        word.map(|at| processes.data_at(pid, time, at)),
                    )
                }
                Decoding::Done { is_yielding: true, .. } => {
                    Instruction::Yielding(self.role_of_yield(&stack, processes))
                }
                Decoding::Done { is_streaming: true, .. } => Instruction::Streaming,
                _ => Instruction::Plain,
            },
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

    /// The innermost user frame is the C library's, and the next has the loop.
    fn role_of_yield(&mut self, stack: &[Code], processes: &Processes) -> Role {
        let caller = stack.iter().filter(|code| !matches!(code, Code::Kernel(_))).nth(1);
        let Some(&caller) = caller else { return Role::Flag };
        if self.yield_roles.len() >= MOST_REMEMBERED {
            self.yield_roles.clear();
        }
        *self.yield_roles.entry(caller).or_insert_with(|| {
            let (before, bytes) =
                processes.code_around(caller.offset_by(1), REACH).unwrap_or_default();
            let around = decode::Code { start: 0, bytes: &bytes };
            let is_lock = backs_off_from_lock(before, around, self.architecture);
            if is_lock { Role::Acquire } else { Role::Flag }
        })
    }

    fn decode(
        &mut self,
        code: Code,
        ip: u64,
        registers: &[u64],
        processes: &Processes,
    ) -> &Decoding {
        if self.decodings.len() >= MOST_REMEMBERED {
            self.decodings.clear();
        }
        let decoding = self.decodings.entry((code, ip)).or_insert(Decoding::NotYet(0));
        if let (Decoding::NotYet(seen), Code::File { .. }) = (&mut *decoding, code) {
            *seen += 1;
            if *seen > SAMPLES_BEFORE_DECODING {
                let (before, bytes) = processes.code_around(code, REACH).unwrap_or_default();
                let around = decode::Code { start: ip - before, bytes: &bytes };
                let architecture = self.architecture.of_thread(registers);
                *decoding = Decoding::Done {
                    spin: architecture.and_then(|it| Spin::at(ip, around, it)),
                    is_yielding: symbol_frame(processes, code)
                        .frame
                        .function
                        .ends_with("sched_yield"),
                    is_streaming: architecture
                        .is_some_and(|it| follows_streaming_load(ip, around, it)),
                };
            }
        }
        decoding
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
        if self.samples.len() > MOST_SAMPLES {
            self.set_coarseness(self.coarseness + 1, session);
            self.samples.retain(|sample| clock::is_kept(sample.time, self.coarseness));
            self.interned.retain(|doing| Arc::strong_count(doing) > 1);
        }
    }
}
