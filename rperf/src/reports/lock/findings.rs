//! What gates and comparisons see in a lock report.

use super::report::{Blocked, Deadlock, Grouping, Lock, Report, class_of, group, parts_of};
use crate::output::finding::{Field, Finding, FindingKind, Identity, Per, Reading};
use crate::text::units::{Unit, duration};

const WAIT_MAX: Field = Field::number("wait_max", Unit::Ns);
const WAIT_TOTAL: Field = Field::number("wait_total", Unit::Ns);
const WAIT_AVG: Field = Field::number("wait_avg", Unit::Ns);
const WAIT_MIN: Field = Field::number("wait_min", Unit::Ns);
const WAIT_P50: Field = Field::number("wait_p50", Unit::Ns);
const WAIT_P99: Field = Field::number("wait_p99", Unit::Ns);
const CONTENDED: Field = Field::number("contended", Unit::Count);
const ACQUIRED: Field = Field::number("acquired", Unit::Count);
const THREADS_WAITING: Field = Field::number("threads_waiting", Unit::Ratio);
const DEADLOCK: Field = Field::flag("deadlock").of("deadlock");
const POSSIBLE_DEADLOCK: Field = Field::flag("possible_deadlock").of("deadlock");
const SCOPE: Field = Field::word("scope", &["kernel", "user"]);

pub const FIELDS: &[Field] = &[
    WAIT_MAX,
    WAIT_TOTAL,
    WAIT_AVG,
    WAIT_MIN,
    WAIT_P50,
    WAIT_P99,
    CONTENDED,
    ACQUIRED,
    THREADS_WAITING,
    DEADLOCK,
    POSSIBLE_DEADLOCK,
    SCOPE,
];

/// Waits that have not ended count too: a thread that hangs must not pass for want of an end.
pub fn all(report: &Report, per: Per) -> Vec<Finding> {
    let duration_ns = report.header.duration_ns;
    let class = |class: Lock| {
        let whole = of_lock(&class, duration_ns, per);
        let locks = group(class.parts, Grouping::Address);
        Finding { members: locks.iter().map(|it| of_lock(it, duration_ns, per)).collect(), ..whole }
    };
    (classes(report).into_iter().map(class))
        .chain(report.blocked.iter().map(of_blocked))
        .chain(report.deadlocks.iter().map(of_deadlock))
        .chain(Finding::context(&report.counters, duration_ns, per))
        .collect()
}

fn classes(report: &Report) -> Vec<Lock> {
    group(parts_of(report.locks.iter().cloned()), Grouping::Class)
}

fn of_lock(lock: &Lock, duration_ns: u64, per: Per) -> Finding {
    let (figures, wait, lost_ns) =
        (&lock.figures, lock.figures.wait_ns, lock.figures.lost_time_ns());
    let amount =
        |name, unit, it: u64| Reading::amount(name, unit, &[(it as f64, duration_ns)], per);
    let time =
        |name, ns: u64| Reading::cost(name, Unit::Ns, (figures.contended > 0).then_some(ns as f64));
    let readings = [
        amount("wait", Unit::Ns, lost_ns),
        amount("contended", Unit::Count, figures.contended),
        time("p99 wait", wait.p99),
        time("max wait", wait.max),
    ];
    let was_waited_for = figures.contended > 0 || figures.open.count > 0;
    let (class, subtype) = (Some(class_of(&lock.name)), Some(lock.kind.to_string()));
    Finding { class, subtype, ..Finding::new(FindingKind::Lock, &lock.name) }
        .with(WAIT_MAX, wait.max)
        .with(WAIT_TOTAL, lost_ns)
        .with(WAIT_AVG, wait.avg)
        .with(WAIT_MIN, wait.min)
        .with(WAIT_P50, wait.p50)
        .with(WAIT_P99, wait.p99)
        .with(CONTENDED, figures.contended)
        .with(ACQUIRED, figures.acquired)
        .with(THREADS_WAITING, (duration_ns > 0).then(|| lost_ns as f64 / duration_ns as f64))
        .with(SCOPE, lock.scope.as_str())
        .compared_by(readings.into_iter().filter(|_| was_waited_for))
}

fn of_blocked(thread: &Blocked) -> Finding {
    Finding { class: Some(class_of(&thread.lock)), ..Finding::new(FindingKind::Lock, &thread.lock) }
        .with(WAIT_MAX, thread.waited_ns)
        .with(SCOPE, thread.scope.as_str())
}

fn of_deadlock(cycle: &Deadlock) -> Finding {
    let finding = |name: &str| {
        Finding::new(FindingKind::Lock, name)
            .with(DEADLOCK, cycle.confirmed)
            .with(POSSIBLE_DEADLOCK, true)
    };
    let members = cycle.locks.iter().map(|name| finding(name)).collect();
    Finding { members, ..finding(&cycle.locks.join(", ")) }
}

pub fn blind_spot(report: &Report, field: &str, limit: Option<f64>) -> Option<String> {
    let single_waits = [WAIT_MAX, WAIT_AVG, WAIT_MIN, WAIT_P50, WAIT_P99];
    let is_below = single_waits.iter().any(|it| it.name == field)
        && limit.is_some_and(|limit| limit < report.min_wait_ns as f64);
    is_below.then(|| format!("waits under {} were not recorded", duration(report.min_wait_ns)))
}

pub fn caveat(ours: &Report, theirs: &Report) -> Option<String> {
    let difference = if ours.traced != theirs.traced {
        "traced different locks (--kernel, --user)"
    } else if ours.min_wait_ns != theirs.min_wait_ns {
        "left out waits below different limits (--min-wait)"
    } else {
        return None;
    };
    Some(format!("the reports {difference}, so some locks cannot be compared"))
}

pub fn hidden_from(ours: &Report, theirs: &Report) -> Vec<Identity> {
    let is_hidden = |lock: &Lock| {
        !theirs.traced.contains(&lock.scope) || lock.figures.wait_ns.max < theirs.min_wait_ns
    };
    let hidden = classes(ours).into_iter().filter(is_hidden);
    hidden.map(|lock| of_lock(&lock, 0, Per::Run).identity()).collect()
}
