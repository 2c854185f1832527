//! Locks on the heap and the stack, by type and field.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use rperf_tests::*;

use super::shell;
use crate::lock::{report_of, rows};

/// Without those that are only named after a function.
fn names_in(report: &Value) -> BTreeSet<String> {
    let names = rows(report, "locks").iter().filter_map(|lock| lock["name"].as_str());
    names.filter(|name| !name.contains(['(', ' '])).map(String::from).collect()
}

fn names(program: &Path) -> Result<BTreeSet<String>> {
    Ok(names_in(&report_of("--user", program, "")?))
}

fn set<const N: usize>(names: [&str; N]) -> BTreeSet<String> {
    names.map(String::from).into()
}

const IN_C: [&str; 4] = ["Cache.entries", "Cache.routes", "Cache.stripes[]", "Job.turn"];
const IN_CPP: [&str; 3] = ["Cache::entries", "Cache::routes", "Shard::guard"];

e2e!(heap_locks_have_their_type_and_field_and_an_untyped_one_has_none);
fn heap_locks_have_their_type_and_field_and_an_untyped_one_has_none() -> Result<()> {
    assert_eq!(names(&workload("heap_locks")?)?, set(IN_C));
    assert_eq!(names(&workload("names/heap_locks_in_cpp")?)?, set(IN_CPP));
    let in_rust = ["Cache.entries", "Cache.journal", "Cache.routes"];
    assert_eq!(names(&workload("names/heap_locks_in_rust")?)?, set(in_rust));
    Ok(())
}

e2e!(heap_locks_are_named_however_the_program_is_linked);
fn heap_locks_are_named_however_the_program_is_linked() -> Result<()> {
    for (compiler, flags) in [("gcc", "-static"), ("gcc", "-fno-plt -O0"), ("musl-gcc", "")] {
        let program = Workload::new("heap_locks")?.compiler(compiler).flags(flags).build()?;
        assert_eq!(names(&program)?, set(IN_C), "{compiler} {flags}");
    }
    assert_eq!(names(&Workload::new("heap_locks")?.flags("-g1").build()?)?, set([]));
    Ok(())
}

e2e!(a_gigabyte_of_debug_info_is_not_read_into_memory);
fn a_gigabyte_of_debug_info_is_not_read_into_memory() -> Result<()> {
    needs_root()?;
    let folder = temp_dir()?;
    let (folder, program) = (folder.path(), folder.path().join("large"));
    fs::copy(workload("names/heap_locks_in_cpp")?, &program)?;
    shell(folder, "objcopy --dump-section .debug_info=unit large")?;
    let (unit, mut file) = (fs::read(folder.join("unit"))?, fs::read(&program)?);
    // The section moves to the end of the file, where copies of its one unit follow.
    let place = file.windows(unit.len()).position(|bytes| bytes == unit).context("no section")?;
    let header = [place, unit.len()].map(usize::to_le_bytes).concat();
    let header = file.windows(16).rposition(|bytes| bytes == header).context("no header")?;
    let copies = (1usize << 30).div_ceil(unit.len());
    let moved = [file.len(), copies * unit.len()].map(usize::to_le_bytes).concat();
    file[header..header + 16].copy_from_slice(&moved);
    let mut large = fs::File::create(&program)?;
    large.write_all(&file)?;
    (0..copies).try_for_each(|_| large.write_all(&unit))?;
    drop(large);

    let mut limited = Command::new(needs_program("prlimit")?);
    limited.arg(format!("--data={}", 512 << 20)).arg(rperf_path());
    let report = limited.args("lock --user --format json --".split(' ')).arg(&program).succeed()?;
    assert_eq!(names_in(&report.json()?), set(IN_CPP));
    Ok(())
}
