//! A why report is a report like the others.

use std::fs;

use rperf_tests::*;

use super::{checked, number, why};

e2e!(a_recording_opens_in_every_format_and_as_a_lock_report);
fn a_recording_opens_in_every_format_and_as_a_lock_report() -> Result<()> {
    let folder = temp_dir()?;
    why("record -o before", "mutex")?.current_dir(&folder).succeed()?;
    why("record", "counters")?.current_dir(&folder).succeed()?;
    let run = |arguments: &str| rperf(arguments).current_dir(&folder).run();
    let shown = |arguments: &str| anyhow::Ok(run(arguments)?.succeeded()?.stdout);

    let table = shown("report before")?;
    for part in [
        "does useful work on",
        "█ work",
        "1  lock ledger_mutex",
        "held during",
        "write_ledger causes.cc:",
        "Fix: ",
    ] {
        assert!(table.contains(part), "no {part} in {table}");
    }
    assert!(
        shown("report before --format csv")?
            .lines()
            .nth(2)
            .is_some_and(|it| it.starts_with("lock,ledger_mutex,"))
    );
    let culprits = shown("report before --format folded-holders")?;
    assert!(
        culprits
            .lines()
            .any(|it| it.starts_with("lock ledger_mutex;") && it.contains("write_ledger"))
    );
    let page = shown("report before --format html")?;
    assert!(
        ["The budget over time", "Who waits for whom", "class=\"flame holders\""]
            .iter()
            .all(|it| page.contains(it))
    );
    shown("report before --format pprof --output profile")?;
    assert!(fs::read(folder.path().join("profile"))?.starts_with(&[0x1f, 0x8b]));

    // One recorder ran the lock and the cache line sources together.
    assert_eq!(
        run("lock report -i before --format json")?.json()?["locks"][0]["name"],
        "ledger_mutex"
    );
    let lines = run("c2c report -i rperf-why.json --format json")?.json()?;
    assert_eq!(lines["findings"][0]["verdict"], "false-sharing", "{}", lines["findings"]);

    let (once, twice) = (
        run("report before --format json")?.json()?,
        run("why report -i before -i before --format json")?.json()?,
    );
    assert_eq!(number(&checked(twice.clone())["duration_ns"]), 2.0 * number(&once["duration_ns"]));
    assert!(
        (number(&twice["causes"][0]["cores"]) - number(&once["causes"][0]["cores"])).abs() < 1e-6
    );
    let compared = shown("diff before rperf-why.json")?;
    assert!(
        compared.lines().any(|line| line.contains("ledger_mutex") && line.contains("gone")),
        "{compared}"
    );

    for (condition, code) in [
        ("kind = lock and gain > 1.2", 3),
        ("lost_cores > 0.3", 3),
        ("kind = quota", 0),
        ("cores > 999", 1),
    ] {
        rperf("report before --fail-if")
            .arg(condition)
            .current_dir(&folder)
            .run()?
            .exited_with(code)?;
    }
    Ok(())
}

e2e!(one_recorder_finds_a_lock_and_a_cache_line_at_once);
fn one_recorder_finds_a_lock_and_a_cache_line_at_once() -> Result<()> {
    needs_root()?;
    needs_cpus(2)?;
    let mut command = rperf("why --format json -- sh -c");
    let report = command
        .arg("$0 mutex 800 && $0 counters 1200")
        .arg(workload("causes")?)
        .succeed()?
        .json()?;
    let (lock, line) = (&report["lock"]["locks"][0], &report["c2c"]["findings"][0]);
    assert_eq!(
        [&lock["name"], &line["verdict"]],
        ["ledger_mutex", "false-sharing"],
        "{lock} {line}"
    );
    assert!(line["name"].to_string().contains("hits"), "{line}");
    Ok(())
}
