//! Runs the command on each count of CPUs, and makes the report.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::command::Invocation;
use super::curve::{self, Series};
use super::input::Input;
use super::metric::Metric;
use super::plan::{Plan, Request};
use super::report::{Report, Run, SCHEMA};
use super::{bandwidth, ceiling, findings, forecast, gap, inflation};
use crate::exit::Failure;
use crate::kernel::bpf;
use crate::recorder;
use crate::schema::Header;
use crate::targets::Interrupts;
use crate::text::console;
use crate::text::units::{counted, duration};

/// Below this, starting and ending the process is a large part of a run.
const SHORT_RUN_NS: u64 = 50_000_000;
const LARGE_ERROR_PERCENT: f64 = 5.0;

struct Experiment<'a> {
    request: &'a Request,
    plan: Plan,
    interrupts: Interrupts,
    progress: ProgressBar,
    input: Input,
    metric: Option<Metric>,
    /// What the timed runs could not see.
    gaps: Header,
}

pub async fn measure(request: &Request) -> Result<Report> {
    let plan = Plan::for_this_machine(request.counts.as_ref())?;
    let privileges = request.traces.then(|| bpf::require_privileges("tracing"));
    let traces = matches!(privileges, Some(Ok(())));
    let total = u64::from(request.warmup)
        + (u64::from(request.runs) + u64::from(traces)) * plan.counts.len() as u64;
    let counts: Vec<_> = plan.counts.iter().map(u32::to_string).collect();
    let command = request.description();
    console::note(&format!(
        "running `{command}` {}, on {} CPUs; Ctrl-C reports what there is by then",
        counted(total, "time"),
        counts.join(", ")
    ));
    let progress = progress_bar(total, request.shows_output);
    let (interrupts, input) = (Interrupts::catch()?, Input::of_caller()?);
    let metric = request.metric.clone().map(Metric::new);
    let mut experiment =
        Experiment { request, plan, interrupts, progress, input, metric, gaps: Header::default() };

    let mut runs = BTreeMap::<u32, Vec<Run>>::new();
    let mut is_complete = experiment.time_all(&mut runs).await?.is_some();
    ensure!(!runs.is_empty(), "interrupted before anything was measured");
    let plan = &experiment.plan;
    let spent = Duration::from_nanos(runs.values().flatten().map(|run| run.elapsed_ns).sum());
    let unmeasured_cpus = plan.counts.iter().copied().filter(|it| !runs.contains_key(it)).collect();
    let series = runs.into_iter().map(|(count, runs)| Series { cpu_ids: plan.cpus(count), runs });
    let points = curve::points(series.collect());
    let mut report = Report {
        header: recorder::header(SCHEMA, &command, spent),
        forecast: forecast::of(&points),
        points,
        throughput_unit: experiment.metric.as_ref().and_then(Metric::unit),
        unmeasured_cpus,
        inflated: Vec::new(),
        ceiling: None,
    };
    report.header.add_gaps(&experiment.gaps);
    if traces && is_complete {
        match experiment.trace_all(&mut report).await {
            Ok(end) => is_complete = end.is_some(),
            Err(error) if error.is::<Failure>() => return Err(error),
            Err(error) => {
                report.header.warn(format!("the causes of the gap are unknown: {error:#}"))
            }
        }
        explain(&mut report);
    } else if let Some(Err(error)) = privileges {
        report.header.warn(format!(
            "{error}. That would split the gap among its causes, and find the code that gets slower"
        ));
    }
    if !is_complete {
        report.header.warn("interrupted: not all runs were made");
    }
    doubts(&report, &experiment.plan).into_iter().for_each(|doubt| report.header.warn(doubt));
    if is_complete && let Err(error) = bandwidth::add_to(&mut report) {
        report.header.warn(format!("the memory's bandwidth is unknown: {error:#}"));
    }
    Ok(report)
}

/// Adds what follows from the traced runs.
fn explain(report: &mut Report) {
    for header in report.points.iter().filter_map(|point| Some(&point.why.as_ref()?.header)) {
        // The times come from other runs, so a traced one's blind spots are only warnings here.
        header.warnings.iter().for_each(|warning| report.header.warn(warning));
        header.lost.iter().for_each(|(cause, count)| report.header.lose(cause, *count));
    }
    report.ceiling = ceiling::of(report);
    let Some((baseline, others)) = report.points.split_first_mut() else { return };
    others.iter_mut().for_each(|point| point.gap = gap::split(baseline, point));
    report.inflated =
        others.last().map(|last| inflation::between(baseline, last)).unwrap_or_default();
}

/// Its steps give `None` once the user has interrupted.
impl Experiment<'_> {
    async fn time_all(&mut self, runs: &mut BTreeMap<u32, Vec<Run>>) -> Result<Option<()>> {
        let warmup = (0..self.request.warmup).map(|_| (self.plan.most(), false));
        let timed = self.plan.order(self.request.runs).into_iter().map(|count| (count, true));
        for (count, is_timed) in warmup.chain(timed).collect::<Vec<_>>() {
            let step = if is_timed { "timing" } else { "warming up" };
            let run = loop {
                let Some(invocation) = self.prepare(step, count).await? else { return Ok(None) };
                let run = invocation.time(self.metric.as_mut(), &mut self.gaps).await;
                if matches!(run, Ok(None)) {
                    return Ok(None);
                }
                // A fault in its input comes first, as the cause of any other.
                let was_held_up = tokio::select! {
                    was_held_up = self.input.settle() => was_held_up?,
                    () = self.interrupts.next() => return Ok(None),
                };
                if let Some(run) = run?.filter(|_| !(was_held_up && is_timed)) {
                    break run;
                }
            };
            if is_timed {
                runs.entry(count).or_default().push(run);
            }
            self.progress.inc(1);
        }
        Ok(Some(()))
    }

    async fn trace_all(&mut self, report: &mut Report) -> Result<Option<()>> {
        for point in &mut report.points {
            let Some(invocation) = self.prepare("tracing", point.cpus).await? else {
                return Ok(None);
            };
            let Some(why) = invocation.trace().await? else { return Ok(None) };
            point.why = Some(why);
            self.progress.inc(1);
        }
        Ok(Some(()))
    }

    async fn prepare(&mut self, step: &str, count: u32) -> Result<Option<Invocation>> {
        self.progress.set_message(format!("{step} on {}", counted(count.into(), "CPU")));
        if self.interrupts.has_come().await {
            return Ok(None);
        }
        // A script may well start a server, and leave it running.
        let unheeded = &mut Header::default();
        if let Some(script) = &self.request.prepare
            && Invocation::of_script(script, count, self.request)?
                .time(None, unheeded)
                .await?
                .is_none()
        {
            return Ok(None);
        }
        Invocation::of_command(self.request, self.plan.cpus(count), self.input.for_run()?).map(Some)
    }
}

fn progress_bar(runs: u64, is_hidden: bool) -> ProgressBar {
    let bar = if is_hidden { ProgressBar::hidden() } else { ProgressBar::new(runs) };
    let style = ProgressStyle::with_template("[{bar:30}] {pos} of {len} runs, {eta} left: {msg}");
    let style = style.expect("the template is valid").progress_chars("=> ");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

/// What may make the curve say less about the program than it seems to.
fn doubts(report: &Report, plan: &Plan) -> Vec<String> {
    let (points, mut doubts) = (&report.points, Vec::new());
    let Some(last) = points.last() else { return doubts };
    if let Some(short) = points.iter().find(|point| point.elapsed_ns < SHORT_RUN_NS) {
        let time = duration(short.elapsed_ns);
        doubts.push(format!(
            "a run takes only {time}, so its start counts for much; give it more work"
        ));
    }
    if let Some(noisy) = points.iter().find(|it| it.error_percent > Some(LARGE_ERROR_PERCENT)) {
        let count = noisy.name();
        doubts.push(format!(
            "the runs on {count} differ widely; quieten the machine, or raise --runs"
        ));
    }
    doubts.extend(findings::disturbance(report));
    let usable = std::thread::available_parallelism().map_or(usize::MAX, usize::from);
    if usable < last.cpus as usize {
        doubts.push(format!(
            "the cgroup's quota lets only {} run at once",
            counted(usable as u64, "CPU")
        ));
    }
    if last.cpus > plan.cores {
        let cores = counted(plan.cores.into(), "core");
        doubts.push(format!(
            "beyond the {cores}, CPUs are sibling threads, which add less than a core"
        ));
    }
    doubts
}
