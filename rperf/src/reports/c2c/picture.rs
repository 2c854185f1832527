//! A line's bytes, and who touches which.

use std::collections::BTreeMap;

use super::report::Line;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    Untouched,
    Read,
    Written,
}

/// The threads that used a line in one way.
#[derive(Debug, PartialEq, Eq)]
pub struct Row {
    /// `worker (4121)`, or `worker (4121) +3` where three more did the same.
    pub label: String,
    /// One for each byte.
    pub marks: Vec<Mark>,
}

/// The rows, ordered by the first byte that each touches.
pub fn rows(line: &Line, line_size: u32) -> Vec<Row> {
    let mut threads = BTreeMap::new();
    for offset in &line.offsets {
        for thread in &offset.threads {
            let blank =
                || (thread.comm.as_deref(), vec![Mark::Untouched; line_size.min(256) as usize]);
            let (_, marks) = threads.entry(thread.tid).or_insert_with(blank);
            let mark = if thread.usage.writes > 0 { Mark::Written } else { Mark::Read };
            let bytes = offset.bytes().range();
            marks
                .iter_mut()
                .take(bytes.end)
                .skip(bytes.start)
                .for_each(|old| *old = mark.max(*old));
        }
    }
    let mut alike: BTreeMap<Vec<Mark>, Vec<String>> = BTreeMap::new();
    for (tid, (comm, marks)) in threads {
        alike.entry(marks).or_default().push(format!("{} ({tid})", comm.unwrap_or("thread")));
    }
    let row = |(marks, threads): (Vec<Mark>, Vec<String>)| match threads.len() - 1 {
        0 => Row { label: threads.concat(), marks },
        more => Row { label: format!("{} +{more}", threads[0]), marks },
    };
    alike.into_iter().rev().map(row).collect()
}
