//! Reports to text: units, tables and CSV, and where they are written.

pub mod compare;
pub mod console;
pub mod csv;
pub mod destination;
pub mod export;
pub mod saved;
pub mod style;
pub mod table;
pub mod text;
pub mod units;

use std::borrow::Cow;

use crate::report::Header;

/// A report that can be shown. Each format is a pure function of the report and the view.
pub trait Render: serde::Serialize + Clone {
    /// The user's choice of order, grouping, filters and columns.
    type View;

    fn header(&self) -> &Header;

    /// The report with the view's grouping, filters and order applied. All formats show this.
    fn arranged(&self, _view: &Self::View) -> Cow<'_, Self> {
        Cow::Borrowed(self)
    }

    /// The text for people. It shows what was lost; warnings go to standard error instead.
    fn table(&self, view: &Self::View, style: style::Style) -> String;

    fn csv(&self, view: &Self::View) -> csv::Csv;
}
