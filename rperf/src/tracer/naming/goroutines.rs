//! Takes Go's locks from the lock report, since the scheduler sees none of their waits.

use super::resources::Resources;
use super::sites::Sites;
use crate::reports::lock::{self, report::Lock};
use crate::trace::GoroutineLock;

const MOST_LOCKS: usize = 16;

fn rows(report: Option<&lock::Report>) -> impl Iterator<Item = &Lock> {
    let is_gos = |row: &&Lock| {
        let functions = row.waiters.iter().take(1).flat_map(|waiter| &waiter.site.stack);
        functions.take(2).any(|function| function.contains("sync.runtime_Semacquire"))
    };
    report.into_iter().flat_map(|report| &report.locks).filter(is_gos).take(MOST_LOCKS)
}

/// The lock for whose sake a process's threads are in Go's scheduler, if one keeps a goroutine
/// waiting for most of the time.
pub fn busiest(report: Option<&lock::Report>, pid: u32) -> Option<&Lock> {
    let duration_ns = report?.header.duration_ns;
    let row = rows(report).find(|row| row.pid == Some(pid))?;
    (2 * row.figures.lost_time_ns() > duration_ns).then_some(row)
}

/// Call it once all samples have their sites.
pub fn locks(
    report: Option<&lock::Report>,
    resources: &mut Resources,
    sites: &mut Sites,
) -> Vec<GoroutineLock> {
    let describe = |row: &Lock| {
        let names = row.holders.iter().filter_map(|holder| holder.site.function.as_ref());
        let holders =
            names.filter_map(|name| sites.functions.iter().position(|it| it == name)).collect();
        GoroutineLock {
            resource: resources.of_row(row),
            waited_ns: row.figures.lost_time_ns(),
            waiter: sites.adopt(&row.waiters[0].site),
            holders,
        }
    };
    rows(report).map(describe).collect()
}
