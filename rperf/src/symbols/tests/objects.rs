//! Objects without a symbol. The programs are only read, so they may be of another architecture.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use object::LittleEndian as Le;

use super::*;
use crate::kernel::sideband::{Change, Event, Map};
use crate::process::demangle::demangle;

pub const OTHER_ARCHITECTURE: &str =
    if cfg!(target_arch = "aarch64") { "x86_64" } else { "aarch64" };

/// The symbols of a file, and each instruction of its functions whose names `is_wanted`.
pub fn instructions(path: &Path, is_wanted: impl Fn(&str) -> bool) -> (Symbols, Vec<Code>) {
    let mut processes = Processes::for_recording(SystemTime::now() + Duration::from_secs(1));
    let map = Map { end: 1 << 40, executable: true, path: path.into(), ..Map::default() };
    processes.apply(Event { time: 0, pid: 1, tid: 1, change: Change::Map(map) });
    let start @ Code::File { binary, .. } = processes.code_at(1, 0, 0) else { panic!() };
    let (binary, mut found) = (processes.binary(binary), Vec::new());
    if let Some(text) = binary.elf().and_then(|elf| elf.section(".text")) {
        let (address, size) = (text.sh_addr.get(Le), text.sh_size.get(Le).min(1 << 20));
        let bias = text.sh_offset.get(Le).wrapping_sub(address);
        let addresses = (address..address.saturating_add(size)).step_by(4);
        let mut functions =
            Vec::from_iter(addresses.filter_map(|at| binary.symbols().function_at(at)));
        functions.dedup_by_key(|function| function.addresses.start);
        for function in functions.iter().filter(|function| is_wanted(&demangle(function.name))) {
            let flows = binary.flows(&function.addresses).into_iter().flatten();
            found.extend(flows.map(|(at, _)| start.offset_by(at.wrapping_add(bias) as i64)));
        }
    }
    let mut symbols = Symbols::default();
    symbols.update(processes.snapshot());
    (symbols, found)
}

/// Checks each `// is` comment of the source against the names on its line.
fn check(source: &str, build: &str, is_wanted: impl Fn(&str) -> bool) {
    let workshop = Workshop::new(&format!("{build} $FIXTURES/{source} -o objects"));
    let (mut symbols, instructions) = instructions(&workshop.path("objects"), is_wanted);
    let mut names = BTreeMap::<String, BTreeSet<String>>::new();
    for code in instructions {
        let object = symbols.accessed_object(&[code]).or(symbols.argument_object(&[code]));
        for line in symbols.frames(code).iter().filter_map(|named| named.frame.source.clone()) {
            names.entry(line).or_default().extend(object.as_ref().map(|object| object.name()));
        }
    }
    let text = std::fs::read_to_string(Path::new(FIXTURES).join(source)).unwrap();
    let marked =
        (1..).zip(text.lines()).filter_map(|(at, line)| Some((at, line.split_once("// is ")?.1)));
    let mut wrong = Vec::new();
    for (number, expected) in marked {
        let found = &names[&format!("{source}:{number}")];
        if !expected.strip_prefix("not ").map_or(found.contains(expected), |it| !found.contains(it))
        {
            wrong.push(format!("line {number} is {expected}, but has {found:?}"));
        }
    }
    assert!(wrong.is_empty(), "{build}: {wrong:#?}");
}

#[test]
fn c_objects_are_named_by_type_and_field() {
    let cross = format!("{OTHER_ARCHITECTURE}-linux-gnu-gcc -O2");
    for build in
        ["cc -O2", "cc -O0", "cc -O3 -fno-pie -no-pie -gdwarf-4", "cc -O2 -gsplit-dwarf", &cross]
    {
        check("objects.c", &format!("{build} -g"), |function| function.starts_with("case_"));
    }
}

#[test]
fn cpp_objects_are_named_by_type_and_field() {
    check("objects.cc", "c++ -O2 -g", |function| function.contains("case_"));
}

#[test]
fn rust_objects_are_named_by_type_and_field() {
    let is_wanted = |function: &str| function.contains("case_") || function.contains("begin_short");
    check("objects.rs", "rustc --edition 2024 -O -g", is_wanted);
}
