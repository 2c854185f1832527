//! What `top` and `serve` measure with: the lock probes alone, or a trace too.

use std::ops::ControlFlow;

use anyhow::Result;

use crate::analysis;
use crate::exit::Status;
use crate::recorder::Recorder;
use crate::reports::{latency, lock, why};
use crate::schema::Header;
use crate::targets::{End, Following, Scope};
use crate::trace::{Grouping, Trace};
use crate::tracer::{self, Tracer};

pub enum Watch {
    Locks(Box<lock::Watch>),
    Traced(Box<Tracer>, Analyses),
}

/// What is wanted beside the locks.
#[derive(Clone, Copy, Default)]
pub struct Analyses {
    pub budget: bool,
    /// How the budget is split.
    pub grouping: Option<Grouping>,
    pub latency: bool,
}

/// What happened in one interval.
#[derive(Clone, Default)]
pub struct Interval {
    pub locks: lock::Report,
    pub budget: Option<why::Report>,
    pub latency: Option<latency::Report>,
}

impl Watch {
    pub fn start(mut recorder: Recorder, locks: lock::Options, wanted: Analyses) -> Result<Self> {
        recorder.session.target.follow_orphans(Following::ToTheirEnd);
        if !wanted.budget && !wanted.latency {
            return Ok(Self::Locks(lock::Watch::start(recorder, locks)?.into()));
        }
        let scope = &recorder.session.target.scope;
        let options = tracer::Options {
            // The whole system's user stacks are never copied.
            stacks: !matches!(scope, Scope::System),
            locks: Some(locks),
            // Their source also knows which CPUs a command was given.
            commands: matches!(scope, Scope::Command(_)).then(Default::default),
            sockets: wanted.latency.then(Default::default),
            grouping: wanted.grouping,
            ..Default::default()
        };
        Ok(Self::Traced(Tracer::start(recorder, options)?.into(), wanted))
    }

    pub fn recorder(&mut self) -> &mut Recorder {
        match self {
            Self::Locks(watch) => &mut watch.recorder,
            Self::Traced(tracer, _) => &mut tracer.recorder,
        }
    }

    /// Measures until the window ends, or else until `event` completes.
    pub async fn run_until<T>(&mut self, event: impl Future<Output = T>) -> ControlFlow<End, T> {
        match self {
            Self::Locks(watch) => watch.run_until(event).await,
            Self::Traced(tracer, _) => tracer.run_until(event).await,
        }
    }

    pub async fn take_interval(&mut self) -> Result<Interval> {
        match *self {
            Self::Locks(ref mut watch) => Ok(watch.take_report().await.into()),
            Self::Traced(ref mut tracer, wanted) => {
                tracer.take(move |trace| wanted.of(&trace)).await
            }
        }
    }

    /// Returns the last interval and the command's status.
    pub async fn finish(self) -> Result<(Interval, Status)> {
        match self {
            Self::Locks(watch) => {
                let (report, status) = watch.finish().await;
                Ok((report.into(), status))
            }
            Self::Traced(tracer, wanted) => {
                tracer.finish().await.map(|(trace, status)| (wanted.of(&trace), status))
            }
        }
    }
}

impl Analyses {
    fn of(self, trace: &Trace) -> Interval {
        let mut budget = self.budget.then(|| analysis::why(trace));
        let locks = budget.as_mut().and_then(|it| it.lock.take());
        Interval {
            locks: locks
                .or_else(|| analysis::locks::report(trace, &analysis::turns::classify(trace)))
                .unwrap_or_default(),
            latency: self.latency.then(|| analysis::latency::report(trace, None)),
            budget,
        }
    }
}

impl Interval {
    /// The losses and warnings of an analysis include those of the locks.
    pub fn header(&self) -> &Header {
        let of_latency = self.latency.as_ref().map(|it| &it.header);
        of_latency.or(self.budget.as_ref().map(|it| &it.header)).unwrap_or(&self.locks.header)
    }
}

impl From<lock::Report> for Interval {
    fn from(locks: lock::Report) -> Self {
        Self { locks, ..Self::default() }
    }
}
