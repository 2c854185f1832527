//! What a gate can ask of each kind of report.

use std::collections::BTreeMap;

use super::{Gated, Known, Subject, is_any_commands, plain};
use crate::output::compare::Unit;
use crate::output::compare::Unit::{Count, GbPerS, Ns, Percent, Ratio};
use crate::output::compare::diff::{Change, Diff};
use crate::reports::bench;
use crate::reports::bench::cores::CoreLatency;
use crate::reports::bench::matrix::Matrix;
use crate::reports::bench::suite::Suite;
use crate::reports::c2c::report as c2c;
use crate::reports::c2c::report::Verdict;
use crate::reports::{lock, stat};
use crate::sources::counters::names::Generic;

const LOCK: [Known; 11] = [
    ("wait_max", Some(Ns)),
    ("wait_total", Some(Ns)),
    ("wait_avg", Some(Ns)),
    ("wait_min", Some(Ns)),
    ("wait_p50", Some(Ns)),
    ("wait_p99", Some(Ns)),
    ("contended", Some(Count)),
    ("acquired", Some(Count)),
    ("threads_waiting", Some(Ratio)),
    ("deadlock", None),
    ("possible_deadlock", None),
];

const LINE: [Known; 7] = [
    ("false_sharing", None),
    ("true_sharing", None),
    ("share", Some(Percent)),
    ("samples", Some(Count)),
    ("hitm", Some(Count)),
    ("lcl_hitm", Some(Count)),
    ("rmt_hitm", Some(Count)),
];
const RUN: [Known; 4] =
    [("elapsed", Some(Ns)), ("user", Some(Ns)), ("sys", Some(Ns)), ("ipc", Some(Ratio))];
const BANDWIDTH: [Known; 3] = [
    ("total_speed", Some(GbPerS)),
    ("thread_speed", Some(GbPerS)),
    ("local_memory", Some(Percent)),
];
const CELL: [Known; 2] = [("total_speed", Some(GbPerS)), ("latency", Some(Ns))];
const PAIR: [Known; 1] = [("latency", Some(Ns))];
const CHANGE: [Known; 5] = [
    ("worse", None),
    ("came", None),
    ("better", None),
    ("gone", None),
    ("worse_by", Some(Percent)),
];
pub const ALL: [&[Known]; 6] = [&LOCK, &LINE, &RUN, &BANDWIDTH, &CELL, &CHANGE];

fn flag(is: bool) -> f64 {
    u8::from(is).into()
}

fn float(count: impl Into<Option<u64>>) -> Option<f64> {
    count.into().map(|count| count as f64)
}

impl Gated for lock::Report {
    const FIGURES: &'static [Known] = &LOCK;

    /// Waits that have not ended count too: a thread that hangs must not pass for want of an end.
    fn subjects(&self) -> Vec<Subject> {
        let [of_locks @ .., deadlock, possible_deadlock] = LOCK;
        let locks = self.locks.iter().map(|lock| {
            let (figures, wait) = (&lock.figures, lock.figures.wait_ns);
            let lost = figures.lost_time_ns();
            let [max, total, avg, min, p50, p99, contended] =
                [wait.max, lost, wait.avg, wait.min, wait.p50, wait.p99, figures.contended]
                    .map(float);
            let waiting =
                Some(lost as f64 / self.header.duration_ns as f64).filter(|it| it.is_finite());
            let figures =
                [max, total, avg, min, p50, p99, contended, float(figures.acquired), waiting];
            Subject::new(&lock.name, &of_locks, figures)
        });
        let blocked =
            self.blocked.iter().map(|it| Subject::new(&it.lock, &[LOCK[0]], [float(it.waited_ns)]));
        let cycles = self.deadlocks.iter().map(|cycle| {
            let figures = [Some(flag(cycle.confirmed)), Some(flag(true))];
            Subject::new(&cycle.locks.join(", "), &[deadlock, possible_deadlock], figures)
        });
        locks.chain(blocked).chain(cycles).collect()
    }
}

impl Gated for c2c::Report {
    const FIGURES: &'static [Known] = &LINE;

    fn subjects(&self) -> Vec<Subject> {
        if self.samples == 0 {
            return vec![Subject::new("the report", &LINE, [None; 7])];
        }
        let subject = |line: &c2c::Line| {
            let is = |kind| line.verdict.map(|it| flag(it == kind || it == Verdict::Both));
            let figures = [
                is(Verdict::FalseSharing),
                is(Verdict::TrueSharing),
                Some(100.0 * line.samples as f64 / self.samples as f64),
                float(line.samples),
                float(line.transfers.map(|it| it.hitm())),
                float(line.transfers.map(|it| it.lcl_hitm)),
                float(line.transfers.map(|it| it.rmt_hitm)),
            ];
            Subject::new(&line.identity(), &LINE, figures)
        };
        self.lines.iter().map(subject).collect()
    }
}

impl Gated for stat::Report {
    const FIGURES: &'static [Known] = &RUN;

    fn other_figure(name: &str) -> Option<(String, Unit)> {
        let name = Generic::named(&plain(name)).map_or(plain(name), |event| plain(&event.name));
        let event = name.split(':').next().unwrap_or_default();
        let times = ["task_clock", "cpu_clock", "duration_time", "user_time", "system_time"];
        let unit = if times.contains(&event) { Ns } else { Count };
        (!is_any_commands(&name)).then_some((name, unit))
    }

    /// The whole run, and each CPU, thread, cgroup or kind of core that was counted apart.
    fn subjects(&self) -> Vec<Subject> {
        let times = [float(self.elapsed_ns), float(self.user_ns), float(self.system_ns)];
        let whole = Subject::new(&self.header.target, &[RUN[0], RUN[1], RUN[2]], times);
        let mut parts = BTreeMap::from([(whole.name, whole.figures)]);
        for counter in &self.events {
            let part = counter.part.as_ref().map(|part| &part.name);
            let words = [part, counter.cgroup.as_ref(), counter.core_kind.as_ref()];
            let name = words.into_iter().flatten().cloned().reduce(|a, b| format!("{a} {b}"));
            let figures =
                parts.entry(name.unwrap_or_else(|| self.header.target.clone())).or_default();
            let names = [Some(&counter.name), counter.generic.as_ref()].into_iter().flatten();
            figures.extend(names.map(|name| (plain(name), counter.value_or_idle())));
            figures
                .extend(crate::output::compare::ipc(counter).map(|ipc| ("ipc".into(), Some(ipc))));
        }
        // Where it is missing, it was not measured.
        parts.values_mut().for_each(|figures| figures.push(("ipc".into(), None)));
        parts.into_iter().map(|(name, figures)| Subject { name, figures }).collect()
    }
}

fn bandwidth(name: &str, report: &bench::report::Report) -> Subject {
    let slowest = report.threads.iter().map(|thread| thread.gb_per_s).reduce(f64::min);
    let figures = [Some(report.gb_per_s), slowest, report.mean(|thread| thread.local_percent)];
    Subject::new(name, &BANDWIDTH, figures)
}

impl Gated for bench::report::Report {
    const FIGURES: &'static [Known] = &BANDWIDTH;

    fn subjects(&self) -> Vec<Subject> {
        vec![bandwidth(&self.workload.summary(), self)]
    }
}

impl Gated for Suite {
    const FIGURES: &'static [Known] = &BANDWIDTH;

    fn subjects(&self) -> Vec<Subject> {
        self.runs.iter().map(|run| bandwidth(&run.name, &run.report)).collect()
    }
}

impl Gated for Matrix {
    const FIGURES: &'static [Known] = &CELL;

    fn subjects(&self) -> Vec<Subject> {
        let cells = self.cells.iter();
        cells
            .map(|it| Subject::new(&it.name(), &CELL, [it.gb_per_s, float(it.latency_ns)]))
            .collect()
    }
}

impl Gated for CoreLatency {
    const FIGURES: &'static [Known] = &PAIR;

    fn subjects(&self) -> Vec<Subject> {
        self.pairs
            .iter()
            .map(|it| Subject::new(&it.name(), &PAIR, [float(it.latency_ns)]))
            .collect()
    }
}

impl Gated for Diff {
    const FIGURES: &'static [Known] = &CHANGE;

    fn subjects(&self) -> Vec<Subject> {
        let subject = |entry: &crate::output::compare::diff::Entry| {
            let is = |change| Some(flag(entry.change == change && !entry.minor));
            let size = entry.figures.first().and_then(|figure| figure.change_percent);
            let worse_by = match entry.change {
                Change::Worse if !entry.minor => size.map_or(f64::INFINITY, f64::abs),
                _ => 0.0,
            };
            let figures = [
                is(Change::Worse),
                is(Change::Came),
                is(Change::Better),
                is(Change::Gone),
                Some(worse_by),
            ];
            Subject::new(&entry.name, &CHANGE, figures)
        };
        self.entries.iter().map(subject).collect()
    }
}
