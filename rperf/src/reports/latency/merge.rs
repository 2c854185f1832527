//! Adds one latency report to another. The result does not grow with their number.

use std::cmp::Reverse;

use super::report::{Blame, Cause, Column, Report, Segment, Stall};
use crate::analysis::latency::{RequestSummary, conclusion};

const MOST_BLAMES: usize = 8;
const MOST_COLUMNS: usize = 200;
const MOST_SEGMENTS: usize = 128;
/// The wall clocks of two periods agree to within this.
const JOINED_WITHIN_NS: u64 = 2_000_000;

/// `is_next_period` says that `other` began as `report` ended.
pub fn merge(report: &mut Report, other: Report, is_next_period: bool) {
    let offset = report.header.duration_ns;
    let boundary = other.wall_clock_ns;
    report.header.merge(other.header);
    let duration_ns = report.header.duration_ns;
    report.sees_requests &= other.sees_requests;
    report.slower_than_ns = report.slower_than_ns.max(other.slower_than_ns);
    report.slow = report.slow.saturating_add(other.slow);
    report.long_polls = report.long_polls.saturating_add(other.long_polls);
    report.requests = RequestSummary::merged(report.requests.take(), other.requests, duration_ns);
    add_all(
        &mut report.ports,
        other.ports,
        |a, b| a.address == b.address,
        |ours, theirs| {
            ours.requests =
                RequestSummary::merged(ours.requests.take(), theirs.requests, duration_ns);
        },
    );
    for port in &mut report.ports {
        port.requests = RequestSummary::merged(port.requests.take(), None, duration_ns);
    }
    add_all(
        &mut report.causes,
        other.causes,
        |a, b| (a.kind, &a.name) == (b.kind, &b.name),
        add_cause,
    );
    add_all(
        &mut report.usual,
        other.usual,
        |a, b| (a.kind, &a.name) == (b.kind, &b.name),
        |ours, theirs| {
            ours.total_ns = ours.total_ns.saturating_add(theirs.total_ns);
        },
    );
    let mut stalls = other.stalls;
    stalls.iter_mut().for_each(|stall| stall.start_ns = stall.start_ns.saturating_add(offset));
    let goes_on = |ours: &Stall, theirs: &Stall| {
        is_next_period
            && (ours.kind, &ours.name) == (theirs.kind, &theirs.name)
            && theirs.wall_clock_ns <= boundary.saturating_add(JOINED_WITHIN_NS)
            && end_of(ours).saturating_add(JOINED_WITHIN_NS) >= boundary
    };
    add_all(&mut report.stalls, stalls, goes_on, join);
    report.timeline.extend(other.timeline);
    thin(&mut report.timeline);
    conclusion::conclude(report);
}

fn add_all<T>(
    ours: &mut Vec<T>,
    theirs: Vec<T>,
    is_same: impl Fn(&T, &T) -> bool,
    add: impl Fn(&mut T, T),
) {
    for item in theirs {
        match ours.iter_mut().find(|known| is_same(known, &item)) {
            Some(known) => add(known, item),
            None => ours.push(item),
        }
    }
}

fn add_cause(ours: &mut Cause, theirs: Cause) {
    ours.delay_ns = ours.delay_ns.saturating_add(theirs.delay_ns);
    ours.backlog_ns = ours.backlog_ns.saturating_add(theirs.backlog_ns);
    ours.unread_ns = ours.unread_ns.saturating_add(theirs.unread_ns);
    ours.count = ours.count.saturating_add(theirs.count);
    ours.stalls = ours.stalls.saturating_add(theirs.stalls);
    ours.longest_ns = ours.longest_ns.max(theirs.longest_ns);
    ours.usual_ns = ours.usual_ns.midpoint(theirs.usual_ns);
    add_blames(&mut ours.culprits, theirs.culprits);
    add_blames(&mut ours.waiters, theirs.waiters);
}

fn add_blames(ours: &mut Vec<Blame>, theirs: Vec<Blame>) {
    let is_same =
        |a: &Blame, b: &Blame| (&a.site.function, &a.waits_for) == (&b.site.function, &b.waits_for);
    add_all(ours, theirs, is_same, |a, b| a.delay_ns = a.delay_ns.saturating_add(b.delay_ns));
    ours.sort_by_key(|blame| Reverse(blame.delay_ns));
    ours.truncate(MOST_BLAMES);
}

fn end_of(stall: &Stall) -> u64 {
    stall.wall_clock_ns.saturating_add(stall.duration_ns)
}

/// The two parts of a stall that the end of a period cut.
fn join(ours: &mut Stall, theirs: Stall) {
    let (shift, end) = (theirs.wall_clock_ns.saturating_sub(ours.wall_clock_ns), end_of(&theirs));
    ours.duration_ns = ours.duration_ns.max(end.saturating_sub(ours.wall_clock_ns));
    ours.count = ours.count.max(theirs.count);
    ours.unread_ns = ours.unread_ns.max(theirs.unread_ns);
    let shifted = |it: Segment| Segment { start_ns: it.start_ns.saturating_add(shift), ..it };
    ours.path.extend(theirs.path.into_iter().map(shifted));
    ours.path.dedup_by(|later, earlier| {
        let is_same = (later.kind, &later.name) == (earlier.kind, &earlier.name);
        if is_same {
            earlier.duration_ns = earlier.duration_ns.saturating_add(later.duration_ns);
        }
        is_same
    });
    ours.path.truncate(MOST_SEGMENTS);
    add_blames(&mut ours.culprits, theirs.culprits);
    add_blames(&mut ours.waiters, theirs.waiters);
}

/// Joins neighbours that are short, so that the columns stay about equally long.
fn thin(columns: &mut Vec<Column>) {
    let all = columns.iter().map(|it| it.duration_ns).fold(0, u64::saturating_add);
    if columns.len() <= MOST_COLUMNS {
        return;
    }
    columns.dedup_by(|later, earlier| {
        let together = earlier.duration_ns.saturating_add(later.duration_ns);
        let is_short = together <= all / (MOST_COLUMNS as u64 / 2 - 1);
        if is_short {
            earlier.duration_ns = together;
            for (from, count) in &later.counts {
                let sum = earlier.counts.entry(*from).or_default();
                *sum = sum.saturating_add(*count);
            }
        }
        is_short
    });
}
