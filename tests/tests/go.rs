//! Go programs: their frames and their locks.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use rperf_tests::*;

use crate::lock::{attached, number, report_of, rows, sum, total, watched_process};

const STRIPPED: &str = "-ldflags=-s -w";
const BUILDS: [(&str, &[&str]); 2] =
    [(DEBIAN_GO, &[STRIPPED]), (NEWEST_GO, &[STRIPPED, "-buildmode=pie"])];

fn line(marker: &str) -> Result<String> {
    source_line(&go_source(), marker)
}

fn held(program: &Path, mode: &str) -> Result<Running> {
    needs_root()?;
    let running = Command::new(program).args([mode, "held"]).start()?;
    running.wait_for("ready")?;
    Ok(running)
}

fn of_program(report: &Value) -> Vec<Value> {
    rows(report, "locks").iter().filter(|lock| lock["name"] != "Go runtime").cloned().collect()
}

pub fn has_warning(report: &Value, part: &str) -> bool {
    rows(report, "warnings")
        .iter()
        .any(|warning| warning.as_str().is_some_and(|it| it.contains(part)))
}

fn a_mutex_agrees_with_the_block_profile(go: &str, flags: &[&str]) -> Result<()> {
    let mut program = held(&go_workload(go, flags)?, "inlined")?;
    let watching = attached(&format!("--user --format json -p {}", program.pid()))?;
    program.send("go\n")?;
    let blocked = printed_figure(&program.finish()?.succeeded()?.stderr, "blocked")?;
    let report = watching.finish()?.succeeded()?.json()?;
    let [lock] = &of_program(&report)[..] else { bail!("not one lock in {report:#}") };
    assert_eq!((&lock["name"], &lock["type"]), (&json!("main.(*Store).take()"), &json!("mutex")));
    assert!((total(lock) as f64 / blocked - 1.0).abs() < 0.2, "Go has {blocked}: {lock:#}");
    let (waiter, holder) = (&lock["waiters"][0], &lock["holders"][0]);
    assert_eq!(waiter["source"], line("inlined takes")?);
    assert!(rows(waiter, "stack_sources").contains(&line("hold calls")?.into()), "{waiter:#}");
    assert_eq!(holder["function"], "main.(*Store).hold");
    assert_eq!(holder["source"], line("hold releases")?);
    assert!(!has_warning(&report, "symbols"), "{report:#}");
    Ok(())
}

e2e!(a_stripped_program_has_its_mutex_its_lines_and_gos_own_total);
fn a_stripped_program_has_its_mutex_its_lines_and_gos_own_total() -> Result<()> {
    a_mutex_agrees_with_the_block_profile(BUILDS[0].0, BUILDS[0].1)
}

e2e!(so_has_a_position_independent_one_of_the_newest_go);
fn so_has_a_position_independent_one_of_the_newest_go() -> Result<()> {
    a_mutex_agrees_with_the_block_profile(BUILDS[1].0, BUILDS[1].1)
}

e2e!(readers_of_a_global_rwmutex_blame_its_writer);
fn readers_of_a_global_rwmutex_blame_its_writer() -> Result<()> {
    for (go, flags) in BUILDS {
        let report = report_of("--user", &go_workload(go, &flags[1..])?, "rwmutex")?;
        let lock = &report["locks"][0];
        assert_eq!(
            (&lock["name"], &lock["type"]),
            (&json!("main.catalog.guard"), &json!("rwlock:R"))
        );
        assert_eq!(lock["waiters"][0]["source"], line("reader takes")?);
        assert_eq!(lock["holders"][0]["source"], line("reload releases")?);
    }
    Ok(())
}

e2e!(wait_groups_and_channels_are_no_locks);
fn wait_groups_and_channels_are_no_locks() -> Result<()> {
    let report = report_of("--user", &go_workload(DEBIAN_GO, &[STRIPPED])?, "idle")?;
    assert_eq!(of_program(&report), [] as [Value; 0]);
    assert!(sum(rows(&report, "idle"), total) > 0, "{report:#}");
    Ok(())
}

e2e!(goroutines_that_were_stuck_before_the_start_trip_the_gate);
fn goroutines_that_were_stuck_before_the_start_trip_the_gate() -> Result<()> {
    needs_root()?;
    for (go, flags) in BUILDS {
        let program = Command::new(go_workload(go, flags)?).arg("deadlock").start()?;
        program.wait_for("stuck")?;
        let flags = format!("-p {} -d 0.8 --fail-if possible_deadlock", program.pid());
        let report = rperf(&format!("lock --user --format json {flags}"))
            .start()?
            .finish()?
            .exited_with(3)?
            .json()?;
        let sources: Vec<_> =
            rows(&report, "blocked").iter().map(|it| it["source"].clone()).collect();
        assert_eq!(sources, vec![line("transfer is stuck")?; 2]);
    }
    Ok(())
}

e2e!(a_storm_is_sampled_and_its_total_is_still_right);
fn a_storm_is_sampled_and_its_total_is_still_right() -> Result<()> {
    let report = watched_process("--user", held(&go_workload(DEBIAN_GO, &[STRIPPED])?, "convoy")?)?;
    let lock = &report["locks"][0];
    assert_eq!(lock["estimated"], true, "{lock:#}");
    // All but one of its 16 goroutines wait at any time.
    let waiting = total(lock) as f64 / number(&report["duration_ns"]) as f64;
    assert!((9.0..16.5).contains(&waiting), "{waiting}: {report:#}");
    Ok(())
}

/// The bytes of a process's code that differ from those in its file.
fn patched_bytes(pid: u32) -> Result<usize> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps"))?;
    let code = maps.lines().find(|line| line.contains(" r-xp ")).context("no code")?;
    let fields: Vec<_> = code.split([' ', '-']).collect();
    let [start, end, offset] = [0, 1, 4].map(|at| u64::from_str_radix(fields[at], 16));
    let (start, file) = (start?, fs::read(format!("/proc/{pid}/exe"))?);
    let mut memory = vec![0; (end? - start) as usize];
    fs::File::open(format!("/proc/{pid}/mem"))?.read_exact_at(&mut memory, start)?;
    Ok(memory.iter().zip(&file[offset? as usize..]).filter(|(now, before)| now != before).count())
}

e2e!(the_uprobes_are_gone_after_sigkill);
fn the_uprobes_are_gone_after_sigkill() -> Result<()> {
    let mut program = held(&go_workload(DEBIAN_GO, &[STRIPPED])?, "rwmutex")?;
    let watching = rperf(&format!("lock --user -p {}", program.pid())).start()?;
    wait_until("two breakpoints", || Ok(patched_bytes(program.pid())? == 2))?;
    watching.signal(libc::SIGKILL)?;
    wait_until("no breakpoint", || Ok(patched_bytes(program.pid())? == 0))?;
    program.send("go\n")?;
    program.finish()?.succeeded().map(drop)
}

e2e!(a_go_program_in_a_container_is_seen);
fn a_go_program_in_a_container_is_seen() -> Result<()> {
    needs_root()?;
    let (root, unshare) = (temp_dir()?, needs_program("unshare")?);
    fs::copy(go_workload(DEBIAN_GO, &[STRIPPED])?, root.path().join("app"))?;
    let arguments = format!("--pid --fork --mount --root {} /app rwmutex", root.path().display());
    let report = report_of("--user", &unshare, &arguments)?;
    assert_eq!(report["locks"][0]["holders"][0]["source"], line("reload releases")?, "{report:#}");
    Ok(())
}

/// The first cause that `why` gives for a command.
pub fn first_cause(command: &[String]) -> Result<Value> {
    needs_root()?;
    needs_cpus(2)?;
    let report = rperf("why --format json --").args(command).succeed()?.json()?;
    let cause = &report["causes"][0];
    assert_eq!((&cause["kind"], &cause["minor"]), (&json!("lock"), &json!(false)), "{report:#}");
    Ok(cause.clone())
}

e2e!(why_blames_a_mutex_on_the_code_under_it);
fn why_blames_a_mutex_on_the_code_under_it() -> Result<()> {
    let program = go_workload(DEBIAN_GO, &[STRIPPED])?.display().to_string();
    let cause = first_cause(&[program, "mutex".into()])?;
    assert_eq!(cause["name"], "main.(*Store).Put()", "{cause:#}");
    assert_eq!(cause["culprits"][0]["function"], "main.encode", "{cause:#}");
    assert_eq!(cause["waiters"][0]["source"], line("put takes")?);
    Ok(())
}
