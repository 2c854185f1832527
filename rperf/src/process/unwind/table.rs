//! A binary's `.eh_frame`.

use std::ops::Range;
use std::sync::Arc;

use framehop::{
    ExplicitModuleSectionInfo, MayAllocateDuringUnwind, Module, Unwinder, UnwinderNative,
};
use gimli::{
    BaseAddresses, CallFrameInstruction, CallFrameInstructionIter, CieOrFde, EhFrame, Encoding,
    Operation, Reader, UnwindSection,
};
use object::LittleEndian as Le;
use rustc_hash::FxHashSet;

use crate::process::elf::Elf;

/// One binary's rules, by address at link time, so that all processes share them.
pub struct UnwindTable {
    pub(super) unwinder: UnwinderNative<Arc<[u8]>, MayAllocateDuringUnwind>,
    functions: Vec<Range<u64>>,
}

impl UnwindTable {
    pub fn read(elf: &Elf) -> Option<Self> {
        let section = elf.section(".eh_frame")?;
        let (bytes, start): (Arc<[u8]>, _) = (elf.read(section)?.into(), section.sh_addr.get(Le));
        let functions = functions(&bytes, start)?;
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma: Some(start..start.checked_add(bytes.len() as u64)?),
            eh_frame: Some(bytes),
            ..Default::default()
        };
        let mut unwinder = UnwinderNative::new();
        unwinder.add_module(Module::new(String::new(), 0..u64::MAX, 0, sections));
        Some(Self { unwinder, functions })
    }

    pub fn function_bounds(&self, address: u64) -> Option<Range<u64>> {
        let below = self.functions.partition_point(|function| function.start <= address);
        self.functions[..below].last().filter(|function| function.contains(&address)).cloned()
    }
}

/// `None` if a rule could loop, since framehop would evaluate it for ever.
fn functions(bytes: &[u8], address: u64) -> Option<Vec<Range<u64>>> {
    let section = EhFrame::new(bytes, gimli::LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(address);
    let (mut entries, mut functions) = (section.entries(&bases), Vec::new());
    let mut checked = FxHashSet::default();
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(entry) = entry
            && let Ok(function) = entry.parse(EhFrame::cie_from_offset)
        {
            let common = function.cie();
            let loops = |rules| could_loop(rules, &section, common.encoding());
            if loops(function.instructions(&section, &bases))
                || (checked.insert(common.offset()) && loops(common.instructions(&section, &bases)))
            {
                return None;
            }
            functions.push(function.initial_address()..function.end_address());
        }
    }
    functions.sort_by_key(|function| function.start);
    Some(functions)
}

fn could_loop<R: Reader>(
    rules: CallFrameInstructionIter<R>,
    section: &EhFrame<R>,
    encoding: Encoding,
) -> bool {
    use CallFrameInstruction::{DefCfaExpression, Expression, ValExpression};
    rules.map_while(Result::ok).any(|rule| match rule {
        DefCfaExpression { expression }
        | Expression { expression, .. }
        | ValExpression { expression, .. } => expression.get(section).is_ok_and(|expression| {
            let mut operations = expression.operations(encoding).map_while(Result::ok);
            operations.any(|step| matches!(step, Operation::Skip { .. } | Operation::Bra { .. }))
        }),
        _ => false,
    })
}
