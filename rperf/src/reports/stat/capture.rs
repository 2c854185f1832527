//! Runs the target once or several times, and counts.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::report::{Interval, Report, SCHEMA};
use super::request::Request;
use super::rows::Rows;
use crate::exit::Status;
use crate::output::{console, units};
use crate::report::Header;
use crate::sources::counters::event::Group;
use crate::sources::counters::set::CounterSet;
use crate::target::{End, Scope, Target, Ticks};

/// A shell's statuses for a command that cannot be run. Trying again would not help.
const CANNOT_RUN: [Status; 2] = [Status(126), Status(127)];

/// `on_interval` gets each interval as it ends, and returns whether to go on.
pub async fn capture(
    request: &Request,
    mut on_interval: impl FnMut(Interval) -> Result<bool>,
) -> Result<(Report, Status)> {
    let mut target = Target::prepare(request.target.clone())?;
    let groups = request.groups(&target)?;
    let mut rows = Rows::new(request.per, &target)?;
    if request.target.command.is_empty() && request.target.duration.is_none() {
        console::progress(&format!("counting {}; press Ctrl-C to stop", target.description));
    }
    let progress = progress_bar(request.runs);

    let first = run(request, &groups, &mut target, &mut rows, &mut on_interval).await?;
    let (mut report, mut status, mut end) = first;
    let mut failures = u64::from(status != Status::DONE);
    while report.runs < request.runs && end != End::Interrupted && !CANNOT_RUN.contains(&status) {
        progress.inc(1);
        target.again()?;
        let (next, next_status, next_end) =
            run(request, &groups, &mut target, &mut rows, &mut on_interval).await?;
        end = next_end;
        // A run that was cut short would drag the means down.
        if end != End::Interrupted {
            report.append(next);
            failures += u64::from(next_status != Status::DONE);
            status = status.or(next_status);
        }
    }
    progress.finish_and_clear();
    report.summarize();
    if report.runs < request.runs {
        report.header.warn(format!("stopped after {} of {} runs", report.runs, request.runs));
    }
    if failures > 0 && report.runs > 1 {
        let failures = units::counted(failures, "run");
        report.header.warn(format!("the command failed in {failures}, which the means include"));
    }
    Ok((report, status))
}

async fn run(
    request: &Request,
    groups: &[Group],
    target: &mut Target,
    rows: &mut Rows,
    on_interval: &mut impl FnMut(Interval) -> Result<bool>,
) -> Result<(Report, Status, End)> {
    let inherit = request.inherit && target.scope.follows_children();
    let mut set = CounterSet::open(groups, target, inherit, |target| rows.spots(target))?;
    rows.learn_thread_names(target);
    set.start();
    target.start();

    let mut ticks = Ticks::every(request.interval);
    let (mut shown_until, mut intervals) = (Duration::ZERO, 0);
    let mut next_interval = |set: &mut CounterSet| {
        let (samples, now) = (set.read(), set.elapsed());
        let length = now - std::mem::replace(&mut shown_until, now);
        on_interval(Interval {
            time_ns: now.as_nanos() as u64,
            duration_ns: length.as_nanos() as u64,
            events: rows.counters(&set.events, samples, length, None),
        })
    };
    let end = loop {
        let end = tokio::select! {
            biased;
            end = target.ended() => Some(end),
            () = ticks.next() => None,
        };
        intervals += 1;
        let end = end.or((Some(intervals) == request.most_intervals).then_some(End::TimeUp));
        if end.is_some() {
            set.stop();
        }
        let goes_on = if request.interval.is_some() { next_interval(&mut set) } else { Ok(true) };
        match (end, goes_on) {
            (None, Ok(true)) => {}
            (end, goes_on) => break goes_on.map(|_| end.unwrap_or(End::TimeUp)),
        }
    };
    set.stop();
    let samples = set.read_totals();
    let finished = target.finish().await;
    let end = end?;
    rows.learn_thread_names(target);

    let command = finished.command.filter(|_| matches!(target.scope, Scope::Command(_)));
    let nanoseconds = |time: Duration| time.as_nanos() as u64;
    let mut report = Report {
        header: Header::new(SCHEMA, &target.description, set.elapsed()),
        title: title(target),
        runs: 1,
        elapsed_ns: nanoseconds(set.elapsed()),
        user_ns: command.map(|ended| nanoseconds(ended.user)),
        system_ns: command.map(|ended| nanoseconds(ended.system)),
        events: rows.counters(&set.events, samples, set.elapsed(), finished.command.as_ref()),
        ..Report::default()
    };
    set.warnings().into_iter().for_each(|warning| report.header.warn(warning));
    Ok((report, finished.status, end))
}

/// What perf prints after "Performance counter stats for".
fn title(target: &Target) -> String {
    let list = |ids: &[u32]| ids.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    match (&target.scope, &target.spec.cpus) {
        (Scope::Command(_), _) => {
            let words = target.spec.command.iter().map(|word| word.to_string_lossy());
            format!("'{}'", words.collect::<Vec<_>>().join(" "))
        }
        (Scope::Processes(pids), _) => format!("process id '{}'", list(pids)),
        (Scope::Threads(tids), _) => format!("thread id '{}'", list(tids)),
        (_, Some(cpus)) => format!("'CPU(s) {cpus}'"),
        (_, None) => "'system wide'".into(),
    }
}

fn progress_bar(runs: u32) -> ProgressBar {
    if runs == 1 || !std::io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("[{bar:40}] {pos} of {len} runs, {eta} left");
    let style = style.expect("the template is valid").progress_chars("=> ");
    let bar = ProgressBar::new(runs.into()).with_style(style);
    bar.tick();
    bar
}
