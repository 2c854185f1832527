//! From a sample of registers to the accesses that it shows.

use rperf_common::clock::RegisterSample;
use rustc_hash::FxHashMap;

use super::watchpoint::WATCHED_BYTES;
use crate::decode;
use crate::decode::Architecture;
use crate::decode::plan::{Doubt, Plan, REACH, Step};
use crate::kernel::memory;
use crate::process::Processes;
use crate::process::{Code, Data, SpaceId};
use crate::sources::memory::access::{Access, Evidence, Memory};

/// Each cache is emptied when it has this many entries.
const MOST_CACHED: usize = 7 << 12;
/// A JIT may put new code where old code was.
const JIT_PLAN_LIFE_NS: u64 = 500_000_000;
/// An instruction that was seen to use one address this many times running is taken to keep to it.
const HABIT: u8 = 3;
const SMALLEST_PAGE: u64 = 4096;
/// The red zone below the stack pointer, and a generous frame above it.
const OWN_STACK: std::ops::Range<i64> = -256..16 << 10;

pub struct Found {
    pub access: Access,
    pub data: Data,
    /// If not, it is only a hint of where a watchpoint should look.
    pub is_sure: bool,
    pub is_on_own_stack: bool,
}

pub struct Locator {
    kernel: Architecture,
    /// Each with the time until which it holds. `None` where the code could not be read.
    plans: FxHashMap<(SpaceId, u64), (Option<Plan>, u64)>,
    /// By thread and instruction: the address that it last surely used, and how many times running.
    habits: FxHashMap<(u32, u64), (u64, u8)>,
    /// Samples whose code could not be read or decoded.
    pub unreadable: u64,
}

impl Locator {
    pub fn new(kernel: Architecture) -> Self {
        Self { kernel, plans: FxHashMap::default(), habits: FxHashMap::default(), unreadable: 0 }
    }

    pub fn accesses(
        &mut self,
        sample: &RegisterSample,
        processes: &mut Processes,
    ) -> impl Iterator<Item = Found> + use<> {
        let mut found = [None, None, None];
        let Some(plan) = self.plan(sample, processes) else {
            self.unreadable += 1;
            return found.into_iter().flatten();
        };
        let stack = self.kernel.stack_pointer(&sample.registers);
        let mut describe = |step: Step, address: u64, evidence, is_sure| {
            let data = processes.data_at(sample.pid, sample.time, address);
            let access = Access {
                time: sample.time,
                pid: sample.pid,
                tid: sample.tid,
                cpu: Some(sample.cpu as u32),
                ip: step.ip,
                address,
                memory: Memory::of(&data),
                physical: None,
                size: Some(step.operand.size),
                reads: step.operand.reads,
                writes: step.operand.writes,
                evidence,
            };
            let is_on_own_stack = OWN_STACK.contains(&(address.wrapping_sub(stack) as i64));
            // Such an access is about to fault.
            let is_user = address >= SMALLEST_PAGE && access.memory != Memory::Kernel;
            is_user.then_some(Found { access, data, is_sure, is_on_own_stack })
        };
        if sample.watched != 0 {
            let hit = self.watched(sample, &plan);
            found[0] =
                hit.and_then(|(step, address)| describe(step, address, Evidence::Sighting, true));
            return found.into_iter().flatten();
        }
        found[0] = plan.previous.and_then(|(step, doubt)| {
            let (address, is_sure) = self.blamed(sample, step, doubt)?;
            describe(step, address, Evidence::Clock, is_sure)
        });
        for (slot, step) in found[1..].iter_mut().zip(plan.upcoming.into_iter().flatten()) {
            let address = step.operand.address.value(&sample.registers);
            self.reinforce(sample.tid, step.ip, address);
            *slot = describe(step, address, Evidence::Sighting, true);
        }
        found.into_iter().flatten()
    }

    /// The address that a clock sample's time went to, and whether that is sure.
    fn blamed(&mut self, sample: &RegisterSample, step: Step, doubt: Doubt) -> Option<(u64, bool)> {
        let address = step.operand.address.value(&sample.registers);
        let habit = self.habits.get(&(sample.tid, step.ip)).copied();
        match doubt {
            Doubt::None => {
                self.reinforce(sample.tid, step.ip, address);
                Some((address, true))
            }
            Doubt::JumpTarget => Some((address, habit.is_some_and(|(known, _)| known == address))),
            Doubt::Clobbered => habit.map(|(known, times)| (known, times >= HABIT)),
            Doubt::LoopHead => None,
        }
    }

    /// The access that tripped a watchpoint.
    fn watched(&mut self, sample: &RegisterSample, plan: &Plan) -> Option<(Step, u64)> {
        let (step, doubt) = match self.kernel.watchpoint_traps_after() {
            true => plan.previous?,
            false => {
                let ip = self.kernel.instruction_pointer(&sample.registers);
                (plan.upcoming[0].filter(|step| step.ip == ip)?, Doubt::None)
            }
        };
        let size = u64::from(step.operand.size);
        let touches_the_word = |address: &u64| {
            *address < sample.watched + WATCHED_BYTES
                && sample.watched < address.saturating_add(size)
        };
        let address = if doubt == Doubt::Clobbered {
            let habit = self.habits.get(&(sample.tid, step.ip)).map(|(known, _)| *known);
            habit.filter(touches_the_word).or((size == WATCHED_BYTES).then_some(sample.watched))?
        } else {
            // It does not after a call or a jump through the word, which traps at its target.
            Some(step.operand.address.value(&sample.registers)).filter(touches_the_word)?
        };
        // A watchpoint sees only its own word, so it shows that an instruction runs, not its habit.
        self.make_room();
        self.habits.entry((sample.tid, step.ip)).or_insert((address, 0));
        Some((step, address))
    }

    fn reinforce(&mut self, tid: u32, ip: u64, address: u64) {
        self.make_room();
        let (known, times) = self.habits.entry((tid, ip)).or_default();
        *times = if *known == address { times.saturating_add(1) } else { 1 };
        *known = address;
    }

    fn make_room(&mut self) {
        if self.habits.len() >= MOST_CACHED {
            self.habits.clear();
        }
    }

    fn plan(&mut self, sample: &RegisterSample, processes: &mut Processes) -> Option<Plan> {
        let ip = self.kernel.instruction_pointer(&sample.registers);
        let key = (processes.space_of(sample.pid, sample.time), ip);
        if let Some((plan, _)) = self.plans.get(&key).filter(|(_, until)| sample.time < *until) {
            return *plan;
        }
        let architecture = self.kernel.of_thread(&sample.registers)?;
        let from_file = code_in_file(processes.code_at(sample.pid, sample.time, ip), processes);
        let until = if from_file.is_some() { u64::MAX } else { sample.time + JIT_PLAN_LIFE_NS };
        let plan =
            from_file.or_else(|| code_in_memory(sample.pid, ip)).and_then(|(before, bytes)| {
                let code = decode::Code { start: ip.checked_sub(before)?, bytes: &bytes };
                Some(Plan::at(ip, code, architecture))
            });
        if self.plans.len() >= MOST_CACHED {
            self.plans.clear();
        }
        self.plans.insert(key, (plan, until));
        plan
    }
}

/// The code around an instruction, and how many of its bytes come before that.
fn code_in_file(code: Code, processes: &Processes) -> Option<(u64, Vec<u8>)> {
    let Code::File { offset, .. } = code else { return None };
    let before = offset.min(REACH);
    Some((before, processes.code_bytes(code.offset_by(-(before as i64)), before + REACH)?))
}

/// The same for a JIT's code, the vDSO's or a 32-bit program's, while the process lives.
fn code_in_memory(pid: u32, ip: u64) -> Option<(u64, Vec<u8>)> {
    // The page before may not be mapped.
    [REACH, (ip % SMALLEST_PAGE).min(REACH)].into_iter().find_map(|before| {
        let bytes = memory::read(pid, pid, ip.checked_sub(before)?, (before + REACH) as usize)?;
        (bytes.len() as u64 > before).then_some((before, bytes))
    })
}
