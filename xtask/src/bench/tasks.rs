//! The cost of tasks.

use anyhow::Result;

use super::Bench;

pub const PACKAGES: &[&str] = &[];

pub fn run(_: &mut Bench) -> Result<()> {
    Ok(())
}
