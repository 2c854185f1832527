//! From hardware samples to each view of their report. This needs no root and no PMU.

use proptest::prelude::*;

use super::capture::Capture;
use super::report::{Node, Report, SCHEMA, Verdict};
use super::view::{Coalesce, Display, SortKey, View};
use crate::output::Report as _;
use crate::output::style::Style;
use crate::process::Processes;
use crate::schema::Header;
use crate::sources::memory::access::{Access, Evidence, Memory};
use crate::sources::memory::accumulator::Accumulator;
use crate::sources::memory::data_source::DataSource;
use crate::sources::memory::data_source::tests::{L1_HIT, LCL_HITM, RMT_HITM, STORE};
use crate::symbols::Symbols;

/// A thread (on the CPU of its number), an address, a data source and a weight.
type Sample = (u32, u64, u64, u64);

fn report(samples: &[Sample]) -> Report {
    let (mut accesses, mut processes) = (Accumulator::for_file(64), Processes::default());
    for &(tid, address, source, weight) in samples {
        let access = Access {
            pid: 7,
            tid,
            cpu: Some(tid),
            ip: 0x400 + source % 8,
            address,
            memory: Memory::Private { space: 1 },
            reads: DataSource(source).is_load(),
            writes: DataSource(source).is_store(),
            evidence: Evidence::Hardware { source, weight: Some(weight) },
            ..Access::default()
        };
        accesses.add(&access, &mut processes);
    }
    let header = Header { schema: SCHEMA.into(), target: "shop".into(), ..Header::default() };
    let nodes = vec![Node { id: 0, cpus: vec![0, 1] }, Node { id: 1, cpus: vec![2, 3] }];
    Capture { header, accesses, nodes, software: None }.into_report(&mut Symbols::default())
}

/// Many quick local HITMs on 0x1000, one slow remote HITM on 0x2000, and none on 0x3000.
fn example() -> Report {
    report(&[
        (1, 0x1000, LCL_HITM, 100),
        (1, 0x1000, LCL_HITM, 110),
        (1, 0x1000, LCL_HITM, 180),
        (1, 0x1000, L1_HIT, 5),
        (2, 0x1008, STORE, 0),
        (1, 0x2000, RMT_HITM, 900),
        (3, 0x2000, STORE, 0),
        (1, 0x3000, L1_HIT, 5),
        (2, 0x3008, STORE, 0),
        (2, 0, LCL_HITM, 5),
    ])
}

#[test]
fn only_lines_that_moved_are_listed_and_sort_keys_reorder_them() {
    let addresses = |view: View| -> Vec<u64> {
        example().arranged(&view).lines.iter().map(|line| line.address.0).collect()
    };
    let sorted = |key| addresses(View { sort: vec![key], ..View::default() });
    assert_eq!(addresses(View::default()), [0x1000, 0x2000]);
    assert_eq!(addresses(View { display: Some(Display::Rmt), ..View::default() }), [0x2000]);
    for key in [SortKey::MeanRmt, SortKey::Median, SortKey::RmtHitm] {
        assert_eq!(sorted(key), [0x2000, 0x1000], "{key:?}");
    }
    for key in [SortKey::MeanLcl, SortKey::MeanLoad, SortKey::Stddev] {
        assert_eq!(sorted(key), [0x1000, 0x2000], "{key:?}");
    }
    let verdicts: Vec<_> = example().lines.iter().map(|line| line.verdict).collect();
    assert_eq!(verdicts, [Some(Verdict::FalseSharing), Some(Verdict::TrueSharing)]);
}

#[test]
fn the_table_shows_the_picture_the_latencies_and_the_fix() {
    let view = View { display: Some(Display::Lcl), ..View::default() };
    let expected = "\
Cache line contention in shop
Hardware engine: 10 samples (7 loads, 3 stores), 4 HITMs

#  Name            verdict        samples  of hitm  rmt hitm  lcl hitm  threads  address
1  unknown memory  false sharing      50%     100%         0         3        2  0x1000

#1 unknown memory: false sharing
  W write, r read  0        8        16       24       32       40       48       56
  thread (1)       r....... ........ ........ ........ ........ ........ ........ ........
  thread (2)       ........ W....... ........ ........ ........ ........ ........ ........

  offset  hitm  reads  writes  CPUs  nodes  threads  function  source
       0     3      4       0  1     0            1  0x402     -
       8     0      0       1  2     1            1  0x404     -

  offset  function  cycles of  count   mean  median  stddev
       0  0x402     lcl hitm       3  130.0   110.0    43.6
       0  0x402     load           1    5.0     5.0       -

  Fix: Put offset 0 and offset 8 on separate cache lines: align each to 64 bytes.

Lost: 1 (samples without an access).
";
    assert_eq!(example().arranged(&view).table(&view, Style::PLAIN), expected);
}

fn samples() -> impl Strategy<Value = Vec<Sample>> {
    let address = (64..70u64, 0..3u64).prop_map(|(line, word)| line * 64 + word * 8);
    let source = prop::sample::select(vec![L1_HIT, LCL_HITM, RMT_HITM, STORE]);
    prop::collection::vec((0..4u32, address, source, 1..500u64), 0..80)
}

proptest! {
    #![proptest_config(crate::seeded_cases(32))]

    #[test]
    fn a_saved_report_shows_as_it_did_live(
        samples in samples(),
        coalesce in prop::sample::subsequence(vec![Coalesce::Tid, Coalesce::Pid, Coalesce::Iaddr], 0..3),
        sort in prop::sample::subsequence(vec![SortKey::Median, SortKey::Stddev, SortKey::Reads], 0..2),
    ) {
        let live = report(&samples);
        let saved = serde_json::to_string(&live.arranged(&View::default()))?;
        let reopened: Report = serde_json::from_str(&saved)?;
        let view = View { coalesce, sort, ..View::default() };
        prop_assert_eq!(reopened.arranged(&view), live.arranged(&view));
        for (line, shown) in live.arranged(&View::default()).lines.iter().zip(0..) {
            let regrouped = live.arranged(&View { sort: Vec::new(), ..view.clone() });
            let usage = |line: &super::report::Line| super::report::Usage::sum(line.threads().map(|thread| &thread.usage));
            prop_assert_eq!(usage(&regrouped.lines[shown]), usage(line));
        }
    }

    #[test]
    fn merging_a_report_with_itself_equals_twice_the_samples(samples in samples()) {
        let mut merged = report(&samples);
        merged.merge(report(&samples)).unwrap();
        let twice = report(&[&samples[..], &samples].concat());
        prop_assert_eq!(merged.arranged(&View::default()), twice.arranged(&View::default()));
    }
}
