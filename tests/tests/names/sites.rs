//! The frame that a report shows of a stack.

use std::fs;

use rperf_tests::*;

use crate::lock::rows;

fn why(command: &[&str]) -> Result<Value> {
    needs_root()?;
    needs_cpus(2)?;
    rperf("why --format json --").args(command).succeed()?.json()
}

e2e!(a_sample_in_a_python_package_is_shown_at_its_caller);
fn a_sample_in_a_python_package_is_shown_at_its_caller() -> Result<()> {
    needs_program(DEBIAN_PYTHON)?;
    let folder = temp_dir()?;
    let packages = folder.path().join("site-packages");
    fs::create_dir(&packages)?;
    fs::copy(python_source(), packages.join("locks.py"))?;
    for (work, culprit) in [("report", "report"), ("locks.score_rows", "score_rows")] {
        let script = format!(
            "import sys; sys.path.append({packages:?}); import locks\n\
             def report(rows): locks.score_rows(rows)\n\
             locks.in_threads({work}, 6_000_000)"
        );
        let report = why(&[DEBIAN_PYTHON, "-c", &script])?;
        assert_eq!(report["causes"][0]["culprits"][0]["function"], culprit, "{report:#}");
    }
    Ok(())
}

e2e!(a_stripped_program_has_no_address_for_a_name);
fn a_stripped_program_has_no_address_for_a_name() -> Result<()> {
    let program = Workload::new("cases/serial_load")?.flags("-s").build()?;
    let report = why(&[&program.display().to_string()])?;
    let cause = &report["causes"][0];
    assert!(!cause["name"].to_string().contains("0x"), "{cause:#}");
    let culprit = &cause["culprits"][0];
    assert_eq!(culprit["function"], "serial_load", "{cause:#}");
    assert!(culprit["stack"][0].to_string().contains("serial_load+0x"), "{cause:#}");
    Ok(())
}

fn with_generated_code(mode: &str) -> Result<Value> {
    needs_root()?;
    needs(cfg!(target_arch = "x86_64"), "x86-64")?;
    rperf("lock --user --format json --")
        .arg(workload("names/generated")?)
        .arg(mode)
        .succeed()?
        .json()
}

e2e!(code_in_a_memfd_has_the_names_of_its_perf_map);
fn code_in_a_memfd_has_the_names_of_its_perf_map() -> Result<()> {
    let report = with_generated_code("described")?;
    assert!(report.to_string().contains("Cart::Checkout"), "{report:#}");
    assert!(!report["warnings"].to_string().contains("code"), "{report:#}");
    Ok(())
}

e2e!(unloaded_code_brings_a_warning);
fn unloaded_code_brings_a_warning() -> Result<()> {
    let report = with_generated_code("unloaded")?;
    let is_it = |warning: &Value| {
        ["was unloaded", "generated code"].iter().any(|it| warning.to_string().contains(it))
    };
    assert!(rows(&report, "warnings").iter().any(is_it), "{report:#}");
    Ok(())
}
