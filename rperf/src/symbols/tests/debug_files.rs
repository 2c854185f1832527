use super::*;

const SPLIT: &str = "objcopy --only-keep-debug --compress-debug-sections=zstd names names.debug
    strip names; objcopy --add-gnu-debuglink=names.debug names";
pub const MINI: &str = "objcopy --only-keep-debug names mini; objcopy -N main mini; xz -k mini
    strip names; objcopy --add-section .gnu_debugdata=mini.xz names";

#[test]
fn a_debug_link_is_followed_only_to_the_right_file() {
    for build_id in ["sha1", "none"] {
        let build = format!("cc -g -Wl,--build-id={build_id} $FIXTURES/names.c");
        let workshop = Workshop::new(&format!("{build} -O2 -o names; {SPLIT}"));
        workshop.run("./names").assert_fully_named();
        workshop.shell(&format!("{build} -O1 -o names.debug"));
        assert_eq!(workshop.run("./names").name("variable"), None);
    }
}

#[test]
fn types_that_dwz_moved_to_a_shared_file_are_found() {
    let workshop = Workshop::new(
        "cc -O2 -g $FIXTURES/names.c -o c; cp c c2; c++ -O2 -g $FIXTURES/names.cc -o cpp; cp cpp cpp2
        dwz -m common.debug c c2 cpp cpp2",
    );
    workshop.run("./c").assert_fully_named();
    workshop.run("./cpp").assert_variables();
}

#[test]
fn mini_debug_info_names_what_is_not_exported() {
    let workshop = Workshop::new(&format!(
        "cc -O2 -Wl,--export-dynamic-symbol=main $FIXTURES/names.c -o names; {MINI}"
    ));
    let mut run = workshop.run("./names");
    assert_eq!(run.functions()[..3], ["leaf", "outer", "main"]);
    assert!(run.warnings().starts_with("no debug info in names:"));
}

#[test]
fn split_units_are_found_loose_moved_and_packed_or_are_missed_aloud() {
    let build = "cc -O2 -g -gdwarf-4 -gsplit-dwarf -Wl,--build-id=0xabcd0123";
    let workshop = Workshop::new(&format!(
        "mkdir build; cd build; {build} $FIXTURES/names.c -o ../names -dumpdir ./"
    ));
    workshop.shell("cd build; dwp -e ../names -o ../package");
    for rearrange in ["true", "mv build/names.dwo .", "rm names.dwo; mv package names.dwp"] {
        workshop.shell(rearrange);
        let mut run = workshop.run("./names");
        run.assert_fully_named();
        assert_eq!(run.warnings(), "", "{rearrange}");
    }
    workshop.shell("rm names.dwp");
    workshop.shell(&format!("cd build; {build} -O1 $FIXTURES/names.c -o other -dumpdir ./"));
    let mut run = workshop.run("./names");
    assert_eq!(run.functions()[..3], ["leaf", "outer", "main"]);
    let warning = run.warnings();
    assert!(warning.starts_with("no split debug info for names:") && warning.contains("abcd0123"));
}
