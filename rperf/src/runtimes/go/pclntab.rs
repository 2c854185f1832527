//! Go's own table of functions, lines and frame sizes, which stripping leaves in place.
//!
//! The formats are those of `runtime/symtab.go`, from Go 1.18 on.

use std::cell::OnceCell;
use std::ops::Range;

use super::image::Image;

const MOST_FUNCTIONS: u64 = 4 << 20;
const MOST_INLINED: usize = 32;
/// A table of values by address has at most one step for each instruction of its function.
const MOST_STEPS: usize = 1 << 18;
/// The linker puts the runtime's functions first, behind a few internal packages.
const RUNTIME_FUNCTIONS: usize = 16_384;
const PCDATA_INLINE_INDEX: u32 = 2;
const FUNCDATA_INLINE_TREE: u32 = 3;
const FLAG_TOP_FRAME: u8 = 1;
const FLAG_WRITES_SP: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Go118,
    Go120,
}

/// Where the parts of the table are, from the runtime's `moduledata`.
#[derive(Clone, Debug)]
pub struct Module {
    pub format: Format,
    /// The size of the shortest instruction, in which addresses are counted.
    pub quantum: u8,
    pub function_count: u64,
    pub names: u64,
    pub units: u64,
    pub files: u64,
    pub values: u64,
    pub functions: u64,
    pub text: u64,
    pub function_data: u64,
}

pub struct Pclntab {
    pub image: Image,
    module: Module,
    /// Each function's offsets from `text` and from `functions`, and then the end of the last.
    index: Vec<[u32; 2]>,
    wrapper_id: OnceCell<Option<u8>>,
}

/// A `runtime._func`.
pub struct Function {
    pub addresses: Range<u64>,
    name: u32,
    frame_sizes: u32,
    files: u32,
    lines: u32,
    unit: u32,
    id: u8,
    flags: u8,
    /// The address of the offsets of its further tables, and how many there are of each sort.
    tables: u64,
    pcdata_count: u32,
    funcdata_count: u32,
}

/// A function that is running, or was inlined, at an address.
#[derive(Debug, PartialEq, Eq)]
pub struct Call {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The compiler made it, as for a `defer` or `go` statement.
    pub is_wrapper: bool,
}

impl Function {
    pub fn is_outermost(&self) -> bool {
        self.flags & FLAG_TOP_FRAME != 0
    }

    pub fn switches_stack(&self) -> bool {
        self.flags & FLAG_WRITES_SP != 0
    }
}

impl Pclntab {
    pub fn new(image: Image, module: Module) -> Option<Self> {
        let count = Some(module.function_count).filter(|count| *count <= MOST_FUNCTIONS)?;
        let index = image.read(module.functions, 8 * (count + 1))?;
        let index = index.chunks_exact(8).map(bytemuck::pod_read_unaligned).collect();
        Some(Self { image, module, index, wrapper_id: OnceCell::new() })
    }

    pub fn function_at(&self, address: u64) -> Option<Function> {
        let offset = u32::try_from(address.checked_sub(self.module.text)?).ok()?;
        let after = self.index.partition_point(|[start, _]| *start <= offset);
        self.function(after.checked_sub(1)?).filter(|it| it.addresses.contains(&address))
    }

    /// The addresses of all of Go's code.
    pub fn text(&self) -> Range<u64> {
        let end = self.index.last().map_or(0, |[end, _]| *end);
        self.module.text..self.module.text.saturating_add(end.into())
    }

    /// The runtime's functions with their names, in the order of their addresses.
    pub fn runtime_functions(&self) -> impl Iterator<Item = (String, Function)> {
        (0..RUNTIME_FUNCTIONS)
            .map_while(|number| self.function(number))
            .filter_map(|function| Some((self.name(function.name)?, function)))
    }

    fn function(&self, number: usize) -> Option<Function> {
        let ([start, record], [end, _]) = (*self.index.get(number)?, *self.index.get(number + 1)?);
        let record = self.module.functions.checked_add(record.into())?;
        let [_, name, _, _, frame_sizes, files, lines, pcdata_count, unit] =
            self.image.value::<[u32; 9]>(record)?;
        // Go 1.20 added the function's first line.
        let tail = record.checked_add(if self.module.format == Format::Go118 { 36 } else { 40 })?;
        let [id, flags, _, funcdata_count] = self.image.value::<[u8; 4]>(tail)?;
        let in_text = |offset: u32| self.module.text.checked_add(offset.into());
        Some(Function {
            addresses: in_text(start)?..in_text(end)?,
            name,
            frame_sizes,
            files,
            lines,
            unit,
            id,
            flags,
            tables: tail.checked_add(4)?,
            pcdata_count,
            funcdata_count: funcdata_count.into(),
        })
    }

    /// How far the function has moved the stack pointer when it is at `address`.
    pub fn frame_size(&self, function: &Function, address: u64) -> Option<u32> {
        self.value_at(function, function.frame_sizes, address)
    }

    /// The calls at `address`, from the innermost inlined one to `function` itself.
    pub fn calls(&self, function: &Function, mut address: u64) -> Vec<Call> {
        let mut calls = Vec::new();
        for _ in 0..MOST_INLINED {
            let Some((id, name, call_site)) = self.inlined_at(function, address) else { break };
            calls.extend(self.call(function, address, id, name));
            address = function.addresses.start.wrapping_add(call_site.into());
        }
        calls.extend(self.call(function, address, function.id, function.name));
        calls
    }

    fn call(&self, function: &Function, address: u64, id: u8, name: u32) -> Option<Call> {
        let file = self.value_at(function, function.files, address).and_then(|file| {
            let slot = 4 * (u64::from(function.unit) + u64::from(file));
            let offset: u32 = self.image.value(self.module.units.checked_add(slot)?)?;
            self.image.text(self.module.files.checked_add(offset.into())?)
        });
        Some(Call {
            function: self.name(name)?,
            file,
            line: self.value_at(function, function.lines, address),
            is_wrapper: id != 0 && Some(id) == self.wrapper_id(),
        })
    }

    /// The number changes between versions, but this function always has it.
    fn wrapper_id(&self) -> Option<u8> {
        *self.wrapper_id.get_or_init(|| {
            let mut functions = self.runtime_functions();
            Some(functions.find(|(name, _)| name == "runtime.deferreturn")?.1.id)
        })
    }

    /// The id and name of the function that is inlined at `address`, and the offset of its call.
    fn inlined_at(&self, function: &Function, address: u64) -> Option<(u8, u32, u32)> {
        if function.pcdata_count <= PCDATA_INLINE_INDEX
            || function.funcdata_count <= FUNCDATA_INLINE_TREE
        {
            return None;
        }
        let table = |slot: u64| self.image.value::<u32>(function.tables.checked_add(4 * slot)?);
        let node = self.value_at(function, table(PCDATA_INLINE_INDEX.into())?, address)?;
        let tree = table(u64::from(function.pcdata_count) + u64::from(FUNCDATA_INLINE_TREE))
            .filter(|offset| *offset != u32::MAX)?;
        let tree = self.module.function_data.checked_add(tree.into())?;
        match self.module.format {
            Format::Go118 => {
                let [head, _, _, name, call_site] =
                    self.image.value::<[u32; 5]>(tree.checked_add(20 * u64::from(node))?)?;
                Some(((head >> 16) as u8, name, call_site))
            }
            Format::Go120 => {
                let [head, name, call_site] =
                    self.image.value::<[u32; 3]>(tree.checked_add(16 * u64::from(node))?)?;
                Some((head as u8, name, call_site))
            }
        }
    }

    fn name(&self, offset: u32) -> Option<String> {
        self.image.text(self.module.names.checked_add(offset.into())?)
    }

    /// Runs a table of changes to a value and to the address. A negative value is `None`.
    fn value_at(&self, function: &Function, table: u32, address: u64) -> Option<u32> {
        if table == 0 {
            return None;
        }
        let mut bytes = self.image.bytes(self.module.values.checked_add(table.into())?);
        let (mut value, mut end) = (-1i32, function.addresses.start);
        for step in 0..MOST_STEPS {
            let change = varint(&mut bytes).filter(|change| *change != 0 || step == 0)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end =
                end.checked_add(u64::from(varint(&mut bytes)?) * u64::from(self.module.quantum))?;
            if address < end {
                return value.try_into().ok();
            }
        }
        None
    }
}

fn varint(bytes: &mut impl Iterator<Item = u8>) -> Option<u32> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let byte = bytes.next()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}
