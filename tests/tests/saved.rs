//! Saved reports: reopening, merging, comparing and gating them.

mod diff;
mod gate;

use std::fs;
use std::path::{Path, PathBuf};

use rperf_tests::*;

/// One file of each schema version that was ever released. They are never made anew.
pub const SAVED: [&str; 10] = [
    "lock-1",
    "c2c-1",
    "c2c-1-hardware",
    "why-1",
    "scale-1",
    "stat-1",
    "numa-1",
    "numa-matrix-1",
    "numa-suite-1",
    "core-latency-1",
];

pub fn saved(name: &str) -> PathBuf {
    fixture(&format!("saved/{name}.json"))
}

pub fn load(name: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(saved(name))?)?)
}

pub fn store(folder: &Path, name: &str, report: &Value) -> Result<PathBuf> {
    let path = folder.join(name);
    fs::write(&path, report.to_string())?;
    Ok(path)
}

pub fn show(file: &Path, flags: &str) -> Result<Finished> {
    rperf("report").arg(file).args(flags.split_whitespace()).run()
}

/// Calls `change` on each value that is neither a list nor an object, with the key above it.
pub fn each_leaf(key: &str, value: &mut Value, change: &mut impl FnMut(&str, &mut Value)) {
    match value {
        Value::Array(list) => list.iter_mut().for_each(|item| each_leaf(key, item, change)),
        Value::Object(map) => map.iter_mut().for_each(|(key, item)| each_leaf(key, item, change)),
        leaf => change(key, leaf),
    }
}

/// Later versions of rperf may add fields, but must lose none.
fn assert_contains(new: &Value, old: &Value, place: &str) {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => {
            old.iter()
                .for_each(|(key, old)| assert_contains(&new[key], old, &format!("{place}.{key}")));
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            new.iter().zip(old).for_each(|(new, old)| assert_contains(new, old, place));
        }
        _ => assert_eq!(new, old, "{place}"),
    }
}

e2e!(a_file_of_each_version_opens_whole);
fn a_file_of_each_version_opens_whole() -> Result<()> {
    for name in SAVED {
        assert_contains(
            &show(&saved(name), "--format json")?.succeeded()?.json()?,
            &load(name)?,
            name,
        );
        for format in ["table", "csv", "html"] {
            let shown = show(&saved(name), &format!("--format {format}"))?.succeeded()?;
            assert!(shown.stdout.lines().count() > 1, "{shown}");
        }
    }
    Ok(())
}

e2e!(a_reopened_report_renders_as_it_did_before_it_was_saved);
fn a_reopened_report_renders_as_it_did_before_it_was_saved() -> Result<()> {
    // A perf recording is the one input from which the same report can be made again and again.
    let folder = temp_dir()?;
    let (memory, file) = (folder.path().join("perf.data"), folder.path().join("report"));
    let sources = [perf_data::source::LCL_HITM, perf_data::source::RMT_HITM];
    perf_data::write_contended(&memory, perf_data::Format::Plain, 200, 2, &sources)?;
    let fresh = |flags: &str| rperf(&format!("c2c report {flags} -i")).arg(&memory).succeed();
    fs::write(&file, fresh("--format json")?.stdout)?;
    for view in ["", "-c tid -s stddev"] {
        for format in ["table", "json", "csv", "html", "folded"] {
            let flags = format!("{view} --format {format}");
            assert_eq!(show(&file, &flags)?.stdout, fresh(&flags)?.stdout, "{flags}");
        }
    }
    Ok(())
}

e2e!(a_live_report_survives_saving_byte_for_byte);
fn a_live_report_survives_saving_byte_for_byte() -> Result<()> {
    needs_root()?;
    let folder = temp_dir()?;
    let file = folder.path().join("report");
    for (command, view) in [("lock", ""), ("lock", "-t -k wait_max"), ("c2c", ""), ("stat", "")] {
        let mut live = rperf(&format!("{command} {view} --format json --output"));
        live.arg(&file).arg("--").arg(workload("shop")?).succeed()?;
        assert_eq!(
            show(&file, &format!("{view} --format json"))?.stdout,
            fs::read_to_string(&file)?
        );
    }
    Ok(())
}

e2e!(the_manual_explains_each_field);
fn the_manual_explains_each_field() -> Result<()> {
    let manual = fs::read_to_string(checkout().join("docs/formats.md"))?;
    let mut fields = std::collections::BTreeSet::new();
    for name in SAVED {
        let compare =
            |format| rperf("diff --format").arg(format).args([saved(name), saved(name)]).succeed();
        for mut report in [show(&saved(name), "--format json")?.json()?, compare("json")?.json()?] {
            report["lost"].take();
            each_leaf("", &mut report, &mut |key, _| _ = fields.insert(key.to_owned()));
        }
        for csv in [show(&saved(name), "--format csv")?, compare("csv")?] {
            fields.extend(csv.stdout.lines().next().unwrap().split(',').map(String::from));
        }
    }
    fields.retain(|field| {
        !manual.contains(&format!("`{field}`")) && !manual.contains(&format!("`{field}[]`"))
    });
    assert!(fields.is_empty(), "docs/formats.md lacks {fields:?}");
    Ok(())
}

e2e!(it_opens_without_root_and_however_it_was_copied);
fn it_opens_without_root_and_however_it_was_copied() -> Result<()> {
    let folder = temp_dir()?;
    for name in ["lock-1", "c2c-1", "stat-1"] {
        let expected = show(&saved(name), "")?.succeeded()?.stdout;
        let pretty = serde_json::to_string_pretty(&load(name)?)?.replace('\n', "\r\n");
        fs::write(folder.path().join("copy"), format!("\u{feff}{pretty}\r\n"))?;
        assert_eq!(rperf_as_nobody(folder.path(), "report copy")?.succeed()?.stdout, expected);
        let mut piped = rperf("report -").start()?;
        piped.send(&pretty)?;
        assert_eq!(piped.finish()?.succeeded()?.stdout, expected);
    }
    Ok(())
}

e2e!(flags_may_stand_before_or_after_the_file);
fn flags_may_stand_before_or_after_the_file() -> Result<()> {
    for (name, command, flags) in
        [("lock-1", "lock", "-k wait_max -E 1 -l"), ("c2c-1", "c2c", "-c tid")]
    {
        let expected = rperf(&format!("{command} report {flags} --format csv -i"))
            .arg(saved(name))
            .succeed()?;
        let before = rperf(&format!("report --format csv {flags}")).arg(saved(name)).succeed()?;
        let after = show(&saved(name), &format!("{flags} --format csv"))?;
        assert_eq!([&before.stdout, &after.stdout], [&expected.stdout; 2]);
    }
    assert!(show(&saved("stat-1"), "-k wait_max")?.exited_with(2)?.stderr.contains("'-k'"));
    assert!(show(&saved("c2c-1"), "--help")?.succeeded()?.stdout.contains("--coalesce"));
    Ok(())
}

e2e!(merging_a_file_with_itself_doubles_counts_and_keeps_percentiles);
fn merging_a_file_with_itself_doubles_counts_and_keeps_percentiles() -> Result<()> {
    let twice =
        |name| rperf("report --format json").args([saved(name), saved(name)]).succeed()?.json();
    let cases = [
        (
            "lock-1",
            "/locks/0",
            "contended wait_ns/total histogram/0/count holders/0/wait_ns/total",
            "name wait_ns/p50 wait_ns/p99 wait_ns/avg wait_ns/min wait_ns/max",
        ),
        ("c2c-1", "/lines/0", "samples offsets/0/writes", "name verdict offsets/0/offset"),
        (
            "c2c-1-hardware",
            "/lines/0",
            "samples offsets/0/cycles/lcl_hitm/count",
            "offsets/0/cycles/lcl_hitm/median",
        ),
        ("stat-1", "", "runs duration_ns", "elapsed_ns events/1/value"),
    ];
    for (name, row, doubled, kept) in cases {
        let (once, twice) = (load(name)?, twice(name)?);
        let both = |field| [&once, &twice].map(|it| it.pointer(&format!("{row}/{field}")).unwrap());
        for [once, twice] in doubled.split(' ').map(both) {
            assert_eq!(2 * once.as_u64().unwrap(), twice.as_u64().unwrap(), "{name}");
        }
        kept.split(' ').map(both).for_each(|[once, twice]| assert_eq!(once, twice, "{name}"));
    }
    Ok(())
}

e2e!(a_file_that_cannot_be_used_gets_its_own_message);
fn a_file_that_cannot_be_used_gets_its_own_message() -> Result<()> {
    let (folder, whole) = (temp_dir()?, fs::read_to_string(saved("lock-1"))?);
    let file = folder.path().join("input");
    let cases = [
        (whole[..whole.len() / 2].to_owned(), "cut short"),
        (whole.replace("rperf.lock/1", "rperf.lock/99"), "newer"),
        (show(&saved("lock-1"), "")?.stdout, "not an rperf report"),
        (String::new(), "empty"),
    ];
    for (text, cause) in cases {
        fs::write(&file, text)?;
        for mut command in [rperf("report"), rperf("lock report -i"), rperf("diff")] {
            let is_diff = command.get_args().next().is_some_and(|word| word == "diff");
            let refused =
                command.args(is_diff.then(|| saved("lock-1"))).arg(&file).run()?.exited_with(1)?;
            assert!(
                refused.stderr.contains(cause) && refused.stderr.contains("input"),
                "{refused}"
            );
        }
    }
    for (pair, cause) in
        [(["lock-1", "c2c-1"], "is a c2c report"), (["numa-1"; 2], "do not add up")]
    {
        let refused = rperf("report").args(pair.map(saved)).run()?.exited_with(1)?;
        assert!(refused.stderr.contains(cause), "{refused}");
    }
    assert!(
        show(Path::new("/dev/zero"), "")?.exited_with(1)?.stderr.contains("not an rperf report")
    );
    Ok(())
}

e2e!(extreme_numbers_are_shown_or_refused_and_never_panic);
fn extreme_numbers_are_shown_or_refused_and_never_panic() -> Result<()> {
    let folder = temp_dir()?;
    // These are narrower than 64 bits, so the largest number would only be refused.
    let is_wide = |key: &str| {
        [
            "_ns",
            "bytes",
            "samples",
            "count",
            "total",
            "contended",
            "reads",
            "writes",
            "hitm",
            "value",
            "max",
        ]
        .iter()
        .any(|end| key.ends_with(end))
    };
    for name in SAVED {
        for extreme in [0, u64::MAX] {
            let mut report = load(name)?;
            each_leaf("", &mut report, &mut |key, leaf| {
                if leaf.is_number() && (extreme == 0 || is_wide(key)) {
                    *leaf = extreme.into();
                }
            });
            let file = store(folder.path(), "extreme", &report)?;
            let alone = ["table", "csv", "html", "pprof"]
                .map(|it| (format!("report --output /dev/null --format {it}"), 1));
            for (command, files) in
                alone.into_iter().chain([("report".into(), 2), ("diff".into(), 2)])
            {
                let ran = rperf(&command).args(vec![&file; files]).run()?;
                assert!(matches!(ran.code(), Some(0..=2)), "{name} at {extreme}: {ran}");
            }
        }
    }
    Ok(())
}

e2e!(the_first_saved_trace_is_still_analysed);
fn the_first_saved_trace_is_still_analysed() -> Result<()> {
    let trace = fixture("saved/trace-1.trace");
    let report = show(&trace, "--format json")?.succeeded()?.json()?;
    crate::why::assert_first(&report, "lock", "journal.busy", "render_entry");
    assert!(report["lock"].is_object() && report["c2c"].is_object(), "{report:#}");
    Ok(())
}
