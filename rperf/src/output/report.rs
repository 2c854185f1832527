//! What a kind of report provides, in return for every format, reopening, `diff` and gates.

use std::borrow::Cow;

use anyhow::{Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::csv::Csv;
use super::finding::{Field, Finding, Identity, Per};
use super::html::Page;
use super::profile::Profile;
use super::style::Style;
use super::timeline::Mark;
use crate::schema::Header;
use crate::text::units::Unit;
use crate::trace::Trace;

/// Where others take this share of the CPUs, they hide what the target would lose without them.
pub const DISTURBING_SHARE: f64 = 0.15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
    Html,
    /// The first of the report's profiles.
    Folded,
    /// The second.
    FoldedHolders,
    Pprof,
    /// A timeline of the trace that the report was made from.
    Perfetto,
    /// perf's own lines.
    Perf,
}

/// The flags, and the view, of a report that is shown in one way only.
#[derive(clap::Args, Clone, Copy, Debug, Default)]
pub struct NoFlags {}

/// A plain value whose JSON is also its recording. Each format is a pure function of the report
/// and the view.
pub trait Report: Serialize + DeserializeOwned + Clone {
    /// Such as `rperf.lock/1`.
    const SCHEMA: &'static str;
    /// Those that it has besides table, JSON, CSV and HTML.
    const FORMATS: &'static [Format] = &[];
    /// What `--fail-if` may ask of its findings.
    const FIELDS: &'static [Field];

    /// The user's choice of order, grouping, filters and columns.
    type View;
    /// How `rperf report` takes that choice.
    type Flags: clap::Args + Into<Self::View>;

    fn header(&self) -> &Header;

    /// The text for people. It shows what was lost; warnings go to standard error instead.
    fn table(&self, view: &Self::View, style: Style) -> String;

    fn csv(&self, view: &Self::View) -> Csv;

    fn page(&self, view: &Self::View) -> Page;

    /// What gates judge and `diff` compares, worst first, and the same however it is grouped.
    fn findings(&self, per: Per) -> Vec<Finding>;

    /// The stacks that suffered, and then any that caused it.
    fn profiles(&self) -> Vec<Profile> {
        Vec::new()
    }

    /// For a kind of report that is an analysis of a trace.
    fn of_trace(_trace: &Trace) -> Option<Self> {
        None
    }

    /// What it adds to the timeline of the trace that it was made from.
    fn marks(&self, _trace: &Trace) -> Vec<Mark> {
        Vec::new()
    }

    /// Its page, where that trace is at hand.
    fn traced_page(&self, view: &Self::View, _trace: &Trace) -> Page {
        self.page(view)
    }

    /// For [`Format::Perf`].
    fn perf_lines(&self, _view: &Self::View) -> String {
        String::new()
    }

    /// Fails if what the view asks for was not recorded.
    fn check_view(&self, _view: &Self::View) -> Result<()> {
        Ok(())
    }

    /// The report with the view's grouping, filters and order applied. All formats show this.
    fn arranged(&self, _view: &Self::View) -> Cow<'_, Self> {
        Cow::Borrowed(self)
    }

    /// The report with only the view's filters applied. Gates judge this.
    fn filtered(&self, view: &Self::View) -> Cow<'_, Self> {
        self.arranged(view)
    }

    /// Refuses a saved report that no rperf would have written and that could not be shown.
    fn validate(&self) -> Result<()> {
        Ok(())
    }

    /// Adds another recording, as if it had followed this one.
    fn merge(&mut self, _other: Self) -> Result<()> {
        bail!("benchmark results do not add up; show them one by one, or use `rperf diff`")
    }

    /// Adds the next period of the same recording.
    fn merge_period(&mut self, next: Self) -> Result<()> {
        self.merge(next)
    }

    /// The name and unit of a field that depends on the run, such as an event's count.
    fn other_field(_name: &str) -> Option<(String, Unit)> {
        None
    }

    /// Why this run can clear nothing, besides its header's blind spots. No gate then passes on it,
    /// or on a `diff` of it.
    fn doubt(&self) -> Option<String> {
        self.disturbance()
    }

    /// What others took of the CPUs, if that was enough to distort the run.
    fn disturbance(&self) -> Option<String> {
        None
    }

    /// A value that the field stays below in this run, whatever the target does.
    fn ceiling(&self, _field: &str) -> Option<f64> {
        None
    }

    /// Whether the user chose its findings, as counts of CPUs or events. One that is not there was
    /// then not measured, whereas a lock that is not there was not contended.
    fn has_fixed_findings(&self) -> bool {
        false
    }

    /// Why that flag means nothing for this report, if it does not.
    fn never_has(&self, _field: &str) -> Option<String> {
        None
    }

    /// Why it might not show what meets a test of that field and limit, if it might not.
    fn blind_spot(&self, _field: &str, _limit: Option<f64>) -> Option<String> {
        None
    }

    /// The values of a field of words that it did not look for, such as a scope of locks.
    fn unrecorded_words(&self, _field: &str) -> Vec<&'static str> {
        Vec::new()
    }

    /// Whether it covers a fixed piece of work, and not a span of time.
    fn is_fixed_work(&self) -> bool {
        false
    }

    /// What makes the two less alike than they seem, or an error if they cannot be compared.
    fn caveat(&self, _other: &Self) -> Result<Option<String>> {
        Ok(None)
    }

    /// Its findings that `other` would not have recorded, and which so neither came nor went.
    fn hidden_from(&self, _other: &Self) -> Vec<Identity> {
        Vec::new()
    }
}
