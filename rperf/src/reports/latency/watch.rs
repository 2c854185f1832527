//! The flight recorder: it analyses a period at a time, and keeps the trace of the worst alone.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;

use super::report::SCHEMA;
use super::{Report, merge};
use crate::analysis::latency;
use crate::exit::Status;
use crate::kernel::bpf;
use crate::recorder::Recorder;
use crate::sources::locks;
use crate::sources::scheduler::thinning::Detail;
use crate::targets::{Scope, TargetSpec};
use crate::text::console;
use crate::trace::Trace;
use crate::tracer::{Options, Tracer};

const PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Recording {
    report: Option<Report>,
    /// The period with the longest stall, and that stall's length.
    worst: Option<(Trace, u64)>,
}

impl Recording {
    fn add(&mut self, report: Report, trace: Option<Trace>) {
        let longest = report.stalls.first().map_or(0, |stall| stall.duration_ns);
        if self.worst.as_ref().is_none_or(|(_, worst)| longest > *worst) {
            self.worst = trace.map(|trace| (trace, longest));
        }
        match &mut self.report {
            Some(all) => merge::merge(all, report, true),
            None => self.report = Some(report),
        }
    }
}

/// Records a target until its window ends. The trace is there if `keeps_trace` asks for it.
pub async fn record(
    spec: TargetSpec,
    slower_than: Option<u64>,
    keeps_trace: bool,
) -> Result<(Report, Option<Trace>, Status)> {
    bpf::require_privileges("rperf latency")?;
    let recorder = Recorder::prepare(spec)?;
    let is_named = !matches!(recorder.session.target.scope, Scope::System);
    // Only goroutines' locks need probes of their own.
    let locks = locks::Options {
        kernel: false,
        system_calls: false,
        hardware_counters: false,
        ..Default::default()
    };
    let options = Options {
        stacks: is_named,
        locks: is_named.then_some(locks),
        tasks: is_named.then(Default::default),
        commands: is_named.then(Default::default),
        sockets: Some(Default::default()),
        detail: Detail::Grid,
        ..Options::default()
    };
    let mut tracer = Tracer::start(recorder, options)?;
    let target = &tracer.recorder.session.target;
    if target.spec.command.is_empty() {
        let target = &target.description;
        console::progress(&format!("watching {target}; Ctrl-C ends it and prints the report"));
    }
    let analyse = move |mut trace: Trace| {
        trace.header.schema = SCHEMA.into();
        (latency::report(&trace, slower_than), keeps_trace.then_some(trace))
    };
    let mut recording = Recording::default();
    while let ControlFlow::Continue(()) = tracer.run_until(tokio::time::sleep(PERIOD)).await {
        let (report, trace) = tracer.take(analyse).await?;
        recording.add(report, trace);
    }
    let (trace, status) = tracer.finish().await?;
    let (report, trace) = analyse(trace);
    recording.add(report, trace);
    Ok((recording.report.unwrap_or_default(), recording.worst.map(|(trace, _)| trace), status))
}
