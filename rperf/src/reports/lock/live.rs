//! The lock source, with the analysis that turns its totals into reports on the naming thread.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};

use super::analyse::Analysis;
use super::report::{Kind, Lock, Report, SCHEMA, Scope};
use crate::recorder::{Due, Recorder, Session, Source};
use crate::schema::Header;
use crate::sources::locks::{Locks, Options, Period, blind_spots};
use crate::sources::tasks::lock_rows;
use crate::sources::tasks::sampler::Sampler;
use crate::symbols::Symbols;
use crate::targets;
use crate::tracer::source::{Addition, TraceSource};

pub struct LiveLocks {
    source: Locks,
    /// `None` without user-space locks, and in a trace, which samples tasks itself.
    tasks: Option<Sampler>,
    /// Locked only on the naming thread. Each job that is waiting or running there holds it too.
    analysis: Arc<Mutex<Analysis>>,
    options: Options,
    /// In a trace: the period that is about to be taken.
    settled: Option<Period>,
}

impl LiveLocks {
    /// The probes must have been loaded with `options`.
    pub fn open(session: &mut Session, options: Options) -> Result<Self> {
        let source = Locks::open(session, options.clone())?;
        Ok(Self {
            tasks: source.measured.user.then(Sampler::default),
            source,
            analysis: Mutex::new(Analysis::new(options.clone())).into(),
            options,
            settled: None,
        })
    }

    /// Takes the totals of the `period` that has just ended. The future that is returned gives
    /// the named report.
    pub async fn take_report(
        &mut self,
        recorder: &mut Recorder,
        period: Duration,
    ) -> impl Future<Output = Report> + use<> {
        let taken = self.source.take(&mut recorder.session, period).await;
        let header = recorder.header(SCHEMA, period);
        let naming = self.naming(taken, &mut recorder.session);
        recorder.session.name(|symbols| naming(header, symbols))
    }

    /// The job for the naming thread. It is given a header with what the shared parts have lost.
    fn naming(
        &mut self,
        taken: Period,
        session: &mut Session,
    ) -> impl FnOnce(Header, &mut Symbols) -> Report + Send + use<> {
        let mut gaps = Header::default();
        let sampled = self.tasks.as_mut().map(|it| it.take(session, &mut gaps));
        let (options, analysis) = (self.options.clone(), self.analysis.clone());
        let is_system_wide = matches!(session.target.scope, targets::Scope::System);
        move |mut header, symbols| {
            header.add_gaps(&gaps);
            taken.lost.iter().for_each(|(cause, count)| header.lose(cause, *count));
            taken.warnings.iter().for_each(|warning| header.warn(warning));
            if ["waits_lock_table_full", "acquisitions"]
                .iter()
                .any(|cause| header.lost.contains_key(*cause))
            {
                let slots = options.lock_slots;
                header.warn(format!(
                    "more than -M {slots} locks were in use at once; raise it to count them all"
                ));
            }
            let traced = [(options.kernel, Scope::Kernel), (taken.measured.user, Scope::User)];
            let traced =
                traced.into_iter().filter_map(|(is_on, scope)| is_on.then_some(scope)).collect();

            let mut analysis = analysis.lock().expect("no job panics");
            let measured = taken.measured;
            let mut report = Report { traced, ..analysis.report(taken, header, symbols) };
            lock_rows::add_rows(&mut report.locks, &sampled.unwrap_or_default(), &options, symbols);
            let header = &mut report.header;
            symbols.explain(header);
            if std::mem::take(&mut analysis.has_shared_lock) && !is_system_wide {
                header.warn(blind_spots::SHARED_LOCK);
            }
            let mut kernel_locks =
                report.locks.iter().filter(|lock: &&Lock| lock.scope == Scope::Kernel);
            if kernel_locks.clone().next().is_some() && symbols.kernel().is_empty() {
                header.warn("the kernel hides its symbols, so its locks have no names; set kernel.kptr_restrict to 1, or grant CAP_SYSLOG");
            }
            analysis.has_seen_spinlock |= kernel_locks.any(|lock| lock.kind == Kind::Spinlock);
            if measured.has_silent_spinlocks && !analysis.has_seen_spinlock {
                header.warn(blind_spots::SILENT_SPINLOCKS);
            }
            report
        }
    }
}

impl TraceSource for LiveLocks {
    fn settle<'a>(&'a mut self, session: &'a mut Session, period: Duration) -> Due<'a> {
        Box::pin(async move { self.settled = Some(self.source.take(session, period).await) })
    }

    fn take(&mut self, session: &mut Session, _: Duration) -> Result<Addition> {
        let settled = self.settled.take().context("the locks' period has not ended")?;
        let naming = self.naming(settled, session);
        Ok(Box::new(|builder| {
            // What the trace has lost, this report lacks too, and the reverse.
            let header = Header { schema: SCHEMA.into(), ..builder.trace.header.clone() };
            let report = naming(header, builder.symbols);
            builder.trace.header = Header { schema: String::new(), ..report.header.clone() };
            builder.trace.attachments.lock = Some(report);
        }))
    }
}

impl Source for LiveLocks {
    fn start(&mut self, session: &mut Session) -> Result<()> {
        self.tasks.iter_mut().try_for_each(|tasks| tasks.start(session))?;
        self.source.start(session)
    }

    fn due(&self) -> Due<'_> {
        self.source.due()
    }

    fn drain(&mut self, session: &mut Session) {
        self.source.drain(session);
        self.tasks.iter_mut().for_each(|tasks| tasks.drain(session));
        let is_naming = Arc::strong_count(&self.analysis) > 1;
        if !is_naming && self.source.totals.is_full() {
            let (totals, measured) = (self.source.take_totals(session), self.source.measured);
            let analysis = self.analysis.clone();
            drop(session.name(move |symbols| {
                analysis.lock().expect("no job panics").add(totals, measured, symbols);
            }));
        }
    }

    fn stop(&mut self, session: &mut Session) {
        self.source.stop(session);
        self.tasks.iter_mut().for_each(|tasks| tasks.stop(session));
    }
}
