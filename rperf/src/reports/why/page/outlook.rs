//! The page's sections on what is no loss: the work, the critical path, and the limits to come.

use maud::{Markup, html};

use crate::analysis::why::forecast::forecast;
use crate::output::html::Text;
use crate::output::html::chart::{self, Speedup};
use crate::output::html::grid::{Cell, grid};
use crate::reports::why::outlook::ceiling;
use crate::reports::why::report::{Gain, Limit, Report, Step, Work, cores, label};
use crate::reports::why::sites::describe;
use crate::text::units::Unit;

const CURVE_POINTS: u32 = 16;
const MOST_CORES: f64 = 1024.0;

pub fn work(report: &Report) -> Markup {
    let all_ns = report.work.iter().fold(0, |sum: u64, it| sum.saturating_add(it.cpu_ns));
    let row = |work: &Work| {
        [
            ("Function", Cell::text(&*describe(&work.site, true))),
            ("share", Cell::share(work.cpu_ns, all_ns)),
            ("CPU time", Cell::time(work.cpu_ns).estimated(true)),
            ("in the kernel", Cell::share(work.kernel_ns, work.cpu_ns)),
        ]
    };
    html! { @if !report.work.is_empty() {
        section { h2 { "What the CPU time went to" } (grid(report.work.iter().map(row))) }
    } }
}

pub fn steps(report: &Report) -> Markup {
    let row = |step: &Step| {
        [
            ("Process", Cell::text(&*step.command)),
            ("pid", Cell::shown_as(step.pid.to_string(), Some(step.pid.into()))),
            ("from", Cell::time(step.start_ns)),
            ("to", Cell::time(step.end_ns)),
            ("on the path", Cell::time(step.critical_ns)),
            ("share of the run", Cell::share(step.critical_ns, report.header.duration_ns)),
        ]
    };
    html! { @if !report.steps.is_empty() {
        section { h2 { "The critical path" } (grid(report.steps.iter().map(row))) }
    } }
}

pub fn limits(report: &Report) -> Markup {
    let row = |limit: &Limit| {
        let (range, culprit) = (limit.max_cores, limit.culprits.first());
        [
            ("What is full", Cell::text(&*label(limit.kind, &limit.name))),
            ("at cores", Cell::figure(range.likely, Unit::Ratio).estimated(true)),
            ("range", Cell::text(&*format!("{} to {}", cores(range.low), cores(range.high)))),
            ("because of", Cell::text(culprit.map(|it| describe(&it.site, true)).as_deref())),
        ]
    };
    html! { @if let Some(horizon) = report.limit_horizon {
        section {
            h2 { "How many cores it could use" }
            @if let Some(sentence) = ceiling(report) { p { (Text(&sentence)) } }
            (grid(report.limits.iter().filter(|it| it.max_cores.likely <= horizon).map(row)))
            (curve(report, horizon))
            p.quiet { "The speedup is over this run. Memory bandwidth, shared caches and NUMA can only lower it." }
        }
    } }
}

/// The speedup over this run, to well beyond the first limit, or else to the horizon.
fn curve(report: &Report, horizon: f64) -> Markup {
    let reach = report.limits.first().map_or(horizon, |it| horizon.min(3.0 * it.max_cores.likely));
    let asked = report.forecast.as_ref().map_or(0, |forecast| forecast.cores);
    let most = (reach.min(MOST_CORES) as u32).max(report.cores.saturating_mul(2)).max(asked);
    let step = (most / CURVE_POINTS).max(1).next_power_of_two();
    let counts = (1..=most.div_ceil(step)).map(|index| index.saturating_mul(step));
    let point = |cpus| {
        let Gain { low, likely, high } = forecast(report, cpus)?.speedup;
        Some(Speedup { cpus, low, likely, high })
    };
    let points = counts.filter(|cpus| *cpus > report.cores).filter_map(point).collect();
    let now = Speedup { cpus: report.cores, low: 1.0, likely: 1.0, high: 1.0 };
    chart::speedup(&[now], &[("ceiling", points)])
}
