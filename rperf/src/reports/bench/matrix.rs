//! Bandwidth and latency from each node's CPUs to each node's memory.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::bindings::Bindings;
use super::heat_map::HeatMap;
use super::loops::{Access, Kernel};
use super::machine::Machine;
use super::memory::MIB;
use super::plan::{Plan, Request};
use super::progress::Progress;
use super::table::percent;
use super::{interrupt, latency, run};
use crate::exit::bail_usage;
use crate::kernel::id_list::IdList;
use crate::output::csv::{Csv, Field};
use crate::output::style::Style;
use crate::schema::Header;

pub const SCHEMA: &str = "rperf.numa-matrix/1";
pub const MOST_NODES: u32 = 1024;

pub struct MatrixRequest {
    /// For each cell, over all its threads.
    pub bytes: Option<u64>,
    pub threads: Option<usize>,
    /// For each cell's bandwidth. Its latency takes a quarter as long.
    pub time: Duration,
    pub access: Access,
    pub kernel: Option<Kernel>,
    pub quiet: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Matrix {
    #[serde(flatten)]
    pub header: Header,
    pub access: Access,
    pub kernel: Kernel,
    pub cells: Vec<Cell>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    pub cpu_node: u32,
    pub memory_node: u32,
    pub threads: usize,
    pub bytes: u64,
    pub gb_per_s: Option<f64>,
    pub latency_ns: Option<u64>,
    /// The share of the pages that the kernel found on `memory_node`.
    pub placed_percent: Option<f64>,
}

pub fn measure(request: &MatrixRequest, machine: &Machine) -> Result<Matrix> {
    let (mut cells, plans): (Vec<_>, Vec<_>) = plan(request, machine)?.into_iter().unzip();
    let (progress, start) = (Progress::new(cells.len(), request.quiet), Instant::now());
    let mut header = crate::recorder::header(SCHEMA, "memory", Duration::ZERO);
    for (cell, plan) in cells.iter_mut().zip(&plans).take_while(|_| !interrupt::happened()) {
        let node = cell.memory_node;
        progress.begin(&format!("CPUs of node {} to memory of node {node}", cell.cpu_node));
        let Some(report) = interrupt::unless_cut_short(run::run(plan, machine, &progress))? else {
            break;
        };
        report.header.warnings.iter().for_each(|warning| header.warn(warning));
        cell.gb_per_s = Some(report.gb_per_s);
        cell.placed_percent = report.mean(|thread| thread.percent_on(node));
        let cpu = plan.request.cpus.0[0].start;
        let bytes = request.bytes.unwrap_or_else(|| machine.beyond_cache(&[cpu], Some(node)));
        let latency = latency::measure(machine, cpu, node, bytes.min(cell.bytes), request.time / 4);
        if let Some(latency) = interrupt::unless_cut_short(latency)? {
            cell.latency_ns = Some(latency.ns);
            let both = cell.placed_percent.zip(latency.placed_percent);
            cell.placed_percent = both.map(|(a, b)| a.min(b));
        }
    }
    if interrupt::happened() {
        header.warn("interrupted: not all cells were measured");
    }
    header.duration_ns = start.elapsed().as_nanos() as u64;
    let kernel = plans.first().map_or(Kernel::Portable, |plan| plan.workload.kernel);
    Ok(Matrix { header, access: request.access, kernel, cells })
}

/// Checks all cells before the first is measured.
fn plan(request: &MatrixRequest, machine: &Machine) -> Result<Vec<(Cell, Plan)>> {
    let mut cells = Vec::new();
    for (cpu_node, cpus) in machine.cpu_nodes() {
        // Each core gets a thread before any gets a second.
        let mut order = cpus.to_vec();
        let sibling = |id: &u32| machine.topology.cpu(*id)?.siblings.iter().position(|s| s == id);
        order.sort_by_key(sibling);
        order.truncate(request.threads.unwrap_or(usize::MAX));
        let threads = order.len();
        for &memory_node in machine.memory_nodes.iter() {
            let bytes =
                request.bytes.unwrap_or_else(|| machine.beyond_cache(&cpus, Some(memory_node)));
            if request.bytes.is_some_and(|bytes| bytes < MIB) {
                bail_usage!("--size must be at least 1 MiB");
            }
            let each = (bytes / threads as u64).max(4096) & !4095;
            let cell = Request {
                threads: Some(threads),
                global: Some(0),
                thread: Some(each),
                time: Some(request.time),
                access: request.access,
                kernel: request.kernel,
                cpus: Bindings::each(&order),
                nodes: Bindings::each(&vec![memory_node; threads]),
                ..Request::default()
            };
            let mut plan = Plan::new(cell, machine)?;
            plan.workload.size_picked = request.bytes.is_none();
            let (gb_per_s, latency_ns, placed_percent) = (None, None, None);
            let bytes = each * threads as u64;
            cells.push((
                Cell {
                    cpu_node,
                    memory_node,
                    threads,
                    bytes,
                    gb_per_s,
                    latency_ns,
                    placed_percent,
                },
                plan,
            ));
        }
    }
    Ok(cells)
}

impl Cell {
    pub fn name(&self) -> String {
        format!("node {} to node {}", self.cpu_node, self.memory_node)
    }
}

impl Matrix {
    pub fn heat_maps(&self) -> [HeatMap; 2] {
        let ids = |of: fn(&Cell) -> u32| self.cells.iter().map(of).collect::<IdList>().to_vec();
        let (rows, columns) = (ids(|cell| cell.cpu_node), ids(|cell| cell.memory_node));
        let map = |title, unit, decimals, higher_is_better, figure: fn(&Cell) -> Option<f64>| {
            let pairs =
                self.cells.iter().map(|cell| ((cell.cpu_node, cell.memory_node), figure(cell)));
            let cells = HeatMap::grid(&rows, &columns, pairs);
            let (rows, columns) = (rows.clone(), columns.clone());
            HeatMap { title, unit, decimals, higher_is_better, rows, columns, cells }
        };
        let bandwidth = format!("Bandwidth ({}, {} loop)", self.access.words(), self.kernel.name());
        [
            map(bandwidth, "GB/sec", 1, true, |cell| cell.gb_per_s),
            map("Latency of a load".into(), "ns", 0, false, |cell| {
                cell.latency_ns.map(|ns| ns as f64)
            }),
        ]
    }

    pub fn placement(&self) -> String {
        let measured = self.cells.iter().filter(|cell| cell.gb_per_s.is_some());
        let shares = measured.map(|cell| cell.placed_percent).collect::<Option<Vec<_>>>();
        match shares.and_then(|shares| shares.into_iter().reduce(f64::min)) {
            Some(100.0) => {
                "The kernel found all sampled pages on the node that was asked for.".into()
            }
            Some(least) => {
                format!("In one cell only {} of the pages lay on its node.", percent(least))
            }
            None => "Where the pages lay is not verified.".into(),
        }
    }

    pub fn text(&self, style: Style) -> String {
        let [bandwidth, latency] = self.heat_maps().map(|map| map.draw(style));
        let title = style.bold("From each node's CPUs (rows) to each node's memory (columns)");
        format!("{title}\n\n{bandwidth}\n{latency}\n{}\n", self.placement())
    }

    pub fn csv_rows(&self) -> Csv {
        let columns = "cpu_node memory_node threads bytes gb_per_s latency_ns placed_percent";
        let row = |cell: &Cell| {
            vec![
                Field::number(cell.cpu_node),
                Field::number(cell.memory_node),
                Field::number(cell.threads),
                Field::number(cell.bytes),
                Field::measured(cell.gb_per_s),
                Field::measured(cell.latency_ns),
                Field::measured(cell.placed_percent),
            ]
        };
        Csv { columns: columns.split(' ').collect(), rows: self.cells.iter().map(row).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_have_cpus_and_columns_have_memory() {
        let machine = Machine::example(&[(0, "0-3", 4096), (2, "4-5", 0), (8, "", 1024)]);
        let (time, access) = (Duration::from_secs(1), Access::Read);
        let request = MatrixRequest {
            bytes: None,
            threads: Some(2),
            time,
            access,
            kernel: None,
            quiet: true,
        };
        let cells = plan(&request, &machine).unwrap();
        let pairs: Vec<_> =
            cells.iter().map(|(cell, _)| (cell.cpu_node, cell.memory_node)).collect();
        assert_eq!(pairs, [(0, 0), (0, 8), (2, 0), (2, 8)]);
        assert_eq!(cells[0].1.request.cpus, Bindings::each(&[0, 2]));
    }
}
