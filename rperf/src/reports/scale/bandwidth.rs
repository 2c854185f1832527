//! What `bench numa` reaches on a point's CPUs, to set beside a guess that memory is the limit.

use std::time::Duration;

use anyhow::Result;

use super::report::{Explanation, Report};
use crate::reports::bench::bindings::Bindings;
use crate::reports::bench::loops::Access;
use crate::reports::bench::plan::Request;
use crate::reports::bench::{self, Machine};

const TIME: Duration = Duration::from_millis(500);

/// Measures the first and the last point, if memory is under suspicion. It takes over the
/// signals, so nothing else may be run afterwards.
pub fn add_to(report: &mut Report) -> Result<()> {
    if !report.inflated.iter().any(|site| site.explanation == Some(Explanation::Memory)) {
        return Ok(());
    }
    let machine = Machine::prepare()?;
    let [first, .., last] = &mut report.points[..] else { return Ok(()) };
    for point in [first, last] {
        let request = Request {
            threads: Some(point.cpu_ids.len()),
            cpus: Bindings::each(&point.cpu_ids),
            time: Some(TIME),
            access: Access::Read,
            ..Request::default()
        };
        point.memory_gb_per_s = Some(bench::measure(request, &machine, true)?.gb_per_s);
    }
    Ok(())
}
