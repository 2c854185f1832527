//! One run of `rperf lock`, from attaching to the last report.

use std::time::Duration;

use anyhow::Result;

use super::{Capture, Options, Report};
use crate::exit::Status;
use crate::output::console;
use crate::target::{Target, TargetSpec, Ticks};

/// Returns the last report and the command's status. `on_interval` gets each earlier report, and
/// says whether to go on.
pub async fn watch(
    spec: TargetSpec,
    options: Options,
    interval: Option<Duration>,
    mut on_interval: impl FnMut(&Report) -> Result<bool>,
) -> Result<(Report, Status)> {
    let mut target = Target::prepare(spec)?;
    let mut capture = Capture::attach(&target, options)?;
    capture.start(&mut target);
    if target.spec.command.is_empty() {
        let target = &target.description;
        console::progress(&format!("watching {target}; Ctrl-C ends it and prints the report"));
    }
    let (mut ticks, mut goes_on) = (Ticks::every(interval), Ok(true));
    while let Ok(true) = goes_on {
        tokio::select! {
            biased;
            _ = target.ended() => break,
            () = ticks.next() => goes_on = on_interval(&capture.take_report(&target)),
            () = capture.gather() => {}
        }
    }
    let last = capture.finish(&target);
    // The command goes first, so that nothing it prints lands inside the report.
    let status = target.finish().await.status;
    goes_on.map(|_| (last, status))
}
