//! Targets that are hard to follow, and what is saved of them.

use std::process::Command;

use rperf_tests::*;

use crate::schedule::Trace;
use crate::why::{assert_first, checked, summary};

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

e2e!(a_quota_is_found_from_a_private_cgroup_namespace);
fn a_quota_is_found_from_a_private_cgroup_namespace() -> Result<()> {
    needs_cpus(2)?;
    // rperf's own cgroup becomes the namespace's root, so the target's is above it and aside.
    let (own, limited) = (Cgroup::with_quota(400)?, Cgroup::with_quota(40)?);
    let inner = unshared("--cgroup", "why --format json --")?;
    let mut words = own.running(inner.get_program());
    words.extend(inner.get_args().map(Into::into).chain(limited.running(workload("causes")?)));
    let mut command = Command::new(&words[0]);
    let report = command.args(&words[1..]).args(["independent", "1000"]).succeed()?.json()?;
    assert_first(&checked(report), "quota", &format!("/{} (40% of a CPU)", limited.name()), "");
    Ok(())
}

e2e!(a_cgroup_is_named_as_a_private_namespace_shows_it);
fn a_cgroup_is_named_as_a_private_namespace_shows_it() -> Result<()> {
    let (own, other) = (Cgroup::watchable("own")?, Cgroup::watchable("other")?);
    let target = Command::new(workload("causes")?).args(["mutex", "60000"]).start()?;
    other.add(target.pid())?;
    let flags = format!("lock --user --format json -d 0.5 -G /../{}", other.name());
    let inner = unshared("--cgroup", &flags)?;
    let words = own.running(inner.get_program());
    let done = Command::new(&words[0]).args(&words[1..]).args(inner.get_args()).succeed()?;
    assert_eq!(done.json()?["locks"][0]["pid"], target.pid(), "{done}");
    Ok(())
}

fn blind_spots(report: &Value) -> String {
    report.get("blind_spots").map(Value::to_string).unwrap_or_default()
}

e2e!(a_daemon_is_followed_while_it_works);
fn a_daemon_is_followed_while_it_works() -> Result<()> {
    needs_cpus(2)?;
    needs_root()?;
    let mut command = rperf("why --format json -- sh -c");
    command.arg(r#"(setsid "$0" lender 1000 &)"#).arg(workload("causes")?);
    let report = checked(command.succeed()?.json()?);
    assert_first(&report, "lock", "lender", "write_ledger");
    assert_eq!(blind_spots(&report), "", "{}", summary(&report));
    Ok(())
}

e2e!(a_daemon_that_outlives_the_run_is_named_and_left_alone);
fn a_daemon_that_outlives_the_run_is_named_and_left_alone() -> Result<()> {
    needs_root()?;
    let folder = temp_dir()?;
    for (index, (flags, is_judged)) in
        [("why", false), ("stat -e task-clock", false), ("lock -d 0.5", true)]
            .into_iter()
            .enumerate()
    {
        let (saved, pid_file) =
            (folder.path().join("report"), folder.path().join(index.to_string()));
        let mut command = rperf(&format!("{flags} --format json --output"));
        command.arg(&saved).args(["--", "sh", "-c", r#"sleep 60 & echo $! > "$0""#]).arg(&pid_file);
        // It stays in rperf's process group, which is killed when this is dropped.
        let running = command.start()?;
        wait_until("rperf's end", || Ok(running.status()?.is_some()))?;
        let pid = std::fs::read_to_string(pid_file)?.trim().to_owned();
        assert!(std::fs::read_to_string(format!("/proc/{pid}/stat"))?.contains("(sleep) S"));
        let report: Value = serde_json::from_slice(&std::fs::read(saved)?)?;
        assert!(report["warnings"].to_string().contains(&format!("(pid {pid})")), "{report:#}");
        assert_eq!(blind_spots(&report).is_empty(), is_judged, "{report:#}");
    }
    Ok(())
}

e2e!(orphans_that_exit_during_the_run_are_reaped);
fn orphans_that_exit_during_the_run_are_reaped() -> Result<()> {
    needs_root()?;
    // The signal finds a zombie too, so this loops for ever unless somebody reaps the orphan.
    let script = "pid=$(sleep 0.05 >&2 & echo $!); while kill -0 $pid 2>&-; do sleep 0.01; done";
    let report = rperf("lock --format json -- sh -c").arg(script).succeed()?.json()?;
    assert_eq!(blind_spots(&report), "");
    Ok(())
}

#[cfg(target_arch = "x86_64")]
e2e!(a_32_bit_program_is_not_cleared);
#[cfg(target_arch = "x86_64")]
fn a_32_bit_program_is_not_cleared() -> Result<()> {
    needs_root()?;
    let program = Workload::new("foreign/pause32")?.build()?;
    let Ok(running) = Command::new(&program).start() else { return skip("needs 32-bit support") };
    let blind_spots_of = |flags: &str| {
        let mut command = rperf(&format!("{flags} --format json --duration 0.2"));
        if !flags.contains("-p") {
            command.arg("--").arg(&program);
        }
        anyhow::Ok(blind_spots(&command.succeed()?.json()?))
    };
    for flags in ["why".into(), format!("lock -p {}", running.pid())] {
        assert!(blind_spots_of(&flags)?.contains("32-bit"), "{flags}");
    }
    assert_eq!(blind_spots_of("c2c")?, "");
    Ok(())
}

e2e!(a_cgroup_that_is_made_again_is_followed_or_said_to_be_lost);
fn a_cgroup_that_is_made_again_is_followed_or_said_to_be_lost() -> Result<()> {
    needs_cpus(2)?;
    let first = Cgroup::watchable("service")?;
    let flags = format!("-G {}", first.name());
    let watching = crate::why::attached(&flags)?;
    let mut counting = rperf(&format!("stat -e task-clock --format json {flags} -- sh -c"));
    let counting = counting.arg("echo attached >&2; exec cat").start()?;
    counting.wait_for("attached")?;
    drop(first);
    let second = Cgroup::watchable("service")?;
    let words = second.running(workload("causes")?);
    Command::new(&words[0]).args(&words[1..]).args(["lender", "1500"]).succeed()?;

    let report = watching.finish()?.succeeded()?.json()?;
    let is_lender = |cause: &Value| cause["kind"] == "lock" && cause["minor"] == false;
    assert!(
        report["causes"].as_array().into_iter().flatten().any(is_lender),
        "{}",
        summary(&report)
    );
    assert!(report["warnings"].to_string().contains("made again"), "{:#}", report["warnings"]);
    let counted = counting.finish()?.succeeded()?;
    assert!(
        format!("{}{}", counted.stdout, counted.stderr).contains("was not measured"),
        "{counted}"
    );
    Ok(())
}

e2e!(a_process_that_ends_before_it_is_read_keeps_its_names, LINUX_6_12);
fn a_process_that_ends_before_it_is_read_keeps_its_names() -> Result<()> {
    let mut target = crate::lock::held("holders", "queue 0")?;
    let watching = crate::lock::attached("--format json -a --user")?;
    watching.signal(libc::SIGSTOP)?;
    target.send("go\n")?;
    drop(target.finish()?.succeeded()?);
    watching.signal(libc::SIGCONT)?;
    let report = watching.finish()?.succeeded()?.json()?;
    assert!(report["locks"].to_string().contains("registry.guard"), "{report:#}");
    Ok(())
}

e2e!(a_trace_has_each_process_with_its_files_and_the_cpus_that_it_was_given);
fn a_trace_has_each_process_with_its_files_and_the_cpus_that_it_was_given() -> Result<()> {
    needs_cpus(2)?;
    let script = "mkdir in; cd in; touch list; sh -c 'sleep 1; :' --token=hunter2 list; sleep 0.1";
    let trace = Trace::record(|why| why.args(["--", "sh", "-c", script]))?.fields;
    let processes = trace["processes"].as_array().context("no processes")?;
    let position = processes.iter().position(|it| it["command"] == json!(["sh", "list"]));
    let at = position.with_context(|| format!("{processes:#?}"))?;
    let (outer, inner, sleep) = (&processes[0], &processes[at], &processes[at + 1]);
    assert_eq!([&inner["parent_tid"], &sleep["parent_tid"]], [&outer["pid"], &inner["pid"]]);
    let times = [&outer["start"], &inner["start"], &sleep["start"], &sleep["end"], &inner["end"]];
    let times = times.map(|time| time.as_u64().unwrap_or(0));
    assert!(times.is_sorted() && times[3] - times[2] >= 1_000_000_000, "{processes:#?}");
    assert!(!trace.to_string().contains("hunter2"));
    assert!(!trace["header"]["warnings"].to_string().contains("ended before"));

    let offered = trace["machine"]["offered_cpus"].as_array().context("no CPUs")?;
    assert!(offered.len() >= 2, "{offered:?}");
    let cpu = offered[1].to_string();
    let bound = Trace::record(|why| why.args(["--", "taskset", "-c", &cpu, "sleep", "0.7"]))?;
    assert_eq!(bound.fields["machine"]["offered_cpus"], json!([offered[1]]));
    Ok(())
}
