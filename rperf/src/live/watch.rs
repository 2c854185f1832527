//! What `top` and `serve` measure with: the locks alone, or the budget of the cores too.

use std::ops::ControlFlow;

use anyhow::Result;

use crate::exit::Status;
use crate::recorder::Recorder;
use crate::reports::{lock, why};
use crate::schema::Header;
use crate::targets::{End, Following, Scope};

pub enum Watch {
    Locks(Box<lock::Watch>),
    WithBudget(Box<why::Watch>),
}

/// What happened in one interval.
#[derive(Clone)]
pub struct Interval {
    pub locks: lock::Report,
    pub budget: Option<why::Report>,
}

impl Watch {
    pub fn of_locks(mut recorder: Recorder, options: lock::Options) -> Result<Self> {
        recorder.session.target.follow_orphans(Following::ToTheirEnd);
        Ok(Self::Locks(lock::Watch::start(recorder, options)?.into()))
    }

    /// The whole system's user stacks are never copied.
    pub fn with_budget(
        mut recorder: Recorder,
        locks: lock::Options,
        grouping: Option<why::Grouping>,
    ) -> Result<Self> {
        recorder.session.target.follow_orphans(Following::ToTheirEnd);
        let stacks = !matches!(recorder.session.target.scope, Scope::System);
        // Their source also knows which CPUs a command was given.
        let commands =
            matches!(recorder.session.target.scope, Scope::Command(_)).then(Default::default);
        let options =
            why::Options { stacks, locks: Some(locks), commands, grouping, ..Default::default() };
        Ok(Self::WithBudget(why::Watch::start(recorder, options)?.into()))
    }

    pub fn recorder(&mut self) -> &mut Recorder {
        match self {
            Self::Locks(watch) => &mut watch.recorder,
            Self::WithBudget(watch) => &mut watch.tracer.recorder,
        }
    }

    /// Measures until the window ends, or else until `event` completes.
    pub async fn run_until<T>(&mut self, event: impl Future<Output = T>) -> ControlFlow<End, T> {
        match self {
            Self::Locks(watch) => watch.run_until(event).await,
            Self::WithBudget(watch) => watch.run_until(event).await,
        }
    }

    pub async fn take_interval(&mut self) -> Result<Interval> {
        Ok(match self {
            Self::Locks(watch) => watch.take_report().await.into(),
            Self::WithBudget(watch) => watch.take_report().await?.into(),
        })
    }

    /// Returns the last interval and the command's status.
    pub async fn finish(self) -> Result<(Interval, Status)> {
        match self {
            Self::Locks(watch) => {
                let (report, status) = watch.finish().await;
                Ok((report.into(), status))
            }
            Self::WithBudget(watch) => {
                watch.finish().await.map(|(report, status)| (report.into(), status))
            }
        }
    }
}

impl Interval {
    /// The budget's losses and warnings include those of the locks.
    pub fn header(&self) -> &Header {
        self.budget.as_ref().map_or(&self.locks.header, |budget| &budget.header)
    }
}

impl From<lock::Report> for Interval {
    fn from(locks: lock::Report) -> Self {
        Self { locks, budget: None }
    }
}

impl From<why::Report> for Interval {
    fn from(mut budget: why::Report) -> Self {
        Self { locks: budget.lock.take().unwrap_or_default(), budget: Some(budget) }
    }
}
