//! Turns one lock's raw totals into the parts of a report, all but their name.

use std::collections::HashMap;

use rperf_common::cpu::INTERRUPT;
use rperf_common::lock::kind;
use rustc_hash::FxHashMap;

use super::readers;
use super::shares::{self, Share};
use crate::process::comm::thread_name;
use crate::reports::lock::identity::{Access, Sighting};
use crate::reports::lock::name;
use crate::reports::lock::report::{
    Blame, Figures, Kind, Lock, Scope, Thread, Total, merge_blames,
};
use crate::runtimes::native::waits::{Class, LockType, Use, classify};
use crate::schema::{Address, Site};
use crate::sources::locks::totals::{
    Futex, Identity, LockTotals, Role, StackTotals, Subtotal, ThreadStack, Weight,
};
use crate::sources::locks::{Measured, Options};
use crate::symbols::Symbols;

pub struct UnnamedLock {
    pub identity: Identity,
    pub class: Class,
    pub detail: u32,
    pub slab_cache: Option<String>,
    /// `None` for a kernel lock.
    pub futex: Option<Futex>,
    /// The site that a kernel lock is called after if it has no name, and how long that site waited.
    pub taker: (Site, u64),
    pub sightings: Vec<Sighting>,
    pub parts: Vec<Lock>,
}

pub struct Symboliser<'a> {
    pub options: &'a Options,
    pub measured: Measured,
    pub symbols: &'a mut Symbols,
    pub cgroups: HashMap<u64, String>,
    pub sites: FxHashMap<ThreadStack, Site>,
}

impl Symboliser<'_> {
    pub fn symbolise(&mut self, identity: Identity, mut lock: LockTotals) -> UnnamedLock {
        if let Some(futex) = lock.futex.as_mut().filter(|futex| futex.used_as == Use::UNKNOWN) {
            // Debug info may show an inlined function that tells what the wait is.
            let frames = self.symbols.stack_frames(&futex.waiter.stack);
            futex.used_as =
                Use { is_parker: false, ..classify(&frames, identity.kind, futex.value, None) };
        }
        let used_as = lock.futex.as_ref().map_or(Use::UNKNOWN, |futex| futex.used_as);
        let class = if identity.is_futex() { used_as.class } else { Class::Lock(LockType::Mutex) };
        let part = |(who, subtotal): (&(u32, u64), &Subtotal)| {
            let figures = if lock.is_sampled { &subtotal.sampled } else { &subtotal.counted };
            let figures =
                self.measured_figures(identity, Figures { open: subtotal.open, ..figures.clone() });
            let evidence = lock.futex.as_ref().and_then(|futex| futex.evidence.clone());
            Lock { figures, evidence, ..self.part(identity, class, *who, subtotal.comm) }
        };
        let mut parts: Vec<_> = lock.subtotals.iter().map(part).collect();
        parts.retain(|part| !lock.is_sampled || part.figures.lost_time_ns() > 0);
        parts.sort_by_key(|part| std::cmp::Reverse(part.figures.lost_time_ns()));
        let sum = |of: fn(&Figures) -> u64| parts.iter().map(|part| of(&part.figures)).sum::<u64>();
        let total = Weight {
            waits: sum(|figures| figures.contended),
            ns: sum(|figures| figures.wait_ns.total),
        };

        let (waiting, waits): (Vec<_>, Vec<_>) = lock.stacks_in(Role::Waiter).unzip();
        let (shares, rest) = shares::of_waiters(&waits, total);
        let mut waiters = self.blames(&waiting, &waits, &shares);
        let (holding, holds): (Vec<_>, Vec<_>) = lock.stacks_in(Role::Holder).unzip();
        let followed_ns = if lock.is_sampled { total.ns } else { lock.followed_ns };
        let shares = shares::of_holders(&holds, total.ns, followed_ns, sum(Figures::lost_time_ns));
        let mut holders = self.blames(&holding, &holds, &shares);
        if class.is_rwlock() {
            holders = readers::blamed_together(holders, used_as.awaits_readers(identity.address));
        }
        let first = self.site(lock.futex.as_ref().map_or(&lock.first, |futex| &futex.waiter));
        if rest.waits > 0 {
            // A lock that waited once has had its one stack taken.
            let is_guess = lock.futex.as_ref().is_some_and(|futex| futex.is_guess);
            waiters.push(blame(first.clone(), None, (rest, total.waits > 1 || is_guess)));
        }
        let open_site = lock.open_stack.as_ref().map(|stack| self.site(stack));
        let taker = worst_function(&waiters).unwrap_or((open_site.unwrap_or(first), 0));
        hand_out(&mut parts, waiters, holders);
        let sightings = sightings(&lock);
        let LockTotals { detail, slab_cache, futex, .. } = lock;
        UnnamedLock { identity, class, detail, slab_cache, futex, taker, sightings, parts }
    }

    fn part(
        &self,
        identity: Identity,
        class: Class,
        (tid, cgroup): (u32, u64),
        comm: [u64; 2],
    ) -> Lock {
        let (scope, kind) = match identity.is_futex() {
            true => (Scope::User, class.into()),
            false => (Scope::Kernel, Kind::of_kernel(identity.kind)),
        };
        let thread =
            Thread { tid: if tid == INTERRUPT { 0 } else { tid }, comm: Some(thread_name(comm)) };
        let cgroup_name =
            || self.cgroups.get(&cgroup).cloned().unwrap_or_else(|| format!("(cgroup {cgroup})"));
        let has_process = identity.is_futex() && identity.kind & kind::OF_NO_PROCESS == 0;
        Lock {
            scope,
            kind,
            address: identity.has_address().then_some(Address(identity.address)),
            pid: has_process.then_some(identity.pid),
            thread: self.options.by_thread.then_some(thread),
            cgroup: (cgroup != 0).then(cgroup_name),
            ..Lock::default()
        }
    }

    /// Without the optional figures that were not measured for this kind of lock.
    fn measured_figures(&self, identity: Identity, raw: Figures) -> Figures {
        let can_spin = !identity.is_futex() && identity.kind & (kind::SPIN | kind::MUTEX) != 0;
        let is_burnt = can_spin && self.measured.spin_counters;
        let is_counted = self.measured.acquisitions
            && matches!(identity.kind, kind::MUTEX | kind::READ | kind::WRITE);
        Figures {
            acquired: is_counted.then(|| raw.acquired.unwrap_or(0)),
            hold_ns: is_counted.then(|| raw.hold_ns.unwrap_or_default()),
            spin_ns: can_spin.then(|| raw.spin_ns.unwrap_or(0)),
            spin_cycles: is_burnt.then(|| raw.spin_cycles.unwrap_or(0)),
            spin_instructions: is_burnt.then(|| raw.spin_instructions.unwrap_or(0)),
            // PostgreSQL's own timers interrupt its waits, which then go on.
            failed: raw.failed.filter(|_| identity.kind & kind::POSTGRES == 0).or(Some(0)),
            returned_at_once: raw.returned_at_once.or(Some(0)),
            ..raw
        }
    }

    fn blames(
        &mut self,
        stacks: &[&ThreadStack],
        totals: &[&StackTotals],
        shares: &[Share],
    ) -> Vec<Blame> {
        let each = stacks.iter().zip(totals).zip(shares);
        each.map(|((thread, totals), share)| blame(self.site(thread), totals.tid, *share)).collect()
    }

    fn site(&mut self, thread: &ThreadStack) -> Site {
        if let Some(site) = self.sites.get(thread) {
            return site.clone();
        }
        let mut site = name::site(&self.symbols.stack_frames(&thread.stack), thread.comm());
        let caller = site
            .stack
            .iter()
            .position(|function| Some(function) == site.function.as_ref())
            .unwrap_or(0);
        site.stack.truncate(caller + self.options.max_stack as usize);
        site.stack_sources.truncate(site.stack.len());
        self.sites.insert(thread.clone(), site.clone());
        site
    }
}

/// The stacks that waited for a lock of user space's.
fn sightings(lock: &LockTotals) -> Vec<Sighting> {
    let Some(futex) = &lock.futex else { return Vec::new() };
    let sampled = lock.stacks_in(Role::Waiter).map(|(at, it)| (at, it.exact.ns + it.estimated.ns));
    let others = lock.open_stack.iter().chain([&futex.waiter]).map(|waiter| (waiter, 0));
    let sighting = |(waiter, waited_ns): (&ThreadStack, u64)| Sighting {
        stack: waiter.stack.clone(),
        access: Access::Futex,
        name: futex.name.as_deref().map(String::from),
        waited_ns,
    };
    sampled.chain(others).map(sighting).collect()
}

fn blame(site: Site, tid: Option<u32>, (weight, estimated): Share) -> Blame {
    Blame { site, tid, contended: weight.waits, wait_ns: Total { total: weight.ns }, estimated }
}

/// A site in the function that waited longest, over all of its stacks.
fn worst_function(waiters: &[Blame]) -> Option<(Site, u64)> {
    let mut totals = FxHashMap::<&str, (u64, &Site)>::default();
    for waiter in waiters {
        if let Some(function) = &waiter.site.function {
            totals.entry(function).or_insert((0, &waiter.site)).0 += waiter.wait_ns.total;
        }
    }
    totals.into_values().max().map(|(ns, site)| (site.clone(), ns))
}

/// A waiter goes to its thread's part if there is one, and all the rest to the worst part.
fn hand_out(parts: &mut [Lock], waiters: Vec<Blame>, holders: Vec<Blame>) {
    let indexes: FxHashMap<_, _> = parts
        .iter()
        .enumerate()
        .rev()
        .map(|(at, part)| (part.thread.as_ref().map(|thread| thread.tid), at))
        .collect();
    for waiter in merge_blames(&waiters) {
        if let Some(part) = parts.get_mut(indexes.get(&waiter.tid).copied().unwrap_or(0)) {
            part.waiters.push(waiter);
        }
    }
    if let Some(worst) = parts.first_mut() {
        worst.holders = merge_blames(&holders);
    }
}
