//! The lock report of a trace, from the waits that slept, unless the lock probes counted them all.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::releases;
use crate::analysis::turns::Verdict;
use crate::process::comm::thread_name;
use crate::reports::lock::analyse::{MOST_BLOCKED, MOST_IDLE_PARTS, deadlock, fold::fold};
use crate::reports::lock::report::*;
use crate::reports::lock::{Options, Report};
use crate::runtimes::kernel::has_words;
use crate::runtimes::native::words::Words;
use crate::schema::Address;
use crate::trace::schedule::Waker;
use crate::trace::{
    FILE_LOCK, FIRST_TASK, KERNEL_LOCK, LockInstance, Primitive, Resource, SiteId, Trace, Wait,
};

/// A thread whose last wait ended so near the end was killed in it, as Ctrl-C kills a hung command.
const KILLED_WITHIN_NS: u64 = 300_000_000;

/// `None` if locks were not watched.
pub fn report(trace: &Trace, verdicts: &[Verdict]) -> Option<Report> {
    let mut report = trace.attachments.lock.clone()?;
    if report.traced.contains(&Scope::User) || !trace.has_stacks {
        return Some(report);
    }
    let has_kernel_rows = report.traced.contains(&Scope::Kernel);
    report.traced = vec![Scope::Kernel, Scope::User];
    let mut queues = FxHashMap::<_, Vec<&Wait>>::default();
    for wait in trace.schedule.waits.iter().filter(|wait| wait.tid < FIRST_TASK) {
        if let Some(point) = wait.point {
            queues.entry((point.resource, point.queue)).or_default().push(wait);
        }
    }
    let rows = Rows::new(trace);
    let [mut locks, mut idle, mut unclassified] =
        [&mut report.locks, &mut report.idle, &mut report.unclassified]
            .map(|rows| parts_of(std::mem::take(rows)));
    for instance in &trace.lock_instances {
        let Some(waits) = queues.remove(&(instance.resource, instance.queue)) else { continue };
        let verdict = &verdicts[instance.resource];
        let part = rows.part(instance, &waits, verdict);
        if part.scope == Scope::Kernel && has_kernel_rows {
            continue;
        }
        if trace.resources[instance.resource].primitive == Primitive::Lock {
            let stuck = waits.iter().filter(|wait| rows.is_stuck(wait));
            report.blocked.extend(stuck.filter_map(|wait| rows.blocked(wait, instance, &part)));
        }
        match part.kind {
            _ if part.figures.lost_time_ns() == 0 => {}
            _ if verdict.is_turn() => locks.push(part),
            Kind::Unclassified => unclassified.push(part),
            _ => idle.push(part),
        }
    }
    let most = Options::default().most_parts;
    [report.locks, report.idle, report.unclassified] =
        [(locks, most), (idle, MOST_IDLE_PARTS), (unclassified, most)]
            .map(|(parts, most)| group(fold(parts, most), Grouping::Class));
    report.deadlocks = deadlock::find(&report.blocked);
    report.blocked.sort_by_key(|thread| Reverse(thread.waited_ns));
    let unlisted = report.blocked.len().saturating_sub(MOST_BLOCKED);
    report.header.lose("blocked_threads_unlisted", unlisted as u64);
    report.blocked.truncate(MOST_BLOCKED);
    Some(report)
}

struct Rows<'a> {
    trace: &'a Trace,
    /// By complete window of the schedule: how many waits each one that ends in it stands for.
    scales: Vec<f64>,
    is_estimate: bool,
    /// By thread, when it was last sampled in its own code.
    last_samples: FxHashMap<u32, u64>,
}

/// The waiting at one site.
#[derive(Default)]
struct Tally {
    tid: Option<u32>,
    waits: f64,
    ns: f64,
}

impl<'a> Rows<'a> {
    fn new(trace: &'a Trace) -> Self {
        let (window, complete) = (&trace.schedule.window, &trace.schedule.complete);
        // Each stands for the time that is nearer to it than to any other.
        let borders = complete.windows(2).map(|pair| pair[0].end.midpoint(pair[1].start));
        let borders = Vec::from_iter([window.start].into_iter().chain(borders).chain([window.end]));
        let scale = |(borders, own): (&[u64], &Range<u64>)| {
            let length = own.end.saturating_sub(own.start).max(1);
            (borders[1].saturating_sub(borders[0]) as f64 / length as f64).max(1.0)
        };
        let scales = Vec::from_iter(borders.windows(2).zip(complete).map(scale));
        let in_user = trace.samples.iter().filter(|sample| !sample.in_kernel);
        Self {
            trace,
            is_estimate: scales.iter().any(|scale| *scale > 1.0),
            scales,
            last_samples: in_user.map(|sample| (sample.tid, sample.time)).collect(),
        }
    }

    /// `None` for a wait that has not ended, or did so outside the complete windows.
    fn scale_of(&self, wait: &Wait) -> Option<f64> {
        let window = super::complete_window(self.trace, wait.woken)?;
        (wait.waker != Waker::Nobody).then(|| self.scales[window])
    }

    fn is_stuck(&self, wait: &Wait) -> bool {
        let schedule = &self.trace.schedule;
        let is_targets = |tid| schedule.threads.get(&tid).is_some_and(|thread| thread.is_target);
        let is_exit = |site: SiteId| {
            self.trace.sites[site].site.stack.first().is_some_and(|it| Words::of(it).has(&["exit"]))
        };
        let is_release = matches!(wait.waker, Waker::Thread(tid) if is_targets(tid))
            && wait.woken_from.is_some_and(|site| !is_exit(site));
        let was_killed = !is_release
            && wait.end + KILLED_WITHIN_NS > schedule.window.end
            && wait.woken - wait.start > KILLED_WITHIN_NS
            && self.last_samples.get(&wait.tid).is_none_or(|last| *last < wait.start);
        was_killed || wait.waker == Waker::Nobody && wait.woken > wait.start
    }

    fn part(&self, instance: &LockInstance, waits: &[&Wait], verdict: &Verdict) -> Lock {
        let resource = &self.trace.resources[instance.resource];
        let mut figures = Figures { estimated: self.is_estimate, ..Figures::default() };
        let (mut waiters, mut owed) = (BTreeMap::new(), 0.5);
        for wait in waits {
            let (ns, site) = (wait.end - wait.start, wait.point.map(|point| point.site));
            if let Some(scale) = self.scale_of(wait) {
                // The fraction that one wait's count drops goes to the next.
                owed += scale;
                let count = owed as u64;
                owed -= count as f64;
                figures.add_waits(ns, count);
                figures.timed_out += if wait.waker == Waker::Timer { count } else { 0 };
                add(&mut waiters, site, wait.tid, [scale, scale * ns as f64]);
            } else if wait.waker == Waker::Nobody && wait.woken > wait.start {
                figures.open.count += 1;
                figures.open.wait_ns += ns;
            }
        }
        figures.settle();
        let mut holders = BTreeMap::new();
        for release in releases(waits) {
            if let Some(scale) = self.scale_of(release.wait) {
                let caused = [release.waiters, release.caused_ns].map(|it| scale * it as f64);
                add(&mut holders, release.wait.woken_from, release.waker, caused);
            }
        }
        let is_built = verdict.is_turn() && resource.primitive != Primitive::Lock;
        let (scope, kind) = match waits.iter().find_map(|wait| wait.point) {
            Some(point) if resource.type_name == KERNEL_LOCK => {
                (Scope::Kernel, kernel_kind(&self.trace.sites[point.site].site.stack))
            }
            _ => (Scope::User, kind_of(resource, is_built)),
        };
        Lock {
            name: instance.name.clone(),
            scope,
            kind,
            address: instance.address.map(Address),
            pid: instance.pid,
            figures,
            waiters: self.blames(waiters),
            holders: self.blames(holders),
            evidence: is_built.then(|| verdict.evidence.clone()),
            ..Lock::default()
        }
    }

    fn blames(&self, sites: BTreeMap<SiteId, Tally>) -> Vec<Blame> {
        let blame = |(site, tally): (SiteId, Tally)| Blame {
            site: self.trace.sites[site].site.clone(),
            tid: tally.tid,
            contended: tally.waits.round() as u64,
            wait_ns: Total { total: tally.ns as u64 },
            estimated: self.is_estimate,
        };
        merge_blames(&Vec::from_iter(sites.into_iter().map(blame)))
    }

    fn blocked(&self, wait: &Wait, instance: &LockInstance, part: &Lock) -> Option<Blocked> {
        let threads = &self.trace.schedule.threads;
        let mut owners = instance.owners.iter();
        let owner =
            owners.find(|it| it.waiter == wait.tid && it.read_at >= wait.start).map(|owner| {
                Thread {
                    tid: owner.tid,
                    comm: threads.get(&owner.tid).map(|thread| thread_name(thread.comm)),
                }
            });
        Some(Blocked {
            lock: part.name.clone(),
            scope: part.scope,
            kind: part.kind.clone(),
            address: Address(instance.address.unwrap_or(0)),
            pid: threads.get(&wait.tid)?.pid,
            tid: wait.tid,
            site: self.trace.sites[wait.point?.site].site.clone(),
            waited_ns: wait.woken - wait.start,
            before_start: wait.start <= self.trace.schedule.window.start,
            owner,
            is_parked: instance.address.is_none(),
        })
    }
}

fn add(sites: &mut BTreeMap<SiteId, Tally>, site: Option<SiteId>, tid: u32, [waits, ns]: [f64; 2]) {
    let Some(site) = site else { return };
    let tally = sites.entry(site).or_insert(Tally { tid: Some(tid), ..Tally::default() });
    let tid = tally.tid.filter(|only| *only == tid);
    *tally = Tally { tid, waits: tally.waits + waits, ns: tally.ns + ns };
}

/// By the functions that a thread slept in.
fn kernel_kind(stack: &[String]) -> Kind {
    let kinds =
        [("percpu_rwsem", Kind::PercpuRwsem), ("rwsem", Kind::Rwsem), ("mutex_lock", Kind::Mutex)];
    let is_it = |(words, _): &(&str, Kind)| stack.iter().any(|function| has_words(function, words));
    kinds.into_iter().find(is_it).map_or(Kind::Unknown, |(_, kind)| kind)
}

/// `is_built` for a lock that the program has built from another primitive.
fn kind_of(resource: &Resource, is_built: bool) -> Kind {
    match Kind::from(resource.type_name.as_str()) {
        _ if resource.type_name == FILE_LOCK => Kind::File,
        Kind::Parked | Kind::Unclassified if is_built => Kind::Futex,
        kind => kind,
    }
}
