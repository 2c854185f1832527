//! What follows from a report's figures: which causes matter, the advice, and the verdict. It is
//! done again after reports are merged.

use std::cmp::Reverse;

use super::jobs::STALL_NS;
use super::path::{FORK, ITS_CLIENT, OTHER_REQUESTS, OWN_THREADS, STOPPED};
use super::summary::slow_from;
use crate::reports::latency::report::{ACCEPT_QUEUE, Cause, MOST_STALLS, NAGLE, Report, label};
use crate::reports::why::sites::library_call;
use crate::schema::Kind;
use crate::symbols::is_address;
use crate::text::units::{count, counted, duration, percent};

const MOST_CAUSES: usize = 64;
/// A cause with less of all the delay is minor.
const LEAST_SHARE: f64 = 0.15;
/// A cause matters if it slows one request in this many, ...
const TAIL: u64 = 100;
/// ... or holds one for this many times the threshold, or stalls the target this often.
const LONG_STALL: u64 = 5;
const RECURRING: u64 = 3;

pub fn conclude(report: &mut Report) {
    let median = report.requests.as_ref().map(|requests| requests.p50_ns);
    report.threshold_ns = report.slower_than_ns.or(median.map(slow_from)).unwrap_or(STALL_NS);
    report.ports.sort_by_key(|it| Reverse(it.requests.as_ref().map(|it| it.totals.count)));
    report.usual.sort_by_key(|it| Reverse(it.total_ns));
    report.usual.truncate(MOST_CAUSES);
    report.stalls.sort_by_key(|stall| Reverse(stall.duration_ns));
    report.stalls.truncate(MOST_STALLS);
    let mut causes = std::mem::take(&mut report.causes);
    // What is estimated cannot make what was measured minor.
    let all: f64 = causes.iter().filter(|it| !it.estimated).map(|it| it.delay_ns as f64).sum();
    for cause in &mut causes {
        let is_large = cause.estimated || cause.delay_ns as f64 >= LEAST_SHARE * all;
        cause.minor = !(is_large && matters(report, cause));
        cause.evidence = evidence(cause);
        cause.fix = fix(cause);
    }
    causes.sort_by_key(|cause| (cause.minor, Reverse(cause.delay_ns)));
    causes.truncate(MOST_CAUSES);
    report.causes = causes;
    report.verdict = verdict(report);
    warn(report);
}

fn matters(report: &Report, cause: &Cause) -> bool {
    let Some(requests) = report.requests.as_ref().filter(|_| report.slower_than_ns.is_none())
    else {
        return true;
    };
    // Any machine holds a thread up now and then, but what the program does twice it will do again.
    let is_the_machines =
        matches!(cause.kind, Kind::Scheduling | Kind::OtherProcesses | Kind::Unexplained);
    cause.count.saturating_mul(TAIL) >= requests.totals.count.max(RECURRING * TAIL)
        || cause.longest_ns >= Some(report.threshold_ns.saturating_mul(LONG_STALL))
        || cause.stalls >= if is_the_machines { RECURRING } else { 2 }
}

fn evidence(cause: &Cause) -> Vec<String> {
    let Some(longest_ns) = cause.longest_ns else { return Vec::new() };
    let (each, times) = (duration(longest_ns), count(cause.count));
    if cause.name.starts_with(ACCEPT_QUEUE) {
        return vec![format!(
            "The full queue dropped {times} packets. A client tries again after {each} or more, which the percentiles leave out."
        )];
    } else if cause.name.starts_with(NAGLE) {
        return vec![format!(
            "In {times} replies, a later write was held for the client's ACK. That takes up to {each}, which the percentiles leave out."
        )];
    }
    let mut sentences = vec![match cause.usual_ns {
        usual if usual <= longest_ns / 100 => format!("It took up to {each} at a time."),
        usual => format!(
            "It took up to {each} at a time, against {} in a usual request.",
            duration(usual)
        ),
    }];
    if cause.backlog_ns > cause.delay_ns / 10 {
        let share = percent(cause.backlog_ns.min(cause.delay_ns) as f64, cause.delay_ns as f64);
        sentences.push(format!("{share} of the delay is the backlog that it left."));
    }
    sentences
}

/// Empty where the evidence supports no advice.
fn fix(cause: &Cause) -> String {
    let (name, first) = (&*cause.name, cause.culprits.first());
    let culprit = first.and_then(|it| it.site.function.as_deref()).filter(|it| !is_address(it));
    let waits_for = first.and_then(|it| it.waits_for.as_deref());
    match (cause.kind, culprit) {
        _ if name.starts_with(ACCEPT_QUEUE) => {
            "Accept sooner, or raise the backlog of listen() and net.core.somaxconn.".into()
        }
        _ if name.starts_with(NAGLE) => "Set TCP_NODELAY, or send each reply in one write.".into(),
        (Kind::Lock, _) if waits_for == Some(ITS_CLIENT) => "It is held from one request of a client to the next, as by an idle transaction. Shorten that client's transaction.".into(),
// Whether the lock may be released before such a wait depends on what it guards.
        (Kind::Lock, Some(holder)) if let Some(wait) = waits_for => format!(
            "{holder} holds it while it waits for {wait}. Shorten that wait, or take the lock after it if the data allows."
        ),
        (Kind::Lock, Some(holder)) => {
            format!("Hold it for less time at a stretch in {holder}, or let waiters in between.")
        }
        (Kind::Queued, _) if name == OTHER_REQUESTS => {
            "Requests come in bursts that its threads cannot keep up with; `rperf why` tells what limits them.".into()
        }
        (Kind::Queued, Some(_)) if let Some(site) = first.map(|it| &it.site).filter(|it| it.source.is_none()) => {
 format!("{} keeps a thread that serves requests busy. Give it less to do, or run more workers.", library_call(site).unwrap_or(name)) }
 (Kind::Queued, Some(_)) => {
            format!("Run {name} on a thread that serves no requests, or in short slices.")
        }
        (Kind::Gc, _) => {
            "Allocate or keep less, or choose a collector or a heap size with shorter pauses.".into()
        }
        (Kind::Quota, _) => {
            "Raise the quota (cpu.max, or a container's CPU limit), or run fewer threads, which spend it less early in each period.".into()
        }
        (Kind::OtherProcesses, _) => {
            format!("Keep {name} off the target's CPUs (a cpuset or taskset), or lower its priority.")
        }
        (Kind::Scheduling, _) if name == OWN_THREADS => {
            "Run fewer busy threads than there are CPUs, or lower the priority of those that serve no requests.".into()
        }
        (Kind::Kernel, _) if name == FORK => {
            "fork copies the page tables. To run a program, use posix_spawn; for a snapshot, fork less often or from a replica.".into()
        }
        (Kind::Io | Kind::Sleep, Some(function)) if name != STOPPED && 2 * cause.unread_ns > cause.delay_ns => format!(
            "{function} blocks a thread that serves other requests, which queue meanwhile. Await an asynchronous call, or make it on another thread."),
        (Kind::Sleep, Some(_)) if name != STOPPED => {
            "Wait for the event itself, in place of sleeping.".into()
        }
        _ => String::new(),
    }
}

fn verdict(report: &Report) -> String {
    let (target, threshold) = (&report.header.target, duration(report.threshold_ns));
    let first = report.causes.first().filter(|cause| !cause.minor);
    let Some(requests) = &report.requests else {
        let lack = if report.sees_requests {
            "answered no request"
        } else {
            "may have answered requests, which this kernel cannot show"
        };
        return match (first, report.stalls.first()) {
            (Some(cause), Some(stall)) => format!(
                "{target} stalls for up to {}, mostly for {}.",
                duration(stall.duration_ns),
                cause.label()
            ),
            _ => format!("{target} {lack}, and no thread stalled for {threshold}."),
        };
    };
    let all = counted(requests.totals.count, "request");
    let (slow, p99) = (count(report.slow), duration(requests.p99_ns));
    match first {
        Some(cause) if cause.estimated => {
            format!("{target} answered {all}, but its clients wait for {}.", cause.label())
        }
        Some(cause) if report.slow == 0 => {
            format!("{target} answered {all} in time, but stalls for {}.", cause.label())
        }
        Some(cause) => format!(
            "{target} took over {threshold} for {slow} of {all}, mostly for {}.",
            cause.label()
        ),
        None if report.slow.saturating_mul(TAIL) >= requests.totals.count.max(RECURRING * TAIL) => {
            format!(
                "{target} took over {threshold} for {slow} of {all}, and no one cause stands out."
            )
        }
        None if report.long_polls > 0 => format!(
            "{target} answered {all}. {} were slow while they waited for an event, as long polls do; if it has none, rperf cannot see what held them up.",
            count(report.long_polls)
        ),
        None => {
            let stall = report.stalls.first().map(|it| {
                format!(
                    " The longest stall, of {}, was for {}.",
                    duration(it.duration_ns),
                    label(it.kind, &it.name)
                )
            });
            format!(
                "{target} has no tail to fix: 99% of {all} took {p99} or less.{}",
                stall.unwrap_or_default()
            )
        }
    }
}

fn warn(report: &mut Report) {
    if !report.sees_requests && !report.ports.is_empty() {
        report.header.cannot_judge(
            "this kernel cannot show requests, which takes Linux 6.3; only the stalls of threads are shown",
        );
    }
    for port in report.ports.iter().filter(|port| port.is_unsure()) {
        report.header.warn(format!(
            "messages on {} overlap or come unasked, as with pipelining, HTTP/2 or streaming, so its count and percentiles are unsure",
            port.address
        ));
    }
}
