//! `rperf why`.

mod formats;
mod invariance;
mod known_answers;
mod stress;
mod targets;

use std::process::Command;

use rperf_tests::*;

/// How long a workload runs. In an emulated machine, rperf takes seconds to read its first binaries.
fn milliseconds() -> &'static str {
    if needs_guest().is_ok() { "8000" } else { "1200" }
}

/// `rperf why` on a mode of the workload `causes`.
fn why(flags: &str, mode: &str) -> Result<Command> {
    needs_root()?;
    needs_cpus(2)?;
    let mut command = rperf(&format!("why {flags} --"));
    command.arg(workload("causes")?).args([mode, milliseconds()]);
    Ok(command)
}

fn started(mode: &str) -> Result<Running> {
    needs_root()?;
    needs_cpus(2)?;
    Command::new(workload("causes")?).args([mode, "60000"]).start()
}

/// `rperf why FLAGS`, once it is measuring. `finish` ends it.
pub fn attached(flags: &str) -> Result<Running> {
    needs_root()?;
    let mut command = rperf(&format!("why --format json {flags} -- sh -c"));
    let running = command.arg("echo attached >&2; exec cat").start()?;
    running.wait_for("attached")?;
    Ok(running)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

/// The report, once it is known to add up.
pub fn checked(report: Value) -> Value {
    let budget = report["budget_ns"].as_object().expect("a budget");
    let sum: u64 = budget.values().filter_map(Value::as_u64).sum();
    assert_eq!(sum as f64, number(&report["cores"]) * number(&report["duration_ns"]), "{budget:?}");
    report
}

pub fn summary(report: &Value) -> String {
    let causes = report["causes"].as_array().into_iter().flatten();
    let line = |it: &Value| {
        format!("{} {} {:.2} minor {}\n", it["kind"], it["name"], number(&it["cores"]), it["minor"])
    };
    format!(
        "{}\n{}{}",
        report["verdict"],
        causes.map(line).collect::<String>(),
        report["causes"][0]["culprits"][0]
    )
}

/// Checks that the first cause is of one of `kinds`, has `name` in its own, and mostly blames `culprit`.
#[track_caller]
pub fn assert_first(report: &Value, kinds: &str, name: &str, culprit: &str) {
    let first = &report["causes"][0];
    let culprits = first["culprits"].as_array().into_iter().flatten();
    let is_it = |it: &&Value| it["stack"].to_string().contains(culprit);
    let share = culprits.clone().filter(is_it).map(|it| number(&it["core_ns"])).sum::<f64>()
        / culprits.map(|it| number(&it["core_ns"])).sum::<f64>();
    let is_right = kinds.split('|').any(|kind| first["kind"] == kind)
        && first["minor"] == false
        && first["name"].as_str().is_some_and(|own| own.contains(name))
        && (culprit.is_empty() || share > 0.6);
    assert!(
        is_right,
        "wanted {kinds} {name} in {culprit} (share {share:.2}), got {}",
        summary(report)
    );
}
