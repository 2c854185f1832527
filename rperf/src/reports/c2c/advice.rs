//! A line's fix, in one sentence or two.

use std::collections::BTreeSet;

use super::labels::{distinct, list, without_indices};
use super::report::{Conflict, Element, Line, Offset, Role, Verdict};
use crate::sources::memory::access::Bytes;

/// Clashes inside an element are not worth a word if they are under one in this many.
const NEGLIGIBLE: u64 = 10;

/// A field, or the bytes of accesses that overlap.
struct Field<'a> {
    label: String,
    rows: Vec<&'a Offset>,
}

pub fn fix(line: &Line, line_size: u32) -> String {
    let shared =
        || list(fields(line, Verdict::TrueSharing).into_iter().map(|it| it.label).collect());
    match line.verdict {
        Some(Verdict::FalseSharing) => separate(line, line_size),
        Some(Verdict::TrueSharing) => {
            format!("Padding will not help: {}", share_less(line, &shared()))
        }
        Some(Verdict::Both) => {
            format!(
                "{} Padding will not help {}, which threads share.",
                separate(line, line_size),
                shared()
            )
        }
        None => "Only one side was sampled. Record for longer, or more widely, to see the writer."
            .into(),
    }
}

fn share_less(line: &Line, shared: &str) -> String {
    let role = line.role();
    let lock = line.offsets.iter().find(|row| row.role == role);
    let lock = lock.and_then(|row| row.name.as_deref()).map(without_indices);
    let lock = |kind| lock.clone().unwrap_or_else(|| format!("a {kind}"));
    match role {
        Some(Role::Spinlock) => format!(
            "threads spin to take {}. Hold it for less time, or take it less often.",
            lock("spinlock")
        ),
        Some(Role::Lock) => format!(
            "threads take turns at {}. Take it less often, hold it for less time, or split it.",
            lock("lock")
        ),
        Some(Role::ReadWriteLock) => format!(
            "even readers write to {}. Take it less often, by keeping what was looked up under it.",
            lock("read-write lock")
        ),
        Some(Role::Polled) => format!(
            "threads spin on {shared} until another changes it. Hand over work in larger batches."
        ),
        None => {
            format!("threads share {shared}. Keep a copy for each thread, or write less often.")
        }
    }
}

fn separate(line: &Line, line_size: u32) -> String {
    if let Some(Element { name, is_global, .. }) = neighbouring_elements(line) {
        let has_fields = line.offsets.iter().filter_map(|row| row.name.as_deref()).any(|field| {
            without_indices(field).strip_prefix(name).is_some_and(|rest| !rest.is_empty())
        });
        let each = name.strip_suffix("[]").map_or(name.clone(), |it| format!("element of {it}"));
        let how = if has_fields { "align its type" } else { "put it in a struct that is aligned" };
        let allocate = if *is_global { "" } else { ", and allocate it with that alignment" };
        return format!(
            "Give each {each} a cache line of its own: {how} to {line_size} bytes{allocate}."
        );
    }
    let groups = groups(line);
    if let Some(function) = common_function(&groups) {
        return format!(
            "Give each thread's data in {function} a cache line of its own: pad it to a multiple of \
             {line_size} bytes, and allocate it with that alignment."
        );
    }
    let words = groups.iter().map(|group| {
        let labels = group.iter().map(|field| match clash(line, field, field) {
            true => format!("each {}", field.label),
            false => field.label.clone(),
        });
        match Vec::from_iter(labels) {
            labels if labels.len() == 1 => labels.concat(),
            labels => format!("({})", list(labels)),
        }
    });
    match distinct(words) {
        // Parts of one variable, whose type is unknown.
        one if one.len() == 1 => {
            let name = one[0].trim_start_matches("each ");
            format!("Give each thread's part of {name} a cache line of its own.")
        }
        all => {
            format!("Put {} on separate cache lines: align each to {line_size} bytes.", list(all))
        }
    }
}

fn conflicts(line: &Line, kind: Verdict) -> impl Iterator<Item = &Conflict> + Clone {
    line.conflicts.iter().filter(move |conflict| conflict.kind == kind)
}

/// One of the elements, if the false sharing is between elements and not inside them.
fn neighbouring_elements(line: &Line) -> Option<&Element> {
    let element = |bytes: Bytes| {
        line.offsets.iter().filter(|row| row.bytes() == bytes).find_map(|row| row.element.as_ref())
    };
    let (mut first, mut between, mut others) = (None, 0u64, 0u64);
    for conflict in conflicts(line, Verdict::FalseSharing) {
        let elements = conflict.between.map(element);
        let objects = elements.map(|it| it.map(|it| it.within.as_deref().unwrap_or(it)));
        let are_apart = |a: &Element, b: &Element| a.name == b.name && a.offset != b.offset;
        let is_between_objects = matches!(objects, [Some(a), Some(b)] if are_apart(a, b));
        match if is_between_objects { objects } else { elements } {
            [Some(a), Some(b)] if are_apart(a, b) => {
                first = first.or(Some(a));
                between = between.saturating_add(conflict.weight);
            }
            // Not every instruction lets an object on the heap be named.
            [Some(named), None] | [None, Some(named)] if !named.is_global => {}
            _ => others = others.saturating_add(conflict.weight),
        }
    }
    first.filter(|_| others.saturating_mul(NEGLIGIBLE) <= between)
}

/// Where nothing has a name: the function that each thread runs on bytes that are its alone, as on
/// its element of an array.
fn common_function<'a>(groups: &[Vec<Field<'a>>]) -> Option<&'a str> {
    let rows = |group: &[Field<'a>]| Vec::from_iter(group.iter().flat_map(|it| it.rows.clone()));
    let groups: Vec<_> = groups.iter().map(|group| rows(group)).collect();
    let is_private = |rows: &Vec<&Offset>| {
        rows.iter().all(|row| row.name.is_none() && row.tids.len() == 1 && row.tids == rows[0].tids)
    };
    let mut functions = groups.first()?.iter().filter_map(|row| row.site.function.as_deref());
    let is_run_by_all = |function: &&str| {
        groups
            .iter()
            .all(|rows| rows.iter().any(|it| it.site.function.as_deref() == Some(function)))
    };
    functions.find(is_run_by_all).filter(|_| groups.iter().all(is_private))
}

/// The fields in conflicts of one kind, by offset. No two have one label or share a byte.
fn fields(line: &Line, kind: Verdict) -> Vec<Field<'_>> {
    let ranges: BTreeSet<_> = conflicts(line, kind).flat_map(|it| it.between).collect();
    let mut fields: Vec<Field> = Vec::new();
    for bytes in ranges {
        let rows: Vec<_> = line.offsets.iter().filter(|row| row.bytes() == bytes).collect();
        let name = rows.iter().find_map(|row| row.name.as_deref()).map(without_indices);
        let label = name.unwrap_or_else(|| format!("offset {}", bytes.offset));
        let is_same = |field: &&mut Field| {
            field.label == label || field.rows.iter().any(|row| row.bytes().overlaps(bytes))
        };
        match fields.iter_mut().find(is_same) {
            Some(field) => field.rows.extend(rows),
            None => fields.push(Field { label, rows }),
        }
    }
    fields
}

fn clash(line: &Line, a: &Field, b: &Field) -> bool {
    let has = |field: &Field, bytes: Bytes| field.rows.iter().any(|row| row.bytes() == bytes);
    conflicts(line, Verdict::FalseSharing)
        .any(|&Conflict { between: [x, y], .. }| has(a, x) && has(b, y) || has(a, y) && has(b, x))
}

/// Fields can stay together if they never clashed, and the same threads use them or nobody writes
/// them.
fn groups(line: &Line) -> Vec<Vec<Field<'_>>> {
    let users = |field: &Field| {
        let is_written = field.rows.iter().any(|row| row.usage.writes > 0);
        let tids = field.rows.iter().flat_map(|row| row.tids.iter().copied());
        (is_written, tids.collect::<BTreeSet<_>>())
    };
    let mut groups: Vec<Vec<Field>> = Vec::new();
    for field in fields(line, Verdict::FalseSharing) {
        let (is_written, tids) = users(&field);
        let fits = |member: &Field| {
            let (is_also_written, their_tids) = users(member);
            (tids == their_tids || !is_written && !is_also_written) && !clash(line, member, &field)
        };
        match groups.iter_mut().find(|group| group.iter().all(fits)) {
            Some(group) => group.push(field),
            None => groups.push(vec![field]),
        }
    }
    groups
}
