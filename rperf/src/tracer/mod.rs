//! Runs the sources of a trace in one recorder, and gives a [`Trace`] for each period.

mod handoffs;
pub mod naming;
mod period;
pub mod source;

use std::ops::ControlFlow;

use anyhow::Result;

use self::period::Period;
use self::source::TraceSource;
use crate::exit::Status;
use crate::kernel::topology::cache_line_size;
use crate::probes::Configure;
use crate::recorder::{Recorder, Source};
use crate::reports::c2c;
use crate::reports::lock::live::LiveLocks;
use crate::sources::clock::{self, Clock};
use crate::sources::counters::{Counters, software_counters};
use crate::sources::locks;
use crate::sources::memory::software;
use crate::sources::profile::Profile;
use crate::sources::scheduler::{self, Scheduler};
use crate::sources::{commands, holdings, sockets, tasks};
use crate::targets::End;
use crate::trace::Grouping;
use crate::trace::Trace;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Without them, the budget has its kinds but few names.
    pub stacks: bool,
    pub locks: Option<locks::Options>,
    /// They are in the last report only.
    pub cache_lines: bool,
    pub sockets: Option<sockets::Options>,
    pub holdings: Option<holdings::Options>,
    pub tasks: Option<tasks::Options>,
    pub commands: Option<commands::Options>,
    /// How much of the schedule is kept.
    pub detail: scheduler::thinning::Detail,
    /// Fills the report's ranking.
    pub grouping: Option<Grouping>,
}

impl Options {
    /// What `rperf why` records of a named target.
    pub fn everything() -> Self {
        Self {
            stacks: true,
            locks: Some(locks::Options { system_calls: false, ..Default::default() }),
            cache_lines: true,
            sockets: Some(Default::default()),
            holdings: Some(Default::default()),
            tasks: Some(Default::default()),
            commands: Some(Default::default()),
            detail: Default::default(),
            grouping: None,
        }
    }
}

pub struct Tracer {
    pub recorder: Recorder,
    sources: Sources,
    grouping: Option<Grouping>,
}

struct Sources {
    counters: Option<Counters>,
    locks: Option<LiveLocks>,
    clock: Clock,
    profile: Profile,
    cache_lines: Option<software::Sampler>,
    others: Vec<Box<dyn TraceSource>>,
    scheduler: Scheduler,
}

impl Sources {
    /// The scheduler's window is the report's, so it starts last.
    fn all(&mut self) -> Vec<&mut dyn Source> {
        let mut all: Vec<&mut dyn Source> = Vec::new();
        all.extend(self.counters.as_mut().map(|it| it as &mut dyn Source));
        all.extend(self.locks.as_mut().map(|it| it as &mut dyn Source));
        all.extend([&mut self.clock as &mut dyn Source, &mut self.profile]);
        all.extend(self.cache_lines.as_mut().map(|it| it as &mut dyn Source));
        all.extend(self.others.iter_mut().map(|it| it.as_mut() as &mut dyn Source));
        all.push(&mut self.scheduler);
        all
    }
}

impl Tracer {
    /// Attaches the probes, and starts the target.
    pub fn start(mut recorder: Recorder, options: Options) -> Result<Self> {
        let Options {
            stacks,
            locks,
            cache_lines,
            sockets,
            holdings,
            tasks,
            commands,
            detail,
            grouping,
        } = options;
        let clock = clock::Options {
            period: clock::PERIOD_WITH_STACKS,
            stack_stride: stacks.into(),
            compares_cpus: stacks,
        };
        let scheduler = scheduler::Options { copies_stacks: stacks };
        let mut configured: Vec<&dyn Configure> = vec![&clock, &scheduler];
        configured.extend(locks.as_ref().map(|it| it as &dyn Configure));
        configured.extend(sockets.as_ref().map(|it| it as &dyn Configure));
        configured.extend(holdings.as_ref().map(|it| it as &dyn Configure));
        configured.extend(tasks.as_ref().map(|it| it as &dyn Configure));
        recorder.load_probes("rperf why", &configured)?;

        let session = &mut recorder.session;
        session.follow_processes_on_cpus()?;
        let wants_hardware = locks.as_ref().is_some_and(|locks| locks.hardware_counters);
        let counters = wants_hardware.then(|| Counters::if_hardware(&session.target)).flatten();
        let mut clock = Clock::open(session, clock)?;
        let others = [
            sockets.map(|it| sockets::open(session, &it)),
            holdings.map(|_| holdings::open(session, &mut clock)),
            tasks.map(|it| tasks::open(session, &it)),
            commands.map(|it| commands::open(session, &it)),
        ];
        let others =
            others.into_iter().flatten().filter_map(Result::transpose).collect::<Result<_>>()?;
        let sample_lines = || software::Sampler::open(session, &mut clock, cache_line_size(), true);
        let mut sources = Sources {
            counters,
            others,
            cache_lines: cache_lines.then(sample_lines).transpose()?,
            locks: locks.map(|options| LiveLocks::open(session, options)).transpose()?,
            profile: Profile::open(&mut clock),
            clock,
            scheduler: Scheduler::open(session, scheduler)?,
        };
        sources.scheduler.set_detail(detail, session);
        if !cache_lines {
            session.processes.forget_ended_threads();
        }
        recorder.start(&mut sources.all())?;
        sources.scheduler.open_window(&recorder.session);
        Ok(Self { recorder, sources, grouping })
    }

    /// Measures until the window ends, or else until `event` completes.
    pub async fn run_until<T>(&mut self, event: impl Future<Output = T>) -> ControlFlow<End, T> {
        self.recorder.run_until(&mut self.sources.all(), event).await
    }

    /// Has the naming thread `analyse` the trace since the start or the last call. Measuring goes on.
    pub async fn take<T: Send + 'static>(
        &mut self,
        analyse: impl FnOnce(Trace) -> T + Send + 'static,
    ) -> Result<T> {
        let period = self.end_period(None).await?;
        let period = self.recorder.run_beside(&mut self.sources.all(), period).await;
        let naming = self.recorder.session.name(|symbols| analyse(period.into_trace(symbols)));
        let report = self.recorder.run_beside(&mut self.sources.all(), naming).await;
        self.recorder.release_unused();
        Ok(report)
    }

    /// Stops measuring. Returns the last trace and the command's status.
    pub async fn finish(mut self) -> Result<(Trace, Status)> {
        self.recorder.stop(&mut self.sources.all(), End::Interrupted);
        let cache_lines = self.sources.cache_lines.take();
        let period = self.end_period(cache_lines).await;
        // The command goes first, so that nothing it prints lands inside the report.
        let status = self.recorder.finish().await.status;
        let period = period?.await;
        Ok((self.recorder.session.name(|symbols| period.into_trace(symbols)).await, status))
    }

    /// The future gives the period once the other reports in it are named.
    async fn end_period(
        &mut self,
        cache_lines: Option<software::Sampler>,
    ) -> Result<impl Future<Output = Period> + use<>> {
        let (recorder, sources) = (&mut self.recorder, &mut self.sources);
        sources.clock.drain(&mut recorder.session);
        sources.profile.drain(&mut recorder.session);
        let scheduled = sources.scheduler.take(&mut recorder.session)?;
        let handoffs = handoffs::of(&scheduled.schedule, &recorder.session.processes);
        let samples = sources.profile.take(&recorder.session);
        let additions = sources.others.iter_mut().map(|it| it.take(&mut recorder.session));
        let additions = [Ok(handoffs)].into_iter().chain(additions).collect::<Result<_>>()?;
        let length = recorder.end_period();
        let counters = match &mut sources.counters {
            Some(counters) => counters.read(length),
            None => {
                let watched = recorder.session.target.cpus.iter();
                let run_ns =
                    watched.filter_map(|cpu| scheduled.cpu_times.get(cpu)).map(|it| it.run_ns);
                software_counters(run_ns.sum(), scheduled.switches, length)
            }
        };
        let lock = match &mut sources.locks {
            Some(locks) => Some(locks.take_report(recorder, length).await),
            None => None,
        };
        let mut header = recorder.header("", length);
        sources
            .counters
            .iter()
            .flat_map(Counters::warnings)
            .for_each(|warning| header.warn(warning));
        let c2c = cache_lines.map(|sampler| {
            let header = crate::recorder::header(c2c::report::SCHEMA, &header.target, length);
            let capture = c2c::live::software_capture(sampler, &recorder.session, header);
            recorder.session.name(|symbols| capture.into_report(symbols))
        });
        let target = &recorder.session.target;
        let (cpus, watched) = (target.cpus.to_vec(), target.spec.cgroups.clone());
        let grouping = self.grouping;
        Ok(async move {
            let lock = if let Some(naming) = lock { Some(naming.await) } else { None };
            let c2c = if let Some(naming) = c2c { Some(naming.await) } else { None };
            Period {
                header,
                cpus,
                scheduled,
                samples,
                additions,
                counters,
                lock,
                c2c,
                grouping,
                watched_cgroups: watched,
            }
        })
    }
}
