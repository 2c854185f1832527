//! `--format csv`: a heading, and the same columns whatever the flags.

use super::report::Report;
use crate::output::csv::{Csv, Field};
use crate::schema::counter::Counter;

const COLUMNS: [&str; 14] = [
    "name",
    "value",
    "unit",
    "supported",
    "error_percent",
    "running_percent",
    "metric_value",
    "metric_unit",
    "second_metric_value",
    "second_metric_unit",
    "part",
    "cgroup",
    "time_ns",
    "elapsed_ns",
];

pub fn report(report: &Report) -> Csv {
    let mut rows = Vec::new();
    for interval in &report.intervals {
        let events = interval.events.iter();
        rows.extend(events.map(|event| row(event, Some(interval.time_ns), interval.duration_ns)));
    }
    if rows.is_empty() {
        rows.extend(report.events.iter().map(|event| row(event, None, report.elapsed_ns)));
    }
    Csv { columns: COLUMNS.to_vec(), rows }
}

fn row(counter: &Counter, time_ns: Option<u64>, elapsed_ns: u64) -> Vec<Field> {
    let [first, second] = [0, 1].map(|index| counter.metrics.get(index));
    vec![
        Field::text(counter.name.as_str()),
        Field::measured(counter.value),
        Field::text(counter.unit.as_deref()),
        Field::number(counter.supported),
        Field::measured(counter.error_percent),
        Field::measured(counter.running_percent),
        Field::measured(first.map(|metric| metric.value)),
        Field::text(first.map(|metric| metric.unit.to_string()).as_deref()),
        Field::measured(second.map(|metric| metric.value)),
        Field::text(second.map(|metric| metric.unit.to_string()).as_deref()),
        Field::text(counter.part.as_ref().map(|part| part.name.as_str())),
        Field::text(counter.cgroup.as_deref()),
        Field::measured(time_ns),
        Field::number(elapsed_ns),
    ]
}
