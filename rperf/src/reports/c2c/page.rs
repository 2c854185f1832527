//! The page of a c2c report.

use maud::{Markup, html};

use super::grouping::typical;
use super::picture::{self, Mark};
use super::report::{CostlySite, Engine, Finding, Line, Offset, Report};
use crate::kernel::id_list::IdList;
use crate::output::html::grid::{Cell, grid};
use crate::output::html::{Page, Text};
use crate::text::units::{Unit, counted};

/// All findings are in the first table; these many are shown in detail.
const MOST_DETAILS: usize = 100;

pub fn page(report: &Report) -> Page {
    let engine = if report.engine == Engine::Software { "software" } else { "hardware" };
    let rows = report.findings.iter().enumerate().map(|(index, finding)| {
        let link = (index < MOST_DETAILS).then(|| format!("line{index}"));
        let address = finding.addresses.first().map(ToString::to_string);
        [
            ("Name", Cell::text(&*finding.name).link(link)),
            ("verdict", verdict(finding)),
            ("estimated cost", Cell::figure(report.cost_percent(finding), Unit::Percent)),
            ("of all samples", Cell::share(finding.samples, report.samples)),
            ("rmt hitm", Cell::count(finding.transfers.map(|it| it.rmt_hitm))),
            ("lcl hitm", Cell::count(finding.transfers.map(|it| it.lcl_hitm))),
            ("peer", Cell::count(finding.transfers.map(|it| it.peer()).filter(|count| *count > 0))),
            ("lines", Cell::count(finding.line_count)),
            ("threads", Cell::count(finding.tids.len() as u64)),
            ("address", Cell::text(address.as_deref())),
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
        @for (index, finding) in report.findings.iter().enumerate().take(MOST_DETAILS) {
            @let line = typical(&Vec::from_iter(finding.lines.iter().map(|at| &report.lines[*at])));
            section id={ "line" (index) } {
                h2 { (Text(&finding.name)) " " @if let Some(it) = finding.verdict { span class={ "tag " (it.words().replace(' ', "-")) } { (it.words()) } } }
                p { @if finding.minor { "It costs too little to be worth a fix." } @else { (Text(&finding.fix)) } }
                @if finding.line_count > 1 { p.quiet { "The worst of its lines, at " (line.address.to_string()) ":" } }
                (byte_map(line, report.line_size))
                (grid(line.offsets.iter().map(offset_row)))
                (grid(finding.sites.iter().map(|site| site_row(site, finding))))
            }
        }
    };
    Page { title: format!("Cache line contention in {}", report.header.target), body }
}

fn site_row(
    CostlySite { site, samples, .. }: &CostlySite,
    finding: &Finding,
) -> [(&'static str, Cell); 4] {
    [
        ("Function", Cell::text(site.function.as_deref())),
        ("source", Cell::path(site.source.as_deref())),
        ("share", Cell::share(*samples, finding.samples)),
        ("stack", Cell::text(&*site.stack.join(" < "))),
    ]
}

fn verdict(finding: &Finding) -> Cell {
    finding.verdict.map_or(Cell::text(None), |verdict| Cell::tag(verdict.words()))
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
