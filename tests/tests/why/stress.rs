//! In hard conditions, `why` and `scale` end in a budget that adds up, or in a clear error.

use std::fs;
use std::io::Write;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use rperf_tests::*;

use super::{assert_first, attached, checked, number, started, summary};
use crate::saved::{load, show, store};

fn report_of(watching: Running) -> Result<Value> {
    Ok(checked(watching.finish()?.succeeded()?.json()?))
}

fn a_while() -> Duration {
    Duration::from_secs(if in_guest() { 4 } else { 1 })
}

e2e!(ten_thousand_parked_threads_change_nothing);
fn ten_thousand_parked_threads_change_nothing() -> Result<()> {
    let target = started("mutex-in-a-crowd")?;
    target.wait_for("ready")?;
    let watching = rperf(&format!("why --format json -d 3 -p {}", target.pid())).start()?;
    assert_first(&report_of(watching)?, "lock", "ledger_mutex", "write_ledger");
    Ok(())
}

e2e!(two_rperfs_find_the_same_lock);
fn two_rperfs_find_the_same_lock() -> Result<()> {
    let target = started("mutex")?;
    let flags = format!("-p {}", target.pid());
    let both = [attached(&flags)?, attached(&flags)?];
    sleep(2 * a_while());
    for watching in both {
        assert_first(&report_of(watching)?, "lock", "ledger_mutex", "write_ledger");
    }
    Ok(())
}

e2e!(a_frozen_target_is_called_stopped, HOST | LINUX_6_12);
fn a_frozen_target_is_called_stopped() -> Result<()> {
    needs_cpus(2)?;
    let group = Cgroup::with_freezer()?;
    let words = group.running(workload("causes")?);
    let target =
        Command::new(&words[0]).args(&words[1..]).args(["independent", "60000"]).start()?;
    let watching = attached(&format!("-p {}", target.pid()))?;
    sleep(a_while() / 10);
    group.set_frozen(true)?;
    sleep(a_while());
    group.set_frozen(false)?;
    // Or it would keep an emulated machine from making the report for half a minute.
    drop(target);
    assert_first(&report_of(watching)?, "unexplained", "freezer", "");
    Ok(())
}

e2e!(a_fork_storm_is_work_and_a_cpu_may_go_offline, HOST | LINUX_6_12);
fn a_fork_storm_is_work_and_a_cpu_may_go_offline() -> Result<()> {
    needs_root()?;
    let storm = |each: u32| {
        format!("for _ in 1 2 3 4; do (for _ in $(seq {each}); do /bin/true; done) & done; wait")
    };
    let switch = "> /sys/devices/system/cpu/cpu2/online";
    let (flags, script) = match in_guest() {
        true => ("-a", format!("{0}; echo 0 {switch}; {0}; echo 1 {switch}; {0}", storm(20))),
        false => ("", storm(500)),
    };
    let report =
        report_of(rperf(&format!("why --format json {flags} -- sh -c")).arg(script).start()?)?;
    let share = |kind| number(&report["budget_ns"][kind]) / number(&report["duration_ns"]);
    assert!(share("work") > 0.5 && share("unexplained") < 0.2, "{}", summary(&report));
    Ok(())
}

e2e!(a_target_may_exec_or_exit_while_why_attaches);
fn a_target_may_exec_or_exit_while_why_attaches() -> Result<()> {
    needs_root()?;
    for tenths in 0..6 {
        let script = format!("sleep 0.{tenths}; exec sleep 0.{tenths}");
        let target = Command::new("sh").args(["-c", &script]).start()?;
        let run = rperf(&format!("why --format json -d 1 -p {}", target.pid())).run()?;
        match run.code() {
            Some(0) => drop(checked(run.json()?)),
            _ => assert!(run.stderr.contains(&target.pid().to_string()), "{run}"),
        }
    }
    Ok(())
}

e2e!(a_gigabyte_of_debug_info_takes_little_memory);
fn a_gigabyte_of_debug_info_takes_little_memory() -> Result<()> {
    needs_root()?;
    needs_cpus(2)?;
    let (objcopy, folder) = (needs_program("objcopy")?, temp_dir()?);
    let edit = |flag: &str| {
        let mut command = Command::new(&objcopy);
        command.args([flag, ".debug_info=units"]).arg(workload("causes")?).arg("large");
        command.current_dir(&folder).succeed()
    };
    edit("--dump-section")?;
    // A copy of a unit is a valid unit.
    let path = folder.path().join("units");
    let (unit, mut units) = (fs::read(&path)?, fs::File::create(&path)?);
    (0..=(1 << 30) / unit.len()).try_for_each(|_| units.write_all(&unit))?;
    edit("--update-section")?;
    let mut shell = Command::new("sh");
    shell.args(["-c", "ulimit -d 500000 && exec $0 why --format json -- ./large mutex 1200"]);
    let report = report_of(shell.arg(rperf_path()).current_dir(&folder).start()?)?;
    assert_first(&report, "lock", "ledger_mutex", "write_ledger");
    let source = report["causes"][0]["culprits"][0]["source"].as_str();
    assert!(source.is_some_and(|it| it.starts_with("causes.cc:")), "{}", summary(&report));
    Ok(())
}

e2e!(a_recording_of_ten_times_the_size_opens_whole);
fn a_recording_of_ten_times_the_size_opens_whole() -> Result<()> {
    let (folder, mut report) = (temp_dir()?, load("why-1")?);
    // Each list gets ten times the length at which a recording cuts it.
    let mut lengthen = |list: &str, name: &str, length: usize| {
        let list = report.pointer_mut(list).expect("the list is there");
        let copy = |index| {
            let mut copy = list[0].clone();
            copy[name] = format!("copy{index}").into();
            copy
        };
        *list = (0..length).map(copy).collect();
    };
    lengthen("/causes/0/culprits", "function", 2000);
    lengthen("/causes/0/waiters", "function", 2000);
    lengthen("/threads", "comm", 2560);
    lengthen("/on_cpu", "function", 2560);
    lengthen("/dependencies", "waiter", 640);
    let file = store(folder.path(), "large.json", &report)?;
    assert_eq!(show(&file, "--format json")?.succeeded()?.json()?["threads"], report["threads"]);
    assert!(show(&file, "")?.succeeded()?.stdout.lines().count() < 40);
    for format in ["html", "csv", "folded", "folded-holders"] {
        let shown = show(&file, &format!("--format {format}"))?.succeeded()?.stdout;
        assert!(shown.contains(report["causes"][0]["name"].as_str().context("no name")?));
    }
    Ok(())
}

e2e!(scale_survives_a_stopped_command_and_its_orphans, HOST | LINUX_6_12);
fn scale_survives_a_stopped_command_and_its_orphans() -> Result<()> {
    needs_root()?;
    needs_cpus(2)?;
    let script = "(sleep 0.6; kill -CONT $$; sleep 0.1) & kill -STOP $$";
    let mut command = rperf("scale --cpus 1,2 -r 1 -w 0 --format json -- sh -c");
    let report = command.arg(script).succeed()?.json()?;
    for point in report["points"].as_array().context("no points")? {
        assert!(number(&checked(point["why"].clone())["duration_ns"]) > 5e8, "{point:#}");
        assert!(number(&point["elapsed_ns"]) > 5e8, "{point:#}");
    }
    Ok(())
}
