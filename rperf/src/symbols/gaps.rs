//! Tells why frames have no name or line, and what would cure that.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Symbols;
use crate::process::binary::{Binary, Proof};
use crate::process::debug_files::hex;
use crate::process::{BinaryId, Code, NamedFrame, contained};
use crate::runtimes::jit::LOST_CODE;
use crate::schema::{Header, Site};
use crate::text::paths::file_name;

/// A warning names at most this many binaries.
const MOST_NAMED: usize = 3;

/// In the warnings about frames that are in no known file.
const BARE_ADDRESSES: [&str; 3] =
    ["runs generated code that", "are bare addresses", "as raw addresses"];

/// Why some of the frames in a report lack names or lines.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum SymbolGap {
    Binary(BinaryGap),
    /// The warning about code that is in no known file.
    Addresses(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BinaryGap {
    /// As in a site's `dso`.
    binary: String,
    build_id: Option<String>,
    gap: Gap,
}

/// From the least to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Gap {
    DebugInfo,
    SplitUnit,
    Symbols,
    Proof,
    File,
}

impl Gap {
    const ALL: [Self; 5] =
        [Self::DebugInfo, Self::SplitUnit, Self::Symbols, Self::Proof, Self::File];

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
        warnings(self.binary_gaps().iter()).for_each(|warning| header.warn(warning));
        self.debuginfod.warnings().into_iter().for_each(|warning| header.warn(warning));
    }

    /// Those of the frames that were asked for so far.
    pub fn gaps(&self) -> Vec<SymbolGap> {
        let binaries = self.binary_gaps().into_iter().map(SymbolGap::Binary);
        self.jits.blind_spots().map(SymbolGap::Addresses).chain(binaries).collect()
    }

    /// The worst of each binary.
    fn binary_gaps(&self) -> Vec<BinaryGap> {
        let mut worst = BTreeMap::new();
        for (code, frames) in &self.frames {
            if let Code::File { binary, offset } = *code
                && self.go_frames(binary, offset).is_none()
            {
                let gap = worst.entry(binary).or_default();
                *gap = self.gap(binary, offset, frames).max(*gap);
            }
        }
        let describe = |(id, gap): (BinaryId, Option<Gap>)| {
            let binary = self.snapshot.binary(id);
            let build_id = binary.build_id().map(hex);
            Some(BinaryGap { binary: binary.name.to_string(), build_id, gap: gap? })
        };
        worst.into_iter().filter_map(describe).collect()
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

/// The one warning for a report that shows these sites, if a gap touches any of them.
pub fn warning_for<'a>(
    gaps: &[SymbolGap],
    shown: impl IntoIterator<Item = &'a Site>,
) -> Option<String> {
    let shown = Vec::from_iter(shown);
    let touches = |it: &&BinaryGap| {
        let has_lines_too = matches!(it.gap, Gap::SplitUnit | Gap::Proof);
        let is_in_it = |site: &&Site| {
            site.dso.as_ref() == Some(&it.binary) && (site.source.is_none() || has_lines_too)
        };
        shown.iter().any(is_in_it)
    };
    let (mut binaries, mut reason) = (Vec::new(), None);
    for gap in gaps {
        match gap {
            SymbolGap::Binary(binary) => binaries.push(binary),
            SymbolGap::Addresses(warning) => reason = reason.or(Some(warning.as_str())),
        }
    }
    // A leaf alone may be the vDSO's, which its caller names well enough.
    let has_address = |site: &&Site| {
        let is_bare = |function: &String| function.starts_with("0x") && function != "0x0";
        let count = site.stack.iter().filter(|function| is_bare(function)).count();
        count > usize::from(reason.is_none() && site.dso.is_some())
    };
    let bare = shown.iter().any(has_address).then(|| reason.unwrap_or(LOST_CODE).into());
    bare.or_else(|| warnings(binaries.into_iter().filter(touches)).next())
}

/// Whether a warning is about missing names, so that [`warning_for`] can replace it.
pub fn is_gap_warning(warning: &str) -> bool {
    Gap::ALL.iter().any(|gap| warning.starts_with(gap.problem_and_cure().0))
        || BARE_ADDRESSES.iter().any(|words| warning.contains(words))
}

/// One for each kind of gap, the worst first.
fn warnings<'a>(gaps: impl Iterator<Item = &'a BinaryGap>) -> impl Iterator<Item = String> {
    let mut lacking = BTreeMap::<_, BTreeMap<_, _>>::new();
    for BinaryGap { binary, build_id, gap } in gaps {
        lacking.entry(*gap).or_default().insert(file_name(binary), build_id.clone());
    }
    lacking.into_iter().rev().map(|(gap, binaries)| warning(gap, &binaries))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_worst_gap_that_is_shown_brings_a_warning() {
        let gap = |binary: &str, gap| {
            SymbolGap::Binary(BinaryGap { binary: binary.into(), build_id: None, gap })
        };
        let gaps = [gap("/srv/shop", Gap::DebugInfo), gap("/lib/libz.so", Gap::Symbols)];
        let site = |binary: &str| Site { dso: Some(binary.into()), ..Site::default() };
        let (shop, zlib) = (site("/srv/shop"), site("/lib/libz.so"));
        let with_line = Site { source: Some("shop.c:3".into()), ..shop.clone() };
        assert_eq!(warning_for(&gaps, [&with_line, &site("/srv/other")]), None);
        assert!(warning_for(&gaps, [&shop]).unwrap().starts_with("no debug info in shop:"));
        let worst = warning_for(&gaps, [&shop, &zlib]).unwrap();
        assert!(worst.starts_with("no symbols in libz.so:") && is_gap_warning(&worst));
        let bare = Site { stack: vec!["0x7f00".into()], ..Site::default() };
        assert!(is_gap_warning(LOST_CODE) && warning_for(&gaps, [&bare]).unwrap() == LOST_CODE);
    }
}
