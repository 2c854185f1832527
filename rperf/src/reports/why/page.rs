//! The page of a why report.

mod outlook;

use maud::{Markup, PreEscaped, html};

use super::report::{Blame, Budget, Cause, Kind, Report, cores};
use super::sites::{by_function, describe};
use super::table::{culprits_heading, gain, parts};
use crate::output::html::grid::{Cell, grid};
use crate::output::html::{Page, Text, flame};
use crate::output::profile::Profile;
use crate::output::timeline::lanes;
use crate::text::units::{Unit, duration};
use crate::trace::Trace;

const MOST_SITES: usize = 8;

/// `profiles` are those of the waiters and of the culprits.
pub fn page(report: &Report, profiles: &[Profile], trace: Option<&Trace>) -> Page {
    let in_cores = |ns: u64| {
        Cell::shown_as(cores(report.in_cores(ns)), Some(report.in_cores(ns)))
            .bar_to(report.cores.into())
    };
    let causes = report.causes.iter().enumerate().map(|(index, cause)| {
        [
            (
                "Cause",
                Cell::text(&*cause.label()).link((!cause.minor).then(|| format!("cause{index}"))),
            ),
            ("kind", Cell::text(cause.kind.name())),
            ("cores", in_cores(cause.core_ns)),
            (
                "if fixed",
                Cell::shown_as(
                    if cause.minor { "minor".into() } else { gain(cause.gain) },
                    cause.gain.map(|it| it.likely),
                ),
            ),
        ]
    });
    let ranking = report.ranking.iter().map(|ranked| {
        [
            ("Name", Cell::text(&*ranked.name)),
            ("cores at work", in_cores(ranked.budget_ns.get(&Kind::Work).copied().unwrap_or(0))),
            ("cores lost", in_cores(ranked.lost_ns)),
            ("first cause", Cell::text(ranked.kind.map(Kind::name))),
            ("next", Cell::text(&*ranked.command)),
        ]
    });
    let dependencies =
        report.dependencies.iter().filter(|it| report.in_cores(it.core_ns) >= 0.005).map(|it| {
            [
                ("Thread", Cell::text(&*it.waiter)),
                ("waits for", Cell::text(&*it.waker)),
                ("on", Cell::text(&*it.on)),
                ("idle cores", in_cores(it.core_ns)),
            ]
        });
    let threads = report.threads.iter().map(|thread| {
        let share = |ns| Cell::share(ns, report.header.duration_ns);
        [
            ("Thread", Cell::text(&*thread.comm)),
            ("tid", Cell::shown_as(thread.tid.to_string(), Some(thread.tid.into()))),
            ("running", share(thread.running_ns)),
            ("ready", share(thread.ready_ns)),
            ("asleep", share(thread.asleep_ns)),
        ]
    });
    let body = html! {
        style { (PreEscaped(include_str!("page.css"))) }
        section {
            p.verdict { (Text(&report.verdict)) }
            div.budget { (stack(&report.budget_ns, report.header.duration_ns)) }
            p.kinds { @for (kind, ns) in report.budget_ns.iter().filter(|(_, ns)| report.in_cores(**ns) >= 0.001) {
                span { i class={ "kind-" (kind.name()) } {} (kind.name()) " " (cores(report.in_cores(*ns))) }
            } }
            (grid(ranking))
            (grid(causes))
            @for note in &report.notes { p { (Text(note)) } }
        }
        (outlook::work(report))
        (outlook::limits(report))
        (outlook::steps(report))
        section {
            h2 { "The budget over time" }
            div.phases { @for slice in &report.timeline {
                div style={ "flex-grow:" (slice.duration_ns) } { (stack(&slice.budget_ns, slice.duration_ns)) }
            } }
            p.axis.quiet { span { "0" } span { "The full height is " (report.cores) " cores" } span { (duration(report.header.duration_ns)) } }
            @if trace.is_none() { p.quiet { "The page of a live run, or of a file from --trace, also has a lane for each thread." } }
        }
        @if let Some(trace) = trace { (lanes(trace)) }
        @for (index, cause) in report.causes.iter().enumerate().filter(|(_, cause)| !cause.minor) {
            section id={ "cause" (index) } { (details(report, cause)) }
        }
        (flame::graph(&profiles[1], "Culprits: the code that ran while cores were lost", "holders"))
        (flame::graph(&profiles[0], "Waiters: where they were lost", "waiters"))
        @if dependencies.clone().next().is_some() { section { h2 { "Who waits for whom" } (grid(dependencies)) } }
        section { h2 { "Each thread's share of the run" } (grid(threads)) }
    };
    Page { title: format!("Where the cores of {} went", report.header.target), body }
}

fn stack(budget: &Budget, duration_ns: u64) -> Markup {
    html! { @for (kind, ns) in budget {
        @let share = *ns as f64 / duration_ns.max(1) as f64;
        i class={ "kind-" (kind.name()) } style={ "flex-grow:" (format!("{:.1}", 1000.0 * share)) } title={ (kind.name()) ": " (cores(share)) " cores" } {}
    } }
}

fn details(report: &Report, cause: &Cause) -> Markup {
    let sites = |heading: &'static str, blames: &[Blame]| {
        grid(by_function(blames).iter().take(MOST_SITES).map(|function| {
            [
                (heading, Cell::text(&*describe(function.site, true))),
                ("which waits for", Cell::text(function.waits_for)),
                ("share", Cell::share(function.core_ns, cause.core_ns)),
                ("core time", Cell::figure(function.core_ns as f64, Unit::Ns).estimated(true)),
            ]
        }))
    };
    html! {
        h2 { (Text(&cause.label())) }
        p.quiet { (parts(report, cause)) ". If fixed: " (gain(cause.gain)) }
        @if !cause.chain.is_empty() { p { b { "Chain: " } (Text(&cause.chain.join(" → "))) } }
        @if !cause.fix.is_empty() { p { b { "Fix: " } (Text(&cause.fix)) } }
        @if !cause.evidence.is_empty() { ul.evidence { @for sentence in &cause.evidence { li { (Text(sentence)) } } } }
        (sites(culprits_heading(cause.kind), &cause.culprits))
        @if !matches!(cause.kind, Kind::FalseSharing | Kind::TrueSharing) { (sites("waited in", &cause.waiters)) }
    }
}
