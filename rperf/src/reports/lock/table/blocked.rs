//! Threads that were still waiting at the end, and the deadlocks among them.

use crate::output::style::Style;
use crate::output::table::{Column, table};
use crate::reports::lock::report::{Blocked, Deadlock, Report, Thread};
use crate::text::paragraph;
use crate::text::units;

const THREADS_SHOWN: usize = 10;
/// A busy lock always has someone waiting. The lock's own details count such waits.
const WORTH_A_LINE_NS: u64 = 100_000_000;

fn place(thread: &Blocked) -> String {
    [&thread.site.function, &thread.site.source]
        .into_iter()
        .flatten()
        .cloned()
        .collect::<Vec<_>>()
        .join(" ")
}

pub fn deadlocks(report: &Report, style: Style) -> String {
    let describe = |deadlock: &Deadlock| {
        let heading = match deadlock.confirmed {
            true => "Deadlock: these threads wait for each other",
            false => {
                "Possible deadlock: these threads have long waited for locks that record no owner"
            }
        };
        let line = |(index, (thread, lock)): (usize, (&Thread, &String))| {
            let mut line = format!("{thread} waits for {lock}");
            let waiting = report
                .blocked
                .iter()
                .find(|blocked| blocked.tid == thread.tid && blocked.lock == *lock);
            line.extend(
                waiting
                    .map(place)
                    .filter(|place| !place.is_empty())
                    .map(|place| format!(" in {place}")),
            );
            let owner = &deadlock.threads[(index + 1) % deadlock.threads.len()];
            line.extend(deadlock.confirmed.then(|| format!(", held by {owner}")));
            paragraph(&line, style.width - 2)
                .lines()
                .map(|line| format!("  {line}\n"))
                .collect::<String>()
        };
        let lines = deadlock.threads.iter().zip(&deadlock.locks).enumerate().map(line);
        style.bold(heading) + "\n" + &lines.collect::<String>()
    };
    report.deadlocks.iter().map(describe).collect::<Vec<_>>().join("\n")
}

pub fn threads(report: &Report, style: Style) -> String {
    let worth_a_line = WORTH_A_LINE_NS.min(report.header.duration_ns / 10);
    let long: Vec<_> =
        report.blocked.iter().filter(|thread| thread.waited_ns >= worth_a_line).collect();
    if long.is_empty() {
        return String::new();
    }
    let cells = |thread: &&Blocked| {
        vec![
            Thread { tid: thread.tid, comm: thread.site.comm.clone() }.to_string(),
            format!(
                "{}{}",
                if thread.before_start { "over " } else { "" },
                units::duration(thread.waited_ns)
            ),
            thread.lock.clone(),
            place(thread),
            units::or_dash(thread.owner.as_ref(), Thread::to_string),
        ]
    };
    let columns = [
        Column::Aside("thread"),
        Column::Number("waited"),
        Column::Text("for"),
        Column::Text("in"),
        Column::Aside("owner"),
    ];
    let heading =
        format!("Still blocked at the end: {}", units::counted(long.len() as u64, "thread"));
    style.bold(&heading)
        + "\n"
        + &table(
            &columns,
            &long.iter().take(THREADS_SHOWN).map(cells).collect::<Vec<_>>(),
            2,
            style,
        )
}
