//! The text of a latency report. Its first screen is the answer.

use super::report::{Cause, Port, Report, Segment, Stall, label};
use crate::output::style::Style;
use crate::output::table::{Column, table};
use crate::reports::lock::table::distribution;
use crate::reports::why::sites::describe;
use crate::schema::Kind;
use crate::text::paragraph;
use crate::text::units::{count, counted, duration, losses, or_dash, percent};

const MOST_PORTS: usize = 3;
const MOST_CAUSES: usize = 3;
const MOST_LANES: usize = 4;
const MOST_STALLS: usize = 5;
const WATERFALL_WIDTH: usize = 32;

#[derive(clap::Args, Clone, Copy, Debug, Default)]
#[group(id = "view")]
pub struct View {
    /// Show each port's histogram
    #[arg(long)]
    pub histogram: bool,
    /// Show every port, cause and stall, also the minor ones
    #[arg(long)]
    pub details: bool,
}

pub fn report(report: &Report, view: &View, style: Style) -> String {
    let most = |usual: usize| if view.details { usize::MAX } else { usual };
    let causes = report.causes.iter().filter(|cause| view.details || !cause.minor);
    let causes = Vec::from_iter(causes.take(most(MOST_CAUSES)));
    let mut parts = vec![style.bold(paragraph(&report.verdict, style.width).trim_end()) + "\n"];
    parts.push(ports(report, most(MOST_PORTS), style));
    parts.push(cause_table(report, &causes, style));
    let details = |index: usize| cause_details(index, causes[index], style);
    parts.extend((0..causes.len().min(1)).map(details));
    if !causes.is_empty() {
        parts.extend(report.stalls.first().map(|stall| waterfall(stall, style)));
    }
    parts.extend((1..causes.len()).map(details));
    parts.push(usual(report, style));
    if report.stalls.len() > 1 || causes.is_empty() {
        parts.push(stalls(&report.stalls[..report.stalls.len().min(most(MOST_STALLS))], style));
    }
    for Port { address, requests } in report.ports.iter().filter(|_| view.histogram) {
        let bars = requests.as_ref().map(|it| distribution::bars(&it.totals.histogram, style));
        parts.extend(bars.map(|bars| paragraph(address, style.width) + &bars));
    }
    parts.push(paragraph(&losses(&report.header.lost), style.width));
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn ports(report: &Report, most: usize, style: Style) -> String {
    let is_shown = |port: &&Port| port.requests.is_some() || report.requests.is_none();
    let row = |Port { address, requests }: &Port| {
        let requests = requests.as_ref();
        let answered = requests.map(|it| it.totals.count).or(report.sees_requests.then_some(0));
        let times = requests.map(|it| [it.p50_ns, it.p90_ns, it.p99_ns, it.totals.max_ns]);
        let times = (0..4).map(|index| or_dash(times, |times| duration(times[index])));
        [address.clone(), or_dash(answered, count)].into_iter().chain(times).collect()
    };
    let mut rows = Vec::from_iter(report.ports.iter().filter(is_shown).map(row));
    if let more @ 1.. = rows.len().saturating_sub(most) {
        rows.splice(most.., [vec![format!("and {more} more")]]);
    }
    let numbers = ["requests", "p50", "p90", "p99", "max"].map(Column::Number);
    let columns = [&[Column::Text("Port")][..], &numbers].concat();
    if rows.is_empty() { String::new() } else { table(&columns, &rows, 0, style) }
}

fn cause_table(report: &Report, causes: &[&Cause], style: Style) -> String {
    let row = |(index, cause): (usize, &&Cause)| {
        let time = |ns| format!("{}{}", if cause.estimated { "~" } else { "" }, duration(ns));
        let (number, minor) = ((index + 1).to_string(), if cause.minor { "minor" } else { "" });
        let (delay, longest) = (time(cause.delay_ns), cause.longest_ns.map_or("-".into(), time));
        vec![number, cause.label(), count(cause.count), longest, delay, minor.into()]
    };
    let counted = if report.requests.is_some() { "requests" } else { "times" };
    let columns = [
        Column::Word("#"),
        Column::Text("Cause"),
        Column::Number(counted),
        Column::Number("longest"),
        Column::Number("delay"),
        Column::Word(""),
    ];
    let rows = Vec::from_iter(causes.iter().enumerate().map(row));
    if rows.is_empty() { String::new() } else { table(&columns, &rows, 0, style) }
}

pub fn culprits_heading(kind: Kind) -> &'static str {
    match kind {
        Kind::Lock => "held by",
        Kind::Gc => "asked for by",
        Kind::Io | Kind::Sleep => "waited in",
        _ => "running",
    }
}

/// Where only the culprit's own wait is known, the two lists are one.
pub fn has_waiters(kind: Kind) -> bool {
    matches!(kind, Kind::Lock | Kind::Gc | Kind::Work)
}

fn cause_details(index: usize, cause: &Cause, style: Style) -> String {
    let heading = format!("#{} {}. {}", index + 1, cause.label(), cause.evidence.join(" "));
    let mut rows = Vec::new();
    let waiters = if has_waiters(cause.kind) { &cause.waiters[..] } else { &[] };
    for (title, blames) in
        [(culprits_heading(cause.kind), &cause.culprits[..]), ("waited in", waiters)]
    {
        let all: f64 = blames.iter().map(|it| it.delay_ns as f64).sum();
        let shown = blames.iter().take(2).filter(|it| it.delay_ns as f64 >= 0.1 * all);
        for (it, title) in shown.zip([title, ""]) {
            rows.push(vec![
                title.into(),
                percent(it.delay_ns as f64, all),
                describe(&it.site, true),
            ]);
            let asleep = it.waits_for.as_ref().map(|it| format!("which waits for {it}"));
            rows.extend(asleep.map(|text| vec![String::new(), String::new(), text]));
        }
    }
    let columns = [Column::Word(""), Column::Number(""), Column::Text("")];
    let fix =
        (!cause.fix.is_empty()).then(|| paragraph(&format!("  Fix: {}", cause.fix), style.width));
    paragraph(&heading, style.width) + &table(&columns, &rows, 2, style) + &fix.unwrap_or_default()
}

/// Such as `14:03:07.120 UTC`.
pub fn time_of_day(wall_clock_ns: u64) -> String {
    let (seconds, milliseconds) = (wall_clock_ns / 1_000_000_000, wall_clock_ns / 1_000_000 % 1000);
    let [hour, minute, second] = [seconds / 3600 % 24, seconds / 60 % 60, seconds % 60];
    format!("{hour:02}:{minute:02}:{second:02}.{milliseconds:03} UTC")
}

/// The sentence above a stall's waterfall.
pub fn introduction(stall: &Stall) -> String {
    let (length, time) = (duration(stall.duration_ns), time_of_day(stall.wall_clock_ns));
    let Some(listener) = &stall.listener else {
        let thread = stall.tid.map_or("a task".into(), |tid| format!("thread {tid}"));
        return format!("{length} at {time}, of {thread}");
    };
    let place = if stall.was_unaccepted { "in the accept queue or unread" } else { "unread" };
    format!("{length} at {time} on {listener}, {} of it {place}", duration(stall.unread_ns))
}

fn waterfall(stall: &Stall, style: Style) -> String {
    let mut lanes = stall.lanes();
    let mut lengths = Vec::from_iter(lanes.iter().map(|lane| lane.1));
    lengths.sort_unstable_by(|a, b| b.cmp(a));
    lanes.retain(|lane| lengths.get(MOST_LANES).is_none_or(|cut| lane.1 > *cut));
    let row = |(segments, ns): &(Vec<&Segment>, u64)| {
        let mut bar = ['·'; WATERFALL_WIDTH];
        let column = |ns: u64| ns as f64 / stall.duration_ns.max(1) as f64 * WATERFALL_WIDTH as f64;
        for it in segments {
            let first = (column(it.start_ns).round() as usize).min(WATERFALL_WIDTH - 1);
            let end = column(it.start_ns.saturating_add(it.duration_ns)).round() as usize;
            bar[first..end.clamp(first + 1, WATERFALL_WIDTH)].fill('█');
        }
        vec![
            String::from_iter(bar),
            format!("~{}", duration(*ns)),
            label(segments[0].kind, &segments[0].name),
        ]
    };
    let noun = if stall.listener.is_some() { "slowest request" } else { "longest stall" };
    let columns = [Column::Word(""), Column::Number(""), Column::Text("")];
    paragraph(&format!("The {noun}: {}", introduction(stall)), style.width)
        + &table(&columns, &Vec::from_iter(lanes.iter().map(row)), 2, style)
}

pub fn usual_sentence(report: &Report) -> Option<String> {
    let all: f64 = report.usual.iter().map(|it| it.total_ns as f64).sum();
    let large = report.usual.iter().take(3).filter(|it| it.total_ns as f64 > 0.05 * all);
    let shares = large
        .map(|it| format!("{} {}", label(it.kind, &it.name), percent(it.total_ns as f64, all)));
    let shares = Vec::from_iter(shares).join(", ");
    (!shares.is_empty()).then(|| format!("A usual request's time: {shares}."))
}

fn usual(report: &Report, style: Style) -> String {
    let polls = (report.long_polls > 0).then(|| {
        format!(
            "Left out: {} that waited for an event.",
            counted(report.long_polls, "slow request")
        )
    });
    usual_sentence(report).into_iter().chain(polls).map(|it| paragraph(&it, style.width)).collect()
}

fn stalls(stalls: &[Stall], style: Style) -> String {
    let row = |it: &Stall| {
        let culprit = it.culprits.first().map(|it| describe(&it.site, false)).unwrap_or_default();
        let (time, cause) = (time_of_day(it.wall_clock_ns), label(it.kind, &it.name));
        vec![time, duration(it.duration_ns), count(it.count), cause, culprit]
    };
    let columns = [
        Column::Word("Longest stalls"),
        Column::Number("length"),
        Column::Number("held up"),
        Column::Text("cause"),
        Column::Aside("culprit"),
    ];
    if stalls.is_empty() {
        String::new()
    } else {
        table(&columns, &Vec::from_iter(stalls.iter().map(row)), 0, style)
    }
}
