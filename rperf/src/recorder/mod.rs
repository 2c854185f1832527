//! The recorder owns the target, the window of time and the one loop. Any sources run in it together.
//!
//! A command prepares a [`Recorder`], loads the probes, opens its sources on the [`Session`], and
//! calls `start`, `run` and `finish`.

mod gaps;
mod namer;
mod source;

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::ops::ControlFlow;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rperf_common::cpu::state;

use self::namer::Namer;
pub use self::source::{Due, Session, Source};
use crate::kernel::bpf;
use crate::kernel::id_list::online_cpus;
use crate::probes::{Configure, Probes};
use crate::schema::{Header, Host};
use crate::targets::{End, Finished, Following, Target, TargetSpec};

/// Reading a binary again is dear, so one that runs now and then is kept for this long.
const RELEASE_EVERY: Duration = Duration::from_secs(30);

pub type Sources<'a, 'b> = &'a mut [&'b mut dyn Source];

pub struct Recorder {
    pub session: Session,
    started: Instant,
    /// The end of the last period that was taken.
    period_start: Instant,
    ended: Option<(End, Instant)>,
    last_release: Instant,
}

impl Recorder {
    /// Needs a tokio runtime. A command is forked, and held until [`Recorder::start`].
    pub fn prepare(spec: TargetSpec) -> Result<Self> {
        let mut target = Target::prepare(spec)?;
        target.follow_orphans(Following::WhileBusy);
        let namer = Namer::start().context("cannot start a thread")?;
        let (processes, runtimes, now) = (Default::default(), Default::default(), Instant::now());
        Ok(Self {
            session: Session {
                target,
                processes,
                runtimes,
                probes: None,
                gaps: Default::default(),
                namer,
            },
            started: now,
            period_start: now,
            ended: None,
            last_release: now,
        })
    }

    /// `purpose` is what the error for a lack of privileges starts with.
    pub fn load_probes(&mut self, purpose: &str, sources: &[&dyn Configure]) -> Result<()> {
        bpf::require_privileges(purpose)?;
        self.session.probes = Some(Probes::load(&self.session.target, sources)?);
        Ok(())
    }

    /// Opens the window, and starts the sources and then the target.
    pub fn start(&mut self, sources: Sources) -> Result<()> {
        self.session.update_processes();
        self.session.target.get_ready();
        (self.started, self.ended) = (Instant::now(), None);
        self.period_start = self.started;
        self.session.probes.iter_mut().for_each(|probes| probes.set_state(state::RUNNING));
        sources.iter_mut().try_for_each(|source| source.start(&mut self.session))?;
        self.session.target.start()
    }

    /// Drains the sources until the window ends.
    pub async fn run(&mut self, sources: Sources<'_, '_>) -> End {
        let ControlFlow::Break(end) = self.run_until(sources, pending::<Infallible>()).await;
        end
    }

    /// Drains the sources until the window ends, or else until `event` completes.
    pub async fn run_until<T>(
        &mut self,
        sources: Sources<'_, '_>,
        event: impl Future<Output = T>,
    ) -> ControlFlow<End, T> {
        let mut event = pin!(event);
        loop {
            if let Some((end, _)) = self.ended {
                return ControlFlow::Break(end);
            }
            tokio::select! {
                biased;
                end = self.session.target.ended() => self.stop(sources, end),
                value = &mut event => return ControlFlow::Continue(value),
                () = any_due(sources) => self.drain(sources),
                () = self.session.processes.due() => self.drain(sources),
            }
            // In a storm there is always more to do, and signals must get their turn.
            tokio::task::yield_now().await;
        }
    }

    /// Awaits `work`, such as the naming of a report, and goes on draining meanwhile.
    pub async fn run_beside<T>(
        &mut self,
        sources: Sources<'_, '_>,
        work: impl Future<Output = T>,
    ) -> T {
        let mut work = pin!(work);
        match self.run_until(sources, &mut work).await {
            ControlFlow::Continue(value) => value,
            ControlFlow::Break(_) => work.await,
        }
    }

    fn drain(&mut self, sources: Sources) {
        self.session.update_processes();
        sources.iter_mut().for_each(|source| source.drain(&mut self.session));
    }

    /// Closes the window, unless it is closed already.
    pub fn stop(&mut self, sources: Sources, end: End) {
        if self.ended.is_none() {
            self.session.probes.iter_mut().for_each(|probes| probes.set_state(state::CLOSING));
            sources.iter_mut().for_each(|source| source.stop(&mut self.session));
            self.ended = Some((end, Instant::now()));
            self.drain(sources);
        }
    }

    fn window_end(&self) -> Instant {
        self.ended.map_or_else(Instant::now, |(_, at)| at)
    }

    pub fn elapsed(&self) -> Duration {
        self.window_end() - self.started
    }

    /// When the current period began, from the start of the window.
    pub fn period_start(&self) -> Duration {
        self.period_start - self.started
    }

    /// Ends a period of the window and begins the next. Returns its length.
    pub fn end_period(&mut self) -> Duration {
        let end = self.window_end();
        end - std::mem::replace(&mut self.period_start, end)
    }

    /// The header of a period's report, with what the shared parts have lost and could not see.
    /// Take the sources' totals first.
    pub fn header(&mut self, schema: &str, period: Duration) -> Header {
        let Session { target, processes, runtimes, probes, gaps, .. } = &mut self.session;
        let mut header = header(schema, &target.description, period);
        target.explain(&mut header);
        gaps.explain(&target.scope, &mut header);
        probes.iter_mut().for_each(|probes| probes.explain(&mut header));
        processes.explain(&mut header);
        runtimes.explain(&mut header);
        header
    }

    /// Keeps a long watch small. Call it after a period's report has been named.
    pub fn release_unused(&mut self) {
        if self.last_release.elapsed() >= RELEASE_EVERY {
            self.session.runtimes.release_ended(&mut self.session.processes);
            self.session.processes.release_unused();
            self.last_release = Instant::now();
        }
    }

    /// Turns the probes off, and collects the command after asking it to stop if it still runs.
    pub async fn finish(&mut self) -> Finished {
        self.session.probes.iter_mut().for_each(|probes| probes.set_state(state::OFF));
        self.session.target.finish().await
    }
}

async fn any_due(sources: &[&mut dyn Source]) {
    let mut dues: Vec<_> = sources.iter().map(|source| source.due()).collect();
    poll_fn(|context| match dues.iter_mut().any(|due| due.as_mut().poll(context).is_ready()) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
    .await;
}

/// The header of a measurement that was made on this machine.
pub fn header(schema: &str, target: &str, duration: Duration) -> Header {
    let uname = rustix::system::uname();
    let text = |field: &std::ffi::CStr| Some(field.to_string_lossy().into_owned());
    Header {
        schema: schema.into(),
        host: Host {
            name: text(uname.nodename()),
            kernel: text(uname.release()),
            arch: text(uname.machine()),
            cpus: online_cpus().ok().map(|cpus| cpus.len() as u32),
        },
        target: target.into(),
        duration_ns: duration.as_nanos() as u64,
        ..Header::default()
    }
}
