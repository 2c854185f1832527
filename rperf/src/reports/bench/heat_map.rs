//! A grid of figures, coloured from the best to the worst.

use std::collections::HashMap;

use anstyle::{Ansi256Color, AnsiColor};

use crate::output::style::Style;
use crate::text::units::{NOT_MEASURED, or_dash};

/// From best to worst: pale yellow to red, which also differ in lightness.
const COLOURS: [u8; 6] = [230, 228, 221, 215, 209, 203];
const SHADES: [char; 6] = ['.', ':', '+', '*', '#', '@'];
/// The scale spans at least this share of the best figure, so that noise does not look like heat.
const LEAST_SPAN: f64 = 0.25;

pub struct HeatMap {
    pub title: String,
    pub unit: &'static str,
    pub decimals: usize,
    pub higher_is_better: bool,
    pub rows: Vec<u32>,
    pub columns: Vec<u32>,
    /// Row by row.
    pub cells: Vec<Option<f64>>,
}

impl HeatMap {
    /// The cells for figures that are given by their row's and column's ids.
    pub fn grid(
        rows: &[u32],
        columns: &[u32],
        figures: impl Iterator<Item = ((u32, u32), Option<f64>)>,
    ) -> Vec<Option<f64>> {
        let figures: HashMap<_, _> = figures.collect();
        let pairs = rows.iter().flat_map(|row| columns.iter().map(move |column| (*row, *column)));
        pairs.map(|pair| figures.get(&pair).copied().flatten()).collect()
    }

    pub fn figure(&self, value: f64) -> String {
        format!("{value:.*}", self.decimals)
    }

    /// The figures at the cool end and at the hot end of the scale.
    pub fn scale(&self) -> (f64, f64) {
        let values = || self.cells.iter().flatten().copied();
        let (low, high) = (values().fold(f64::NAN, f64::min), values().fold(f64::NAN, f64::max));
        match self.higher_is_better {
            true => (high, low.min(high * (1.0 - LEAST_SPAN))),
            false => (low, high.max(low * (1.0 + LEAST_SPAN))),
        }
    }

    /// From 0 for the best figure to 5 for the worst.
    pub fn level((cool, hot): (f64, f64), value: f64) -> usize {
        (((value - cool) / (hot - cool) * COLOURS.len() as f64) as usize).min(COLOURS.len() - 1)
    }

    pub fn draw(&self, style: Style) -> String {
        let digits = |ids: &[u32]| ids.iter().max().map_or(1, |id| id.to_string().len());
        let margin = digits(&self.rows);
        let figures = self.cells.iter().flatten().map(|value| self.figure(*value).len());
        let width = figures.fold(digits(&self.columns), usize::max) + 2;
        let body = match margin + 1 + width * self.columns.len() <= style.width {
            true => self.with_figures(margin, width, style),
            false => self.with_shades(margin, style),
        };
        format!("{}\n{body}", style.bold(&format!("{}, in {}", self.title, self.unit)))
    }

    fn with_figures(&self, margin: usize, width: usize, style: Style) -> String {
        let (scale, inner) = (self.scale(), width - 1);
        let heading: String = self.columns.iter().map(|id| format!("{id:>inner$} ")).collect();
        let cell = |value: &Option<f64>| {
            let text = format!("{:>inner$} ", or_dash(*value, |value| self.figure(value)));
            value.map_or(text.clone(), |value| paint(Self::level(scale, value), &text, style))
        };
        let rows = self.rows.iter().zip(self.cells.chunks(self.columns.len().max(1)));
        let rows = rows.map(|(id, cells)| (id.to_string(), cells.iter().map(cell).collect()));
        let line =
            |(label, cells): (String, String)| format!("{label:>margin$} {}\n", cells.trim_end());
        [(String::new(), heading)].into_iter().chain(rows).map(line).collect()
    }

    /// One character for each cell, or for each square of cells where even that is too wide.
    fn with_shades(&self, margin: usize, style: Style) -> String {
        let (scale, columns) = (self.scale(), self.columns.len());
        let side = columns.div_ceil(style.width - margin - 1);
        let shade = |level: usize| paint(level, &SHADES[level].to_string(), style);
        let labels = self.columns.iter().step_by(8 * side).map(|id| format!("{id:<8}"));
        let mut text = format!("{:margin$} {}\n", "", labels.collect::<String>().trim_end());
        for (ids, band) in self.rows.chunks(side).zip(self.cells.chunks(side * columns)) {
            let square = |left: usize| {
                let cells = band.chunks(columns).flat_map(|row| row[left..].iter().take(side));
                let values: Vec<f64> = cells.flatten().copied().collect();
                match values.len() {
                    0 => NOT_MEASURED.into(),
                    count => shade(Self::level(scale, values.iter().sum::<f64>() / count as f64)),
                }
            };
            let squares: String = (0..columns).step_by(side).map(square).collect();
            text += &format!("{:>margin$} {squares}\n", ids[0]);
        }
        let (cool, hot) = (self.figure(scale.0), self.figure(scale.1));
        let means =
            if side > 1 { format!(", each the mean of {side} by {side}") } else { String::new() };
        let shades: String = (0..SHADES.len()).map(shade).collect();
        text + &format!("{cool} {shades} {hot} {}{means}\n", self.unit)
    }
}

fn paint(level: usize, text: &str, style: Style) -> String {
    let look = AnsiColor::Black.on(Ansi256Color(COLOURS[level]));
    style.paint(look, text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_sockets(cpus: u32) -> HeatMap {
        let latency = |a: u32, b: u32| if a * 2 / cpus == b * 2 / cpus { 20.0 } else { 100.0 };
        let cell = |i: u32| (i / cpus != i % cpus).then(|| latency(i / cpus, i % cpus));
        HeatMap {
            title: "Latency".into(),
            unit: "ns",
            decimals: 0,
            higher_is_better: false,
            rows: (0..cpus).collect(),
            columns: (0..cpus).collect(),
            cells: (0..cpus * cpus).map(cell).collect(),
        }
    }

    #[test]
    fn a_small_map_shows_its_figures() {
        let expected = "Latency, in ns\n     0    1\n0    -  100\n1  100    -\n";
        assert_eq!(two_sockets(2).draw(Style::PLAIN), expected);
        let coloured = two_sockets(4).draw(Style { colour: true, ..Style::PLAIN });
        assert!(coloured.contains("230m  20") && coloured.contains("203m 100"), "{coloured}");
    }

    #[test]
    fn a_large_map_fits_the_page_and_keeps_its_shape() {
        let text = two_sockets(384).draw(Style::PLAIN);
        assert!(text.lines().all(|line| line.len() <= 100));
        assert_eq!(
            text.lines().nth(2).unwrap(),
            format!("  0 {}{}", ".".repeat(48), "@".repeat(48))
        );
        assert!(text.ends_with("20 .:+*#@ 100 ns, each the mean of 4 by 4\n"));
    }

    #[test]
    fn noise_stays_cool() {
        let map = HeatMap { cells: vec![Some(100.0), Some(103.0)], ..two_sockets(2) };
        assert_eq!(HeatMap::level(map.scale(), 103.0), 0);
    }
}
