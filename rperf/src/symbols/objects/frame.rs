//! One function of a stack, stopped at an instruction.

use std::cell::OnceCell;
use std::rc::Rc;

use super::function::Analysis;
use super::locals::{self, Binding};
use crate::decode::dataflow::{Definition, State, Symbol, Value};
use crate::decode::{Flow, Register, Target};
use crate::process::binary::Binary;
use crate::process::demangle::demangle;
use crate::process::{BinaryId, Code};
use crate::runtimes::native::library::is_runtime_library;
use crate::symbols::Symbols;
use crate::symbols::dwarf::{DebugInfo, Die};

/// How many functions in a row may have left by a jump, and so left no frame.
const MOST_TAIL_CALLS: usize = 2;

pub struct Frame<'s> {
    symbols: &'s Symbols,
    id: BinaryId,
    pub info: Option<Rc<DebugInfo>>,
    pub analysis: Rc<Analysis>,
    index: usize,
    state: State,
    pub bindings: Vec<Binding>,
    callers: &'s [Code],
    /// How many frames without a place in `callers` lead up to this one.
    tail_calls: usize,
    caller: OnceCell<Option<Box<Caller<'s>>>>,
}

struct Caller<'s> {
    frame: Frame<'s>,
    /// A function of the runtime library that was not seen stood in between. Those keep the first.
    passes_all_arguments: bool,
}

impl Symbols {
    pub(super) fn is_in_runtime_library(&self, code: Code) -> bool {
        matches!(code, Code::File { binary, .. } if is_runtime_library(&self.snapshot.binary(binary).name))
    }
}

impl<'s> Frame<'s> {
    pub fn at(symbols: &'s Symbols, stack: &'s [Code]) -> Option<Self> {
        let (&Code::File { binary, offset }, callers) = stack.split_first()? else { return None };
        let address = symbols.snapshot.binary(binary).elf()?.code_address(offset)?;
        Self::new(symbols, binary, address, callers)
    }

    fn new(symbols: &'s Symbols, id: BinaryId, address: u64, callers: &'s [Code]) -> Option<Self> {
        // The runtime library's types would only be skipped, so its large debug info is not read.
        let is_runtime = is_runtime_library(&symbols.snapshot.binary(id).name);
        let info = if is_runtime { None } else { symbols.debug_info(id) };
        let analysis = symbols.analysis(id, info.as_deref(), address)?;
        let index = analysis.values.index_holding(address)?;
        let function = info.as_ref().and_then(|info| info.function_at(address));
        let (state, bindings) =
            locals::bind(&analysis, function.map(|it| it.die().unit().encoding()), index)?;
        let caller = OnceCell::new();
        Some(Self {
            symbols,
            id,
            info,
            analysis,
            index,
            state,
            bindings,
            callers,
            tail_calls: 0,
            caller,
        })
    }

    pub fn binary(&self) -> &'s Binary {
        self.symbols.snapshot.binary(self.id)
    }

    pub fn address(&self) -> u64 {
        self.analysis.values.instructions[self.index].address
    }

    pub fn flow(&self) -> Flow {
        self.analysis.values.instructions[self.index].flow
    }

    pub fn accessed(&self) -> Option<Value> {
        self.analysis.values.accessed(self.index, &self.state)
    }

    pub fn first_argument(&self) -> Value {
        self.state.register(self.analysis.values.architecture.convention().arguments[0])
    }

    pub fn variable(&self, binding: &Binding) -> Option<Die<'_>> {
        let function = self.info.as_ref()?.function_at(self.address())?;
        function.variable(&self.analysis.locals[binding.local])
    }

    pub fn import_called(&self) -> Option<String> {
        self.binary().import_called(self.target()?)
    }

    /// Where the call or jump leads. A compiler may load a slot of the GOT once for several calls.
    fn target(&self) -> Option<Target> {
        let target =
            if let Flow::Call(target) = self.flow() { target } else { self.flow().jump()? };
        let Target::Register(register) = target else { return Some(target) };
        match self.analysis.values.definition(self.state.register(register).symbol)? {
            Definition::Load { from: Value { symbol: Symbol::Image, offset }, .. } => {
                Some(Target::Slot(*offset as u64))
            }
            _ => None,
        }
    }

    /// The frame that called this one, and what it passed in `register`.
    pub fn passed_in(&self, register: Register) -> Option<(&Self, Value)> {
        let Caller { frame, passes_all_arguments } =
            &**self.caller.get_or_init(|| self.find_caller().map(Box::new)).as_ref()?;
        let is_passed = *passes_all_arguments
            || register == self.analysis.values.architecture.convention().arguments[0];
        is_passed.then(|| (frame, frame.state.register(register)))
    }

    /// `None` unless it is known how the arguments got from the caller's call to this function.
    fn find_caller(&self) -> Option<Caller<'s>> {
        let frame = Self::at(self.symbols, self.callers)?;
        let entry = self.analysis.ranges.first()?.start;
        if let Some(import) = frame.import_called() {
            let symbol = self.binary().symbols().function_at(entry);
            let is_direct = symbol.is_some_and(|symbol| demangle(symbol.name) == import);
            let is_known = is_direct || is_runtime_library(&self.binary().name);
            return is_known.then_some(Caller { frame, passes_all_arguments: is_direct });
        }
        // A call through a pointer may reach a thunk, which changes `this` and leaves no frame.
        let called = frame.binary().resolve(frame.target()?).filter(|_| frame.id == self.id)?;
        let frame = if called == entry { frame } else { self.tail_caller(called, entry)? };
        Some(Caller { frame, passes_all_arguments: true })
    }

    /// The one jump to `entry` in the function at `called`, or in one that this jumps to.
    fn tail_caller(&self, called: u64, entry: u64) -> Option<Self> {
        let binary = self.binary();
        let exits = |start: u64| {
            let function = binary.function_bounds(start).unwrap_or_default();
            let flows = binary.flows(&function).unwrap_or_default().into_iter();
            let jumps =
                flows.filter_map(|(from, flow)| Some((from, binary.resolve(flow.jump()?)?)));
            Vec::from_iter(jumps.filter(|(_, to)| !function.contains(to)))
        };
        let mut jumps = exits(called);
        if jumps.iter().all(|(_, to)| *to != entry) {
            jumps = jumps.iter().take(8).flat_map(|(_, to)| exits(*to)).collect();
        }
        jumps.retain(|(_, to)| *to == entry);
        jumps.dedup();
        let ([(from, _)], ..MOST_TAIL_CALLS) = (&jumps[..], self.tail_calls) else { return None };
        let frame = Self::new(self.symbols, self.id, *from, self.callers)?;
        Some(Self { tail_calls: self.tail_calls + 1, ..frame })
    }
}
