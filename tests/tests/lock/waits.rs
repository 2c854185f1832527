//! Waits whose number and length are known.

use std::process::Command;

use rperf_tests::*;

use super::*;

e2e!(a_mutex_wait_is_counted_timed_and_blamed, ALL_KERNELS);
fn a_mutex_wait_is_counted_timed_and_blamed() -> Result<()> {
    needs_root()?;
    // Emulation adds milliseconds to each system call, so a guest needs longer waits.
    let (waits, each) = if in_guest() { (3, "1200") } else { (6, "120") };
    let run = rperf("lock --kernel --format json --")
        .arg(workload("pipe_wait")?)
        .args([&waits.to_string(), each])
        .succeed()?;
    let own_clock: f64 = run
        .stderr
        .split_whitespace()
        .skip_while(|word| *word != "waited_ns")
        .nth(1)
        .context("no clock")?
        .parse()?;
    let report = run.json()?;
    let lock = named(&report, PIPE)?;
    assert_eq!(lock["type"], if Places::here() == LINUX_RT { "rtmutex" } else { "mutex" });
    assert_eq!((&lock["scope"], &lock["acquired"]), (&json!("kernel"), &Value::Null));
    assert_eq!(lock["contended"], waits);
    assert!(
        (total(lock) as f64 / own_clock - 1.0).abs() < 0.02,
        "{} against {own_clock}",
        total(lock)
    );
    assert!(number(&lock["wait_ns"]["min"]) >= each.parse::<u64>()? * 1_000_000);
    assert_eq!(sum(rows(lock, "histogram"), |bucket| number(&bucket["count"])), waits);

    let (waiter, holder) = (&lock["waiters"][0], &lock["holders"][0]);
    assert_eq!((&waiter["function"], &waiter["comm"]), (&json!("pipe_ioctl"), &json!("waiter")));
    assert_eq!(
        (&waiter["contended"], &waiter["estimated"], total(waiter)),
        (&json!(waits), &json!(false), total(lock))
    );
    assert_eq!(holder["comm"], "holder");
    assert!(total(holder) > total(lock) * 9 / 10, "{lock:#}");
    assert_eq!(
        holder["function"].as_str().is_some_and(|name| name.contains("pipe_write")),
        has_release_tracepoint()?
    );
    Ok(())
}

e2e!(a_lock_is_named_after_its_slab_cache_where_the_kernel_tells, HOST | LINUX_6_12);
fn a_lock_is_named_after_its_slab_cache_where_the_kernel_tells() -> Result<()> {
    let folder = temp_dir()?;
    let path = folder.path().to_string_lossy();
    let report = report_of("--kernel -Y rwsem", &workload("folder_wait")?, &path)?;
    let name = report["locks"][0]["name"].as_str().context("no lock")?;
    let tells = std::fs::read_to_string("/proc/kallsyms")?.contains(" bpf_get_kmem_cache\n");
    assert_eq!(name.starts_with('&') && name.contains("inode"), tells, "{name}");
    Ok(())
}

e2e!(readers_writers_and_a_killed_waiter_are_told_apart, HOST | LINUX_6_1 | LINUX_6_12);
fn readers_writers_and_a_killed_waiter_are_told_apart() -> Result<()> {
    let folder = temp_dir()?;
    let report = report_of(
        "--kernel -Y rwsem -l",
        &workload("folder_wait")?,
        &folder.path().to_string_lossy(),
    )?;
    let waited_for_by = |comm: &str| {
        let has_waiter = |lock: &&Value| {
            total(lock) > 50_000_000
                && rows(lock, "waiters").iter().any(|waiter| waiter["comm"] == comm)
        };
        rows(&report, "locks")
            .iter()
            .find(has_waiter)
            .with_context(|| format!("no {comm} in {report:#}"))
    };
    let (read, write) = (waited_for_by("reader")?, waited_for_by("writer")?);
    assert_eq!(
        (&read["type"], &read["contended"], &read["failed"]),
        (&json!("rwsem:R"), &json!(2), &json!(1))
    );
    assert_eq!(
        (&write["type"], &write["contended"], &write["failed"]),
        (&json!("rwsem:W"), &json!(1), &json!(0))
    );
    assert_eq!((&read["address"], &read["name"]), (&write["address"], &write["name"]));
    Ok(())
}

e2e!(a_wait_that_is_still_open_is_shown_as_such);
fn a_wait_that_is_still_open_is_shown_as_such() -> Result<()> {
    let report = report_of("--kernel -d 1", &workload("pipe_wait")?, "1 60000")?;
    let (lock, blocked) = (named(&report, PIPE)?, &report["blocked"][0]);
    assert_eq!(
        (&lock["contended"], &lock["open"]["count"], &lock["wait_ns"]["min"]),
        (&json!(0), &json!(1), &json!(0))
    );
    assert_eq!(
        (&blocked["lock"], &blocked["comm"], &blocked["owner"]["comm"]),
        (&json!(PIPE), &json!("waiter"), &json!("holder"))
    );
    assert!(
        (300_000_000..=number(&report["duration_ns"])).contains(&number(&blocked["waited_ns"]))
    );
    Ok(())
}

/// The guests' do. Elsewhere perf is asked: a virtual machine's spinlocks may have no tracepoints,
/// and two native CPUs only ever spin on the pending bit, which has none.
fn needs_visible_spinlocks() -> Result<()> {
    needs_root()?;
    needs_cpus(2)?;
    if in_guest() {
        return Ok(());
    }
    let script = r#"mount -t tracefs none /sys/kernel/tracing
        exec "$0" stat -x, -e lock:contention_begin --filter 'flags == 1' "$1" 0.3"#;
    let mut perf = Command::new(needs_program("unshare")?);
    perf.args(["-m", "sh", "-c", script]).arg(needs_program("perf")?).arg(workload("spin_storm")?);
    let printed = perf.succeed()?.stderr;
    let line = printed.lines().find(|line| line.contains(",lock:contention_begin"));
    let spins: u64 = line.and_then(|line| line.split(',').next()).context("no count")?.parse()?;
    needs(spins > 1000, "spinlocks whose waiters emit events, or more CPUs")
}

fn has_pmu() -> Result<bool> {
    let mut devices = std::fs::read_dir("/sys/bus/event_source/devices")?.flatten();
    Ok(devices.any(|pmu| {
        ["cpu-cycles", "cpu_cycles"]
            .iter()
            .any(|name| pmu.path().join("events").join(name).exists())
    }))
}

e2e!(a_spinlock_storm_ranks_its_lock_first, HOST | LINUX_6_1 | LINUX_6_12 | ARM64);
fn a_spinlock_storm_ranks_its_lock_first() -> Result<()> {
    needs_visible_spinlocks()?;
    // A guest's CPUs take turns on fewer real ones, so only long holds are sure to make a queue.
    let report =
        report_of("-a", &workload("spin_storm")?, if in_guest() { "2 1 8" } else { "0.7" })?;
    assert!(!report["warnings"].to_string().contains("paravirtual"), "{report:#}");
    let lock = rows(&report, "locks")
        .iter()
        .find(|lock| lock["type"] == "spinlock")
        .context("no spinlock")?;
    assert_eq!(lock["name"], "eventfd_write()", "{report:#}");
    assert_eq!(lock["spin_ns"], total(lock));
    assert_eq!(
        sum(rows(lock, "histogram"), |bucket| number(&bucket["count"])),
        number(&lock["contended"])
    );
    let waiters = rows(lock, "waiters");
    assert!(sum(waiters, total).abs_diff(total(lock)) <= total(lock) / 100, "{lock:#}");
    assert!(number(&lock["contended"]) < 50_000 || waiters[0]["estimated"] == true);
    if has_release_tracepoint()? {
        assert_eq!(lock["holders"][0]["function"], "eventfd_write");
    }
    Ok(())
}

e2e!(what_does_not_fit_is_counted_as_lost, HOST | LINUX_6_1);
fn what_does_not_fit_is_counted_as_lost() -> Result<()> {
    let report = report_of("--user -M 16", &workload("futex_storm")?, "1 200 2000")?;
    let lost = number(&report["lost"]["waits_lock_table_full"]);
    let counted = ["locks", "idle", "unclassified"]
        .map(|list| sum(rows(&report, list), |row| number(&row["contended"])));
    // The main thread may have waited once, to join the other.
    assert!(
        lost > 0 && (2000..=2001).contains(&(lost + counted.iter().sum::<u64>())),
        "{lost} and {counted:?}"
    );
    assert!(report["warnings"].to_string().contains("-M 16"));
    Ok(())
}

e2e!(kernel_locks_past_the_limit_are_lost_too, HOST);
fn kernel_locks_past_the_limit_are_lost_too() -> Result<()> {
    needs_visible_spinlocks()?;
    let roomy = report_of("--kernel -l -L eventfd_write", &workload("spin_storm")?, "0.5 200")?;
    assert!(rows(&roomy, "locks").len() > 16, "{roomy:#}");
    assert_eq!(roomy["lost"]["waits_lock_table_full"], Value::Null);
    let tight = report_of("--kernel -M 16", &workload("spin_storm")?, "0.5 200")?;
    assert!(number(&tight["lost"]["waits_lock_table_full"]) > 0);
    Ok(())
}

e2e!(each_kind_of_lock_has_its_name_and_type, LINUX_6_1 | LINUX_6_12);
fn each_kind_of_lock_has_its_name_and_type() -> Result<()> {
    needs_root()?;
    let watching = rperf("lock -a --interval 500ms --format json").start()?;
    watching.wait_for("rperf.lock/1")?;
    let mut load = Command::new(workload("kernel_mix")?).start()?;
    let wanted = [
        ("mmap_lock", "rwsem:W"),
        ("siglock", "spinlock"),
        ("&files->file_lock", "spinlock"),
        ("&rq->__lock", "spinlock"),
        ("&zone->lock", "spinlock"),
        ("&lruvec->lru_lock", "spinlock"),
        ("uts_sem", "rwsem:R"),
        ("tasklist_lock", "rwlock:R"),
        ("tasklist_lock", "rwlock:W"),
        ("console_sem", "semaphore"),
        ("cgroup_threadgroup_rwsem", "percpu-rwsem:R"),
    ];
    for (name, kind) in wanted {
        load.send(&format!("{name}\n"))?;
        let row = format!(r#""name":"{name}","scope":"kernel","type":"{kind}""#);
        wait_until(&row, || Ok(watching.stdout()?.contains(&row)))?;
    }
    Ok(())
}

e2e!(acquisitions_are_measured_or_absent, HOST | LINUX_6_1 | LINUX_6_12);
fn acquisitions_are_measured_or_absent() -> Result<()> {
    // Attached late, since the kernel may give this pipe the address of one from the start-up.
    let report = watched_process("--kernel --acquired", held("pipe_wait", "4 50")?)?;
    let lock = named(&report, PIPE)?;
    assert_eq!(lock["contended"], 4);
    // The guests must measure. A host's policy may refuse fexit programs, and rperf must say so.
    if !in_guest() && lock["acquired"].is_null() {
        let warnings = report["warnings"].to_string();
        assert!(warnings.contains("--acquired needs fentry") && lock["hold_ns"].is_null());
        assert!(!warnings.contains("Invalid argument"), "{report:#}");
        return Ok(());
    }
    // Four writes, four ioctls, and the closing of the pipe's two ends.
    assert_eq!(lock["acquired"], 10, "{lock:#}");
    assert!(
        number(&lock["hold_ns"]["total"]) >= 200_000_000
            && number(&lock["hold_ns"]["max"]) >= 50_000_000
    );
    Ok(())
}

e2e!(the_counters_are_joined, HOST | LINUX_6_1 | ARM64_PMU);
fn the_counters_are_joined() -> Result<()> {
    let report = report_of("--kernel --counters", &workload("pipe_wait")?, "3 20")?;
    let counter = |name: &str| {
        rows(&report, "counters")
            .iter()
            .find(|counter| counter["name"] == name)
            .and_then(|counter| counter["value"].as_f64())
    };
    assert!(counter("task-clock") > Some(0.0) && counter("context-switches") >= Some(6.0));
    let lock = named(&report, PIPE)?;
    assert_eq!(lock["contended"], 3);
    if !has_pmu()? {
        assert!(report["warnings"].to_string().contains("--counters has nothing"), "{report:#}");
        assert_eq!((&lock["spin_cycles"], counter("cycles")), (&Value::Null, None));
        return skip("no PMU here; it was checked that rperf says so");
    }
    // A mutex's waiter starts by spinning, however briefly.
    let burnt = number(&lock["spin_instructions"]);
    assert!(
        burnt > 0
            && number(&lock["spin_cycles"]) > 0
            && Some(burnt as f64) < counter("instructions")
    );
    if Places::here() == ARM64_PMU {
        // That guest runs one instruction in each nanosecond. The probe reads the clock before its
        // own work and the counters after it, which shows in so short a spin.
        let spin_ns = number(&lock["spin_ns"]);
        assert!((spin_ns / 4..=spin_ns).contains(&burnt), "{lock:#}");
    }
    Ok(())
}
