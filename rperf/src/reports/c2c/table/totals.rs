//! What was sampled: in a sentence, and in full for `--stats`.

use crate::output::style::Style;
use crate::output::table::Column::{Number, Word};
use crate::output::table::table;
use crate::reports::c2c::report::{Report, Verdict};
use crate::text::units::{count, counted, or_dash, percent};

pub fn sentence(report: &Report) -> String {
    let samples = counted(report.samples, "sample");
    if let Some(coverage) = report.coverage {
        let kernel = match coverage.kernel_samples > report.samples / 20 {
            true => format!(
                " ({} in the kernel, which is not examined)",
                percent(coverage.kernel_samples as f64, report.samples as f64)
            ),
            false => String::new(),
        };
        let hits = coverage.watchpoint_hits.map(|hits| counted(hits, "watchpoint hit"));
        return format!(
            "Software engine: {samples}{kernel}, {}",
            hits.unwrap_or("no watchpoints".into())
        );
    }
    let totals = report.totals.unwrap_or_default();
    let (loads, stores) = (counted(totals.loads, "load"), counted(totals.stores, "store"));
    let hitm = counted(totals.transfers.hitm(), "HITM");
    let peer = match totals.transfers.peer() {
        0 => String::new(),
        hits => format!(", {}", counted(hits, "peer hit")),
    };
    format!("Hardware engine: {samples} ({loads}, {stores}), {hitm}{peer}")
}

pub fn all(report: &Report, style: Style) -> String {
    let mut rows = vec![("Samples", Some(report.samples))];
    if let Some(coverage) = report.coverage {
        rows.extend([
            ("  in the kernel", Some(coverage.kernel_samples)),
            ("  on a memory access", Some(coverage.memory_samples)),
            ("Watchpoint hits", coverage.watchpoint_hits),
        ]);
    }
    if let Some(totals) = report.totals {
        let counts = [
            ("Locked operations", totals.locked),
            ("Loads", totals.loads),
            ("  fill buffer hit", totals.fill_buffer_hits),
            ("  L1 hit", totals.l1_hits),
            ("  L2 hit", totals.l2_hits),
            ("  LLC hit, unmodified", totals.llc_hits),
            ("  local HITM", totals.transfers.lcl_hitm),
            ("  remote HITM", totals.transfers.rmt_hitm),
            ("  local peer", totals.transfers.lcl_peer),
            ("  remote peer", totals.transfers.rmt_peer),
            ("  local DRAM", totals.lcl_dram),
            ("  remote DRAM", totals.rmt_dram),
            ("Stores", totals.stores),
            ("  L1 hit", totals.store_l1_hits),
            ("  L1 miss", totals.store_l1_misses),
        ];
        rows.extend(counts.map(|(name, number)| (name, Some(number))));
    }
    let judged =
        |verdict| report.lines.iter().filter(|line| line.verdict == Some(verdict)).count() as u64;
    rows.extend([
        ("Contended lines", Some(report.lines.len() as u64)),
        ("  false sharing", Some(judged(Verdict::FalseSharing))),
        ("  true sharing", Some(judged(Verdict::TrueSharing))),
        ("  both", Some(judged(Verdict::Both))),
    ]);
    let rows: Vec<_> =
        rows.into_iter().map(|(name, n)| vec![name.into(), or_dash(n, count)]).collect();
    table(&[Word(""), Number("")], &rows, 0, style)
}
