//! Counts, times and ratios as perf writes them, in its table and for scripts alike.

use crate::schema::counter::{Counter, Metric, MetricUnit};

/// The value in the unit of [`unit`], or what stands in its place.
pub fn value(counter: &Counter) -> Result<f64, &'static str> {
    match counter.value {
        Some(ns) if counter.is_clock() => Ok(ns / 1e6),
        Some(value) => Ok(value),
        None if counter.supported => Err("<not counted>"),
        None => Err("<not supported>"),
    }
}

pub fn unit(counter: &Counter) -> &str {
    if counter.is_clock() { "msec" } else { counter.unit.as_deref().unwrap_or_default() }
}

/// A whole number, or two decimals for an amount such as `msec` or `Joules`.
pub fn count(counter: &Counter) -> String {
    let decimals = if matches!(unit(counter), "" | "ns") { 0 } else { 2 };
    value(counter).map_or_else(Into::into, |value| format!("{value:.decimals$}"))
}

pub fn ratio(metric: &Metric) -> String {
    let decimals = match &metric.unit {
        MetricUnit::Other(_) => 3,
        MetricUnit::Percent(of) if of.ends_with("cache refs") => 3,
        _ => 2,
    };
    format!("{:.decimals$}", metric.value)
}

pub fn seconds(ns: u64) -> String {
    format!("{}.{:09}", ns / 1_000_000_000, ns % 1_000_000_000)
}
