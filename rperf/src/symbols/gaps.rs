//! Tells why frames have no name or line, and what would cure that.

use std::collections::BTreeMap;

use super::Symbols;
use crate::paths::file_name;
use crate::process::binary::{Binary, Proof};
use crate::process::debug_files::hex;
use crate::process::{BinaryId, Code, NamedFrame, contained};
use crate::schema::Header;

/// A warning names at most this many binaries.
const MOST_NAMED: usize = 3;

/// From the least to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    DebugInfo,
    SplitUnit,
    Symbols,
    Proof,
    File,
}

impl Gap {
    fn problem_and_cure(self) -> (&'static str, &'static str) {
        match self {
            Self::DebugInfo => (
                "no debug info in",
                "for source lines and fields, install the debug package, set DEBUGINFOD_URLS or build with -g",
            ),
            Self::SplitUnit => (
                "no split debug info for",
                "for inlined calls and fields, put its .dwp file, or its .dwo files, beside it",
            ),
            Self::Symbols => (
                "no symbols in",
                "install the debug package, set DEBUGINFOD_URLS, or build with -g and do not strip",
            ),
            Self::Proof => {
                ("names may be wrong for", "the recording has no build id or inode to check")
            }
            Self::File => {
                ("no names for", "the file is gone, changed, unreadable or not 64-bit ELF")
            }
        }
    }
}

impl Symbols {
    /// Adds a warning for each kind of gap in the frames that were asked for so far.
    pub fn explain(&self, header: &mut Header) {
        self.jits.blind_spots().for_each(|warning| header.warn(warning));
        let mut worst = BTreeMap::new();
        for (code, frames) in &self.frames {
            if let Code::File { binary, offset } = *code
                && self.go_frames(binary, offset).is_none()
            {
                let gap = worst.entry(binary).or_default();
                *gap = self.gap(binary, offset, frames).max(*gap);
            }
        }
        let mut lacking = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (id, gap) in worst.into_iter().filter_map(|(id, gap)| Some((id, gap?))) {
            let binary = self.snapshot.binary(id);
            lacking
                .entry(gap)
                .or_default()
                .insert(file_name(&binary.name), binary.build_id().map(hex));
        }
        for (gap, binaries) in lacking.into_iter().rev() {
            header.warn(warning(gap, &binaries));
        }
        self.debuginfod.warnings().into_iter().for_each(|warning| header.warn(warning));
    }

    fn gap(&self, id: BinaryId, offset: u64, frames: &[NamedFrame]) -> Option<Gap> {
        let binary: &Binary = self.snapshot.binary(id);
        if matches!(binary.proof, Proof::Age { inode: None, .. }) && binary.elf().is_some() {
            return Some(Gap::Proof);
        }
        let address = binary.elf().and_then(|elf| elf.code_address(offset));
        let debug_info = self.debug_info.borrow().get(&id).cloned().flatten();
        if contained(|| Some(debug_info.as_ref()?.lacks_split_unit(address?))) == Some(true) {
            return Some(Gap::SplitUnit);
        }
        if frames.iter().all(|named| named.is_runtime || named.frame.source.is_some()) {
            return None;
        }
        let Some(elf) = binary.elf().filter(|elf| elf.file.is_unchanged()) else {
            return Some(Gap::File);
        };
        let is_named = |at| elf.is_stub(at) || binary.symbols().function_at(at).is_some();
        // With debug info at hand, what is left is start-up code, which nothing would name.
        let gap = if address.is_some_and(is_named) { Gap::DebugInfo } else { Gap::Symbols };
        debug_info.is_none().then_some(gap)
    }
}

/// `binaries` are by name, each with its build id.
fn warning(gap: Gap, binaries: &BTreeMap<&str, Option<String>>) -> String {
    let (problem, cure) = gap.problem_and_cure();
    let mut names = Vec::from_iter(binaries.keys().copied().take(MOST_NAMED)).join(", ");
    if binaries.len() > MOST_NAMED {
        names += &format!(" and {} more", binaries.len() - MOST_NAMED);
    }
    let ids = Vec::from_iter(
        binaries.values().take(MOST_NAMED).map(|id| id.as_deref().unwrap_or("none")),
    );
    let plural = if ids.len() > 1 { "s" } else { "" };
    format!("{problem} {names}: {cure} (build id{plural}: {})", ids.join(", "))
}
