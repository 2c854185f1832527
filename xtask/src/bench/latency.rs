//! The cost of latency.

use anyhow::Result;

use super::Bench;

pub const PACKAGES: &[&str] = &[];

pub fn run(_: &mut Bench) -> Result<()> {
    Ok(())
}
