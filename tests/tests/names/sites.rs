//! The frame that a report shows of a stack.

use std::fs;

use rperf_tests::*;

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
