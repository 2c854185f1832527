use std::fs;

use object::LittleEndian as Le;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use super::objects::{OTHER_ARCHITECTURE, instructions};
use super::*;
use crate::process::binary::{Binary, Proof};
use crate::process::elf::Elf;
use crate::process::files::RegularFile;
use crate::process::{Region, SpaceId, contained_panics};

pub fn binary(path: &Path) -> Binary {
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
    let is_described = |rule: &str, flags: &str| {
        let source = format!("f: .cfi_startproc; {rule}; nop; .cfi_endproc");
        let build =
            format!("echo '{source}' | cc -shared -nostdlib {flags} -xassembler - -o names");
        let workshop = Workshop::new(&build);
        let binary = binary(&workshop.path("names"));
        let start = binary.elf().unwrap().section(".text").unwrap().sh_addr.get(Le);
        binary.function_bounds(start).is_some()
    };
    for flags in ["-Wl,--eh-frame-hdr", "-Wl,--no-eh-frame-hdr"] {
        assert!(is_described("nop", flags));
        // DW_CFA_def_cfa_expression { DW_OP_skip -3 }
        assert!(!is_described(".cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff", flags));
    }
}

/// Damages a file in many ways, and gives `examine` each. A contained panic fails too.
pub fn fuzz(workshop: &Workshop, file: &str, sections: &[&str], cases: u32, examine: impl Fn()) {
    let (path, original) = (workshop.path(file), fs::read(workshop.path(file)).unwrap());
    let elf = Elf::parse(RegularFile::open(&path).unwrap().into()).unwrap();
    let bytes_of = |name: &&str| {
        let section = elf.section(name).expect(name);
        let start = section.sh_offset.get(Le) as usize;
        start..start + section.sh_size.get(Le) as usize
    };
    let headers = [0..800, original.len().saturating_sub(2400)..original.len()];
    let places = prop::strategy::Union::new(sections.iter().map(bytes_of).chain(headers));
    let damage =
        prop::collection::vec((places, prop_oneof![Just(0xff), Just(0), any::<u8>()]), 1..12);
    let outcome = TestRunner::new(crate::seeded_cases(cases)).run(&damage, |damage| {
        let mut bytes = original.clone();
        damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        fs::write(&path, bytes).unwrap();
        let before = contained_panics();
        examine();
        prop_assert_eq!(contained_panics(), before);
        Ok(())
    });
    outcome.unwrap();
}

/// Asks all that can be asked about the program's code and data.
fn ask_all(path: &Path) {
    let (mut symbols, instructions) = instructions(path, |function| function.starts_with("case_"));
    for code in instructions.into_iter().take(200) {
        let Code::File { binary, offset } = code else { unreachable!() };
        let global = Some((binary, 0x4000 + offset % 256));
        let data = Data { global, ..Data::unmapped(SpaceId(1), 0, Region::Unknown) };
        symbols.frames(code);
        symbols.snapshot.binary(binary).function_bounds(offset);
        let stack = [code, code.offset_by(16)];
        let found = [
            symbols.accessed_object(&stack),
            symbols.argument_object(&stack),
            symbols.variable(&data),
        ];
        assert!(found.iter().flatten().all(|found| found.leaf().offset <= found.offset));
    }
}

#[test]
fn damaged_binaries_cause_no_panic() {
    let sections = ".text .plt .rela.plt .dynsym .symtab .eh_frame .eh_frame_hdr .debug_info .debug_abbrev \
        .debug_line .debug_loclists .debug_aranges";
    for compiler in ["cc".into(), format!("{OTHER_ARCHITECTURE}-linux-gnu-gcc")] {
        let workshop = Workshop::new(&format!("{compiler} -O2 -g $FIXTURES/objects.c -o objects"));
        let sections = Vec::from_iter(sections.split_whitespace());
        fuzz(&workshop, "objects", &sections, 60, || ask_all(&workshop.path("objects")));
    }
}

#[test]
fn damaged_types_cause_no_panic() {
    let workshop = Workshop::new("c++ -O2 -g $FIXTURES/names.cc -o names");
    let sections = [".debug_info", ".debug_abbrev", ".debug_str"];
    let program = binary(&workshop.path("names"));
    let data = program.elf().unwrap().section(".data").unwrap().sh_addr.get(Le);
    fuzz(&workshop, "names", &sections, 100, || {
        let (symbols, instructions) = instructions(&workshop.path("names"), |name| name == "main");
        let Some(&Code::File { binary, .. }) = instructions.first() else { return };
        for global in (0..24).map(|step| Some((binary, data + step * 12))) {
            symbols.variable(&Data { global, ..Data::unmapped(SpaceId(1), 0, Region::Unknown) });
        }
    });
}

#[test]
fn damaged_split_units_cause_no_panic() {
    let workshop = Workshop::new(
        "cc -O2 -g -gdwarf-4 -gsplit-dwarf -c $FIXTURES/objects.c; cc objects.o -o objects",
    );
    let (examine, sections) =
        (|| ask_all(&workshop.path("objects")), [".debug_info.dwo", ".debug_loc.dwo"]);
    workshop.shell("dwp -e objects -o package");
    fuzz(&workshop, "objects.dwo", &sections, 25, examine);
    workshop.shell("rm objects.dwo; mv package objects.dwp");
    fuzz(&workshop, "objects.dwp", &[".debug_cu_index"], 25, examine);
}

#[test]
fn damaged_or_huge_mini_debug_info_costs_only_its_names() {
    let workshop =
        Workshop::new(&format!("cc -O2 $FIXTURES/names.c -o names; {}", debug_files::MINI));
    let has_mini =
        || binary(&workshop.path("names")).elf().and_then(Elf::mini_debug_info).is_some();
    assert!(has_mini());
    workshop.shell("cp names whole");
    fuzz(&workshop, "names", &[".gnu_debugdata"], 60, || {
        _ = binary(&workshop.path("names")).symbols()
    });
    workshop.shell("xz --lzma2=dict=512M,mf=hc3 -kf mini; objcopy --update-section .gnu_debugdata=mini.xz whole names");
    assert!(!has_mini(), "its dictionary is past the limit");
}
