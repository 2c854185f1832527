use std::fs;

use object::LittleEndian as Le;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use super::*;
use crate::process::binary::{Binary, Proof};
use crate::process::demangle::demangle;
use crate::process::elf::Elf;
use crate::process::files::RegularFile;
use crate::symbols::Variable;
use crate::symbols::dwarf::DebugInfo;

fn binary(path: &Path) -> Binary {
    Binary::new("names".into(), path.into(), None, Proof::Lost, RegularFile::open(path))
}

#[test]
fn a_replaced_file_gives_no_names_and_no_wrong_ones() {
    let workshop = Workshop::new("cc -O2 -g $FIXTURES/names.c -o original");
    for (is_opened_first, replace) in [
        (false, "rm names; mkfifo names"),
        (false, "ln -sf /dev/zero names"),
        (false, "cat original > names"),
        (false, "rm names; cp original names"),
        (true, "truncate -s 5000 names"),
        (true, "truncate -s 1T names"),
    ] {
        workshop.shell("rm -f names; cp original names");
        let mut run = workshop.run("./names");
        if is_opened_first {
            run.processes.update();
        }
        // File times advance with the clock's tick.
        workshop.shell(&format!("sleep 0.02; {replace}"));
        assert_eq!(run.name("variable"), None, "{replace}");
        assert!(run.functions()[0].starts_with("names+0x"), "{replace}");
        assert!(run.warnings().starts_with("no names for names:"), "{replace}");
    }
}

#[test]
fn an_unwind_rule_that_loops_is_refused() {
    let build = |rule: &str| {
        let source = format!("f: .cfi_startproc; {rule}; nop; .cfi_endproc");
        Workshop::new(&format!("echo '{source}' | cc -shared -nostdlib -xassembler - -o names"))
    };
    assert!(binary(&build("nop").path("names")).unwind_table().is_some());
    // DW_CFA_def_cfa_expression { DW_OP_skip -3 }
    let looping = build(".cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff");
    assert!(binary(&looping.path("names")).unwind_table().is_none());
}

/// Calls the parsers without the guard that catches panics, so that one fails the test.
#[test]
fn damaged_binaries_cause_no_panic() {
    let workshop = Workshop::new("c++ -O2 -g $FIXTURES/names.cc -o names");
    let (path, original) = (workshop.path("damaged"), fs::read(workshop.path("names")).unwrap());
    let elf = Elf::parse(RegularFile::open(&workshop.path("names")).unwrap().into()).unwrap();
    let start = |name| elf.section(name).unwrap().sh_addr.get(Le);
    let (bss, text) = (start(".data"), start(".text"));
    let headers = prop_oneof![0..800usize, original.len() - 2400..original.len()];
    let damage = (prop_oneof![headers, 0..original.len()], prop_oneof![Just(0xff), any::<u8>()]);
    let config = crate::seeded_cases(150);
    let outcome = TestRunner::new(config).run(&prop::collection::vec(damage, 1..30), |damage| {
        let mut bytes = original.clone();
        damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        fs::write(&path, bytes).unwrap();
        let binary = binary(&path);
        let debug_info = binary.debug_files().and_then(|(elf, _)| DebugInfo::read(elf, None));
        for (data, code) in (0..24).map(|step| (bss + step * 12, text + step * 16)) {
            binary.function_bounds(code);
            binary.symbols().variable_at(data).map(|symbol| demangle(symbol.name));
            for global in debug_info.iter().flat_map(|info| info.globals_below(data)) {
                let variable = Variable::typed(global.name, global.type_, data - global.address);
                prop_assert!(variable.is_none_or(|found| found.leaf().offset <= found.offset));
            }
        }
        Ok(())
    });
    outcome.unwrap();
}
