//! The events that this machine can count.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;

use crate::kernel::pmu::Pmus;
use crate::output::csv::{Csv, Field};
use crate::output::style::Style;
use crate::output::table::{Column, table};
use crate::sources::counters::can_count;
use crate::sources::counters::catalog::{Catalog, TIMES};
use crate::sources::counters::names;
use crate::sources::counters::names::Generic;
use crate::text::console;
use crate::text::pattern::fits;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Hardware,
    Cache,
    Software,
    Pmu,
    Tracepoint,
}

/// perf's word for each kind, its long form, and its description.
const KINDS: [(Kind, &str, &str, &str); 5] = [
    (Kind::Hardware, "hw", "hardware", "Hardware event"),
    (Kind::Cache, "hwcache", "cache", "Hardware cache event"),
    (Kind::Software, "sw", "software", "Software event"),
    (Kind::Pmu, "pmu", "pmu", "Kernel PMU event"),
    (Kind::Tracepoint, "tracepoint", "tracepoint", "Tracepoint event"),
];

#[derive(Debug, Serialize)]
pub struct Listed {
    pub name: String,
    pub aliases: &'static [&'static str],
    pub kind: Kind,
}

/// The events that fit any of `filters`: a kind, part of a name, or a pattern with `*`.
pub fn events(filters: &[String]) -> Vec<Listed> {
    let kind_named = |word: &str| {
        let is_meant = |names: [&str; 2]| names.iter().any(|name| name.eq_ignore_ascii_case(word));
        KINDS.iter().find(|(_, short, long, _)| is_meant([short, long])).map(|row| row.0)
    };
    let filters: Vec<_> =
        filters.iter().map(|word| (kind_named(word.trim()), word.trim())).collect();
    let may_want =
        |kind| filters.is_empty() || filters.iter().any(|f| f.0.is_none_or(|k| k == kind));
    let is_wanted = |event: &Listed| {
        let matches = |(kind, word): &(Option<Kind>, &str)| {
            let pattern = if word.contains('*') { word.to_string() } else { format!("*{word}*") };
            let mut names = event.aliases.iter().copied().chain([event.name.as_str()]);
            kind.map_or_else(|| names.any(|name| fits(&pattern, name)), |kind| kind == event.kind)
        };
        filters.is_empty() || filters.iter().any(matches)
    };
    let mut catalog = Catalog::new(Pmus::system());
    let kinds = KINDS.iter().map(|row| row.0).filter(|kind| may_want(*kind));
    kinds.flat_map(|kind| of_kind(kind, &mut catalog)).filter(is_wanted).collect()
}

fn of_kind(kind: Kind, catalog: &mut Catalog) -> Vec<Listed> {
    let named = |name: String| Listed { name, aliases: &[], kind };
    let mut countable = |events: &mut dyn Iterator<Item = Generic>| -> Vec<Listed> {
        let events = events.filter(|event| {
            catalog.groups(&event.name).is_ok_and(|groups| groups.iter().flatten().any(can_count))
        });
        events.map(|event| Listed { name: event.name, aliases: event.aliases, kind }).collect()
    };
    match kind {
        Kind::Hardware => countable(&mut names::hardware()),
        Kind::Cache => countable(&mut names::caches()),
        Kind::Software => {
            let mut events = countable(&mut names::software());
            events.extend(TIMES.map(|name| named(name.into())));
            events
        }
        Kind::Pmu => {
            let mut names = BTreeSet::new();
            for pmu in catalog.pmus.all() {
                names.extend(
                    pmu.event_names().iter().map(|name| format!("{}/{name}/", pmu.family())),
                );
            }
            names.into_iter().map(named).collect()
        }
        Kind::Tracepoint => match catalog.tracefs() {
            Ok(tracefs) => tracefs.names().into_iter().map(named).collect(),
            Err(error) => {
                console::warn(&format!("{error:#}"));
                Vec::new()
            }
        },
    }
}

pub fn as_table(events: &[Listed], style: Style) -> String {
    let row = |event: &Listed| {
        let names = [&[event.name.as_str()], event.aliases].concat().join(" OR ");
        vec![names, format!("[{}]", row_of(event.kind).3)]
    };
    let rows: Vec<_> = events.iter().map(row).collect();
    table(&[Column::Word(""), Column::Word("")], &rows, 2, style)
}

pub fn as_csv(events: &[Listed]) -> Result<String> {
    let row = |event: &Listed| {
        [&event.name, &event.aliases.join(" "), row_of(event.kind).2].map(Field::text).to_vec()
    };
    Csv { columns: vec!["name", "aliases", "kind"], rows: events.iter().map(row).collect() }
        .to_text(b',')
}

fn row_of(kind: Kind) -> (Kind, &'static str, &'static str, &'static str) {
    KINDS[kind as usize]
}
