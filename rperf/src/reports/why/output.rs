//! A why report in each format.

mod findings;
mod marks;

use std::borrow::Cow;

use anyhow::Result;

use super::report::{Blame, Cause, Kind, Report, SCHEMA};
use super::table::View;
use super::{merge, page, table};
use crate::analysis;
use crate::analysis::why::forecast::forecast;
use crate::output::csv::{self, Csv};
use crate::output::finding::{Field, Finding, Per};
use crate::output::html::Page;
use crate::output::profile::{Profile, Stack};
use crate::output::style::Style;
use crate::output::timeline::Mark;
use crate::output::{self, Format};
use crate::schema::Header;
use crate::text::units::Unit;
use crate::trace::Trace;

impl output::Report for Report {
    const SCHEMA: &str = SCHEMA;
    const FORMATS: &[Format] =
        &[Format::Folded, Format::FoldedHolders, Format::Pprof, Format::Perfetto];
    const FIELDS: &[Field] = findings::FIELDS;

    type View = View;
    type Flags = View;

    fn header(&self) -> &Header {
        &self.header
    }

    fn table(&self, view: &View, style: Style) -> String {
        table::report(self, view, style)
    }

    fn csv(&self, _: &View) -> Csv {
        let columns = "kind name cores core_ns minor gain gain_low gain_high culprit culprit_source waiter waiter_source fix";
        let work = Cause {
            cores: self.cores_of(Kind::Work),
            core_ns: self.budget_ns.get(&Kind::Work).copied().unwrap_or(0),
            minor: false,
            ..Cause::new(Kind::Work, "")
        };
        Csv {
            columns: columns.split(' ').collect(),
            rows: [&work].into_iter().chain(&self.causes).map(csv_row).collect(),
        }
    }

    fn page(&self, _: &View) -> Page {
        page::page(self, &self.profiles(), None)
    }

    fn traced_page(&self, _: &View, trace: &Trace) -> Page {
        page::page(self, &self.profiles(), Some(trace))
    }

    fn of_trace(trace: &Trace) -> Option<Self> {
        Some(analysis::why(trace))
    }

    fn marks(&self, _: &Trace) -> Vec<Mark> {
        marks::all(self)
    }

    fn findings(&self, per: Per) -> Vec<Finding> {
        findings::all(self, per)
    }

    fn profiles(&self) -> Vec<Profile> {
        vec![
            profile(["waiters", "lost"], &self.causes, |cause| &cause.waiters),
            profile(["culprits", "lost_caused"], &self.causes, |cause| &cause.culprits),
        ]
    }

    fn arranged(&self, view: &View) -> Cow<'_, Self> {
        match view.cores {
            Some(cores) => Cow::Owned(Self { forecast: forecast(self, cores), ..self.clone() }),
            None => Cow::Borrowed(self),
        }
    }

    fn validate(&self) -> Result<()> {
        merge::validate(self)
    }

    fn merge(&mut self, other: Self) -> Result<()> {
        merge::merge(self, other)
    }

    fn doubt(&self) -> Option<String> {
        findings::doubt(self)
    }

    fn disturbance(&self) -> Option<String> {
        findings::disturbance(self)
    }

    fn ceiling(&self, field: &str) -> Option<f64> {
        findings::ceiling(self, field)
    }

    fn unrecorded_words(&self, field: &str) -> Vec<&'static str> {
        findings::unrecorded_words(self, field)
    }

    fn caveat(&self, other: &Self) -> Result<Option<String>> {
        Ok((self.cores != other.cores)
            .then(|| "the two runs had different numbers of cores".into()))
    }
}

fn csv_row(cause: &Cause) -> Vec<csv::Field> {
    use csv::Field;
    let mut row = vec![
        Field::text(cause.kind.name()),
        Field::text(&*cause.name),
        Field::number(format!("{:.4}", cause.cores)),
        Field::number(cause.core_ns),
        Field::number(cause.minor),
    ];
    let gains = cause.gain.map(|gain| [gain.likely, gain.low, gain.high]);
    row.extend(
        (0..3).map(|index| Field::measured(gains.map(|gains| format!("{:.3}", gains[index])))),
    );
    for first in [cause.culprits.first(), cause.waiters.first()] {
        row.push(Field::text(first.and_then(|blame| blame.site.function.as_deref())));
        row.push(Field::text(first.and_then(|blame| blame.site.source.as_deref())));
    }
    row.push(Field::text(&*cause.fix));
    row
}

/// Each stack starts with its cause.
pub fn profile(
    names: [&'static str; 2],
    causes: &[Cause],
    sites: impl Fn(&Cause) -> &Vec<Blame>,
) -> Profile {
    let mut stacks = Vec::new();
    for cause in causes {
        let stack = |it: &Blame| Stack {
            estimated: true,
            ..Stack::at(&[&cause.label()], &it.site, 1, it.core_ns)
        };
        stacks.extend(sites(cause).iter().map(stack));
    }
    Profile { names, unit: Unit::Ns, stacks }
}
