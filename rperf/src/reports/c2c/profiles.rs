//! The stacks of a c2c report.

use super::report::{Offset, Report};
use crate::output::profile::{Profile, Stack};
use crate::schema::Site;
use crate::text::units::Unit;

/// Each stack starts with the line and the field that it touched.
pub fn accesses(report: &Report) -> Profile {
    let mut stacks = Vec::new();
    for line in &report.lines {
        for offset in &line.offsets {
            let field = offset.name.clone().unwrap_or_else(|| format!("offset {}", offset.offset));
            for thread in &offset.threads {
                for (site, [count, weight]) in
                    by_caller(offset, [thread.usage.accesses(), thread.usage.samples])
                {
                    let site = Site { comm: thread.comm.clone(), ..site.clone() };
                    stacks.push(Stack::at(&[&line.name, &field], &site, count, weight));
                }
            }
        }
    }
    Profile { names: ["accesses", "samples"], unit: Unit::Count, stacks }
}

/// Shares `totals` among a row's callers, so that they still add up.
fn by_caller(offset: &Offset, mut totals: [u64; 2]) -> Vec<(&Site, [u64; 2])> {
    let mut left: u128 = offset.callers.iter().map(|caller| u128::from(caller.count)).sum();
    if left == 0 {
        return vec![(&offset.site, totals)];
    }
    let shares = offset.callers.iter().filter(|caller| caller.count > 0).map(|caller| {
        let share =
            totals.map(|total| (u128::from(total) * u128::from(caller.count) / left) as u64);
        left -= u128::from(caller.count);
        totals = [totals[0] - share[0], totals[1] - share[1]];
        (&caller.site, share)
    });
    shares.collect()
}
