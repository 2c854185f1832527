//! The page of a comparison.

use maud::html;

use super::grid::{Cell, grid};
use super::{Page, Text};
use crate::output::compare::diff::{Diff, Entry, Figure};
use crate::output::export::Export;

fn row(entry: &Entry, figure: &Figure) -> [(&'static str, Cell); 7] {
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

impl Export for Diff {
    fn page(&self, _: &usize) -> Page {
        let body = html! {
            p { "Before: " (Text(&self.before.describe())) br; "After: " (Text(&self.after.describe())) }
            @for entries in self.sections() {
                section { (grid(entries.iter().filter_map(|entry| Some(row(entry, entry.figures.first()?))))) }
            }
            p.quiet { (self.method().join(" ")) }
        };
        Page { title: format!("Comparison: {}", self.tally()), body }
    }
}
