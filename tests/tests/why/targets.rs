//! What `why` can be aimed at.

use rperf_tests::*;

use super::{assert_first, checked, number, started, summary, why};

e2e!(a_running_process_is_joined_and_may_be_stopped_meanwhile);
fn a_running_process_is_joined_and_may_be_stopped_meanwhile() -> Result<()> {
    let target = started("lender")?;
    let watch = |script: &str| {
        let mut command = rperf(&format!("why --format json -p {} -- sh -c", target.pid()));
        anyhow::Ok(checked(command.args([script, &target.pid().to_string()]).succeed()?.json()?))
    };
    assert_first(&watch("sleep 1")?, "lock", "lender", "write_ledger");
    assert_first(
        &watch("sleep 0.1; kill -STOP $0; sleep 1; kill -CONT $0; sleep 0.1")?,
        "unexplained",
        "stopped",
        "",
    );
    Ok(())
}

e2e!(other_processes_are_named_and_not_blamed_on_the_target);
fn other_processes_are_named_and_not_blamed_on_the_target() -> Result<()> {
    let _rival = started("independent")?;
    let report = checked(why("--format json", "independent")?.succeed()?.json()?);
    let first = &report["causes"][0];
    assert_eq!(
        [&first["kind"], &first["minor"]],
        [&json!("other-processes"), &json!(true)],
        "{}",
        summary(&report)
    );
    assert!(
        first["name"].to_string().contains("causes")
            && number(&first["cores"]) > 0.3 * number(&report["cores"])
    );
    Ok(())
}

e2e!(without_a_target_the_machines_processes_are_ranked, HOST | LINUX_6_12);
fn without_a_target_the_machines_processes_are_ranked() -> Result<()> {
    let target = started("mutex")?;
    let duration = if needs_guest().is_ok() { 6 } else { 2 };
    let report = checked(rperf(&format!("why -d {duration} --format json")).succeed()?.json()?);
    let first = &report["ranking"][0];
    assert_eq!(
        [&first["pid"], &first["kind"]],
        [&json!(target.pid()), &json!("lock")],
        "{}",
        report["ranking"]
    );
    assert_eq!(first["command"], format!("sudo rperf why -p {} -d 10", target.pid()));
    Ok(())
}

e2e!(an_empty_cgroup_is_said_to_be_empty);
fn an_empty_cgroup_is_said_to_be_empty() -> Result<()> {
    let group = Cgroup::watchable("empty")?;
    let report = rperf("why -d 0.2 --format json -G").arg(group.name()).succeed()?.json()?;
    assert!(report["warnings"].to_string().contains("had no thread"), "{report:#}");
    Ok(())
}

e2e!(the_children_of_a_setuid_program_are_followed);
fn the_children_of_a_setuid_program_are_followed() -> Result<()> {
    needs_root()?;
    let folder = temp_dir()?;
    let script = "install -o nobody -m 4755 /bin/sh setuid && exec ./setuid -c 'sleep 0.3; true'";
    let mut why = rperf("why --trace run.trace -- sh -c");
    why.arg(script).current_dir(&folder).succeed()?;
    let processes = &SavedTrace::read(&folder.path().join("run.trace"))?.fields["processes"];
    assert!(processes.to_string().contains(r#""command":["sleep""#), "{processes}");
    Ok(())
}
