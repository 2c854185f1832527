//! Records a target's trace.

use anyhow::Result;

use crate::exit::Status;
use crate::recorder::Recorder;
use crate::targets::{Scope, TargetSpec};
use crate::text::console;
use crate::trace::{Grouping, Trace};
use crate::tracer::{Options, Tracer};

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
