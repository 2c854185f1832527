//! Waits for locks: attaches the probes, and keeps their tables empty.

mod aliases;
pub mod blind_spots;
mod classified;
pub mod cpu_use;
pub mod figures;
mod futexes;
mod goroutines;
pub mod histogram;
mod layout;
mod open_waits;
mod options;
mod parkers;
mod postgres;
mod programs;
mod settings;
pub mod sleepers;
mod spin_counters;
mod tables;
pub mod totals;
mod turns;

use std::time::Duration;

use anyhow::Result;
use rperf_common::cpu::state;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use self::cpu_use::{CpuMeter, CpuUse};
use self::futexes::Futexes;
use self::goroutines::Goroutines;
pub use self::open_waits::BlockedThread;
use self::open_waits::{ExaminedWait, Examiner};
pub use self::options::Options;
use self::postgres::PostgresProbes;
use self::spin_counters::SpinCounters;
use self::tables::{GRACE, Tables};
use self::totals::Totals;
use crate::kernel;
use crate::kernel::perf_event::PerfEvent;
use crate::probes::layout::{layout, tells_interrupts_apart};
use crate::recorder::{Due, Recorder, Session, Source};
use crate::targets::Scope;

/// The kernel's tables need room only for the locks of one such period.
const HARVEST_EVERY: Duration = Duration::from_millis(250);
/// How long a report waits for a probe whose CPU was taken away, and for the last spins to end.
const PROBE_PATIENCE: Duration = Duration::from_millis(200);
const SPIN_PATIENCE: Duration = Duration::from_millis(20);

/// Which waits and optional figures the probes took.
#[derive(Clone, Copy)]
pub struct Measured {
    pub user: bool,
    pub acquisitions: bool,
    pub spin_counters: bool,
    /// This kernel's spinlocks are thought to emit no events.
    pub has_silent_spinlocks: bool,
}

/// All that was gathered in one period, not yet named.
pub struct Period {
    pub totals: Totals,
    pub blocked: Vec<BlockedThread>,
    pub measured: Measured,
    pub cpu: Option<CpuUse>,
    pub warnings: Vec<String>,
    pub lost: Vec<(&'static str, u64)>,
}

pub struct Locks {
    options: Options,
    tables: Tables,
    futexes: Option<Futexes>,
    _futex_tracepoints: Option<Vec<PerfEvent>>,
    goroutines: Option<Goroutines>,
    postgres: Option<PostgresProbes>,
    spin_counters: Option<SpinCounters>,
    pub totals: Totals,
    pub measured: Measured,
    /// `None` for the whole system.
    cpu_meter: Option<CpuMeter>,
    next_harvest: Instant,
    stopped_at_ns: Option<u64>,
    warnings: Vec<String>,
    stuck: Vec<ExaminedWait>,
}

impl Locks {
    /// The probes must have been loaded with `options`.
    pub fn open(session: &mut Session, options: Options) -> Result<Self> {
        let (cpus, wants_user) = (session.target.cpus.clone(), options.wants_user(&session.target));
        let mut warnings = Vec::new();
        let probes = session.probes()?;
        let spin_counters = options.counters.then(|| SpinCounters::open(&mut probes.ebpf, &cpus));
        let spin_counters =
            or_warning(spin_counters, "--counters has nothing to show", &mut warnings);
        let acquisitions = or_warning(
            options.acquired.then(|| programs::attach_acquisitions(probes)),
            "--acquired needs fentry and fexit, and has nothing to show",
            &mut warnings,
        );
        if wants_user && !options.system_calls {
            futexes::read_program(session);
        }
        let user = (wants_user && options.system_calls).then(|| {
            session.follow_processes()?;
            futexes::read_program(session);
            let tracepoints = programs::attach_user(session.probes()?, cpus[0])?;
            Ok((Futexes::open(&mut session.probes()?.ebpf, options.holders)?, tracepoints))
        });
        let (futexes, futex_tracepoints) = match user {
            Some(Err(error)) if options.user.is_some() => {
                return Err(anyhow::Error::context(error, "cannot watch user-space locks"));
            }
            user => or_warning(user, "user-space locks are not watched", &mut warnings).unzip(),
        };
        let probes = session.probes()?;
        if options.kernel {
            programs::attach_kernel(probes, &options)?;
            if !tells_interrupts_apart(&layout(probes.btf()?)?) {
                warnings.push("on this kernel, a wait in an interrupt counts for the thread that it interrupted".into());
            }
        }
        let measured = Measured {
            user: futexes.is_some(),
            acquisitions: acquisitions.is_some(),
            spin_counters: spin_counters.is_some(),
            has_silent_spinlocks: options.kernel
                && blind_spots::are_spinlocks_silent(probes.btf()?),
        };
        Ok(Self {
            totals: Totals::new(options.by_thread),
            goroutines: (measured.user || wants_user && !options.system_calls)
                .then(|| Goroutines::open(&mut probes.ebpf, options.clone()))
                .transpose()?,
            options,
            tables: Tables::open(&probes.ebpf)?,
            postgres: measured.user.then(|| PostgresProbes::open(&probes.ebpf)).transpose()?,
            futexes,
            _futex_tracepoints: futex_tracepoints,
            spin_counters,
            measured,
            cpu_meter: None,
            next_harvest: Instant::now() + HARVEST_EVERY,
            stopped_at_ns: None,
            warnings,
            stuck: Vec::new(),
        })
    }

    fn examiner<'a>(&'a mut self, session: &'a mut Session) -> Examiner<'a> {
        let Self { options, futexes, totals, warnings, stuck, .. } = self;
        Examiner { session, options, futexes: futexes.as_mut(), totals, warnings, stuck }
    }

    fn drain_samples(&mut self, session: &mut Session) {
        if let Some(futexes) = &mut self.futexes {
            futexes.drain(session, &mut self.totals);
        }
        self.goroutines
            .iter_mut()
            .for_each(|goroutines| goroutines.drain(session, &mut self.totals));
    }

    fn collect(&mut self, session: &mut Session) -> bool {
        let has_collected = self.tables.collect(&mut self.totals, &mut session.processes);
        self.drain_samples(session);
        if let Some(futexes) = self.futexes.as_mut().filter(|_| has_collected) {
            futexes.classified.label(session, &mut self.totals);
        }
        has_collected
    }

    /// Collects all that the tables hold now. False if a probe kept a generation in use.
    async fn collect_all(&mut self, session: &mut Session) -> bool {
        let give_up = Instant::now() + PROBE_PATIENCE;
        for _ in 0..=u8::from(self.tables.has_retired()) {
            self.tables.retire();
            while !self.collect(session) {
                if Instant::now() > give_up {
                    return false;
                }
                sleep(GRACE).await;
            }
        }
        true
    }

    /// The totals so far, which then start from nothing.
    pub fn take_totals(&mut self, session: &mut Session) -> Totals {
        self.futexes
            .iter_mut()
            .for_each(|futexes| futexes.finish_period(session, &mut self.totals));
        self.totals.take()
    }

    fn follow_postgres(&mut self, session: &mut Session) {
        let attempt = self.postgres.as_mut().map(|postgres| postgres.attach_if_needed(session));
        or_warning(attempt, "PostgreSQL's heavyweight locks are not seen", &mut self.warnings);
    }

    /// What happened in the `period` that has just ended. After the last one, call this before
    /// `Recorder::finish`, while a blocked thread is still there.
    pub async fn take(&mut self, session: &mut Session, period: Duration) -> Period {
        let now_ns = self.stopped_at_ns.unwrap_or_else(kernel::now);
        let cpu = self.cpu_meter.as_mut().and_then(|meter| meter.take(period));
        let mut lost = Vec::new();
        if self.stopped_at_ns.is_some() {
            let give_up = Instant::now() + SPIN_PATIENCE;
            while self.tables.open_spins() > 0 && Instant::now() < give_up {
                sleep(GRACE).await;
            }
            lost.push(("spins_never_ended", self.tables.open_spins()));
            session.probes.iter_mut().for_each(|probes| probes.set_state(state::OFF));
        }
        // While measuring goes on, what is left comes in a later period.
        if !self.collect_all(session).await && self.stopped_at_ns.is_some() {
            lost.push(("locks_in_a_busy_table", self.tables.uncollected()));
        }
        session.probes.iter().for_each(|probes| probes.members.refresh(&session.target.scope));
        let waits = self.tables.open_waits();
        let mut blocked =
            self.examiner(session).blocked_threads(waits, now_ns, period.as_nanos() as u64);
        let mut warnings = self.warnings.clone();
        if let Some(goroutines) = &mut self.goroutines {
            blocked.extend(goroutines.blocked(now_ns, period.as_nanos() as u64, &mut self.totals));
            warnings.extend(goroutines.warnings.iter().cloned());
        }
        if self.spin_counters.as_ref().is_some_and(|counters| !counters.are_counting()) {
            self.measured.spin_counters = false;
            warnings.push(
                "--counters has nothing to show: another user of the PMU took its counters".into(),
            );
        }
        let totals = self.take_totals(session);
        Period { totals, blocked, measured: self.measured, cpu, warnings, lost }
    }
}

impl Source for Locks {
    fn start(&mut self, session: &mut Session) -> Result<()> {
        if self.futexes.is_some() && !matches!(session.target.scope, Scope::Command(_)) {
            self.follow_postgres(session);
            self.postgres.iter().for_each(PostgresProbes::note_events);
            self.drain_samples(session);
            self.examiner(session).sleepers();
            self.postgres.iter().for_each(PostgresProbes::forget_events);
        }
        let is_named = !matches!(session.target.scope, Scope::System);
        self.cpu_meter = is_named.then(|| CpuMeter::start(&session.target));
        Ok(())
    }

    fn due(&self) -> Due<'_> {
        let due =
            if self.tables.has_retired() { Instant::now() + GRACE } else { self.next_harvest };
        match (&self.futexes, &self.goroutines) {
            (Some(futexes), Some(goroutines)) => Box::pin(async move {
                tokio::select! {
                    _ = timeout_at(due, futexes.ring.wanted()) => {}
                    () = goroutines.due() => {}
                }
            }),
            (_, Some(goroutines)) => {
                Box::pin(async move { drop(timeout_at(due, goroutines.due()).await) })
            }
            _ => Box::pin(sleep_until(due)),
        }
    }

    fn drain(&mut self, session: &mut Session) {
        let is_named = !matches!(session.target.scope, Scope::System);
        if self.collect(session) && is_named && self.futexes.is_some() {
            let waits = self.tables.open_waits();
            self.examiner(session).remember_stuck(waits);
        }
        self.futexes.iter_mut().for_each(|futexes| futexes.turns.look());
        if Instant::now() >= self.next_harvest {
            self.follow_postgres(session);
            self.cpu_meter.iter_mut().for_each(|meter| meter.poll(&session.target));
            self.tables.retire();
            self.next_harvest = Instant::now() + HARVEST_EVERY;
        }
    }

    fn stop(&mut self, _: &mut Session) {
        let now_ns = *self.stopped_at_ns.insert(kernel::now());
        self.goroutines.iter_mut().for_each(|goroutines| goroutines.stop(now_ns));
    }
}

/// Whether `--acquired` can work here. The programs are attached for a moment, and count nothing.
pub fn try_acquisitions() -> Result<()> {
    let mut recorder = Recorder::prepare(Default::default())?;
    recorder.load_probes("watching locks", &[&Options { kernel: false, ..Options::default() }])?;
    programs::attach_acquisitions(recorder.session.probes()?)
}

/// A feature that cannot be had costs a warning, and not the rest of the report.
fn or_warning<T>(
    attempt: Option<Result<T>>,
    consequence: &str,
    warnings: &mut Vec<String>,
) -> Option<T> {
    attempt?.map_err(|error| warnings.push(format!("{consequence}: {error:#}"))).ok()
}
