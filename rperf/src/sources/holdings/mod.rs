//! Who holds the target's locks.

mod owners;

use anyhow::Result;
use rustc_hash::FxHashMap;

use self::owners::OwnerWatch;
use crate::kernel::btf::Btf;
use crate::probes::{Config, Configure};
use crate::recorder::{Session, Source};
use crate::targets::Target;
use crate::tracer::naming::resources::word_of;
use crate::tracer::source::{Addition, Opened, TraceSource};

#[derive(Clone, Debug, Default)]
pub struct Options {}

impl Configure for Options {
    fn configure(&self, _: &mut Config, _: &Btf, _: &Target) -> Result<()> {
        Ok(())
    }
}

#[derive(Default)]
struct Holdings {
    owners: OwnerWatch,
}

pub fn open(_: &mut Session, _: &Options) -> Opened {
    Ok(Some(Box::new(Holdings::default())))
}

impl Source for Holdings {
    fn drain(&mut self, session: &mut Session) {
        session.processes.noticed_locks.take().iter().for_each(|lock| self.owners.notice(lock));
        self.owners.poll(session);
    }
}

impl TraceSource for Holdings {
    fn take(&mut self, session: &mut Session) -> Result<Addition> {
        self.drain(session);
        let mut owners = FxHashMap::<_, Vec<_>>::default();
        for (data, owner) in self.owners.take(session) {
            owners.entry(word_of(&data)).or_default().push(owner);
        }
        Ok(Box::new(move |builder| {
            for instance in &mut builder.resources.instances {
                instance.owners = owners.get(&instance.queue).cloned().unwrap_or_default();
            }
        }))
    }
}
