//! Saving and opening traces, whole and damaged.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use super::*;
use crate::output::{Report, timeline};
use crate::process::comm::comm_words;
use crate::reports::{self, PerKind};
use crate::trace::FIRST_TASK;

const MS: u64 = 1_000_000;
pub const START: u64 = 1 << 32;

/// Threads 11 and 12 take turns at a lock for 100 ms, of which the last 20 are not complete.
pub fn example() -> Trace {
    let at = |ms: u64| START + ms * MS;
    let (mut runs, mut waits, mut samples) = (Vec::new(), Vec::new(), Vec::new());
    for turn in 0..10 {
        let (start, end, cpu) = (at(10 * turn), at(10 * turn + 10), turn % 2);
        let (holder, waiter) = (11 + cpu, 12 - cpu);
        runs.push(
            json!({"tid": holder, "cpu": cpu, "start": start, "end": end, "is_target": true}),
        );
        for tid in [waiter, FIRST_TASK.into()] {
            waits.push(json!({
                "tid": tid, "start": start, "woken": end - MS, "end": end,
                "point": {"resource": 0, "site": 0, "queue": 1}, "waker": {"Thread": holder},
            }));
        }
        samples.extend((0..2).map(|tick| {
            let time = start + (2 + 5 * tick) * MS;
            crate::trace::Sample { time, tid: holder as u32, site: 1, ..Default::default() }
        }));
    }
    let site = |id: usize, name: &str| {
        let site = json!({"function": name, "stack": [name, "main"]});
        json!({"site": site, "path": [{"function": id, "line": 1}, {"function": 2, "line": 2}]})
    };
    let thread =
        |name| json!({"pid": 11, "comm": comm_words(name), "cgroup": 0, "is_target": true});
    let time = json!({"run_ns": 50 * MS, "cpu_ns": 50 * MS});
    let head = json!({
        "machine": {"cpus": [0, 1], "offered_cpus": [0, 1], "cpu_times": {"0": time, "1": time}},
        "schedule": {
            "window": {"start": at(0), "end": at(100)},
            "grid_shift": 20,
            "complete": [{"start": at(0), "end": at(80)}],
            "threads": {"11": thread("shop"), "12": thread("<b>helper")},
        },
        "sample_ns": 5 * MS,
        "has_stacks": true,
        "resources": [{"name": "guard", "primitive": "Lock", "type_name": "mutex"}],
        "sites": [site(0, "enter"), site(1, "reprice")],
        "functions": ["enter", "reprice", "main"],
        "tasks": [{"pid": 11, "name": "serve", "weight": 1.0}],
        "processes": [{"pid": 11, "start": at(0), "end": at(100), "command": ["shop"]}],
        "requests": {"is_observed": true, "listeners": [{"address": "0.0.0.0:80"}]},
    });
    let served =
        [crate::trace::requests::Exchange { start: at(5), end: at(25), ..Default::default() }];
    from_json(json!([head, runs, waits, samples, served, []])).unwrap()
}

fn to_json(trace: &Trace) -> Value {
    let Trace { schedule, samples, requests, .. } = trace;
    json!([trace, schedule.runs, schedule.waits, samples, requests.served, requests.calls])
}

fn from_json(json: Value) -> serde_json::Result<Trace> {
    let (mut trace, runs, waits, samples, served, calls): (Trace, _, _, _, _, _) =
        serde_json::from_value(json)?;
    (trace.schedule.runs, trace.schedule.waits, trace.samples) = (runs, waits, samples);
    (trace.requests.served, trace.requests.calls) = (served, calls);
    Ok(trace)
}

fn refusal(file: &[u8]) -> String {
    format!("{:#}", decode(file).err().expect("it is refused"))
}

fn packed(plain: &[u8]) -> Vec<u8> {
    let mut packer = Packer::after(b"rperf.trace/1\n".into(), plain.len() as u64).unwrap();
    packer.write_all(plain).unwrap();
    packer.finish().unwrap()
}

fn unpacked(file: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    Unpacker::new(&file[MAGIC.len() + 2..]).unwrap().read_to_end(&mut plain).unwrap();
    plain
}

#[test]
fn a_trace_opens_as_it_was_saved() {
    let mut trace = example();
    // Enough to fill each buffer several times.
    trace.samples = Vec::from_iter(
        (0..30_000)
            .map(|index| crate::trace::Sample { time: START + index * index, ..trace.samples[0] }),
    );
    assert_eq!(to_json(&decode(&encode(&trace).unwrap()[..]).unwrap()), to_json(&trace));
}

#[test]
fn a_file_that_ends_anywhere_early_was_cut_short() {
    let file = encode(&example()).unwrap();
    for end in 1..file.len() {
        assert!(is_trace(&file[..end]) && refusal(&file[..end]).contains("cut short"), "{end}");
    }
}

#[test]
fn each_fault_is_named() {
    let file = encode(&example()).unwrap();
    let frame = &file[MAGIC.len() + 2..];
    // A frame's magic number, flags for a size of eight bytes, a window, and 2^40.
    let huge = [0x28, 0xb5, 0x2f, 0xfd, 0xc0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    let mut unsorted = example();
    unsorted.samples.reverse();
    let mut dangling = example();
    dangling.sites.pop();
    let cases = [
        ([b"rperf.trace/2\n", frame].concat(), "upgrade rperf"),
        ([b"rperf.trace/x\n", frame].concat(), "no rperf wrote"),
        ([b"rperf.trace/1\r\n", frame].concat(), "as a binary file"),
        ([&b"rperf.trace/1\n"[..], &huge].concat(), "the 1 GiB"),
        ([&file[..], &file].concat(), "follows its end"),
        (
            packed(b"\x92\xa2{}\x95\xdd\x7f\xff\xff\xff, a list that never comes"),
            "at most 16000000",
        ),
        (encode(&unsorted).unwrap(), "samples are out of order"),
        (encode(&dangling).unwrap(), "a sample is impossible"),
    ];
    for (file, cause) in cases {
        assert!(refusal(&file).contains(cause), "{cause}: {}", refusal(&file));
    }
}

/// Makes one kind of report of a trace, in each format that reads the trace.
struct Use(fn(&Trace));

impl PerKind for Use {
    fn of<R: Report>() -> Self {
        Self(|trace| {
            let marks = R::of_trace(trace).map(|report| report.marks(trace));
            marks.inspect(|marks| drop((timeline::perfetto(trace, marks), timeline::lanes(trace))));
        })
    }
}

fn use_in_every_way(trace: &Trace) {
    reports::all::<Use>().iter().for_each(|kind| kind.0(trace));
}

/// The example, and the smallest of the recorded traces that the tests have.
fn seeds() -> Vec<Trace> {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures");
    let folders = std::fs::read_dir(fixtures).unwrap().flatten();
    let files = folders.flat_map(|it| std::fs::read_dir(it.path())).flatten().flatten();
    let traces =
        files.map(|it| it.path()).filter(|it| it.extension().is_some_and(|it| it == "trace"));
    let smallest =
        traces.map(|it| std::fs::read(it).unwrap()).min_by_key(|it| (it.len(), it.clone()));
    smallest.map(|file| decode(&file[..]).unwrap()).into_iter().chain([example()]).collect()
}

/// Descends by one choice at each level, so that a short list is hit as often as a long one.
fn damage(value: &mut Value, choices: &[Index], number: u64) {
    let Some((choice, deeper)) = choices.split_first() else { return };
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            let index = choice.index(fields.len());
            damage(fields.values_mut().nth(index).unwrap(), deeper, number);
        }
        Value::Array(items) if !items.is_empty() => {
            let (index, last) = (choice.index(items.len()), items.len() - 1);
            match deeper.first().map(|it| it.index(997) % 12) {
                Some(0) => items.truncate(index),
                Some(1) => items.swap(index, last),
                Some(2) => items.push(items[index].clone()),
                _ => damage(&mut items[index], deeper, number),
            }
        }
        Value::Number(old) => {
            let old = old.as_u64().unwrap_or(0);
            *value =
                json!(choice.get(&[number, old.wrapping_add(number), old.wrapping_sub(number)]));
        }
        Value::Bool(is) => *is = !*is,
        Value::String(text) => text.clear(),
        _ => {}
    }
}

#[test]
fn no_analysis_panics_on_a_trace_that_is_let_in() {
    let number = prop_oneof![0..4u64, (0..64).prop_map(|bit| 1u64 << bit), Just(u64::MAX)];
    let changes = prop::collection::vec((0..8usize, any::<[Index; 8]>(), number), 1..4);
    for (seed, cases) in seeds().iter().rev().zip([400, 40]) {
        let (json, let_in) = (to_json(seed), std::cell::Cell::new(0));
        let outcome = TestRunner::new(crate::seeded_cases(cases)).run(&changes, |changes| {
            let mut json = json.clone();
            for (part, choices, number) in changes {
                damage(&mut json[part.saturating_sub(3)], &choices, number);
            }
            if let Some(trace) = from_json(json).ok().filter(|it| validation::check(it).is_ok()) {
                let_in.set(let_in.get() + 1);
                use_in_every_way(&trace);
            }
            Ok(())
        });
        outcome.unwrap();
        assert!(let_in.get() > cases / 10, "only {} were let in", let_in.get());
    }
}

proptest! {
    #![proptest_config(crate::seeded_cases(200))]

    #[test]
    fn changed_bytes_are_noticed_or_harmless(at: Index, flip in 1..=255u8) {
        let mut file = encode(&example()).unwrap();
        let mut plain = unpacked(&file);
        *at.get_mut(&mut file) ^= flip;
        if let Ok(trace) = decode(&file[..]) {
            prop_assert_eq!(to_json(&trace), to_json(&example()));
        }
        *at.get_mut(&mut plain) ^= flip;
        decode(&packed(&plain)[..]).iter().for_each(use_in_every_way);
    }
}
