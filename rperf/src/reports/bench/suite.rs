//! `-a`: a series of runs that is cut to fit the machine.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::bindings::Bindings;
use super::flags::View;
use super::loops::Access;
use super::machine::Machine;
use super::memory::MIB;
use super::plan::{Plan, Request};
use super::progress::Progress;
use super::report::Report;
use super::table::percent;
use super::{interrupt, run};
use crate::output::csv::{Csv, Field};
use crate::output::style::Style;
use crate::output::table::{Column, table};
use crate::schema::Header;
use crate::text::units::{duration, or_dash};

pub const SCHEMA: &str = "rperf.numa-suite/1";
const TIME_FOR_BANDWIDTH: Duration = Duration::from_secs(2);
const TIME_TO_CONVERGE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suite {
    #[serde(flatten)]
    pub header: Header,
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub name: String,
    pub report: Report,
}

/// Each run takes its time and its loop from `common`.
pub fn measure(common: &Request, machine: &Machine, quiet: bool) -> Result<Suite> {
    let plan = |(name, request)| Ok((name, Plan::new(request, machine)?));
    let plans = requests(common, machine).into_iter().map(plan).collect::<Result<Vec<_>>>()?;
    let (progress, start) = (Progress::new(plans.len(), quiet), Instant::now());
    let mut runs = Vec::new();
    for (name, plan) in plans.into_iter().take_while(|_| !interrupt::happened()) {
        progress.begin(&name);
        let report = interrupt::unless_cut_short(run::run(&plan, machine, &progress))?;
        runs.extend(report.map(|report| Run { name, report }));
    }
    let mut header = crate::recorder::header(SCHEMA, "memory", start.elapsed());
    runs.iter().flat_map(|run| &run.report.header.warnings).for_each(|text| header.warn(text));
    if interrupt::happened() {
        header.warn("interrupted: not all of the suite was run");
    }
    Ok(Suite { header, runs })
}

fn requests(common: &Request, machine: &Machine) -> Vec<(String, Request)> {
    let base = Request { time: common.time.or(Some(TIME_FOR_BANDWIDTH)), ..common.clone() };
    let (cpus, cpu_nodes) = (machine.cpus.len(), machine.cpu_nodes());
    let shared = |among: usize, node| {
        Some((machine.beyond_cache(&machine.cpus, node) / among as u64 / MIB).max(1) * MIB)
    };
    let mut runs = Vec::new();
    if let Some((home, own_cpus)) = cpu_nodes.first() {
        let one_stream = |node: u32| Request {
            cpus: Bindings::each(&own_cpus[..1]),
            nodes: Bindings::each(&[node]),
            ..base.clone()
        };
        if machine.memory_nodes.contains(home) {
            runs.push(("RAM-bw-local".into(), one_stream(*home)));
            runs.push((
                "RAM-bw-local-NOTHP".into(),
                Request { thp: Some(-1), ..one_stream(*home) },
            ));
        }
        let remote = machine.memory_nodes.iter().find(|node| *node != home);
        runs.extend(remote.map(|node| ("RAM-bw-remote".into(), one_stream(*node))));
    }
    let accesses = [("read", Access::Read), ("write", Access::Write), ("zero", Access::Zero)];
    for (name, access) in [("thread", Access::ReadWrite)].into_iter().chain(accesses) {
        runs.push((format!("1x{cpus}-bw-{name}"), Request { access, ..base.clone() }));
    }
    runs.push((format!("1x{cpus}-bw-random"), Request { random_walk: Some(true), ..base.clone() }));
    let crew = |processes, threads, process| Request {
        processes: Some(processes),
        threads: Some(threads),
        process,
        ..base.clone()
    };
    runs.push((format!("1x{cpus}-bw-shared"), crew(1, cpus, shared(1, None))));
    runs.push((format!("{cpus}x1-bw-process"), crew(cpus, 1, shared(cpus, None))));
    if let nodes @ 2.. = cpu_nodes.len() {
        let threads = (cpus / nodes).max(2);
        let request = Request {
            time: common.time.or(Some(TIME_TO_CONVERGE)),
            init_on_first_node: true,
            stop_at_convergence: true,
            ..crew(nodes, threads, shared(nodes, machine.memory_nodes.first().copied()))
        };
        runs.push((format!("{nodes}x{threads}-convergence"), request));
    }
    runs
}

impl Suite {
    const HEADINGS: [&str; 5] = ["Test", "total-speed", "thread-speed", "local", "converged"];

    fn rows(&self) -> Vec<Vec<String>> {
        let row = |Run { name, report }: &Run| {
            let converged = report.convergence.as_ref();
            vec![
                name.clone(),
                format!("{:.3} GB/sec", report.gb_per_s),
                format!("{:.3} GB/sec", report.gb_per_s / report.threads.len() as f64),
                or_dash(report.mean(|thread| thread.local_percent), percent),
                or_dash(converged, |found| found.latency_ns.map_or("no".into(), duration)),
            ]
        };
        self.runs.iter().map(row).collect()
    }

    pub fn text(&self, view: &View, style: Style) -> String {
        let name = |run: &Run| crate::text::printable(&run.name).into_owned();
        let mut columns = Self::HEADINGS.map(Column::Number);
        columns[0] = Column::Word(Self::HEADINGS[0]);
        let details = self.runs.iter().filter(|_| view.details > 0);
        let details =
            details.map(|run| format!("{}: {}\n", name(run), run.report.text(view, style)));
        details.collect::<String>() + &table(&columns, &self.rows(), 0, style)
    }

    pub fn csv_rows(&self) -> Csv {
        let mut all = Csv { columns: vec!["test"], rows: Vec::new() };
        for run in &self.runs {
            let Csv { columns, rows } = run.report.csv_rows();
            all.columns.splice(1.., columns);
            all.rows
                .extend(rows.into_iter().map(|row| [vec![Field::text(&*run.name)], row].concat()));
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_run_fits_an_odd_machine() {
        let machine = Machine::example(&[(1, "0-1", 0), (2, "4-7", 512), (8, "", 256)]);
        let runs = requests(&Request::default(), &machine);
        assert_eq!((&*runs[0].0, &*runs[runs.len() - 1].0), ("RAM-bw-remote", "2x3-convergence"));
        for (name, request) in runs {
            assert!(Plan::new(request, &machine).is_ok(), "{name}");
        }
    }
}
