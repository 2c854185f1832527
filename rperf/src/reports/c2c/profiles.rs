//! The stacks of a c2c report.

use super::report::Report;
use crate::output::profile::{Profile, Stack};
use crate::output::units::Unit;
use crate::report::Site;

/// Each stack starts with the line and the field that it touched.
pub fn accesses(report: &Report) -> Profile {
    let mut stacks = Vec::new();
    for line in &report.lines {
        for offset in &line.offsets {
            let field = offset.name.clone().unwrap_or_else(|| format!("offset {}", offset.offset));
            for thread in &offset.threads {
                let site = Site { comm: thread.comm.clone(), ..offset.site.clone() };
                let (count, weight) = (thread.usage.accesses(), thread.usage.samples);
                stacks.push(Stack::at(&[&line.name, &field], &site, count, weight));
            }
        }
    }
    Profile { names: ["accesses", "samples"], unit: Unit::Count, stacks }
}
