//! A comparison is a report too, with formats and a gate.

use super::model::{Change, Comparison, Diff, SCHEMA};
use crate::output::Report;
use crate::output::csv::Csv;
use crate::output::finding::{Field, Finding, FindingKind, Per, Value};
use crate::output::html::Page;
use crate::output::style::Style;
use crate::schema::Header;
use crate::text::units::Unit;

const WORSE: Field = Field::flag("worse");
const CAME: Field = Field::flag("came").of("came");
const BETTER: Field = Field::flag("better").of("better");
const GONE: Field = Field::flag("gone").of("gone");
const WORSE_BY: Field = Field::number("worse_by", Unit::Percent).at_least(0.0);

#[derive(clap::Args)]
pub struct View {
    /// The most entries that a table shows of locks, lines or counters
    #[arg(short = 'E', long, value_name = "N", default_value = "30")]
    entries: usize,
}

impl Report for Diff {
    const SCHEMA: &str = SCHEMA;
    const FIELDS: &[Field] = &[WORSE, CAME, BETTER, GONE, WORSE_BY];

    type View = View;
    type Flags = View;

    fn header(&self) -> &Header {
        &self.header
    }

    fn table(&self, view: &View, style: Style) -> String {
        self.text(view.entries, style)
    }

    fn csv(&self, _: &View) -> Csv {
        self.rows()
    }

    fn page(&self, _: &View) -> Page {
        super::page::page(self)
    }

    fn findings(&self, _: Per) -> Vec<Finding> {
        let finding = |entry: &Comparison| {
            let change = if entry.minor { Change::Same } else { entry.change };
            let known = |value: Value| (change != Change::Unknown).then_some(value);
            let is = |wanted: Change| known((change == wanted).into());
            let size = entry.figures.first().and_then(|figure| figure.change_percent);
            let worse_by = match change {
                Change::Worse => size.map_or(f64::INFINITY, f64::abs),
                _ => 0.0,
            };
            Finding::new(entry.kind, &entry.name)
                .with(WORSE, is(Change::Worse))
                .with(CAME, is(Change::Came))
                .with(BETTER, is(Change::Better))
                .with(GONE, is(Change::Gone))
                .with(WORSE_BY, known(worse_by.into()))
        };
        let judged = self.entries.iter().filter(|entry| entry.kind != FindingKind::Context);
        judged.map(finding).collect()
    }

    fn has_fixed_findings(&self) -> bool {
        self.has_fixed_findings
    }

    fn never_has(&self, field: &str) -> Option<String> {
        (self.has_fixed_findings && [CAME.name, GONE.name].contains(&field))
            .then(|| "only causes, locks and cache lines come and go; ask for `worse`".into())
    }
}
