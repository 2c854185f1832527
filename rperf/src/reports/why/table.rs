//! The text of a why report. Its first screen is the answer.

use std::cmp::Reverse;

use super::outlook;
use super::report::{Blame, Cause, Gain, Kind, Loss, Report, cores};
use super::sites::{by_function, describe};
use crate::output::style::Style;
use crate::output::table::{Column, table};
use crate::text::paragraph;
use crate::text::units::{NOT_MEASURED, count, duration, losses, or_dash, percent};

const BAR_WIDTH: usize = 32;
/// For work, for the two largest other kinds, and for the rest.
const SHADES: [&str; 4] = ["█", "▓", "▒", "░"];
const MOST_DETAILED: usize = 4;
const MOST_SITES: usize = 2;
/// The columns before a site.
const SITE_INDENT: usize = 21;
/// A site with less of its cause than this is left out.
const LEAST_SITE: f64 = 0.08;
const MOST_NAMED_MINOR: usize = 4;
const MOST_RANKED: usize = 12;

#[derive(clap::Args, Clone, Copy, Debug, Default)]
#[command(next_help_heading = "What to show")]
pub struct View {
    /// Show the minor causes as rows too, and the details and evidence of every cause
    #[arg(long)]
    pub minor: bool,
    /// Also predict the speedup and the causes on this many cores
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=65_536))]
    pub cores: Option<u32>,
}

pub fn report(report: &Report, view: &View, style: Style) -> String {
    let mut text = style.bold(paragraph(&report.verdict, style.width).trim_end()) + "\n\n";
    text += &format!("{}\n", bar(report, style));
    if !report.ranking.is_empty() {
        text += &ranking(report, style);
    }
    if report.ranking.is_empty() || report.lock.is_some() {
        text += &causes(report, view, style);
    }
    text += &outlook::sections(report, view, style);
    let basis = format!(
        "Estimated from {} instants and {} samples in {}. {}",
        count(report.instants),
        count(report.samples),
        duration(report.header.duration_ns),
        losses(&report.header.lost)
    );
    text + &paragraph(&basis, style.width)
}

/// The budget as a bar with its legend, which goes below it where there is no room beside it.
pub fn bar(report: &Report, style: Style) -> String {
    let all: f64 = report.budget_ns.values().map(|ns| *ns as f64).sum();
    let mut kinds = Vec::from_iter(report.budget_ns.iter().map(|(kind, ns)| (*kind, *ns)));
    kinds.retain(|(kind, ns)| *kind == Kind::Work || *ns > 0);
    kinds.sort_by_key(|(kind, ns)| (*kind != Kind::Work, Reverse(*ns)));
    let is_shown =
        |(kind, ns): &&(Kind, u64)| *kind == Kind::Work || *ns as f64 >= all / BAR_WIDTH as f64;
    let shown = kinds.iter().take(SHADES.len() - 1).take_while(is_shown).count();
    let mut parts = Vec::from_iter(
        kinds[..shown].iter().zip(SHADES).map(|((kind, ns), shade)| (shade, kind.name(), *ns)),
    );
    let rest = kinds[shown..].iter().fold(0u64, |sum, (_, ns)| sum.saturating_add(*ns));
    parts.extend((rest > 0).then_some((SHADES[3], "the rest", rest)));
    let (mut bar, mut legend, mut covered) = (String::new(), Vec::new(), 0.0);
    for (shade, name, ns) in parts {
        covered += ns as f64;
        let end = (covered / all * BAR_WIDTH as f64).round() as usize;
        bar += &shade.repeat(end.saturating_sub(bar.chars().count()));
        legend.push(format!("{shade} {name} {}", cores(report.in_cores(ns))));
    }
    let legend = legend.join("  ");
    let fits = BAR_WIDTH + 2 + legend.chars().count() <= style.width;
    format!("{bar}{}{legend}\n", if fits { "  " } else { "\n" })
}

pub fn gain(gain: Option<Gain>) -> String {
    let show = |factor: f64| match factor {
        ..1.2 => format!("{factor:.2}"),
        ..9.95 => format!("{factor:.1}"),
        _ => format!("{factor:.0}"),
    };
    or_dash(gain, |it| format!("{}x ({} to {})", show(it.likely), show(it.low), show(it.high)))
}

fn causes(report: &Report, view: &View, style: Style) -> String {
    let (shown, minor): (Vec<_>, Vec<_>) =
        report.causes.iter().partition(|it| view.minor || !it.minor);
    let row = |(cause, rank): (&&Cause, usize)| {
        vec![rank.to_string(), cause.label(), cores(cause.cores), gain(cause.gain)]
    };
    let columns = [
        Column::Number("#"),
        Column::Text("Cause"),
        Column::Number("cores"),
        Column::Word("if fixed"),
    ];
    let mut text = String::new();
    if !shown.is_empty() {
        text += &table(&columns, &Vec::from_iter(shown.iter().zip(1..).map(row)), 0, style);
    }
    let named =
        Vec::from_iter(minor.iter().take(MOST_NAMED_MINOR).filter(|cause| cause.cores >= 0.01));
    let mut list =
        Vec::from_iter(named.iter().map(|it| format!("{} {}", it.label(), cores(it.cores))));
    let others: f64 = minor[named.len()..].iter().map(|cause| cause.cores).sum();
    list.extend(
        (minor.len() > named.len())
            .then(|| format!("{} more {}", minor.len() - named.len(), cores(others))),
    );
    if !named.is_empty() {
        text +=
            &style.dim(paragraph(&format!("Minor: {}", list.join(", ")), style.width).trim_end());
        text += "\n";
    }
    // The first cause, what the CPU time went to and the ceiling share the first screen.
    let detailed = shown.iter().zip(1..).take(if view.minor { usize::MAX } else { MOST_DETAILED });
    let mut parts =
        Vec::from_iter(detailed.map(|(cause, rank)| details(report, cause, rank, view, style)));
    parts.insert(parts.len().min(1), outlook::summary(report, style));
    for part in parts.iter().filter(|part| !part.is_empty()) {
        text += if text.is_empty() { "" } else { "\n" };
        text += part;
    }
    if text.is_empty() { text } else { text + "\n" }
}

/// Such as `5.2 cores idle, 2.1 spinning`.
pub fn parts(report: &Report, cause: &Cause) -> String {
    let mut parts =
        Vec::from_iter(cause.parts_ns.iter().filter(|(_, ns)| **ns > cause.core_ns / 50));
    parts.sort_by_key(|(_, ns)| Reverse(**ns));
    let part = |(index, (loss, ns)): (usize, (&Loss, &u64))| {
        let how = match loss {
            Loss::Idle => "idle",
            Loss::Spinning => "spinning",
            Loss::InKernel if matches!(cause.kind, Kind::Kernel | Kind::Io) => "in the kernel",
            Loss::InKernel => "sleeping and waking",
            Loss::CacheLines => "moving cache lines",
            Loss::Taken => "taken",
            Loss::Collecting => "collecting",
        };
        format!("{}{} {how}", cores(report.in_cores(*ns)), if index == 0 { " cores" } else { "" })
    };
    Vec::from_iter(parts.into_iter().enumerate().map(part)).join(", ")
}

/// What to call a cause's culprits.
pub fn culprits_heading(kind: Kind) -> &'static str {
    match kind {
        Kind::Lock => "held during",
        Kind::Io | Kind::Sleep => "asleep in",
        Kind::Kernel => "caused by",
        Kind::Gc => "allocated in",
        Kind::Scheduling => "woken by",
        Kind::Oversubscription => "spinning in",
        Kind::FalseSharing | Kind::TrueSharing => "touched in",
        _ => "running",
    }
}

fn details(report: &Report, cause: &Cause, rank: usize, view: &View, style: Style) -> String {
    let heading = format!("#{rank} {}: {}", cause.label(), parts(report, cause));
    let sites = |heading: &str, blames: &[Blame]| {
        let functions = by_function(blames);
        let is_large = |(index, ns): (usize, u64)| {
            ns as f64 >= LEAST_SITE * cause.core_ns as f64 / if index == 0 { 4.0 } else { 1.0 }
        };
        let shown = functions
            .iter()
            .enumerate()
            .take(MOST_SITES)
            .filter(|(index, it)| is_large((*index, it.core_ns)));
        Vec::from_iter(shown.map(|(index, function)| {
            let waits =
                function.waits_for.map(|it| format!(" (waits for {it})")).unwrap_or_default();
            let share = percent(function.core_ns as f64, cause.core_ns as f64);
            // The caller goes first, where the line would be cut in the middle.
            let has_room = describe(function.site, true).len() + SITE_INDENT <= style.width;
            vec![
                if index == 0 { heading } else { "" }.to_string(),
                share,
                describe(function.site, waits.is_empty() && has_room) + &waits,
            ]
        }))
    };
    let mut rows = sites(culprits_heading(cause.kind), &cause.culprits);
    let waiters = sites("waited in", &cause.waiters);
    if !rows.iter().map(|row| &row[2]).eq(waiters.iter().map(|row| &row[2])) {
        rows.extend(waiters);
    }
    let mut text = style.bold(paragraph(&heading, style.width).trim_end()) + "\n";
    if !rows.is_empty() {
        text += &table(&[Column::Word(""), Column::Number(""), Column::Text("")], &rows, 2, style);
    }
    let chain = (!cause.chain.is_empty()).then(|| format!("Chain: {}", cause.chain.join(" -> ")));
    let evidence = (view.minor && !cause.evidence.is_empty())
        .then(|| format!("Evidence: {}", cause.evidence.join(" ")));
    let fix = (!cause.fix.is_empty()).then(|| format!("Fix: {}", cause.fix));
    for sentence in [chain, evidence, fix].into_iter().flatten() {
        let lines = paragraph(&sentence, style.width.saturating_sub(2));
        text.extend(lines.lines().map(|line| format!("  {line}\n")));
    }
    text
}

fn ranking(report: &Report, style: Style) -> String {
    let rows = report.ranking.iter().take(MOST_RANKED).map(|ranked| {
        let work = ranked.budget_ns.get(&Kind::Work).copied().unwrap_or(0);
        let kind = ranked.kind.map_or(NOT_MEASURED, Kind::name);
        vec![
            ranked.name.clone(),
            cores(report.in_cores(work)),
            cores(report.in_cores(ranked.lost_ns)),
            kind.into(),
        ]
    });
    let columns = [
        Column::Text("Name"),
        Column::Number("cores at work"),
        Column::Number("cores lost"),
        Column::Word("first cause"),
    ];
    let next = paragraph(&format!("Next: {}", report.ranking[0].command), usize::MAX);
    format!("{}\n{next}\n", table(&columns, &Vec::from_iter(rows), 0, style))
}
