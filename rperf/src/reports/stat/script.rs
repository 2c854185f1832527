//! perf's `-x` and `-j` formats, with its fields in its order.

use serde_json::json;

use super::figures;
use crate::output::csv::Field;
use crate::schema::counter::{Aggregation, Counter, Metric, MetricUnit};
use crate::text::printable;

pub fn separated(
    events: &[Counter],
    time_ns: Option<u64>,
    repeated: bool,
    separator: &str,
) -> String {
    // perf quotes nothing, so the scripts that read this expect no quotes.
    let foreign = |text: &str| Field::text(text).as_str().replace(separator, "_").replace('"', "_");
    let any_part = events.iter().find_map(|counter| counter.part.as_ref());
    let mut text = String::new();
    for counter in events {
        let mut place = Vec::from_iter(time_ns.map(|ns| format!("{:>16}", figures::seconds(ns))));
        // A row for no part, such as duration_time, keeps the columns of the others.
        if let Some(part) = counter.part.as_ref().or(any_part) {
            let own = |text: String| if counter.part.is_some() { text } else { String::new() };
            place.push(own(match part.kind {
                Aggregation::Thread => foreign(&part.name),
                _ => printable(&part.name).into(),
            }));
            place.extend(part.cpus.map(|cpus| own(cpus.to_string())));
        }
        let mut fields = vec![
            figures::count(counter),
            printable(figures::unit(counter)).into(),
            printable(&counter.name).into(),
        ];
        fields.extend(counter.cgroup.as_deref().map(foreign));
        fields.extend(repeated.then(|| format!("{:.2}%", counter.error_percent.unwrap_or(0.0))));
        fields.extend([counter.running_ns.to_string(), running_percent(counter)]);
        for metric in metrics_or_none(counter) {
            let ratio = [metric.map(figures::ratio), metric.map(|metric| unit(counter, metric))];
            let line = [&place[..], &fields, &ratio.map(Option::unwrap_or_default)].concat();
            text += &(line.join(separator) + "\n");
            fields.iter_mut().for_each(String::clear);
        }
    }
    text
}

pub fn json_lines(events: &[Counter], time_ns: Option<u64>, repeated: bool) -> String {
    let quoted = |text: &str| json!(printable(text)).to_string();
    let field = |name: &str, value: String| format!("\"{name}\" : {value}");
    let mut text = String::new();
    for counter in events {
        let mut place = Vec::from_iter(time_ns.map(|ns| field("interval", figures::seconds(ns))));
        if let Some(part) = &counter.part {
            let name = part.name.strip_prefix("CPU").filter(|_| part.kind == Aggregation::Cpu);
            place.push(field(&part.kind.to_string(), quoted(name.unwrap_or(&part.name))));
            place.extend(part.cpus.map(|cpus| field("aggregate-number", cpus.to_string())));
        }
        let value = figures::value(counter).map_or_else(Into::into, |value| format!("{value:.6}"));
        let mut fields = vec![
            field("counter-value", quoted(&value)),
            field("unit", quoted(figures::unit(counter))),
            field("event", quoted(&counter.name)),
        ];
        fields.extend(counter.cgroup.as_ref().map(|cgroup| field("cgroup", quoted(cgroup))));
        let noise = format!("{:.2}", counter.error_percent.unwrap_or(0.0));
        fields.extend(repeated.then(|| field("variance", noise)));
        fields.push(field("event-runtime", counter.running_ns.to_string()));
        fields.push(field("pcnt-running", running_percent(counter)));
        for metric in metrics_or_none(counter) {
            // Scripts expect a number here, and tell "no metric" by its empty unit.
            let ratio = [
                field("metric-value", format!("{:.6}", metric.map_or(0.0, |metric| metric.value))),
                field("metric-unit", quoted(&metric.map(|m| unit(counter, m)).unwrap_or_default())),
            ];
            text += &format!("{{{}}}\n", [&place[..], &fields, &ratio].concat().join(", "));
            fields.clear();
        }
    }
    text
}

/// One item for each line of the counter: a second metric gets a line of its own.
fn metrics_or_none(counter: &Counter) -> impl Iterator<Item = Option<&Metric>> {
    [counter.metrics.first()].into_iter().chain(counter.metrics.iter().skip(1).map(Some))
}

fn running_percent(counter: &Counter) -> String {
    format!("{:.2}", counter.running_percent.unwrap_or(100.0))
}

fn unit(counter: &Counter, metric: &Metric) -> String {
    let stalled = counter.generic.as_deref().and_then(|name| name.strip_prefix("stalled-cycles-"));
    match (&metric.unit, stalled) {
        (MetricUnit::Percent(_), Some(end)) => format!("{} cycles idle", printable(end)),
        (MetricUnit::Percent(of), None) => printable(of).into(),
        (unit, _) => printable(&unit.to_string()).into(),
    }
}
