//! Names of fields, as they are put in sentences.

use std::collections::BTreeSet;

const MOST_NAMES: usize = 4;

/// `peers[].sent` for `peers[17].sent`.
pub fn without_indices(path: &str) -> String {
    let mut parts = path.split('[');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |path, part| {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
        path + "[" + if rest.starts_with(']') { rest } else { part }
    })
}

pub fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    names.filter(|name| seen.insert(name.clone())).collect()
}

/// `a`, `a and b`, `a, b, c and 5 more`.
pub fn list(mut names: Vec<String>) -> String {
    if names.len() > MOST_NAMES {
        let more = names.drain(MOST_NAMES - 1..).count();
        names.push(format!("{more} more"));
    }
    match names.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => names.concat(),
    }
}
