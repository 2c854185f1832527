//! `--histogram`: a bar for each doubling of the wait.

use crate::output::style::Style;
use crate::output::table::{Column, table};
use crate::reports::lock::report::Histogram;
use crate::text::units;

const LONGEST_BAR: u64 = 40;

/// The shortest wait of each doubling and its count, from the first that has one to the last.
pub fn doublings(histogram: &Histogram) -> Vec<(u64, u64)> {
    let mut counts = [0u64; u64::BITS as usize];
    for bucket in &histogram.0 {
        let count = &mut counts[bucket.min_ns.max(1).ilog2() as usize];
        *count = count.saturating_add(bucket.count);
    }
    let last = counts.iter().rposition(|count| *count > 0).map_or(0, |last| last + 1);
    let doublings = counts[..last].iter().enumerate().map(|(power, count)| (1 << power, *count));
    doublings.skip_while(|(_, count)| *count == 0).collect()
}

pub fn bars(histogram: &Histogram, style: Style) -> String {
    let doublings = doublings(histogram);
    let most = doublings.iter().map(|(_, count)| *count).max().unwrap_or(1);
    let line = |&(from, count): &(u64, u64)| {
        let bar = "#"
            .repeat((u128::from(count) * u128::from(LONGEST_BAR)).div_ceil(most.into()) as usize);
        vec![
            units::duration(from),
            "..".into(),
            units::duration(from.saturating_mul(2)),
            units::count(count),
            bar,
        ]
    };
    let columns = [
        Column::Number(""),
        Column::Word(""),
        Column::Number(""),
        Column::Number(""),
        Column::Word(""),
    ];
    table(&columns, &doublings.iter().map(line).collect::<Vec<_>>(), 4, style)
}
