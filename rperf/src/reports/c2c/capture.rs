//! What a source has gathered, and its analysis into a report.

use super::advice;
use super::naming::Namer;
use super::report::{Conflict, Coverage, Engine, Line, Node, Report, WITHOUT_AN_ACCESS};
use super::verdict::{self, Uses};
use crate::report::Header;
use crate::sources::memory::access::Bytes;
use crate::sources::memory::accumulator::{Accumulator, Cell, CellId};
use crate::sources::memory::overlap::FEWEST_BOUNCES;
use crate::sources::memory::overlap::History;
use crate::symbols::Symbols;

pub struct Capture {
    pub header: Header,
    pub engine: Engine,
    pub accesses: Accumulator,
    pub nodes: Vec<Node>,
    /// The software engine's.
    pub coverage: Option<Coverage>,
}

/// The cells of one line, in order.
pub(super) type Cells = [(CellId, Box<Cell>)];

impl Capture {
    pub fn into_report(self, symbols: &mut Symbols) -> Report {
        let Self { mut header, engine, accesses, nodes, coverage } = self;
        let Accumulator { line_size, cells, histories, .. } = accesses;
        let mut cells: Vec<_> = cells.into_iter().collect();
        cells.sort_unstable_by_key(|(id, _)| *id);

        let mut namer = Namer::new(symbols, engine, line_size, &nodes);
        let mut lines = Vec::new();
        for cells in cells.chunk_by_mut(|(a, _), (b, _)| a.line == b.line) {
            if let Some(conflicts) = judge(cells, histories.get(&cells[0].0.line), &mut namer) {
                let mut line =
                    Line { verdict: verdict::of(&conflicts), conflicts, ..namer.line(cells) };
                line.fix = advice::fix(&line, line_size);
                lines.push(line);
            }
        }
        symbols.explain(&mut header);
        header.lose("accesses_to_cold_lines", accesses.evicted);
        header.lose(WITHOUT_AN_ACCESS, accesses.unusable);
        Report {
            header,
            engine,
            line_size,
            samples: accesses.samples,
            coverage,
            totals: (engine == Engine::Hardware).then_some(accesses.totals),
            nodes,
            lines,
            counters: Vec::new(),
        }
    }
}

/// A line's conflicts, or `None` if it is not contended. Only the software engine has a history.
fn judge(cells: &Cells, history: Option<&History>, namer: &mut Namer) -> Option<Vec<Conflict>> {
    match history {
        Some(history) if history.bounces >= FEWEST_BOUNCES => {
            let mut uses = uses(cells, namer);
            uses.retain(|bytes, _| history.clashes.keys().flatten().any(|it| it == bytes));
            Some(verdict::conflicts(&history.clashes, &uses)).filter(|found| !found.is_empty())
        }
        None if cells.iter().any(|(_, cell)| cell.transfers.all() > 0) => {
            let uses = uses(cells, namer);
            Some(verdict::conflicts(&verdict::clashes_among(&uses), &uses))
        }
        _ => None,
    }
}

fn uses(cells: &Cells, namer: &mut Namer) -> Uses {
    let is_written = |cell: &Cell| cell.writes > 0 || cell.is_locked;
    // A mutex has fields that the C library only reads, but they cannot be parted from the rest.
    let holds_a_lock =
        cells.iter().any(|(_, cell)| is_written(cell) && namer.is_runtime(cell.code));
    let mut uses = Uses::new();
    for (id, cell) in cells {
        let users = uses.entry(Bytes::new(id.offset, id.size)).or_default();
        users.is_written |= is_written(cell) || holds_a_lock && namer.is_runtime(cell.code);
        let cpu = <[u32; 1]>::try_from(cell.cpus()).ok().map(|[cpu]| cpu);
        *users.accesses.entry((id.tid, cpu)).or_default() += cell.accesses();
    }
    uses
}
