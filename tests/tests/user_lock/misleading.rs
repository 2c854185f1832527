//! Locks whose nearest frame, last reader or address tells the wrong story.

use rperf_tests::*;

use super::is_in;
use crate::lock::{named, report_of, rows, total};

fn report(mode: &str) -> Result<Value> {
    report_of("--user", &workload("misleading")?, mode)
}

e2e!(two_locks_behind_one_wrapper_are_told_apart);
fn two_locks_behind_one_wrapper_are_told_apart() -> Result<()> {
    let report = report("wrappers")?;
    let [first, second] = rows(&report, "locks") else { bail!("not two locks in {report:#}") };
    for (lock, function) in [(first, "cache_lookup"), (second, "log_append")] {
        assert!(
            is_in(&lock["waiters"][0], function) && is_in(&lock["holders"][0], function),
            "{lock:#}"
        );
    }
    Ok(())
}

e2e!(each_stack_of_a_line_has_its_own_share);
fn each_stack_of_a_line_has_its_own_share() -> Result<()> {
    needs_root()?;
    let mut command = rperf("lock --user --stacks --");
    let text = command.arg(workload("misleading")?).arg("two-callers").succeed()?.stdout;
    let waiters = text.split("waited in").nth(1).context("no waiters")?;
    let share_of = |caller: &str| {
        let line = waiters.lines().find(|line| line.contains(caller))?;
        line.split('%').next()?.trim_start_matches([' ', '~']).parse::<u32>().ok()
    };
    assert!(share_of(" often ").is_some_and(|share| (65..=85).contains(&share)), "{text}");
    assert!(share_of(" seldom ").is_some_and(|share| (15..=35).contains(&share)), "{text}");
    Ok(())
}

e2e!(the_reader_that_left_last_is_not_blamed);
fn the_reader_that_left_last_is_not_blamed() -> Result<()> {
    let report = report("readers")?;
    let writer = rows(&report, "locks").iter().find(|lock| lock["type"] == "rwlock:W");
    let holders = rows(writer.context("no writer")?, "holders");
    let is_of_all = |holder: &Value| holder["function"].to_string().contains("(readers, such as ");
    assert!(!holders.is_empty() && holders.iter().all(is_of_all), "{report:#}");
    Ok(())
}

e2e!(a_mutex_is_not_named_after_its_memorys_next_use);
fn a_mutex_is_not_named_after_its_memorys_next_use() -> Result<()> {
    let report = report("reuse")?;
    let [lock] = rows(&report, "locks") else { bail!("not one lock in {report:#}") };
    assert!(
        lock["name"] != "await_signal()" && is_in(&lock["waiters"][0], "use_mutex"),
        "{lock:#}"
    );
    assert!(rows(&report, "idle").iter().any(|row| row["type"] == "semaphore"), "{report:#}");
    Ok(())
}

e2e!(two_libraries_at_one_address_keep_their_own_locks);
fn two_libraries_at_one_address_keep_their_own_locks() -> Result<()> {
    let plugin = |flags| Workload::new("plugins/plugin")?.flags(flags).build();
    let (first, later) =
        (plugin("-DLOCK=first_lock -DHOLD_US=9000")?, plugin("-DLOCK=later_lock -DHOLD_US=2000")?);
    let report = report(&format!("plugins {} {}", first.display(), later.display()))?;
    let (first, later) = (named(&report, "first_lock")?, named(&report, "later_lock")?);
    assert_eq!(first["address"], later["address"]);
    assert!(total(first) > 2 * total(later), "{report:#}");
    Ok(())
}
