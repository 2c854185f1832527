//! What happened to the target that keeps the probes from seeing all of it.

use std::path::PathBuf;

use anyhow::Result;

use crate::kernel::process::exists;
use crate::schema::Header;
use crate::targets::Scope;

const MOST_32_BIT: usize = 64;

#[derive(Default)]
pub struct Gaps {
    /// Set where only instructions are examined, which works for 32-bit code too.
    pub understands_32_bit: bool,
    /// Each process with its name.
    with_32_bit_code: Vec<(u32, String)>,
    since_last_report: Header,
}

impl Gaps {
    pub(super) fn note_32_bit(&mut self, pid: u32, name: String) {
        if !self.understands_32_bit && self.with_32_bit_code.len() < MOST_32_BIT {
            self.with_32_bit_code.push((pid, name));
        }
    }

    pub(super) fn note_new_cgroups(&mut self, paths: &[PathBuf], followed: Result<()>) {
        for path in paths {
            let made_again = format!("{} was removed and made again", path.display());
            match &followed {
                Ok(()) => self.since_last_report.warn(format!(
                    "{made_again}; its first moments were missed, and hardware counters do not follow it"
                )),
                Err(error) => (self.since_last_report)
                    .cannot_judge(format!("{made_again}, and cannot be followed: {error:#}")),
            }
        }
    }

    pub(super) fn explain(&mut self, scope: &Scope, header: &mut Header) {
        header.add_gaps(&std::mem::take(&mut self.since_last_report));
        if let Some((pid, name)) = self.with_32_bit_code.first() {
            let problem = format!(
                "{name} (pid {pid}) is a 32-bit program, whose own locks and stacks rperf cannot \
                 see; build it for 64 bits"
            );
            match scope {
                // It may be any bystander.
                Scope::System => header.warn(problem),
                _ => header.cannot_judge(problem),
            }
        }
        self.with_32_bit_code.retain(|(pid, _)| exists(*pid));
    }
}
