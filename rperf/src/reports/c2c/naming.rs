//! Gives a contended line its variables, functions and threads.

use rustc_hash::FxHashMap;

use super::advice::distinct;
use super::capture::Cells;
use super::report::{self, Engine, Line, Node, Offset, Thread, Usage};
use crate::process::{Code, Data};
use crate::report::{Address, Site};
use crate::sources::memory::accumulator::{Cell, CellId};
use crate::symbols::Symbols;

const MOST_VARIABLES_IN_A_NAME: usize = 3;

pub struct Namer<'a> {
    symbols: &'a mut Symbols,
    engine: Engine,
    line_size: u32,
    node_of: FxHashMap<u32, u32>,
    sites: FxHashMap<Code, Site>,
}

impl<'a> Namer<'a> {
    pub fn new(symbols: &'a mut Symbols, engine: Engine, line_size: u32, nodes: &[Node]) -> Self {
        let node_of = nodes.iter().flat_map(|node| node.cpus.iter().map(|cpu| (*cpu, node.id)));
        Self { symbols, engine, line_size, node_of: node_of.collect(), sites: FxHashMap::default() }
    }

    /// All of a line but its verdict. There is at least one cell.
    pub fn line(&mut self, cells: &mut Cells) -> Line {
        let mut variables = Vec::new();
        let mut offsets = Vec::new();
        for cells in cells
            .chunk_by_mut(|(a, _), (b, _)| (a.offset, a.size, a.ip) == (b.offset, b.size, b.ip))
        {
            let (id, first) = &cells[0];
            let (variable, name) = self.variable(&first.data, id.size).unzip();
            variables.extend(variable);
            let site =
                self.sites.entry(first.code).or_insert_with(|| site(self.symbols, first.code));
            let mut offset = Offset {
                offset: id.offset,
                size: id.size,
                name,
                code_address: Some(Address(id.ip)),
                site: site.clone(),
                ..Offset::default()
            };
            offset.threads = cells.iter_mut().map(|(id, cell)| self.thread(id, cell)).collect();
            offset.summarise();
            offsets.push(offset);
        }
        let busiest = cells.iter().map(|(_, cell)| cell).max_by_key(|cell| cell.accesses());
        let busiest = busiest.unwrap_or(&cells[0].1);
        let start = |address: u64| Address(address & !u64::from(self.line_size - 1));
        let mapping = busiest.data.region.to_string();
        let transfers = offsets.iter().filter_map(|offset| offset.usage.transfers);
        Line {
            address: start(busiest.data.address),
            physical_address: busiest.physical.map(start),
            name: line_name(distinct(variables.into_iter())).unwrap_or_else(|| mapping.clone()),
            mapping: Some(mapping),
            samples: offsets.iter().map(|offset| offset.usage.samples).sum(),
            transfers: transfers.reduce(|all, part| all.plus(&part)),
            offsets,
            ..Line::default()
        }
    }

    /// Whether `code` is in a function of the runtime library, and not just inlined from one.
    pub fn is_runtime(&mut self, code: Code) -> bool {
        self.symbols.frames(code).iter().all(|named| named.is_runtime)
    }

    /// The whole variable, and the field that the access fills.
    fn variable(&self, data: &Data, size: Option<u8>) -> Option<(String, String)> {
        let variable = self.symbols.variable(data)?;
        let whole = variable.steps[0].path.clone();
        let end = variable.offset + u64::from(size.unwrap_or(1));
        // A vector store may cover several fields, so it is named after what holds them all.
        let holder = variable.steps.iter().rfind(|step| end <= step.offset + step.size);
        let field = match holder {
            Some(step) if step != variable.leaf() => step.path.clone(),
            _ => variable.name(),
        };
        Some((whole, field))
    }

    fn thread(&mut self, id: &CellId, cell: &mut Cell) -> Thread {
        let is_hardware = self.engine == Engine::Hardware;
        let cpus = cell.cpus();
        let usage = Usage {
            samples: cell.samples,
            reads: cell.reads,
            writes: cell.writes,
            nodes: report::sorted_set(cpus.iter().filter_map(|cpu| self.node_of.get(cpu).copied())),
            cpus,
            transfers: is_hardware.then_some(cell.transfers),
            cycles: is_hardware.then(|| cell.take_cycles()),
        };
        Thread { pid: id.pid, tid: id.tid, comm: self.symbols.thread_name(id.tid), usage }
    }
}

/// In the runtime library, the function that was called says more than what was inlined into it.
fn site(symbols: &mut Symbols, code: Code) -> Site {
    let named = symbols.frames(code);
    let index = named.iter().position(|named| !named.is_runtime).unwrap_or(named.len() - 1);
    Site::at(&named.iter().map(|named| named.frame.clone()).collect::<Vec<_>>(), index, None)
}

fn line_name(mut variables: Vec<String>) -> Option<String> {
    if variables.len() > MOST_VARIABLES_IN_A_NAME {
        variables.truncate(MOST_VARIABLES_IN_A_NAME);
        variables.push("..".into());
    }
    (!variables.is_empty()).then(|| variables.join(", "))
}
