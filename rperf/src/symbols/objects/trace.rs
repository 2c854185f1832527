//! Follows an address back to the objects that it may point into.

use gimli::constants as dw;
use rustc_hash::FxHashMap;

use super::frame::Frame;
use super::label::{self, Object};
use super::locals::{Binding, Relation};
use crate::decode::dataflow::{Definition, Symbol, Value};
use crate::symbols::Variable;
use crate::symbols::dwarf::{Die, Language};
use crate::symbols::fields::{Path, is_class, is_pointer};
use crate::symbols::naming::global_in;

/// A trace that takes more steps, as around the loops of a tree, gives no name.
const MOST_STEPS: u32 = 400;
const DEEPEST: u32 = 32;
/// Where a program that is not position-independent starts. Smaller constants are offsets.
const LOWEST_FIXED_ADDRESS: i64 = 0x20_0000;

pub fn name(frame: &Frame, address: Value) -> Option<Variable> {
    let mut tracer = Tracer { steps: 0, depth: 0 };
    let objects = tracer.objects(frame, Address::exactly(address, frame.address()));
    label::best(objects).filter(|_| tracer.steps <= MOST_STEPS)?.variable()
}

#[derive(Clone, Copy)]
struct Address {
    value: Value,
    /// The address is the value plus an unknown multiple of this.
    stride: u64,
    /// The instruction that uses it. Variables share places on the stack at different times.
    used_at: u64,
}

impl Address {
    fn exactly(value: Value, used_at: u64) -> Self {
        Self { value, stride: 0, used_at }
    }

    /// The same address, with `base` in place of its symbol.
    fn based_on(self, base: Value, stride: u64) -> Self {
        Self { value: base.plus(self.value.offset), stride: gcd(self.stride, stride), ..self }
    }

    fn offset_from(self, start: i64) -> Option<u64> {
        self.value.offset.checked_sub(start)?.try_into().ok()
    }
}

struct Tracer {
    steps: u32,
    depth: u32,
}

impl Tracer {
    /// All that is known to hold the byte: an object, and often some of its parts.
    fn objects<'a>(&mut self, frame: &'a Frame, address: Address) -> Vec<Object<'a>> {
        self.steps += 1;
        if self.steps > MOST_STEPS || self.depth == DEEPEST {
            return Vec::new();
        }
        self.depth += 1;
        let mut objects = self.by_definition(frame, address).unwrap_or_default();
        self.depth -= 1;
        let bindings = frame.bindings.iter().filter(|it| it.value.symbol == address.value.symbol);
        objects.extend(bindings.filter_map(|binding| by_variable(frame, binding, address)));
        objects
    }

    fn by_definition<'a>(&mut self, frame: &'a Frame, address: Address) -> Option<Vec<Object<'a>>> {
        let Value { symbol, offset } = address.value;
        if let Symbol::Entry(register) = symbol
            && offset < LOWEST_FIXED_ADDRESS
        {
            let (caller, passed) = frame.passed_in(register)?;
            let address = Address { used_at: caller.address(), ..address.based_on(passed, 0) };
            return Some(self.objects(caller, address));
        }
        if symbol == Symbol::Image
            || (offset >= LOWEST_FIXED_ADDRESS && frame.binary().elf()?.is_fixed)
        {
            let index = if symbol == Symbol::Image { 0 } else { divisor(frame, (symbol, 1), 0) };
            let (name, path) = global_in(frame.binary(), frame.info.as_deref()?, offset as u64)?;
            return Some(vec![Object::new(path, gcd(address.stride, index), Some(name))?]);
        }
        let info = frame.info.as_deref();
        Some(match frame.analysis.values.definition(symbol)? {
            // Either term may be the pointer, with the other as its index.
            Definition::Sum(terms) => {
                let bases = terms.iter().enumerate().filter(|(_, (_, factor))| *factor == 1);
                let objects = bases.flat_map(|(index, (base, _))| {
                    let stride = terms.get(index ^ 1).map_or(0, |term| divisor(frame, *term, 0));
                    self.objects(frame, address.based_on(Value::of(*base), stride))
                });
                objects.collect()
            }
            Definition::Load { from, at } => {
                let slot = (from.symbol == Symbol::Image).then_some(from.offset as u64);
                if let Some(global) = slot.and_then(|slot| frame.binary().slots().pointer_in(slot))
                {
                    let global = Value::of(Symbol::Image).plus(global as i64);
                    return Some(self.objects(frame, address.based_on(global, 0)));
                }
                let holder = label::best(self.objects(frame, Address::exactly(*from, *at)))?;
                let path =
                    Path::find(holder.path.info, pointee(&holder.path)?, address.offset_from(0)?)?;
                vec![Object::pointed_to(path, address.stride, holder.pointer_name())?]
            }
            Definition::Call(callee) => {
                let result =
                    info?.function_at(frame.binary().resolve(*callee)?)?.die().declared_type()?;
                let result =
                    Path::find(info?, result, 0).filter(|path| path.layers[0].size == 8)?;
                let path = Path::find(info?, pointee(&result)?, address.offset_from(0)?)?;
                vec![Object::new(path, address.stride, None)?]
            }
            // Only what holds for each value that may arrive.
            Definition::Join(_) => {
                let (inputs, stride) = join_inputs(frame, symbol)?;
                let mut inputs = inputs
                    .into_iter()
                    .map(|input| self.objects(frame, address.based_on(input, stride)));
                let mut objects = inputs.next()?;
                while let Some(others) = (!objects.is_empty()).then(|| inputs.next()).flatten() {
                    objects.retain_mut(|object| object.agree_with(&others));
                }
                objects
            }
            Definition::Multiple(_) => return None,
        })
    }
}

fn by_variable<'a>(frame: &'a Frame, binding: &Binding, address: Address) -> Option<Object<'a>> {
    let (info, offset) = (frame.info.as_deref()?, address.offset_from(binding.value.offset)?);
    let is_on_stack = binding.value.symbol == Symbol::Frame;
    if is_on_stack && !frame.analysis.locals[binding.local].addresses.contains(&address.used_at) {
        return None;
    }
    let variable = frame.variable(binding)?;
    let (type_, name) = (variable.declared_type()?, own_name(&variable));
    let Relation::Word(at) = binding.relation else {
        return Object::new(
            Path::find(info, type_, offset)?,
            address.stride,
            name.filter(|_| is_on_stack),
        );
    };
    let holder = Path::find(info, type_, at)?;
    let path = Path::find(info, pointee(&holder)?, offset)?;
    // A plain pointer is a passing name for what it points to, but an `Arc` or a closure owns that.
    let is_owner = holder.layers.iter().any(|layer| is_class(&layer.type_));
    let owner = Object::new(holder, 0, name).filter(|_| is_owner);
    Object::pointed_to(path, address.stride, owner.and_then(Object::pointer_name))
}

/// Unless the variable is a library's.
fn own_name(variable: &Die) -> Option<String> {
    let name = variable.declared_name()?;
    (!name.starts_with("__") && name != "self" && name != "this" && !variable.is_in_library())
        .then_some(name)
}

/// The type that the field at the end of `path` points to.
fn pointee<'a>(path: &Path<'a>) -> Option<Die<'a>> {
    let leaf = path.leaf();
    if !is_pointer(&leaf.type_) || leaf.offset != path.offset || label::first_union(path).is_some()
    {
        return None;
    }
    // The pointer inside a `Vec` is to bytes.
    let is_vector = |type_: &&Die| {
        type_.language == Language::Rust
            && type_.name().is_some_and(|name| name.starts_with("Vec<"))
    };
    let typed = match path.layers.iter().map(|layer| &layer.type_).rfind(is_vector) {
        Some(vector) => {
            vector.children().find(|it| it.tag() == dw::DW_TAG_template_type_parameter)?
        }
        None => leaf.type_.clone(),
    };
    typed.follow(dw::DW_AT_type)
}

/// The values that reach a join from outside its loops, except null, and the step by which those
/// loops move it.
fn join_inputs(frame: &Frame, join: Symbol) -> Option<(Vec<Value>, u64)> {
    let (mut inputs, mut stride) = (Vec::new(), 0);
    let (mut offsets, mut pending) = (FxHashMap::default(), vec![Value::of(join)]);
    while let Some(value) = pending.pop() {
        let Some(Definition::Join(arriving)) = frame.analysis.values.definition(value.symbol)
        else {
            if value.constant() != Some(0) && !inputs.contains(&value) {
                inputs.push(value);
            }
            continue;
        };
        match offsets.insert(value.symbol, value.offset) {
            Some(known) => stride = gcd(stride, known.abs_diff(value.offset)),
            None if offsets.len().max(inputs.len()) > DEEPEST as usize => return None,
            None => pending.extend(arriving.iter().map(|input| input.plus(value.offset))),
        }
    }
    Some((inputs, stride))
}

/// The largest number that is known to divide a symbol's, times a factor.
fn divisor(frame: &Frame, term: (Symbol, i64), depth: u32) -> u64 {
    // Compilers multiply by 56 as `(8x - x) * 8`, so equal terms are added up first.
    let (mut factors, mut pending) = (FxHashMap::<_, i64>::default(), vec![(term, 0)]);
    while let Some(((symbol, factor), level)) = pending.pop() {
        if let Some(Definition::Sum(terms)) =
            frame.analysis.values.definition(symbol).filter(|_| level < 6)
        {
            pending.extend(
                terms.iter().map(|(part, by)| ((*part, by.wrapping_mul(factor)), level + 1)),
            );
        } else {
            let sum = factors.entry(symbol).or_default();
            *sum = sum.wrapping_add(factor);
        }
    }
    let of_symbol = |symbol| match frame.analysis.values.definition(symbol) {
        _ if symbol == Symbol::Zero => 0,
        Some(Definition::Multiple(factor)) => *factor,
        Some(Definition::Join(_)) if depth < 2 => {
            join_inputs(frame, symbol).map_or(1, |(inputs, step)| {
                let of = |it: &Value| {
                    gcd(divisor(frame, (it.symbol, 1), depth + 1), it.offset.unsigned_abs())
                };
                inputs.iter().map(of).fold(step, gcd)
            })
        }
        _ => 1,
    };
    let of_term = |(symbol, factor): (_, i64)| of_symbol(symbol).checked_mul(factor.unsigned_abs());
    factors.into_iter().map(|term| of_term(term).unwrap_or(1)).fold(0, gcd)
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
