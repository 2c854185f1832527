//! The user's choice of grouping, filters, order and columns.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::report::{Figures, Grouping, Kind, Lock, Report, Scope, class_of, group, parts_of};
use crate::exit::bail_usage;
use crate::schema::Address;
use crate::text::pattern::nearest;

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
    pub types: Vec<Kind>,
    pub locks: Vec<String>,
    pub callers: Vec<String>,
    pub histogram: bool,
    /// Also sum the blame for each holding thread.
    pub owners: bool,
    pub stacks: bool,
    /// Also the details of the waits that are for no lock.
    pub idle: bool,
    pub quiet: bool,
    /// perf's `-x`.
    pub separator: Option<String>,
}

impl View {
    fn admits(&self, scope: Scope, kind: &Kind, name: &str, address: Option<Address>) -> bool {
        let is_this_lock = |wanted: &String| names(wanted, name, address);
        self.scope.is_none_or(|wanted| wanted == scope)
            && (self.types.is_empty() || self.types.iter().any(|wanted| kind.is_of(wanted)))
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

    /// Whether no wait for a lock of user space's is left out.
    pub fn shows_all(&self, report: &Report) -> bool {
        let is_cut = self.entries.is_some_and(|most| report.locks.len() >= most);
        !self.is_filtered()
            && !is_cut
            && report.min_wait_ns == 0
            && report.traced.contains(&Scope::User)
    }

    /// Fails if what it asks for was not recorded.
    pub fn check(&self, report: &Report) -> Result<()> {
        if let Some(scope) = self.scope.filter(|scope| !report.traced.contains(scope)) {
            let scope = scope.as_str();
            bail!("this report did not watch {scope} locks; record it again with --{scope}");
        }
        let parts = parts_of(report.locks.iter().cloned());
        let (flag, is_there): (_, fn(&Lock) -> bool) = match self.grouping {
            Grouping::Thread => ("-t", |part| part.thread.is_some()),
            Grouping::Cgroup => ("--lock-cgroup", |part| part.cgroup.is_some()),
            Grouping::Class | Grouping::Address => return Ok(()),
        };
        if !parts.is_empty() && !parts.iter().any(is_there) {
            bail_usage!(
                "this report was not recorded for {flag}; `rperf lock record` keeps what it needs"
            );
        }
        Ok(())
    }

    /// A warning for each `-L` that names no lock of the report.
    fn misses(&self, report: &Report) -> Vec<String> {
        if self.locks.is_empty() {
            return Vec::new();
        }
        let parts = parts_of(report.locks.iter().chain(&report.unclassified).cloned());
        let blocked = report.blocked.iter().map(|it| (it.lock.as_str(), Some(it.address)));
        let known: Vec<_> =
            parts.iter().map(|part| (part.name.as_str(), part.address)).chain(blocked).collect();
        let is_missed =
            |wanted: &&String| !known.iter().any(|(name, address)| names(wanted, name, *address));
        let warning = |wanted: &String| {
            let hint = nearest(wanted, known.iter().map(|(name, _)| *name));
            format!("-L {wanted} matches no lock that was waited for{hint}")
        };
        self.locks.iter().filter(is_missed).map(warning).collect()
    }

    pub fn arrange(&self, report: &Report) -> Report {
        let mut blocked = report.blocked.clone();
        blocked.retain(|thread| {
            self.admits(thread.scope, &thread.kind, &thread.lock, Some(thread.address))
                && self.has_caller(&thread.site.stack)
        });
        let mut header = report.header.clone();
        self.misses(report).into_iter().for_each(|warning| header.warn(warning));
        let is_shown = |scope: &Scope| self.scope.is_none_or(|only| only == *scope);
        Report {
            header,
            traced: report.traced.iter().copied().filter(is_shown).collect(),
            min_wait_ns: report.min_wait_ns,
            locks: self.rows(&report.locks),
            idle: report.idle.iter().filter(|_| is_shown(&Scope::User)).cloned().collect(),
            unclassified: self.rows(&report.unclassified),
            blocked,
            deadlocks: report.deadlocks.clone(),
            counters: report.counters.clone(),
            cpu: report.cpu,
        }
    }
}

/// Whether a word of `-L` stands for the lock with that name and address.
fn names(wanted: &str, name: &str, address: Option<Address>) -> bool {
    let bare = |name: &str| name.trim().trim_start_matches('&').trim_end_matches("()").to_owned();
    let is_address = address.is_some() && Address::try_from(wanted.to_owned()).ok() == address;
    let (wanted, name) = (bare(lock_alias(wanted)), bare(name));
    is_address || wanted == name || wanted == class_of(&name)
}

/// rperf's name for a lock that perf calls otherwise.
fn lock_alias(name: &str) -> &str {
    match name.trim() {
        "rq_lock" => "&rq->__lock",
        "zone_lock" => "&zone->lock",
        other => other,
    }
}
