//! Records a target, and has each period's trace analysed.

use std::ops::ControlFlow;

use anyhow::Result;

use super::Report;
use crate::analysis;
use crate::exit::Status;
use crate::recorder::Recorder;
use crate::targets::{End, Scope, TargetSpec};
use crate::text::console;
use crate::trace::{Grouping, Trace};
use crate::tracer::{Options, Tracer};

pub struct Watch {
    pub tracer: Tracer,
}

impl Watch {
    /// Attaches the probes, and starts the target.
    pub fn start(recorder: Recorder, options: Options) -> Result<Self> {
        Ok(Self { tracer: Tracer::start(recorder, options)? })
    }

    /// Measures until the window ends, or else until `event` completes.
    pub async fn run_until<T>(&mut self, event: impl Future<Output = T>) -> ControlFlow<End, T> {
        self.tracer.run_until(event).await
    }

    /// What happened since the start or the last report. Measuring goes on.
    pub async fn take_report(&mut self) -> Result<Report> {
        self.tracer.take(|trace| analysis::why(&trace)).await
    }

    /// Stops measuring. Returns the last report and the command's status.
    pub async fn finish(self) -> Result<(Report, Status)> {
        let (trace, status) = self.tracer.finish().await?;
        Ok((analysis::why(&trace), status))
    }
}

/// Records a target until its window ends. The whole system is ranked by process, without stacks.
pub async fn record(spec: TargetSpec, grouping: Option<Grouping>) -> Result<(Trace, Status)> {
    let recorder = Recorder::prepare(spec)?;
    let options = match recorder.session.target.scope {
        Scope::System => {
            Options { grouping: grouping.or(Some(Grouping::Process)), ..Options::default() }
        }
        _ => Options { grouping, ..Options::everything() },
    };
    let mut tracer = Tracer::start(recorder, options)?;
    let target = &tracer.recorder.session.target;
    if target.spec.command.is_empty() {
        console::progress(&format!(
            "watching {}; Ctrl-C ends it and prints the report",
            target.description
        ));
    }
    let _ = tracer.run_until(std::future::pending::<()>()).await;
    tracer.finish().await
}
