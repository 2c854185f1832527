//! Known answers on machines that are larger than any at hand.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::why;
use crate::analysis::simulator::Machine;
use crate::analysis::simulator::Step::{self, *};
use crate::reports::why::report::{Cause, Kind, Outcome, Report};
use crate::reports::why::sites::by_function;
use crate::trace::Primitive;
use crate::trace::schedule::{CpuTime, Waker};

fn report(machine: Machine, milliseconds: u64) -> Report {
    let report = why(&machine.record(milliseconds));
    assert_eq!(
        report.budget_ns.values().sum::<u64>(),
        u64::from(report.cores) * report.header.duration_ns
    );
    for (kind, ns) in report.budget_ns.iter().filter(|(kind, _)| **kind != Kind::Work) {
        let causes = report.causes.iter().filter(|cause| cause.kind == *kind);
        assert_eq!(causes.map(|cause| cause.core_ns).sum::<u64>(), *ns);
    }
    report
}

/// Checks a cause, and that `culprit` has nearly all of its blame.
#[track_caller]
fn check(cause: &Cause, (kind, name): (Kind, &str), cores: f64, culprit: &str) {
    assert_eq!((cause.kind, &*cause.name, cause.minor), (kind, name, false));
    assert!(
        (cause.cores / cores - 1.0).abs() < 0.12,
        "{name} has {} cores, not {cores}",
        cause.cores
    );
    let first = &by_function(&cause.culprits)[0];
    assert_eq!(first.site.function.as_deref(), Some(culprit));
    assert!(first.core_ns as f64 > 0.85 * cause.core_ns as f64, "{cause:#?}");
}

fn locked(lock: &'static str, function: &'static str) -> [Step; 4] {
    [Work("prepare", 300), Take(lock), Work(function, 300), Give(lock)]
}

proptest! {
    #![proptest_config(Config { cases: 4, rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..Config::default() })]

    /// The lock keeps two of its threads at work, and the other half of the machine does other things.
    #[test]
    fn a_holder_is_blamed_among_many_unrelated_threads(
        cpus in prop_oneof![Just(64), Just(512)],
        primitive in prop_oneof![Just(Primitive::Lock), Just(Primitive::Semaphore), Just(Primitive::Signal)],
        seed: u64,
    ) {
        let half = cpus as usize / 2;
        let machine = Machine::new(cpus, seed)
            .resource("guard", primitive, 1)
            .threads(half, "serve", &locked("guard", "update"))
            .threads(half, "compress", &[Work("deflate", 20_000)]);
        let report = report(machine, 250);
        check(&report.causes[0], (Kind::Lock, "guard"), half as f64 - 2.0, "update");
        let gain = report.causes[0].gain.unwrap();
        prop_assert!((gain.low..gain.high).contains(&(2.0 * half as f64 / (half as f64 + 2.0))));
    }

    #[test]
    fn two_causes_at_once_are_split(cpus in prop_oneof![Just(64), Just(512)], eighths in 5..7usize, seed: u64) {
        let (queueing, reading) = (cpus as usize * eighths / 8, cpus as usize * (8 - eighths) / 8);
        let machine = Machine::new(cpus, seed)
            .resource("guard", Primitive::Lock, 1)
            .resource("the disk", Primitive::Device, 0)
            .threads(queueing, "serve", &locked("guard", "update"))
            .threads(reading, "scan", &[Work("parse", 1000), Io("the disk", 3000)]);
        let report = report(machine, 200);
        check(&report.causes[0], (Kind::Lock, "guard"), queueing as f64 - 2.0, "update");
        check(&report.causes[1], (Kind::Io, "the disk"), 0.75 * reading as f64, "wait");
    }

    #[test]
    fn a_large_idle_pool_changes_nothing(workers in 8..60usize, seed: u64) {
        let causes = |parked| {
            let machine = Machine::new(64, seed)
                .resource("guard", Primitive::Lock, 1)
                .resource("jobs", Primitive::Signal, 0)
                .threads(workers, "serve", &locked("guard", "update"))
                .threads(parked, "pool", &[Take("jobs"), Work("job", 100)]);
            Vec::from_iter(report(machine, 200).causes.into_iter().map(|it| (it.kind, it.core_ns, it.minor)))
        };
        prop_assert_eq!(causes(2000), causes(0));
    }

    /// `report` checks the sums.
    #[test]
    fn any_mix_of_waits_adds_up(cpus in 1..80u32, threads in 1..200usize, us in 50..3000u64, seed: u64) {
        let steps = [Work("a", us), Take("x"), Work("b", 40), Take("y"), Io("disk", us / 9), Give("y"), Give("x"), Meet("all", threads)];
        let machine = Machine::new(cpus, seed)
            .resource("x", Primitive::Semaphore, 3)
            .resource("y", Primitive::Lock, 1)
            .resource("disk", Primitive::Device, 0)
            .resource("all", Primitive::Signal, 0)
            .threads(threads, "mix", &steps);
        prop_assert!(report(machine, 100).cores_of(Kind::Unexplained) < 0.01);
    }
}

#[test]
fn more_threads_never_come_before_the_lock_that_they_would_queue_for() {
    let machine = Machine::new(512, 1).resource("guard", Primitive::Lock, 1).threads(
        8,
        "serve",
        &locked("guard", "update"),
    );
    let causes = report(machine, 300).causes;
    check(&causes[0], (Kind::Lock, "guard"), 6.0, "update");
    assert!((3.6..4.4).contains(&causes[0].gain.unwrap().likely));
    assert_eq!((causes[1].kind, causes[1].cores.round()), (Kind::TooFewThreads, 504.0));
}

#[test]
fn waiting_while_all_cores_are_full_costs_nothing() {
    let steps =
        [Work("prepare", 5000), Take("guard"), Work("update", 5), Give("guard"), Io("disk", 500)];
    let machine = Machine::new(64, 2).resource("guard", Primitive::Lock, 1).resource(
        "disk",
        Primitive::Device,
        0,
    );
    let report = report(machine.threads(512, "serve", &steps), 400);
    assert!(report.causes.iter().all(|cause| cause.minor) && report.outcome == Some(Outcome::Busy));
}

#[test]
fn a_barrier_is_no_lock_whatever_it_is_built_from() {
    let machine = Machine::new(64, 3)
        .resource("round", Primitive::Signal, 0)
        .threads(63, "solve", &[Work("row", 2000), Meet("round", 64)])
        .threads(1, "solve", &[Work("row", 6000), Meet("round", 64)]);
    check(&report(machine, 300).causes[0], (Kind::Imbalance, "row"), 42.0, "row");
}

#[test]
fn a_thread_with_a_tiny_share_of_a_job_is_neither_its_consumer_nor_a_poller() {
    for row_us in [300, 1300] {
        let small = [Work("row", row_us), Work("tidy", row_us / 4), SpinMeet("round", 2)];
        let machine = Machine::new(2, 3)
            .resource("round", Primitive::Signal, 0)
            .threads(1, "solve", &small)
            .threads(1, "solve", &[Work("row", 20_300), SpinMeet("round", 2)]);
        check(&report(machine, 1500).causes[0], (Kind::Imbalance, "row"), 0.95, "row");
    }
}

#[test]
fn a_slower_cpu_is_told_from_more_work() {
    let with_last_thread = |us| {
        let machine = Machine::new(64, 3)
            .resource("round", Primitive::Barrier, 0)
            .threads(63, "solve", &[Work("row", 8000), Meet("round", 64)])
            .threads(1, "solve", &[Work("row", us), Meet("round", 64)]);
        report(machine.slow_down(200), 600)
    };
    let even = with_last_thread(8000);
    assert!(even.causes.iter().all(|cause| cause.minor), "{:#?}", even.causes[0]);
    assert_eq!(even.causes[0].name, "a slower CPU");
    assert!((even.causes[0].cores - 31.5).abs() < 1.5, "{}", even.causes[0].cores);
    // At the others' speed, half of the time would be left, and they would idle for half of that.
    check(&with_last_thread(16_000).causes[0], (Kind::Imbalance, "row"), 15.75, "row");
}

#[test]
fn a_lock_stays_one_when_only_the_faster_thread_waits() {
    let steps = [Work("prepare", 1500), Take("guard"), Work("update", 3000), Give("guard")];
    let machine =
        Machine::new(2, 9).resource("guard", Primitive::Signal, 1).threads(2, "serve", &steps);
    // In each round of 9 ms, the faster thread works for 4.5.
    check(&report(machine.slow_down(200), 2000).causes[0], (Kind::Lock, "guard"), 0.5, "update");
}

#[test]
fn steal_time_is_found_where_the_kernel_charges_threads_for_it() {
    let mut trace = Machine::new(8, 9).threads(8, "serve", &[Work("a", 900)]).record(500);
    let (capacity, steal_ns) = (4_000_000_000, 1_000_000_000);
    let mut charged = CpuTime { run_ns: capacity, cpu_ns: capacity };
    charged.discount(steal_ns, capacity);
    (trace.machine.cpu_times, trace.machine.steal_ns) = ([(0, charged)].into(), steal_ns);
    let report = why(&trace);
    assert_eq!([Kind::Steal, Kind::Work].map(|kind| report.cores_of(kind)), [2.0, 6.0]);
}

#[test]
fn one_stray_wake_up_makes_no_producer_of_a_timed_wait() {
    let machine = Machine::new(2, 9).resource("nap", Primitive::Signal, 0);
    let mut trace = machine
        .threads(1, "main", &[Work("step", 1000), Io("nap", 2000)])
        .threads(1, "helper", &[Work("compile", 100), Io("nap", 900_000)])
        .record(900);
    let wait = trace.schedule.waits.iter_mut().find(|it| it.tid == 0 && it.point.is_some());
    wait.unwrap().waker = Waker::Thread(1);
    let report = why(&trace);
    assert!(report.cores_of(Kind::Sleep) > 0.6 && report.cores_of(Kind::Producer) < 0.02);
}

#[test]
fn what_only_one_thread_ever_does_is_no_imbalance() {
    let machine = Machine::new(2, 9)
        .resource("jobs", Primitive::Pool, 0)
        .threads(1, "main", &[Work("step", 1000)])
        .threads(1, "helper", &[Work("compile", 60_000), Take("jobs")]);
    check(&report(machine, 600).causes[0], (Kind::Serial, "step"), 0.9, "step");
}

#[test]
fn a_phase_of_one_thread_is_serial() {
    let machine = Machine::new(64, 4)
        .resource("round", Primitive::Signal, 0)
        .threads(63, "worker", &[Meet("round", 64), Work("transform", 5000), Meet("round", 64)])
        .threads(1, "main", &[Work("load", 15_000), Meet("round", 64), Meet("round", 64)]);
    check(&report(machine, 400).causes[0], (Kind::Serial, "load"), 47.5, "load");
}

#[test]
fn consumers_wait_for_their_producer_and_for_what_that_waits_for() {
    let pipeline = |steps: &[Step]| {
        let machine = Machine::new(64, 5).resource("records", Primitive::Signal, 0).resource(
            "the disk",
            Primitive::Device,
            0,
        );
        report(
            machine
                .threads(63, "worker", &[Take("records"), Work("store", 2000)])
                .threads(1, "reader", steps),
            400,
        )
    };
    check(
        &pipeline(&[Work("parse", 500), Give("records")]).causes[0],
        (Kind::Producer, "parse"),
        59.0,
        "parse",
    );
    let reading = pipeline(&[Io("the disk", 900), Work("parse", 100), Give("records")]);
    check(&reading.causes[0], (Kind::Io, "the disk"), 55.8, "wait");
}

#[test]
fn a_holder_that_waits_for_the_disk_is_shown_there() {
    let steps = [Work("prepare", 100), Take("log"), Io("the disk", 1000), Give("log")];
    let machine = Machine::new(64, 6).resource("log", Primitive::Lock, 1).resource(
        "the disk",
        Primitive::Device,
        0,
    );
    let report = report(machine.threads(64, "commit", &steps), 300);
    check(&report.causes[0], (Kind::Lock, "log"), 63.0, "wait");
    assert_eq!(report.causes[0].culprits[0].waits_for.as_deref(), Some("the disk"));
}

#[test]
fn a_server_with_little_load_is_not_called_slow() {
    let steps = [Io("a socket", 20_000), Take("guard"), Work("update", 100), Give("guard")];
    let machine = Machine::new(64, 7).resource("guard", Primitive::Lock, 1).resource(
        "a socket",
        Primitive::Request,
        0,
    );
    let mut trace = machine.threads(32, "serve", &steps).record(400);
    assert_eq!(why(&trace).outcome, Some(Outcome::Unknown), "its sockets were not watched");
    (trace.requests.is_observed, trace.requests.listeners) = (true, vec![Default::default()]);
    let report = why(&trace);
    assert!(report.causes.iter().all(|cause| cause.minor), "{:#?}", report.causes[0]);
    assert!(report.cores_of(Kind::NoDemand) > 60.0 && report.outcome == Some(Outcome::Headroom));
}

#[test]
fn a_timer_is_a_cause_in_a_servers_handlers_and_not_in_its_housekeeping() {
    let server = |handler: &[Step]| {
        let machine = Machine::new(8, 8)
            .resource("a socket", Primitive::Request, 0)
            .resource("pace", Primitive::Timer, 0)
            .resource("back_off", Primitive::Timer, 0)
            .threads(6, "serve", handler)
            .threads(1, "clean", &[Work("evict", 200), Io("pace", 1000)]);
        report(machine, 400).causes
    };
    let underloaded = server(&[Io("a socket", 2000), Work("answer", 1000)]);
    assert!(underloaded.iter().all(|cause| cause.minor), "{:#?}", underloaded[0]);
    let slow = server(&[Io("a socket", 10), Work("answer", 1000), Io("back_off", 3000)]);
    assert_eq!((slow[0].kind, &*slow[0].name, slow[0].minor), (Kind::Sleep, "back_off", false));
}

#[test]
fn eight_threads_are_judged_alike_on_8_and_on_512_cpus() {
    for take in [Take("guard"), Spin("guard")] {
        for cpus in [8, 512] {
            let steps = [Work("prepare", 300), take, Work("update", 300), Give("guard")];
            let machine = Machine::new(cpus, 1).resource("guard", Primitive::Lock, 1);
            check(
                &report(machine.threads(8, "serve", &steps), 600).causes[0],
                (Kind::Lock, "guard"),
                6.0,
                "update",
            );
        }
    }
}

#[test]
fn a_spinlocks_holder_is_found_among_unrelated_threads() {
    let steps = [Work("prepare", 900), Spin("guard"), Work("update", 300), Give("guard")];
    let machine =
        Machine::new(32, 1).resource("guard", Primitive::Lock, 1).threads(16, "serve", &steps);
    let report = report(machine.threads(16, "compress", &[Work("deflate", 20_000)]), 600);
    check(&report.causes[0], (Kind::Lock, "guard"), 12.0, "update");
}

#[test]
fn spinning_for_threads_that_have_no_cpu_is_oversubscription() {
    let machine = Machine::new(8, 1).resource("round", Primitive::Barrier, 0).time_slice(3000);
    let report =
        report(machine.threads(16, "solve", &[Work("row", 500), SpinMeet("round", 16)]), 600);
    assert_eq!((report.causes[0].kind, report.causes[0].minor), (Kind::Oversubscription, false));
}

#[test]
fn a_quota_comes_before_the_lock_that_it_stretches() {
    let machine = Machine::new(16, 1).resource("guard", Primitive::Lock, 1).quota(2.0);
    let steps = [Work("prepare", 6000), Take("guard"), Work("update", 100), Give("guard")];
    assert_eq!(report(machine.threads(16, "serve", &steps), 1000).causes[0].kind, Kind::Quota);
}

#[test]
fn tasks_that_queue_are_judged_as_threads_are() {
    let machine = Machine::new(8, 1).resource("guard", Primitive::Lock, 1).resource(
        "pool",
        Primitive::Pool,
        0,
    );
    let machine = machine.threads(8, "worker", &[RunTasks("pool")]);
    let report = report(machine.tasks(20, "serve", &locked("guard", "update")), 600);
    check(&report.causes[0], (Kind::Lock, "guard"), 6.0, "update");
}

#[test]
fn many_small_locks_are_one_cause() {
    const LOCKS: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
    let add = |machine: Machine, lock| {
        machine.resource(lock, Primitive::Lock, 1).threads(4, "serve", &locked(lock, "update"))
    };
    let report = report(LOCKS.into_iter().fold(Machine::new(48, 1), add), 400);
    check(&report.causes[0], (Kind::Lock, "many locks"), 24.0, "update");
}

#[test]
fn a_locks_waiter_that_is_woken_and_gets_no_cpu_still_waits_for_the_lock() {
    let first_cause = |primitive, steps: &[Step]| {
        let machine = Machine::new(16, 1).resource("it", primitive, 1);
        let mut trace = machine.threads(16, "serve", steps).record(400);
        for wait in trace.schedule.waits.iter_mut().filter(|it| it.point.is_some()) {
            wait.woken = wait.start + (wait.woken - wait.start) / 10;
        }
        why(&trace).causes[0].kind
    };
    assert_eq!(first_cause(Primitive::Lock, &locked("it", "update")), Kind::Lock);
    assert_eq!(
        first_cause(Primitive::Timer, &[Work("poll", 300), Io("it", 4000)]),
        Kind::Scheduling
    );
}
