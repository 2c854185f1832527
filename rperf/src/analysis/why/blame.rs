//! A row's culprits and waiters, rolled up to the functions that hold most of their time.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Context;
use super::ledger::{Account, Culprit, KernelCause};
use super::rows::{Row, source_name};
use crate::analysis::rollup::{self, Weighted};
use crate::reports::why::report::{Blame, Kind};
use crate::trace::{CpuState, KernelWork, SiteId, Trace};

/// Of each function. Its other stacks are cut at the function, and summed.
const MOST_STACKS: usize = 15;
const MOST_BLAMES: usize = 200;

/// Largest first.
pub fn rolled_up(trace: &Trace, sites: Vec<Weighted>, waits_for: Option<String>) -> Vec<Blame> {
    let mut blames = Vec::new();
    for part in rollup::parts(trace, sites) {
        let (whole, rest) = part.sites.split_at(part.sites.len().min(MOST_STACKS));
        let whole = whole.iter().map(|(site, ns)| (part.site(trace, *site), *ns));
        let rest = part.outline(trace, rest).map(|site| (site, rest.iter().map(|it| it.1).sum()));
        let blame =
            |(site, ns): (_, f64)| Blame { site, core_ns: ns as u64, waits_for: waits_for.clone() };
        blames.extend(whole.chain(rest).map(blame));
    }
    largest_first(blames)
}

fn largest_first(mut blames: Vec<Blame>) -> Vec<Blame> {
    blames.retain(|blame| blame.core_ns > 0);
    blames.sort_by_key(|blame| std::cmp::Reverse(blame.core_ns));
    blames.truncate(MOST_BLAMES);
    blames
}

pub fn waiters(context: &Context, row: &Row) -> Vec<Blame> {
    let mut sites = BTreeMap::<SiteId, f64>::new();
    let waiters = row.charges.iter().filter_map(|it| Some((it.root.waiter?.1, it.ns)));
    waiters.for_each(|(site, ns)| *sites.entry(site).or_default() += ns);
    // Beside tasks that wait, the runtime's idle threads wait for the same thing.
    let is_own = |site: &SiteId| context.trace.is_in_own_code(*site);
    if !context.trace.tasks.is_empty() && sites.keys().any(is_own) {
        sites.retain(|site, _| !context.trace.sites[*site].path.is_empty());
    }
    let blame = |(site, ns): (SiteId, f64)| Blame {
        site: context.trace.sites[site].site.clone(),
        core_ns: ns as u64,
        waits_for: None,
    };
    largest_first(sites.into_iter().map(blame).collect())
}

pub fn culprits(context: &Context, row: &Row) -> Vec<Blame> {
    let special = match row.kind {
        Kind::Scheduling => wakers(context),
        Kind::Kernel if row.account == Account::Kernel(KernelCause::Fork) => forkers(context),
        Kind::Gc => allocators(context, row),
        Kind::OtherProcesses | Kind::NoDemand => return Vec::new(),
        _ => Vec::new(),
    };
    if !special.is_empty() {
        return rolled_up(context.trace, scaled(special, row.ns()), None);
    }
    let (mut by_wait, mut unsampled_ns, mut unknown_ns) =
        (BTreeMap::<_, Vec<Weighted>>::new(), 0.0, 0.0);
    for charge in &row.charges {
        match charge.root.culprit {
            Some(Culprit { site: Some(site), waits_for, .. }) => {
                let name = waits_for.map(|account| awaited(context, account));
                // Each of many locks has a holder of its own.
                let member = Some(charge.root.account).filter(|_| !row.members.is_empty());
                by_wait.entry((name, member)).or_default().push((site, charge.ns));
            }
            Some(_) => unsampled_ns += charge.ns,
            None => unknown_ns += charge.ns,
        }
    }
    // The culprits that were sampled stand for those that ran between the ticks, and if they are
    // more than a few, for the time without any.
    let running = by_wait.iter().filter(|((waits_for, _), _)| waits_for.is_none());
    let sampled_ns: f64 = running.flat_map(|(_, sites)| sites).map(|it| it.1).sum();
    let is_enough = 10.0 * (sampled_ns + unsampled_ns) > unknown_ns;
    let stood_for_ns = sampled_ns + unsampled_ns + if is_enough { unknown_ns } else { 0.0 };
    let blames = |((waits_for, _), sites): ((Option<String>, _), Vec<Weighted>)| {
        let mut ns: f64 = sites.iter().map(|it| it.1).sum();
        if waits_for.is_none() {
            ns *= stood_for_ns / sampled_ns;
        }
        rolled_up(context.trace, scaled(sites, ns), waits_for)
    };
    largest_first(by_wait.into_iter().flat_map(blames).collect())
}

fn scaled(sites: Vec<Weighted>, to: f64) -> Vec<Weighted> {
    let all: f64 = sites.iter().map(|it| it.1).sum();
    sites.into_iter().map(|(site, weight)| (site, weight * to / all)).collect()
}

/// What a lock's holder waits for, in words.
fn awaited(context: &Context, account: Account) -> String {
    match account {
        Account::Io(source) => source_name(context, source),
        Account::Sleep(_) => "a timer".into(),
        Account::Turn(id) => context.names[id].clone(),
        Account::NoDemand => "its client".into(),
        Account::Collection => "a collection".into(),
        _ => "another thread".into(),
    }
}

/// Where the threads woke each other from.
fn wakers(context: &Context) -> Vec<Weighted> {
    let mut counts = FxHashMap::<SiteId, f64>::default();
    let sites = context.graph.waits.iter().filter_map(|wait| wait.woken_from);
    sites.for_each(|site| *counts.entry(site).or_default() += 1.0);
    counts.into_iter().collect()
}

/// The child's share, in tearing its copy down, is the parent's doing too.
fn forkers(context: &Context) -> Vec<Weighted> {
    let forking =
        context.cpu.all.iter().filter(|(it, _)| it.state == CpuState::Kernel(KernelWork::Fork));
    forking.map(|(sample, _)| (sample.site, 1.0)).collect()
}

/// The program's own code that asked for a collection, or had to help with one.
fn allocators(context: &Context, row: &Row) -> Vec<Weighted> {
    let sites = row.charges.iter().flat_map(|it| {
        [it.culprit_site(), it.root.waiter.map(|it| it.1)].map(|site| Some((site?, it.ns)))
    });
    sites.flatten().filter(|(site, _)| context.trace.is_in_own_code(*site)).collect()
}
