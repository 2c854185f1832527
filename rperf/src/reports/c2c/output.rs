//! A c2c report in each format.

use std::borrow::Cow;

use anyhow::Result;

use super::flags::ViewArgs;
use super::report::{Engine, Report, SCHEMA};
use super::view::View;
use super::{csv, findings, page, profiles, table};
use crate::output::csv::Csv;
use crate::output::finding::{Field, Finding, Per};
use crate::output::html::Page;
use crate::output::profile::Profile;
use crate::output::style::Style;
use crate::output::{self, Format};
use crate::schema::Header;

impl output::Report for Report {
    const SCHEMA: &str = SCHEMA;
    const FORMATS: &[Format] = &[Format::Folded, Format::Pprof];
    const FIELDS: &[Field] = findings::FIELDS;

    type View = View;
    type Flags = ViewArgs;

    fn header(&self) -> &Header {
        &self.header
    }

    fn table(&self, view: &View, style: Style) -> String {
        table::report(self, view, style)
    }

    fn csv(&self, _: &View) -> Csv {
        csv::rows(self)
    }

    fn page(&self, _: &View) -> Page {
        page::page(self)
    }

    fn findings(&self, per: Per) -> Vec<Finding> {
        findings::all(self, per)
    }

    fn doubt(&self) -> Option<String> {
        (self.samples == 0).then(|| "there are no samples".into())
    }

    fn blind_spot(&self, field: &str, _: Option<f64>) -> Option<String> {
        let is_lacking = match self.engine {
            Engine::Software => field.ends_with("hitm"),
            Engine::Hardware => field == "cost",
        };
        is_lacking.then(|| format!("{field} was not measured by this engine"))
    }

    fn profiles(&self) -> Vec<Profile> {
        vec![profiles::accesses(self)]
    }

    fn arranged(&self, view: &View) -> Cow<'_, Self> {
        let mut report = self.clone();
        report.arrange(view);
        Cow::Owned(report)
    }

    fn filtered(&self, view: &View) -> Cow<'_, Self> {
        self.arranged(&View { display: view.display, ..View::default() })
    }

    fn merge(&mut self, other: Self) -> Result<()> {
        Report::merge(self, other)
    }

    fn caveat(&self, other: &Self) -> Result<Option<String>> {
        findings::caveat(self, other)
    }
}
