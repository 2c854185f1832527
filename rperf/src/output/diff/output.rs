//! A comparison is a report too, with formats and a gate.

use super::model::{Change, Comparison, Diff, SCHEMA};
use crate::output::Report;
use crate::output::csv::Csv;
use crate::output::finding::{Field, Finding, Per};
use crate::output::html::Page;
use crate::output::style::Style;
use crate::output::units::Unit;
use crate::schema::Header;

const WORSE: Field = Field::flag("worse");
const CAME: Field = Field::flag("came");
const BETTER: Field = Field::flag("better");
const GONE: Field = Field::flag("gone");
const WORSE_BY: Field = Field::number("worse_by", Unit::Percent);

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
            let size = entry.figures.first().and_then(|figure| figure.change_percent);
            let worse_by = match entry.change {
                Change::Worse => size.map_or(f64::INFINITY, f64::abs),
                _ => 0.0,
            };
            Finding { minor: entry.minor, ..Finding::new(entry.kind, &entry.name) }
                .with(WORSE, entry.change == Change::Worse)
                .with(CAME, entry.change == Change::Came)
                .with(BETTER, entry.change == Change::Better)
                .with(GONE, entry.change == Change::Gone)
                .with(WORSE_BY, worse_by)
        };
        self.entries.iter().map(finding).collect()
    }

    fn blind_spot(&self, field: &str, _: Option<f64>) -> Option<String> {
        let is_one_sided = |entry: &&Comparison| {
            entry.kind.comes_and_goes() && entry.change == Change::Unknown && !entry.minor
        };
        let entry = self.entries.iter().find(is_one_sided)?;
        let is_change = Self::FIELDS.iter().any(|known| known.name == field);
        is_change.then(|| format!("only one of the reports could have recorded {}", entry.name))
    }
}
