//! The page of a c2c report.

use maud::{Markup, html};

use super::picture::{self, Mark};
use super::report::{Engine, Line, Offset, Report};
use crate::kernel::id_list::IdList;
use crate::output::html::grid::{Cell, grid};
use crate::output::html::{Page, Text};
use crate::output::units::{Unit, counted};

/// All lines are in the first table; these many are shown in detail.
const MOST_DETAILS: usize = 100;

pub fn page(report: &Report) -> Page {
    let engine = if report.engine == Engine::Software { "software" } else { "hardware" };
    let rows = report.lines.iter().enumerate().map(|(index, line)| {
        let threads: IdList = line.offsets.iter().flat_map(|it| it.tids.iter().copied()).collect();
        [
            (
                "Name",
                Cell::text(&*line.name)
                    .link((index < MOST_DETAILS).then(|| format!("line{index}"))),
            ),
            ("verdict", verdict(line)),
            ("of all samples", Cell::share(line.samples, report.samples)),
            ("rmt hitm", Cell::count(line.transfers.map(|it| it.rmt_hitm))),
            ("lcl hitm", Cell::count(line.transfers.map(|it| it.lcl_hitm))),
            ("peer", Cell::count(line.transfers.map(|it| it.peer()).filter(|count| *count > 0))),
            ("threads", Cell::count(threads.len() as u64)),
            ("address", Cell::text(&*line.address.to_string())),
        ]
    });
    let body = html! {
        section {
            p { (counted(report.samples, "sample")) " by the " (engine) " engine." }
            @if let Some(summary) = crate::sources::counters::summary(&report.counters) { p { (Text(&summary)) } }
            @if report.samples == 0 { p.warning { "No samples were taken, so nothing is known." } }
            @else if report.lines.is_empty() { p { "No contended cache lines were found." } }
            (grid(rows))
        }
        @for (index, line) in report.lines.iter().enumerate().take(MOST_DETAILS) {
            section id={ "line" (index) } {
                h2 { (Text(&line.name)) " " @if let Some(it) = line.verdict { span class={ "tag " (it.words().replace(' ', "-")) } { (it.words()) } } }
                p { (Text(&line.fix)) }
                (byte_map(line, report.line_size))
                (grid(line.offsets.iter().map(offset_row)))
            }
        }
    };
    Page { title: format!("Cache line contention in {}", report.header.target), body }
}

fn verdict(line: &Line) -> Cell {
    line.verdict.map_or(Cell::text(None), |verdict| Cell::tag(verdict.words()))
}

fn offset_row(offset: &Offset) -> Vec<(&'static str, Cell)> {
    let (site, usage) = (&offset.site, &offset.usage);
    let ids = |ids: &[u32]| Cell::text(&*ids.iter().copied().collect::<IdList>().to_string());
    let mut row = vec![
        ("Offset", Cell::count(u64::from(offset.offset))),
        ("size", Cell::count(offset.size.map(u64::from))),
        ("field", Cell::text(offset.name.as_deref())),
        ("reads", Cell::count(usage.reads)),
        ("writes", Cell::count(usage.writes)),
        ("hitm", Cell::count(usage.transfers.map(|it| it.hitm()))),
        ("function", Cell::text(site.function.as_deref())),
        ("source", Cell::path(site.source.as_deref())),
        ("thread", Cell::text(site.comm.as_deref())),
        ("CPUs", ids(&usage.cpus)),
        ("nodes", ids(&usage.nodes)),
    ];
    for (class, heading) in
        ["rmt hitm cycles", "lcl hitm cycles", "load cycles"].into_iter().enumerate()
    {
        let mean = usage.cycles.as_ref().and_then(|cycles| cycles.classes()[class].mean);
        row.push((heading, Cell::figure(mean, Unit::Count)));
    }
    row
}

/// A row for each thread and a box for each byte. Neighbours of one field and one use are joined.
fn byte_map(line: &Line, line_size: u32) -> Markup {
    let rows = picture::rows(line, line_size);
    let size = rows.first().map_or(0, |row| row.marks.len());
    let field = |byte: usize| {
        let covering = line.offsets.iter().filter(|offset| offset.bytes().range().contains(&byte));
        covering.filter_map(|offset| offset.name.as_deref()).next()
    };
    let fields: Vec<_> = (0..size).map(field).collect();
    let spans = |marks: &[Mark]| {
        let bytes: Vec<_> = (0..size).filter(|byte| marks[*byte] != Mark::Untouched).collect();
        let spans = bytes
            .chunk_by(|a, b| a + 1 == *b && (marks[*a], fields[*a]) == (marks[*b], fields[*b]));
        let spans = spans.map(|bytes| {
            let (first, last) = (bytes[0], bytes[bytes.len() - 1]);
            let (class, name) = (if marks[first] == Mark::Written { "written" } else { "read" }, fields[first]);
            let hint = format!("{} bytes {first} to {last}: {class}", name.unwrap_or_default());
            let short = name.map(|name| name.rsplit('.').next().unwrap_or(name)).unwrap_or_default();
            html! { span class=(class) style={ "grid-column:" (first + 1) "/" (last + 2) } title=(Text(hint.trim())) { (Text(short)) } }
        });
        spans.collect::<Vec<_>>()
    };
    html! {
        div.bytes style={ "--bytes:" (size) } {
            span.quiet { "byte" }
            div.ruler { @for byte in (0..size).step_by(8) { span { (byte) } } }
            @for row in &rows {
                span { (Text(&row.label)) }
                div.line { @for span in spans(&row.marks) { (span) } }
            }
        }
        p.legend { i.written {} "written" i.read {} "only read" }
    }
}
