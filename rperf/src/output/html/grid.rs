//! Tables that sort by the figures behind their text.

use maud::{Markup, html};

use super::Text;
use crate::text::paths::file_name;
use crate::text::units::Unit;
use crate::text::units::{NOT_MEASURED, or_dash};

#[derive(Default)]
pub struct Cell {
    text: String,
    /// `Some` makes it a number, right-aligned. NaN was not measured.
    value: Option<f64>,
    link: Option<String>,
    hint: Option<String>,
    /// A class that colours the text as a label.
    tag: Option<String>,
    /// From 0 to 1, drawn as a bar behind the text.
    bar: Option<f64>,
}

impl Cell {
    pub fn text<'a>(text: impl Into<Option<&'a str>>) -> Self {
        Self { text: text.into().unwrap_or(NOT_MEASURED).into(), ..Self::default() }
    }

    pub fn shown_as(text: String, value: Option<f64>) -> Self {
        Self { text, value: Some(value.unwrap_or(f64::NAN)), ..Self::default() }
    }

    pub fn figure(value: impl Into<Option<f64>>, unit: Unit) -> Self {
        let value = value.into().filter(|value| value.is_finite());
        Self::shown_as(or_dash(value, |value| unit.show(value)), value)
    }

    pub fn count(count: impl Into<Option<u64>>) -> Self {
        Self::figure(count.into().map(|count| count as f64), Unit::Count)
    }

    pub fn time(ns: impl Into<Option<u64>>) -> Self {
        Self::figure(ns.into().map(|ns| ns as f64), Unit::Ns)
    }

    pub fn share(part: u64, whole: u64) -> Self {
        Self::figure(100.0 * part as f64 / whole as f64, Unit::Percent).bar_to(100.0)
    }

    /// The file's name, with the whole path as a hint.
    pub fn path(path: Option<&str>) -> Self {
        Self { hint: path.map(Into::into), ..Self::text(path.map(file_name)) }
    }

    pub fn tag(word: &str) -> Self {
        Self { tag: Some(word.replace(' ', "-")), ..Self::text(word) }
    }

    pub fn link(self, id: Option<String>) -> Self {
        Self { link: id.map(|id| format!("#{id}")), ..self }
    }

    pub fn bar_to(self, full: f64) -> Self {
        Self { bar: self.value.map(|value| value / full).filter(|bar| bar.is_finite()), ..self }
    }

    pub fn estimated(self, is: bool) -> Self {
        if is {
            Self { text: format!("~{}", self.text), hint: Some("an estimate".into()), ..self }
        } else {
            self
        }
    }

    fn markup(&self) -> Markup {
        let text = Text(&self.text);
        let bar = self.bar.map(|bar| format!("--bar:{:.1}%", 100.0 * bar));
        html! {
            td data-value=[self.value] style=[bar] title=[self.hint.as_deref().map(Text)] {
                @if let Some(link) = &self.link { a href=(link) { (text) } }
                @else if let Some(tag) = &self.tag { span class={ "tag " (tag) } { (text) } }
                @else { (text) }
            }
        }
    }
}

/// Each row is given with its headings. A column in which nothing was measured is left out.
pub fn grid<'a, R>(rows: impl IntoIterator<Item = R>) -> Markup
where
    R: IntoIterator<Item = (&'a str, Cell)>,
{
    let rows: Vec<Vec<_>> = rows.into_iter().map(|row| row.into_iter().collect()).collect();
    let Some(first) = rows.first() else { return html! {} };
    let has_content =
        |column: &usize| rows.iter().any(|row| !matches!(&*row[*column].1.text, NOT_MEASURED | ""));
    let columns: Vec<_> = (0..first.len()).filter(has_content).collect();
    html! {
        div.scroll { table.sortable {
            thead { tr { @for (heading, cell) in columns.iter().map(|column| &first[*column]) {
                th.number[cell.value.is_some()] scope="col" { button { (heading) } }
            } } }
            tbody { @for row in &rows { tr { @for column in &columns { (row[*column].1.markup()) } } } }
        } }
    }
}
