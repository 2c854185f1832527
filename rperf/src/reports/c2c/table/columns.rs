//! A table that is built column by column, so that each heading stands beside its cells.

use crate::output::style::Style;
use crate::output::table::{Column, table};

pub struct Columns<'a, T> {
    items: &'a [T],
    columns: Vec<Column<'static>>,
    rows: Vec<Vec<String>>,
}

impl<'a, T> Columns<'a, T> {
    pub fn of(items: &'a [T]) -> Self {
        Self { items, columns: Vec::new(), rows: vec![Vec::new(); items.len()] }
    }

    pub fn add(&mut self, column: Column<'static>, mut cell: impl FnMut(&T) -> String) {
        self.columns.push(column);
        self.rows.iter_mut().zip(self.items).for_each(|(row, item)| row.push(cell(item)));
    }

    pub fn text(&self, indent: usize, style: Style) -> String {
        table(&self.columns, &self.rows, indent, style)
    }
}
