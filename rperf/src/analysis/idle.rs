//! Gives each core on which the subject did not run to one account, instant by instant.
//!
//! A wait costs only the cores that it leaves idle. They go first to threads that are ready, then
//! to sleepers in the order of [`Account`], one core each. What is left over is the phase's.

use std::mem::discriminant;

use super::goroutines::{self, Queue};
use super::grid::Grid;
use super::ledger::{Account, Ledger};
use super::roots::{Root, Roots};
use crate::reports::why::report::Loss;
use crate::trace::Wait;

/// Of an instant's sleepers, this many are followed to their roots, and stand for the rest.
const MOST_FOLLOWED: usize = 48;
/// How far to look for the wait that ends next.
const MOST_SEARCHED: usize = 64;
/// The subject is as wide as it takes to do this share of its work.
const SHARE_OF_WORK_WITHIN_WIDTH: f64 = 0.98;

/// The state of the subject's threads and CPUs at one instant.
#[derive(Clone, Default)]
struct Snapshot<'a> {
    running: usize,
    /// The processes that run on the subject's other CPUs.
    others: Vec<u32>,
    ready: Vec<&'a Wait>,
    /// The sleepers that could use a core.
    claims: Vec<&'a Wait>,
    /// Threads that wait for requests, and how many of them are among the claims.
    listening: usize,
    listening_claims: usize,
}

pub struct Snapshots<'a> {
    roots: &'a Roots<'a>,
    pub grid: Grid,
    all: Vec<Snapshot<'a>>,
    /// How many cores the subject's threads can keep busy.
    pub width: usize,
}

impl<'a> Snapshots<'a> {
    pub fn new(roots: &'a Roots<'a>) -> Self {
        let (schedule, subject) = (&roots.waits.trace.schedule, roots.waits.subject);
        let claims =
            Vec::from_iter(roots.waits.all.iter().copied().filter(|it| roots.claims_a_core(it)));
        let thread_ns = claims.iter().map(|wait| wait.woken - wait.start).sum::<u64>()
            + roots.waits.all.iter().map(|wait| wait.end - wait.woken).sum::<u64>()
            + subject.cpus.len() as u64 * (schedule.window.end - schedule.window.start);
        let grid = Grid::new(&schedule.window, schedule.grid_shift, thread_ns);
        let mut all = vec![Snapshot::default(); grid.length];
        for run in schedule.runs.iter().filter(|run| subject.cpus.binary_search(&run.cpu).is_ok()) {
            let snapshots = all[grid.within(run.start, run.end)].iter_mut();
            if run.is_target && subject.threads.contains(&run.tid) {
                snapshots.for_each(|snapshot| snapshot.running += 1);
            } else {
                let pid = schedule.threads.get(&run.tid).map_or(0, |thread| thread.pid);
                snapshots.for_each(|snapshot| snapshot.others.push(pid));
            }
        }
        // A server may have thousands of listeners, so only the changes in their number are noted.
        let mut changes = vec![0isize; grid.length + 1];
        for wait in &roots.waits.all {
            all[grid.within(wait.woken, wait.end)].iter_mut().for_each(|it| it.ready.push(wait));
            if roots.purpose(wait) == Some(Account::NoDemand) {
                let instants = grid.within(wait.start, wait.woken);
                changes[instants.start] += 1;
                changes[instants.end] -= 1;
            }
        }
        let mut listening = 0;
        for (snapshot, change) in all.iter_mut().zip(changes) {
            listening += change;
            snapshot.listening = listening as usize;
        }
        // Where rperf runs without keeping the subject from it, the core would have been idle.
        for snapshot in all.iter_mut().filter(|snapshot| snapshot.ready.is_empty()) {
            snapshot.others.retain(|pid| *pid != roots.waits.trace.machine.own_pid);
        }
        for wait in claims {
            let is_listening = roots.purpose(wait) == Some(Account::NoDemand);
            for snapshot in &mut all[grid.within(wait.start, wait.woken)] {
                snapshot.claims.push(wait);
                snapshot.listening_claims += usize::from(is_listening);
            }
        }
        Self { roots, grid, width: width(&all).min(subject.cpus.len()), all }
    }

    /// On how many cores the subject ran, summed over the instants.
    pub fn running(&self) -> usize {
        self.all.iter().map(|it| it.running.min(self.roots.waits.subject.cpus.len())).sum()
    }

    /// Divides `free_ns`, the core time in which the subject did not run.
    pub fn charge(&self, free_ns: f64, ledger: &mut Ledger) {
        let cores = self.roots.waits.subject.cpus.len();
        let free = cores * self.all.len() - self.running();
        if free == 0 {
            ledger.charge(Account::Unexplained, Loss::Idle, None, free_ns);
            return;
        }
        // One process of a machine may live for only a part of the window.
        let waits = &self.roots.waits;
        let runs =
            waits.trace.schedule.runs.iter().filter(|it| waits.subject.threads.contains(&it.tid));
        let spans =
            runs.map(|it| (it.start, it.end)).chain(waits.all.iter().map(|it| (it.start, it.end)));
        let (born, died) =
            spans.fold((u64::MAX, 0), |(a, b), (start, end)| (a.min(start), b.max(end)));
        let is_still = Vec::from_iter(self.all.iter().map(|snapshot| snapshot.running == 0));
        let queues = goroutines::queues(&self.roots.waits, self.grid, &is_still);
        for (instant, snapshot) in self.all.iter().enumerate() {
            let (time, core_ns) = (self.grid.time(instant), free_ns / free as f64);
            let others = &snapshot.others
                [..snapshot.others.len().min(cores.saturating_sub(snapshot.running))];
            for pid in others {
                ledger.charge(Account::OtherProcess(*pid), Loss::Taken, Some(instant), core_ns);
            }
            let delay = core_ns * (others.len() as f64 / snapshot.ready.len() as f64).min(1.0);
            for wait in snapshot.ready.iter().filter(|_| !others.is_empty()) {
                *ledger.displaced.entry(wait.tid).or_default() += delay;
            }
            let idle = cores.saturating_sub(snapshot.running + others.len()) as f64;
            if idle > 0.0 && !(born..=died).contains(&time) {
                ledger.charge(Account::TooFewThreads, Loss::Idle, Some(instant), idle * core_ns);
            } else if idle > 0.0 {
                let roots = self.roots;
                Division { roots, ledger, snapshot, instant, time, core_ns, idle }
                    .run(self.width, &queues);
            }
        }
    }
}

fn width(snapshots: &[Snapshot]) -> usize {
    let demand =
        |it: &Snapshot| it.running + it.ready.len() + it.claims.len() - it.listening_claims;
    let mut demands = Vec::from_iter(snapshots.iter().map(|it| (demand(it), it.running)));
    demands.sort_unstable();
    let mut left = SHARE_OF_WORK_WITHIN_WIDTH * demands.iter().map(|it| it.1).sum::<usize>() as f64;
    let completes = |(_, running): &&(usize, usize)| {
        left -= *running as f64;
        left <= 0.0
    };
    demands.iter().find(completes).map_or(1, |(demand, _)| *demand).max(1)
}

/// The division of one instant's idle cores.
struct Division<'a, 'b> {
    roots: &'a Roots<'a>,
    ledger: &'b mut Ledger,
    snapshot: &'b Snapshot<'a>,
    instant: usize,
    time: u64,
    /// What one core stands for.
    core_ns: f64,
    /// Not given away yet.
    idle: f64,
}

impl<'a> Division<'a, '_> {
    fn run(mut self, width: usize, queues: &[Queue]) {
        let (snapshot, idle_at_first) = (self.snapshot, self.idle);
        let root_of_ready = |wait: &&'a Wait| {
            (Root { account: self.roots.of_ready(wait, self.time), sleeping_holder: None }, *wait)
        };
        let mut ready = Vec::from_iter(snapshot.ready.iter().map(root_of_ready));
        ready.sort_by_key(|(root, _)| root.account);
        // Those that no quota stops are first of all behind the other processes.
        let throttled =
            ready.partition_point(|(root, _)| matches!(root.account, Account::Quota(_)));
        ready.truncate(ready.len().saturating_sub(snapshot.others.len()).max(throttled));
        // Go wakes a thread for each goroutine that gets its turn, so the ready ones are the lock's too.
        let is_stopped = |wait: &&Wait| self.roots.purpose(wait) == Some(Account::Stopped);
        if throttled == 0 && !queues.is_empty() && !snapshot.claims.iter().any(is_stopped) {
            queues.iter().for_each(|queue| self.serve_goroutines(queue));
        }
        self.serve(&ready, 1.0);

        let step = snapshot.claims.len().div_ceil(MOST_FOLLOWED).max(1);
        let followed = snapshot.claims.iter().skip(self.instant % step).step_by(step);
        let mut claims =
            Vec::from_iter(followed.map(|it| (self.roots.of_sleeper(it, self.time), *it)));
        claims.sort_by_key(|(root, _)| root.account);
        let each = snapshot.claims.len() as f64 / claims.len().max(1) as f64;
        for equals in
            claims.chunk_by(|a, b| discriminant(&a.0.account) == discriminant(&b.0.account))
        {
            self.serve(equals, each);
        }

        let blocked = ready.first().into_iter().chain(claims.first());
        let blocked = blocked
            .filter(|(root, _)| snapshot.running == 0 || matches!(root.account, Account::Quota(_)));
        let blocked = blocked.into_iter().next();
        let is_underloaded = claims.iter().any(|(root, _)| root.account == Account::NoDemand)
            || (snapshot.running == 0 && blocked.is_none() && snapshot.listening > 0);
        if is_underloaded {
            return self.give(Account::NoDemand, self.idle);
        }
        let unused = width as f64 - snapshot.running as f64 - (idle_at_first - self.idle);
        self.give(Account::TooFewThreads, self.idle - unused.clamp(0.0, self.idle));
        match blocked {
            Some((root, wait)) => self.give_for(root, wait, self.idle),
            None if snapshot.running > 0 => self.give(Account::Phase, self.idle),
            None => match self.next_to_end() {
                Some(wait) => {
                    self.give_for(&self.roots.of_sleeper(wait, self.time), wait, self.idle)
                }
                None => self.give(Account::Unexplained, self.idle),
            },
        }
    }

    /// When nothing runs, all depends on the first wait to end.
    fn next_to_end(&self) -> Option<&'a Wait> {
        let all = &self.roots.waits.all;
        let later = &all[all.partition_point(|wait| wait.woken < self.time)..];
        let is_open = |wait: &&Wait| wait.start < self.time && self.roots.purpose(wait).is_some();
        later.iter().take(MOST_SEARCHED).copied().find(is_open)
    }

    fn serve_goroutines(&mut self, queue: &Queue) {
        let (account, cores) =
            (Account::Turn(queue.lock.resource), queue.goroutines.min(self.idle));
        if queue.is_held[self.instant] && cores > 1e-9 {
            self.give(account, cores);
            self.ledger
                .accounts
                .entry(account)
                .or_default()
                .add_waiter(queue.lock.waiter, cores * self.core_ns);
        }
    }

    /// Each claim wants `each` cores, and all get the same share of that.
    fn serve(&mut self, claims: &[(Root, &Wait)], each: f64) {
        let cores = each.min(self.idle / claims.len() as f64);
        claims.iter().for_each(|(root, wait)| self.give_for(root, wait, cores));
    }

    fn give(&mut self, account: Account, cores: f64) {
        if cores > 1e-9 {
            self.ledger.charge(account, Loss::Idle, Some(self.instant), cores * self.core_ns);
            self.idle = (self.idle - cores).max(0.0);
        }
    }

    fn give_for(&mut self, root: &Root, wait: &Wait, cores: f64) {
        self.give(root.account, cores);
        let (Some(point), true) = (wait.point, cores > 1e-9) else { return };
        let (charges, ns) =
            (self.ledger.accounts.entry(root.account).or_default(), cores * self.core_ns);
        charges.add_waiter(point.site, ns);
        root.sleeping_holder.into_iter().for_each(|holder| charges.add_culprit(holder, ns));
        if let Some(awaited) = self.roots.waits.awaited_thread(wait, self.time.min(wait.woken)) {
            *self.ledger.dependencies.entry((wait.tid, awaited, point.resource)).or_default() += ns;
        }
    }
}
