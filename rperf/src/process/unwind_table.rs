//! A binary's `.eh_frame`.

use std::ops::Range;
use std::sync::Arc;

use framehop::{
    ExplicitModuleSectionInfo, MayAllocateDuringUnwind, Module, Unwinder, UnwinderNative,
};
use gimli::{
    BaseAddresses, CallFrameInstruction, CallFrameInstructionIter, CieOrFde, EhFrame, EhFrameHdr,
    EhFrameOffset, Encoding, EndianSlice, LittleEndian, Operation, ParsedEhFrameHdr, Pointer,
    Reader, UnwindSection,
};
use object::LittleEndian as Le;
use rustc_hash::FxHashSet;

use super::contain::contained;
use super::elf::Elf;

type Section<'a> = EndianSlice<'a, LittleEndian>;

/// One binary's rules, by address at link time, so that all processes share them.
pub struct UnwindTable {
    pub(super) unwinder: UnwinderNative<Arc<[u8]>, MayAllocateDuringUnwind>,
    bytes: Arc<[u8]>,
    address: u64,
    index: Index,
}

enum Index {
    /// The linker's `.eh_frame_hdr` and its address. With it, only the rules in use are parsed.
    Linked(Arc<[u8]>, u64),
    /// All functions, in order.
    Listed(Vec<Range<u64>>),
}

impl UnwindTable {
    pub fn read(elf: &Elf) -> Option<Self> {
        let read = |name| {
            let section = elf.section(name)?;
            let (bytes, start): (Arc<[u8]>, _) =
                (elf.read(section)?.into(), section.sh_addr.get(Le));
            Some((start..start.checked_add(bytes.len() as u64)?, bytes))
        };
        let (addresses, bytes) = read(".eh_frame")?;
        let address = addresses.start;
        let header = read(".eh_frame_hdr").filter(|(at, header)| {
            parse_header(header, at.start).is_some_and(|header| {
                header.table().is_some() && header.eh_frame_ptr() == Pointer::Direct(address)
            })
        });
        let index = match &header {
            Some((at, header)) => Index::Linked(header.clone(), at.start),
            None => Index::Listed(functions(&bytes, address)?),
        };
        let (eh_frame_hdr_svma, eh_frame_hdr) = header.unzip();
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma: Some(addresses),
            eh_frame: Some(bytes.clone()),
            eh_frame_hdr_svma,
            eh_frame_hdr,
            ..Default::default()
        };
        let mut unwinder = UnwinderNative::new();
        unwinder.add_module(Module::new(String::new(), 0..u64::MAX, 0, sections));
        Some(Self { unwinder, bytes, address, index })
    }

    /// `None` also where the rules could loop, since framehop would evaluate them for ever.
    pub fn function_bounds(&self, address: u64) -> Option<Range<u64>> {
        let function = match &self.index {
            Index::Listed(all) => {
                all[..all.partition_point(|it| it.start <= address)].last()?.clone()
            }
            Index::Linked(header, at) => contained(|| self.look_up(header, *at, address))?,
        };
        function.contains(&address).then_some(function)
    }

    fn look_up(&self, header: &[u8], header_address: u64, address: u64) -> Option<Range<u64>> {
        // framehop cuts addresses to 32 bits, and would take rules that were not checked.
        let address = u32::try_from(address).ok()?.into();
        let bases =
            BaseAddresses::default().set_eh_frame(self.address).set_eh_frame_hdr(header_address);
        let entry = parse_header(header, header_address)?.table()?.lookup(address, &bases).ok()?;
        let offset = EhFrameOffset(entry.direct().ok()?.checked_sub(self.address)? as usize);
        let section = EhFrame::new(&self.bytes, LittleEndian);
        let function = section.fde_from_offset(&bases, offset, EhFrame::cie_from_offset).ok()?;
        let rules = [
            function.instructions(&section, &bases),
            function.cie().instructions(&section, &bases),
        ];
        let loops =
            rules.into_iter().any(|rules| could_loop(rules, &section, function.cie().encoding()));
        (!loops).then(|| function.initial_address()..function.end_address())
    }
}

fn parse_header(bytes: &[u8], address: u64) -> Option<ParsedEhFrameHdr<Section<'_>>> {
    EhFrameHdr::new(bytes, LittleEndian)
        .parse(&BaseAddresses::default().set_eh_frame_hdr(address), 8)
        .ok()
}

/// `None` if any rule could loop.
fn functions(bytes: &[u8], address: u64) -> Option<Vec<Range<u64>>> {
    let section = EhFrame::new(bytes, LittleEndian);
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
