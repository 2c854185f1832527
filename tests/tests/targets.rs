//! Targets that are hard to follow, and what is saved of them.

use std::process::Command;

use rperf_tests::*;

use crate::why::{assert_first, checked};

e2e!(only_the_files_of_a_command_line_are_saved_unless_all_is_asked_for);
fn only_the_files_of_a_command_line_are_saved_unless_all_is_asked_for() -> Result<()> {
    needs_root()?;
    let folder = temp_dir()?;
    std::fs::write(folder.path().join("in.txt"), "")?;
    let words = "true --password=hunter2 pg://ann:hunter2@db in.txt hunter2";
    let run = |flags: &str| {
        rperf(&format!("{flags} --format json -- {words}")).current_dir(folder.path()).succeed()
    };
    for command in ["why", "lock", "c2c", "stat -e task-clock"] {
        let done = run(command)?;
        assert!(!format!("{}{}", done.stdout, done.stderr).contains("hunter2"), "{done}");
    }
    let title = |flags: &str| {
        run(&format!("stat -e task-clock --output report.json {flags}"))?;
        let saved = std::fs::read(folder.path().join("report.json"))?;
        anyhow::Ok(serde_json::from_slice::<Value>(&saved)?["title"].clone())
    };
    assert_eq!(title("")?, "'true in.txt ...'");
    assert_eq!(title("--save-arguments")?, format!("'{words}'"));
    Ok(())
}

/// `rperf ARGUMENTS` in new namespaces, by `unshare`'s flags.
fn unshared(namespaces: &str, arguments: &str) -> Result<Command> {
    needs_root()?;
    let unshare = || {
        let mut command = Command::new(needs_program("unshare")?);
        command.args(namespaces.split(' '));
        anyhow::Ok(command)
    };
    needs(unshare()?.arg("true").run()?.status.success(), &format!("unshare {namespaces}"))?;
    let mut command = unshare()?;
    command.arg(rperf_path()).args(arguments.split_whitespace());
    Ok(command)
}

e2e!(a_time_namespace_changes_no_figure);
fn a_time_namespace_changes_no_figure() -> Result<()> {
    needs_cpus(2)?;
    for offset in ["100000", "-10"] {
        let namespace = format!("--time --fork --monotonic={offset}");
        let mut command = unshared(&namespace, "why --format json --")?;
        let report = command.arg(workload("causes")?).args(["lender", "1000"]).succeed()?.json()?;
        assert_first(&checked(report), "lock", "lender", "write_ledger");
    }
    Ok(())
}
