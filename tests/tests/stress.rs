//! In hard conditions, `rperf lock` ends in a correct report that counts its losses, or in a
//! clear error. `c2c::stress` and `stat::limits` do the same for the other commands.

use std::fs;
use std::process::Command;

use rperf_tests::*;

use crate::lock::{PIPE, attached, held, named, number, report_of, rows, sum, total};

/// A shell that runs `script` with rperf as `$0`, in namespaces of its own if `unshare` asks.
fn shell(unshare: &str, script: &str) -> Result<Command> {
    needs_root()?;
    let mut command = Command::new(needs_program("unshare")?);
    command.args(unshare.split_whitespace()).args(["sh", "-c", script]).arg(rperf_path());
    Ok(command)
}

fn contended(lock: &Value) -> u64 {
    number(&lock["contended"])
}

fn lost(report: &Value, cause: &str) -> u64 {
    report["lost"][cause].as_u64().unwrap_or(0)
}

e2e!(ten_thousand_threads_queue_for_one_lock);
fn ten_thousand_threads_queue_for_one_lock() -> Result<()> {
    let report = report_of("--user", &workload("holders")?, "crowd 0")?;
    let lock = named(&report, "registry.guard")?;
    // A waiter that is woken can lose the lock to a newcomer, and wait again.
    let lost = lost(&report, "waits_too_many_open");
    assert!((10_000..11_000).contains(&(contended(lock) + lost)) && lost < 10, "{report:#}");
    assert_eq!(lock["holders"][0]["function"], "hold_once");
    Ok(())
}

e2e!(ten_thousand_sleeping_threads_do_not_hide_a_lock);
fn ten_thousand_sleeping_threads_do_not_hide_a_lock() -> Result<()> {
    let report =
        crate::lock::watched_process("--user", held("holders", "queue-and-linger 10000")?)?;
    let [lock] = rows(&report, "locks") else { bail!("not one lock in {:#}", report["locks"]) };
    assert_eq!((&lock["name"], contended(lock)), (&json!("registry.guard"), 8));
    assert_eq!(report["unclassified"], json!([]));
    let idle = sum(rows(&report, "idle"), |row| contended(row) + number(&row["open"]["count"]));
    // All of these waits end at once, with the process, on more words than the table holds.
    let lost = lost(&report, "waits_lock_table_full") + lost(&report, "waits_too_many_open");
    assert!((10_000..10_020).contains(&(idle + lost)), "{idle} and {lost}");
    Ok(())
}

e2e!(a_hundred_thousand_locks_are_counted_or_lost);
fn a_hundred_thousand_locks_are_counted_or_lost() -> Result<()> {
    for (flags, fits) in [("--user", false), ("--user -M 262144", true)] {
        let report = report_of(flags, &workload("futex_storm")?, "1 100000 200000")?;
        let waits = ["locks", "unclassified"].map(|list| sum(rows(&report, list), contended));
        let lost = lost(&report, "waits_lock_table_full");
        // The main thread's join may be among the lost.
        assert!((200_000..=200_001).contains(&(waits[0] + waits[1] + lost)), "{waits:?}, {lost}");
        assert_eq!(lost == 0, fits);
        assert!(report.to_string().len() < 1 << 20);
    }
    Ok(())
}

e2e!(a_fork_storm_loses_no_wait, HOST | LINUX_6_12);
fn a_fork_storm_loses_no_wait() -> Result<()> {
    needs_root()?;
    let (flags, each) = if in_guest() { ("-a --user", 25) } else { ("--user", 500) };
    let script = format!(
        "for _ in 1 2 3 4; do (for _ in $(seq {each}); do \"$0\" 1 1 10; done) & done; wait"
    );
    let mut storm = rperf(&format!("lock --format json {flags} -- sh -c"));
    let report = storm.arg(script).arg(workload("futex_storm")?).succeed()?.json()?;
    let is_word = |row: &&Value| row["name"].as_str().is_some_and(|name| name.starts_with("words"));
    let words =
        ["locks", "unclassified"].iter().flat_map(|list| rows(&report, list)).filter(is_word);
    assert_eq!(words.map(contended).sum::<u64>(), 4 * each * 10, "{:#}", report["lost"]);
    Ok(())
}

/// Starts a program under an id that has just become free.
fn start_as(pid: u32, start: impl Fn() -> Result<Running>) -> Result<Running> {
    needs_guest()?;
    for _ in 0..5 {
        fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string())?;
        let running = start()?;
        if running.pid() == pid {
            return Ok(running);
        }
    }
    bail!("the kernel did not hand out {pid} again")
}

fn run_to_end(mut workload: Running) -> Result<()> {
    workload.send("go\n")?;
    workload.finish()?.succeeded().map(drop)
}

e2e!(a_reused_pid_is_another_process, LINUX_6_12);
fn a_reused_pid_is_another_process() -> Result<()> {
    let (first, keeper) = (held("holders", "queue 0")?, held("pipe_wait", "1 1")?);
    let pid = first.pid();
    let of_target = attached(&format!("--format json -p {pid},{}", keeper.pid()))?;
    let of_system = attached("--format json -a --user")?;
    run_to_end(first)?;
    run_to_end(start_as(pid, || held("futex_storm", "1 1 50"))?)?;

    let of_target = of_target.finish()?.succeeded()?.json()?;
    assert_eq!(contended(named(&of_target, "registry.guard")?), 8);
    assert!(named(&of_target, "words[0]").is_err(), "{of_target:#}");
    let of_system = of_system.finish()?.succeeded()?.json()?;
    assert_eq!(contended(named(&of_system, "registry.guard")?), 8);
    assert_eq!(contended(named(&of_system, "words[0]")?), 50);
    Ok(())
}

e2e!(cpus_go_offline_and_come_online, LINUX_6_12);
fn cpus_go_offline_and_come_online() -> Result<()> {
    needs_guest()?;
    let switch = |cpu: u32, to| fs::write(format!("/sys/devices/system/cpu/cpu{cpu}/online"), to);
    let on_cpu_3 = |program, arguments: &str| {
        let mut pinned = Command::new("taskset");
        pinned.args(["-c", "3"]).arg(workload(program)?).args(arguments.split(' ')).succeed()
    };
    switch(3, "0")?;
    let watched = attached("--format json -a --kernel --user").and_then(|watching| {
        switch(3, "1")?;
        switch(2, "0")?;
        on_cpu_3("pipe_wait", "3 20")?;
        on_cpu_3("futex_storm", "1 1 50")?;
        watching.finish()
    });
    [2, 3].into_iter().try_for_each(|cpu| switch(cpu, "1"))?;
    let report = watched?.succeeded()?.json()?;
    assert_eq!(contended(named(&report, PIPE)?), 3);
    let user = ["locks", "unclassified"].iter().flat_map(|list| rows(&report, list));
    assert!(user.clone().any(|row| row["returned_at_once"] == 50), "{report:#}");
    // What ran on a new CPU may go unnamed, but not in silence.
    assert!(report["warnings"].to_string().contains("came online"), "{:#}", report["warnings"]);
    Ok(())
}

e2e!(a_target_may_exec_or_exit_at_any_moment_of_attaching);
fn a_target_may_exec_or_exit_at_any_moment_of_attaching() -> Result<()> {
    needs_root()?;
    for delay in [0.0, 0.01, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3] {
        let exiting = Command::new("sleep").arg(delay.to_string()).start()?;
        let run = rperf(&format!("lock --format json -p {}", exiting.pid())).run()?;
        match run.code() {
            Some(0) => assert_eq!(run.json()?["schema"], "rperf.lock/1"),
            _ => assert!(run.stderr.contains(&exiting.pid().to_string()), "{run}"),
        }

        let script = format!("sleep {delay}; AWAIT_GO=1 exec \"$0\" 1 1 50");
        let execing =
            Command::new("sh").args(["-c", &script]).arg(workload("futex_storm")?).start()?;
        let report = crate::lock::watched_process("--user", execing)?;
        assert_eq!(contended(named(&report, "words[0]")?), 50);
    }
    Ok(())
}

e2e!(a_full_disk_keeps_the_old_file_and_the_new_report);
fn a_full_disk_keeps_the_old_file_and_the_new_report() -> Result<()> {
    let folder = temp_dir()?;
    for command in ["lock", "c2c", "stat", "why", "latency"] {
        let script = format!(
            "mount -t tmpfs -o size=4k none \"$1\" && cd \"$1\" && echo old > report || exit 9
            \"$0\" {command} --format json --output report -- true
            status=$?; ls -A >&2; cat report >&2; exit $status"
        );
        let run = shell("-m", &script)?.arg(folder.path()).run()?.exited_with(1)?;
        assert!(
            run.stderr.contains("No space left") && run.stderr.ends_with("\nreport\nold\n"),
            "{run}"
        );
        assert_eq!(run.json()?["schema"], format!("rperf.{command}/1"));
    }
    let run = shell("", "\"$0\" lock -- true > /dev/full")?.run()?.exited_with(1)?;
    assert!(run.stderr.contains("No space left"), "{run}");
    Ok(())
}

e2e!(a_closed_pipe_ends_the_run_quietly);
fn a_closed_pipe_ends_the_run_quietly() -> Result<()> {
    let script = "{ \"$0\" lock --interval 20ms --format json; echo status $? >&2; } | head -n 1";
    let run = shell("", script)?.succeed()?;
    assert_eq!(run.json()?["schema"], "rperf.lock/1");
    assert!(run.stderr.ends_with("status 0\n") && !run.stderr.contains("pipe"), "{run}");
    Ok(())
}

e2e!(any_limit_on_open_files_gives_the_answer_or_names_the_cure);
fn any_limit_on_open_files_gives_the_answer_or_names_the_cure() -> Result<()> {
    let mut outcomes = Vec::new();
    for limit in [5, 8, 16, 20, 24, 32, 64, 128, 140, 200, 4096] {
        let script = format!("ulimit -n {limit}; exec \"$0\" lock --format json -- \"$1\" 1 1 50");
        let run = shell("", &script)?.arg(workload("futex_storm")?).run()?;
        let report = run.json().unwrap_or_default();
        let is_right = named(&report, "words[0]").is_ok_and(|lock| contended(lock) == 50);
        assert!(is_right || run.stderr.contains("ulimit -n"), "{run}");
        assert!(matches!(run.code(), Some(0 | 1)), "{run}");
        outcomes.push(is_right);
    }
    assert_eq!((outcomes.first(), outcomes.last()), (Some(&false), Some(&true)));
    Ok(())
}

e2e!(two_rperfs_see_the_same_waits);
fn two_rperfs_see_the_same_waits() -> Result<()> {
    let workloads = [held("pipe_wait", "3 20")?, held("holders", "queue 0")?];
    let flags = format!("--format json -p {},{}", workloads[0].pid(), workloads[1].pid());
    let both = [attached(&flags)?, attached(&flags)?];
    workloads.into_iter().try_for_each(run_to_end)?;
    for watching in both {
        let report = watching.finish()?.succeeded()?.json()?;
        let user = named(&report, "registry.guard")?;
        assert_eq!([contended(named(&report, PIPE)?), contended(user)], [3, 8]);
        assert!(total(&user["holders"][0]) > total(user) * 9 / 10, "{user:#}");
    }
    Ok(())
}

e2e!(inside_a_container_it_works_or_says_why_not);
fn inside_a_container_it_works_or_says_why_not() -> Result<()> {
    const CONTAINER: &str = "-p -m -n -u -i -C -f --mount-proc";
    let script = "exec \"$0\" lock --format json -- \"$1\" queue 0";
    let report = shell(CONTAINER, script)?.arg(workload("holders")?).succeed()?.json()?;
    let lock = named(&report, "registry.guard")?;
    assert_eq!((contended(lock), &lock["holders"][0]["tid"]), (8, &json!(2)));

    let without_sysfs = "mount -t tmpfs none /sys/kernel/btf; exec \"$0\" lock -- true";
    let run = shell(CONTAINER, without_sysfs)?.run()?.exited_with(1)?;
    assert!(run.stderr.lines().count() == 1 && run.stderr.contains("BTF"), "{run}");

    needs(shell("-r", "true")?.run()?.code() == Some(0), "user namespaces, for the last case")?;
    let run = shell("-r", "exec \"$0\" lock -- true")?.run()?.exited_with(1)?;
    assert!(run.stderr.lines().count() == 1 && run.stderr.contains("user namespace"), "{run}");
    Ok(())
}
