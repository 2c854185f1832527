use proptest::prelude::*;

use super::*;
use crate::output::Report as _;
use crate::output::style::Style;
use crate::schema::counter::{Aggregate, Aggregation, Counter};
use crate::sources::counters::metrics::{derive, example};

fn run(elapsed_ns: u64, mut events: Vec<Counter>) -> Report {
    derive(&mut events, elapsed_ns);
    Report { title: "'x'".into(), runs: 1, elapsed_ns, events, ..Report::default() }
}

fn known_case() -> Report {
    let counts = [
        ("task-clock", 239_775_036.0),
        ("cycles", 761_903_912.0),
        ("stalled-cycles-frontend", 356_620_620.0),
        ("instructions", 1_001_578_351.0),
        ("cache-references", 14_782.0),
        ("cache-misses", 5_694.0),
    ];
    let mut events = counts.map(|(name, value)| example(name, value)).to_vec();
    events[5].set_times(1_000, 500);
    let mut starved = Counter { value: None, ..example("branches", 0.0) };
    starved.set_times(1_000, 0);
    events.extend([starved, Counter { name: "branch-misses".into(), ..Counter::default() }]);
    run(240_493_656, events)
}

fn shown(report: &Report, layout: Layout) -> String {
    report.table(&View { layout, ..View::default() }, Style::PLAIN)
}

#[test]
fn the_known_case_has_its_figures() {
    let expected = "
 Performance counter stats for 'x':

            239.78 msec task-clock                       #    0.997 CPUs utilized
       761,903,912      cycles                           #    3.178 GHz
       356,620,620      stalled-cycles-frontend          #   46.81% of all cycles idle
     1,001,578,351      instructions                     #    1.31  insn per cycle
                                                         #    0.36  stalled cycles per insn
            14,782      cache-references                 #    0.062 M/sec
             5,694      cache-misses                     #   38.520% of all cache refs         (50.00%)
     <not counted>      branches                                                               (0.00%)
   <not supported>      branch-misses

       0.240493656 seconds time elapsed

";
    assert_eq!(shown(&known_case(), Layout::People), expected);
}

#[test]
fn separated_values_use_perfs_words() {
    let expected = "\
239.78;msec;task-clock;1000;100.00;0.997;CPUs utilized
761903912;;cycles;1000;100.00;3.178;GHz
356620620;;stalled-cycles-frontend;1000;100.00;46.81;frontend cycles idle
1001578351;;instructions;1000;100.00;1.31;insn per cycle
;;;;;0.36;stalled cycles per insn
14782;;cache-references;1000;100.00;0.062;M/sec
5694;;cache-misses;500;50.00;38.520;of all cache refs
<not counted>;;branches;0;0.00;;
<not supported>;;branch-misses;0;100.00;;
";
    assert_eq!(shown(&known_case(), Layout::Separated(";".into())), expected);
}

#[test]
fn noise_is_the_standard_error_of_the_mean() {
    let faults = |count| run(1_000, vec![example("page-faults", count)]);
    let mut report = faults(90.0);
    report.merge(faults(100.0));
    report.merge(faults(110.0));
    let counter = &report.events[0];
    assert_eq!((report.runs, counter.value, counter.values.len()), (3, Some(100.0), 3));
    assert!((counter.error_percent.unwrap() - 10.0 / 3f64.sqrt()).abs() < 1e-9);
}

#[test]
fn noise_stands_in_one_column() {
    let mut report = known_case();
    report.events.push(example("page-faults", 1e15));
    report.events.push(Counter { name: "a-name-".repeat(6), ..example("cycles", 1.0) });
    report.merge(Report { elapsed_ns: 250_000_000, ..report.clone() });
    let text = shown(&report, Layout::People);
    let columns: Vec<_> = text.lines().filter_map(|line| line.find("( +-")).collect();
    assert_eq!(columns, [columns[0]; 9], "{text}");
    assert!(text.contains("(2 runs):") && text.contains(" 0.24525 +- 0.00475 seconds"), "{text}");
    assert!(text.contains("<not counted>") && text.contains("<not supported>"), "{text}");
}

#[test]
fn a_run_in_which_a_thread_slept_is_a_zero_but_a_starved_counter_is_not() {
    let asleep = Counter { value: None, enabled_ns: 0, running_ns: 0, ..example("cycles", 0.0) };
    let starved = Counter { enabled_ns: 1_000, ..asleep.clone() };
    let mean = |first: &Counter, second: &Counter| {
        let mut report = run(1, vec![first.clone()]);
        report.merge(run(1, vec![second.clone()]));
        report.events[0].value
    };
    let busy = example("cycles", 10.0);
    assert_eq!([mean(&busy, &asleep), mean(&busy, &starved)], [Some(5.0), Some(10.0)]);
    assert_eq!(mean(&asleep, &asleep), None);
}

proptest! {
    #![proptest_config(crate::seeded_cases(256))]

    #[test]
    fn a_saved_report_renders_as_it_did(runs in prop::collection::vec((1..u64::MAX / 8, 0.0..1e18), 1..5)) {
        let mut runs = runs.into_iter().map(|(elapsed, value)| {
            run(elapsed, vec![example("task-clock", value), example("cycles", value / 3.0)])
        });
        let mut live = runs.next().unwrap();
        runs.for_each(|other| live.merge(other));
        let saved: Report = serde_json::from_str(&serde_json::to_string(&live).unwrap()).unwrap();
        prop_assert_eq!(saved, live);
    }

    #[test]
    fn a_threads_name_stays_one_field(name in "[=,\"\n\x1b\\\\a日 ]{1,15}") {
        let part = Some(Aggregate { kind: Aggregation::Thread, name, cpus: None });
        let report = run(1, vec![Counter { part, ..example("cycles", 1.0) }]);
        let line = shown(&report, Layout::Separated(",".into()));
        prop_assert_eq!((line.lines().count(), line.split(',').count()), (1, 8));
        prop_assert!(!line.starts_with('='));
        prop_assert!(serde_json::from_str::<serde_json::Value>(&shown(&report, Layout::JsonLines)).is_ok());
        prop_assert!(!shown(&report, Layout::People).contains('\x1b'));
    }
}
