//! The states of goroutines, futures and coroutines.

use anyhow::Result;

use crate::kernel::btf::Btf;
use crate::probes::{Config, Configure};
use crate::recorder::Session;
use crate::targets::Target;
use crate::tracer::source::Opened;

#[derive(Clone, Debug, Default)]
pub struct Options {}

impl Configure for Options {
    fn configure(&self, _: &mut Config, _: &Btf, _: &Target) -> Result<()> {
        Ok(())
    }
}

pub fn open(_: &mut Session, _: &Options) -> Opened {
    Ok(None)
}
