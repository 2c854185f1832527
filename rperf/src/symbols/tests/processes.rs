use proptest::prelude::*;

use super::*;
use crate::kernel::sideband::{Change, Event, Map};
use crate::process::Region;

const BUILD: &str = "cc -O2 -g $FIXTURES/names.c -o names";

#[test]
fn a_running_process_is_named_even_if_its_file_is_deleted() {
    let workshop = Workshop::new(BUILD);
    let mut run = workshop.start("./names");
    workshop.shell("rm names");
    let scope = Scope::Processes(vec![run.pid].into());
    run.processes = run.runtime.block_on(async { Processes::watch(&scope) }).unwrap();
    run.finish();
    run.assert_fully_named();
    assert_eq!(run.processes.thread_name(run.pid).as_deref(), Some("names"));
}

fn is_open(path: &Path) -> bool {
    let links = std::fs::read_dir("/proc/self/fd").unwrap();
    links.filter_map(|link| link.ok()?.path().read_link().ok()).any(|link| link == path)
}

#[test]
fn a_binary_is_released_after_its_last_process_and_taken_up_again() {
    let workshop = Workshop::new(BUILD);
    let mut run = workshop.start("./names");
    (0..3).for_each(|_| run.processes.release_unused());
    assert!(is_open(&workshop.path("names")));
    run.finish();
    run.processes.release_unused();
    assert!(is_open(&workshop.path("names")), "its last waits may not be in a report yet");
    run.assert_fully_named();
    run.processes.release_unused();
    run.symbols();
    assert!(!is_open(&workshop.path("names")));

    let mut again = workshop.start("./names");
    std::mem::swap(&mut again.processes, &mut run.processes);
    again.processes.space_of(again.pid, LATEST);
    again.finish();
    workshop.shell("rm names");
    again.assert_fully_named();
}

#[test]
fn shared_memory_is_the_same_at_different_addresses() {
    let workshop = Workshop::new(BUILD);
    let mut run = workshop.run("./names");
    let [address, child] = [0, 1].map(|word| hex(&run.lines("child")[0][word]));
    let (ours, theirs) = (run.data("shared"), run.processes.data_at(child as u32, LATEST, address));
    assert!(ours.address != theirs.address && ours.space != theirs.space);
    assert!(ours.shared.is_some() && ours.shared == theirs.shared);
    assert_eq!(
        run.processes.address_of_shared(run.pid, theirs.shared.unwrap()),
        Some(ours.address)
    );
    assert_eq!(run.data("heap").shared, None);
    run.pid = child as u32;
    run.assert_fully_named();
}

#[test]
fn a_library_is_named_as_it_was_at_the_time() {
    let workshop = Workshop::new(&format!(
        "{BUILD}; echo 'void entry(void) {{}}' | cc -shared -xc - -o first.so; cp first.so second.so"
    ));
    let mut run = workshop.run("./names ./first.so ./second.so");
    for (line, library) in run.lines("library").iter().zip(["first.so", "second.so"]) {
        let code = run.processes.code_at(run.pid, hex(&line[1]), hex(&line[0]));
        let frame = run.symbols().frames(code)[0].frame.clone();
        assert_eq!(frame.function, "entry");
        assert!(frame.dso.unwrap().ends_with(library));
    }
}

fn map(pid: u32, time: u64, start: u64, end: u64) -> Event {
    let map = Map { start, end, path: format!("/{time}").into(), ..Map::default() };
    Event { time, pid, tid: pid, change: Change::Map(map) }
}

fn fork(parent: u32, pid: u32, time: u64) -> Event {
    Event { time, pid, tid: pid, change: Change::Fork { parent_pid: parent, parent_tid: parent } }
}

fn mapped_at(processes: &mut Processes, pid: u32, time: u64, address: u64) -> Option<u64> {
    let Region::File(path) = processes.data_at(pid, time, address).region else { return None };
    path[1..].parse().ok()
}

#[test]
fn fork_exec_and_a_reused_pid_each_start_a_space() {
    let mut processes = Processes::default();
    let event = |time, change| Event { time, pid: 2, tid: 2, change };
    let (exec, exit) = (event(30, Change::Exec("new".into())), event(50, Change::Exit));
    let events = [fork(0, 1, 1), map(1, 10, 0, 9), fork(1, 2, 20), map(1, 25, 0, 9), exec];
    for event in events.into_iter().chain([map(2, 40, 0, 9), exit, fork(1, 2, 60)]) {
        processes.apply(event);
    }
    let times = [27, 45, 65];
    assert_eq!(times.map(|time| mapped_at(&mut processes, 2, time, 5)), [10, 40, 25].map(Some));
    let [forked, execed, reused] = times.map(|time| processes.space_of(2, time));
    assert!(forked != execed && execed != reused && reused != forked);
}

#[test]
fn a_fork_storm_keeps_only_the_recent_dead() {
    let mut processes = Processes::default();
    [fork(0, 1, 1), map(1, 2, 0, 9)].into_iter().for_each(|event| processes.apply(event));
    for pid in 2..20_000 {
        processes.apply(fork(1, pid, pid.into()));
        processes.apply(Event { time: pid.into(), pid, tid: pid, change: Change::Exit });
    }
    let known = (1..20_000).filter(|pid| processes.space_of(*pid, LATEST).0 >> 63 == 0).count();
    assert_eq!(known, 2049);
    assert_eq!(mapped_at(&mut processes, 19_000, LATEST, 5), Some(2));
}

proptest! {
    #![proptest_config(crate::seeded_cases(64))]

    #[test]
    fn an_address_belongs_to_the_last_mapping_made_over_it(
        ranges in prop::collection::vec((0..40u64, 1..20u64), 1..25),
    ) {
        let mut processes = Processes::default();
        processes.apply(fork(0, 1, 0));
        for (time, (start, length)) in (0..).zip(&ranges) {
            processes.apply(map(1, time, *start, start + length));
        }
        for (time, address) in (0..ranges.len()).flat_map(|time| (0..60).map(move |at| (time, at))) {
            let covers = |(start, length): &(u64, u64)| (*start..start + length).contains(&address);
            if let Some(last) = ranges[..=time].iter().rposition(covers) {
                prop_assert_eq!(mapped_at(&mut processes, 1, time as u64, address), Some(last as u64));
            }
        }
    }
}
