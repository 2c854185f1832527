//! The hardware engine: memory sampling by Intel PEBS and AMD IBS.

mod events;
mod plan;
#[cfg(test)]
mod tests;
mod trial;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use procfs::Current;
use tokio::time::{Instant, timeout_at};

pub use self::events::Options;
use self::events::{Events, Settings};
use self::plan::Plan;
pub use self::plan::{NO_HITMS, hides_hitms};
use super::accumulator::Accumulator;
use super::data_source::DataSource;
use super::sampled::access;
use crate::kernel::pmu::Pmus;
use crate::process::is_kernel;
use crate::recorder::{Due, Session, Source};
use crate::schema::Header;
use crate::sources::perf_data::sample::Sample;
use crate::targets::Scope;

/// Samples are taken in while the processes that they fell in are likely still to run.
const DRAIN_EVERY: Duration = Duration::from_millis(50);

fn plan(ldlat: Option<u32>) -> Result<Plan> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let plan = Plan::new(&Pmus::system(), &release, ldlat)?;
    ensure!(!this_cpu().is_some_and(|cpu| hides_hitms(&cpu)), NO_HITMS);
    Ok(plan)
}

/// As perf.data spells it: the vendor, the family and the model.
fn this_cpu() -> Option<String> {
    let cpus = procfs::CpuInfo::current().ok()?;
    let [vendor, family, model] =
        ["vendor_id", "cpu family", "model"].map(|field| cpus.get_field(0, field));
    Some(format!("{},{},{}", vendor?, family?, model?))
}

/// Whether sysfs lists memory sampling. Only [`facility`] tells whether it works.
pub fn is_offered() -> bool {
    plan(None).is_ok()
}

/// The name of this machine's memory sampling, once it has given a real sample, or why it has
/// none. Needs a tokio runtime.
pub fn facility() -> Result<&'static str> {
    let plan = plan(Some(trial::LDLAT))?;
    trial::sample_own_loads(&plan)?;
    Ok(plan.facility)
}

pub struct Sampler {
    events: Events,
    accesses: Accumulator,
    next_drain: Instant,
    options: Options,
    warnings: Vec<String>,
}

impl Sampler {
    pub fn open(session: &mut Session, options: &Options) -> Result<Self> {
        facility()?;
        session.follow_processes()?;
        let target = &session.target;
        let Plan { sources, mut warnings, .. } = plan(options.ldlat)?;
        let mut events = Events::new(Settings {
            options: *options,
            follows_children: target.scope.follows_children(),
            threads_only: target.scope.excludes_children(),
            starts_on_exec: matches!(target.scope, Scope::Command(_)),
            physical: rustix::process::geteuid().is_root(),
        })?;
        let places = target.places(true);
        for source in &sources {
            match events.open(source, &places) {
                Err(error) if source.is_optional => {
                    warnings.push(format!("stores are missed: {error}"))
                }
                outcome => outcome?,
            }
        }
        ensure!(!events.is_empty(), "the target has exited, or its CPUs cannot sample memory");
        let accesses = Accumulator::for_live_run(options.line_size);
        Ok(Self { events, accesses, next_drain: Instant::now(), options: *options, warnings })
    }

    pub fn finish(self, header: &mut Header) -> Accumulator {
        self.warnings.into_iter().for_each(|warning| header.warn(warning));
        self.events.into_lost().into_iter().for_each(|(cause, count)| header.lose(cause, count));
        self.accesses
    }
}

impl Source for Sampler {
    fn start(&mut self, _: &mut Session) -> Result<()> {
        self.events.start().context("cannot start sampling memory")
    }

    fn due(&self) -> Due<'_> {
        Box::pin(async { drop(timeout_at(self.next_drain, self.events.filling()).await) })
    }

    fn drain(&mut self, Session { processes, .. }: &mut Session) {
        self.next_drain = Instant::now() + DRAIN_EVERY;
        self.events.drain(|sample| {
            if self.options.wants(sample) {
                self.accesses.add(&access(sample, processes), processes);
            }
        });
    }

    fn stop(&mut self, _: &mut Session) {
        if let Err(error) = self.events.stop() {
            self.warnings.push(format!("sampling went on past the end: {error}"));
        }
    }
}

impl Options {
    /// IBS samples every kind of instruction in every mode, so its samples are chosen here. A load
    /// without an address is let through, to be counted as lost.
    fn wants(&self, sample: &Sample) -> bool {
        let source = DataSource(sample.data_source.unwrap_or(0));
        let is_slow = self.ldlat.is_none_or(|least| sample.weight >= Some(least.into()));
        let is_mode_wanted = if is_kernel(sample.ip) { self.kernel } else { self.user };
        is_mode_wanted
            && (source.is_store() || (source.is_load() && (is_slow || sample.address == 0)))
    }
}
