//! Finds the symbols of the kernel that a recording was made on.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Recording;
use crate::kernel::kallsyms::Kallsyms;
use crate::process::{build_id_in_notes, in_perf_cache};
use crate::schema::Header;

const RUNNING: &str = "/proc/kallsyms";

impl Recording {
    /// Names kernel addresses from `chosen`, a copy of `/proc/kallsyms`. Without one, uses the
    /// running kernel's if it is the recorded one, or else the copy that perf has cached.
    pub fn name_kernel(&mut self, chosen: Option<&Path>, header: &mut Header) -> Result<()> {
        let found = match chosen {
            Some(path) => {
                let list =
                    fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
                self.placed(&list).or_else(|| Kallsyms::parse(&list[..]).ok())
            }
            None => self.lists(header).iter().find_map(|path| self.placed(&fs::read(path).ok()?)),
        };
        match found {
            Some(symbols) if !symbols.is_empty() => self.kernel = symbols,
            _ => header.warn(
                "kernel addresses have no names: the recorded kernel's symbols are not here; \
                 report as root on the machine that recorded, or unpack its `perf archive`",
            ),
        }
        Ok(())
    }

    fn lists(&self, header: &Header) -> Vec<PathBuf> {
        let recorded = self.features.kernel_build_id.as_deref();
        let is_running = match recorded {
            Some(recorded) => fs::read("/sys/kernel/notes")
                .is_ok_and(|notes| build_id_in_notes(&notes, 4).as_deref() == Some(recorded)),
            // Pipes carry no build ids.
            None => {
                let (here, there) =
                    (crate::recorder::header("", "", Default::default()).host, &header.host);
                (&here.name, &here.kernel) == (&there.name, &there.kernel)
            }
        };
        let cached = recorded.and_then(|build_id| in_perf_cache(build_id, "kallsyms"));
        is_running.then(|| RUNNING.into()).into_iter().chain(cached).collect()
    }

    /// The list's symbols where they were in the recording, since each boot moves the kernel.
    fn placed(&self, list: &[u8]) -> Option<Kallsyms> {
        let (anchor, recorded) =
            self.kernel_anchor.as_ref().filter(|(_, address)| *address != 0)?;
        let symbols = Kallsyms::parse(list).ok()?;
        let shift = recorded.wrapping_sub(symbols.address_of(anchor)?);
        if shift == 0 {
            return Some(symbols);
        }
        let mut moved = String::new();
        // Modules move on their own.
        for line in String::from_utf8_lossy(list).lines().filter(|line| !line.ends_with(']')) {
            let (address, rest) = line.split_once(' ')?;
            let address = u64::from_str_radix(address, 16).ok()?.wrapping_add(shift);
            writeln!(moved, "{address:x} {rest}").ok()?;
        }
        Kallsyms::parse(moved.as_bytes()).ok()
    }
}
