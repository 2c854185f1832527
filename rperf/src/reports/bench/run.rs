//! Runs a plan: starts the workers, steers them through the phases, and gathers the report.

use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::control::{Control, Phase};
use super::convergence::Convergence;
use super::crew::Crew;
use super::interrupt;
use super::loops::Stores;
use super::machine::Machine;
use super::memory::Region;
use super::plan::{Plan, Request};
use super::progress::Progress;
use super::report::{Report, SCHEMA, Thread, Workload};
use super::worker::Job;

const TICK: Duration = Duration::from_millis(10);
const TRIAL: Duration = Duration::from_millis(30);
/// How long workers get to hand in their figures once they are told to stop.
const PATIENCE: Duration = Duration::from_secs(60);
const PATIENCE_AFTER_SIGNAL: Duration = Duration::from_secs(3);

pub fn measure(request: Request, machine: &Machine, quiet: bool) -> Result<Report> {
    let plan = Plan::new(request, machine)?;
    let progress = Progress::new(1, quiet);
    progress.begin(&plan.workload.summary());
    run(&plan, machine, &progress)
}

pub fn run(plan: &Plan, machine: &Machine, progress: &Progress) -> Result<Report> {
    let work = &plan.workload;
    work.kernel.verify(work.access)?;
    let control = Control::new(plan.places.len())?;
    let job = Job { plan, machine, control: &control };
    let global = Region::shared(work.global_bytes, work.pages)?;
    job.initialise(&global, 0)?;
    let mut crew =
        Crew::fork(work.processes, |index, mailbox| job.process(index, &global, mailbox))?;
    while !control.all_reached(Phase::Trial) {
        interrupt::check()?;
        crew.has_finished()?;
        progress.show(0.0);
        sleep(TICK / 5);
    }
    let stores = work.stores.unwrap_or_else(|| faster_stores(&control));
    control.set_stores(stores);

    control.enter(Phase::Measure);
    let convergence = watch(&job, &mut crew, progress)?;
    control.enter(Phase::Report);
    let threads = gather(&mut crew)?;
    ensure!(
        threads.iter().any(|thread| thread.bytes > 0),
        "the run ended before any work was done; give it more time with -s"
    );
    let duration_ns = threads.iter().map(|thread| thread.runtime_ns).max().unwrap_or(1);
    let mut header = crate::recorder::header(SCHEMA, "memory", Duration::from_nanos(duration_ns));
    header.warnings = warnings(plan, &threads);
    Ok(Report {
        header,
        workload: Workload { stores: Some(stores), ..work.clone() },
        gb_per_s: threads.iter().map(|thread| thread.bytes as f64).sum::<f64>()
            / duration_ns as f64,
        threads,
        convergence,
    })
}

/// Which stores win depends on the CPU, the working set and the number of threads, so try both.
fn faster_stores(control: &Control) -> Stores {
    let bytes = || control.slots().map(|slot| slot.bytes.load(Relaxed)).sum::<u64>();
    let speed = |stores| {
        control.set_stores(stores);
        // The caches first have to fill, or to drain.
        sleep(TRIAL / 2);
        let (before, start) = (bytes(), Instant::now());
        sleep(TRIAL);
        ((bytes() - before) as f64 / start.elapsed().as_secs_f64(), stores)
    };
    control.enter(Phase::Trial);
    let speeds = [Stores::Cached, Stores::NonTemporal].repeat(2).into_iter().map(speed);
    speeds.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(Stores::Cached, |(_, stores)| stores)
}

/// Returns when the measured phase should end.
fn watch(job: &Job, crew: &mut Crew, progress: &Progress) -> Result<Option<Convergence>> {
    let (Job { plan, machine, control }, request) = (job, &job.plan.request);
    let wanted = request.show_convergence || request.stop_at_convergence;
    let mut convergence = wanted.then(Convergence::default);
    let start = Instant::now();
    loop {
        sleep(plan.time.map_or(TICK, |time| time.saturating_sub(start.elapsed()).min(TICK)));
        crew.has_finished()?;
        let elapsed = start.elapsed();
        if let Some(convergence) = &mut convergence {
            let nodes = control.slots().map(|slot| machine.topology.node_of(slot.cpu()?));
            if let Some(nodes) = nodes.collect::<Option<Vec<_>>>() {
                convergence.observe(elapsed, &nodes, plan.workload.threads);
            }
        }
        let settled = convergence.as_ref().is_some_and(|found| found.has_held(elapsed));
        let by_time = plan.time.map_or(0.0, |time| elapsed.div_duration_f64(time));
        if by_time >= 1.0
            || control.all_reached(Phase::Report)
            || interrupt::happened()
            || (settled && request.stop_at_convergence)
        {
            return Ok(convergence);
        }
        let loops = control.slot(0).loops.load(Relaxed);
        progress.show(by_time.max(request.loops.map_or(0.0, |all| loops as f64 / all as f64)));
    }
}

fn gather(crew: &mut Crew) -> Result<Vec<Thread>> {
    let mut deadline = Instant::now() + PATIENCE;
    while !crew.has_finished()? {
        if interrupt::happened() {
            deadline = deadline.min(Instant::now() + PATIENCE_AFTER_SIGNAL);
        }
        ensure!(Instant::now() < deadline, "a worker process is stopped or stuck, and was killed");
        sleep(TICK / 5);
    }
    crew.threads()
}

fn warnings(plan: &Plan, threads: &[Thread]) -> Vec<String> {
    let work = &plan.workload;
    // Shared memory cannot follow the wishes of all its threads.
    let is_unshared = work.global_bytes + work.process_bytes == 0 || threads.len() == 1;
    let is_misplaced = |(thread, place): (&Thread, &super::plan::Binding)| {
        place.node.and_then(|node| thread.percent_on(node)).is_some_and(|percent| percent < 99.0)
    };
    let is_cached = work.cache_bytes.is_some_and(|cache| work.working_set() < 2 * cache);
    let found = [
        (interrupt::happened(), "interrupted: the figures cover the time until then"),
        (
            threads.iter().any(|thread| thread.memory.is_none()),
            "the kernel does not tell where pages are (move_pages), so placement is not verified",
        ),
        (
            is_unshared && threads.iter().zip(&plan.places).any(is_misplaced),
            "some pages are not on the node that was asked for",
        ),
        (work.size_picked && is_cached, "too little memory is free to get well beyond the cache"),
    ];
    let found = found.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into());
    plan.warnings.iter().cloned().chain(found).collect()
}
