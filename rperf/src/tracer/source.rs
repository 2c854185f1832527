//! How a source adds to a trace.

use anyhow::Result;

pub use super::naming::Builder;
use crate::recorder::{Session, Source};

/// It runs on the naming thread, once the schedule and the samples are in the trace.
pub type Addition = Box<dyn FnOnce(&mut Builder) + Send>;

pub trait TraceSource: Source {
    /// What was gathered since the start or the last call.
    fn take(&mut self, session: &mut Session) -> Result<Addition>;
}

/// `None` where the source has nothing to do.
pub type Opened = Result<Option<Box<dyn TraceSource>>>;
