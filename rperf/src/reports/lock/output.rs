//! A lock report in each format.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::Result;

use super::flags::ViewArgs;
use super::report::{Grouping, Lock, Open, Report, SCHEMA, Scope, parts_of};
use super::view::View;
use super::{findings, page, profiles, separated, table};
use crate::output::csv::Csv;
use crate::output::finding::{Field, Finding, Identity, Per};
use crate::output::html::Page;
use crate::output::profile::Profile;
use crate::output::style::Style;
use crate::output::{self, Format};
use crate::schema::Header;

impl output::Report for Report {
    const SCHEMA: &str = SCHEMA;
    const FORMATS: &[Format] = &[Format::Folded, Format::FoldedHolders, Format::Pprof];
    const FIELDS: &[Field] = findings::FIELDS;

    type View = View;
    type Flags = ViewArgs;

    fn header(&self) -> &Header {
        &self.header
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

    fn page(&self, view: &View) -> Page {
        page::page(self, view)
    }

    fn findings(&self, per: Per) -> Vec<Finding> {
        findings::all(self, per)
    }

    fn profiles(&self) -> Vec<Profile> {
        profiles::waiters_and_holders(self).into()
    }

    fn check_view(&self, view: &View) -> Result<()> {
        view.check(self)
    }

    fn arranged(&self, view: &View) -> Cow<'_, Self> {
        Cow::Owned(view.arrange(self))
    }

    fn filtered(&self, view: &View) -> Cow<'_, Self> {
        self.arranged(&View { entries: None, grouping: Grouping::Class, ..view.clone() })
    }

    fn merge(&mut self, other: Self) -> Result<()> {
        Report::merge(self, other);
        Ok(())
    }

    /// What was still waiting at the end of a period is told of again in the next.
    fn merge_period(&mut self, next: Self) -> Result<()> {
        if self.header.target == next.header.target {
            (self.blocked, self.deadlocks) = Default::default();
            hand_on_open_waits(&mut self.locks, &next.locks);
            hand_on_open_waits(&mut self.unclassified, &next.unclassified);
            hand_on_open_waits(&mut self.idle, &next.idle);
        }
        Report::merge(self, next);
        Ok(())
    }

    fn blind_spot(&self, field: &str, limit: Option<f64>) -> Option<String> {
        findings::blind_spot(self, field, limit)
    }

    fn unrecorded_words(&self, field: &str) -> Vec<&'static str> {
        let untraced =
            [Scope::Kernel, Scope::User].into_iter().filter(|it| !self.traced.contains(it));
        untraced.filter(|_| field == "scope").map(Scope::as_str).collect()
    }

    fn caveat(&self, other: &Self) -> Result<Option<String>> {
        Ok(findings::caveat(self, other))
    }

    fn hidden_from(&self, other: &Self) -> Vec<Identity> {
        findings::hidden_from(self, other)
    }
}

/// A wait counts in full in the period in which it ends, and until then with each period's share.
/// So the shares so far stay only where no wait ends in the next period.
fn hand_on_open_waits(rows: &mut Vec<Lock>, next: &[Lock]) {
    let key = |part: &Lock| (part.name.clone(), part.address, part.pid, part.thread.clone());
    let next = parts_of(next.iter().cloned());
    let ended: HashMap<_, _> = next.iter().map(|it| (key(it), it.figures.contended)).collect();
    *rows = parts_of(std::mem::take(rows));
    for part in rows {
        let goes_on = ended.get(&key(part)) == Some(&0);
        let wait_ns = if goes_on { part.figures.open.wait_ns } else { 0 };
        part.figures.open = Open { count: 0, wait_ns };
    }
}
