//! Go, Java and Python programs that are stopped, or killed, while rperf reads them.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use rperf_tests::*;

use crate::lock::{named, total};
use crate::why::{attached, checked};

const MOMENT: Duration = Duration::from_millis(400);

fn stop_continue_and_kill(target: &Running, pause: Duration) -> Result<()> {
    for signal in [libc::SIGSTOP, libc::SIGCONT, libc::SIGKILL] {
        sleep(pause);
        assert_eq!(target.status()?, None, "the target ended by itself");
        target.signal(signal)?;
    }
    Ok(())
}

/// Stops and continues the target under `why`, and kills it in mid-work.
fn interrupted(mut command: Command, lock: &str) -> Result<()> {
    needs_root()?;
    needs_cpus(2)?;
    let target = command.start()?;
    let watching = attached(&format!("-p {}", target.pid()))?;
    sleep(3 * MOMENT);
    stop_continue_and_kill(&target, MOMENT)?;
    let report = checked(watching.finish()?.succeeded()?.json()?);
    assert!(total(named(&report["lock"], lock)?) > 100_000_000, "{:#}", report["lock"]);
    assert!(
        report["budget_ns"]["unexplained"].as_u64() > Some(500_000_000),
        "{}",
        report["budget_ns"]
    );
    assert_eq!(report["lock"]["deadlocks"], json!([]));
    Ok(())
}

e2e!(a_jvm_may_collect_stop_and_die_while_it_is_read);
fn a_jvm_may_collect_stop_and_die_while_it_is_read() -> Result<()> {
    for (launcher, collector) in [(JAVA, "G1"), (NEWEST_JAVA, "Z")] {
        let command = java(launcher, &format!("-XX:+Use{collector}GC Churn"))?;
        interrupted(command, "Churn.guard (Object)")?;
    }
    Ok(())
}

e2e!(a_go_program_may_stop_and_die_while_it_is_read);
fn a_go_program_may_stop_and_die_while_it_is_read() -> Result<()> {
    let mut command = Command::new(go_workload(DEBIAN_GO, &["-ldflags=-s -w"])?);
    command.arg("endless");
    interrupted(command, "main.(*Store).take()")
}

e2e!(a_python_program_may_stop_and_die_while_it_is_read);
fn a_python_program_may_stop_and_die_while_it_is_read() -> Result<()> {
    let [python, arguments @ ..] = python_workload(DEBIAN_PYTHON, "endless")?;
    let mut command = Command::new(python);
    command.args(arguments);
    interrupted(command, "Python GIL")
}

e2e!(the_whole_system_keeps_each_runtimes_lock_through_a_stop_and_a_kill, LINUX_6_12);
fn the_whole_system_keeps_each_runtimes_lock_through_a_stop_and_a_kill() -> Result<()> {
    needs(which("endless-go").is_some(), "RPERF_TEST_LONG=1, and five minutes")?;
    for (runtime, lock) in
        [("go", "main.(*Store).take()"), ("python", "Python GIL"), ("java", "Churn.guard (Object)")]
    {
        let watching = crate::lock::attached("-a --user --format json")?;
        let target = Command::new(format!("endless-{runtime}")).start()?;
        sleep(Duration::from_secs(45));
        stop_continue_and_kill(&target, 5 * MOMENT)?;
        let report = watching.finish()?.succeeded()?.json()?;
        assert!(total(named(&report, lock)?) > 1_000_000_000, "{report:#}");
        assert_eq!(report["deadlocks"], json!([]));
    }
    Ok(())
}
