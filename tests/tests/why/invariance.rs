//! What does not change a program's cause does not change the answer.

use std::process::Command;

use rperf_tests::*;

use super::{assert_first, attached, checked, summary};

fn report(mode: &str, program: &std::path::Path, settings: &str) -> Result<Value> {
    needs_root()?;
    needs_cpus(2)?;
    let mut command = rperf("why --format json -- sh -c");
    command.arg(format!("{settings} $0 {mode} 1000; true")).arg(program).current_dir(target());
    Ok(checked(command.succeed()?.json()?))
}

e2e!(the_cause_stays_when_stripped_in_a_shell_and_beside_idle_parts);
fn the_cause_stays_when_stripped_in_a_shell_and_beside_idle_parts() -> Result<()> {
    let stripped = temp_dir()?;
    let program = stripped.path().join("stripped");
    let mut strip = Command::new(needs_program("strip")?);
    strip.arg("-o").arg(&program).arg(workload("causes")?).succeed()?;
    for (mode, kind) in [
        ("mutex", "lock"),
        ("serial", "serial"),
        ("uneven", "imbalance"),
        ("pipe", "producer"),
        ("sleep", "sleep"),
        ("pinned", "affinity"),
        ("mprotect", "kernel"),
    ] {
        let report = report(mode, &program, "IDLE_PARTS=1")?;
        assert_first(&report, kind, "", "");
        assert!(!report["causes"][0]["name"].to_string().contains("0x"), "{}", summary(&report));
    }
    Ok(())
}

e2e!(the_cause_stays_with_4_and_500_threads_for_each_cpu);
fn the_cause_stays_with_4_and_500_threads_for_each_cpu() -> Result<()> {
    for threads in [4, 500] {
        for (mode, kind, function) in
            [("mutex", "lock", "write_ledger"), ("pipe", "producer", "decode_frame")]
        {
            let settings = format!("THREADS_PER_CPU={threads}");
            assert_first(&report(mode, &workload("causes")?, &settings)?, kind, "", function);
        }
    }
    Ok(())
}

e2e!(a_servers_cause_stays_at_half_the_load);
fn a_servers_cause_stays_at_half_the_load() -> Result<()> {
    needs_root()?;
    for load in ["FULL_LOAD", "HALF_LOAD"] {
        let mut service = Command::new(workload("service")?)
            .arg("nagle")
            .env("AWAIT_GO", "1")
            .env(load, "1")
            .start()?;
        service.wait_for("ready")?;
        let watcher = attached(&format!("--no-children -p {}", service.pid()))?;
        service.send("\n")?;
        service.wait_for("count")?;
        let report = checked(watcher.finish()?.succeeded()?.json()?);
        needs(report["requests"].is_object(), "Linux 6.3")?;
        assert_first(&report, "io", "Nagle", "");
    }
    Ok(())
}
