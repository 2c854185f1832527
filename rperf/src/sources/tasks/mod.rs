//! The states of goroutines, futures and coroutines, sampled from their process's memory.

mod actors;
pub mod lock_rows;
mod looker;
pub mod meaning;
mod memory;
mod points;
pub mod sampler;
pub mod tracker;

use std::time::Duration;

use anyhow::Result;

use self::sampler::Sampler;
use crate::kernel::btf::Btf;
use crate::probes::{Config, Configure};
use crate::recorder::Session;
use crate::runtimes::task_log::ProbedLog;
use crate::schema::Header;
use crate::targets::Target;
use crate::tracer::source::{Addition, Opened, TraceSource};

#[derive(Clone, Debug, Default)]
pub struct Options {}

impl Configure for Options {
    fn configure(&self, _: &mut Config, _: &Btf, _: &Target) -> Result<()> {
        Ok(())
    }
}

pub fn open(session: &mut Session, _: &Options) -> Opened {
    session.runtimes.sightings = Some(Vec::new());
    session.runtimes.probed_waits = ProbedLog::keeping();
    Ok(Some(Box::new(Sampler::default())))
}

impl TraceSource for Sampler {
    fn take(&mut self, session: &mut Session, _: Duration) -> Result<Addition> {
        let mut gaps = Header::default();
        let sampled = Sampler::take(self, session, &mut gaps);
        let log = session.runtimes.probed_waits.clone();
        Ok(Box::new(move |builder| {
            builder.trace.header.add_gaps(&gaps);
            // The lock source has ended its period by now, and so has logged the open waits.
            let mut probed = log.take_until(builder.trace.schedule.window.end);
            for sampled in sampled {
                let probed = probed.remove(&sampled.runtime).unwrap_or_default();
                actors::add(sampled, probed, builder);
            }
        }))
    }
}
