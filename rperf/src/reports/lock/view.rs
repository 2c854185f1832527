//! The user's choice of grouping, filters, order and columns.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::report::{Figures, Grouping, Lock, Report, Scope, group, parts_of};
use super::{kinds, separated, table};
use crate::output::Render;
use crate::output::csv::Csv;
use crate::output::style::Style;
use crate::report::{Address, Header};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Field {
    Acquired,
    Contended,
    #[value(alias = "wait_avg")]
    AvgWait,
    #[default]
    #[value(alias = "total_wait")]
    WaitTotal,
    #[value(alias = "max_wait")]
    WaitMax,
    #[value(alias = "min_wait")]
    WaitMin,
    #[value(alias = "p99")]
    WaitP99,
}

impl Field {
    pub fn heading(self) -> &'static str {
        match self {
            Self::Acquired => "acquired",
            Self::Contended => "contended",
            Self::AvgWait => "avg wait",
            Self::WaitTotal => "total wait",
            Self::WaitMax => "max wait",
            Self::WaitMin => "min wait",
            Self::WaitP99 => "p99 wait",
        }
    }

    pub fn of(self, figures: &Figures) -> Option<u64> {
        Some(match self {
            Self::Acquired => figures.acquired?,
            Self::Contended => figures.contended,
            Self::AvgWait => figures.wait_ns.avg,
            Self::WaitTotal => figures.wait_ns.total,
            Self::WaitMax => figures.wait_ns.max,
            Self::WaitMin => figures.wait_ns.min,
            Self::WaitP99 => figures.wait_ns.p99,
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct View {
    pub grouping: Grouping,
    pub sort: Field,
    /// Empty for the usual ones.
    pub fields: Vec<Field>,
    pub entries: Option<usize>,
    pub scope: Option<Scope>,
    /// A lock is shown if it passes each filter that is not empty.
    pub types: Vec<String>,
    pub locks: Vec<String>,
    pub callers: Vec<String>,
    pub histogram: bool,
    /// Also sum the blame for each holding thread.
    pub owners: bool,
    pub stacks: bool,
    pub quiet: bool,
    /// perf's `-x`.
    pub separator: Option<String>,
}

impl View {
    fn admits(&self, scope: Scope, kind: &str, name: &str, address: Option<Address>) -> bool {
        let bare =
            |name: &str| name.trim().trim_start_matches('&').trim_end_matches("()").to_owned();
        let is_this_lock = |wanted: &String| {
            let is_address = address.is_some() && Address::try_from(wanted.clone()).ok() == address;
            let (wanted, name) = (bare(kinds::lock_alias(wanted)), bare(name));
            is_address || wanted == name || wanted == super::report::class_of(&name)
        };
        self.scope.is_none_or(|wanted| wanted == scope)
            && (self.types.is_empty()
                || self.types.iter().any(|wanted| kinds::is_of_type(kind, wanted)))
            && (self.locks.is_empty() || self.locks.iter().any(is_this_lock))
    }

    fn has_caller(&self, stack: &[String]) -> bool {
        let is_in_stack = |caller: &String| stack.iter().any(|frame| frame.contains(caller.trim()));
        self.callers.is_empty() || self.callers.iter().any(is_in_stack)
    }

    fn rows(&self, rows: &[Lock]) -> Vec<Lock> {
        let mut parts = parts_of(rows.iter().cloned());
        parts.retain(|part| self.admits(part.scope, &part.kind, &part.name, part.address));
        if !self.callers.is_empty() {
            for part in &mut parts {
                part.waiters.retain(|waiter| self.has_caller(&waiter.site.stack));
            }
            // Threads of one name share their waiters, so a lock's parts stay or go together.
            let lock_of =
                |part: &Lock| (part.name.clone(), part.kind.clone(), part.address, part.pid);
            let matched: BTreeSet<_> =
                parts.iter().filter(|part| !part.waiters.is_empty()).map(lock_of).collect();
            parts.retain(|part| matched.contains(&lock_of(part)));
        }
        let mut rows = group(parts, self.grouping);
        if self.sort != Field::WaitTotal {
            rows.sort_by_key(|row| Reverse(self.sort.of(&row.figures)));
        }
        rows.truncate(self.entries.unwrap_or(usize::MAX));
        rows
    }

    pub fn is_filtered(&self) -> bool {
        !(self.types.is_empty() && self.locks.is_empty() && self.callers.is_empty())
    }

    /// Why a saved report cannot be shown in this way, if it cannot.
    pub fn check(&self, report: &Report) -> Result<(), String> {
        let parts = parts_of(report.locks.iter().cloned());
        let (flag, is_there): (_, fn(&Lock) -> bool) = match self.grouping {
            Grouping::Thread => ("-t", |part| part.thread.is_some()),
            Grouping::Cgroup => ("--lock-cgroup", |part| part.cgroup.is_some()),
            Grouping::Class | Grouping::Address => return Ok(()),
        };
        match parts.is_empty() || parts.iter().any(is_there) {
            true => Ok(()),
            false => Err(format!(
                "this report was not recorded for {flag}; `rperf lock record` keeps what it needs"
            )),
        }
    }
}

impl Render for Report {
    type View = View;

    fn header(&self) -> &Header {
        &self.header
    }

    fn arranged(&self, view: &View) -> Cow<'_, Self> {
        let mut blocked = self.blocked.clone();
        blocked.retain(|thread| {
            view.admits(thread.scope, &thread.kind, &thread.lock, Some(thread.address))
                && view.has_caller(&thread.site.stack)
        });
        Cow::Owned(Self {
            header: self.header.clone(),
            traced: self
                .traced
                .iter()
                .copied()
                .filter(|scope| view.scope.is_none_or(|only| only == *scope))
                .collect(),
            min_wait_ns: self.min_wait_ns,
            locks: view.rows(&self.locks),
            idle: self.idle.iter().filter(|_| view.scope != Some(Scope::Kernel)).cloned().collect(),
            unclassified: view.rows(&self.unclassified),
            blocked,
            deadlocks: self.deadlocks.clone(),
            counters: self.counters.clone(),
        })
    }

    fn table(&self, view: &View, style: Style) -> String {
        match &view.separator {
            Some(separator) => separated::perf_lines(self, view, separator),
            None => table::page(self, view, style),
        }
    }

    fn csv(&self, _: &View) -> Csv {
        separated::csv(self)
    }
}
