//! A line's fix, in one sentence or two.

use std::collections::BTreeSet;

use super::report::{Line, Verdict};
use crate::sources::memory::access::Bytes;

const MOST_NAMES: usize = 4;

pub fn fix(line: &Line, line_size: u32) -> String {
    let part = || {
        let groups = groups_to_part(line).into_iter().map(|group| match labels(line, group) {
            labels if labels.len() == 1 => labels.concat(),
            labels => format!("({})", list(labels)),
        });
        match distinct(groups) {
            // Parts of one variable, whose type is unknown.
            one if one.len() == 1 => {
                format!("Give each thread's part of {} a cache line of its own.", one[0])
            }
            groups => format!(
                "Put {} on separate cache lines: align each to {line_size} bytes.",
                list(groups)
            ),
        }
    };
    let shared = || list(labels(line, bytes_in(line, Verdict::TrueSharing)));
    match line.verdict {
        Some(Verdict::FalseSharing) => part(),
        Some(Verdict::TrueSharing) => format!(
            "Padding will not help: threads share {}. Keep a copy for each thread, or write less often.",
            shared()
        ),
        Some(Verdict::Both) => {
            format!("{} Padding will not help {}, which threads share.", part(), shared())
        }
        None => "Only one side was sampled. Record for longer, or more widely, to see the writer."
            .into(),
    }
}

fn bytes_in(line: &Line, kind: Verdict) -> BTreeSet<Bytes> {
    let conflicts = line.conflicts.iter().filter(|conflict| conflict.kind == kind);
    conflicts.flat_map(|conflict| conflict.between).collect()
}

/// Fields that the same threads use, and that never clashed, can stay together.
fn groups_to_part(line: &Line) -> Vec<BTreeSet<Bytes>> {
    let tids = |bytes: Bytes| -> BTreeSet<u32> {
        let offsets = line.offsets.iter().filter(|offset| offset.bytes() == bytes);
        offsets.flat_map(|offset| offset.tids.iter().copied()).collect()
    };
    let clash = |a: Bytes, b: Bytes| {
        (line.conflicts.iter())
            .any(|it| it.kind == Verdict::FalseSharing && it.between == [a.min(b), a.max(b)])
    };
    let mut groups: Vec<(BTreeSet<u32>, BTreeSet<Bytes>)> = Vec::new();
    for bytes in bytes_in(line, Verdict::FalseSharing) {
        let ours = tids(bytes);
        let home = groups.iter_mut().find(|(theirs, members)| {
            *theirs == ours && !members.iter().any(|member| clash(*member, bytes))
        });
        match home {
            Some((_, members)) => members.extend([bytes]),
            None => groups.push((ours, [bytes].into())),
        }
    }
    groups.into_iter().map(|(_, members)| members).collect()
}

fn labels(line: &Line, ranges: BTreeSet<Bytes>) -> Vec<String> {
    let label = |bytes: Bytes| {
        let offset = line.offsets.iter().find(|offset| offset.bytes() == bytes);
        let name = offset.and_then(|offset| offset.name.clone());
        name.unwrap_or_else(|| format!("offset {}", bytes.offset))
    };
    distinct(ranges.into_iter().map(label))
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
