//! Watching locks: attaches the probes, keeps their tables empty, and makes reports of them.

mod aliases;
pub mod blind_spots;
pub mod figures;
mod futexes;
pub mod histogram;
mod layout;
mod open_waits;
mod probes;
mod sleepers;
mod spin_counters;
mod tables;
pub mod totals;

use std::future::pending;
use std::time::{Duration, Instant};

use anyhow::Result;
use rperf_common::lock::state;
use tokio::time::{Interval, MissedTickBehavior, interval_at};

use self::{
    futexes::Futexes, open_waits::Examined, probes::Probes, spin_counters::SpinCounters,
    tables::Tables,
};
use super::locks::totals::Ledger;
use crate::kernel::bpf::{self, ProgramStats};
use crate::kernel::{self, limits};
use crate::report::Header;
use crate::report::counter::Counter;
use crate::reports::lock::analyse::{Books, Measured};
use crate::reports::lock::report;
use crate::reports::lock::report::{Report, SCHEMA};
use crate::sources::counters::Join;
use crate::symbols::Symbols;
use crate::target::{Scope, Target};

/// The kernel's tables need room only for the locks of one such period.
const HARVEST_EVERY: Duration = Duration::from_millis(250);
/// Reading a binary again is dear, so one that runs now and then is kept for this long.
const RELEASE_EVERY: Duration = Duration::from_secs(30);
/// For the maps, the programs and the target's binaries.
const LEAST_FILES: u64 = 128;

#[derive(Clone, Debug)]
pub struct Options {
    pub kernel: bool,
    /// By default, user-space locks are watched in a named target but not in the whole system.
    pub user: Option<bool>,
    pub holders: bool,
    pub by_thread: bool,
    pub by_cgroup: bool,
    pub acquired: bool,
    pub counters: bool,
    /// Join the PMU's counts to the report, which takes its counters for as long as this runs.
    pub hardware_counters: bool,
    pub min_wait: Duration,
    pub lock_slots: u32,
    pub max_stack: u32,
    /// How many single locks a report keeps apart; the rest are summed by class.
    pub most_parts: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            kernel: true,
            user: None,
            holders: true,
            by_thread: false,
            by_cgroup: false,
            acquired: false,
            counters: false,
            hardware_counters: true,
            min_wait: Duration::ZERO,
            lock_slots: 2048,
            max_stack: 16,
            most_parts: 256,
        }
    }
}

pub struct Capture {
    probes: Probes,
    tables: Tables,
    futexes: Option<Futexes>,
    spin_counters: Option<SpinCounters>,
    symbols: Symbols,
    ledger: Ledger,
    books: Books,
    join: Join,
    harvests: Interval,
    traced: Vec<report::Scope>,
    warnings: Vec<String>,
    is_system_wide: bool,
    stuck: Vec<Examined>,
    since: Instant,
    last_release: Instant,
    misses_before: u64,
}

impl Capture {
    /// Call this between `Target::prepare` and [`Capture::start`].
    pub fn attach(target: &Target, options: Options) -> Result<Self> {
        let wants_user = options.user.unwrap_or(!matches!(target.scope, Scope::System));
        limits::require_open_files(LEAST_FILES + 2 * target.cpus.len() as u64)?;
        let mut probes = Probes::open(target, &options, wants_user)?;
        let tables = Tables::open(&probes.ebpf, target.spec.cpus.as_deref())?;
        tables.set_members(&match &target.scope {
            Scope::Command(_) | Scope::Processes(_) => target.scope.processes(),
            scope => scope.threads(),
        });
        probes.follow(&target.scope)?;

        let mut warnings = Vec::new();
        let spin_counters =
            options.counters.then(|| SpinCounters::open(&mut probes.ebpf, &target.cpus));
        let spin_counters =
            or_warning(spin_counters, "--counters has nothing to show", &mut warnings);
        let acquisitions = options.acquired.then(|| probes.attach_acquisitions());
        let acquisitions = or_warning(
            acquisitions,
            "--acquired needs fentry and fexit, and has nothing to show",
            &mut warnings,
        );
        let user = wants_user.then(|| {
            let symbols = Symbols::watch(target)?.forgetting_ended_threads();
            probes.attach_futex(target.cpus[0])?;
            Ok((Futexes::open(&mut probes.ebpf)?, symbols))
        });
        let user = match user {
            Some(Err(error)) if options.user.is_some() => {
                return Err(anyhow::Error::context(error, "cannot watch user-space locks"));
            }
            user => or_warning(user, "user-space locks are not watched", &mut warnings),
        };
        if options.kernel {
            probes.attach_kernel()?;
            if !layout::tells_interrupts_apart(&probes.settings.layout) {
                warnings.push("on this kernel, a wait in an interrupt counts for the thread that it interrupted".into());
            }
        }

        let traced =
            [(options.kernel, report::Scope::Kernel), (user.is_some(), report::Scope::User)];
        let (futexes, symbols) = user.unzip();
        let join = if options.hardware_counters {
            Join::open(target)
        } else {
            Join::without_hardware(target)
        };
        let measured = Measured {
            acquisitions: acquisitions.is_some(),
            spin_counters: spin_counters.is_some(),
        };
        let mut harvests = interval_at((Instant::now() + HARVEST_EVERY).into(), HARVEST_EVERY);
        harvests.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            probes,
            tables,
            futexes,
            spin_counters,
            symbols: symbols.unwrap_or_default(),
            ledger: Ledger::default(),
            books: Books::new(options, measured),
            join,
            harvests,
            traced: traced
                .into_iter()
                .filter_map(|(is_on, scope)| is_on.then_some(scope))
                .collect(),
            warnings,
            is_system_wide: matches!(target.scope, Scope::System),
            stuck: Vec::new(),
            since: Instant::now(),
            last_release: Instant::now(),
            misses_before: 0,
        })
    }

    /// Starts to measure, and starts the target.
    pub fn start(&mut self, target: &mut Target) {
        self.join.start();
        self.since = Instant::now();
        self.tables.set_state(state::RUNNING);
        if self.futexes.is_some() && !matches!(target.scope, Scope::Command(_)) {
            self.sleepers();
        }
        target.start();
        if self.futexes.is_some() && !self.is_system_wide {
            self.warnings.extend(blind_spots::of_32_bit_programs(&target.scope.processes()));
        }
    }

    /// Keeps the kernel's tables empty, and never returns. Safe to cancel, as in a `select!` loop.
    pub async fn gather(&mut self) {
        loop {
            let samples = async {
                match &self.futexes {
                    Some(futexes) => futexes.wanted().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                () = self.symbols.follow(), if self.futexes.is_some() => {}
                () = samples => self.drain_samples(),
                _ = self.harvests.tick() => {
                    self.harvest();
                    if !self.is_system_wide {
                        self.remember_stuck();
                    }
                }
            }
            // In a storm there is always more to do, and the caller's signals must get their turn.
            tokio::task::yield_now().await;
        }
    }

    fn drain_samples(&mut self) {
        if let Some(futexes) = &mut self.futexes {
            futexes.drain(&mut self.symbols, &mut self.ledger);
        }
    }

    fn harvest(&mut self) {
        self.tables.harvest(&mut self.ledger);
        self.drain_samples();
        if let Some(futexes) = &mut self.futexes {
            futexes.label(&mut self.symbols, &mut self.ledger);
        }
        if self.ledger.is_full() {
            self.books.settle(std::mem::take(&mut self.ledger), &mut self.symbols);
        }
    }

    /// What happened since the start or the last report. Measuring goes on.
    pub fn take_report(&mut self, target: &Target) -> Report {
        let counters = self.join.read();
        let report = self.report(target, counters);
        if self.last_release.elapsed() >= RELEASE_EVERY {
            self.symbols.release_unused();
            self.last_release = Instant::now();
        }
        report
    }

    /// Stops measuring. Call this before `Target::finish`, while a blocked thread is still there.
    pub fn finish(mut self, target: &Target) -> Report {
        let unfinished = self.tables.stop();
        let counters = self.join.stop();
        let mut report = self.report(target, counters);
        report.header.lose("spins_never_ended", unfinished);
        report
    }

    pub fn cost(&self) -> ProgramStats {
        bpf::program_stats(&self.probes.ebpf)
    }

    fn report(&mut self, target: &Target, counters: Vec<Counter>) -> Report {
        let (now_ns, now) = (kernel::now(), Instant::now());
        let mut header =
            Header::new(SCHEMA, &target.description, now - std::mem::replace(&mut self.since, now));
        self.harvest();
        if let Scope::Cgroups(_) = target.scope {
            self.tables.set_members(&target.scope.threads());
        }
        let mut blocked = self.note_open_waits(now_ns, header.duration_ns);
        self.add_killed(&mut blocked);
        if self.spin_counters.as_ref().is_some_and(|counters| !counters.are_counting()) {
            self.books.measured.spin_counters = false;
            header
                .warn("--counters has nothing to show: another user of the PMU took its counters");
        }
        let mut report =
            self.books.close(std::mem::take(&mut self.ledger), blocked, header, &mut self.symbols);
        (report.traced, report.counters) = (self.traced.clone(), counters);
        self.explain(&mut report);
        report
    }

    /// Says what the report could not see.
    fn explain(&mut self, report: &mut Report) {
        let header = &mut report.header;
        self.tables.report_losses(header);
        let misses = self.cost().recursion_misses;
        header
            .lose("recursion_misses", misses - std::mem::replace(&mut self.misses_before, misses));
        self.warnings
            .iter()
            .cloned()
            .chain(self.join.warnings())
            .for_each(|warning| header.warn(warning));
        if self.futexes.is_some() {
            self.symbols.explain(header);
        }
        if std::mem::take(&mut self.books.has_shared_lock) && !self.is_system_wide {
            header.warn(blind_spots::SHARED_LOCK);
        }
        let is_kernel = |lock: &&report::Lock| lock.scope == report::Scope::Kernel;
        let mut kernel_locks = report.locks.iter().filter(is_kernel);
        if kernel_locks.clone().next().is_some() && self.symbols.kernel().is_empty() {
            header.warn("the kernel hides its symbols, so its locks have no names; set kernel.kptr_restrict to 1, or grant CAP_SYSLOG");
        }
        self.probes.has_silent_spinlocks &= !kernel_locks.any(|lock| lock.kind == "spinlock");
        if self.probes.has_silent_spinlocks {
            header.warn(blind_spots::SILENT_SPINLOCKS);
        }
    }
}

/// Whether `--acquired` can work here. The programs are attached for a moment, and count nothing.
pub fn try_acquisitions() -> Result<()> {
    let target = Target::prepare(Default::default())?;
    Probes::open(&target, &Options { kernel: false, ..Options::default() }, false)?
        .attach_acquisitions()
}

/// A feature that cannot be had costs a warning, and not the rest of the report.
fn or_warning<T>(
    attempt: Option<Result<T>>,
    consequence: &str,
    warnings: &mut Vec<String>,
) -> Option<T> {
    attempt?.map_err(|error| warnings.push(format!("{consequence}: {error:#}"))).ok()
}
