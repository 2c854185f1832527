//! The pages of the benchmarks.

use maud::{Markup, html};

use super::cores::CoreLatency;
use super::heat_map::HeatMap;
use super::matrix::Matrix;
use super::report::Report;
use super::suite::Suite;
use crate::output::html::grid::{Cell, grid};
use crate::output::html::{Page, Text};
use crate::text::units::Unit;

/// A wider map has its figures in hints only.
const MOST_COLUMNS_WITH_FIGURES: usize = 32;

/// `axes` says what the ids of rows and of columns stand for.
fn heat_map(map: &HeatMap, axes: [&str; 2]) -> Markup {
    let (scale, dense) = (map.scale(), map.columns.len() > MOST_COLUMNS_WITH_FIGURES);
    let heat = |value| format!("heat{}", HeatMap::level(scale, value));
    let label = |index: usize, id: u32| (!dense || index.is_multiple_of(8)).then_some(id);
    html! {
        section {
            h2 { (map.title) ", in " (map.unit) }
            p.quiet { "Rows: " (axes[0]) ". Columns: " (axes[1]) "." }
            div.scroll { table.heat.dense[dense] {
                tr { th {} @for (index, id) in map.columns.iter().enumerate() {
                    th scope="col" { @if let Some(id) = label(index, *id) { span { (id) } } }
                } }
                @for (index, (row, cells)) in map.rows.iter().zip(map.cells.chunks(map.columns.len().max(1))).enumerate() {
                    tr {
                        th scope="row" { @if let Some(id) = label(index, *row) { span { (id) } } }
                        @for (column, cell) in map.columns.iter().zip(cells) {
                            @match cell {
                                Some(value) => td class=(heat(*value)) title={ (row) " to " (column) ": " (map.figure(*value)) " " (map.unit) } {
                                    @if !dense { (map.figure(*value)) }
                                },
                                None => td { @if !dense { "-" } },
                            }
                        }
                    }
                }
            } }
            @if scale.0.is_finite() {
                p.legend { (map.figure(scale.0)) @for level in 0..6 { i class={ "heat" (level) } {} } (map.figure(scale.1)) " " (map.unit) }
            }
        }
    }
}

fn bandwidth(report: &Report) -> Markup {
    let fastest = report.threads.iter().map(|thread| thread.gb_per_s).fold(0.0, f64::max);
    let threads = report.threads.iter().map(|thread| {
        [
            ("Thread", Cell::text(&*thread.name())),
            ("thread-speed", Cell::figure(thread.gb_per_s, Unit::GbPerS).bar_to(fastest)),
            ("runtime", Cell::time(thread.runtime_ns)),
            ("system time", Cell::time(thread.system_ns)),
            ("user time", Cell::time(thread.user_ns)),
            ("CPU", Cell::count(u64::from(thread.cpu))),
            ("node", Cell::count(thread.node.map(u64::from))),
            ("local", Cell::figure(thread.local_percent, Unit::Percent)),
        ]
    });
    html! {
        @for line in report.workload.method().lines() { p { (line) } }
        dl.figures { @for row in report.summary().iter().rev() { div { dt { (row.name) } dd { (row.text()) } } } }
        (grid(threads))
        @if let Some(convergence) = &report.convergence { p { (convergence.verdict()) } }
    }
}

pub fn run(report: &Report) -> Page {
    let title = format!("Memory bandwidth of {}", report.workload.summary());
    Page { title, body: html! { section { (bandwidth(report)) } } }
}

pub fn suite(report: &Suite) -> Page {
    let fastest = report.runs.iter().map(|run| run.report.gb_per_s).fold(0.0, f64::max);
    let rows = report.runs.iter().enumerate().map(|(index, run)| {
        [
            ("Test", Cell::text(&*run.name).link(Some(format!("run{index}")))),
            ("total-speed", Cell::figure(run.report.gb_per_s, Unit::GbPerS).bar_to(fastest)),
            ("local", Cell::figure(run.report.mean(|thread| thread.local_percent), Unit::Percent)),
        ]
    });
    let body = html! {
        section { (grid(rows)) }
        @for (index, run) in report.runs.iter().enumerate() {
            section id={ "run" (index) } {
                h2 { (Text(&run.name)) ": " (run.report.workload.summary()) }
                (bandwidth(&run.report))
            }
        }
    };
    Page { title: "Memory benchmark suite".into(), body }
}

pub fn matrix(report: &Matrix) -> Page {
    let body = html! {
        @for map in report.heat_maps() { (heat_map(&map, ["the CPUs' node", "the memory's node"])) }
        p { (report.placement()) }
    };
    Page { title: "From each node's CPUs to each node's memory".into(), body }
}

pub fn cores(report: &CoreLatency) -> Page {
    let body = html! { p { (report.extremes()) } (heat_map(&report.heat_map(), ["one CPU", "the other"])) };
    Page { title: "Latency between CPUs".into(), body }
}
