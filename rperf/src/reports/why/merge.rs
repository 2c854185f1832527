//! Adds up why reports.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::report::{Blame, Cause, Gain, LEAST_GAIN, Report};
use crate::analysis::latency::RequestSummary;
use crate::analysis::why::conclusion::conclude;
use crate::output::Report as _;
use crate::sources::counters;

/// A page can show no more slices than this, so neighbours are joined.
const MOST_SLICES: usize = 160;
/// Of the lists that would otherwise grow with each report.
const MOST_KEPT: usize = 128;

fn add_all<K: Ord>(ours: &mut BTreeMap<K, u64>, theirs: BTreeMap<K, u64>) {
    theirs.into_iter().for_each(|(key, ns)| add(ours.entry(key).or_default(), ns));
}

fn add(ours: &mut u64, theirs: u64) {
    *ours = ours.saturating_add(theirs);
}

/// Joins each of `theirs` with the one of `ours` that is the same, or else appends it.
fn join<T>(
    ours: &mut Vec<T>,
    theirs: Vec<T>,
    is_same: impl Fn(&T, &T) -> bool,
    sum: impl Fn(&mut T, T),
) {
    for item in theirs {
        match ours.iter_mut().find(|own| is_same(own, &item)) {
            Some(own) => sum(own, item),
            None => ours.push(item),
        }
    }
}

fn join_blames(ours: &mut Vec<Blame>, theirs: Vec<Blame>) {
    let is_same = |a: &Blame, b: &Blame| a.site == b.site && a.waits_for == b.waits_for;
    join(ours, theirs, is_same, |a, b| add(&mut a.core_ns, b.core_ns));
    ours.sort_by_key(|blame| Reverse(blame.core_ns));
}

fn map_gain(gain: Gain, change: impl Fn(f64) -> f64) -> Gain {
    Gain { low: change(gain.low), likely: change(gain.likely), high: change(gain.high) }
}

fn scale_gain(cause: &mut Cause, share: f64) {
    cause.gain = cause.gain.map(|gain| map_gain(gain, |it| 1.0 / (1.0 - share * (1.0 - 1.0 / it))));
}

fn both(a: Gain, b: Gain) -> Gain {
    let sum = |a: f64, b: f64| 1.0 / (1.0 / a + 1.0 / b - 1.0);
    Gain { low: sum(a.low, b.low), likely: sum(a.likely, b.likely), high: sum(a.high, b.high) }
}

/// As if `other` had followed `report`.
pub fn merge(report: &mut Report, mut other: Report) -> Result<()> {
    ensure!(
        report.cores == other.cores,
        "budgets of {} and {} cores do not add up; compare them with `rperf diff`",
        report.cores,
        other.cores
    );
    let durations = [&report.header, &other.header].map(|it| it.duration_ns as f64);
    let shares = durations.map(|ns| ns / (durations[0] + durations[1]).max(1.0));
    // A cause saves its part of the time of the runs that have it.
    report.causes.iter_mut().for_each(|cause| scale_gain(cause, shares[0]));
    other.causes.iter_mut().for_each(|cause| scale_gain(cause, shares[1]));
    report.header.merge(other.header);
    counters::merge(&mut report.counters, &other.counters, report.header.duration_ns);
    add_all(&mut report.budget_ns, other.budget_ns);
    add(&mut report.instants, other.instants);
    add(&mut report.samples, other.samples);
    join(
        &mut report.causes,
        other.causes,
        |a, b| (a.kind, &a.name) == (b.kind, &b.name),
        |a, b| {
            a.gain = a.gain.zip(b.gain).map(|(a, b)| both(a, b)).or(a.gain).or(b.gain);
            a.minor &= b.minor;
            if b.core_ns > a.core_ns {
                (a.fix, a.evidence, a.chain) = (b.fix, b.evidence, b.chain);
            }
            add(&mut a.core_ns, b.core_ns);
            add_all(&mut a.parts_ns, b.parts_ns);
            join_blames(&mut a.culprits, b.culprits);
            join_blames(&mut a.waiters, b.waiters);
        },
    );
    join(
        &mut report.threads,
        other.threads,
        |a, b| (a.tid, &a.comm) == (b.tid, &b.comm),
        |a, b| {
            add(&mut a.running_ns, b.running_ns);
            add(&mut a.ready_ns, b.ready_ns);
            add(&mut a.asleep_ns, b.asleep_ns);
        },
    );
    join(
        &mut report.dependencies,
        other.dependencies,
        |a, b| (&a.waiter, &a.waker, &a.on) == (&b.waiter, &b.waker, &b.on),
        |a, b| add(&mut a.core_ns, b.core_ns),
    );
    join(
        &mut report.ranking,
        other.ranking,
        |a, b| a.name == b.name,
        |a, b| {
            a.kind = if b.lost_ns > a.lost_ns { b.kind } else { a.kind };
            add(&mut a.lost_ns, b.lost_ns);
            add_all(&mut a.budget_ns, b.budget_ns);
        },
    );
    join(
        &mut report.on_cpu,
        other.on_cpu,
        |a, b| (&a.site.function, &a.site.source) == (&b.site.function, &b.site.source),
        |a, b| {
            add(&mut a.samples, b.samples);
            add(&mut a.cpu_ns, b.cpu_ns);
            add(&mut a.spinning_ns, b.spinning_ns);
            add(&mut a.streaming_ns, b.streaming_ns);
        },
    );
    for cause in &mut report.causes {
        cause.minor =
            cause.gain.map_or(cause.minor, |gain| cause.minor || gain.likely < LEAST_GAIN);
    }
    join(
        &mut report.work,
        other.work,
        |a, b| a.site.function == b.site.function,
        |a, b| {
            add(&mut a.cpu_ns, b.cpu_ns);
            add(&mut a.kernel_ns, b.kernel_ns);
        },
    );
    report.work.sort_by_key(|it| Reverse(it.cpu_ns));
    report.work.truncate(MOST_KEPT);
    // A limit that any of the runs met holds for all of them.
    join(
        &mut report.limits,
        other.limits,
        |a, b| (a.kind, &a.name) == (b.kind, &b.name),
        |a, b| {
            if b.max_cores.likely < a.max_cores.likely {
                *a = b;
            }
        },
    );
    report.limits.sort_by(|a, b| a.max_cores.likely.total_cmp(&b.max_cores.likely));
    report.limits.truncate(MOST_KEPT);
    report.limit_horizon =
        report.limit_horizon.into_iter().chain(other.limit_horizon).reduce(f64::max);
    let offset = durations[0] as u64;
    report.steps.extend(other.steps.into_iter().map(|step| super::report::Step {
        start_ns: step.start_ns.saturating_add(offset),
        end_ns: step.end_ns.saturating_add(offset),
        ..step
    }));
    report.steps.drain(..report.steps.len().saturating_sub(MOST_KEPT));
    join(&mut report.notes, other.notes, |a, b| a == b, |_, _| {});
    report.notes.truncate(MOST_KEPT);
    report.forecast = None;
    report.requests =
        RequestSummary::merged(report.requests.take(), other.requests, report.header.duration_ns);
    report.dependencies.sort_by_key(|it| Reverse(it.core_ns));
    report.ranking.sort_by_key(|it| Reverse(it.lost_ns));
    report.on_cpu.sort_by_key(|it| Reverse(it.samples));
    report.timeline.extend(other.timeline);
    while report.timeline.len() > MOST_SLICES {
        let mut slices = std::mem::take(&mut report.timeline).into_iter();
        while let Some(mut first) = slices.next() {
            if let Some(second) = slices.next() {
                add(&mut first.duration_ns, second.duration_ns);
                add_all(&mut first.budget_ns, second.budget_ns);
            }
            report.timeline.push(first);
        }
    }
    merge_part(&mut report.lock, other.lock)?;
    merge_part(&mut report.c2c, other.c2c)?;
    conclude(report);
    Ok(())
}

fn merge_part<R: crate::output::Report>(ours: &mut Option<R>, theirs: Option<R>) -> Result<()> {
    match (ours, theirs) {
        (Some(ours), Some(theirs)) => return ours.merge(theirs),
        (ours @ None, theirs) => *ours = theirs,
        (Some(_), None) => {}
    }
    Ok(())
}

/// Refuses figures that no rperf would have written.
pub fn validate(report: &Report) -> Result<()> {
    let capacity = u128::from(report.cores) * u128::from(report.header.duration_ns);
    let sum: u128 = report.budget_ns.values().map(|ns| u128::from(*ns)).sum();
    ensure!(
        report.cores > 0 && sum.abs_diff(capacity) <= capacity / 100,
        "its budget does not add up"
    );
    report.lock.iter().try_for_each(|part| part.validate())?;
    report.c2c.iter().try_for_each(|part| part.validate())
}
