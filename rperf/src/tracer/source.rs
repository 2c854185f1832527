//! How a source adds to a trace.

use std::time::Duration;

use anyhow::Result;

pub use super::naming::Builder;
use crate::recorder::{Due, Session, Source};

/// It runs on the naming thread, once the schedule and the samples are in the trace.
pub type Addition = Box<dyn FnOnce(&mut Builder) + Send>;

pub trait TraceSource: Source {
    /// Waits for what its probes are still writing. `take` follows at once.
    fn settle<'a>(&'a mut self, _session: &'a mut Session, _period: Duration) -> Due<'a> {
        Box::pin(async {})
    }

    /// What was gathered in the `period` since the start or the last call.
    fn take(&mut self, session: &mut Session, period: Duration) -> Result<Addition>;
}

/// `None` where the source has nothing to do.
pub type Opened = Result<Option<Box<dyn TraceSource>>>;
