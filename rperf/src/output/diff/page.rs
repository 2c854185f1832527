//! The page of a comparison.

use maud::html;

use super::model::{Comparison, Diff, Figure};
use crate::output::html::grid::{Cell, grid};
use crate::output::html::{Page, Text};

fn row(entry: &Comparison, figure: &Figure) -> [(&'static str, Cell); 7] {
    let [before, after, change, noise] = figure.cells();
    [
        ("Change", Cell::tag(&entry.word())),
        (entry.kind.heading(), Cell::text(&*entry.label())),
        ("figure", Cell::text(&*figure.name)),
        ("before", Cell::shown_as(before, figure.before)),
        ("after", Cell::shown_as(after, figure.after)),
        ("by", Cell::shown_as(change, figure.change_percent)),
        ("noise", Cell::text(&*noise)),
    ]
}

pub fn page(report: &Diff) -> Page {
    let body = html! {
        p { "Before: " (Text(&report.before.describe())) br; "After: " (Text(&report.after.describe())) }
        @for entries in report.sections() {
            section { (grid(entries.iter().filter_map(|entry| Some(row(entry, entry.figures.first()?))))) }
        }
        p.quiet { (report.method().join(" ")) }
    };
    Page { title: format!("Comparison: {}", report.tally()), body }
}
