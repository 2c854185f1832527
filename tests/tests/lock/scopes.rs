//! A target's report holds its own waits, and nobody else's.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rperf_tests::*;

use super::*;

fn pipe_waits(report: &Value) -> u64 {
    named(report, PIPE).map_or(0, |lock| number(&lock["contended"]))
}

e2e!(an_idle_target_reports_nothing_whatever_others_do, ALL_KERNELS);
fn an_idle_target_reports_nothing_whatever_others_do() -> Result<()> {
    let idle = held("pipe_wait", "1 1")?;
    let watching = attached(&format!("--format json -p {}", idle.pid()))?;
    let storm = Command::new(workload("spin_storm")?).arg("0.5").start()?;
    Command::new(workload("pipe_wait")?).args(["3", "20"]).succeed()?;
    storm.finish()?.succeeded()?;
    let report = watching.finish()?.succeeded()?.json()?;
    assert_eq!((&report["locks"], &report["blocked"]), (&json!([]), &json!([])));
    let mut reopened = rperf("report -").start()?;
    reopened.send(&report.to_string())?;
    let table = reopened.finish()?.succeeded()?.stdout;
    assert!(table.contains("No contention") && !table.contains("contended"), "{table}");
    Ok(())
}

e2e!(a_process_is_watched_with_the_threads_and_children_that_it_starts, HOST | LINUX_6_1);
fn a_process_is_watched_with_the_threads_and_children_that_it_starts() -> Result<()> {
    let script = "echo ready; read go; \"$0\" 2 20; \"$0\" 3 20; true";
    let shell = Command::new("sh").args(["-c", script]).arg(workload("pipe_wait")?).start()?;
    shell.wait_for("ready")?;
    assert_eq!(pipe_waits(&watched_process("", shell)?), 5);
    Ok(())
}

/// A shell whose child has started up, and goes on when it is sent a line.
fn parent_of_pipe_wait() -> Result<Running> {
    let mut shell = Command::new("sh");
    shell.args(["-c", "\"$0\" 2 20; AWAIT_GO= \"$0\" 1 20 </dev/null"]).arg(workload("pipe_wait")?);
    let shell = shell.env("AWAIT_GO", "1").start()?;
    shell.wait_for("ready")?;
    Ok(shell)
}

e2e!(a_process_is_watched_with_the_children_that_it_has_already);
fn a_process_is_watched_with_the_children_that_it_has_already() -> Result<()> {
    for (flags, waits, heading) in [("", 3, ") and 1 descendant"), ("--no-children", 0, ")")] {
        let report = watched_process(flags, parent_of_pipe_wait()?)?;
        assert_eq!(pipe_waits(&report), waits, "{flags}");
        assert!(report["target"].as_str().is_some_and(|it| it.ends_with(heading)), "{report}");
    }
    let shell = parent_of_pipe_wait()?;
    let counted = rperf(&format!("stat --format json -o - --duration 10ms -p {}", shell.pid()));
    assert_eq!({ counted }.succeed()?.json()?["target"], format!("sh (pid {})", shell.pid()));
    Ok(())
}

e2e!(rperf_is_no_descendant_of_its_own_shell);
fn rperf_is_no_descendant_of_its_own_shell() -> Result<()> {
    needs_root()?;
    let script = "\"$0\" lock --kernel --format json -p $$ -- true; exit $?";
    let report = Command::new("sh").args(["-c", script]).arg(rperf_path()).succeed()?.json()?;
    assert!(report["target"].as_str().is_some_and(|it| it.ends_with(')')), "{report}");
    Ok(())
}

e2e!(ids_may_be_given_as_pidof_and_pgrep_print_them);
fn ids_may_be_given_as_pidof_and_pgrep_print_them() -> Result<()> {
    let sleepers = [Command::new("cat").start()?, Command::new("cat").start()?];
    let mut pids = sleepers.each_ref().map(Running::pid);
    pids.sort_unstable();
    let [a, b] = pids.map(|pid| pid.to_string());
    let stat = |ids: &[&str], rest: &str| {
        rperf("stat -e task-clock -p").args(ids).args(rest.split(' ')).run()
    };
    for ids in [&[&*format!("{b} {a}")][..], &[&format!("{a}\n{b}\n")], &[&a, &b]] {
        for rest in ["--duration 10ms", "-- true", "true"] {
            let run = stat(ids, rest)?.succeeded()?;
            assert!(run.stderr.contains(&format!("process id '{a},{b}'")), "{run}");
        }
    }
    stat(&[&a], &format!("-- {b}"))?.exited_with(127)?;
    assert!(stat(&[""], "true")?.exited_with(2)?.stderr.contains("is the process running?"));
    Ok(())
}

e2e!(starting_a_command_makes_it_wait_for_no_pipe);
fn starting_a_command_makes_it_wait_for_no_pipe() -> Result<()> {
    for _ in 0..6 {
        let report = report_of("--kernel", "true".as_ref(), "")?;
        let waiters = rows(&report, "locks").iter().flat_map(|lock| rows(lock, "waiters"));
        let stacks: String = waiters.map(|waiter| waiter["stack"].to_string()).collect();
        assert!(!stacks.contains("pipe_"), "{report:#}");
    }
    Ok(())
}

e2e!(a_thread_is_watched_without_its_siblings);
fn a_thread_is_watched_without_its_siblings() -> Result<()> {
    let workload = held("pipe_wait", "3 20")?;
    assert_eq!(pipe_waits(&watched(&format!("--tid {}", workload.pid()), workload)?), 0);

    let mut workload = held("pipe_wait", "600 100")?;
    workload.send("go\n")?;
    let threads = || {
        Ok::<_, std::io::Error>(fs::read_dir(format!("/proc/{}/task", workload.pid()))?.flatten())
    };
    let is_waiter = |thread: &fs::DirEntry| {
        fs::read(thread.path().join("comm")).is_ok_and(|comm| comm == b"waiter\n")
    };
    wait_until("the waiter", || Ok(threads()?.any(|thread| is_waiter(&thread))))?;
    let tid =
        threads()?.find(is_waiter).context("no waiter")?.file_name().to_string_lossy().into_owned();
    let report =
        rperf(&format!("lock --kernel --format json -d 500ms -t --tid {tid}")).succeed()?.json()?;
    assert_eq!(named(&report, "waiter")?["thread"]["tid"].to_string(), tid);
    Ok(())
}

e2e!(only_the_chosen_cpus_are_watched);
fn only_the_chosen_cpus_are_watched() -> Result<()> {
    needs_cpus(2)?;
    needs_program("taskset")?;
    let on_cpu_0 = format!("-c 0 {} 3 20", workload("pipe_wait")?.display());
    assert_eq!(pipe_waits(&report_of("-C 0", "taskset".as_ref(), &on_cpu_0)?), 3);
    assert_eq!(pipe_waits(&report_of("-C 1", "taskset".as_ref(), &on_cpu_0)?), 0);
    Ok(())
}

e2e!(a_cgroup_is_watched_with_those_below_it, LINUX_6_1 | LINUX_6_12);
fn a_cgroup_is_watched_with_those_below_it() -> Result<()> {
    let root = PathBuf::from("/sys/fs/cgroup");
    for folder in ["shop/cart", "other"] {
        fs::create_dir_all(root.join(folder))?;
    }
    for (flags, expected) in [("-G shop --lock-cgroup", 3), ("-G other", 0)] {
        let workload = held("pipe_wait", "3 20")?;
        fs::write(root.join("shop/cart/cgroup.procs"), workload.pid().to_string())?;
        let report = watched(&format!("{flags} -L pipe_ioctl"), workload)?;
        assert_eq!(sum(rows(&report, "locks"), |row| number(&row["contended"])), expected);
        assert!(rows(&report, "locks").iter().all(|row| row["name"] == "/shop/cart"));
    }
    Ok(())
}

e2e!(pids_mean_what_a_pid_namespace_sees, HOST | LINUX_6_1);
fn pids_mean_what_a_pid_namespace_sees() -> Result<()> {
    needs_root()?;
    needs_program("unshare")?;
    let mut command = Command::new("unshare");
    command
        .args(["-p", "-f", "--mount-proc"])
        .arg(rperf_path())
        .args("lock --format json --".split(' '));
    let report = command.arg(workload("pipe_wait")?).args(["3", "20"]).succeed()?.json()?;
    let lock = named(&report, PIPE)?;
    // rperf is 1 and the command 2. rperf's few threads come next, and then the command's two.
    let [holder, waiter] = ["holders", "waiters"].map(|list| number(&lock[list][0]["tid"]));
    assert!(lock["contended"] == 3 && holder + 1 == waiter && (3..10).contains(&holder), "{lock}");
    Ok(())
}
