//! Follows a wait through its wakers to the root: running code, a device, a peer, a timer or a lock.

use rustc_hash::{FxHashMap, FxHashSet};

use super::cpu_use::{CpuUse, Use};
use super::ledger::{Account, Culprit, Root, Source};
use super::purposes::Purposes;
use super::subjects::Subject;
use crate::analysis::rollup::is_under;
use crate::trace::schedule::{ActorId, Waker};
use crate::trace::{FIRST_TASK, KERNEL_LOCK, Primitive, ResourceId, Sample, Wait, WaitPoint};

const LONGEST_CHAIN: usize = 16;
const LONGEST_QUEUE: usize = 256;
/// A thread that is ready for longer is not merely being woken.
const LONGEST_WAKEUP_NS: u64 = 1_000_000;
/// How many of the tasks that last had their turn are asked whether they hold a lock now.
const MOST_SUSPECTS: usize = 8;

pub struct Roots<'a> {
    pub purposes: &'a Purposes<'a>,
    pub cpu: &'a CpuUse<'a>,
    deadlocked: &'a FxHashSet<u32>,
    /// The threads that may use fewer CPUs than the subject has.
    bound: FxHashSet<u32>,
    /// Who waits on each queue, and who syncs a file.
    waiters: FxHashMap<(ResourceId, u64), FxHashSet<ActorId>>,
    syncing: FxHashSet<ActorId>,
    /// Some of the tasks that wait for a timer or for I/O, now and again.
    sleepy_tasks: Vec<ActorId>,
}

/// One wait of a chain.
struct Hop<'a> {
    wait: &'a Wait,
    point: WaitPoint,
    purpose: Option<Account>,
}

/// The actor that the last wait of a chain is for, if that is not asleep.
enum End<'a> {
    Outside,
    Running(ActorId, Option<(&'a Sample, Use)>),
    Ready(&'a Wait),
}

fn sleeps_in_own_code(purposes: &Purposes, wait: &Wait) -> bool {
    wait.point.is_some_and(|it| purposes.graph.trace.is_in_own_code(it.site))
        && matches!(purposes.of(wait), Some(Account::Sleep(_) | Account::Io(_)))
}

fn sleepy_tasks(purposes: &Purposes) -> Vec<ActorId> {
    let (graph, tasks) = (purposes.graph, (FIRST_TASK..).take(purposes.graph.trace.tasks.len()));
    let is_sleepy = |task: &ActorId| {
        graph.waits_of(*task).iter().filter(|it| sleeps_in_own_code(purposes, it)).nth(2).is_some()
    };
    tasks.filter(is_sleepy).take(8 * MOST_SUSPECTS).collect()
}

impl<'a> Roots<'a> {
    pub fn new(purposes: &'a Purposes<'a>, cpu: &'a CpuUse<'a>, subject: &'a Subject) -> Self {
        let affinities = purposes.graph.trace.machine.affinities.iter();
        let narrow = affinities.filter(|it| it.cpus.len() < subject.cpus.len());
        let (mut waiters, mut syncing) =
            (FxHashMap::<_, FxHashSet<_>>::default(), FxHashSet::default());
        for (wait, point) in purposes.graph.waits.iter().filter_map(|it| Some((it, it.point?))) {
            waiters.entry((point.resource, point.queue)).or_default().insert(wait.tid);
            syncing.extend(purposes.is_sync(point.site).then_some(wait.tid));
        }
        let bound = narrow.flat_map(|it| &it.tids).copied().collect();
        Self {
            purposes,
            cpu,
            deadlocked: &subject.deadlocked,
            bound,
            waiters,
            syncing,
            sleepy_tasks: sleepy_tasks(purposes),
        }
    }

    /// What keeps a ready thread from an idle core, if a setting does.
    fn barred_by(&self, wait: &Wait, time: u64) -> Option<Account> {
        let graph = self.purposes.graph;
        let pid = (wait.end - wait.woken > LONGEST_WAKEUP_NS).then(|| graph.pid(wait.tid))?;
        let quota = graph.trace.machine.throttlings.iter().position(|quota| {
            let next = quota.periods.get(quota.periods.partition_point(|it| it.end <= time));
            quota.pids.contains(&pid) && next.is_some_and(|period| period.contains(&time))
        });
        quota.map(Account::Quota).or(self.bound.contains(&wait.tid).then_some(Account::Affinity))
    }

    /// Why a thread is ready while a core is idle. Being woken is part of the wait that it ends.
    pub fn of_ready(&self, wait: &'a Wait, time: u64) -> Root {
        let barred = self.barred_by(wait, time);
        let purpose = self.purposes.of(wait);
        // The kernel may queue a lock's waiter behind its waker, which goes on taking the lock.
        let is_waking = self.purposes.claims_a_core(wait)
            && (wait.end - wait.woken <= LONGEST_WAKEUP_NS
                || matches!(purpose, Some(Account::Turn(_))));
        match purpose.filter(|_| is_waking && barred.is_none()) {
            Some(Account::Running) | None => Root {
                chain: Vec::from_iter(wait.point.map(|it| (it.resource, it.site))),
                waiter: wait.point.map(|point| (wait.tid, point.site)),
                ..Root::of(barred.unwrap_or(Account::Scheduling))
            },
            Some(_) => self.of_sleeper(wait, wait.start.midpoint(wait.woken), false),
        }
    }

    /// `is_sampled` says whether the clock's tick at `time` shows what ran then.
    pub fn of_sleeper(&self, wait: &'a Wait, time: u64, is_sampled: bool) -> Root {
        // A task that has been woken may still wait for its thread.
        let time = time.min(wait.woken);
        let (hops, end) = self.follow(wait, time, is_sampled);
        let running = match end {
            End::Running(actor, sample) => Some((actor, sample)),
            _ => None,
        };
        let culprit_after = |index: usize| match hops.get(index + 1) {
            // A lock's holder is shown where it waits, with what the chain ends in.
            Some(next) => {
                let waits_for = hops[index + 1..].iter().rev().find_map(|hop| hop.purpose);
                Some(Culprit { actor: next.wait.tid, site: Some(next.point.site), waits_for })
            }
            None => running.map(|(actor, sample)| Culprit {
                actor,
                site: sample.map(|it| it.0.site),
                waits_for: None,
            }),
        };
        let wasted = match running {
            Some((_, Some((_, Use::Wasted(account))))) => Some(account),
            _ => None,
        };
        let is_root = |index: &usize| {
            matches!(hops[*index].purpose, Some(Account::Turn(_)))
                && !self.needs_the_same(&hops[*index..], wasted)
        };
        let (account, culprit, length) = match ((0..hops.len()).find(is_root), &end) {
            (_, End::Ready(next)) if let Some(barred) = self.barred_by(next, time) => {
                (barred, None, hops.len())
            }
            (Some(index), _) => (
                hops[index].purpose.unwrap_or(Account::Unexplained),
                culprit_after(index),
                index + 1,
            ),
            (None, End::Running(..) | End::Ready(_)) => {
                (wasted.unwrap_or(Account::Running), culprit_after(hops.len() - 1), hops.len())
            }
            (None, End::Outside) => {
                match hops.iter().rev().find_map(|hop| Some((hop, hop.purpose?))) {
                    Some((_, Account::Running)) => (Account::Running, None, hops.len()),
                    Some((last, account)) => {
                        // A runtime's own poller only passes the answer on.
                        let has_own_code = |hop: &&Hop| {
                            !self.purposes.graph.trace.sites[hop.point.site].path.is_empty()
                        };
                        let last = Some(last)
                            .filter(has_own_code)
                            .or(hops.iter().rfind(has_own_code))
                            .unwrap_or(last);
                        (
                            account,
                            Some(Culprit {
                                actor: last.wait.tid,
                                site: Some(last.point.site),
                                waits_for: None,
                            }),
                            hops.len(),
                        )
                    }
                    None => (Account::Unexplained, None, 0),
                }
            }
        };
        let is_stuck = |hop: &Hop| {
            let waits = self.purposes.graph.waits_of(hop.wait.tid);
            let last = || waits.iter().rfind(|it| it.woken > it.start + LONGEST_WAKEUP_NS);
            self.deadlocked.contains(&hop.wait.tid)
                && last().is_some_and(|it| it.start == hop.wait.start)
        };
        let is_deadlock = hops.iter().any(is_stuck);
        Root {
            account: if is_deadlock { Account::Deadlock } else { account },
            culprit: culprit.filter(|_| !is_deadlock),
            chain: hops[..length].iter().map(|hop| (hop.point.resource, hop.point.site)).collect(),
            waiter: wait.point.map(|point| (wait.tid, point.site)),
            awaited: hops.get(1).map(|next| next.wait.tid).or(running.map(|it| it.0)),
        }
    }

    fn follow(&self, mut wait: &'a Wait, time: u64, is_sampled: bool) -> (Vec<Hop<'a>>, End<'a>) {
        let (graph, mut hops) = (self.purposes.graph, Vec::<Hop>::new());
        let mut seen = FxHashSet::default();
        while let Some(point) = wait.point
            && hops.len() < LONGEST_CHAIN
            && seen.len() < LONGEST_QUEUE
            && seen.insert(wait.tid)
        {
            let purpose = self.purposes.of(wait);
            // Where each waiter has a futex of its own, it is woken by the one ahead of it in the queue.
            if hops.last().is_none_or(|last| {
                last.point.resource != point.resource || !matches!(purpose, Some(Account::Turn(_)))
            }) {
                hops.push(Hop { wait, point, purpose });
            }
            if !matches!(
                purpose,
                None | Some(Account::Turn(_) | Account::Running | Account::Collection)
            ) {
                break;
            }
            let samples = if is_sampled { self.cpu.at(time) } else { &[] };
            let samples = samples
                .iter()
                .copied()
                .filter(|(it, _)| (wait.start..=wait.woken).contains(&it.time));
            let Some(actor) = graph
                .awaited(wait, time)
                .filter(|_| purpose != Some(Account::Collection))
                .or_else(|| self.sleeping_holder(wait, time))
                .or_else(|| self.sleeping_partner(wait, time))
            else {
                let guess = self.running_for((wait, time), purpose, samples);
                return (
                    hops,
                    guess.map_or(End::Outside, |it| {
                        End::Running(it.0.task.unwrap_or(it.0.tid), Some(it))
                    }),
                );
            };
            match graph.wait_at(actor, time) {
                Some(next) if time > next.woken => return (hops, End::Ready(next)),
                Some(next) => wait = next,
                None => {
                    let own =
                        samples.clone().find(|(it, _)| it.tid == actor || it.task == Some(actor));
                    let sample = own.or_else(|| {
                        self.running_for((wait, time), purpose, samples)
                            .filter(|_| actor >= FIRST_TASK)
                    });
                    return (hops, End::Running(actor, sample));
                }
            }
        }
        (hops, End::Outside)
    }

    /// Of a lock whose wake-ups are not seen: a task that had its turn, and now waits for something
    /// else inside a function that takes the lock.
    fn sleeping_holder(&self, wait: &Wait, time: u64) -> Option<ActorId> {
        let (graph, point) = (self.purposes.graph, wait.point.filter(|_| wait.tid >= FIRST_TASK)?);
        let taker = graph.trace.sites[point.site].path.first()?.function;
        let is_inside = |actor: &ActorId| {
            let other = graph.wait_at(*actor, time).and_then(|it| it.point);
            other.is_some_and(|it| {
                it.resource != point.resource && is_under(graph.trace, it.site, taker)
            })
        };
        let is_turn = matches!(self.purposes.of(wait), Some(Account::Turn(_)));
        is_turn.then_some(())?;
        // A turn that is shorter than the time between two looks may not have been seen to begin.
        let others =
            self.waiters.get(&(point.resource, point.queue)).into_iter().flatten().copied();
        graph
            .served_before(point, time)
            .take(MOST_SUSPECTS)
            .chain(others.take(8 * MOST_SUSPECTS))
            .find(is_inside)
    }

    /// Of a queue: the one task that never waits there, and sleeps in its own code now. Any task
    /// might fill an empty queue, so there its sleep must end as the next waiter is served.
    fn sleeping_partner(&self, wait: &Wait, time: u64) -> Option<ActorId> {
        let (graph, point) = (self.purposes.graph, wait.point.filter(|_| wait.tid >= FIRST_TASK)?);
        let runs_elsewhere = || {
            self.running_for(
                (wait, time),
                Some(Account::Running),
                self.cpu.at(time).iter().copied(),
            )
        };
        let served_at = match graph.primitive(wait)? {
            Primitive::Room => None,
            Primitive::Signal if self.purposes.of(wait) == Some(Account::Running) => {
                Some(graph.next_served(point, time)?.woken)
            }
            _ => return None,
        };
        runs_elsewhere().is_none().then_some(())?;
        let waiters = &self.purposes.usage[point.resource].waiters;
        let is_asleep = |task: &&ActorId| {
            graph.wait_at(**task, time).is_some_and(|it| {
                sleeps_in_own_code(self.purposes, it)
                    && served_at.is_none_or(|at| at.abs_diff(it.woken) <= LONGEST_WAKEUP_NS)
            })
        };
        let mut asleep =
            self.sleepy_tasks.iter().filter(|task| !waiters.contains(task)).filter(is_asleep);
        asleep.next().copied().filter(|_| asleep.next().is_none())
    }

    /// The code that an actor waits for where its waker is not seen: of a task's lock, what runs inside a
    /// function that takes it, and of a channel, what runs elsewhere.
    fn running_for(
        &self,
        (wait, time): (&Wait, u64),
        purpose: Option<Account>,
        samples: impl Iterator<Item = (&'a Sample, Use)>,
    ) -> Option<(&'a Sample, Use)> {
        let (graph, point) = (self.purposes.graph, wait.point?);
        if wait.tid < FIRST_TASK {
            // It sleeps between tries. The holder is one of those that do so at other times.
            let takers = &self.purposes.usage[point.resource].waiters;
            let is_taker =
                |(it, used): &(&Sample, Use)| *used == Use::Work && takers.contains(&it.tid);
            return samples.into_iter().find(is_taker).filter(|_| {
                matches!(purpose, Some(Account::Turn(_))) && wait.waker == Waker::Timer
            });
        }
        let waiting_in = graph.trace.sites[point.site].path.first()?.function;
        let mut samples = samples.filter(|(it, used)| {
            matches!(used, Use::Work | Use::Wasted(_)) && graph.pid(it.tid) == graph.pid(wait.tid)
        });
        match purpose? {
            Account::Turn(_) => {
                let last = graph.served_before(point, time).next();
                let samples = Vec::from_iter(samples);
                let had_its_turn =
                    samples.iter().find(|(it, _)| it.task.is_some() && it.task == last);
                had_its_turn
                    .or_else(|| {
                        samples.iter().find(|(it, _)| is_under(graph.trace, it.site, waiting_in))
                    })
                    .copied()
            }
            Account::Running => samples.find(|(it, _)| {
                !graph.trace.path(it).is_empty() && !is_under(graph.trace, it.site, waiting_in)
            }),
            _ => None,
        }
    }

    /// Whether the waiters of the lock at `hops[0]` could not have gone on without what its holder
    /// waits for: they wait for that too, and it serves one at a time. Then the lock is only where
    /// they queue for it. `wasted` is what the chain's last actor runs in vain.
    fn needs_the_same(&self, hops: &[Hop], wasted: Option<Account>) -> bool {
        let ours = &self.purposes.usage[hops[0].point.resource].waiters;
        let is_shared = |theirs: &FxHashSet<ActorId>| {
            theirs.contains(&hops[0].wait.tid)
                || (theirs.len() > 2
                    && theirs.iter().take(16).filter(|it| ours.contains(it)).count() > 2)
        };
        let is_kernels =
            self.purposes.graph.trace.resources[hops[0].point.resource].type_name == KERNEL_LOCK;
        let Some(next) = hops.get(1) else {
            return match wasted {
                Some(Account::Collection) => true,
                Some(Account::Io(_)) => is_shared(&self.syncing),
                Some(Account::Kernel(_)) => is_kernels,
                _ => false,
            };
        };
        let also_wait =
            self.waiters.get(&(next.point.resource, next.point.queue)).is_some_and(is_shared);
        match next.purpose {
            Some(Account::Collection | Account::Stopped) => true,
            Some(Account::Io(Source::Disk)) if self.purposes.is_sync(next.point.site) => {
                also_wait || is_kernels
            }
            Some(Account::Turn(id)) => is_shared(&self.purposes.usage[id].waiters),
            // Each task has a future of its own, though all wait at one site.
            Some(Account::Running) => {
                also_wait
                    && self.purposes.graph.trace.resources[next.point.resource].type_name
                        != "future"
            }
            _ => also_wait && self.purposes.graph.primitive(next.wait) == Some(Primitive::Room),
        }
    }
}
