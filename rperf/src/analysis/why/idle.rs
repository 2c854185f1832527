//! Gives each core on which the subject did not run to one account, instant by instant.
//!
//! A wait costs only the cores that it leaves idle. They go first to threads that are ready, then
//! to sleepers in the order of [`Account`], one core each. The remaining idle cores are charged to
//! the code that was running. A server is charged only for the cores that its requests could use.

use std::mem::discriminant;

use rustc_hash::FxHashMap;

use super::Context;
use super::cpu_use::Use;
use super::demand::Load;
use super::instants::Instant;
use super::ledger::{Account, Charge, Root, Source, largest};
use crate::reports::why::report::Loss;
use crate::trace::{FIRST_TASK, ResourceId, Wait};

/// Of an instant's sleepers, this many are followed to their roots, and stand for the rest.
const MOST_FOLLOWED: usize = 24;
/// How far to look for the wait that ends next.
const MOST_SEARCHED: usize = 64;

/// Divides `free_ns`, the core time in which the subject did not run.
pub fn charge(context: &Context, free_ns: f64) -> Vec<Charge> {
    let (instants, cores) = (&context.instants.all, context.subject.cpus.len());
    let free: f64 =
        instants.iter().map(|it| it.weight_ns * (cores - it.running.len()) as f64).sum();
    if free == 0.0 {
        return vec![Charge::new(Root::of(Account::Unexplained), Loss::Idle, None, free_ns)];
    }
    // One process of a machine may live for only a part of the window.
    let runs = context.trace.schedule.runs.iter().filter(|it| context.subject.has(it.tid));
    let spans = runs
        .map(|it| (it.start, it.end))
        .chain(context.graph.waits.iter().map(|it| (it.start, it.end)));
    let (born, died) = spans.fold((u64::MAX, 0), |(a, b), (start, end)| (a.min(start), b.max(end)));
    let mut charges = Vec::new();
    for (index, instant) in instants.iter().enumerate() {
        let core_ns = instant.weight_ns * free_ns / free;
        let taken = |pid: &u32| {
            Charge::new(Root::of(Account::OtherProcess(*pid)), Loss::Taken, Some(index), core_ns)
        };
        charges.extend(instant.others.iter().map(taken));
        let idle = (cores - instant.running.len() - instant.others.len()) as f64;
        let mut division =
            Division { context, charges: &mut charges, instant, index, core_ns, idle };
        match (born..=died).contains(&instant.time) {
            true if idle > 0.0 => division.run(),
            _ => division.give(Root::of(Account::TooFewThreads), idle),
        }
    }
    let homes = homes(&charges);
    for root in charges.iter_mut().map(|charge| &mut charge.root) {
        // Where a lock is mostly a queue for something else, what little else its holders do goes with that.
        if let Account::Turn(id) = root.account
            && let Some(home @ (Account::Io(_) | Account::Running)) = homes.get(&id)
        {
            (root.account, root.culprit) = (*home, None);
        }
    }
    charges
}

/// By resource: the root that most of the waiting on it led to.
pub fn homes(charges: &[Charge]) -> FxHashMap<ResourceId, Account> {
    let mut led_to = FxHashMap::<_, Vec<_>>::default();
    for Charge { root, ns, .. } in charges {
        root.chain
            .iter()
            .for_each(|(id, _)| led_to.entry(*id).or_default().push((root.account, *ns)));
    }
    led_to.into_iter().filter_map(|(id, roots)| Some((id, largest(roots)?.0))).collect()
}

/// The division of one instant's idle cores.
struct Division<'a, 'b> {
    context: &'a Context<'a>,
    charges: &'b mut Vec<Charge>,
    instant: &'a Instant<'a>,
    index: usize,
    /// What one core stands for.
    core_ns: f64,
    /// Not given away yet.
    idle: f64,
}

impl Division<'_, '_> {
    fn run(&mut self) {
        let (context, instant) = (self.context, self.instant);
        let load = context.loads.as_ref().map(|loads| loads[self.index]);
        let running = instant.running.len() as f64;
        let beyond_threads =
            (self.idle + running - context.parallelism as f64).clamp(0.0, self.idle);
        let (ready, mut claims) = (self.ready(), self.claims());
        let is_barred = |(root, _): &(Root, f64)| {
            matches!(
                root.account,
                Account::Quota(_) | Account::Affinity | Account::Stopped | Account::Deadlock
            )
        };
        let barred =
            ready.iter().chain(&claims).find(|it| is_barred(it)).map(|(root, _)| root.clone());
        if let Some(load) = load.filter(|_| barred.is_none()) {
            let wanted = if load.is_saturated { (load.in_flight - running).max(0.0) } else { 0.0 };
            // One request may be worked on by several threads.
            let helpers = claims
                .iter()
                .filter(|(root, _)| !matches!(root.account, Account::Running | Account::NoDemand));
            let blocked = if load.is_saturated && load.in_flight > 0.5 {
                helpers.map(|it| it.1).sum()
            } else {
                0.0
            };
            self.give(Root::of(Account::NoDemand), self.idle - wanted.max(blocked));

            claims.retain(|(root, _)| root.account != Account::NoDemand);
        }
        let beyond_threads = (beyond_threads
            - (context.subject.cpus.len() as f64
                - running
                - instant.others.len() as f64
                - self.idle))
            .max(0.0);
        // Tasks can use no more cores than they have threads.
        let beyond_threads_first =
            if context.trace.tasks.is_empty() { 0.0 } else { beyond_threads };
        self.idle -= beyond_threads_first;
        self.serve(&ready);
        for equals in
            claims.chunk_by(|a, b| discriminant(&a.0.account) == discriminant(&b.0.account))
        {
            self.serve(equals);
        }
        self.idle += beyond_threads_first;

        let is_quota = |root: &&Root| matches!(root.account, Account::Quota(_));
        let first = ready.first().into_iter().chain(claims.first()).map(|(root, _)| root);
        let blocked = first.into_iter().find(|root| running == 0.0 || is_quota(root)).cloned();
        let awaits_requests = claims.iter().any(|(root, _)| root.account == Account::NoDemand)
            || (running == 0.0 && blocked.is_none() && instant.is_listening);
        if load.is_none() && awaits_requests {
            return self.give(Root::of(Account::NoDemand), self.idle);
        }
        let held_up = blocked.or_else(|| load.and_then(|load| self.behind_requests(load)));
        match held_up {
            Some(root) if root.account == Account::NoDemand => return self.give(root, self.idle),
            Some(_) => self.give(Root::of(Account::TooFewThreads), beyond_threads),
            None => self.give_to_running(Account::TooFewThreads, beyond_threads),
        }
        match held_up {
            Some(root) => self.give(root, self.idle),
            None if running > 0.0 => self.give_to_running(Account::Running, self.idle),
            None => self.give(self.next_to_end(), self.idle),
        }
    }

    /// Each with the cores that it wants, in the order in which they are served.
    fn ready(&self) -> Vec<(Root, f64)> {
        let instant = self.instant;
        let mut ready =
            self.followed(&instant.ready, |wait| self.context.roots.of_ready(wait, instant.time));
        // Those that no setting bars are first of all behind the other processes.
        let mut behind_others = instant.others.len() as f64;
        for (_, cores) in
            ready.iter_mut().rev().filter(|(root, _)| root.account > Account::Affinity)
        {
            let excused = cores.min(behind_others);
            (*cores, behind_others) = (*cores - excused, behind_others - excused);
        }
        // A runtime wakes a thread for each task that gets its turn, which is part of the tasks' waiting.
        let has_tasks = instant.claims.iter().any(|wait| wait.tid >= FIRST_TASK);
        ready.retain(|(root, cores)| {
            *cores > 0.0 && !(has_tasks && root.account == Account::Scheduling)
        });
        ready
    }

    fn claims(&self) -> Vec<(Root, f64)> {
        let time = self.instant.time;
        let mut claims = self
            .followed(&self.instant.claims, |wait| self.context.roots.of_sleeper(wait, time, true));
        // A lock's holder that sleeps is part of that lock's cause.
        let holders = Vec::from_iter(
            claims
                .iter()
                .filter(|(root, _)| matches!(root.account, Account::Turn(_)))
                .map(|it| it.0.clone()),
        );
        for (root, _) in
            claims.iter_mut().filter(|(root, _)| !matches!(root.account, Account::Turn(_)))
        {
            let holds =
                |lock: &&Root| lock.culprit.map(|it| it.actor) == root.waiter.map(|it| it.0);
            *root = holders.iter().find(holds).unwrap_or(root).clone();
        }
        claims.sort_by_key(|(root, _)| root.account);
        claims
    }

    fn followed<'w>(
        &self,
        waits: &[&'w Wait],
        root_of: impl Fn(&'w Wait) -> Root,
    ) -> Vec<(Root, f64)> {
        let step = waits.len().div_ceil(MOST_FOLLOWED).max(1);
        let followed = Vec::from_iter(waits.iter().skip(self.index % step).step_by(step));
        let each = waits.len() as f64 / followed.len() as f64;
        let root = |wait: &&'w Wait| (root_of(wait), each * self.context.graph.weight(wait.tid));
        let mut roots = Vec::from_iter(followed.into_iter().map(root));
        roots.sort_by_key(|(root, _)| root.account);
        roots
    }

    /// What a server's requests wait for while none of its threads does.
    fn behind_requests(&self, load: Load) -> Option<Root> {
        let is_still = self.instant.running.is_empty();
        Some(Root::of(match load.calling {
            _ if let Some(listener) = load.held_back => Account::Io(Source::Nagle(listener)),
            Some(peer) if is_still || !load.has_queue => Account::Io(Source::Peer(peer)),
            _ if !load.has_queue => Account::NoDemand,
            None if is_still => Account::Unseen,
            _ => return None,
        }))
    }

    /// When nothing runs, all depends on the first wait to end.
    fn next_to_end(&self) -> Root {
        let (context, time) = (self.context, self.instant.time);
        let all = &context.graph.waits;
        let later = all[all.partition_point(|wait| wait.woken < time)..].iter();
        let is_open = |wait: &&&Wait| wait.start < time && context.purposes.of(wait).is_some();
        let next = later.take(MOST_SEARCHED).find(is_open);
        next.map_or(Root::of(Account::Unexplained), |wait| {
            context.roots.of_sleeper(wait, time, true)
        })
    }

    /// All get the same share of what they want.
    fn serve(&mut self, claims: &[(Root, f64)]) {
        let share = (self.idle / claims.iter().map(|(_, cores)| cores).sum::<f64>()).min(1.0);
        claims.iter().for_each(|(root, cores)| self.give(root.clone(), share * cores));
    }

    /// What runs is the culprit, and where that is a loss itself, the cause.
    fn give_to_running(&mut self, account: Account, cores: f64) {
        let (instant, samples) = (self.instant, self.context.cpu.at(self.instant.time));
        let is_helper = |used: Use| matches!(used, Use::Compiling | Use::Spinning(_));
        let sample_of = |tid: &u32| samples.iter().find(|(sample, _)| sample.tid == *tid);
        let mut running = Vec::from_iter(instant.running.iter().map(|tid| (*tid, sample_of(tid))));
        if running.iter().any(|(_, it)| it.is_some_and(|(_, used)| !is_helper(*used))) {
            running.retain(|(_, it)| it.is_some_and(|(_, used)| !is_helper(*used)));
        }
        running.truncate(MOST_FOLLOWED);
        let each = cores.min(self.idle) / running.len() as f64;
        for (tid, sample) in &running {
            let account = match sample {
                Some((_, Use::Wasted(own))) if account == Account::Running => *own,
                _ => account,
            };
            self.give(Root::of(account).blaming(*tid, sample.map(|(it, _)| it.site)), each);
        }
        if running.is_empty() {
            self.give(Root::of(account), cores);
        }
    }

    fn give(&mut self, root: Root, cores: f64) {
        let cores = cores.min(self.idle);
        if cores > 1e-9 {
            self.charges.push(Charge::new(
                root,
                Loss::Idle,
                Some(self.index),
                cores * self.core_ns,
            ));
            self.idle -= cores;
        }
    }
}
