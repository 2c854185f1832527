//! Names that depend on how a process is followed.

use rperf_tests::*;

use super::{assert_fully_named, shell};
use crate::lock::{held, number, report_of, watched};

e2e!(code_that_was_moved_to_anonymous_memory_keeps_its_names);
fn code_that_was_moved_to_anonymous_memory_keeps_its_names() -> Result<()> {
    assert_fully_named(&report_of("--user", &workload("names/ledger")?, "moved")?)?;
    let running = held("names/ledger", "moved")?;
    assert_fully_named(&watched(&format!("--user -p {}", running.pid()), running)?)
}

e2e!(debug_files_are_found_inside_the_targets_root);
fn debug_files_are_found_inside_the_targets_root() -> Result<()> {
    let program =
        Workload::new("names/ledger")?.flags("-static -Wl,--build-id=0xab0123").build()?;
    let root = temp_dir()?;
    std::fs::copy(program, root.path().join("ledger"))?;
    shell(
        root.path(),
        "folder=usr/lib/debug/.build-id/ab; mkdir -p $folder
        objcopy --only-keep-debug ledger real.debug; strip ledger
        ln -s /real.debug $folder/0123.debug",
    )?;
    let arguments = format!("{} /ledger", root.path().display());
    assert_fully_named(&report_of("--user", &needs_program("chroot")?, &arguments)?)
}

e2e!(many_threads_need_no_file_each_and_a_flood_of_mappings_is_counted);
fn many_threads_need_no_file_each_and_a_flood_of_mappings_is_counted() -> Result<()> {
    needs_root()?;
    let mut crowd = held("names/mapping_flood", "2000 60000")?;
    let watching = crate::lock::attached(&format!("--user --format json -p {}", crowd.pid()))?;
    assert!(std::fs::read_dir(format!("/proc/{}/fd", watching.pid()))?.count() < 2000);
    watching.signal(libc::SIGSTOP)?;
    crowd.send("go\n")?;
    crowd.wait_for("done")?;
    watching.signal(libc::SIGCONT)?;
    let report = watching.finish()?.succeeded()?.json()?;
    assert!(number(&report["lost"]["process_events"]) > 10_000, "{report:#}");
    Ok(())
}
