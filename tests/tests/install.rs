//! rperf works as one file, far from its checkout. `cargo xtask test --on install` runs these
//! against each kind of installation.

use std::fs;
use std::process::Command;

use rperf_tests::*;

/// The report on a workload, from an rperf that has no toolchain and no checkout in sight.
fn report_from_elsewhere(arguments: &str, name: &str, its: [&str; 2]) -> Result<Value> {
    needs_root()?;
    let folder = temp_dir()?;
    let mut command = rperf(&format!("{arguments} --format json --"));
    command.arg(workload(name)?).args(its).env_clear().current_dir(&folder);
    command.succeed()?.json()
}

e2e!(why_names_the_lock);
fn why_names_the_lock() -> Result<()> {
    needs_cpus(2)?;
    let report = report_from_elsewhere("why", "causes", ["mutex", "1000"])?;
    assert_eq!(report["causes"][0]["name"], "ledger_mutex", "{}", report["verdict"]);
    Ok(())
}

e2e!(lock_counts_known_waits);
fn lock_counts_known_waits() -> Result<()> {
    let report = report_from_elsewhere("lock", "pipe_wait", ["5", "20"])?;
    let locks = report["locks"].as_array().context("no locks")?;
    let is_the_pipes = |lock: &&Value| lock["waiters"][0]["function"] == "pipe_ioctl";
    let lock = locks.iter().find(is_the_pipes).with_context(|| format!("{report:#}"))?;
    assert_eq!(lock["contended"], 5, "{report:#}");
    Ok(())
}

e2e!(c2c_finds_false_sharing);
fn c2c_finds_false_sharing() -> Result<()> {
    needs_cpus(2)?;
    let report = report_from_elsewhere("c2c --engine software", "sharing", ["atomics", "1"])?;
    assert_eq!(report["lines"][0]["name"], "stats", "{report:#}");
    assert_eq!(report["lines"][0]["verdict"], "false-sharing", "{report:#}");
    Ok(())
}

e2e!(the_manual_covers_the_commands_and_their_flags);
fn the_manual_covers_the_commands_and_their_flags() -> Result<()> {
    let folder = temp_dir()?;
    let share = folder.path();
    rperf("manual").arg(share).succeed()?;
    let page = fs::read_to_string(share.join("man/man1/rperf-lock.1"))?;
    assert!(page.contains(r"\-\-duration"), "{page}");
    assert!(share.join("man/man1/rperf-bench-numa.1").exists());
    assert!(!share.join("man/man1/rperf-manual.1").exists());

    let script = r#"source "$0"; COMP_WORDS=(rperf c2c --dur); COMP_CWORD=2
        _rperf rperf --dur c2c; echo "${COMPREPLY[@]}""#;
    let mut bash = Command::new(needs_program("bash")?);
    bash.args(["-c", script]).arg(share.join("bash-completion/completions/rperf"));
    assert_eq!(bash.succeed()?.stdout, "--duration\n");

    let refused = rperf("manual /dev/null/share").run()?.exited_with(1)?;
    assert!(refused.stderr.contains("cannot write under /dev/null/share"), "{refused}");
    Ok(())
}

e2e!(latency_counts_known_requests);
fn latency_counts_known_requests() -> Result<()> {
    let report = report_from_elsewhere("latency", "many_connections", ["10", "30"])?;
    assert_eq!(report["requests"]["count"], 300, "{}", report["verdict"]);
    Ok(())
}
