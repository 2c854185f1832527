//! Borderless tables that fit the page, with each cell made printable.

use std::borrow::Cow;
use std::iter::repeat_n;

use unicode_width::UnicodeWidthStr;

use super::style::Style;
use crate::text::{fit, printable};

const NARROWEST_TEXT: usize = 12;
/// What a name has beyond this is mostly template arguments, which tell less than an aside does.
const LONG_NAME: usize = 60;

/// A column and its heading. A table whose headings are all empty has no heading line.
#[derive(Clone, Copy)]
pub enum Column<'a> {
    /// A name. Left-aligned, and shortened if the table is too wide even with short asides.
    Text(&'a str),
    /// Left-aligned, and the first to be shortened, starting with the rightmost.
    Aside(&'a str),
    /// Left-aligned, and never shortened.
    Word(&'a str),
    /// Right-aligned, and never shortened.
    Number(&'a str),
}

/// Lays out the rows, each line indented by `indent` and ending in a newline.
pub fn table(columns: &[Column], rows: &[Vec<String>], indent: usize, style: Style) -> String {
    let headings = columns
        .iter()
        .map(|(Column::Text(h) | Column::Aside(h) | Column::Word(h) | Column::Number(h))| *h);
    let headings: Vec<String> = headings.map(Into::into).collect();
    let has_headings = headings.iter().any(|heading| !heading.is_empty());
    let cells: Vec<Vec<_>> = (has_headings.then_some(&headings).into_iter().chain(rows))
        .map(|row| row.iter().map(|cell| printable(cell)).collect())
        .collect();
    let widest = |i| cells.iter().filter_map(|row| row.get(i)).map(|c: &Cow<str>| c.width()).max();
    let mut widths: Vec<usize> = (0..columns.len()).map(|i| widest(i).unwrap_or(0)).collect();
    let room = style.width.saturating_sub(indent);
    // Space between the columns goes before any of a name does.
    let gap = if width_of(&widths, 2) <= room { 2 } else { 1 };
    narrow(columns, &mut widths, gap, room);

    let line = |(index, row): (usize, &Vec<Cow<str>>)| {
        let mut text = String::new();
        for (at, (column, width)) in
            columns.iter().zip(&widths).enumerate().filter(|(_, it)| *it.1 > 0)
        {
            let cell = fit(row.get(at).map_or("", |cell| cell), *width);
            let spare = width.saturating_sub(cell.width());
            let before = if matches!(column, Column::Number(_)) { spare } else { 0 };
            text.extend(repeat_n(' ', before));
            text += &cell;
            text.extend(repeat_n(' ', spare - before + gap));
        }
        let text = text.trim_end();
        let text = if index == 0 && has_headings { style.bold(text) } else { text.into() };
        format!(
            "{:indent$}{text}
",
            ""
        )
    };
    cells.iter().enumerate().map(line).collect()
}

fn width_of(widths: &[usize], gap: usize) -> usize {
    widths.iter().map(|width| width + gap).sum::<usize>().saturating_sub(gap)
}

/// Takes room from the columns that tell least until the table fits.
fn narrow(columns: &[Column], widths: &mut [usize], gap: usize, room: usize) {
    widths.iter_mut().for_each(|width| *width = (*width).min(room.max(NARROWEST_TEXT)));
    for _ in room..width_of(widths, gap) {
        let names = (0..widths.len()).filter(|i| matches!(columns[*i], Column::Text(_)));
        let name = names.max_by_key(|i| widths[*i]).filter(|i| widths[*i] > NARROWEST_TEXT);
        let aside = (0..widths.len())
            .rfind(|i| matches!(columns[*i], Column::Aside(_)) && widths[*i] > NARROWEST_TEXT);
        let Some(index) = name.filter(|i| widths[*i] > LONG_NAME).or(aside).or(name) else {
            return;
        };
        widths[index] -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aligns_shortens_and_escapes() {
        let rows = [
            vec!["a_very_long_function_name".into(), "7".into()],
            vec!["\x1b".into(), "1,000".into()],
        ];
        let style = Style { width: 20, ..Style::PLAIN };
        let text = table(&[Column::Text("Name"), Column::Number("n")], &rows, 0, style);
        assert_eq!(text, "Name               n\na_very..n_name     7\n\\u{1b}         1,000\n");
    }

    #[test]
    fn an_aside_gives_way_before_a_name() {
        let shown = |name: &str, width| {
            let rows = [vec![name.into(), "a_long_name_of_a_thread".into()]];
            table(&[Column::Text(""), Column::Aside("")], &rows, 0, Style { width, colour: false })
        };
        assert_eq!(
            shown("shop::Cart::reprice_all_items", 42),
            "shop::Cart::reprice_all_items a_lon..hread
"
        );
        assert!(shown(&"Map<".repeat(50), 90).ends_with(
            " a_long_name_of_a_thread
"
        ));
    }
}
