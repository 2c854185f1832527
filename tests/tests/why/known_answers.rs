//! Programs whose cause is known by construction.

use std::path::Path;
use std::process::Command;

use rperf_tests::*;

use super::{assert_first, checked, milliseconds, number, summary, why};

/// The workload reads its CPU time before it exits, and counts that of rperf's fork.
const EXEC_AND_EXIT_NS: f64 = 1e7;

fn of_mode(mode: &str) -> Result<Value> {
    let run = why("--format json", mode)?.succeed()?;
    let report = checked(run.json()?);
    // Work is what the causes leave, so only the kernel's own figure can show a wrong budget.
    let own = run.stderr.lines().find_map(|line| line.strip_prefix("cpu_ns "));
    let kernels: f64 = own.context("no CPU time")?.parse()?;
    let on_cpu = |cause: &Value| {
        ["spinning", "in_kernel", "cache_lines"].map(|it| number(&cause["parts_ns"][it]))
    };
    let causes = report["causes"].as_array().context("no causes")?;
    let ours = number(&report["budget_ns"]["work"]) + causes.iter().flat_map(on_cpu).sum::<f64>();
    let is_near = (ours - kernels).abs() < (0.03 * kernels).max(EXEC_AND_EXIT_NS);
    assert!(is_near || in_guest(), "{mode}: {ours} against {kernels}");
    Ok(report)
}

fn of_case(name: &str) -> Result<Value> {
    needs_root()?;
    needs_cpus(2)?;
    let case = Workload::new(&format!("cases/{name}"))?.flags("-Wno-error").build()?;
    Ok(checked(rperf("why --format json --").arg(case).succeed()?.json()?))
}

e2e!(a_mutex_is_blamed_on_the_code_that_holds_it, HOST | LINUX_6_1 | LINUX_6_12 | ARM64);
fn a_mutex_is_blamed_on_the_code_that_holds_it() -> Result<()> {
    assert_first(&of_mode("mutex")?, "lock", "ledger_mutex", "write_ledger");
    Ok(())
}

e2e!(a_lock_is_found_whatever_it_is_built_from);
fn a_lock_is_found_whatever_it_is_built_from() -> Result<()> {
    for (mode, name) in [("tickets", "tickets"), ("yielding", ""), ("lender", "lender")] {
        assert_first(&of_mode(mode)?, "lock", name, "write_ledger");
    }
    assert_first(&of_case("spin_lock")?, "lock", "journal.busy", "render_entry");
    assert_first(&of_case("file_lock")?, "lock", "index-", "rebuild_index");
    assert_first(&of_case("connection_pool")?, "lock", "connections", "run_query");
    assert_first(&of_case("tz_lock")?, "lock", "", "stamp_line");
    Ok(())
}

e2e!(serial_code_a_producer_and_uneven_work_are_told_apart);
fn serial_code_a_producer_and_uneven_work_are_told_apart() -> Result<()> {
    for (report, kind, function) in [
        (of_mode("serial")?, "serial", "read_config"),
        (of_mode("uneven")?, "imbalance", "render_tile"),
        (of_mode("pipe")?, "producer", "decode_frame"),
        (of_case("serial_load")?, "serial", "load_input"),
        (of_case("omp_imbalance")?, "imbalance", "solve_row"),
        (of_case("pipeline")?, "producer", "parse_record"),
    ] {
        assert_first(&report, kind, function, function);
    }
    Ok(())
}

e2e!(waits_for_the_disk_are_followed_to_their_root);
fn waits_for_the_disk_are_followed_to_their_root() -> Result<()> {
    let is_in_memory = |folder: &Path| {
        let kind = std::process::Command::new("stat").args(["-f", "-c%T"]).arg(folder).succeed()?;
        anyhow::Ok(kind.stdout.trim() == "tmpfs")
    };
    needs(!is_in_memory(&target())? && !is_in_memory(Path::new("/tmp"))?, "folders on a disk")?;
    let on_disk = why("--format json", "disk")?.current_dir(target()).succeed()?.json()?;
    assert_first(&checked(on_disk), "io", "the disk", "save_block");
    let report = of_case("sync_under_lock")?;
    assert_first(&report, "lock", "wal.guard", "flush_log");
    let culprits = report["causes"][0]["culprits"].as_array().context("no culprits")?;
    assert!(culprits.iter().any(|it| it["waits_for"] == "the disk"), "{}", summary(&report));
    assert!(!culprits[0]["stack"].to_string().contains("bpf_"), "{}", summary(&report));
    Ok(())
}

e2e!(busy_cores_are_not_taken_for_useful_ones);
fn busy_cores_are_not_taken_for_useful_ones() -> Result<()> {
    assert_first(&of_mode("poll")?, "spin", "finished", "");
    assert_first(&of_mode("mprotect")?, "kernel", "TLB", "seal_page");
    assert_first(&of_mode("one-counter")?, "true-sharing", "hits", "");
    assert_first(&of_mode("counters")?, "false-sharing", "hits", "");
    Ok(())
}

e2e!(faults_are_a_loss_only_where_memory_is_given_back);
fn faults_are_a_loss_only_where_memory_is_given_back() -> Result<()> {
    assert_first(&of_mode("buffers")?, "kernel", "faulting", "paint_buffer");
    let growing = of_mode("growing")?;
    assert!(number(&growing["budget_ns"]["kernel"]) < 5e7, "{}", summary(&growing));
    Ok(())
}

e2e!(a_thread_that_execs_is_counted_once);
fn a_thread_that_execs_is_counted_once() -> Result<()> {
    let report = of_mode("exec")?;
    let times = |it: &Value| ["running_ns", "ready_ns", "asleep_ns"].map(|part| number(&it[part]));
    let threads = report["threads"].as_array().context("no threads")?;
    let lived: f64 = threads.iter().flat_map(times).sum();
    assert!(lived < 1.3 * number(&report["duration_ns"]), "{threads:#?}");
    Ok(())
}

e2e!(timers_affinity_and_a_lack_of_threads_are_named);
fn timers_affinity_and_a_lack_of_threads_are_named() -> Result<()> {
    assert_first(&of_mode("sleep")?, "sleep", "back_off", "back_off");
    assert_first(&of_mode("pinned")?, "affinity", "", "");
    assert_first(&of_mode("alone")?, "too-few-threads", "", "render_tile");
    Ok(())
}

e2e!(programs_that_scale_have_nothing_to_fix);
fn programs_that_scale_have_nothing_to_fix() -> Result<()> {
    for report in [of_mode("independent")?, of_case("crowded")?] {
        assert_eq!(report["outcome"], "busy", "{}", summary(&report));
    }
    Ok(())
}

e2e!(a_server_without_load_is_told_so, HOST | LINUX_6_12);
fn a_server_without_load_is_told_so() -> Result<()> {
    let report = of_mode("server")?;
    assert_eq!(report["causes"][0]["kind"], "no-demand", "{}", summary(&report));
    assert!(report["verdict"].to_string().contains("too little load"), "{}", summary(&report));
    Ok(())
}

e2e!(causes_that_are_minor_alone_add_up_and_trip_a_gate);
fn causes_that_are_minor_alone_add_up_and_trip_a_gate() -> Result<()> {
    needs_root()?;
    needs_cpus(2)?;
    let case = Workload::new("cases/many_small_locks")?.flags("-Wno-error").build()?;
    let run = rperf("why --format json --fail-if lost_cores>0.3 --").arg(case).run()?;
    assert_first(&run.exited_with(3)?.json()?, "lock", "many locks", "stage_");
    Ok(())
}

e2e!(a_deadlock_is_the_first_cause_and_has_no_gain);
fn a_deadlock_is_the_first_cause_and_has_no_gain() -> Result<()> {
    let report = of_case("deadlock")?;
    assert_first(&report, "deadlock", "a and b", "");
    assert!(report["causes"][0]["gain"].is_null(), "{}", summary(&report));
    Ok(())
}

e2e!(a_cgroups_quota_is_named, HOST | LINUX_6_1);
fn a_cgroups_quota_is_named() -> Result<()> {
    needs_cpus(2)?;
    let group = Cgroup::with_quota(40)?;
    let mut command = rperf("why --format json --");
    command.args(group.running(workload("causes")?)).args(["independent", milliseconds()]);
    assert_first(&checked(command.succeed()?.json()?), "quota", "40% of a CPU", "");
    Ok(())
}

e2e!(each_cause_is_in_its_own_phase);
fn each_cause_is_in_its_own_phase() -> Result<()> {
    let report = of_mode("phases")?;
    let slices = report["timeline"].as_array().context("no timeline")?;
    for (third, kind) in
        slices.chunks(slices.len().div_ceil(3)).zip(["serial", "lock", "false-sharing"])
    {
        let within: f64 = third.iter().map(|slice| number(&slice["budget_ns"][kind])).sum();
        assert!(within > 0.6 * number(&report["budget_ns"][kind]), "{kind}: {}", summary(&report));
    }
    Ok(())
}

e2e!(a_run_of_a_millisecond_has_no_cause_and_passes_no_gate);
fn a_run_of_a_millisecond_has_no_cause_and_passes_no_gate() -> Result<()> {
    needs_root()?;
    let report =
        rperf("why --format json --fail-if kind=lock -- true").run()?.exited_with(1)?.json()?;
    // A busy machine may stretch it beyond that.
    needs(number(&report["instants"]) < 10.0, "a run of under ten instants")?;
    assert_eq!(report["outcome"], "unknown", "{}", summary(&report));
    Ok(())
}

e2e!(sleeps_on_a_kernel_lock_have_rows_without_its_probes);
fn sleeps_on_a_kernel_lock_have_rows_without_its_probes() -> Result<()> {
    needs_root()?;
    needs_cpus(2)?;
    let report = rperf("why --format json --").arg(workload("many_mappers")?).succeed()?.json()?;
    let lock = &report["lock"]["locks"][0];
    assert!(lock["scope"] == "kernel" && lock["type"] == "rwsem", "{lock:#}");
    assert!(lock["waiters"][0]["stack"].to_string().contains("remap"), "{lock:#}");
    Ok(())
}

e2e!(the_last_holder_of_an_unfair_lock_is_no_serial_code_though_a_neighbour_hid_the_waits);
fn the_last_holder_of_an_unfair_lock_is_no_serial_code_though_a_neighbour_hid_the_waits()
-> Result<()> {
    needs_root()?;
    needs_cpus(2)?;
    let program = workload("unfair_lock")?;
    let neighbour = Command::new(&program).start()?;
    let mut why = rperf("why --format json --");
    let report = why.arg(&program).arg(neighbour.pid().to_string()).succeed()?.json()?;
    let mut own = report["causes"].as_array().into_iter().flatten();
    let first = own.find(|it| it["kind"] != "other-processes").context("no cause")?;
    assert!(first["kind"] == "lock" && first["name"] == "ledger_lock", "{}", summary(&report));
    Ok(())
}
