//! What is said under the table about one lock: its cost, who held it and who waited.

use std::collections::BTreeMap;

use super::distribution;
use crate::output::style::Style;
use crate::output::table::{Column, table};
use crate::reports::lock::report::{Blame, Figures, Lock, Report, merge_blames, parts_of};
use crate::reports::lock::view::View;
use crate::schema::Site;
use crate::sources::counters;
use crate::text::units;
use crate::text::units::{counted, duration, percent};
use crate::text::{fit, paragraph, printable};

const SITES_SHOWN: usize = 3;
const STACKS_SHOWN: usize = 4;
const OWNERS_SHOWN: usize = 10;

pub fn of(row: &Lock, report: &Report, view: &View, style: Style) -> String {
    heading(row, "", report, style) + &body(row, facts(row, report), "held by", view, style)
}

/// Of waits that are for no lock.
pub fn of_idle(row: &Lock, report: &Report, view: &View, style: Style) -> String {
    let facts = outcomes(&row.figures).into_iter().collect();
    heading(row, "idle, ", report, style) + &body(row, facts, "woken by", view, style)
}

fn heading(row: &Lock, remark: &str, report: &Report, style: Style) -> String {
    let average = row.figures.lost_time_ns() as f64 / report.header.duration_ns.max(1) as f64;
    let average = match average {
        ..0.01 => format!("threads waited {} in all", duration(row.figures.lost_time_ns())),
        ..1.0 => format!("{average:.2} threads were waiting on average"),
        _ => format!("{average:.1} threads were waiting on average"),
    };
    let tail = format!(
        " ({remark}{}): {average}
",
        printable(&row.kind)
    );
    style.bold(&fit(&printable(&row.name), (style.width + 1).saturating_sub(tail.len()))) + &tail
}

fn body(row: &Lock, facts: Vec<String>, holders: &str, view: &View, style: Style) -> String {
    let mut text = String::new();
    for fact in facts {
        text.extend(paragraph(&fact, style.width - 2).lines().map(|line| format!("  {line}\n")));
    }
    let lines =
        [site_lines(holders, &row.holders, view), site_lines("waited in", &row.waiters, view)]
            .concat();
    let columns = [
        Column::Word(""),
        Column::Number(""),
        Column::Text(""),
        Column::Aside(""),
        Column::Aside(""),
    ];
    text += &table(&columns, &lines, 2, style);
    if view.histogram {
        text += &distribution::bars(&row.figures.histogram, style);
    }
    text
}

/// Each is said only where it tells something.
fn facts(row: &Lock, report: &Report) -> Vec<String> {
    let figures = &row.figures;
    let holds = figures.hold_ns.filter(|holds| holds.count > 0).map(|holds| {
        let (total, mean, longest) =
            (duration(holds.total), duration(holds.total / holds.count), duration(holds.max));
        format!("held for {total} in all: {mean} on average, {longest} at most")
    });
    let blamed = total_of(&row.holders);
    let unblamed = (blamed > 0 && blamed < figures.wait_ns.total / 2).then(|| {
        let share = percent(blamed as f64, figures.wait_ns.total as f64);
        let other = if figures.timed_out > 0 { "timing out" } else { "waking up" };
        format!("holders explain {share} of the wait; the rest went on {other}, or on holds that were not seen")
    });
    [row.evidence.clone(), outcomes(figures), spinning(figures, report), holds, unblamed]
        .into_iter()
        .flatten()
        .collect()
}

fn outcomes(figures: &Figures) -> Option<String> {
    let open = match figures.open.wait_ns {
        0 => "still open".into(),
        ns => format!("still open after {} in all", duration(ns)),
    };
    let outcomes = [
        (figures.returned_at_once.unwrap_or(0), "returned at once, without sleeping"),
        (figures.timed_out, "timed out"),
        (figures.failed.unwrap_or(0), "ended without the lock"),
        (figures.open.count, open.as_str()),
    ];
    let said = outcomes
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, how)| format!("{} {how}", counted(*count, "wait")));
    Some(said.collect::<Vec<_>>().join("; ")).filter(|said| !said.is_empty())
}

fn spinning(figures: &Figures, report: &Report) -> Option<String> {
    let spin_ns = figures.spin_ns.filter(|ns| *ns > 0)?;
    let mut said = format!("spinning took {}", duration(spin_ns));
    // CPU time may be counted in ticks, and leaves out what a hypervisor took: no share then.
    let cpu_time = counters::cpu_time_ns(&report.counters).filter(|ns| *ns >= spin_ns);
    said.extend(
        cpu_time.map(|ns| format!(", {} of the CPU time used", percent(spin_ns as f64, ns as f64))),
    );
    said.extend(figures.spin_cycles.zip(figures.spin_instructions).map(
        |(cycles, instructions)| {
            format!(
                ", and burnt {} and {}",
                counted(cycles, "cycle"),
                counted(instructions, "instruction")
            )
        },
    ));
    Some(said)
}

fn total_of(blames: &[Blame]) -> u64 {
    blames.iter().map(|blame| blame.wait_ns.total).fold(0, u64::saturating_add)
}

/// The blame for each line of code, whichever stack and thread led there; worst first. Where no
/// function is known, the thread's name tells the sites apart.
pub fn by_line(blames: &[Blame]) -> Vec<Blame> {
    let line = |site: &Site| Site {
        function: site.function.clone(),
        source: site.source.clone(),
        comm: site.comm.clone().filter(|_| site.function.is_none()),
        ..Site::default()
    };
    let mut names = BTreeMap::<Site, Vec<&str>>::new();
    for blame in blames {
        let names = names.entry(line(&blame.site)).or_default();
        names.extend(blame.site.comm.as_deref().filter(|comm| !names.contains(comm)));
    }
    let lines: Vec<_> =
        blames.iter().map(|blame| Blame { site: line(&blame.site), ..blame.clone() }).collect();
    let mut lines = merge_blames(&lines);
    for merged in &mut lines {
        let comm = match names[&merged.site][..] {
            [] => None,
            [only] => Some(only.into()),
            [first, ref others @ ..] => Some(format!("{first} and {} more", others.len())),
        };
        let worst = blames.iter().find(|blame| line(&blame.site) == merged.site);
        merged.site = Site { comm, ..worst.map(|blame| blame.site.clone()).unwrap_or_default() };
    }
    lines
}

fn site_lines(label: &str, blames: &[Blame], view: &View) -> Vec<Vec<String>> {
    let whole = total_of(blames) as f64;
    let mut lines = Vec::new();
    for (index, blame) in by_line(blames).iter().take(SITES_SHOWN).enumerate() {
        if index > 0 && (blame.wait_ns.total as f64) < whole / 100.0 {
            break;
        }
        let Site { function, source, comm, .. } = &blame.site;
        lines.push(vec![
            if index == 0 { label.into() } else { String::new() },
            share(blame, whole),
            function.clone().unwrap_or_else(|| "(no stack)".into()),
            source.clone().unwrap_or_default(),
            comm.as_ref().map(|comm| format!("[{comm}]")).unwrap_or_default(),
        ]);
        if view.stacks {
            let is_here =
                |other: &&Blame| (&other.site.function, &other.site.source) == (function, source);
            lines.extend(stack_lines(blames.iter().filter(is_here), whole));
        }
    }
    lines
}

fn share(blame: &Blame, whole: f64) -> String {
    let mark = if blame.estimated { "~" } else { "" };
    format!("{mark}{}", percent(blame.wait_ns.total as f64, whole))
}

/// The ways to one line, each with its own share of `whole` beside its first caller.
fn stack_lines<'a>(blames: impl Iterator<Item = &'a Blame>, whole: f64) -> Vec<Vec<String>> {
    let callers_only = |blame: &Blame| {
        let Site { function, stack, stack_sources, .. } = &blame.site;
        let own = stack.iter().position(|frame| Some(frame) == function.as_ref());
        let first = own.map_or(stack.len(), |own| own + 1);
        let stack_sources = stack_sources.iter().skip(first).cloned().collect();
        let site = Site { stack: stack[first..].to_vec(), stack_sources, ..Site::default() };
        Blame { site, ..blame.clone() }
    };
    let stacks = merge_blames(&blames.map(callers_only).collect::<Vec<_>>());
    let line = |share, text, source| vec![String::new(), share, text, source, String::new()];
    let mut lines = Vec::new();
    for blame in stacks.iter().take(STACKS_SHOWN) {
        for (depth, function) in blame.site.stack.iter().enumerate() {
            let source = blame.site.stack_sources.get(depth).cloned().flatten().unwrap_or_default();
            lines.push(match depth {
                0 => line(share(blame, whole), format!("  from {function}"), source),
                _ => line(String::new(), format!("       {function}"), source),
            });
        }
    }
    if let Some(rest @ [_, ..]) = stacks.get(STACKS_SHOWN..) {
        let text = format!("  from {}", counted(rest.len() as u64, "other stack"));
        lines.push(line(percent(total_of(rest) as f64, whole), text, String::new()));
    }
    lines
}

/// perf's `-o`: the waiting that each thread caused, over all locks.
pub fn owners(report: &Report, style: Style) -> String {
    let holders = parts_of(report.locks.iter().cloned()).into_iter().flat_map(|part| part.holders);
    let by_name = |blame: Blame| Blame {
        site: Site { comm: blame.site.comm.clone(), ..Site::default() },
        ..blame
    };
    let owners = merge_blames(&holders.map(by_name).collect::<Vec<_>>());
    if owners.is_empty() {
        return String::new();
    }
    let cells = |owner: &Blame| {
        let mark = if owner.estimated { "~" } else { "" };
        vec![
            owner.site.comm.clone().unwrap_or_else(|| units::NOT_MEASURED.into()),
            units::or_dash(owner.tid, |tid| tid.to_string()),
            format!("{mark}{}", duration(owner.wait_ns.total)),
        ]
    };
    let columns = [Column::Text("Owner"), Column::Number("tid"), Column::Number("wait caused")];
    table(&columns, &owners.iter().take(OWNERS_SHOWN).map(cells).collect::<Vec<_>>(), 0, style)
}
