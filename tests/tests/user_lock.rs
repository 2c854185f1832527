//! `rperf lock` on an application's own locks, built without frame pointers.

mod cores;
mod holdings;
mod identity;
mod libraries;
mod misleading;
mod turns;

use std::path::Path;
use std::process::Command;

use rperf_tests::*;

use crate::lock::{attached, held, named, number, report_of, rows, sum, total};

const LANGUAGES: [(&str, &str); 3] = [
    ("holders", "registry.guard"),
    ("holders_in_cpp", "registry.guard"),
    ("holders_in_rust", "CACHE"),
];

fn is_in(site: &Value, function: &str) -> bool {
    site["function"].as_str().is_some_and(|name| name.ends_with(function))
}

fn blamed(lock: &Value, function: &str) -> f64 {
    sum(rows(lock, "holders"), |holder| if is_in(holder, function) { total(holder) } else { 0 })
        as f64
}

/// Runs a `holders` workload, and checks what is true of its lock in every mode.
fn two_holders(program: &Path, mode: &str) -> Result<Value> {
    let report = report_of("--user", program, mode)?;
    let [lock] = rows(&report, "locks") else { bail!("{mode}: not one lock in {report:#}") };
    assert!(is_in(&lock["holders"][0], "hold_long"), "{mode}: {lock:#}");
    // Emulation stretches both holds by the same milliseconds.
    let ratio = blamed(lock, "hold_long") / blamed(lock, "hold_short");
    assert!(
        if in_guest() { ratio > 1.0 } else { (ratio / 3.0 - 1.0).abs() < 0.2 },
        "{mode}: the ratio is {ratio}"
    );
    assert_eq!(
        (&lock["scope"], &report["unclassified"], &report["deadlocks"]),
        (&json!("user"), &json!([]), &json!([]))
    );
    assert!(
        sum(rows(&report, "idle"), total)
            + sum(rows(&report, "idle"), |row| number(&row["open"]["wait_ns"]))
            > total(lock)
    );
    Ok(lock.clone())
}

e2e!(the_longer_holder_is_blamed_in_proportion_in_each_language);
fn the_longer_holder_is_blamed_in_proportion_in_each_language() -> Result<()> {
    for (program, name) in LANGUAGES {
        let lock = two_holders(&workload(program)?, "plain")?;
        assert_eq!((&lock["name"], &lock["type"]), (&json!(name), &json!("mutex")));
        let line = format!(":{}", line_of(program, "long takes")?);
        let waiter = rows(&lock, "waiters")
            .iter()
            .find(|waiter| is_in(waiter, "hold_long"))
            .context("no waiter")?;
        assert!(
            waiter["source"]
                .as_str()
                .is_some_and(|source| source.starts_with(program) && source.ends_with(&line)),
            "{waiter:#}"
        );
        // The unlock is the function's last act, so the compiler has made it a jump.
        let released = format!(":{}", line_of(program, "long releases")?);
        let source = lock["holders"][0]["source"].as_str();
        assert!(source.is_some_and(|source| source.ends_with(&released)), "{lock:#}");
    }
    Ok(())
}

e2e!(user_locks_work_on_each_kernel, LINUX_6_1 | LINUX_6_12 | LINUX_RT | ARM64);
fn user_locks_work_on_each_kernel() -> Result<()> {
    assert_eq!(two_holders(&workload("holders")?, "plain 4")?["name"], "registry.guard");
    Ok(())
}

e2e!(each_kind_of_glibc_mutex_is_covered);
fn each_kind_of_glibc_mutex_is_covered() -> Result<()> {
    for (mode, kind) in [
        ("recursive", "mutex"),
        ("inheriting", "pi-mutex"),
        ("robust", "mutex"),
        ("heap", "mutex"),
        ("shared", "mutex"),
    ] {
        let lock = two_holders(&workload("holders")?, mode)?;
        let name =
            if matches!(mode, "heap" | "shared") { "under work()" } else { "registry.guard" };
        assert!(lock["type"] == kind && lock["name"] == name, "{mode}: {lock:#}");
        assert_eq!(lock["holders"][0]["estimated"], false, "{mode}: {lock:#}");
    }
    Ok(())
}

e2e!(musl_and_static_linking_are_covered);
fn musl_and_static_linking_are_covered() -> Result<()> {
    assert_eq!(
        two_holders(&Workload::new("holders")?.flags("-static").build()?, "plain")?["name"],
        "registry.guard"
    );
    needs_program("musl-gcc")?;
    for flags in ["-static", ""] {
        let program = Workload::new("holders")?.flags(flags).compiler("musl-gcc").build()?;
        assert_eq!(two_holders(&program, "plain")?["name"], "registry.guard");
    }
    Ok(())
}

e2e!(readers_and_writers_have_a_row_each);
fn readers_and_writers_have_a_row_each() -> Result<()> {
    for (program, name) in
        [("holders", "table"), ("holders_in_cpp", "registry.prices"), ("holders_in_rust", "TABLE")]
    {
        let report = report_of("--user", &workload(program)?, "rwlock")?;
        for (kind, function) in [("rwlock:R", "read_table"), ("rwlock:W", "write_table")] {
            let lock = rows(&report, "locks")
                .iter()
                .find(|lock| lock["type"] == kind)
                .with_context(|| format!("no {kind} in {report:#}"))?;
            assert!(
                lock["name"] == name
                    && rows(lock, "waiters").iter().all(|waiter| is_in(waiter, function)),
                "{lock:#}"
            );
            assert!(is_in(&lock["holders"][0], "write_table"), "{lock:#}");
        }
    }
    Ok(())
}

e2e!(the_c_librarys_own_locks_are_named);
fn the_c_librarys_own_locks_are_named() -> Result<()> {
    for (mode, name, function) in
        [("stdio", "stdio stream", "print"), ("malloc", "malloc arena", "allocate")]
    {
        assert!(is_in(
            &named(&report_of("--user", &workload("holders")?, mode)?, name)?["waiters"][0],
            function
        ));
    }
    Ok(())
}

e2e!(one_long_hold_is_blamed_for_the_whole_queue);
fn one_long_hold_is_blamed_for_the_whole_queue() -> Result<()> {
    let report = report_of("--user", &workload("holders")?, "queue")?;
    let lock = named(&report, "registry.guard")?;
    assert!(
        blamed(lock, "hold_once") > 0.9 * total(lock) as f64 && total(lock) > 8 * 250_000_000,
        "{lock:#}"
    );
    assert_eq!(lock["holders"][0]["contended"], 8);
    Ok(())
}

e2e!(a_timeout_and_an_immediate_return_are_told_from_a_sleep);
fn a_timeout_and_an_immediate_return_are_told_from_a_sleep() -> Result<()> {
    let outcomes = |lock: &Value| {
        ["contended", "timed_out", "returned_at_once"].map(|field| number(&lock[field]))
    };
    assert_eq!(
        outcomes(named(
            &report_of("--user", &workload("holders")?, "timeout 0")?,
            "registry.guard"
        )?),
        [3, 3, 0]
    );
    assert_eq!(
        outcomes(named(&report_of("--user", &workload("futex_storm")?, "2 1 5000")?, "words[0]")?),
        [10_000, 0, 10_000]
    );
    Ok(())
}

e2e!(an_uncontended_program_has_no_user_lock);
fn an_uncontended_program_has_no_user_lock() -> Result<()> {
    for (program, _) in LANGUAGES {
        let report = report_of("--user", &workload(program)?, "alone")?;
        assert_eq!(
            [&report["locks"], &report["unclassified"], &report["blocked"]],
            [&json!([]); 3],
            "{program}"
        );
        assert!(!rows(&report, "idle").is_empty());
    }
    Ok(())
}

fn sorted_locks(deadlock: &Value) -> Vec<&str> {
    let mut locks: Vec<_> = rows(deadlock, "locks").iter().filter_map(Value::as_str).collect();
    locks.sort_unstable();
    locks
}

e2e!(a_deadlocked_pair_is_named);
fn a_deadlocked_pair_is_named() -> Result<()> {
    for (program, name) in LANGUAGES {
        let report = report_of("--user -d 1", &workload(program)?, "deadlock")?;
        let [deadlock] = rows(&report, "deadlocks") else {
            bail!("not one deadlock in {report:#}")
        };
        // Rust's mutex records no owner.
        let is_rust = program.ends_with("rust");
        assert_eq!(sorted_locks(deadlock), if is_rust { [name, "OTHER"] } else { ["other", name] });
        assert_eq!(deadlock["confirmed"], !is_rust);
        assert_eq!(rows(&report, "blocked").len(), 2, "{report:#}");
        assert!(
            rows(&report, "blocked")
                .iter()
                .all(|thread| is_in(thread, "cross") && thread["before_start"] == false)
        );
    }
    Ok(())
}

e2e!(a_deadlock_from_before_the_start_is_found, ALL_KERNELS);
fn a_deadlock_from_before_the_start_is_found() -> Result<()> {
    needs_root()?;
    let stuck = held("holders", "deadlock 2")?;
    let report =
        rperf(&format!("lock --format json -d 300ms -p {}", stuck.pid())).succeed()?.json()?;
    assert_eq!(sorted_locks(&report["deadlocks"][0]), ["other", "registry.guard"], "{report:#}");
    let first = rows(&report, "blocked")
        .iter()
        .find(|thread| thread["comm"] == "first")
        .context("no thread")?;
    assert_eq!(
        (&first["lock"], &first["owner"]["comm"], &first["before_start"]),
        (&json!("other"), &json!("second"), &json!(true))
    );
    Ok(())
}

e2e!(a_stripped_binary_gives_offsets_and_a_hint);
fn a_stripped_binary_gives_offsets_and_a_hint() -> Result<()> {
    let report = report_of("--user", &Workload::new("holders")?.flags("-s").build()?, "queue")?;
    assert!(
        report["locks"][0]["holders"][0]["function"]
            .as_str()
            .is_some_and(|name| name.contains("+0x")),
        "{report:#}"
    );
    assert!(report["warnings"].to_string().contains("no symbols"));
    Ok(())
}

e2e!(the_whole_system_has_user_locks_only_on_request, LINUX_6_12);
fn the_whole_system_has_user_locks_only_on_request() -> Result<()> {
    for (flags, is_seen) in [("", false), ("--user", true)] {
        let watching = attached(&format!("-a --format json {flags}"))?;
        Command::new(workload("holders")?).args(["queue", "0"]).succeed()?;
        assert_eq!(
            named(&watching.finish()?.succeeded()?.json()?, "registry.guard").is_ok(),
            is_seen
        );
    }
    Ok(())
}

e2e!(a_container_resolves_and_its_owners_are_translated);
fn a_container_resolves_and_its_owners_are_translated() -> Result<()> {
    needs_program("unshare")?;
    let folder = temp_dir()?;
    // The program exists only in the container's own mounts.
    let script =
        "mount -t tmpfs none \"$1\" && cp \"$0\" \"$1/shop\" && exec \"$1/shop\" deadlock 0";
    needs_root()?;
    let mut command =
        rperf("lock --user --format json -d 1 -- unshare -m -p -f --kill-child sh -c");
    let report =
        command.arg(script).arg(workload("holders")?).arg(folder.path()).succeed()?.json()?;
    assert_eq!(
        (sorted_locks(&report["deadlocks"][0]), &report["deadlocks"][0]["confirmed"]),
        (vec!["other", "registry.guard"], &json!(true))
    );
    Ok(())
}

e2e!(cpythons_interpreter_lock_is_recognised);
fn cpythons_interpreter_lock_is_recognised() -> Result<()> {
    needs_root()?;
    needs(Path::new("/usr/bin/python3").exists(), "the distribution's python3")?;
    let script = "import threading\nspin = lambda: sum(i for i in range(3_000_000))\nfor _ in range(4): threading.Thread(target=spin).start()";
    let report =
        rperf("lock --user --format json -- /usr/bin/python3 -c").arg(script).succeed()?.json()?;
    assert_eq!(report["locks"][0]["name"], "Python GIL", "{report:#}");
    Ok(())
}

e2e!(a_deadlock_outlives_the_ctrl_c_that_ends_its_command);
fn a_deadlock_outlives_the_ctrl_c_that_ends_its_command() -> Result<()> {
    needs_root()?;
    for mode in ["deadlock", "inheriting-deadlock"] {
        let mut command = rperf("lock --user --format json --");
        let watching =
            command.arg(workload("holders")?).args([mode, "0"]).env("AWAIT_GO", "1").start()?;
        watching.wait_for("ready")?;
        std::thread::sleep(std::time::Duration::from_millis(1500));
        // As a terminal does, with the command sure to be first.
        let children =
            std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", watching.pid()))?;
        Command::new("sh").args(["-c", "kill -INT $0", children.trim()]).succeed()?;
        wait_until("the report", || Ok(watching.status()?.is_some()))?;
        let report: Value = serde_json::from_str(watching.stdout()?.trim_start_matches("ready\n"))?;
        let deadlock = &report["deadlocks"][0];
        assert_eq!(sorted_locks(deadlock), ["other", "registry.guard"], "{report:#}");
        assert_eq!(deadlock["confirmed"], true);
    }
    Ok(())
}

e2e!(a_deadlock_that_the_kernel_refused_is_named, HOST | LINUX_6_1);
fn a_deadlock_that_the_kernel_refused_is_named() -> Result<()> {
    let flags = if in_guest() { "--user -d 2" } else { "--user -d 500ms" };
    let report = report_of(flags, &workload("holders")?, "inheriting-deadlock 0")?;
    assert_eq!(sorted_locks(&report["deadlocks"][0]), ["other", "registry.guard"], "{report:#}");
    Ok(())
}

e2e!(one_watched_thread_has_its_siblings_as_holders);
fn one_watched_thread_has_its_siblings_as_holders() -> Result<()> {
    let program = held("holders", "one-waiter 0")?;
    let report = crate::lock::watched(&format!("--user --tid {}", program.pid()), program)?;
    let lock = named(&report, "registry.guard")?;
    assert!(lock["contended"] == 1 && is_in(&lock["holders"][0], "hold_a_while"), "{lock:#}");
    Ok(())
}

e2e!(a_filter_on_callers_keeps_every_threads_waits);
fn a_filter_on_callers_keeps_every_threads_waits() -> Result<()> {
    let report = report_of("--user -t -S pass_on", &workload("holders")?, "queue 0")?;
    assert_eq!(sum(rows(&report, "locks"), |thread| number(&thread["contended"])), 8);
    Ok(())
}

e2e!(an_open_wait_counts_in_each_interval_for_that_interval);
fn an_open_wait_counts_in_each_interval_for_that_interval() -> Result<()> {
    needs_root()?;
    let stuck = held("holders", "deadlock 0")?;
    let flags = format!("lock --user --format json --interval 100ms -d 550ms -p {}", stuck.pid());
    let printed = rperf(&flags).succeed()?.stdout;
    assert!(printed.lines().count() >= 2, "{printed}");
    for line in printed.lines() {
        let report: Value = serde_json::from_str(line)?;
        let open_ns = number(&named(&report, "other")?["open"]["wait_ns"]);
        assert!((1..=number(&report["duration_ns"])).contains(&open_ns), "{report:#}");
    }
    Ok(())
}

e2e!(a_32_bit_program_gets_a_warning);
fn a_32_bit_program_gets_a_warning() -> Result<()> {
    let program = Workload::new("foreign/pause32")?.build()?;
    needs(Command::new(&program).start().is_ok(), "a kernel that runs 32-bit programs")?;
    let report = report_of("--user -d 50ms", &program, "")?;
    assert!(report["warnings"].to_string().contains("32-bit"), "{report:#}");
    Ok(())
}
