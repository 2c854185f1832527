//! What the report says of the cores that the locks left idle.

use rperf_tests::*;

fn report_on(cpus: &str, mode: &str) -> Result<String> {
    needs_root()?;
    needs_cpus(2)?;
    let mut command = rperf("lock --");
    command.arg(needs_program("taskset")?).args(["-c", cpus]).arg(workload("cores")?).arg(mode);
    Ok(command.succeed()?.stdout.split_whitespace().collect::<Vec<_>>().join(" "))
}

e2e!(waiting_while_the_cores_are_full_is_no_loss);
fn waiting_while_the_cores_are_full_is_no_loss() -> Result<()> {
    let text = report_on("1", "crowd")?;
    assert!(text.contains("totals (mutex)") && text.contains("The CPUs were full"), "{text}");
    Ok(())
}

e2e!(idle_cores_that_no_lock_explains_lead_to_why);
fn idle_cores_that_no_lock_explains_lead_to_why() -> Result<()> {
    let text = report_on("0,1", "alone")?;
    assert!(text.contains("of 2 CPUs were idle") && text.contains("rperf why"), "{text}");
    assert!(!text.contains("totals"), "{text}");
    Ok(())
}
