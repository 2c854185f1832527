//! Numbers as people read them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What a table shows in place of a number that was not measured.
pub const NOT_MEASURED: &str = "-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Ns,
    Count,
    Percent,
    GbPerS,
    Ratio,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Ns => duration(value.round() as u64),
            Self::Count if value >= 100.0 || value.fract() == 0.0 => count(value.round() as u64),
            Self::Count | Self::Ratio => format!("{value:.2}"),
            Self::Percent => format!("{value:.1}%"),
            Self::GbPerS => format!("{value:.2} GB/sec"),
        }
    }
}

/// Integer `ns` below 1,000; otherwise two decimals in the largest unit that fits.
pub fn duration(ns: u64) -> String {
    const UNITS: [(f64, &str); 5] =
        [(3600e9, "h"), (60e9, "m"), (1e9, "s"), (1e6, "ms"), (1e3, "us")];
    match UNITS.iter().find(|(size, _)| ns as f64 >= *size) {
        Some((size, unit)) => format!("{:.2} {unit}", ns as f64 / size),
        None => format!("{ns} ns"),
    }
}

/// `18,204`.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// `1 wait`, `2,000 waits`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// A whole percentage that never rounds something to nothing.
pub fn percent(part: f64, whole: f64) -> String {
    match 100.0 * part / whole {
        share if !share.is_finite() => NOT_MEASURED.into(),
        share if share > 0.0 && share < 1.0 => "<1%".into(),
        share => format!("{share:.0}%"),
    }
}

pub fn or_dash<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| NOT_MEASURED.into(), show)
}

/// The sentence that closes a report.
pub fn losses(lost: &BTreeMap<String, u64>) -> String {
    let each = lost.iter().map(|(cause, n)| format!("{} ({})", count(*n), cause.replace('_', " ")));
    match each.collect::<Vec<_>>().join(", ") {
        list if list.is_empty() => "Nothing was lost.".into(),
        list => format!("Lost: {list}."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_follow_the_contract() {
        let cases = [
            (0, "0 ns"),
            (692, "692 ns"),
            (1025, "1.02 us"),
            (2778, "2.78 us"),
            (13570, "13.57 us"),
            (88908, "88.91 us"),
            (22_030_000_000, "22.03 s"),
            (90_000_000_000, "1.50 m"),
            (7_200_000_000_000, "2.00 h"),
        ];
        for (ns, text) in cases {
            assert_eq!(duration(ns), text);
        }
    }

    #[test]
    fn counts_and_shares() {
        assert_eq!([count(0), count(999), count(1_001_578_351)], ["0", "999", "1,001,578,351"]);
        assert_eq!(
            [percent(1.0, 1000.0), percent(0.0, 0.0), percent(1.0, 2.0)],
            ["<1%", "-", "50%"]
        );
    }
}
