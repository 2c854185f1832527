use proptest::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::kernel::pmu::fixture;

fn catalog((folder, pmus): (TempDir, Pmus)) -> (TempDir, Catalog) {
    let events = folder.path().join(".tracing");
    for (name, id) in [("sched/sched_switch", "310"), ("sched/sched_waking", "313")] {
        std::fs::create_dir_all(events.join(name)).unwrap();
        std::fs::write(events.join(name).join("id"), id).unwrap();
    }
    let tracefs = OnceCell::from(Ok(Tracefs::at(events)));
    (folder, Catalog { tracefs, ..Catalog::new(pmus) })
}

fn plain() -> (TempDir, Catalog) {
    catalog(fixture::pmus(&[("cpu/type", "4"), ("cpu/format/event", "config:0-7")]))
}

/// Each group as `name=type:config` of its events.
fn opened(catalog: &mut Catalog, list: &str) -> Vec<String> {
    let event = |event: &Event| {
        let sources = event.sources.iter().map(|source| &source.encoding);
        let sources =
            sources.map(|encoding| format!("={}:{:x}", encoding.kind, encoding.config[0]));
        event.name.clone() + &sources.collect::<String>()
    };
    let groups = catalog.groups(list).unwrap();
    groups.iter().map(|group| group.iter().map(event).collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn each_form_of_name_is_encoded() {
    let (_folder, mut catalog) = plain();
    let list = "{cycles,cs:k}:u,r1A8:k,cpu/event=0xc0,name=mine/u,cpu/branches/,sched:sched_*";
    let expected = [
        "cycles:u=0:0 cs:ku=1:3",
        "r1A8:k=4:1a8",
        "mine:u=4:c0",
        "cpu/branches/=0:4",
        "sched:sched_switch=2:136",
        "sched:sched_waking=2:139",
    ];
    assert_eq!(opened(&mut catalog, list), expected);
}

#[test]
fn modifiers_exclude_what_they_do_not_name() {
    let (_folder, mut catalog) = plain();
    for (name, excluded) in [("cycles", [0, 0, 0]), ("cycles:u", [0, 1, 1]), ("cs:kh", [1, 0, 0])] {
        let event = &catalog.groups(name).unwrap()[0][0];
        let attr = event.attr(&event.sources[0], true);
        assert_eq!([attr.exclude_user(), attr.exclude_kernel(), attr.exclude_hv()], excluded);
    }
}

#[test]
fn a_hybrid_cpu_counts_on_each_kind_of_core() {
    let (_folder, mut catalog) = catalog(fixture::hybrid());
    let expected = [
        "task-clock=1:1",
        "cpu_atom/cycles/u=0:a00000000 cpu_atom/r3c/=10:3c",
        "cpu_core/cycles/u=0:400000000 cpu_core/r3c/=4:3c",
        "cpu_atom/mem-loads/=10:5d0",
        "cpu_core/mem-loads/=4:1cd",
    ];
    assert_eq!(opened(&mut catalog, "{task-clock,cycles:u,r3c},mem-loads"), expected);
    let atom = &catalog.groups("cpu_atom/cpu-cycles/").unwrap()[0][0];
    assert_eq!(atom.sources[0].reach, Reach::Cores("2-3".parse().unwrap()));
    assert_eq!(atom.generic.as_deref(), Some("cycles"));
}

#[test]
fn the_boxes_of_an_uncore_pmu_are_one_event() {
    let (_folder, mut catalog) = catalog(fixture::hybrid());
    let expected = ["imc/cas_count_read/=20:304=21:304", "CAS_COUNT_READ=20:304=21:304"];
    assert_eq!(opened(&mut catalog, "imc/cas_count_read/,CAS_COUNT_READ"), expected);
}

#[test]
fn a_misspelling_gets_a_suggestion() {
    let (_folder, mut catalog) = catalog(fixture::hybrid());
    for (typed, cure) in [
        ("cylces:u", "did you mean `cycles`?"),
        ("L1-dcache-load-mises", "did you mean `L1-dcache-load-misses`?"),
        ("sched:sched_swich", "did you mean `sched:sched_switch`?"),
        ("sched_switch", "did you mean `sched:sched_switch`?"),
        ("cpu_cor/event=1/", "did you mean `cpu_core`?"),
        ("cpu_core/mem-load/", "did you mean `mem-loads`?"),
        ("zzzzzzzz", "`zzzzzzzz`; `rperf list`"),
        ("cycles:pp", "is for sampling"),
        ("cycles:x", "choose from u k"),
    ] {
        let error = catalog.groups(typed).unwrap_err();
        assert!(error.is::<Usage>() && error.to_string().contains(cure), "{typed}: {error}");
    }
}

proptest! {
    #![proptest_config(crate::seeded_cases(256))]

    #[test]
    fn any_text_gives_events_or_a_usage_error(
        list in "(cycles|cpu|sched|event=|name=|r1|0x|u|é|\\.\\.|[{}/:,*= ]){0,9}",
    ) {
        match plain().1.groups(&list) {
            Ok(groups) => prop_assert!(!groups.is_empty() && !groups.iter().any(Vec::is_empty)),
            Err(error) => prop_assert!(error.is::<Usage>(), "{error}"),
        }
    }
}

#[test]
fn topdown_metrics_are_grouped_behind_slots() {
    let (_folder, mut catalog) = catalog(fixture::pmus(&[
        ("cpu/type", "4"),
        ("cpu/format/event", "config:0-7"),
        ("cpu/format/umask", "config:8-15"),
        ("cpu/events/slots", "event=0x00,umask=0x4"),
        ("cpu/events/topdown-retiring", "event=0x00,umask=0x80"),
        ("cpu/events/topdown-bad-spec", "event=0x00,umask=0x81"),
    ]));
    for (list, expected) in [
        ("slots,topdown-retiring", "slots topdown-retiring"),
        (
            "topdown-retiring,cs,slots,topdown-bad-spec",
            "cs|slots topdown-retiring topdown-bad-spec",
        ),
        ("{topdown-retiring,cycles,slots}", "slots topdown-retiring cycles"),
        ("slots,topdown-retiring:u", "slots|slots:u topdown-retiring:u"),
        ("topdown-retiring,topdown-retiring", "slots topdown-retiring|slots topdown-retiring"),
        ("slots,cycles", "slots|cycles"),
    ] {
        let groups = topdown::regroup(&catalog.groups(list).unwrap());
        let names = |group: &Group| Vec::from_iter(group.iter().map(|it| &*it.name)).join(" ");
        assert_eq!(Vec::from_iter(groups.iter().map(names)).join("|"), expected);
    }
}
