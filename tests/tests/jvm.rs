//! Java programs, and other JITs: their frames and their locks.

mod jit;
mod locks;
mod virtual_threads;
mod why;

use std::fs;

use rperf_tests::*;

/// `File:line` of the one line of a workload, such as `java/Holders.java`, that ends in `marker`.
fn marked(file: &str, marker: &str) -> Result<String> {
    let path = checkout().join("tests/workloads").join(file);
    let line = fs::read_to_string(&path)?.lines().position(|line| line.ends_with(marker));
    let line = line.with_context(|| format!("{file} has no {marker:?}"))?;
    Ok(format!("{}:{}", path.file_name().unwrap_or_default().display(), line + 1))
}

fn warnings(report: &Value) -> String {
    report["warnings"].to_string()
}

fn has_frame(site: &Value, function: &str) -> bool {
    site["stack"].as_array().is_some_and(|stack| stack.contains(&json!(function)))
}
