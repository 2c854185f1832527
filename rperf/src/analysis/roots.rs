//! What each wait is for, and the root of a chain of them.

use rustc_hash::FxHashMap;

use super::ledger::{Account, Culprit};
use super::waits::Waits;
use super::{peers, spinning};
use crate::trace::schedule::Waker;
use crate::trace::{Primitive, ResourceId, Wait};

const LONGEST_CHAIN: usize = 16;
/// A thread that is ready for longer is not merely being woken.
const LONGEST_WAKEUP_NS: u64 = 1_000_000;
/// The first samples in a spin loop are taken for work.
const UNDECODED_SAMPLES: usize = 8;
/// Threads that do less of the subject's work than this are housekeeping.
const LEAST_SHARE_OF_WORK: f64 = 0.02;
/// Unless they use this much of a core, as those may that queue on a large machine.
const ENOUGH_CORES: f64 = 0.25;
/// In a server, so are those that use less of one core than this.
const LEAST_CORES_IN_A_SERVER: f64 = 0.01;
/// And those that run by a timer and do less of its work than this, as a cache's cleaner does.
const LEAST_SHARE_BY_TIMER: f64 = 0.25;

pub struct Roots<'a> {
    pub waits: Waits<'a>,
    /// By resource.
    pub behaviours: Vec<Behaviour>,
}

pub struct Behaviour {
    pub is_turn: bool,
    is_signalled: bool,
    /// Its spinners do nothing else, and so wait for nobody's work in particular.
    pub is_only_polled: bool,
    /// Whether its waiters do a real part of the work, and so could use a core.
    pub has_workers: bool,
    /// The samples of useful work that its spinners waited for.
    pub spun_for: Vec<usize>,
}

pub struct Root {
    pub account: Account,
    /// The holder of a lock, if it is asleep itself.
    pub sleeping_holder: Option<Culprit>,
}

impl<'a> Roots<'a> {
    pub fn new(waits: Waits<'a>) -> Self {
        let schedule = &waits.trace.schedule;
        let mut running = FxHashMap::<u32, f64>::default();
        for run in schedule.runs.iter().filter(|run| waits.subject.threads.contains(&run.tid)) {
            // A short run is seen only if it contains a point of the grid, and stands for a step.
            let steps = (run.end >> schedule.grid_shift) - (run.start >> schedule.grid_shift);
            *running.entry(run.tid).or_default() += (steps << schedule.grid_shift) as f64;
        }
        let resources = waits.trace.resources.iter().zip(&waits.usage);
        let is_server = resources
            .clone()
            .any(|(it, usage)| it.primitive == Primitive::Request && !usage.waiters.is_empty());
        let duration = (schedule.window.end - schedule.window.start) as f64;
        let all_running: f64 = running.values().sum();
        let least = (LEAST_SHARE_OF_WORK * all_running).min(ENOUGH_CORES * duration);
        let least = least.max(if is_server { LEAST_CORES_IN_A_SERVER * duration } else { 0.0 });
        let mut work = FxHashMap::<u32, usize>::default();
        waits.work().for_each(|(_, sample)| *work.entry(sample.tid).or_default() += 1);
        let behaviour = |id: ResourceId| {
            let usage = &waits.usage[id];
            let primitive = waits.trace.resources[id].primitive;
            let least = match primitive {
                Primitive::Timer if is_server => least.max(LEAST_SHARE_BY_TIMER * all_running),
                _ => least,
            };
            let has_workers =
                usage.waiters.iter().filter_map(|tid| running.get(tid)).sum::<f64>() >= least;
            let spun_for = spinning::awaited(&waits, id);
            let awaited =
                if spun_for.len() > usage.awaited.len() { &spun_for } else { &usage.awaited };
            let is_only_polled = primitive != Primitive::Barrier
                && usage.wakers.is_empty()
                && 50
                    * usage
                        .waiters
                        .iter()
                        .filter_map(|tid| work.get(tid))
                        .map(|count| count.saturating_sub(UNDECODED_SAMPLES))
                        .sum::<usize>()
                    < usage.spins.len();
            let takes_turns = || {
                has_workers && !usage.waiters.is_empty() && peers::take_turns(&waits, id, awaited)
            };
            let is_turn = !is_only_polled && (primitive == Primitive::Lock || takes_turns());
            Behaviour {
                is_turn,
                is_signalled: usage.is_signalled(),
                is_only_polled,
                has_workers,
                spun_for,
            }
        };
        let behaviours = (0..waits.usage.len()).map(behaviour).collect();
        Self { waits, behaviours }
    }

    /// What a sleep is for, by itself. `None` for a join, or for a thread that is merely parked.
    pub fn purpose(&self, wait: &Wait) -> Option<Account> {
        use Primitive::*;
        let id = wait.point?.resource;
        let is_woken_by_subject = self.waits.own_waker(wait).is_some();
        let is_signalled = self.behaviours[id].is_signalled;
        Some(match (self.waits.trace.resources[id].primitive, wait.waker) {
            (Lock, _) => Account::Turn(id),
            (Pause, _) => Account::Pause(id),
            (Stopped, _) => Account::Stopped,
            (Timer, _) => Account::Sleep(id),
            (Device, _) => Account::Io(id),
            (Join, _) => return None,
            _ if is_woken_by_subject => self.account_of(id),
            (Request, _) => Account::NoDemand,
            (_, Waker::Thread(_) | Waker::Network | Waker::Disk) => Account::Io(id),
            (Stream, Waker::Nobody) if !is_signalled => Account::Io(id),
            (_, _) if is_signalled => self.account_of(id),
            (Pool, _) | (_, Waker::Nobody) => return None,
            (_, Waker::Timer | Waker::Unknown) => Account::Sleep(id),
        })
    }

    /// Of a resource that the subject's threads wait on for each other.
    pub fn account_of(&self, id: ResourceId) -> Account {
        if self.behaviours[id].is_turn { Account::Turn(id) } else { Account::Output(id) }
    }

    /// Whether a sleeper could use an idle core if it did not have to wait. One that sleeps through
    /// much of the run, as a main thread does until the end, is like one that joins.
    pub fn claims_a_core(&self, wait: &Wait) -> bool {
        let window = &self.waits.trace.schedule.window;
        let is_brief = 4 * (wait.woken - wait.start) < window.end - window.start;
        let has_workers =
            wait.point.is_some_and(|point| self.behaviours[point.resource].has_workers);
        match self.purpose(wait) {
            Some(Account::Turn(_) | Account::Stopped) => true,
            Some(Account::NoDemand | Account::Pause(_)) => has_workers,
            Some(Account::Io(_)) => has_workers && (is_brief || wait.waker != Waker::Nobody),
            Some(_) => has_workers && is_brief,
            None => false,
        }
    }

    /// The quota that keeps a ready thread from running, if one does.
    pub fn quota_of(&self, wait: &Wait, time: u64) -> Option<Account> {
        let trace = self.waits.trace;
        let is_long =
            wait.end - wait.woken > LONGEST_WAKEUP_NS && !trace.machine.throttlings.is_empty();
        let pid = trace.schedule.threads.get(&wait.tid).filter(|_| is_long)?.pid;
        let position = trace.machine.throttlings.iter().position(|quota| {
            let next = quota.periods.get(quota.periods.partition_point(|it| it.end <= time));
            quota.pids.contains(&pid) && next.is_some_and(|period| period.contains(&time))
        });
        position.map(Account::Quota)
    }

    /// Why a thread is ready while a core is idle. Being woken is part of the wait that it ends.
    pub fn of_ready(&self, wait: &Wait, time: u64) -> Account {
        let is_waking = wait.end - wait.woken <= LONGEST_WAKEUP_NS && self.claims_a_core(wait);
        let purpose = self.purpose(wait).filter(|_| is_waking);
        self.quota_of(wait, time).or(purpose).unwrap_or(Account::Scheduling)
    }

    /// Follows a sleeper to the thread that it waits for, and so on. The first lock on the way is
    /// the root, whatever its holder does, since nobody else would have had to wait with it.
    pub fn of_sleeper(&self, mut wait: &'a Wait, time: u64) -> Root {
        let mut root = Root { account: Account::Unexplained, sleeping_holder: None };
        for _ in 0..LONGEST_CHAIN {
            let purpose = self.purpose(wait);
            match (root.account, purpose, wait.point) {
                (Account::Turn(_), other, Some(point)) if other != Some(root.account) => {
                    let site = root.sleeping_holder.map_or(point.site, |(site, _)| site);
                    root.sleeping_holder = Some((site, Some(point.resource)));
                }
                (_, Some(purpose), _) => root.account = purpose,
                _ => {}
            }
            let goes_on = matches!(purpose, None | Some(Account::Turn(_) | Account::Output(_)));
            let awaited = self.waits.awaited_thread(wait, time).filter(|_| goes_on);
            let Some(next) = awaited.and_then(|tid| self.waits.of_thread(tid, time)) else { break };
            if time > next.woken {
                let quota = self.quota_of(next, time);
                return quota.map_or(root, |account| Root { account, sleeping_holder: None });
            }
            wait = next;
        }
        root
    }
}
