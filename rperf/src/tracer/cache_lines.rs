//! The software engine of `c2c`, as a source of the trace.

use std::time::Duration;

use anyhow::Result;

use super::naming::resources::Resources;
use super::naming::sites::Sites;
use super::source::{Addition, Opened, TraceSource};
use crate::kernel::topology::cache_line_size;
use crate::recorder::{self, Due, Session, Source};
use crate::reports::c2c;
use crate::reports::c2c::report::{CostlySite, Verdict};
use crate::schema::Kind;
use crate::sources::clock::Clock;
use crate::sources::memory::software::Sampler;
use crate::trace::SharedLine;

/// Its accesses are judged once, so only the last period has them.
struct CacheLines {
    sampler: Option<Sampler>,
    is_stopped: bool,
}

pub fn open(session: &mut Session, clock: &mut Clock) -> Opened {
    let sampler = Some(Sampler::open(session, clock, cache_line_size(), true)?);
    Ok(Some(Box::new(CacheLines { sampler, is_stopped: false })))
}

impl Source for CacheLines {
    fn due(&self) -> Due<'_> {
        self.sampler.as_ref().map_or_else(|| Box::pin(std::future::pending()) as _, Source::due)
    }

    fn drain(&mut self, session: &mut Session) {
        self.sampler.iter_mut().for_each(|sampler| sampler.drain(session));
    }

    fn stop(&mut self, session: &mut Session) {
        self.is_stopped = true;
        self.sampler.iter_mut().for_each(|sampler| sampler.stop(session));
    }
}

impl TraceSource for CacheLines {
    fn take(&mut self, session: &mut Session, period: Duration) -> Result<Addition> {
        let Some(sampler) = self.sampler.take_if(|_| self.is_stopped) else {
            return Ok(Box::new(|_| {}));
        };
        let header = recorder::header(c2c::report::SCHEMA, &session.target.description, period);
        let capture = c2c::live::software_capture(sampler, session, header);
        Ok(Box::new(|builder| {
            let report = capture.into_report(builder.symbols);
            let trace = &mut builder.trace;
            trace.shared_lines = shared_lines(&report, &builder.resources, &mut builder.sites);
            trace.header.add_gaps(&report.header);
            trace.attachments.c2c = Some(report);
        }))
    }
}

fn shared_lines(
    report: &c2c::report::Report,
    resources: &Resources,
    sites: &mut Sites,
) -> Vec<SharedLine> {
    let line = |finding: &c2c::report::Finding| {
        let is_false = matches!(finding.verdict?, Verdict::FalseSharing | Verdict::Both);
        let holds = |word: u64| {
            finding.addresses.iter().any(|line| word.wrapping_sub(line.0) < report.line_size.into())
        };
        let awaited = resources.addresses.iter().find(|(word, _)| holds(*word));
        let weighted = |it: &CostlySite| (sites.adopt(&it.site), it.cost_ns.unwrap_or(it.samples));
        Some(SharedLine {
            kind: if is_false { Kind::FalseSharing } else { Kind::TrueSharing },
            name: finding.name.clone(),
            // The samples that spin are charged as such.
            cost_ns: finding.cost_ns?.checked_sub(finding.spin_ns).filter(|_| !finding.minor)?,
            resource: awaited.map(|(_, id)| *id).filter(|_| finding.is_lock || !is_false),
            sites: finding.sites.iter().map(weighted).collect(),
            fix: finding.fix.clone(),
        })
    };
    report.findings.iter().filter_map(line).collect()
}
