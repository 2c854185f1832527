//! Reads a JVM's C++ structures by name.
//!
//! `libjvm.so` exports tables with the offset, type and size of its fields, for debuggers. So no
//! offset here depends on a version or a build. The JVM runs on while it is read, and every value
//! may be torn or hostile: each read is bounded, and fails with `None`.

use std::cell::Cell;

use rustc_hash::FxHashMap;

use super::memory::Memory;

const MOST_TABLE_ENTRIES: u64 = 4096;
const LONGEST_NAME: usize = 128;
const LARGEST_READ: u64 = 1 << 20;
const LONGEST_ROW: u64 = 256;

pub struct Vm {
    pub memory: Memory,
    /// By `Type::field`.
    fields: FxHashMap<String, Field>,
    sizes: FxHashMap<String, u64>,
    missing: Cell<Option<&'static str>>,
}

#[derive(Clone, Copy)]
struct Field {
    /// The address, for a static field.
    offset: u64,
    width: usize,
}

impl Vm {
    /// `None` until the JVM has filled its tables. `symbol` gives the address of an exported name.
    pub fn open(memory: Memory, symbol: &dyn Fn(&str) -> Option<u64>) -> Option<Self> {
        let (fields, sizes) = Default::default();
        let mut vm = Self { memory, fields, sizes, missing: Cell::new(None) };
        for [name, size] in vm.table(symbol, "Type", ["TypeName", "Size"])? {
            vm.sizes.insert(vm.c_string(name)?, size);
        }
        let columns = ["TypeName", "FieldName", "TypeString", "IsStatic", "Offset", "Address"];
        for [owner, name, kind, is_static, offset, address] in
            vm.table(symbol, "Struct", columns)?
        {
            let width = match vm.c_string(kind) {
                Some(kind) => vm.sizes.get(kind.trim_start_matches("const ")).copied(),
                None => None,
            };
            let field = Field {
                offset: if is_static as u32 != 0 { address } else { offset },
                width: width.unwrap_or(8).min(8) as usize,
            };
            vm.fields.insert(format!("{}::{}", vm.c_string(owner)?, vm.c_string(name)?), field);
        }
        (!vm.fields.is_empty()).then_some(vm)
    }

    /// A reader of the same JVM, for another thread.
    pub fn with_memory(&self, memory: Memory) -> Self {
        Self {
            memory,
            fields: self.fields.clone(),
            sizes: self.sizes.clone(),
            missing: Cell::new(None),
        }
    }

    /// Each name is both a word, at the offset of its index, and a structure of `size` bytes.
    #[cfg(test)]
    pub fn made_up(memory: Memory, names: &[&str], size: u64) -> Self {
        let is_static = |name: &str| {
            [
                "::_code",
                "::_heaps",
                "::flags",
                "::numFlags",
                "_return_address",
                "_thread_list",
                "_version",
                ")]",
            ]
            .iter()
            .any(|end| name.ends_with(end))
        };
        let field = |(index, name): (u64, &&str)| {
            let offset = 8 * index + if is_static(name) { size } else { 0 };
            (name.to_string(), Field { offset, width: 8 })
        };
        let sizes = names.iter().map(|name| (name.to_string(), size)).collect();
        Self {
            memory,
            fields: (0..).zip(names).map(field).collect(),
            sizes,
            missing: Cell::new(None),
        }
    }

    /// The rows of an exported table, up to the one whose first column is null.
    fn table<const N: usize>(
        &self,
        symbol: &dyn Fn(&str) -> Option<u64>,
        table: &str,
        columns: [&str; N],
    ) -> Option<Vec<[u64; N]>> {
        let exported = |name: &str| self.word(symbol(&format!("gHotSpotVM{table}{name}"))?);
        let (start, stride) = (exported("s")?, exported("EntryArrayStride")?);
        let mut offsets = [0; N];
        for (offset, column) in offsets.iter_mut().zip(columns) {
            *offset = exported(&format!("Entry{column}Offset"))? as usize;
        }
        let mut rows = Vec::new();
        for index in 0..MOST_TABLE_ENTRIES {
            let bytes = self.bytes(element(start, index, stride), stride.min(LONGEST_ROW))?;
            let mut row = [0; N];
            for (cell, offset) in row.iter_mut().zip(offsets) {
                *cell = u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?);
            }
            if row[0] == 0 {
                return Some(rows);
            }
            rows.push(row);
        }
        None
    }

    pub fn has(&self, field: &str) -> bool {
        self.fields.contains_key(field)
    }

    /// Of the names that a field has had, the one in this version.
    pub fn either(&self, old: &'static str, new: &'static str) -> &'static str {
        if self.has(old) { old } else { new }
    }

    /// A name that was asked for, and that the tables lack.
    pub fn missing(&self) -> Option<&'static str> {
        self.missing.get()
    }

    fn note_missing<T>(&self, name: &'static str) -> Option<T> {
        self.missing.set(self.missing.get().or(Some(name)));
        None
    }

    fn field(&self, name: &'static str) -> Option<Field> {
        self.fields.get(name).copied().or_else(|| self.note_missing(name))
    }

    pub fn size_of(&self, name: &'static str) -> Option<u64> {
        self.sizes.get(name).copied().or_else(|| self.note_missing(name))
    }

    pub fn offset(&self, field: &'static str) -> Option<u64> {
        Some(self.field(field)?.offset)
    }

    pub fn address(&self, structure: u64, field: &'static str) -> Option<u64> {
        Some(structure.wrapping_add(self.offset(field)?))
    }

    /// An integer or a pointer in a structure, without its sign.
    pub fn get(&self, structure: u64, field: &'static str) -> Option<u64> {
        let Field { offset, width } = self.field(field)?;
        self.integer(structure.wrapping_add(offset), width)
    }

    pub fn pointer(&self, structure: u64, field: &'static str) -> Option<u64> {
        self.get(structure, field).filter(|pointer| *pointer != 0)
    }

    pub fn get_static(&self, field: &'static str) -> Option<u64> {
        self.get(0, field)
    }

    pub fn integer(&self, address: u64, width: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        (self.memory.read(address, &mut bytes[..width]) == width).then(|| u64::from_le_bytes(bytes))
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.integer(address, 8)
    }

    pub fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (length <= LARGEST_READ).then_some(length)? as usize];
        (self.memory.read(address, &mut bytes) == bytes.len()).then_some(bytes)
    }

    /// Fewer bytes than `most` where the mapping ends before.
    pub fn bytes_up_to(&self, address: u64, most: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; most];
        let length = self.memory.read(address, &mut bytes);
        bytes.truncate(length);
        (length > 0).then_some(bytes)
    }

    pub fn c_string(&self, address: u64) -> Option<String> {
        let mut bytes = self.bytes_up_to(address, LONGEST_NAME)?;
        bytes.truncate(bytes.iter().position(|byte| *byte == 0).unwrap_or(bytes.len()));
        String::from_utf8(bytes).ok()
    }

    /// Such as 17.
    pub fn version(&self) -> Option<u64> {
        self.get_static("Abstract_VM_Version::_vm_major_version")
    }

    /// The values of `-XX` switches. One that this version lacks is `None`.
    pub fn switches<const N: usize>(&self, names: [&str; N]) -> Option<[Option<bool>; N]> {
        let (flags, size) = (self.get_static("JVMFlag::flags")?, self.size_of("JVMFlag")?);
        let mut values = [None; N];
        // The last entry only ends the list.
        for index in 1..self.get_static("JVMFlag::numFlags")?.min(MOST_TABLE_ENTRIES) {
            let flag = element(flags, index - 1, size);
            let name = self.c_string(self.get(flag, "JVMFlag::_name")?)?;
            if let Some(wanted) = names.iter().position(|wanted| *wanted == name) {
                values[wanted] = Some(self.integer(self.get(flag, "JVMFlag::_addr")?, 1)? != 0);
            }
        }
        Some(values)
    }
}

/// The address of an array's element.
pub fn element(array: u64, index: u64, size: u64) -> u64 {
    array.wrapping_add(index.wrapping_mul(size))
}
