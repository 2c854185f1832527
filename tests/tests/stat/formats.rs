//! What scripts read: perf's formats, exit codes and the list of events.

use super::*;

/// Each line with its numbers blanked, so that only the fields and their order remain.
fn shape(output: &str) -> Vec<String> {
    let blank = |line: &str| {
        let line = line.replace("K/sec", "/sec").replace("M/sec", "/sec").replace("(null)", "");
        // Later perfs put the metric's value in quotes.
        let line: String = line.chars().filter(|c| *c != '"').collect();
        let mut characters: Vec<_> =
            line.trim().chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
        characters.dedup_by(|a, b| a == b && *a == '0');
        characters.into_iter().collect()
    };
    output.lines().map(blank).collect()
}

e2e!(scripts_get_the_fields_of_real_perf);
fn scripts_get_the_fields_of_real_perf() -> Result<()> {
    needs_root()?;
    let perf = needs_program("perf")?;
    let process = parked(0, 0)?;
    let per_thread = format!("-e cs --per-thread -p {}", process.pid());
    let cases = [
        "-e task-clock,page-faults,cs:u,node-prefetch-misses",
        "-e task-clock,faults -r 2",
        "-e task-clock,faults -I 5000",
        "-e cpu-clock -a -A",
        "-e cpu-clock -a -A -I 5000",
        "-e cpu-clock,cs -a --per-core",
        "-e cpu-clock,cs -a --per-socket",
        "-e cpu-clock,cs -a --per-node",
        &per_thread,
    ];
    for flags in cases {
        for format in ["-x,", "-j"] {
            let arguments = format!("stat {format} {flags} -- true");
            let theirs = Command::new(&perf).args(arguments.split(' ')).succeed()?;
            let ours = rperf(&arguments).succeed()?;
            assert_eq!(shape(&ours.stderr), shape(&theirs.stderr), "{arguments}");
        }
    }
    Ok(())
}

e2e!(a_file_starts_as_perfs_does_and_leaves_the_streams_to_the_command);
fn a_file_starts_as_perfs_does_and_leaves_the_streams_to_the_command() -> Result<()> {
    needs_root()?;
    let folder = temp_dir()?;
    let run = rperf("stat -x; -e cs -o counts echo -x hello").current_dir(&folder).succeed()?;
    assert_eq!((run.stdout.as_str(), run.stderr.as_str()), ("-x hello\n", ""));
    let text = std::fs::read_to_string(folder.path().join("counts"))?;
    let [comment, "", counts] = text.lines().collect::<Vec<_>>()[..] else { bail!("{text}") };
    assert!(comment.starts_with("# started on ") && counts.contains(";;cs;"), "{text}");
    Ok(())
}

e2e!(a_failing_command_gets_its_report_and_its_status);
fn a_failing_command_gets_its_report_and_its_status() -> Result<()> {
    needs_root()?;
    for (script, code) in [("exit 7", 7), ("kill -9 $$", 137)] {
        let run = rperf("stat -r 2 -- sh -c").arg(script).run()?.exited_with(code)?;
        assert!(
            run.stderr.contains("(2 runs)") && run.stderr.contains("failed in 2 runs"),
            "{run}"
        );
    }
    let missing = rperf("stat -r 50 -- /no/such/program").run()?.exited_with(127)?;
    assert!(
        missing.stderr.contains("cannot run") && missing.stderr.lines().count() == 1,
        "{missing}"
    );
    Ok(())
}

e2e!(a_signal_ends_the_count_with_a_report);
fn a_signal_ends_the_count_with_a_report() -> Result<()> {
    needs_root()?;
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let rperf = counting("stat -a --format json")?;
        rperf.signal(signal)?;
        assert!(value(&rperf.finish()?.succeeded()?.stderr_report()?, "cpu-clock") > 0.0);
    }
    Ok(())
}

e2e!(bad_usage_is_refused_before_the_command_runs);
fn bad_usage_is_refused_before_the_command_runs() -> Result<()> {
    for (flags, cure) in [
        ("-e cylces", "did you mean `cycles`?"),
        ("-e {cs", "closing `}`"),
        ("-A", "add -a or -C"),
        ("--per-thread", "use -p, -t or -a"),
        ("-a --per-core --per-node", "cannot be used with"),
        ("-r 0", "from 1 to"),
        ("-r 2 -I 100", "cannot be used with"),
        ("-I 0", "at least a millisecond"),
        ("-x, --format json", "cannot be used with"),
        ("--topdown", "--topdown"),
        ("-M ipc", "-M"),
    ] {
        let run = rperf(&format!("stat {flags} -- echo ran")).run()?.exited_with(2)?;
        assert!(run.stderr.contains(cure) && run.stdout.is_empty(), "{run}");
    }
    Ok(())
}

e2e!(what_is_listed_can_be_counted, HOST | ARM64_PMU);
fn what_is_listed_can_be_counted() -> Result<()> {
    needs_root()?;
    let listed = rperf("list --format json hw cache SW sched:sched_sw*h").succeed()?.json()?;
    let names: Vec<_> =
        events(&listed).iter().map(|event| event["name"].as_str().unwrap()).collect();
    assert!(names.contains(&"task-clock") && names.contains(&"sched:sched_switch"), "{names:?}");
    assert!(names.contains(&"cycles") || Places::here() != ARM64_PMU, "{names:?}");
    let report = count(&format!("-e {}", names.join(",")), "pages 0")?;
    assert!(events(&report).iter().all(|event| event["supported"] == true), "{report}");
    Ok(())
}
