//! Methods, with their names and lines.

use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::classes::{Class, ConstantPool};
use super::stream::Stream;
use super::vm::Vm;
use crate::cache::Cache;

/// After this long a method is read again, since its class may have been unloaded.
const TRUSTED_FOR: Duration = Duration::from_secs(2);
const MOST_REMEMBERED: usize = 16_384;
const LONGEST_LINE_TABLE: u64 = 1 << 16;

const HAS_LINES: u64 = 1;
const STATIC: u64 = 0x8;
const SYNCHRONIZED: u64 = 0x20;

pub struct Method {
    pub class: String,
    pub name: String,
    pub pool: ConstantPool,
    /// Where its bytecode lies in the JVM.
    pub bytecode: Range<u64>,
    access: u64,
    file: Option<String>,
    /// The bytecode index at which each line starts, in rising order.
    lines: Vec<(u16, u16)>,
}

/// One call of a method. An inlined call is a frame of its own.
#[derive(Clone)]
pub struct JavaFrame {
    pub method: Rc<Method>,
    pub position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Position {
    /// Before the first instruction, where a `synchronized` method takes its monitor.
    Entry,
    /// The index of an instruction in the bytecode.
    At(u16),
    Unknown,
}

/// A position in a method, which is known by the address of its bytecode.
pub type BytecodeSite = (u64, Position);

impl Method {
    fn read(vm: &Vm, method: u64) -> Option<Self> {
        let constant = vm.pointer(method, "Method::_constMethod")?;
        let pool = ConstantPool(vm.pointer(constant, "ConstMethod::_constants")?);
        let class = Class(vm.pointer(pool.0, "ConstantPool::_pool_holder")?);
        let start = constant.checked_add(vm.size_of("ConstMethod")?)?;
        let end = start.checked_add(vm.get(constant, "ConstMethod::_code_size")?)?;
        let file = vm.get(pool.0, "ConstantPool::_source_file_name_index");
        Some(Self {
            class: class.name(vm)?,
            name: pool.text(vm, vm.get(constant, "ConstMethod::_name_index")?)?,
            pool,
            bytecode: start..end,
            access: vm.get(method, "Method::_access_flags")?,
            file: file.and_then(|index| pool.text(vm, index)),
            lines: read_lines(vm, constant, end).unwrap_or_default(),
        })
    }

    pub fn is_static(&self) -> bool {
        self.access & STATIC != 0
    }

    pub fn is_synchronized(&self) -> bool {
        self.access & SYNCHRONIZED != 0
    }

    pub fn read_bytecode(&self, vm: &Vm) -> Option<Vec<u8>> {
        vm.bytes(self.bytecode.start, self.bytecode.end - self.bytecode.start)
    }
}

/// The table follows the bytecode.
fn read_lines(vm: &Vm, constant: u64, start: u64) -> Option<Vec<(u16, u16)>> {
    let flags = vm.either("ConstMethod::_flags", "ConstMethod::_flags._flags");
    (vm.get(constant, flags)? & HAS_LINES != 0).then_some(())?;
    let words = vm.get(constant, "ConstMethod::_constMethod_size")?;
    let length = words.checked_mul(8)?.checked_sub(start - constant)?;
    let bytes = vm.bytes(start, length.min(LONGEST_LINE_TABLE))?;
    let mut lines = Stream::new(&bytes, vm.version()?).line_table()?;
    lines.sort_by_key(|(bci, _)| *bci);
    Some(lines)
}

impl JavaFrame {
    pub fn place(&self) -> BytecodeSite {
        (self.method.bytecode.start, self.position)
    }

    pub fn function(&self) -> String {
        format!("{}.{}", self.method.class, self.method.name)
    }

    /// `File.java:line`.
    pub fn source(&self) -> Option<String> {
        let bci = match self.position {
            Position::Entry => 0,
            Position::At(bci) => bci,
            Position::Unknown => return None,
        };
        let (_, line) = self.method.lines.iter().rfind(|(start, _)| *start <= bci)?;
        Some(format!("{}:{line}", self.method.file.as_ref()?))
    }
}

/// By the address of the JVM's `Method`.
#[derive(Default)]
pub struct Methods(Cache<u64, (Rc<Method>, Instant), MOST_REMEMBERED>);

impl Methods {
    /// What was read last stays, for the samples that a JVM leaves when it exits.
    pub fn get(&mut self, vm: &Vm, address: u64) -> Option<Rc<Method>> {
        if self.0.get(&address).is_none_or(|(_, since)| since.elapsed() > TRUSTED_FOR)
            && let Some(method) = Method::read(vm, address)
        {
            self.0.put(address, (Rc::new(method), Instant::now()));
        }
        self.0.get(&address).map(|(method, _)| method.clone())
    }
}
