//! What sharing costs, and that it goes when the advice is followed.

use rperf_tests::*;
use serde_json::Value;

use super::{as_command, list, measure};

fn costly(report: &Value) -> Vec<&Value> {
    assert!(report["samples"].as_u64() > Some(200), "{report:#}");
    list(&report["findings"]).iter().filter(|finding| finding["minor"] == false).collect()
}

fn cost(finding: &Value, report: &Value) -> f64 {
    finding["cost_ns"].as_f64().unwrap() / report["sampled_ns"].as_f64().unwrap()
}

/// The one finding of a case, and its report. The workload's other build does as `fix` says.
fn advised(case: &str, fix: &str) -> Result<(Value, Value)> {
    let report = as_command("", &workload("advice")?, &[case])?;
    let [finding] = costly(&report)[..] else { bail!("not one finding: {report:#}") };
    assert_eq!(finding["fix"], fix, "{report:#}");
    assert!(cost(finding, &report) > 0.05, "{finding:#}");
    let after = as_command("", &Workload::new("advice")?.flags("-DADVISED").build()?, &[case])?;
    assert!(costly(&after).is_empty(), "{after:#}");
    Ok((finding.clone(), report))
}

e2e!(the_lines_of_an_array_are_one_finding_with_their_total);
fn the_lines_of_an_array_are_one_finding_with_their_total() -> Result<()> {
    let fix =
        "Put peers[].sent and peers[].received on separate cache lines: align each to 64 bytes.";
    let (finding, report) = advised("spread", fix)?;
    assert_eq!(finding["name"], "peers[].received, peers[].sent");
    assert!((64..=160).contains(&finding["line_count"].as_u64().unwrap()), "{finding:#}");
    let folder = temp_dir()?;
    std::fs::write(folder.path().join("rperf-c2c.json"), report.to_string())?;
    for gate in ["share > 30%", "cost > 5% and name = peers"] {
        rperf("c2c report --fail-if").arg(gate).current_dir(&folder).run()?.exited_with(3)?;
    }
    Ok(())
}

e2e!(sharing_is_found_though_no_line_is_warm);
fn sharing_is_found_though_no_line_is_warm() -> Result<()> {
    let report = as_command("", &workload("advice")?, &["spread-widely"])?;
    // What it costs depends on the CPUs, and is a few percent on some. A benchmark measures that.
    let [finding] = list(&report["findings"]) else { bail!("not one finding: {report:#}") };
    assert_eq!(finding["name"], "many_peers[].received, many_peers[].sent");
    assert!(finding["line_count"].as_u64() > Some(200), "{finding:#}");
    Ok(())
}

e2e!(neighbours_on_the_heap_are_aligned_whole);
fn neighbours_on_the_heap_are_aligned_whole() -> Result<()> {
    let fix = "Give each reader a cache line of its own: align its type to 64 bytes, and allocate \
               it with that alignment.";
    let (finding, _) = advised("elements", fix)?;
    assert_eq!(finding["name"], "reader.epoch, reader.retired");
    assert_eq!((&finding["verdict"], list(&finding["tids"]).len()), (&json!("false-sharing"), 2));
    Ok(())
}

e2e!(unoptimised_neighbours_of_a_typedef_are_aligned_whole);
fn unoptimised_neighbours_of_a_typedef_are_aligned_whole() -> Result<()> {
    let fix = "Give each tally a cache line of its own: align its type to 64 bytes, and allocate \
               it with that alignment.";
    advised("sums", fix).map(drop)
}

e2e!(without_names_a_threads_own_fields_stay_together);
fn without_names_a_threads_own_fields_stay_together() -> Result<()> {
    let report = as_command("", &Workload::new("advice")?.flags("-g0").build()?, &["elements"])?;
    let fix = report["findings"][0]["fix"].as_str().unwrap_or_default();
    assert!(fix.starts_with("Give each thread's data in "), "{report:#}");
    Ok(())
}

e2e!(a_spinlock_is_told_to_hold_less);
fn a_spinlock_is_told_to_hold_less() -> Result<()> {
    let fix = "Padding will not help: threads spin to take journal.busy. Hold it for less time, or \
               take it less often.";
    let (finding, _) = advised("spinlock", fix)?;
    assert_eq!(finding["is_lock"], true);
    assert!(finding["spin_ns"].as_f64() > finding["cost_ns"].as_f64().map(|all| all / 2.0));
    Ok(())
}

e2e!(a_librarys_lock_is_one_row_and_leads_to_its_caller);
fn a_librarys_lock_is_one_row_and_leads_to_its_caller() -> Result<()> {
    let fix = "Padding will not help: even readers write to registry.lock. Take it less often, by \
               keeping what was looked up under it.";
    let (finding, report) = advised("library", fix)?;
    assert_eq!(list(&report["lines"][0]["offsets"]).len(), 1, "{report:#}");
    let source = format!("advice.c:{}", line_of("advice", "the read lock")?);
    let is_caller = |site: &Value| site["function"] == "look_up" && site["source"] == source;
    assert!(list(&finding["sites"]).iter().any(is_caller), "{finding:#}");
    let folder = temp_dir()?;
    std::fs::write(folder.path().join("rperf-c2c.json"), report.to_string())?;
    let table = rperf("c2c report").current_dir(&folder).succeed()?.stdout;
    let (above_picture, _) = table.split_once("W write").unwrap();
    assert!(above_picture.contains(&source), "{table}");
    Ok(())
}

e2e!(a_hot_line_that_is_seldom_written_is_minor);
fn a_hot_line_that_is_seldom_written_is_minor() -> Result<()> {
    let mut command = measure("--fail-if false_sharing --")?;
    let report = command.arg(workload("advice")?).args(["harmless", "1"]).succeed()?.json()?;
    let [line] = list(&report["lines"]) else { bail!("not one line: {report:#}") };
    assert!(costly(&report).is_empty(), "{report:#}");
    assert_eq!([&line["verdict"], &line["fix"]], ["false-sharing", ""]);
    assert!(line["samples"].as_u64() > report["samples"].as_u64().map(|all| all / 20));
    Ok(())
}

e2e!(a_hot_line_that_is_seldom_read_is_minor);
fn a_hot_line_that_is_seldom_read_is_minor() -> Result<()> {
    let report = as_command("", &workload("advice")?, &["glance"])?;
    let [finding] = list(&report["findings"]) else { bail!("not one finding: {report:#}") };
    assert_eq!(finding["minor"], true, "{finding:#}");
    Ok(())
}

e2e!(few_context_switches_happen_under_a_watchpoint);
fn few_context_switches_happen_under_a_watchpoint() -> Result<()> {
    let report = measure("--")?.arg(workload("many_switches")?).succeed()?.json()?;
    let switches = list(&report["counters"]).iter().find(|it| it["name"] == "context-switches");
    let all = switches.and_then(|it| it["value"].as_f64()).context("no count of switches")?;
    let watched = report["coverage"]["watched_switches"].as_f64().context("no watchpoints")?;
    assert!(all > 100_000.0 && watched > 0.0 && watched < all / 50.0, "{watched} of {all}");
    assert_eq!(report["findings"][0]["name"], "handled[]");
    Ok(())
}
