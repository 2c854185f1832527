//! Turns one account into the parts of a report, all but their name.

use std::collections::HashMap;

use rperf_common::cpu::INTERRUPT;
use rperf_common::lock::{kind, role};
use rustc_hash::FxHashMap;

use super::shares::{self, Share};
use crate::report::{Address, Site};
use crate::reports::lock::kinds;
use crate::reports::lock::name;
use crate::reports::lock::report::{Blame, Figures, Lock, Scope, Thread, Total, merge_blames};
use crate::runtimes::native::waits::{Class, LockType, Use, classify};
use crate::sources::locks::totals::{
    Charge, Futex, Identity, LockTotals, Part, ThreadStack, Weight, thread_name,
};
use crate::sources::locks::{Measured, Options};
use crate::symbols::Symbols;

pub struct Draft {
    pub identity: Identity,
    pub class: Class,
    pub detail: u32,
    /// `None` for a kernel lock, and for one that is known only by where threads park.
    pub futex: Option<Futex>,
    /// The site that the lock is called after if it has no name, and how long that site waited.
    pub taker: Option<(Site, u64)>,
    pub parts: Vec<Lock>,
}

pub struct Drafter<'a> {
    pub options: &'a Options,
    pub measured: Measured,
    pub symbols: &'a mut Symbols,
    pub cgroups: HashMap<u64, String>,
    pub sites: FxHashMap<ThreadStack, Site>,
}

impl Drafter<'_> {
    pub fn drafts(&mut self, identity: Identity, mut account: LockTotals) -> Vec<Draft> {
        if let Some(futex) = account.futex.as_mut().filter(|futex| futex.used_as == Use::UNKNOWN) {
            // Debug info may show an inlined function that tells what the wait is.
            let frames = self.symbols.stack_frames(&futex.waiter.stack);
            futex.used_as =
                Use { is_parker: false, ..classify(&frames, identity.kind, futex.value, None) };
        }
        let open_site = account.open_stack.as_ref().map(|stack| self.site(stack));
        let used_as = account.futex.as_ref().map(|futex| futex.used_as);
        let class = used_as.map_or(
            if identity.is_futex() { Class::Unclassified } else { Class::Lock(LockType::Mutex) },
            |found| found.class,
        );
        let mut parts: Vec<_> = account
            .parts
            .iter()
            .map(|(who, part)| self.part(identity, class, *who, part))
            .collect();
        parts.sort_by_key(|part| std::cmp::Reverse(part.figures.lost_time_ns()));
        let sum = |of: fn(&Figures) -> u64| parts.iter().map(|part| of(&part.figures)).sum::<u64>();
        let total = Weight {
            waits: sum(|figures| figures.contended),
            ns: sum(|figures| figures.wait_ns.total),
        };

        let in_role = |wanted| {
            account
                .charges
                .iter()
                .filter(|((role, _), _)| *role == wanted)
                .map(|((_, thread), charge)| (thread, charge))
                .unzip()
        };
        let ((waiting, waits), (holding, holds)): ((Vec<_>, Vec<_>), (Vec<_>, Vec<_>)) =
            (in_role(role::WAITER), in_role(role::HOLDER));
        let (shares, rest) = shares::of_waiters(&waits, total);
        let mut waiters = self.blames(&waiting, &waits, &shares);
        let shares =
            shares::of_holders(&holds, total.ns, account.followed_ns, sum(Figures::lost_time_ns));
        let mut holders = self.blames(&holding, &holds, &shares);
        if used_as.is_some_and(|found| found.is_parker) {
            return parked(
                identity,
                parts,
                waiters.into_iter().zip(waits),
                holders,
                (class, open_site),
            );
        }
        let first = self.site(account.futex.as_ref().map_or(&account.first, |futex| &futex.waiter));
        if rest.waits > 0 {
            // A lock that waited once has had its one stack taken.
            waiters.push(blame(
                first.clone(),
                None,
                (
                    rest,
                    total.waits > 1 || account.futex.as_ref().is_some_and(|futex| futex.is_guess),
                ),
            ));
        }
        if matches!(class, Class::Idle(_)) {
            holders.clear();
        }
        let taker = worst_function(&waiters).or(open_site.or(Some(first)).map(|site| (site, 0)));
        hand_out(&mut parts, waiters, holders);
        vec![Draft { identity, class, detail: account.detail, futex: account.futex, taker, parts }]
    }

    fn part(
        &self,
        identity: Identity,
        class: Class,
        (tid, cgroup): (u32, u64),
        part: &Part,
    ) -> Lock {
        let is_kernel = !identity.is_futex();
        let can_spin = is_kernel && identity.kind & (kind::SPIN | kind::MUTEX) != 0;
        let is_burnt = can_spin && self.measured.spin_counters;
        let is_counted = self.measured.acquisitions
            && matches!(identity.kind, kind::MUTEX | kind::READ | kind::WRITE);
        let raw = &part.figures;
        let thread = Thread {
            tid: if tid == INTERRUPT { 0 } else { tid },
            comm: Some(thread_name(part.comm)),
        };
        let cgroup_name =
            || self.cgroups.get(&cgroup).cloned().unwrap_or_else(|| format!("(cgroup {cgroup})"));
        Lock {
            scope: if is_kernel { Scope::Kernel } else { Scope::User },
            kind: if is_kernel {
                kinds::kernel_type(identity.kind)
            } else {
                class.type_name().into()
            },
            address: Some(Address(identity.address)),
            pid: (!is_kernel).then_some(identity.pid),
            thread: self.options.by_thread.then_some(thread),
            cgroup: (cgroup != 0).then(cgroup_name),
            figures: Figures {
                open: part.open,
                acquired: is_counted.then(|| raw.acquired.unwrap_or(0)),
                hold_ns: is_counted.then(|| raw.hold_ns.unwrap_or_default()),
                spin_ns: can_spin.then(|| raw.spin_ns.unwrap_or(0)),
                spin_cycles: is_burnt.then(|| raw.spin_cycles.unwrap_or(0)),
                spin_instructions: is_burnt.then(|| raw.spin_instructions.unwrap_or(0)),
                ..raw.clone()
            },
            ..Lock::default()
        }
    }

    fn blames(
        &mut self,
        stacks: &[&ThreadStack],
        charges: &[&Charge],
        shares: &[Share],
    ) -> Vec<Blame> {
        let each = stacks.iter().zip(charges).zip(shares);
        each.map(|((thread, charge), share)| blame(self.site(thread), charge.tid, *share)).collect()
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
    let places: FxHashMap<_, _> = parts
        .iter()
        .enumerate()
        .rev()
        .map(|(at, part)| (part.thread.as_ref().map(|thread| thread.tid), at))
        .collect();
    for waiter in merge_blames(&waiters) {
        if let Some(part) = parts.get_mut(places.get(&waiter.tid).copied().unwrap_or(0)) {
            part.waiters.push(waiter);
        }
    }
    if let Some(worst) = parts.first_mut() {
        worst.holders = merge_blames(&holders);
    }
}

/// A thread's own futex is no lock. Each stack that parked on it is one, known from its samples.
fn parked<'a>(
    identity: Identity,
    parts: Vec<Lock>,
    waiters: impl Iterator<Item = (Blame, &'a Charge)>,
    holders: Vec<Blame>,
    (open_class, open_site): (Class, Option<Site>),
) -> Vec<Draft> {
    let Some(whole) = parts.first() else { return Vec::new() };
    let draft = |class: Class, figures: Figures, waiters: Vec<Blame>, taker| {
        let part = Lock {
            kind: class.type_name().into(),
            address: None,
            figures,
            waiters,
            ..whole.clone()
        };
        Draft { identity, class, detail: 0, futex: None, taker, parts: vec![part] }
    };
    let sampled = |(waiter, charge): (Blame, &Charge)| {
        let (class, figures) = charge.parked.as_deref()?.clone();
        let taker = Some((waiter.site.clone(), waiter.wait_ns.total));
        Some(draft(class, Figures { estimated: waiter.estimated, ..figures }, vec![waiter], taker))
    };
    let mut drafts: Vec<_> = waiters.filter_map(sampled).collect();
    let locks = drafts.iter_mut().filter(|draft| matches!(draft.class, Class::Lock(_)));
    if let Some(worst) = locks.max_by_key(|draft| draft.parts[0].figures.wait_ns.total) {
        let unlocks = |holder: &&Blame| {
            holder.site.stack.iter().any(|function| {
                function.to_lowercase().contains("unlock") || function.ends_with("::exit")
            })
        };
        worst.parts[0].holders = merge_blames(holders.iter().filter(unlocks));
    }
    if whole.figures.open.count > 0 {
        let figures = Figures { open: whole.figures.open, ..Figures::default() };
        drafts.push(draft(open_class, figures, Vec::new(), open_site.map(|site| (site, 0))));
    }
    drafts
}
