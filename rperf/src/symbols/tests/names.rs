use super::*;
use crate::process::Region;

#[test]
fn c_is_named_however_it_is_built() {
    for flags in ["", "-no-pie -gdwarf-4", "-gdwarf-2", "-static -DSTATIC", "-flto", "-gz"] {
        println!("{flags}");
        let workshop = Workshop::new(&format!("cc -O2 -g {flags} $FIXTURES/names.c -o names"));
        let mut run = workshop.run("./names");
        run.assert_fully_named();
        assert_eq!(run.name("padding").as_deref(), Some("stats+0x2"));
        assert_eq!((run.data("heap").region, run.name("heap")), (Region::Heap, None));
        assert_eq!((run.data("local").region, run.name("local")), (Region::Stack, None));
        assert_eq!(run.warnings(), "");
        let stack = run.stack();
        let is_runtime = stack.iter().map(|code| run.symbols().frames(*code)[0].is_runtime);
        assert_eq!(is_runtime.take(4).collect::<Vec<_>>(), [false, false, false, true]);
    }
}

#[test]
fn cpp_names_have_their_scope_and_no_library_layers() {
    for flags in ["", "-gdwarf-4 -fdebug-types-section"] {
        let workshop = Workshop::new(&format!("c++ -O2 -g {flags} $FIXTURES/names.cc -o names"));
        workshop.run("./names").assert_variables();
    }
}

#[test]
fn rust_names_have_no_wrappers_and_show_their_mutex() {
    let workshop = Workshop::new("rustc --edition 2024 -O -g $FIXTURES/names.rs");
    let mut run = workshop.run("./names");
    run.assert_variables();
    for line in run.lines("mutex") {
        let data = run.processes.data_at(run.pid, LATEST, hex(&line[0]));
        let steps = run.symbols().variable(&data).unwrap().steps;
        let is_mutex = |name: &String| name.starts_with("Mutex<");
        let mutex = steps.iter().find(|step| step.type_name.as_ref().is_some_and(is_mutex));
        assert_eq!(mutex.map(|step| &step.path), Some(&line[1]), "{steps:?}");
    }
}

#[test]
fn less_debug_info_gives_plainer_names_and_a_hint() {
    let workshop = Workshop::new("cc -O2 $FIXTURES/names.c -o plain; strip plain -o stripped");
    let mut plain = workshop.run("./plain");
    assert_eq!(plain.name("variable").as_deref(), Some("stats+0x8"));
    assert_eq!(plain.functions()[..3], ["leaf", "outer", "main"]);
    assert!(plain.warnings().starts_with("no debug info in plain:"));

    let mut stripped = workshop.run("./stripped");
    assert_eq!(stripped.name("variable"), None);
    assert_eq!(stripped.data("variable").region.to_string(), "data of stripped");
    assert!(stripped.functions()[..3].iter().all(|name| name.starts_with("stripped+0x")));
    assert!(stripped.warnings().starts_with("no symbols in stripped:"));

    let [with_symbols, without] = [plain, stripped].map(|mut run| {
        let leaf = run.stack()[0];
        run.processes.code_bytes(leaf, 8).unwrap()
    });
    assert_eq!(with_symbols, without);
}
