//! However a run ends, it prints its report and leaves nothing behind.

use std::fs;

use rperf_tests::*;

use super::*;

e2e!(a_signal_prints_the_whole_report);
fn a_signal_prints_the_whole_report() -> Result<()> {
    needs_root()?;
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let watching = rperf("lock --interval 50ms --format json").start()?;
        watching.wait_for("rperf.lock/1")?;
        std::process::Command::new(workload("pipe_wait")?).args(["3", "40"]).succeed()?;
        watching.signal(signal)?;
        let output = watching.finish()?.succeeded()?.stdout;
        let reports =
            output.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        let mut reopened = rperf("report - --format json").start()?;
        reopened.send(&output)?;
        assert_eq!(named(&reopened.finish()?.succeeded()?.json()?, PIPE)?["contended"], 3);
        // Each wait is in the one interval in which it ended.
        assert_eq!(
            sum(&reports, |report| named(report, PIPE)
                .map_or(0, |lock| number(&lock["contended"]))),
            3
        );
    }
    Ok(())
}

e2e!(a_commands_status_becomes_rperfs);
fn a_commands_status_becomes_rperfs() -> Result<()> {
    needs_root()?;
    for (script, code) in [("exit 7", 7), ("kill -9 $$", 137)] {
        assert!(
            rperf("lock -- sh -c")
                .arg(script)
                .run()?
                .exited_with(code)?
                .stdout
                .contains("Lock contention in sh")
        );
    }
    rperf("lock -d 50ms -- sleep 60").succeed()?;
    Ok(())
}

e2e!(a_command_that_cannot_start_gets_its_error_and_no_report);
fn a_command_that_cannot_start_gets_its_error_and_no_report() -> Result<()> {
    needs_root()?;
    let folder = temp_dir()?;
    for command in ["lock", "lock record", "c2c", "stat -r 3"] {
        for (program, code) in [("no-such-command", 127), ("/dev/null", 126)] {
            let run = rperf(command).args(["--", program]).current_dir(&folder).run()?;
            let run = run.exited_with(code)?;
            assert!(run.stdout.is_empty() && run.stderr.lines().count() == 1, "{run}");
            assert!(run.stderr.contains(program), "{run}");
        }
    }
    assert_eq!(fs::read_dir(&folder)?.count(), 0);
    Ok(())
}

e2e!(a_hangup_saves_the_recording_and_ends_the_command_except_under_nohup);
fn a_hangup_saves_the_recording_and_ends_the_command_except_under_nohup() -> Result<()> {
    needs_root()?;
    for (wrapper, status) in [("env", 0), ("nohup", 7)] {
        let folder = temp_dir()?;
        let mut command = std::process::Command::new(needs_program(wrapper)?);
        command.arg(rperf_path()).args("lock record --kernel -- sh -c".split(' '));
        let mut running =
            command.arg("echo pid $$; read go; exit 7").current_dir(&folder).start()?;
        let process = running.wait_for("pid ")?.replace("pid ", "/proc/");
        running.signal(libc::SIGHUP)?;
        match wrapper {
            "nohup" => running.send("go\n")?,
            _ => wait_until("rperf's exit", || Ok(running.status()?.is_some()))?,
        }
        running.finish()?.exited_with(status)?;
        assert!(!fs::exists(process)?);
        rperf("report rperf-lock.json").current_dir(&folder).succeed()?;
    }
    Ok(())
}

fn still_exists(command: libc::c_int, id: u32) -> bool {
    let request = [id, 0, 0];
    // SAFETY: the command reads the three words that it is given, and returns a new descriptor.
    unsafe {
        let fd = libc::syscall(libc::SYS_bpf, command, request.as_ptr(), size_of_val(&request));
        fd >= 0 && libc::close(fd as i32) == 0
    }
}

e2e!(nothing_is_left_in_the_kernel_after_kill_9);
fn nothing_is_left_in_the_kernel_after_kill_9() -> Result<()> {
    const BY_ID: [(&str, libc::c_int); 2] = [("prog_id:", 13), ("map_id:", 14)];
    let target = held("pipe_wait", "1 1")?;
    let watching = attached(&format!("-p {}", target.pid()))?;
    let mut objects = Vec::new();
    for descriptor in fs::read_dir(format!("/proc/{}/fdinfo", watching.pid()))? {
        for line in fs::read_to_string(descriptor?.path()).unwrap_or_default().lines() {
            objects.extend(BY_ID.iter().filter_map(|(key, command)| {
                Some((*command, line.strip_prefix(key)?.trim().parse().ok()?))
            }));
        }
    }
    assert!(objects.len() > 10 && objects.iter().all(|(command, id)| still_exists(*command, *id)));
    watching.signal(libc::SIGKILL)?;
    wait_until("the programs and maps to go", || {
        Ok(!objects.iter().any(|(command, id)| still_exists(*command, *id)))
    })
}

e2e!(without_privileges_one_sentence_says_so);
fn without_privileges_one_sentence_says_so() -> Result<()> {
    let folder = temp_dir()?;
    let run = rperf_as_nobody(folder.path(), "lock -- touch ran")?
        .current_dir(folder.path())
        .run()?
        .exited_with(1)?;
    assert!(run.stderr.lines().count() == 1 && run.stderr.contains("sudo"), "{run}");
    assert!(!folder.path().join("ran").exists());
    let doctor = rperf_as_nobody(folder.path(), "doctor")?.succeed()?.stdout;
    assert!(
        doctor.lines().any(|line| line.starts_with("privileges") && line.contains(" no ")),
        "{doctor}"
    );
    Ok(())
}

e2e!(the_doctor_knows_this_kernel, HOST | LINUX_6_1 | ARM64_PMU);
fn the_doctor_knows_this_kernel() -> Result<()> {
    needs_root()?;
    let checks = rperf("doctor --format json").succeed()?.json()?;
    let has = |name: &str| {
        rows(&checks, "checks")
            .iter()
            .find(|check| check["name"] == name)
            .map(|check| check["available"] == true)
    };
    assert_eq!(
        [has("privileges"), has("BTF"), has("lock tracepoints"), has("futex tracepoints")],
        [Some(true); 4]
    );
    assert_eq!(has("release tracepoint"), Some(has_release_tracepoint()?));
    if in_guest() {
        assert_eq!(has("PMU"), Some(Places::here() == ARM64_PMU));
    }
    if Places::here() == LINUX_6_1 {
        assert_eq!([has("fentry"), has("kernel variables"), has("watchpoints")], [Some(true); 3]);
    }
    Ok(())
}

e2e!(a_kernel_without_the_tracepoints_gets_one_sentence);
fn a_kernel_without_the_tracepoints_gets_one_sentence() -> Result<()> {
    const TYPES: &str = "/sys/kernel/btf/vmlinux";
    needs_root()?;
    let (folder, mut types) = (temp_dir()?, fs::read(TYPES)?);
    let name = b"btf_trace_contention_begin\0";
    let at = types.windows(name.len()).position(|bytes| bytes == name).context("no tracepoint")?;
    types[at] = b'x';
    fs::write(folder.path().join("older"), types)?;
    let mut command = std::process::Command::new(needs_program("unshare")?);
    let script = format!("mount --bind older {TYPES} && exec \"$0\" lock -- true");
    command.args(["-m", "sh", "-c", &script]).arg(rperf_path()).current_dir(&folder);
    let run = command.run()?.exited_with(1)?;
    assert!(run.stderr.lines().count() == 1 && run.stderr.contains("Linux 5.19"), "{run}");
    Ok(())
}
