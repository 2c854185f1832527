//! The encodings are those of Linux's `arch/x86/events/intel/core.c` and `amd/ibs.c`.

use std::collections::BTreeSet;

use perf_event_open_sys::bindings as sys;

use super::plan::MemoryEvent;
use super::*;
use crate::kernel::id_list::online_cpus;
use crate::kernel::perf_event::PerfTarget;
use crate::kernel::pmu::{Encoding, fixture};
use crate::sources::memory::data_source::tests::{LCL_HITM, STORE};
use crate::sources::perf_data::sample::Direction;

const OPTIONS: Options =
    Options { ldlat: None, frequency: Some(999), user: true, kernel: false, line_size: 64 };
const SETTINGS: Settings = Settings {
    options: OPTIONS,
    follows_children: true,
    threads_only: false,
    starts_on_exec: true,
    physical: true,
};

const LOADS: (&str, &str) = ("events/mem-loads", "event=0xcd,umask=0x1,ldlat=3");
const AUX: (&str, &str) = ("events/mem-loads-aux", "event=0x03,umask=0x82");
const STORES: (&str, &str) = ("events/mem-stores", "event=0xcd,umask=0x2");

type Files<'a> = &'a [(&'a str, &'a str)];

fn plan_for(pmus: &[(&str, Files)], release: &str, ldlat: Option<u32>) -> Result<Plan> {
    let common = [
        ("type", "4"),
        ("caps/max_precise", "3"),
        ("format/event", "config:0-7"),
        ("format/umask", "config:8-15"),
        ("format/ldlat", "config1:0-15"),
    ];
    let files: Vec<_> = (pmus.iter())
        .flat_map(|(pmu, own)| {
            common.iter().chain(*own).map(move |(file, text)| (format!("{pmu}/{file}"), *text))
        })
        .collect();
    let (_folder, pmus) =
        fixture::pmus(&files.iter().map(|(path, text)| (&**path, *text)).collect::<Vec<_>>());
    Plan::new(&pmus, release, ldlat)
}

/// Each source's type, config, config1 and leader's config.
fn encodings(plan: &Plan) -> Vec<(u32, u64, u64, Option<u64>)> {
    let encoding = |MemoryEvent { event, leader, .. }: &MemoryEvent| {
        (event.kind, event.config[0], event.config[1], leader.as_ref().map(|aux| aux.config[0]))
    };
    plan.sources.iter().map(encoding).collect()
}

#[test]
fn skylake_samples_loads_and_stores() {
    let files = [LOADS, ("events/mem-stores", "event=0xd0,umask=0x82")];
    let plan = plan_for(&[("cpu", &files)], "6.12.0", None).unwrap();
    assert_eq!(encodings(&plan), [(4, 0x1cd, 30, None), (4, 0x82d0, 0, None)]);
    let (leader, loads) = SETTINGS.attributes(&plan.sources[0]);
    assert!(leader.is_none());
    assert_eq!([loads.precise_ip(), loads.disabled(), loads.enable_on_exec()], [2, 1, 1]);
    assert_eq!([loads.exclude_kernel(), loads.exclude_user(), loads.freq()], [1, 0, 1]);
    let wanted = sys::PERF_SAMPLE_ADDR | sys::PERF_SAMPLE_DATA_SRC | sys::PERF_SAMPLE_WEIGHT;
    let wanted = u64::from(wanted | sys::PERF_SAMPLE_PHYS_ADDR);
    assert_eq!(loads.sample_type & wanted, wanted);
    assert!(plan_for(&[("cpu", &files)], "6.12.0", Some(65_536)).is_err());
}

#[test]
fn sapphire_rapids_loads_follow_an_auxiliary_leader() {
    let plan = plan_for(&[("cpu", &[LOADS, AUX, STORES])], "6.12.0", Some(50)).unwrap();
    assert_eq!(encodings(&plan), [(4, 0x1cd, 50, Some(0x8203)), (4, 0x2cd, 0, None)]);
    let (leader, loads) = SETTINGS.attributes(&plan.sources[0]);
    let leader = leader.unwrap();
    assert_eq!([leader.disabled(), leader.enable_on_exec(), loads.disabled()], [1, 1, 0]);
    assert_eq!((leader.clockid, leader.inherit()), (loads.clockid, loads.inherit()));
}

#[test]
fn alder_lake_has_events_for_each_kind_of_core() {
    let small = [
        ("type", "10"),
        ("cpus", "16-23"),
        ("events/mem-loads", "event=0xd0,umask=0x5,ldlat=3"),
        ("events/mem-stores", "event=0xd0,umask=0x6"),
    ];
    let big = [("cpus", "0-15"), LOADS, AUX, STORES];
    let plan = plan_for(&[("cpu_atom", &small), ("cpu_core", &big)], "6.12.0", None).unwrap();
    assert_eq!(
        encodings(&plan),
        [
            (10, 0x5d0, 30, None),
            (10, 0x6d0, 0, None),
            (4, 0x1cd, 30, Some(0x8203)),
            (4, 0x2cd, 0, None)
        ]
    );
    let directions = plan.sources.iter().map(|source| source.direction.unwrap());
    assert!(directions.eq([Direction::Load, Direction::Store].repeat(2)));
    let cpus = plan.sources.iter().map(|source| source.cpus.as_ref().unwrap().to_string());
    assert_eq!(cpus.collect::<Vec<_>>(), ["16-23", "16-23", "0-15", "0-15"]);
}

#[test]
fn nehalem_samples_loads_alone() {
    let files = [("events/mem-loads", "event=0x0b,umask=0x10,ldlat=3"), ("caps/max_precise", "1")];
    let plan = plan_for(&[("cpu", &files)], "6.12.0", None).unwrap();
    assert_eq!((encodings(&plan), plan.sources[0].precise_ip), (vec![(4, 0x100b, 30, None)], 1));
    assert_eq!(plan.warnings, ["cpu samples loads but not stores"]);
}

#[test]
fn zen_uses_ibs_which_refuses_every_exclusion() {
    let pmus: [(&str, Files); 2] = [("cpu", &[]), ("ibs_op", &[("type", "11")])];
    let plan = plan_for(&pmus, "6.1.0-18-amd64", Some(50)).unwrap();
    assert_eq!(encodings(&plan), [(11, 0, 0, None)]);
    let (_, attr) = SETTINGS.attributes(&plan.sources[0]);
    assert_eq!([attr.exclude_kernel(), attr.exclude_user(), attr.exclude_guest()], [0; 3]);
    assert!(plan_for(&pmus, "5.19.0", None).unwrap_err().to_string().contains("Linux 6.1"));

    let wants = |ip, source, weight| {
        let mut sample = Sample::default();
        (sample.ip, sample.data_source, sample.weight) = (ip, Some(source), Some(weight));
        sample.address = 0x1000;
        Options { ldlat: Some(50), ..OPTIONS }.wants(&sample)
    };
    assert!(wants(1, LCL_HITM, 50) && wants(1, STORE, 0));
    assert!(!wants(1, LCL_HITM, 49) && !wants(u64::MAX, STORE, 0) && !wants(1, 1, 99));
}

#[test]
fn a_guest_without_pebs_has_no_memory_sampling() {
    let why = |pmus| plan_for(pmus, "6.12.0", None).unwrap_err().to_string();
    assert!(why(&[]).contains("no PMU"));
    assert!(why(&[("cpu", &[LOADS, ("caps/max_precise", "0")])]).contains("neither"));
    assert!(why(&[("cpu", &[])]).contains("neither"));
}

/// A software event in place of a PMU's.
fn stand_in(config: u32, direction: Direction) -> MemoryEvent {
    let software = |config: u32| Encoding::plain(sys::PERF_TYPE_SOFTWARE, config.into());
    MemoryEvent {
        name: "software".into(),
        event: software(config),
        direction: Some(direction),
        leader: Some(software(sys::PERF_COUNT_SW_DUMMY)),
        cpus: None,
        precise_ip: 0,
        can_exclude: true,
        is_optional: false,
    }
}

#[tokio::test]
async fn a_trial_passes_only_on_a_sample_with_the_right_address() {
    // The buffer faults only in the first pass, which a move to another CPU would leave unsampled.
    let mut here = rustix::thread::CpuSet::new();
    here.set(rustix::thread::sched_getcpu());
    rustix::thread::sched_setaffinity(None, &here).unwrap();
    let outcome = |config| {
        let sources = vec![stand_in(config, Direction::Load)];
        let plan = Plan { facility: "PEBS", sources, warnings: Vec::new() };
        trial::sample_own_loads(&plan).map_err(|error| error.to_string())
    };
    assert_eq!(outcome(sys::PERF_COUNT_SW_PAGE_FAULTS), Ok(()));
    assert!(outcome(sys::PERF_COUNT_SW_CPU_CLOCK).unwrap_err().contains("no data addresses"));
    assert!(outcome(sys::PERF_COUNT_SW_DUMMY).unwrap_err().contains("took no sample"));
}

#[tokio::test]
async fn page_faults_come_through_a_group_with_their_addresses() {
    const PAGES: usize = 30_000;
    let source = stand_in(sys::PERF_COUNT_SW_PAGE_FAULTS, Direction::Store);
    let physical = rustix::process::geteuid().is_root();
    let options = Options { frequency: None, ..OPTIONS };
    let settings = Settings {
        options,
        follows_children: false,
        threads_only: false,
        starts_on_exec: false,
        physical,
    };
    let tid = rustix::thread::gettid().as_raw_pid() as u32;
    let cpus = online_cpus().unwrap();
    let places: Vec<_> =
        cpus.iter().map(|cpu| PerfTarget::Thread { tid, cpu: Some(*cpu) }).collect();
    let mut events = Events::new(settings).unwrap();
    events.open(&source, &places).unwrap();
    events.start().unwrap();

    let page = rustix::param::page_size();
    let mut memory = memmap2::MmapMut::map_anon(PAGES * page).unwrap();
    memory.advise(memmap2::Advice::NoHugePage).ok();
    let (start, before) = (memory.as_ptr() as u64, crate::kernel::now());
    (0..PAGES).for_each(|index| memory[index * page + 40] = 1);
    events.stop().unwrap();

    let mut seen = BTreeSet::new();
    events.drain(|sample| {
        assert_eq!((sample.pid, sample.tid), (std::process::id(), tid));
        if let Some(offset) =
            sample.address.checked_sub(start).filter(|at| *at < memory.len() as u64)
        {
            assert!(offset % page as u64 == 40 && seen.insert(offset));
            assert!(DataSource(sample.data_source.unwrap()).is_store());
            assert!((before..crate::kernel::now()).contains(&sample.time));
            assert!(cpus.contains(&sample.cpu.unwrap()) && !is_kernel(sample.ip));
        }
    });
    assert!(!seen.is_empty());
}

#[test]
fn only_zen_3_hides_its_hitms() {
    let hides = [
        "AuthenticAMD,25,1,1",
        "AuthenticAMD,25,33",
        "AuthenticAMD,25,17",
        "AuthenticAMD,23,49",
        "GenuineIntel,6,1",
    ];
    assert_eq!(hides.map(super::hides_hitms), [true, true, false, false, false]);
}
