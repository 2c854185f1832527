//! The lock report of a trace: the kernel's rows as the lock probes counted them, and user
//! space's from the waits that slept.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::releases;
use crate::analysis::turns::{self, Verdict};
use crate::process::comm::thread_name;
use crate::reports::lock::analyse::{MOST_BLOCKED, MOST_IDLE_PARTS, deadlock, fold::fold};
use crate::reports::lock::report::*;
use crate::reports::lock::{Options, Report};
use crate::schema::Address;
use crate::trace::schedule::Waker;
use crate::trace::{FILE_LOCK, FIRST_TASK, LockInstance, Primitive, Resource, SiteId, Trace, Wait};

/// A thread whose last wait ended so near the end was killed in it, as Ctrl-C kills a hung command.
const KILLED_WITHIN_NS: u64 = 300_000_000;

/// `None` if locks were not watched.
pub fn report(trace: &Trace) -> Option<Report> {
    let mut report = trace.attachments.lock.clone()?;
    if report.traced.contains(&Scope::User) || !trace.has_stacks {
        return Some(report);
    }
    report.traced.push(Scope::User);
    let mut queues = FxHashMap::<_, Vec<&Wait>>::default();
    for wait in trace.schedule.waits.iter().filter(|wait| wait.tid < FIRST_TASK) {
        if let Some(point) = wait.point {
            queues.entry((point.resource, point.queue)).or_default().push(wait);
        }
    }
    let (rows, verdicts) = (Rows::new(trace), turns::classify(trace));
    let [mut locks, mut idle, mut unclassified] =
        [&mut report.locks, &mut report.idle, &mut report.unclassified]
            .map(|rows| parts_of(std::mem::take(rows)));
    for instance in &trace.lock_instances {
        let Some(waits) = queues.remove(&(instance.resource, instance.queue)) else { continue };
        let verdict = &verdicts[instance.resource];
        let part = rows.part(instance, &waits, verdict);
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
    /// How many waits each one that ended in a complete part of the schedule stands for.
    scale: f64,
    /// By thread, when its last sleep began.
    last_sleeps: FxHashMap<u32, u64>,
    /// By thread, when it was last sampled.
    last_samples: FxHashMap<u32, u64>,
}

/// The waiting at one site, before it is scaled.
#[derive(Default)]
struct Tally {
    tid: Option<u32>,
    waits: u64,
    ns: u64,
}

impl<'a> Rows<'a> {
    fn new(trace: &'a Trace) -> Self {
        let length = |range: &Range<u64>| range.end.saturating_sub(range.start) as f64;
        let complete: f64 = trace.schedule.complete.iter().map(length).sum();
        let mut last_sleeps = FxHashMap::<u32, u64>::default();
        for wait in trace.schedule.waits.iter().filter(|wait| wait.point.is_some()) {
            let last = last_sleeps.entry(wait.tid).or_default();
            *last = wait.start.max(*last);
        }
        Self {
            trace,
            scale: (length(&trace.schedule.window) / complete.max(1.0)).max(1.0),
            last_sleeps,
            last_samples: trace.samples.iter().map(|sample| (sample.tid, sample.time)).collect(),
        }
    }

    fn is_counted(&self, wait: &Wait) -> bool {
        wait.waker != Waker::Nobody && super::complete_since(self.trace, wait.woken).is_some()
    }

    fn is_stuck(&self, wait: &Wait) -> bool {
        let was_killed = wait.end + KILLED_WITHIN_NS > self.trace.schedule.window.end
            && wait.woken - wait.start > KILLED_WITHIN_NS
            && self.last_sleeps.get(&wait.tid) == Some(&wait.start)
            && self.last_samples.get(&wait.tid).is_none_or(|last| *last < wait.start);
        was_killed || wait.waker == Waker::Nobody && wait.woken > wait.start
    }

    fn part(&self, instance: &LockInstance, waits: &[&Wait], verdict: &Verdict) -> Lock {
        let resource = &self.trace.resources[instance.resource];
        let mut figures = Figures { estimated: self.scale > 1.0, ..Figures::default() };
        let (mut waiters, mut owed) = (BTreeMap::new(), 0.5);
        for wait in waits {
            let (ns, site) = (wait.end - wait.start, wait.point.map(|point| point.site));
            if self.is_counted(wait) {
                // The fraction that one wait's count drops goes to the next.
                owed += self.scale;
                let count = owed as u64;
                owed -= count as f64;
                figures.add_waits(ns, count);
                figures.timed_out += if wait.waker == Waker::Timer { count } else { 0 };
                add(&mut waiters, site, wait.tid, (1, ns));
            } else if wait.waker == Waker::Nobody && wait.woken > wait.start {
                figures.open.count += 1;
                figures.open.wait_ns += ns;
            }
        }
        figures.settle();
        let mut holders = BTreeMap::new();
        for release in releases(waits).iter().filter(|it| self.is_counted(it.wait)) {
            let caused = (release.waiters, release.caused_ns);
            add(&mut holders, super::wakers_site(release.wait), release.waker, caused);
        }
        let is_built = verdict.is_turn() && resource.primitive != Primitive::Lock;
        Lock {
            name: instance.name.clone(),
            scope: Scope::User,
            kind: kind_of(resource, is_built),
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
        let scaled = |figure: u64| (figure as f64 * self.scale).round() as u64;
        let blame = |(site, tally): (SiteId, Tally)| Blame {
            site: self.trace.sites[site].site.clone(),
            tid: tally.tid,
            contended: scaled(tally.waits),
            wait_ns: Total { total: scaled(tally.ns) },
            estimated: self.scale > 1.0,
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
            scope: Scope::User,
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

fn add(sites: &mut BTreeMap<SiteId, Tally>, site: Option<SiteId>, tid: u32, more: (u64, u64)) {
    let Some(site) = site else { return };
    let tally = sites.entry(site).or_insert(Tally { tid: Some(tid), ..Tally::default() });
    let tid = tally.tid.filter(|only| *only == tid);
    *tally = Tally { tid, waits: tally.waits + more.0, ns: tally.ns + more.1 };
}

/// `is_built` for a lock that the program has built from another primitive.
fn kind_of(resource: &Resource, is_built: bool) -> Kind {
    match Kind::from(resource.type_name.as_str()) {
        _ if resource.type_name == FILE_LOCK => Kind::File,
        Kind::Parked | Kind::Unclassified if is_built => Kind::Futex,
        kind => kind,
    }
}
