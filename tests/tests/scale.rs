//! `rperf scale`.

use std::fs;
use std::process::Command;

use rperf_tests::*;

/// Runs a shell script on one CPU and on two.
fn scale(flags: &str, script: &str) -> Result<Command> {
    needs_cpus(2)?;
    let mut command = rperf(&format!("scale --no-why --cpus 1,2 {flags} -- sh -c"));
    command.arg(script);
    Ok(command)
}

fn figure(report: &Value, point: usize, field: &str) -> f64 {
    let figure = report["points"][point][field].as_f64();
    figure.unwrap_or_else(|| panic!("no {field} in {report:#}"))
}

e2e!(each_run_gets_its_cpus_its_count_and_its_preparation);
fn each_run_gets_its_cpus_its_count_and_its_preparation() -> Result<()> {
    needs_cpus(2)?;
    let folder = temp_dir()?;
    fs::write(folder.path().join("input"), "text\n")?;
    let inner = "echo run {n} $RPERF_CPUS $(nproc) $(cat) >> log; echo noise; echo noise >&2";
    let outer = "exec \"$0\" scale --no-why --cpus 1,2 -r 4 -w 2 --format json \
        --prepare 'echo prepare {n} >> log' -- sh -c \"$1\" < input";
    let mut command = Command::new("sh");
    let run =
        command.args(["-c", outer]).arg(rperf_path()).arg(inner).current_dir(&folder).succeed()?;
    assert!(
        run.stderr.lines().next().is_some_and(|it| it.contains(" 10 times, on 1, 2 CPUs")),
        "{run}"
    );
    assert!(!run.stderr.contains("\nnoise"), "{run}");
    assert_eq!([0, 1].map(|point| figure(&run.json().unwrap(), point, "runs")), [4.0; 2]);

    let log = fs::read_to_string(folder.path().join("log"))?;
    let count_of = |pair: &[&str]| {
        let count = pair[0].trim_start_matches("prepare ").to_owned();
        assert_eq!(pair[1], format!("run {count} {count} {count} text"), "{log}");
        count
    };
    let order: String = log.lines().collect::<Vec<_>>().chunks(2).map(count_of).collect();
    assert_eq!(order, "2212212112");
    Ok(())
}

e2e!(the_speedup_is_that_of_the_times_and_a_gate_judges_it);
fn the_speedup_is_that_of_the_times_and_a_gate_judges_it() -> Result<()> {
    let folder = temp_dir()?;
    // A sleep takes the same time on a busy machine.
    for (script, speedups, code, file) in
        [("sleep 0.4", 0.8..1.25, 3, "before"), ("sleep 0.$((4 / {n}))", 1.6..2.4, 0, "after")]
    {
        let flags = format!("-r 1 -w 0 --format json -o {file} --fail-if efficiency<75%");
        let run = scale(&flags, script)?.current_dir(&folder).run()?.exited_with(code)?;
        assert_eq!(run.stderr.contains("2 CPUs, efficiency is"), code == 3, "{run}");
        let report: Value = serde_json::from_slice(&fs::read(folder.path().join(file))?)?;
        assert!(speedups.contains(&figure(&report, 1, "speedup")), "{report:#}");
        assert!(figure(&report, 0, "elapsed_ns") > 4e8 && figure(&report, 0, "cpu_ns") < 1e8);
        assert_eq!(report["forecast"], Value::Null);
    }
    let diff = rperf("diff before after --format json").current_dir(&folder).succeed()?.json()?;
    assert_eq!([&diff["entries"][1]["name"], &diff["entries"][1]["change"]], ["2 CPUs", "better"]);
    Ok(())
}

e2e!(a_metric_takes_the_place_of_time);
fn a_metric_takes_the_place_of_time() -> Result<()> {
    let script = "echo ops:7; echo ops:$(({n} + 1)),000 >&2";
    let report = scale(r"-r 2 --format json --metric ^ops:(.*)$", script)?.succeed()?.json()?;
    let figures = ["throughput", "speedup", "efficiency_percent", "error_percent"];
    assert_eq!(figures.map(|field| figure(&report, 1, field)), [3000.0, 1.5, 75.0, 0.0]);
    let run = scale("--metric qps", script)?.run()?.exited_with(1)?;
    assert!(
        run.stderr.contains("finds no number") && run.stderr.contains("\n  ops:3,000"),
        "{run}"
    );
    Ok(())
}

e2e!(a_metric_may_change_its_prefix_and_not_its_unit);
fn a_metric_may_change_its_prefix_and_not_its_unit() -> Result<()> {
    let run = |second: &str| {
        let script = format!("[ {{n}} = 1 ] && echo rate:950 MB/s || echo rate:{second}");
        scale("-r 1 -w 0 --format json --metric rate:(.*)", &script)?.run()
    };
    for second in ["1.9 GB/s", "1 900 MB/s", "1.900,0 MB/s", ".0019 TB/s"] {
        let report = run(second)?.succeeded()?.json()?;
        assert!((figure(&report, 1, "speedup") - 2.0).abs() < 1e-9, "{second}: {report:#}");
        assert_eq!(report["throughput_unit"], "B/s");
    }
    assert!(run("1.9 Gb/s")?.exited_with(1)?.stderr.contains("one unit"));
    Ok(())
}

/// A shell script in which `scale` makes one quick run on each count.
fn in_shell(script: &str) -> Result<Finished> {
    needs_cpus(2)?;
    let folder = temp_dir()?;
    let function = r#"scale() { "$0" scale --no-why --cpus 1,2 -r1 -w0 --format json "$@"; }"#;
    let mut shell = Command::new("sh");
    shell.arg("-ec").arg(format!("{function}; {script}")).arg(rperf_path());
    shell.current_dir(&folder).run()
}

e2e!(a_loop_around_it_keeps_its_input);
fn a_loop_around_it_keeps_its_input() -> Result<()> {
    let each = "for _ in 1 2 3; do read name; echo $name; scale -- $command >/dev/null; done";
    for script in [format!("command=cat; {each} <list"), format!("command=true; cat list | {each}")]
    {
        let run = in_shell(&format!("seq 3 >list; {script}"))?.succeeded()?;
        assert_eq!(run.stdout, "1\n2\n3\n", "{run}");
    }
    Ok(())
}

e2e!(each_run_gets_all_of_a_piped_input);
fn each_run_gets_all_of_a_piped_input() -> Result<()> {
    let late = "(sleep 0.3; head -c 300000 /dev/zero)";
    let report = in_shell(&format!("{late} | scale --metric .+ -- wc -c"))?.succeeded()?.json()?;
    assert_eq!([0, 1].map(|point| figure(&report, point, "throughput")), [300_000.0; 2]);
    // The run that waited for the pipe is made again, and so does not count.
    let run = in_shell("seq 3 | scale -- sh -c 'wc -l >>log' >/dev/null; cat log")?.succeeded()?;
    assert_eq!(run.stdout, "3\n3\n3\n");
    Ok(())
}

e2e!(a_flood_of_output_fills_no_file);
fn a_flood_of_output_fills_no_file() -> Result<()> {
    let flood = "yes | head -c 40000000 >&2; echo last words >&2; exit 9";
    let run = in_shell(&format!("ulimit -f 1000; scale -- sh -c '{flood}'"))?.exited_with(9)?;
    assert!(run.stderr.ends_with("\n  last words\n"), "{run}");
    Ok(())
}

e2e!(only_arguments_that_name_files_are_saved_unless_asked);
fn only_arguments_that_name_files_are_saved_unless_asked() -> Result<()> {
    let command = "-- true --password=hunter2 data";
    let run = in_shell(&format!("touch data; scale {command}"))?.succeeded()?;
    assert_eq!(run.json()?["target"], "true data");
    assert!(!(run.stdout + &run.stderr).contains("hunter2"));
    let whole = in_shell(&format!("scale --save-arguments {command}"))?.succeeded()?.json()?;
    assert_eq!(whole["target"], "true --password=hunter2 data");
    Ok(())
}

e2e!(a_command_that_widens_its_affinity_is_not_timed);
fn a_command_that_widens_its_affinity_is_not_timed() -> Result<()> {
    let run = in_shell("scale -- taskset -c 0-1023 sleep 0.5")?.exited_with(1)?;
    assert!(run.stderr.contains("on 1 CPU widened its affinity") && run.stdout.is_empty(), "{run}");
    Ok(())
}

e2e!(a_command_that_leaves_a_daemon_passes_no_gate);
fn a_command_that_leaves_a_daemon_passes_no_gate() -> Result<()> {
    let run = scale("-r 1 -w 0 --fail-if elapsed>1h", "sleep 5 &")?.run()?.exited_with(1)?;
    assert!(run.stderr.contains("outlived the command"), "{run}");
    Ok(())
}

e2e!(runs_beside_a_busy_process_pass_no_gate);
fn runs_beside_a_busy_process_pass_no_gate() -> Result<()> {
    let spin = "while :; do :; done";
    let neighbours = format!("for _ in $(seq $((3 * $(nproc)))); do ({spin}) & done");
    let work = "i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done";
    let script = format!("{neighbours}; scale --fail-if 'elapsed > 1h' -- sh -c '{work}'");
    let run = in_shell(&script)?.exited_with(1)?;
    assert!(run.stderr.contains("cannot be judged: other processes"), "{run}");
    Ok(())
}

e2e!(four_counts_give_a_forecast, LINUX_6_12);
fn four_counts_give_a_forecast() -> Result<()> {
    needs_cpus(4)?;
    // The law itself, with a contention of 0.1 and a coherency of 0.01.
    let script = "echo $((100000000 * {n} / (100 + 10 * ({n} - 1) + {n} * ({n} - 1))))";
    let mut command =
        rperf("scale --no-why --cpus 1-4 -r 1 -w 0 --metric .+ --format json -- sh -c");
    let report = command.arg(script).succeed()?.json()?;
    let likely = report["forecast"]["likely"].as_f64().context("no forecast")?;
    assert!(report["forecast"]["cpus"] == 8 && (likely - 8.0 / 2.26).abs() < 0.01, "{report:#}");
    Ok(())
}

e2e!(a_failing_run_stops_it_with_the_commands_own_words);
fn a_failing_run_stops_it_with_the_commands_own_words() -> Result<()> {
    let run = scale("", "[ {n} = 2 ] || { echo no room >&2; exit 9; }")?.run()?.exited_with(9)?;
    assert!(run.stderr.contains("on 1 CPU failed with status 9") && run.stdout.is_empty(), "{run}");
    assert!(run.stderr.ends_with("\n  no room\n"), "{run}");
    scale("--prepare false", "true")?.run()?.exited_with(1)?;
    rperf("scale -- no-such-command").run()?.exited_with(127)?;
    for flags in ["--cpus 0,1", "--cpus 60000", "--metric (", "--fail-if wait_max>1s", "--runs 0"] {
        rperf(&format!("scale {flags} -- true")).run()?.exited_with(2)?;
    }
    Ok(())
}

e2e!(an_interrupt_reports_the_points_so_far_and_passes_no_gate);
fn an_interrupt_reports_the_points_so_far_and_passes_no_gate() -> Result<()> {
    let folder = temp_dir()?;
    let flags = "-w 0 --format json --fail-if elapsed>1h";
    let running = scale(flags, "[ {n} = 1 ] || { touch second; exec sleep 60; }")?
        .current_dir(&folder)
        .start()?;
    wait_until("the second run", || Ok(folder.path().join("second").exists()))?;
    running.signal(libc::SIGINT)?;
    let run = running.finish()?.exited_with(1)?;
    let report = run.json()?;
    assert_eq!((figure(&report, 0, "runs"), &report["unmeasured_cpus"]), (1.0, &json!([2])));
    assert!(run.stderr.contains("cannot be judged"), "{run}");
    Ok(())
}

/// The report on a mode of the workload `scaling`, with a traced run on each count.
fn traced(mode: &str) -> Result<Value> {
    needs_root()?;
    needs_cpus(2)?;
    let mut command = rperf("scale --cpus 1,2 -w 0 --format json --");
    command.arg(workload("scaling")?).arg(mode).succeed()?.json()
}

e2e!(the_parts_of_the_gap_add_up_to_it);
fn the_parts_of_the_gap_add_up_to_it() -> Result<()> {
    let report = traced("serial")?;
    let [one, two] = [0, 1].map(|index| &report["points"][index]);
    assert_eq!([&one["why"]["cores"], &two["why"]["cores"]], [1, 2]);
    let parts = two["gap"].as_array().context("no gap")?;
    let sum: f64 = parts.iter().filter_map(|part| part["speedup"].as_f64()).sum();
    assert!((sum + figure(&report, 1, "speedup") - 2.0).abs() < 1e-6, "{two:#}");
    Ok(())
}

e2e!(streaming_code_that_grows_points_to_memory_as_an_inference);
fn streaming_code_that_grows_points_to_memory_as_an_inference() -> Result<()> {
    let report = traced("stream")?;
    let first = &report["inflated"][0];
    assert_eq!([&first["function"], &first["explanation"]], ["stream", "memory"], "{first:#}");
    assert!((0..2).all(|point| figure(&report, point, "memory_gb_per_s") > 0.0));
    let mut reopened = rperf("report -").start()?;
    reopened.send(&report.to_string())?;
    let table = reopened.finish()?.succeeded()?.stdout;
    assert!(table.contains("This is an inference") && table.contains("GB/s"), "{table}");
    Ok(())
}

e2e!(without_root_it_gives_the_curve_and_says_what_is_missing);
fn without_root_it_gives_the_curve_and_says_what_is_missing() -> Result<()> {
    needs_cpus(2)?;
    let folder = temp_dir()?;
    let run =
        rperf_as_nobody(folder.path(), "scale --cpus 1,2 -r 1 --format json -- true")?.succeed()?;
    assert!(run.stderr.contains("sudo") && run.stderr.contains("its causes"), "{run}");
    let report = run.json()?;
    assert!(figure(&report, 1, "speedup") > 0.0 && report["points"][1]["why"].is_null());
    Ok(())
}
