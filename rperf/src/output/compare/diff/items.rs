//! What is compared in each kind of report.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::{Compared, Item, Kind, Per, Reading};
use crate::output::compare::{Unit, ipc};
use crate::report::counter::Counter;
use crate::reports::bench;
use crate::reports::bench::cores::CoreLatency;
use crate::reports::bench::matrix::Matrix;
use crate::reports::bench::suite::Suite;
use crate::reports::c2c::report as c2c;
use crate::reports::lock;
use crate::reports::lock::report::{Grouping, Lock, class_of, group, parts_of};
use crate::reports::stat;

/// Events that count work done: more of them in a second may be good or bad.
const WORK: [&str; 8] = [
    "task-clock",
    "cpu-clock",
    "cycles",
    "instructions",
    "branches",
    "ref-cycles",
    "bus-cycles",
    "cache-references",
];

impl Reading {
    /// A figure of which less is better.
    fn cost(name: &str, unit: Unit, values: impl IntoIterator<Item = f64>) -> Self {
        let values = values.into_iter().collect();
        Self { name: name.into(), unit, higher_is_better: Some(false), values }
    }

    fn gain(name: &str, unit: Unit, value: Option<f64>) -> Self {
        Self { higher_is_better: Some(true), ..Self::cost(name, unit, value) }
    }

    /// A cost that grows with time, from each run's amount and duration.
    fn amount(name: &str, unit: Unit, runs: &[(f64, u64)], per: Per) -> Self {
        match per {
            Per::Run => Self::cost(name, unit, runs.iter().map(|(amount, _)| *amount)),
            Per::Second => {
                let timed = runs.iter().filter(|(_, ns)| *ns > 0);
                Self::cost(
                    &format!("{name}/s"),
                    unit,
                    timed.map(|(amount, ns)| amount * 1e9 / *ns as f64),
                )
            }
        }
    }
}

fn item(kind: Kind, name: &str, readings: Vec<Reading>) -> Item {
    Item { kind, name: name.into(), lock_type: None, state: None, readings }
}

/// `durations` has the time of each run.
fn counter(kind: Kind, counter: &Counter, durations: &[u64], per: Per) -> Option<Item> {
    let single = [counter.value_or_idle()];
    let values = if counter.values.is_empty() { &single[..] } else { &counter.values };
    let runs = values.iter().zip(durations).filter_map(|(value, ns)| Some(((*value)?, *ns)));
    let runs: Vec<_> = runs.collect();
    let is_time = counter.is_clock() || counter.unit.as_deref() == Some("ns");
    let (name, unit) = if is_time { ("time", Unit::Ns) } else { ("count", Unit::Count) };
    let mut reading = Reading::amount(name, unit, &runs, per);
    let is_work = WORK.iter().any(|name| counter.is(name));
    let is_cost = counter.generic.is_some()
        && !is_work
        && !counter.name.to_lowercase().ends_with("loads")
        && !counter.name.to_lowercase().ends_with("stores");
    if kind == Kind::Context || (per == Per::Second && !is_cost) {
        reading.higher_is_better = None;
    }
    let mut readings = vec![reading];
    if kind == Kind::Counter {
        let other = if per == Per::Run { Per::Second } else { Per::Run };
        readings.push(Reading::amount(name, unit, &runs, other));
    }
    readings.extend(ipc(counter).map(|ipc| Reading::gain("per cycle", Unit::Ratio, Some(ipc))));
    counter.supported.then(|| item(kind, &counter.label(), readings))
}

fn context(counters: &[Counter], duration_ns: u64, per: Per) -> impl Iterator<Item = Item> {
    counters.iter().filter_map(move |it| counter(Kind::Context, it, &[duration_ns], per))
}

impl Compared for lock::Report {
    fn items(&self, per: Per) -> Vec<Item> {
        let duration_ns = self.header.duration_ns;
        let compared = |lock: Lock| {
            let (figures, wait) = (&lock.figures, lock.figures.wait_ns);
            let amount =
                |name, unit, it: u64| Reading::amount(name, unit, &[(it as f64, duration_ns)], per);
            let time = |name, ns: u64| {
                Reading::cost(name, Unit::Ns, (figures.contended > 0).then_some(ns as f64))
            };
            let readings = vec![
                amount("wait", Unit::Ns, figures.lost_time_ns()),
                amount("contended", Unit::Count, figures.contended),
                time("p99 wait", wait.p99),
                time("max wait", wait.max),
            ];
            Item { lock_type: Some(lock.kind), ..item(Kind::Lock, &class_of(&lock.name), readings) }
        };
        let classes = group(parts_of(self.locks.iter().cloned()), Grouping::Class).into_iter();
        let contended =
            classes.filter(|lock| lock.figures.contended > 0 || lock.figures.open.count > 0);
        contended.map(compared).chain(context(&self.counters, duration_ns, per)).collect()
    }

    fn caveat(&self, other: &Self) -> Result<Option<String>> {
        let difference = if self.traced != other.traced {
            "traced different locks (--kernel, --user)"
        } else if self.min_wait_ns != other.min_wait_ns {
            "left out waits below different limits (--min-wait)"
        } else {
            return Ok(None);
        };
        Ok(Some(format!("the reports {difference}, so a lock may only seem to come or go")))
    }
}

impl Compared for c2c::Report {
    fn items(&self, per: Per) -> Vec<Item> {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        self.lines.iter().for_each(|line| alike.entry(line.identity()).or_default().push(line));
        let lines = alike.iter().map(|(name, lines)| {
            let samples: f64 = lines.iter().map(|line| line.samples as f64).sum();
            let hitm =
                lines.iter().map(|line| Some(line.transfers?.hitm() as f64)).sum::<Option<f64>>();
            // A share needs no duration, and does not depend on the rate of sampling.
            let mut readings = vec![match per {
                Per::Second => {
                    Reading::cost("share", Unit::Percent, [100.0 * samples / self.samples as f64])
                }
                Per::Run => Reading::cost("samples", Unit::Count, [samples]),
            }];
            let hitm = hitm.map(|hitm| [(hitm, self.header.duration_ns)]);
            readings.extend(hitm.map(|runs| Reading::amount("hitm", Unit::Count, &runs, per)));
            let state = lines[0].verdict.map(|verdict| verdict.words().into());
            Item { state, ..item(Kind::Line, name, readings) }
        });
        lines.chain(context(&self.counters, self.header.duration_ns, per)).collect()
    }

    fn caveat(&self, other: &Self) -> Result<Option<String>> {
        ensure!(
            self.engine == other.engine,
            "the software and the hardware engine sample different things; record both with one --engine"
        );
        ensure!(
            self.samples > 0 && other.samples > 0,
            "one report has no samples; record for longer"
        );
        Ok((self.line_size != other.line_size).then(|| "only one report has --double-cl".into()))
    }
}

impl Compared for stat::Report {
    fn items(&self, per: Per) -> Vec<Item> {
        let single = [self.elapsed_ns];
        let durations =
            if self.elapsed_values_ns.is_empty() { &single[..] } else { &self.elapsed_values_ns };
        let mut elapsed = Reading::cost("time", Unit::Ns, durations.iter().map(|ns| *ns as f64));
        // How long the user watched is nothing to judge.
        elapsed.higher_is_better.take_if(|_| per == Per::Second);
        let events = self.events.iter().filter_map(|it| counter(Kind::Counter, it, durations, per));
        [item(Kind::Counter, "elapsed", vec![elapsed])].into_iter().chain(events).collect()
    }

    /// A command that was counted from its start to its end has a title in quotes.
    fn is_fixed_work(&self) -> bool {
        let is_of_cpus = self.title == "'system wide'" || self.title.starts_with("'CPU(s) ");
        self.user_ns.is_some() && self.title.starts_with('\'') && !is_of_cpus
    }
}

fn bandwidth(name: &str, report: &bench::report::Report) -> Item {
    let speed = Reading::gain("total-speed", Unit::GbPerS, Some(report.gb_per_s));
    let local = Reading::gain("local-memory", Unit::Percent, report.mean(|it| it.local_percent));
    item(Kind::Benchmark, name, vec![speed, local])
}

impl Compared for bench::report::Report {
    fn items(&self, _: Per) -> Vec<Item> {
        vec![bandwidth("bandwidth", self)]
    }

    fn caveat(&self, other: &Self) -> Result<Option<String>> {
        let [ours, theirs] = [self, other]
            .map(|it| format!("{}, {}", it.workload.summary(), it.workload.access.words()));
        Ok((ours != theirs).then(|| format!("the runs differ: {ours}; and {theirs}")))
    }
}

impl Compared for Suite {
    fn items(&self, _: Per) -> Vec<Item> {
        self.runs.iter().map(|run| bandwidth(&run.name, &run.report)).collect()
    }
}

impl Compared for Matrix {
    fn items(&self, _: Per) -> Vec<Item> {
        let both = |cell: &bench::matrix::Cell| {
            let speed = Reading::gain("total-speed", Unit::GbPerS, cell.gb_per_s);
            let latency = Reading::cost("latency", Unit::Ns, cell.latency_ns.map(|ns| ns as f64));
            [("bandwidth", speed), ("latency", latency)].map(|(what, reading)| {
                item(Kind::Benchmark, &format!("{} {what}", cell.name()), vec![reading])
            })
        };
        self.cells.iter().flat_map(both).collect()
    }

    fn caveat(&self, other: &Self) -> Result<Option<String>> {
        let (ours, theirs) = (self.access.words(), other.access.words());
        Ok((ours != theirs).then(|| format!("the runs differ: {ours}; and {theirs}")))
    }
}

impl Compared for CoreLatency {
    fn items(&self, _: Per) -> Vec<Item> {
        let latency = |ns: u64| vec![Reading::cost("latency", Unit::Ns, [ns as f64])];
        self.pairs
            .iter()
            .map(|it| item(Kind::Benchmark, &it.name(), latency(it.latency_ns)))
            .collect()
    }
}
