//! What a source has gathered, and its analysis into a report.

use std::collections::BTreeSet;

use super::cost;
use super::naming::Namer;
use super::report::{Conflict, Coverage, Engine, Line, Node, Report, WITHOUT_AN_ACCESS};
use super::unlisted::Populations;
use super::verdict::{self, Clashes, Uses};
use crate::schema::Header;
use crate::sources::memory::access::Bytes;
use crate::sources::memory::accumulator::{Accumulator, Cell, CellId, Cells};
use crate::sources::memory::overlap::{FEWEST_BOUNCES, History};
use crate::sources::memory::software::Timing;
use crate::symbols::Symbols;

/// Threads whose clashes fell in one overlap window only passed by, if those of two others went on
/// for this many, and they made no more than one in this many of the line's accesses.
const LASTING: u64 = 8;

pub struct Capture {
    pub header: Header,
    pub accesses: Accumulator,
    pub nodes: Vec<Node>,
    /// `None` for the hardware engine.
    pub software: Option<(Coverage, Timing)>,
}

impl Capture {
    pub fn into_report(self, symbols: &mut Symbols) -> Report {
        let Self { mut header, accesses, nodes, software } = self;
        let (coverage, timing) = software.unzip();
        let engine = if timing.is_some() { Engine::Software } else { Engine::Hardware };
        let Accumulator { line_size, cells, histories, overlap_window, .. } = accesses;
        let mut cells: Vec<_> = cells.into_iter().collect();
        cells.sort_unstable_by_key(|(id, _)| *id);

        let mut namer = Namer::new(symbols, engine, line_size, &nodes);
        let (mut lines, mut others, mut populations) =
            (Vec::new(), Vec::new(), Populations::default());
        for cells in cells.chunk_by_mut(|(a, _), (b, _)| a.line == b.line) {
            let Some((history, timing)) = histories.get(&cells[0].0.line).zip(timing.as_ref())
            else {
                lines.extend(from_hardware(cells, &mut namer));
                continue;
            };
            if is_used_in_turns(cells, timing) {
                continue;
            }
            let Some(line) = from_software(cells, history, overlap_window, &mut namer) else {
                others.push((&*cells, history, timing));
                continue;
            };
            let cost = cost::of_line(cells, history, timing);
            log::debug!("{}: {cost:?}, from {:?}", line.address, history.write_rates);
            populations.add_listed(lines.len(), cells, cost, &namer);
            lines.push(Line {
                cost_ns: Some(cost.ns as u64),
                spin_ns: cost.spin_ns as u64,
                ..line
            });
        }
        for (cells, history, timing) in others {
            populations.add_other(cells, history, timing, &namer);
        }
        populations.estimate(&mut lines);
        symbols.explain(&mut header);
        header.lose("accesses_to_cold_lines", accesses.evicted);
        header.lose(WITHOUT_AN_ACCESS, accesses.unusable);
        let mut report = Report {
            header,
            engine,
            line_size,
            samples: accesses.samples,
            sampled_ns: timing.map(|timing| (accesses.samples as f64 * timing.period_ns) as u64),
            coverage,
            totals: (engine == Engine::Hardware).then_some(accesses.totals),
            nodes,
            findings: Vec::new(),
            lines,
            counters: Vec::new(),
        };
        report.conclude();
        report
    }
}

/// `None` if no load came from another core's cache.
fn from_hardware(cells: &mut Cells, namer: &mut Namer) -> Option<Line> {
    cells.iter().find(|(_, cell)| cell.transfers.all() > 0)?;
    let uses = uses(cells, &[], namer);
    let conflicts = verdict::conflicts(&verdict::clashes_among(&uses), &uses);
    Some(judged(namer.line(cells, &[]), conflicts))
}

/// Threads that never run at the same time lose nothing by sharing a line.
fn is_used_in_turns(cells: &Cells, timing: &Timing) -> bool {
    let pid = cells[0].0.pid;
    cells.iter().all(|(id, _)| id.pid == pid)
        && timing.turns.are_taken_by(pid, BTreeSet::from_iter(cells.iter().map(|(id, _)| id.tid)))
}

/// `None` if the line was not seen to move back and forth.
fn from_software(
    cells: &mut Cells,
    history: &History,
    window: u64,
    namer: &mut Namer,
) -> Option<Line> {
    if history.bounces < FEWEST_BOUNCES {
        return None;
    }
    let passers_by = passers_by(cells, history, window);
    cells.sort_by_key(|(id, _)| (passers_by.contains(&id.tid), *id));
    let staying = cells.partition_point(|(id, _)| !passers_by.contains(&id.tid));
    let cells = &mut cells[..staying];

    let locks = namer.locks(cells);
    let mut uses = uses(cells, &locks, namer);
    let mut clashes = Clashes::new();
    for (pair, weight) in &history.clashes {
        let [a, b] = pair.map(|bytes| bytes.widened_to(&locks));
        if uses.get(&a).zip(uses.get(&b)).is_some_and(|(a, b)| a.may_clash_with(b)) {
            *clashes.entry([a.min(b), a.max(b)]).or_default() += weight;
        }
    }
    uses.retain(|bytes, _| clashes.keys().flatten().any(|it| it == bytes));
    let conflicts = verdict::conflicts(&clashes, &uses);
    (!conflicts.is_empty()).then(|| judged(namer.line(cells, &locks), conflicts))
}

fn judged(line: Line, conflicts: Vec<Conflict>) -> Line {
    Line { verdict: verdict::of(&conflicts), conflicts, ..line }
}

/// Threads like the one that fills the line before its workers start, or reads it as they end.
fn passers_by(cells: &Cells, history: &History, window: u64) -> BTreeSet<u32> {
    let span = |tid: &u32| history.clash_times.get(tid).map_or(0, |it| it.end() - it.start());
    let accesses = |is_counted: &dyn Fn(&CellId) -> bool| -> u64 {
        cells.iter().filter(|(id, _)| is_counted(id)).map(|(_, cell)| cell.accesses()).sum()
    };
    let mut tids: BTreeSet<_> = cells.iter().map(|(id, _)| id.tid).collect();
    let lasting = tids.iter().filter(|tid| span(tid) > LASTING * window).count();
    tids.retain(|tid| span(tid) <= window);
    let are_few = accesses(&|id| tids.contains(&id.tid)) * LASTING <= accesses(&|_| true);
    if lasting >= 2 && are_few { tids } else { BTreeSet::new() }
}

fn uses(cells: &Cells, locks: &[Bytes], namer: &mut Namer) -> Uses {
    let is_written = |cell: &Cell| cell.writes > 0 || cell.is_locked;
    // A mutex has fields that the C library only reads, but they cannot be parted from the rest.
    let holds_a_lock =
        cells.iter().any(|(_, cell)| is_written(cell) && namer.is_runtime(cell.code));
    let mut uses = Uses::new();
    for (id, cell) in cells {
        let users = uses.entry(id.bytes().widened_to(locks)).or_default();
        users.is_written |= is_written(cell) || holds_a_lock && namer.is_runtime(cell.code);
        let cpu = <[u32; 1]>::try_from(cell.cpus()).ok().map(|[cpu]| cpu);
        *users.accesses.entry((id.tid, cpu)).or_default() += cell.accesses();
    }
    uses
}
