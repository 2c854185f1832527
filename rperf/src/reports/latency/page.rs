//! The page of a latency report.

use maud::{Markup, PreEscaped, html};

use super::report::{Blame, Cause, Column, Report, Stall, label};
use super::table::{culprits_heading, has_waiters, introduction, time_of_day, usual_sentence};
use crate::output::html::grid::{Cell, grid};
use crate::output::html::{Page, Text, flame};
use crate::output::profile::Profile;
use crate::output::style::Style;
use crate::reports::lock::table::distribution;
use crate::reports::why::sites::describe;
use crate::schema::Kind;
use crate::text::units::{counted, duration};

/// `profiles` are those of the waiters and of the culprits.
pub fn page(report: &Report, profiles: &[Profile]) -> Page {
    let ports = report.ports.iter().map(|port| {
        let requests = port.requests.as_ref();
        [
            ("Port", Cell::text(&*port.address)),
            ("requests", Cell::count(requests.map(|it| it.totals.count))),
            ("p50", Cell::time(requests.map(|it| it.p50_ns))),
            ("p90", Cell::time(requests.map(|it| it.p90_ns))),
            ("p99", Cell::time(requests.map(|it| it.p99_ns))),
            ("max", Cell::time(requests.map(|it| it.totals.max_ns))),
        ]
    });
    let most = report.causes.iter().map(|cause| cause.delay_ns).max().unwrap_or(0);
    let causes = report.causes.iter().enumerate().map(|(index, cause)| {
        [
            (
                "Cause",
                Cell::text(&*cause.label()).link((!cause.minor).then(|| format!("cause{index}"))),
            ),
            ("kind", Cell::text(cause.kind.name())),
            ("note", Cell::text(cause.minor.then_some("minor"))),
            ("held up", Cell::count(cause.count)),
            ("longest", Cell::time(cause.longest_ns).estimated(cause.estimated)),
            ("delay", Cell::time(cause.delay_ns).bar_to(most as f64).estimated(cause.estimated)),
        ]
    });
    let body = html! {
        style { (PreEscaped(include_str!("page.css"))) }
        section {
            p.verdict { (Text(&report.verdict)) }
            (grid(ports))
            (grid(causes))
            @if let Some(sentence) = usual_sentence(report) { p.quiet { (Text(&sentence)) } }
        }
        (heat_map(report))
        @for (index, cause) in report.causes.iter().enumerate().filter(|(_, cause)| !cause.minor) {
            section id={ "cause" (index) } { (details(cause)) }
        }
        @if !report.stalls.is_empty() { section {
            h2 { "The longest stalls" }
            @for (index, stall) in report.stalls.iter().enumerate() { (waterfall(stall, index == 0)) }
        } }
        @for port in &report.ports { @if let Some(requests) = &port.requests {
            section { h2 { "Requests on " (Text(&port.address)) } pre { (distribution::bars(&requests.totals.histogram, Style::PLAIN)) } }
        } }
        (flame::graph(&profiles[1], "Culprits: the code that slow requests waited for", "holders"))
        (flame::graph(&profiles[0], "Waiters: where they waited", "waiters"))
    };
    Page { title: format!("The latency of {}", report.header.target), body }
}

/// Time runs to the right and latency upwards. The shade is logarithmic, so one request shows.
fn heat_map(report: &Report) -> Markup {
    let counts = || report.timeline.iter().flat_map(|column| &column.counts);
    let powers = || counts().map(|(from, _)| from.max(&1).ilog2());
    let (Some(lowest), Some(highest)) = (powers().min(), powers().max()) else { return html! {} };
    let most = counts().map(|(_, count)| *count).max().unwrap_or(1) as f64;
    let cell = |column: &Column, from: u64| {
        let count = column.counts.get(&from).copied().unwrap_or(0);
        let shade = 0.25 + 0.75 * (count as f64).ln() / most.ln().max(1.0);
        let width = column.duration_ns.div_ceil(1_000_000);
        html! { @if count == 0 { b style={ "flex-grow:" (width) } {} } @else {
            i style=(format!("flex-grow:{width};opacity:{shade:.2}")) title={ (counted(count, "request")) } {}
        } }
    };
    html! { section {
        h2 { "Latency over time" }
        div.map role="img" aria-label="Requests by when they ended and how long they took" {
            @for power in (lowest..=highest).rev() {
                span { (duration(1 << power)) }
                div { @for column in &report.timeline { (cell(column, 1 << power)) } }
            }
            p.quiet {
                span { (time_of_day(report.wall_clock_ns)) }
                span { "Darker is more requests" }
                span { "+" (duration(report.header.duration_ns)) }
            }
        }
    } }
}

fn sites(kind: Kind, culprits: &[Blame], waiters: &[Blame]) -> Markup {
    let list = |heading: &'static str, blames: &[Blame]| {
        let all = blames.iter().map(|it| it.delay_ns).fold(0, u64::saturating_add);
        grid(blames.iter().map(|it| {
            [
                (heading, Cell::text(&*describe(&it.site, true))),
                ("which waits for", Cell::text(it.waits_for.as_deref())),
                ("share", Cell::share(it.delay_ns, all)),
            ]
        }))
    };
    html! {
        (list(culprits_heading(kind), culprits))
        @if has_waiters(kind) { (list("waited in", waiters)) }
    }
}

fn details(cause: &Cause) -> Markup {
    html! {
        h2 { (Text(&cause.label())) }
        p.quiet { (Text(&cause.evidence.join(" "))) }
        @if !cause.fix.is_empty() { p { b { "Fix: " } (Text(&cause.fix)) } }
        (sites(cause.kind, &cause.culprits, &cause.waiters))
    }
}

fn waterfall(stall: &Stall, is_open: bool) -> Markup {
    let percent = |ns: u64| (100.0 * ns as f64 / stall.duration_ns.max(1) as f64).min(100.0);
    html! { details open[is_open] {
        summary { (Text(&introduction(stall))) ": " b { (Text(&label(stall.kind, &stall.name))) } }
        div.waterfall { @for (segments, ns) in stall.lanes() {
            @let (kind, name) = (segments[0].kind, &segments[0].name);
            span { (Text(&label(kind, name))) }
            div.blamed[(kind, name) == (stall.kind, &stall.name)] { @for it in segments {
                i style=(format!("left:{:.2}%;width:{:.2}%", percent(it.start_ns), percent(it.duration_ns))) {}
            } }
            span { "~" (duration(ns)) }
        } }
        (sites(stall.kind, &stall.culprits, &stall.waiters))
    } }
}
