//! From a sample of registers to the accesses that it shows.

use std::rc::Rc;

use rperf_common::clock::RegisterSample;

use super::rounds::Rounds;
use super::watchpoint::WATCHED_BYTES;
use crate::cache::Cache;
use crate::decode::plan::{Doubt, Plan, Step};
use crate::decode::spin::Role;
use crate::decode::{Architecture, Loops};
use crate::process::{CodeCache, Data, Processes};
use crate::sources::memory::access::{Access, Evidence, Memory};

const MOST_CACHED: usize = 7 << 12;
/// An instruction that was seen to use one address this many times running is taken to keep to it.
const HABIT: u8 = 3;
/// A read that is only likely counts if its instruction was seen at that address this recently.
const HABIT_LIFE_NS: u64 = 250_000_000;
/// Between two hits of a watchpoint, of which each takes ten microseconds in a virtual machine.
const AT_ONCE_NS: u64 = 40_000;
/// Analysing a loop is dear, so it waits for an instruction to have this many samples.
const HOT: u32 = 8;
const SMALLEST_PAGE: u64 = 4096;
/// The red zone below the stack pointer, and a generous frame above it.
const OWN_STACK: std::ops::Range<i64> = -256..16 << 10;

pub struct Located {
    pub access: Access,
    pub data: Data,
    /// If not, it is only a hint of where a watchpoint should look.
    pub is_sure: bool,
    pub is_on_own_stack: bool,
    pub is_atomic: bool,
    /// Of the spin loop that the access is in.
    pub spin: Option<Role>,
    pub is_waiting: bool,
}

/// The address that an instruction last surely used.
#[derive(Clone, Copy, Default)]
struct Habit {
    address: u64,
    /// How many times running.
    times: u8,
    last_seen: u64,
}

pub struct Locator {
    kernel: Architecture,
    plans: CodeCache<Plan>,
    loops: CodeCache<Rc<Loops>>,
    /// By thread and instruction.
    habits: Cache<(u32, u64), Habit, MOST_CACHED>,
    /// By thread and watched word: the time of the last hit.
    last_hits: Cache<(u32, u64), u64, MOST_CACHED>,
    /// Samples whose code could not be read or decoded.
    pub unreadable: u64,
    pub rounds: Rounds,
}

impl Locator {
    pub fn new(kernel: Architecture) -> Self {
        let (habits, last_hits, unreadable, rounds) = Default::default();
        let plans = CodeCache::new(kernel, 1, Plan::at);
        let loops = CodeCache::new(kernel, HOT, |ip, code, of| Loops::around(ip, code, of).into());
        Self { kernel, plans, loops, habits, last_hits, unreadable, rounds }
    }

    pub fn accesses(
        &mut self,
        sample: &RegisterSample,
        processes: &mut Processes,
    ) -> impl Iterator<Item = Located> + use<> {
        let mut found = [const { None }; 5];
        let Some(plan) = self.plans.at(sample, processes).copied() else {
            self.unreadable += 1;
            return found.into_iter().flatten();
        };
        let loops = self.loops.at(sample, processes).cloned();
        let spin = loops.as_ref().and_then(|loops| loops.spin.as_ref());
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
            let spin = spin.filter(|spin| spin.range.contains(&step.ip));
            is_user.then(|| Located {
                access,
                data,
                is_sure,
                is_on_own_stack,
                is_atomic: step.is_atomic,
                spin: spin.map(|spin| spin.role),
                is_waiting: evidence == Evidence::Clock
                    && spin.is_some_and(|spin| spin.is_waiting(&sample.registers)),
            })
        };
        if sample.watched != 0 {
            let hit = self.watched(sample, &plan);
            found[0] =
                hit.and_then(|(step, address)| describe(step, address, Evidence::Sighting, true));
            // Unoptimised code loads each pointer from the stack just before it uses it.
            let next =
                plan.upcoming[0].filter(|_| found[0].as_ref().is_some_and(|it| it.is_on_own_stack));
            found[1] = next.and_then(|step| {
                let address = step.operand.address.value(&sample.registers);
                describe(step, address, Evidence::Sighting, false).filter(|it| !it.is_on_own_stack)
            });
            return found.into_iter().flatten();
        }
        // All the time of a spin goes to the word that it polls.
        let poll = spin.filter(|it| it.is_waiting(&sample.registers)).and_then(|it| it.poll);
        found[0] =
            poll.map(|poll| (poll, Doubt::None)).or(plan.previous).and_then(|(step, doubt)| {
                let (address, is_sure) = self.blamed(sample, step, doubt)?;
                describe(step, address, Evidence::Clock, is_sure)
            });
        if let Some(induction) = loops.as_ref().and_then(|loops| loops.induction.as_ref()) {
            self.rounds.add(sample, induction, found[0].as_ref().map(|it| it.access.ip));
        }
        for (slot, step) in found[1..].iter_mut().zip(plan.upcoming.into_iter().flatten()) {
            let address = step.operand.address.value(&sample.registers);
            self.reinforce(sample, step.ip, address);
            *slot = describe(step, address, Evidence::Sighting, true);
        }
        for (slot, (step, doubt)) in found[3..].iter_mut().zip(plan.likely.into_iter().flatten()) {
            let guess = self.guessed(sample, step, doubt);
            *slot = guess.and_then(|(at, is_sure)| describe(step, at, Evidence::Sighting, is_sure));
        }
        found.into_iter().flatten()
    }

    /// The address that a clock sample's time went to, and whether that is sure.
    fn blamed(&mut self, sample: &RegisterSample, step: Step, doubt: Doubt) -> Option<(u64, bool)> {
        let address = step.operand.address.value(&sample.registers);
        let habit = self.habits.get(&(sample.tid, step.ip)).copied();
        match doubt {
            Doubt::None => {
                self.reinforce(sample, step.ip, address);
                Some((address, true))
            }
            Doubt::JumpTarget => {
                Some((address, habit.is_some_and(|habit| habit.address == address)))
            }
            Doubt::Clobbered => habit.map(|habit| (habit.address, habit.times >= HABIT)),
            Doubt::LoopHead => None,
        }
    }

    /// The address of a read in the loop's next round, and whether that is sure.
    fn guessed(
        &mut self,
        sample: &RegisterSample,
        step: Step,
        doubt: Doubt,
    ) -> Option<(u64, bool)> {
        let habit = self.habits.get(&(sample.tid, step.ip));
        let is_recent = |habit: &Habit| sample.time < habit.last_seen + HABIT_LIFE_NS;
        if doubt == Doubt::Clobbered {
            return habit.filter(|it| is_recent(it)).map(|it| (it.address, it.times >= HABIT));
        }
        let address = step.operand.address.value(&sample.registers);
        Some((address, habit.is_some_and(|habit| is_recent(habit) && habit.address == address)))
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
            let habit = self.habits.get(&(sample.tid, step.ip)).map(|habit| habit.address);
            habit.filter(touches_the_word).or((size == WATCHED_BYTES).then_some(sample.watched))?
        } else {
            // It does not after a call or a jump through the word, which traps at its target.
            Some(step.operand.address.value(&sample.registers)).filter(touches_the_word)?
        };
        // A watchpoint sees only its own word, so it shows that an instruction runs, not its habit.
        // But a thread that is back at once has had little time to spend on other lines.
        let last = self.last_hits.put((sample.tid, sample.watched), sample.time);
        let new = || Habit { address, ..Habit::default() };
        let habit = self.habits.get_or_insert_mut((sample.tid, step.ip), new);
        if habit.address == address {
            habit.last_seen = sample.time;
            if last.is_some_and(|last| sample.time < last + AT_ONCE_NS) {
                habit.times = HABIT.max(habit.times);
            }
        }
        Some((step, address))
    }

    fn reinforce(&mut self, sample: &RegisterSample, ip: u64, address: u64) {
        let habit = self.habits.get_or_insert_mut((sample.tid, ip), Habit::default);
        let times = if habit.address == address { habit.times.saturating_add(1) } else { 1 };
        *habit = Habit { address, times, last_seen: sample.time };
    }
}
