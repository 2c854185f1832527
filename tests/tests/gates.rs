//! No gate passes on what rperf could not judge. The reports are saved ones, changed by hand.

use rperf_tests::*;

use crate::saved::{SAVED, each_leaf, load, store};

const SECOND: f64 = 1e9;

/// The exit code of `rperf report` for one report, or of `rperf diff` for two, and what it said.
fn gate(reports: &[&Value], condition: &str) -> Result<(i32, String)> {
    let folder = temp_dir()?;
    let mut command = rperf(if reports.len() == 1 { "report" } else { "diff" });
    for (index, report) in reports.iter().enumerate() {
        command.arg(store(folder.path(), &format!("run{index}"), report)?);
    }
    let run = command.arg("--fail-if").arg(condition).run()?;
    Ok((run.code().context("it was killed")?, run.stderr))
}

#[track_caller]
fn assert_gates(reports: &[&Value], cases: &[(&str, i32, &str)]) {
    for (condition, code, words) in cases {
        let (found, said) = gate(reports, condition).unwrap();
        assert!(found == *code && said.contains(words), "'{condition}' gave {found}: {said}");
    }
}

/// A second on two cores as a release saved it, with causes of these kinds, cores and minorness.
fn why(causes: &[(&str, f64, bool)]) -> Result<Value> {
    let mut report = load("why-1")?;
    let (model, mut budget) = (report["causes"][0].clone(), json!({"work": 2e9 as u64}));
    let cause = |(index, (kind, cores, minor)): (usize, &(&str, f64, bool))| {
        let (mut cause, ns, gain) = (model.clone(), (cores * SECOND) as u64, 2.0 / (2.0 - cores));
        budget[kind] = json!(budget[kind].as_u64().unwrap_or(0) + ns);
        budget["work"] = json!(budget["work"].as_u64().unwrap() - ns);
        (cause["kind"], cause["name"]) = (json!(kind), json!(format!("{kind}{index}")));
        (cause["cores"], cause["core_ns"], cause["minor"]) =
            (json!(cores), json!(ns), json!(minor));
        cause["gain"] = json!({"low": gain, "likely": gain, "high": gain});
        cause
    };
    report["causes"] = causes.iter().enumerate().map(cause).collect();
    (report["budget_ns"], report["cores"]) = (budget, json!(2));
    report["duration_ns"] = json!(SECOND as u64);
    Ok(report)
}

e2e!(a_test_of_the_run_joins_a_test_of_a_cause);
fn a_test_of_the_run_joins_a_test_of_a_cause() -> Result<()> {
    let cases = [
        ("kind = lock and efficiency < 80%", 3, "lock0, efficiency is 50.0%"),
        ("kind = lock and efficiency < 40%", 0, ""),
        ("kind = io and efficiency < 80%", 0, ""),
        ("name = lock* and lost_cores > 0.5 and lost = 0", 3, "lock0"),
        ("efficiency < 0.8", 2, "80% or 0.8%"),
        ("efficiency < 0.8%", 0, ""),
        ("efficiency > 100%", 2, "never trip"),
        ("gain < 1", 2, "never trip"),
        ("lost_cores > 4", 1, "stays below 2"),
        ("outcome = limited", 1, "not measured"),
    ];
    assert_gates(&[&why(&[("lock", 1.0, false)])?], &cases);
    Ok(())
}

e2e!(minor_causes_trip_a_limit_and_add_up);
fn minor_causes_trip_a_limit_and_add_up() -> Result<()> {
    let one = why(&[("lock", 0.04, true)])?;
    assert_gates(&[&one], &[("kind = lock", 0, ""), ("kind = lock and cores > 0.03", 3, "lock0")]);
    let cases = [
        ("lost_cores > 0.3", 3, "lost_cores is 1.00"),
        ("kind = lock", 3, "the minor lock causes"),
        ("gain > 1.2", 1, "not measured"),
    ];
    assert_gates(&[&why(&[("lock", 0.04, true); 25])?], &cases);
    Ok(())
}

e2e!(a_disturbed_run_clears_nothing_and_is_not_compared_with_a_quiet_one);
fn a_disturbed_run_clears_nothing_and_is_not_compared_with_a_quiet_one() -> Result<()> {
    let quiet = why(&[("lock", 1.0, false), ("other-processes", 0.02, true)])?;
    assert_gates(&[&quiet], &[("kind = other-processes", 0, ""), ("gain > 2.5", 0, "")]);
    for kind in ["other-processes", "steal"] {
        let busy = why(&[("lock", 0.15, false), (kind, 0.9, true)])?;
        let cases = [
            ("kind = lock and gain > 1.2", 1, "took 0.9 of the 2 cores"),
            ("cores > 0.5", 1, "cannot be judged"),
            (&format!("kind = {kind}"), 3, kind),
            ("lost > 1M", 0, ""),
        ];
        assert_gates(&[&busy], &cases);
        assert_gates(&[&quiet, &busy], &[("better", 1, "run1 cannot be compared")]);
        assert_gates(&[&busy, &quiet], &[("worse", 1, "run0 cannot be compared")]);
        assert_gates(&[&busy, &busy], &[("worse", 1, "cannot be judged")]);
    }
    Ok(())
}

e2e!(what_is_unexplained_or_unknown_clears_nothing);
fn what_is_unexplained_or_unknown_clears_nothing() -> Result<()> {
    let unexplained = why(&[("unexplained", 1.2, false)])?;
    assert_gates(&[&unexplained], &[("kind = serial", 1, "unexplained")]);
    let mut report = why(&[])?;
    report["outcome"] = json!("busy");
    assert_gates(&[&report], &[("kind = lock", 0, ""), ("outcome != busy", 0, "")]);
    report["outcome"] = json!("unknown");
    let cases =
        [("kind = lock", 1, "unknown"), ("outcome = limited", 1, ""), ("outcome = unknown", 3, "")];
    assert_gates(&[&report], &cases);
    for name in SAVED {
        let (clear, mut blind) = (load(name)?, load(name)?);
        blind["blind_spots"] = json!(["a daemon outlived the run"]);
        assert_gates(&[&blind], &[("name = nothing", 1, "a daemon outlived")]);
        assert_gates(&[&clear, &blind], &[("worse", 1, "run1: a daemon outlived")]);
    }
    Ok(())
}

e2e!(max_cores_is_the_first_limit_or_a_lower_bound);
fn max_cores_is_the_first_limit_or_a_lower_bound() -> Result<()> {
    let mut report = why(&[])?;
    assert_gates(&[&report], &[("max_cores < 32", 1, "not measured")]);
    report["limit_horizon"] = json!(64.0);
    assert_gates(&[&report], &[("max_cores < 64", 0, ""), ("max_cores < 128", 1, "64.00 or more")]);
    let max_cores = json!({"low": 8.0, "likely": 10.0, "high": 12.0});
    report["limits"] =
        json!([{"kind": "lock", "name": "guard", "culprits": [], "max_cores": max_cores}]);
    assert_gates(&[&report], &[("max_cores < 32", 3, "is 10.00"), ("max_cores < 9", 0, "")]);
    Ok(())
}

e2e!(a_count_or_an_event_that_was_not_run_is_not_judged);
fn a_count_or_an_event_that_was_not_run_is_not_judged() -> Result<()> {
    let cases = [
        ("cpus >= 4 and efficiency < 80%", 1, "nothing that was measured fits"),
        ("cpus = 1 and speedup < 2", 1, "speedup was not measured"),
        ("name = 4 CPUs and elapsed > 1h", 1, "cannot be judged"),
        ("cpus >= 2 and efficiency < 2%", 0, ""),
    ];
    assert_gates(&[&load("scale-1")?], &cases);
    let stat = load("stat-1")?;
    assert_gates(
        &[&stat],
        &[("elapsed > 1ns and cs > 0", 3, ""), ("cs > 0 and ipc < 1", 1, "ipc")],
    );
    assert_gates(&[&stat, &stat], &[("came", 1, "ask for `worse`"), ("came or worse", 0, "")]);
    Ok(())
}

e2e!(a_diff_of_unknowns_passes_no_gate);
fn a_diff_of_unknowns_passes_no_gate() -> Result<()> {
    let (before, mut after) = (load("scale-1")?, load("scale-1")?);
    after["points"][1]["cpus"] = json!(8);
    let cases = [
        ("worse", 1, "not measured for 2 CPUs"),
        ("worse and name = 1 CPU", 0, ""),
        ("worse and better", 2, "with `or`"),
        ("came and worse_by > 5%", 2, "with `or`"),
    ];
    assert_gates(&[&before, &after], &cases);
    Ok(())
}

e2e!(a_gate_on_an_empty_cgroup_does_not_pass);
fn a_gate_on_an_empty_cgroup_does_not_pass() -> Result<()> {
    let group = Cgroup::watchable("empty")?;
    let gates = ["why --fail-if kind=lock", "lock --fail-if wait_max>1ms", "stat --fail-if cs>5"];
    for command in gates {
        let flags = format!("{command} --duration 0.1 -G {}", group.name());
        let run = rperf(&flags).run()?.exited_with(1)?;
        assert!(run.stderr.contains("cannot be judged"), "{run}");
    }
    Ok(())
}

e2e!(extreme_fractions_are_shown_or_refused_and_never_panic);
fn extreme_fractions_are_shown_or_refused_and_never_panic() -> Result<()> {
    let folder = temp_dir()?;
    for (name, extreme) in SAVED.into_iter().flat_map(|name| [(name, 1e308), (name, -1e308)]) {
        let mut report = load(name)?;
        each_leaf("", &mut report, &mut |_, leaf| {
            if leaf.is_f64() {
                *leaf = extreme.into();
            }
        });
        let file = store(folder.path(), "extreme", &report)?;
        for (command, files) in [("report", 1), ("report --format html", 1), ("diff", 2)] {
            let run = rperf(command).args(vec![&file; files]).run()?;
            assert!(matches!(run.code(), Some(0 | 1)), "{name} at {extreme}: {run}");
        }
    }
    Ok(())
}
