//! The PMU's counts, as a source of the trace.

use std::time::Duration;

use anyhow::Result;

use super::source::{Addition, Opened, TraceSource};
use crate::recorder::Session;
use crate::sources::counters::Counters;

pub fn open(session: &Session) -> Opened {
    Ok(Counters::if_hardware(&session.target).map(|counters| Box::new(counters) as _))
}

impl TraceSource for Counters {
    fn take(&mut self, _: &mut Session, period: Duration) -> Result<Addition> {
        let counters = self.read(period);
        let warnings = self.warnings();
        Ok(Box::new(move |builder| {
            builder.trace.attachments.counters = counters;
            warnings.into_iter().for_each(|warning| builder.trace.header.warn(warning));
        }))
    }
}
