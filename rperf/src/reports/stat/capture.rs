//! Runs the target once or several times, and counts.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::report::{Interval, Report, SCHEMA};
use super::request::Request;
use super::rows::Rows;
use crate::exit::Status;
use crate::recorder::{self, Recorder};
use crate::sources::counters::event::Group;
use crate::sources::counters::set::CounterSet;
use crate::targets::{End, Following, Scope, Target, Ticks, command_line};
use crate::text::{console, units};

/// `on_interval` gets each interval as it ends, and returns whether to go on.
pub async fn capture(
    request: &Request,
    mut on_interval: impl FnMut(Interval) -> Result<bool>,
) -> Result<(Report, Status)> {
    let mut recorder = Recorder::prepare(request.target.clone())?;
    // As in perf, counting ends with the command.
    recorder.session.target.follow_orphans(Following::Never);
    let target = &recorder.session.target;
    let groups = request.groups(target)?;
    let mut rows = Rows::new(request.per, target)?;
    if request.target.command.is_empty() && request.target.duration.is_none() {
        console::progress(&format!("counting {}; press Ctrl-C to stop", target.description));
    }
    let progress = progress_bar(request.runs);

    let first = run(request, &groups, &mut recorder, &mut rows, &mut on_interval).await?;
    let (mut report, mut status, mut end) = first;
    let mut failures = u64::from(status != Status::DONE);
    while report.runs < request.runs && end != End::Interrupted {
        progress.inc(1);
        recorder.session.target.again()?;
        let (next, next_status, next_end) =
            run(request, &groups, &mut recorder, &mut rows, &mut on_interval).await?;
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
    recorder: &mut Recorder,
    rows: &mut Rows,
    on_interval: &mut impl FnMut(Interval) -> Result<bool>,
) -> Result<(Report, Status, End)> {
    let target = &recorder.session.target;
    let inherit = request.inherit && target.scope.follows_children();
    let mut set = CounterSet::open(groups, target, inherit, |target| rows.scopes(target))?;
    rows.learn_thread_names(target);
    recorder.start(&mut [&mut set])?;

    let mut ticks = Ticks::every(request.interval);
    let mut intervals = 0;
    let end = loop {
        let end = recorder.run_until(&mut [&mut set], ticks.next()).await.break_value();
        intervals += 1;
        let end = end.or((Some(intervals) == request.most_intervals).then_some(End::TimeUp));
        if let Some(end) = end {
            recorder.stop(&mut [&mut set], end);
        }
        let mut goes_on = Ok(true);
        if request.interval.is_some() {
            let (samples, length) = (set.read(), recorder.end_period());
            goes_on = on_interval(Interval {
                time_ns: recorder.period_start().as_nanos() as u64,
                duration_ns: length.as_nanos() as u64,
                events: rows.counters(&set.events, samples, length, None),
            });
        }
        match (end, goes_on) {
            (None, Ok(true)) => {}
            (end, goes_on) => break goes_on.map(|_| end.unwrap_or(End::TimeUp)),
        }
    };
    recorder.stop(&mut [&mut set], End::TimeUp);
    let samples = set.read_totals();
    let finished = recorder.finish().await;
    let (end, elapsed, target) = (end?, recorder.elapsed(), &recorder.session.target);

    rows.learn_thread_names(target);
    let command = finished.command.filter(|_| matches!(target.scope, Scope::Command(_)));
    let nanoseconds = |time: Duration| time.as_nanos() as u64;
    let mut report = Report {
        header: recorder::header(SCHEMA, &target.description, elapsed),
        title: title(target),
        runs: 1,
        elapsed_ns: nanoseconds(elapsed),
        user_ns: command.map(|ended| nanoseconds(ended.user)),
        system_ns: command.map(|ended| nanoseconds(ended.system)),
        events: rows.counters(&set.events, samples, elapsed, finished.command.as_ref()),
        ..Report::default()
    };
    target.explain(&mut report.header);
    set.warnings().into_iter().for_each(|warning| report.header.warn(warning));
    Ok((report, finished.status, end))
}

/// What perf prints after "Performance counter stats for".
fn title(target: &Target) -> String {
    let list = |ids: &[u32]| ids.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    match (&target.scope, &target.spec.cpus) {
        (Scope::Command(_), _) => {
            let words = command_line(&target.spec.command, target.spec.saved_arguments);
            let rest = if words.len() < target.spec.command.len() { " ..." } else { "" };
            format!("'{}{rest}'", words.join(" "))
        }
        (Scope::Processes(family), _) => format!("process id '{}'", list(&family.named)),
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
