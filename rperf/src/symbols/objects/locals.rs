//! Ties a function's variables to the values of its machine code, by their DWARF locations.

use gimli::{Encoding, Expression, Operation};
use rustc_hash::FxHashSet;

use super::function::Analysis;
use crate::decode::dataflow::{State, Symbol, Value};
use crate::symbols::dwarf::{Local, Reader};

const MOST_OPERATIONS: usize = 64;
const MOST_BINDINGS: usize = 1 << 14;
/// How far into a variable on the stack its pointers are looked for.
const SEARCHED_BYTES: u64 = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Binding {
    pub value: Value,
    /// An index into the function's locals.
    pub local: usize,
    pub relation: Relation,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Relation {
    /// The value is the variable's address.
    Address,
    /// The value is the word at this offset in the variable.
    Word(u64),
}

/// Where a variable, or a piece of it, is.
#[derive(Clone, Copy)]
enum Location {
    Memory(Value),
    Value(Value),
}

/// The state at the instruction with this index, and the bindings that hold whichever way led
/// there. A cast in one branch of the code says nothing about another.
pub fn bind(
    analysis: &Analysis,
    encoding: Option<Encoding>,
    index: usize,
) -> Option<(State, Vec<Binding>)> {
    let (mut bindings, mut seen) = (Vec::new(), FxHashSet::default());
    let (locals, wanted) = (&analysis.locals, analysis.values.instructions[index].address);
    let state = analysis.values.replay(index, |previous, address, state| {
        let Some(encoding) = encoding.filter(|_| bindings.len() < MOST_BINDINGS) else { return };
        let begun_by = |address| locals.partition_point(|local| local.addresses.start <= address);
        let first = previous.filter(|_| address != wanted).map_or(0, begun_by);
        let evaluator = Evaluator { analysis, encoding, state };
        for local in (first..begun_by(address)).filter(|at| address < locals[*at].addresses.end) {
            // A variable that stays on the stack is not yet set where its scope begins.
            let is_set = locals[local].is_tracked || address == wanted;
            evaluator.relate(&locals[local], is_set, &mut |value, relation| {
                let binding = Binding { value, local, relation };
                if !matches!(value.symbol, Symbol::Zero | Symbol::Image) && seen.insert(binding) {
                    bindings.push(binding);
                }
            });
        }
    });
    Some((state?, bindings))
}

struct Evaluator<'a> {
    analysis: &'a Analysis,
    encoding: Encoding,
    state: &'a State,
}

impl Evaluator<'_> {
    fn relate(&self, local: &Local, is_set: bool, found: &mut dyn FnMut(Value, Relation)) {
        let mut offset = 0u64;
        for (place, size) in self.pieces(local.location.clone(), true) {
            match place {
                Some(Location::Value(value)) => found(value, Relation::Word(offset)),
                Some(Location::Memory(address)) => {
                    if size.is_none() {
                        found(address, Relation::Address);
                    }
                    let words = self.state.words_at(address, size.unwrap_or(SEARCHED_BYTES) as i64);
                    for (inside, value) in words.filter(|_| is_set) {
                        found(value, Relation::Word(offset.wrapping_add(inside)));
                    }
                }
                None => {}
            }
            offset = offset.wrapping_add(size.unwrap_or(0));
        }
    }

    /// Each with its size, unless it is the whole. Only the outermost expression may have others in it.
    fn pieces(
        &self,
        expression: Expression<Reader>,
        is_outermost: bool,
    ) -> Vec<(Option<Location>, Option<u64>)> {
        let (mut pieces, mut stack) = (Vec::new(), Some(Vec::new()));
        let mut is_value = false;
        let place = |stack: Option<Vec<Value>>, is_value| {
            stack?.pop().map(if is_value { Location::Value } else { Location::Memory })
        };
        let operations = expression.operations(self.encoding).map_while(Result::ok);
        for operation in operations.take(MOST_OPERATIONS) {
            if let Operation::Piece { size_in_bits, .. } = operation {
                let place = place(stack.replace(Vec::new()), std::mem::take(&mut is_value));
                pieces.push((place, Some(size_in_bits / 8)));
            } else {
                is_value = matches!(operation, Operation::Register { .. } | Operation::StackValue);
                stack.take_if(|stack| self.apply(operation, stack, is_outermost).is_none());
            }
        }
        if pieces.is_empty() {
            pieces.push((place(stack, is_value), None));
        }
        pieces
    }

    fn apply(
        &self,
        operation: Operation<Reader>,
        stack: &mut Vec<Value>,
        is_outermost: bool,
    ) -> Option<()> {
        let own =
            |gimli::Register(number)| self.analysis.values.architecture.dwarf_register(number);
        let register = |number| Some(self.state.register(own(number)?));
        let constant = |value| Value::of(Symbol::Zero).plus(value);
        let value = match operation {
            Operation::Register { register: number } => register(number)?,
            Operation::RegisterOffset { register: number, offset, .. } => {
                register(number)?.plus(offset)
            }
            Operation::FrameOffset { offset } if is_outermost => {
                let (base, _) = *self.pieces(self.analysis.frame_base.clone()?, false).first()?;
                let (Location::Memory(base) | Location::Value(base)) = base?;
                base.plus(offset)
            }
            Operation::CallFrameCFA => Value::of(Symbol::Frame)
                .plus(self.analysis.values.architecture.convention().frame_address),
            Operation::EntryValue { expression } => {
                match Expression(expression).operations(self.encoding).next().ok()?? {
                    Operation::Register { register } => Value::of(Symbol::Entry(own(register)?)),
                    _ => return None,
                }
            }
            Operation::UnsignedConstant { value } => constant(value as i64),
            Operation::SignedConstant { value } => constant(value),
            Operation::PlusConstant { value } => stack.pop()?.plus(value as i64),
            Operation::Plus => {
                stack.pop()?.constant().and_then(|more| Some(stack.pop()?.plus(more)))?
            }
            Operation::Minus => stack
                .pop()?
                .constant()
                .and_then(|less| Some(stack.pop()?.plus(less.wrapping_neg())))?,
            Operation::Deref { size: 8, .. } => self.state.words_at(stack.pop()?, 1).next()?.1,
            Operation::StackValue => stack.pop()?,
            _ => return None,
        };
        stack.push(value);
        Some(())
    }
}
