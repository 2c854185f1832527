//! A recorder with the lock source and the counters, which `lock`, `top` and `serve` take reports from.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;

use super::live::LiveLocks;
use super::report::Report;
use crate::exit::Status;
use crate::recorder::Recorder;
use crate::sources::counters::Counters;
use crate::sources::locks::Options;
use crate::targets::{End, TargetSpec, Ticks};
use crate::text::console;

pub struct Watch {
    pub recorder: Recorder,
    locks: LiveLocks,
    counters: Counters,
}

impl Watch {
    /// Attaches the probes, and starts the target.
    pub fn start(mut recorder: Recorder, options: Options) -> Result<Self> {
        recorder.load_probes("watching locks", &[&options])?;
        let session = &mut recorder.session;
        let mut counters = match options.hardware_counters {
            true => Counters::open(&session.target),
            false => Counters::without_hardware(&session.target),
        };
        let mut locks = LiveLocks::open(session, options)?;
        session.processes.forget_ended_threads();
        recorder.start(&mut [&mut counters, &mut locks])?;
        Ok(Self { recorder, locks, counters })
    }

    /// Measures until the window ends, or else until `event` completes.
    pub async fn run_until<T>(&mut self, event: impl Future<Output = T>) -> ControlFlow<End, T> {
        self.recorder.run_until(&mut [&mut self.counters, &mut self.locks], event).await
    }

    /// What happened since the start or the last report. Measuring goes on.
    pub async fn take_report(&mut self) -> Report {
        let naming = self.end_period().await;
        let report =
            self.recorder.run_beside(&mut [&mut self.counters, &mut self.locks], naming).await;
        self.recorder.release_unused();
        report
    }

    /// Stops measuring. Returns the last report and the command's status.
    pub async fn finish(mut self) -> (Report, Status) {
        self.recorder.stop(&mut [&mut self.counters, &mut self.locks], End::Interrupted);
        let naming = self.end_period().await;
        // The command goes first, so that nothing it prints lands inside the report.
        let status = self.recorder.finish().await.status;
        (naming.await, status)
    }

    async fn end_period(&mut self) -> impl Future<Output = Report> + use<> {
        let period = self.recorder.end_period();
        let (counters, warnings) = (self.counters.read(period), self.counters.warnings());
        let naming = self.locks.take_report(&mut self.recorder, period).await;
        async {
            let mut report = Report { counters, ..naming.await };
            warnings.into_iter().for_each(|warning| report.header.warn(warning));
            report
        }
    }
}

/// Returns the last report and the command's status. `on_interval` gets each earlier report, and
/// says whether to go on.
pub async fn watch(
    spec: TargetSpec,
    options: Options,
    interval: Option<Duration>,
    mut on_interval: impl FnMut(&Report) -> Result<bool>,
) -> Result<(Report, Status)> {
    let mut watch = Watch::start(Recorder::prepare(spec)?, options)?;
    let target = &watch.recorder.session.target;
    if target.spec.command.is_empty() {
        let target = &target.description;
        console::progress(&format!("watching {target}; Ctrl-C ends it and prints the report"));
    }
    let (mut ticks, mut goes_on) = (Ticks::every(interval), Ok(true));
    while matches!(goes_on, Ok(true)) && watch.run_until(ticks.next()).await.is_continue() {
        goes_on = on_interval(&watch.take_report().await);
    }
    let finished = watch.finish().await;
    goes_on.map(|_| finished)
}
