//! Runs the sources of a trace in one recorder, and gives a [`Trace`] for each period.

mod cache_lines;
mod counters;
mod handoffs;
pub mod naming;
mod period;
pub mod source;

use std::ops::ControlFlow;

use anyhow::Result;

use self::period::Period;
use self::source::TraceSource;
use crate::exit::Status;

use crate::probes::Configure;
use crate::recorder::{Recorder, Source};

use crate::reports::lock::live::LiveLocks;
use crate::sources::clock::{self, Clock};

use crate::sources::locks;

use crate::sources::profile::Profile;
use crate::sources::scheduler::{self, Scheduler};
use crate::sources::{commands, holdings, residency, sockets, tasks};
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
            // The schedule has every wait that sleeps, and probes on locks would slow the whole machine.
            locks: Some(locks::Options {
                kernel: false,
                system_calls: false,
                ..Default::default()
            }),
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
    clock: Clock,
    profile: Profile,
    others: Vec<Box<dyn TraceSource>>,
    scheduler: Scheduler,
}

impl Sources {
    /// The clock feeds the others, and the scheduler's window is the report's, so it starts last.
    fn all(&mut self) -> Vec<&mut dyn Source> {
        let mut all: Vec<&mut dyn Source> = vec![&mut self.clock, &mut self.profile];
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
        let mut clock = Clock::open(session, clock)?;
        let others = [
            wants_hardware.then(|| counters::open(session)),
            cache_lines.then(|| cache_lines::open(session, &mut clock)),
            sockets.map(|it| sockets::open(session, &it)),
            tasks.map(|it| tasks::open(session, &it)),
            // It names the locks that nobody waited for, so it follows all who wait.
            holdings.map(|_| holdings::open(session, &mut clock)),
            stacks.then(|| residency::open(&mut clock)),
            commands.map(|it| commands::open(session, &it)),
            locks.map(|it| Ok(Some(Box::new(LiveLocks::open(session, it)?) as _))),
        ];
        let mut sources = Sources {
            others: others
                .into_iter()
                .flatten()
                .filter_map(Result::transpose)
                .collect::<Result<_>>()?,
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
        let period = self.end_period().await?;
        let naming = self.recorder.session.name(|symbols| analyse(period.into_trace(symbols)));
        let report = self.recorder.run_beside(&mut self.sources.all(), naming).await;
        self.recorder.release_unused();
        Ok(report)
    }

    /// Stops measuring. Returns the last trace and the command's status.
    pub async fn finish(mut self) -> Result<(Trace, Status)> {
        self.recorder.stop(&mut self.sources.all(), End::Interrupted);
        let period = self.end_period().await;
        // The command goes first, so that nothing it prints lands inside the report.
        let status = self.recorder.finish().await.status;
        let period = period?;
        Ok((self.recorder.session.name(|symbols| period.into_trace(symbols)).await, status))
    }

    async fn end_period(&mut self) -> Result<Period> {
        let (recorder, sources) = (&mut self.recorder, &mut self.sources);
        let (length, session) = (recorder.end_period(), &mut recorder.session);
        sources.clock.drain(session);
        sources.profile.drain(session);
        let scheduled = sources.scheduler.take(session)?;
        let mut additions = vec![handoffs::of(&scheduled.schedule, &session.processes)];
        let samples = sources.profile.take(session);
        for source in &mut sources.others {
            source.settle(session, length).await;
            additions.push(source.take(session, length)?);
        }
        Ok(Period {
            cpus: session.target.cpus.to_vec(),
            watched_cgroups: session.target.spec.cgroups.clone(),
            header: recorder.header("", length),
            grouping: self.grouping,
            scheduled,
            samples,
            additions,
        })
    }
}
