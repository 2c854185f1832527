//! A compiled method, an nmethod, and the inlined calls at each of its addresses.
//!
//! The compilers describe only the addresses at which a thread can stop: calls and safepoint
//! polls. Each has a chain of scopes, from the innermost inlined method outwards.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::bytecode::MONITORENTER;
use super::methods::{BytecodeSite, JavaFrame, Method, Methods, Position};
use super::stream::Stream;
use super::vm::{Vm, element};

const DEEPEST_INLINING: usize = 64;
/// A scope starts with three integers of at most five bytes.
const SCOPE_BYTES: usize = 15;
/// In a larger method, the search for where it takes monitors would take too long.
const MOST_SEARCHED: usize = 2048;

pub struct Compiled {
    start: u64,
    compile_id: u64,
    code: u64,
    method: Rc<Method>,
    /// Each described offset in the code, rising, with the offset of its innermost scope.
    described: Vec<(u32, u32)>,
    scopes: u64,
    /// The methods that scopes refer to.
    metadata: u64,
    /// What a frame may return to once it is deoptimised.
    deopt_handlers: Vec<u64>,
    /// Where the frame then keeps its real address.
    original_slot: Option<u64>,
    chains: RefCell<FxHashMap<u32, Rc<[JavaFrame]>>>,
    monitor_sites: OnceCell<Vec<Rc<[JavaFrame]>>>,
}

/// The addresses of an nmethod's parts, which moved out of it in JDK 23 and 25.
struct Sections {
    code: u64,
    descriptors: (u64, u64),
    scopes: u64,
    metadata: u64,
}

impl Sections {
    fn read(vm: &Vm, start: u64) -> Option<Self> {
        let after = |base: u64, field| Some(base.wrapping_add(vm.get(start, field)?));
        if !vm.has("nmethod::_immutable_data") {
            return Some(Self {
                code: vm.get(start, "CodeBlob::_code_begin")?,
                descriptors: (
                    after(start, "nmethod::_scopes_pcs_offset")?,
                    after(start, "nmethod::_dependencies_offset")?,
                ),
                scopes: vm.get(start, "CompiledMethod::_scopes_data_begin")?,
                metadata: after(start, "nmethod::_metadata_offset")?,
            });
        }
        let immutable = vm.get(start, "nmethod::_immutable_data")?;
        let scopes = after(immutable, "nmethod::_scopes_data_offset")?;
        let metadata = match vm.has("CodeBlob::_mutable_data") {
            true => after(vm.get(start, "CodeBlob::_mutable_data")?, "CodeBlob::_relocation_size"),
            false => after(after(start, "CodeBlob::_data_offset")?, "nmethod::_metadata_offset"),
        };
        Some(Self {
            code: after(start, "CodeBlob::_code_offset")?,
            descriptors: (after(immutable, "nmethod::_scopes_pcs_offset")?, scopes),
            scopes,
            metadata: metadata?,
        })
    }

    fn described(&self, vm: &Vm) -> Option<Vec<(u32, u32)>> {
        let (start, end) = self.descriptors;
        let bytes = vm.bytes(start, end.checked_sub(start)?)?;
        let (code, scope) =
            (vm.offset("PcDesc::_pc_offset")?, vm.offset("PcDesc::_scope_decode_offset")?);
        let size = vm.size_of("PcDesc").filter(|size| *size > 0)?;
        let described = bytes.chunks_exact(size as usize).filter_map(|descriptor| {
            let at = |at: u64| descriptor.get(at as usize..)?.first_chunk().copied();
            Some((u32::from_le_bytes(at(code)?), u32::from_le_bytes(at(scope)?)))
        });
        // Those without a scope only mark the two ends.
        Some(described.filter(|(_, scope)| *scope != 0).collect())
    }
}

impl Compiled {
    pub fn read(vm: &Vm, methods: &mut Methods, start: u64) -> Option<Self> {
        let method = vm.pointer(start, vm.either("CompiledMethod::_method", "nmethod::_method"))?;
        let sections = Sections::read(vm, start)?;
        Some(Self {
            start,
            compile_id: vm.get(start, "nmethod::_compile_id")?,
            code: sections.code,
            method: methods.get(vm, method)?,
            described: sections.described(vm).unwrap_or_default(),
            scopes: sections.scopes,
            metadata: sections.metadata,
            deopt_handlers: deopt_handlers(vm, start),
            original_slot: vm.get(start, "nmethod::_orig_pc_offset"),
            chains: RefCell::default(),
            monitor_sites: OnceCell::new(),
        })
    }

    pub fn is_at(&self, vm: &Vm, start: u64) -> bool {
        start == self.start && vm.get(start, "nmethod::_compile_id") == Some(self.compile_id)
    }

    /// The offset in its frame of the address that `returns_to` stands for, if it is a stand-in.
    pub fn original_address_slot(&self, returns_to: u64) -> Option<u64> {
        self.original_slot.filter(|_| self.deopt_handlers.contains(&returns_to))
    }

    fn first_from(&self, address: u64) -> Option<(u64, u32)> {
        let offset = address.checked_sub(self.code)?;
        let index = self.described.partition_point(|(at, _)| u64::from(*at) < offset);
        self.described.get(index).map(|(at, scope)| (u64::from(*at) - offset, *scope))
    }

    /// Whether the compiler described a call that returns here.
    pub fn describes(&self, returns_to: u64) -> bool {
        self.first_from(returns_to).is_some_and(|(distance, _)| distance == 0)
    }

    /// The frames at the first described address from `address` on, or else the method alone.
    pub fn frames_near(&self, vm: &Vm, methods: &mut Methods, address: u64) -> Rc<[JavaFrame]> {
        let chain = self.first_from(address).and_then(|(_, scope)| self.chain(vm, methods, scope));
        chain.unwrap_or_else(|| self.outermost())
    }

    fn outermost(&self) -> Rc<[JavaFrame]> {
        [JavaFrame { method: self.method.clone(), position: Position::Unknown }].into()
    }

    /// The call that releases a monitor is never described, but those that take one are. This
    /// gives the frames that all such calls share, or else those at which it `was_awaited`.
    pub fn frames_in_monitor(
        &self,
        vm: &Vm,
        methods: &mut Methods,
        was_awaited: &[BytecodeSite],
    ) -> Rc<[JavaFrame]> {
        let sites = self.monitor_sites.get_or_init(|| self.find_monitor_sites(vm, methods));
        let is_known = |site: &Rc<[JavaFrame]>| was_awaited.contains(&site[0].place());
        let has_known = sites.iter().any(is_known);
        let mut sites = sites.iter().filter(|site| !has_known || is_known(site));
        let Some(first) = sites.next() else { return self.outermost() };
        sites.fold(first.clone(), |shared, site| common_callers(&shared, site))
    }

    fn find_monitor_sites(&self, vm: &Vm, methods: &mut Methods) -> Vec<Rc<[JavaFrame]>> {
        let takes_monitor = |frame: &JavaFrame| match frame.position {
            Position::Entry => frame.method.is_synchronized(),
            Position::At(bci) => {
                vm.integer(frame.method.bytecode.start.wrapping_add(bci.into()), 1)
                    == Some(MONITORENTER.into())
            }
            Position::Unknown => false,
        };
        if self.described.len() > MOST_SEARCHED {
            return Vec::new();
        }
        let site = |(_, scope): &(u32, u32)| {
            let (innermost, _) = self.scope(vm, methods, *scope)?;
            takes_monitor(&innermost).then(|| self.chain(vm, methods, *scope))?
        };
        self.described.iter().filter_map(site).collect()
    }

    fn chain(&self, vm: &Vm, methods: &mut Methods, innermost: u32) -> Option<Rc<[JavaFrame]>> {
        if let Some(chain) = self.chains.borrow().get(&innermost) {
            return Some(chain.clone());
        }
        let (mut frames, mut offset) = (Vec::new(), innermost);
        while offset != 0 && frames.len() < DEEPEST_INLINING {
            let (frame, caller) = self.scope(vm, methods, offset)?;
            frames.push(frame);
            offset = caller;
        }
        // Otherwise the JVM freed the code while it was read.
        (offset == 0 && self.is_at(vm, self.start)).then_some(())?;
        Some(self.chains.borrow_mut().entry(innermost).or_insert(frames.into()).clone())
    }

    /// With the offset of its caller's scope, which is zero for the outermost.
    fn scope(&self, vm: &Vm, methods: &mut Methods, offset: u32) -> Option<(JavaFrame, u32)> {
        let bytes = vm.bytes_up_to(self.scopes.wrapping_add(offset.into()), SCOPE_BYTES)?;
        let mut stream = Stream::new(&bytes, vm.version()?);
        let (caller, method, bci) = (stream.unsigned()?, stream.unsigned()?, stream.unsigned()?);
        let method = vm.word(element(self.metadata, method.checked_sub(1)?.into(), 8))?;
        let position = match bci.checked_sub(1) {
            Some(bci) => bci.try_into().map_or(Position::Unknown, Position::At),
            None => Position::Entry,
        };
        Some((JavaFrame { method: methods.get(vm, method)?, position }, caller))
    }
}

/// JDK 17 to 25 have a second one, for a frame that has called a method handle.
fn deopt_handlers(vm: &Vm, start: u64) -> Vec<u64> {
    let fields = [
        (0, "CompiledMethod::_deopt_handler_begin"),
        (0, "CompiledMethod::_deopt_mh_handler_begin"),
        (start, "nmethod::_deopt_handler_offset"),
        (start, "nmethod::_deopt_mh_handler_offset"),
        (start, "nmethod::_deopt_handler_entry_offset"),
    ];
    let present = fields.into_iter().filter(|(_, field)| vm.has(field));
    present.filter_map(|(base, field)| Some(base.wrapping_add(vm.get(start, field)?))).collect()
}

/// The outer frames that two chains share. Where they part within one method, it has no line.
fn common_callers(first: &[JavaFrame], second: &[JavaFrame]) -> Rc<[JavaFrame]> {
    let mut shared = Vec::new();
    for (one, other) in first.iter().rev().zip(second.iter().rev()) {
        if one.method.bytecode != other.method.bytecode {
            break;
        }
        let is_same = one.position == other.position;
        let position = if is_same { one.position } else { Position::Unknown };
        shared.push(JavaFrame { position, ..one.clone() });
        if !is_same {
            break;
        }
    }
    shared.into_iter().rev().collect()
}

#[cfg(test)]
mod tests {
    use super::super::memory::Memory;
    use super::*;

    #[test]
    fn both_deopt_handlers_are_found() {
        let page = |_: u64| Some((1..=512u64).flat_map(u64::to_le_bytes).collect());
        let names = ["nmethod::_deopt_handler_offset", "nmethod::_deopt_mh_handler_offset"];
        let vm = Vm::made_up(Memory::new(page), &names, 0);
        assert_eq!(deopt_handlers(&vm, 4096), [4097, 4098]);
        assert_eq!(vm.missing(), None);
    }
}
