//! `--fail-if`, and the manual's way from a contended lock to a fixed one.

use rperf_tests::*;

use super::{load, saved, show, store};

e2e!(a_fix_makes_the_lock_go_and_the_gate_pass);
fn a_fix_makes_the_lock_go_and_the_gate_pass() -> Result<()> {
    needs_root()?;
    let folder = temp_dir()?;
    let programs = [workload("shop")?, Workload::new("shop")?.flags("-DFIXED").build()?];
    let (files, gate) = (["before", "after"].map(|it| folder.path().join(it)), "wait_max>10ms");
    for ((program, file), code) in programs.iter().zip(&files).zip([3, 0]) {
        let mut record = rperf(&format!("lock record --user --fail-if {gate} -o"));
        let live = record.arg(file).arg("--").arg(program).run()?.exited_with(code)?;
        let reopened = show(file, &format!("--fail-if {gate}"))?.exited_with(code)?;
        for ran in [live, reopened] {
            assert_eq!(ran.stderr.contains("cart.guard, wait_max is"), code == 3, "{ran}");
        }
    }
    let diff = rperf("diff").args(&files).succeed()?;
    assert!(
        diff.stdout.lines().any(|row| row.starts_with("gone ") && row.contains("cart.guard")),
        "{diff}"
    );
    Ok(())
}

e2e!(each_kind_of_report_has_its_gate);
fn each_kind_of_report_has_its_gate() -> Result<()> {
    let cases = [
        ("lock-1", "p99>1ms", "cart.guard", "wait_max>1h"),
        ("c2c-1", "false-sharing", "stats", "true-sharing"),
        ("c2c-1-hardware", "hitm>0", "hitm is", "lost>1G"),
        ("stat-1", "cs>0", "context_switches is", "task-clock>1h"),
        ("numa-1", "total-speed>0.001GB/s", "total_speed is", "local-memory<1%"),
        ("numa-matrix-1", "latency>1ns", "node 0 to node 1", "latency>1s"),
        ("core-latency-1", "latency>1ns", "CPUs 0 and 1", "latency>1s"),
    ];
    for (name, trips, offender, passes) in cases {
        let tripped =
            show(&saved(name), &format!("--fail-if {passes} --fail-if {trips}"))?.exited_with(3)?;
        assert!(tripped.stderr.contains(offender), "{tripped}");
        assert_eq!(
            tripped.stdout,
            show(&saved(name), &format!("--fail-if {passes}"))?.succeeded()?.stdout
        );
    }
    Ok(())
}

e2e!(a_gate_misses_nothing_in_silence);
fn a_gate_misses_nothing_in_silence() -> Result<()> {
    for (name, figure) in [("c2c-1", "hitm>0"), ("stat-1", "cache-misses>0"), ("stat-1", "ipc<1")] {
        let unknown = show(&saved(name), &format!("--fail-if {figure}"))?.exited_with(1)?;
        assert!(unknown.stderr.contains("was not measured"), "{unknown}");
    }
    let (folder, mut report) = (temp_dir()?, load("lock-1")?);
    let mut rare = report["locks"][0].clone();
    (rare["name"], rare["parts"], rare["contended"]) = (json!("rare"), json!([]), json!(1));
    rare["wait_ns"]["max"] = json!(7_000_000_000u64);
    report["locks"].as_array_mut().unwrap().push(rare);
    report["blocked"] = json!([{
        "lock": "stuck", "scope": "user", "type": "mutex", "address": "0x10", "pid": 1, "tid": 1,
        "stack": [], "waited_ns": 8_000_000_000u64, "before_start": false,
    }]);
    let file = store(folder.path(), "report", &report)?;
    let tripped = show(&file, "-k contended -E 1 --fail-if wait_max>5s")?.exited_with(3)?;
    assert!(
        tripped.stderr.contains("rare, wait_max is 7.00 s\n  stuck, wait_max is 8.00 s"),
        "{tripped}"
    );
    show(&file, "-L cart.guard --fail-if wait_max>5s")?.succeeded()?;
    Ok(())
}

e2e!(grouping_never_changes_a_gate);
fn grouping_never_changes_a_gate() -> Result<()> {
    for grouping in ["", "-t", "-l", "--lock-cgroup"] {
        for (gate, code) in [("wait_max > 1ms and name = cart*", 3), ("wait_max > 1h", 0)] {
            let mut report = rperf(&format!("report {grouping} --fail-if"));
            report.arg(gate).arg(saved("lock-1")).run()?.exited_with(code)?;
        }
    }
    Ok(())
}

e2e!(what_was_not_recorded_is_neither_judged_nor_gone);
fn what_was_not_recorded_is_neither_judged_nor_gone() -> Result<()> {
    let refused = show(&saved("lock-1"), "--kernel --fail-if wait_max>1ms")?.exited_with(1)?;
    assert!(refused.stderr.contains("did not watch kernel") && refused.stdout.is_empty());
    let mut gate = rperf("report --fail-if");
    gate.arg("scope = kernel and wait_max > 1ms").arg(saved("lock-1")).run()?.exited_with(1)?;

    let (folder, mut report) = (temp_dir()?, load("lock-1")?);
    report["locks"] = json!([]);
    for (traced, change, code) in [("kernel", "unknown", 1), ("user", "gone", 3)] {
        report["traced"] = json!([traced]);
        let files = [saved("lock-1"), store(folder.path(), "after", &report)?];
        let diff =
            rperf("diff --format json --fail-if gone").args(files).run()?.exited_with(code)?;
        assert_eq!(diff.json()?["entries"][0]["change"], change);
    }
    Ok(())
}

e2e!(a_name_that_matches_nothing_brings_the_nearest);
fn a_name_that_matches_nothing_brings_the_nearest() -> Result<()> {
    for flag in ["-L ", "--fail-if name="] {
        let missed = show(&saved("lock-1"), &format!("{flag}cart.gaurd"))?.succeeded()?;
        assert!(missed.stderr.contains("the nearest is `cart.guard`"), "{missed}");
        assert!(!show(&saved("lock-1"), &format!("{flag}cart.guard"))?.stderr.contains("nearest"));
    }
    Ok(())
}

e2e!(a_commands_failure_comes_before_the_gates);
fn a_commands_failure_comes_before_the_gates() -> Result<()> {
    for (script, code) in [("exit 0", 3), ("exit 7", 7)] {
        rperf("stat -e task-clock --fail-if elapsed>1ns -- sh -c")
            .arg(script)
            .run()?
            .exited_with(code)?;
    }
    Ok(())
}

e2e!(what_does_not_suit_a_command_is_refused_before_it_runs);
fn what_does_not_suit_a_command_is_refused_before_it_runs() -> Result<()> {
    let folder = temp_dir()?;
    let sign = folder.path().join("ran");
    let cases = [
        ("lock --fail-if false-sharing", "choose from wait_max"),
        ("lock --fail-if wait_max>10", "add a unit"),
        ("c2c --fail-if wait_max>10ms", "choose from false_sharing"),
        ("c2c --format folded-holders", "only lock"),
        ("stat --fail-if wait_max>10ms", "or an event"),
        ("stat --format pprof", "have stacks"),
    ];
    for (command, cure) in cases {
        let refused = rperf(&format!("{command} -- touch")).arg(&sign).run()?.exited_with(2)?;
        assert!(refused.stderr.contains(cure) && !sign.exists(), "{refused}");
    }
    Ok(())
}
