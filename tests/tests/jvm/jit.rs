//! Generated code: Node's, and what a JIT describes in a perf map or a jitdump file.

use std::process::Command;

use rperf_tests::*;

use super::{has_frame, marked, warnings};
use crate::lock::rows;

fn waiter_in<'a>(report: &'a Value, function: &str) -> Result<&'a Value> {
    let all = ["locks", "idle"].into_iter().flat_map(|list| rows(report, list));
    let mut waiters = all.flat_map(|row| rows(row, "waiters"));
    waiters.find(|waiter| has_frame(waiter, function)).with_context(|| format!("{report:#}"))
}

/// It runs in a container with a `/tmp` of its own, which takes its files with it.
fn with_generated_code(mode: &str) -> Result<Value> {
    needs_root()?;
    needs(cfg!(target_arch = "x86_64"), "x86-64")?;
    let inside = "exec 3<\"$0\" && mount -t tmpfs tmp /tmp && exec /proc/self/fd/3 $1";
    let mut lock = rperf("lock --user --format json --");
    lock.arg(needs_program("unshare")?).args([
        "--pid",
        "--fork",
        "--mount-proc",
        "sh",
        "-c",
        inside,
    ]);
    lock.arg(workload("names/generated")?).arg(mode).succeed()?.json()
}

e2e!(code_in_a_memfd_is_named_from_a_perf_map_or_a_jitdump);
fn code_in_a_memfd_is_named_from_a_perf_map_or_a_jitdump() -> Result<()> {
    for mode in ["map", "dump"] {
        let report = with_generated_code(mode)?;
        let has_line = rows(waiter_in(&report, "Cart::Checkout")?, "stack_sources")
            .contains(&json!("cart.cs:9"));
        assert_eq!(has_line, mode == "dump", "{report:#}");
        assert!(!warnings(&report).contains("generated code"), "{}", warnings(&report));
    }
    Ok(())
}

e2e!(unloaded_code_without_a_name_brings_a_warning);
fn unloaded_code_without_a_name_brings_a_warning() -> Result<()> {
    let said = warnings(&with_generated_code("nameless")?);
    assert!(said.contains("was unloaded") || said.contains("generated code"), "{said}");
    Ok(())
}

fn javascript_has_names_and_lines(node: &str) -> Result<()> {
    needs_root()?;
    for flag in ["--opt", "--jitless"] {
        let script = checkout().join("tests/workloads/node/turns.js");
        let node = Command::new(needs_program(node)?).arg(flag).arg(script).start()?;
        node.wait_for("ready")?;
        let lock = format!("lock --user --format json -d 0.5 -p {}", node.pid());
        let report = rperf(&lock).succeed()?.json()?;
        let (waiter, line) =
            (waiter_in(&report, "takeTurn")?, marked("node/turns.js", "starts here")?);
        assert!(rows(waiter, "stack_sources").contains(&json!(line)), "{flag}: {waiter:#}");
        assert!(!warnings(&report).contains("--perf-basic-prof"), "{}", warnings(&report));
    }
    Ok(())
}

e2e!(node_needs_no_flag_for_its_functions_and_lines);
fn node_needs_no_flag_for_its_functions_and_lines() -> Result<()> {
    javascript_has_names_and_lines("node")
}

e2e!(nor_does_the_newest_node);
fn nor_does_the_newest_node() -> Result<()> {
    javascript_has_names_and_lines(NEWEST_NODE)
}
