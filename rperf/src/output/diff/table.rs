//! A comparison as a table and as CSV.

use serde::Serialize;

use super::model::{Comparison, DEFAULT_THRESHOLD_PERCENT, Diff, Figure, Side};
use crate::output::csv::{Csv, Field};
use crate::output::finding::{FindingKind, Per};
use crate::output::style::Style;
use crate::output::table::{Column, table};
use crate::text::paragraph;
use crate::text::units::{duration, losses, or_dash};

/// The word that JSON has for a variant.
fn word(variant: impl Serialize) -> String {
    serde_json::to_value(variant)
        .ok()
        .and_then(|it| it.as_str().map(Into::into))
        .unwrap_or_default()
}

impl FindingKind {
    pub fn heading(self) -> &'static str {
        match self {
            Self::Cause => "Cause",
            Self::Point => "CPUs",
            Self::Lock => "Lock",
            Self::Line => "Cache line",
            Self::Benchmark => "Benchmark",
            Self::Counter | Self::Context => "Counter",
        }
    }
}

impl Side {
    pub fn describe(&self) -> String {
        format!("{} ({}, {})", self.file, self.target, duration(self.duration_ns))
    }
}

impl Comparison {
    pub fn word(&self) -> String {
        if self.minor { "minor".into() } else { word(self.change) }
    }

    /// With its type or its state, and the change in that.
    pub fn label(&self) -> String {
        match (&self.state_before, &self.state_after) {
            (Some(a), Some(b)) if a != b => format!("{} ({a}, now {b})", self.name),
            (a, b) => match a.as_ref().or(b.as_ref()).or(self.subtype.as_ref()) {
                Some(detail) => format!("{} ({detail})", self.name),
                None => self.name.clone(),
            },
        }
    }
}

impl Figure {
    /// Before, after, the change, and how that compares with the noise.
    pub fn cells(&self) -> [String; 4] {
        let show = |value| or_dash(value, |value| self.unit.show(value));
        let noise = self.exceeds_noise.map(|exceeds| {
            let side = if exceeds { "exceeds" } else { "within" };
            self.noise_percent.map_or(side.into(), |percent| format!("{side} +-{percent:.1}%"))
        });
        let change = or_dash(self.change_percent, |percent| format!("{percent:+.1}%"));
        [show(self.before), show(self.after), change, noise.unwrap_or_default()]
    }
}

impl Diff {
    pub fn sections(&self) -> impl Iterator<Item = &[Comparison]> {
        self.entries.chunk_by(|a, b| a.kind == b.kind)
    }

    pub fn has_noise(&self) -> bool {
        self.entries.iter().flat_map(|entry| &entry.figures).any(|it| it.exceeds_noise.is_some())
    }

    /// `1 worse, 2 gone, 5 same.`
    pub fn tally(&self) -> String {
        let mut counts = std::collections::BTreeMap::<_, usize>::new();
        for entry in self.entries.iter().filter(|entry| entry.kind != FindingKind::Context) {
            *counts
                .entry((entry.minor, (!entry.minor).then_some(entry.change), entry.word()))
                .or_default() += 1;
        }
        let counts = counts.into_iter().map(|((.., word), count)| format!("{count} {word}"));
        counts.reduce(|a, b| format!("{a}, {b}")).unwrap_or("Neither report found anything".into())
            + "."
    }

    pub fn method(&self) -> Vec<String> {
        let amounts = match self.per {
            _ if self
                .entries
                .iter()
                .all(|entry| matches!(entry.kind, FindingKind::Benchmark | FindingKind::Point)) =>
            {
                None
            }
            Per::Second => Some("Amounts are per second; --per run compares totals."),
            Per::Run => Some("Amounts are per run; --per second compares rates."),
        };
        let threshold = self.threshold_percent.unwrap_or(DEFAULT_THRESHOLD_PERCENT);
        let rule = match (self.has_noise(), self.threshold_percent) {
            (true, None) => "A change counts if it exceeds the noise (95% confidence).".into(),
            (true, _) => format!(
                "A change counts if it exceeds {threshold}% and the noise (95% confidence)."
            ),
            (false, _) => {
                format!("A change counts if it exceeds {threshold}%; the noise is unknown.")
            }
        };
        let minor = self.entries.iter().find(|entry| entry.minor).map(|entry| match entry.kind {
            FindingKind::Lock => {
                "minor: the wait changed by less than 0.1% of the duration.".into()
            }
            _ => "minor: it costs too little to matter in either report.".into(),
        });
        amounts.map(String::from).into_iter().chain([rule]).chain(minor).collect()
    }

    fn section(&self, entries: &[Comparison], most: usize, style: Style) -> String {
        let mut columns =
            vec![Column::Word("Change"), Column::Text(entries[0].kind.heading()), Column::Word("")];
        columns.extend(["before", "after", "by"].map(Column::Number));
        columns.extend(self.has_noise().then_some(Column::Word("noise")));
        let (mut rows, left_out) = (Vec::new(), entries.len().saturating_sub(most));
        for entry in entries.iter().take(most) {
            let mut start = [entry.word(), entry.label()];
            for figure in entry.figures.iter().take(if entry.matters() { usize::MAX } else { 1 }) {
                let cells = std::mem::take(&mut start).into_iter().chain([figure.name.clone()]);
                rows.push(cells.chain(figure.cells()).take(columns.len()).collect());
            }
        }
        let more = if left_out > 0 {
            format!("and {left_out} more; -E lists more\n")
        } else {
            String::new()
        };
        table(&columns, &rows, 0, style) + &more
    }
}

impl Diff {
    /// `most` is the most entries that it shows of each kind.
    pub fn text(&self, most: usize, style: Style) -> String {
        let prose = |text: &str| paragraph(text, style.width);
        let sides = [("Before:", &self.before), ("After: ", &self.after)];
        let sides =
            sides.map(|(when, side)| prose(&format!("{when} {}", side.describe()))).concat();
        let mut parts = vec![format!("{sides}{}\n", style.bold(&self.tally()))];
        parts.extend(self.sections().map(|entries| self.section(entries, most, style)));
        let notes = self.method().into_iter().chain([losses(&self.header.lost)]);
        parts.push(notes.map(|note| prose(&note)).collect());
        parts.join("\n")
    }

    pub fn rows(&self) -> Csv {
        let columns = "kind name type change figure unit before after change_percent noise_percent exceeds_noise minor";
        let row = |entry: &Comparison, it: &Figure| {
            let texts = [
                &word(entry.kind),
                &entry.name,
                &entry.subtype.clone().unwrap_or_default(),
                &word(entry.change),
                &it.name,
                &word(it.unit),
            ];
            let numbers =
                [it.before, it.after, it.change_percent, it.noise_percent].map(Field::measured);
            let texts = texts.map(|text| Field::text(text.as_str()));
            [&texts[..], &numbers, &[Field::measured(it.exceeds_noise), Field::number(entry.minor)]]
                .concat()
        };
        let rows = self
            .entries
            .iter()
            .flat_map(|entry| entry.figures.iter().map(move |it| row(entry, it)));
        Csv { columns: columns.split(' ').collect(), rows: rows.collect() }
    }
}
