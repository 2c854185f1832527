//! The running kernel's type information, as far as rperf needs it: the offsets of fields and of
//! per-CPU variables, and which functions and tracepoints exist. aya's parser hides members.

use anyhow::{Context, Result};

const PATH: &str = "/sys/kernel/btf/vmlinux";
const MAGIC: u32 = 0xeb9f;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Struct = 4,
    Union = 5,
    Typedef = 8,
    Function = 12,
    Variable = 14,
    Section = 15,
}

pub struct Btf {
    bytes: Vec<u8>,
    strings: usize,
    /// Where each type's record starts. Type ids count from 1.
    starts: Vec<u32>,
    /// For each kind, the name and the start of each type.
    of_kind: [Vec<(u32, u32)>; 20],
}

#[derive(Clone, Copy)]
struct Type {
    name: u32,
    kind: u32,
    size_or_type: u32,
    items: usize,
    first_item: usize,
    has_bitfields: bool,
}

impl Btf {
    pub fn read() -> Result<Self> {
        let bytes = std::fs::read(PATH).with_context(|| {
            format!("this kernel has no BTF, so use one built with CONFIG_DEBUG_INFO_BTF ({PATH})")
        })?;
        Self::parse(bytes).with_context(|| {
            format!("{PATH} has a format that this rperf does not know; upgrade rperf")
        })
    }

    fn parse(bytes: Vec<u8>) -> Option<Self> {
        let mut btf = Self { bytes, strings: 0, starts: Vec::new(), of_kind: Default::default() };
        (btf.word(0)? & 0xffff == MAGIC).then_some(())?;
        let [header, types, types_length, strings] =
            [4, 8, 12, 16].map(|at| btf.word(at).map(|word| word as usize));
        btf.strings = header? + strings?;
        let mut at = header? + types?;
        let end = at + types_length?;
        while at < end {
            btf.starts.push(at.try_into().ok()?);
            let record = btf.record(at)?;
            btf.of_kind.get_mut(record.kind as usize)?.push((record.name, at as u32));
            at = record.first_item
                + match record.kind {
                    2 | 7..=12 | 16 | 18 => 0,
                    1 | 14 | 17 => 4,
                    3 => 12,
                    6 | 13 => 8 * record.items,
                    4 | 5 | 15 | 19 => 12 * record.items,
                    _ => return None,
                };
        }
        Some(btf)
    }

    fn word(&self, at: usize) -> Option<u32> {
        Some(u32::from_ne_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }

    fn record(&self, at: usize) -> Option<Type> {
        let info = self.word(at + 4)?;
        Some(Type {
            name: self.word(at)?,
            kind: (info >> 24) & 0x7f,
            size_or_type: self.word(at + 8)?,
            items: (info & 0xff_ffff) as usize,
            first_item: at + 12,
            has_bitfields: info >> 31 == 1,
        })
    }

    fn by_id(&self, id: u32) -> Option<Type> {
        self.record(*self.starts.get(id.checked_sub(1)? as usize)? as usize)
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let text = self.bytes.get(self.strings + offset as usize..).unwrap_or_default();
        text.get(name.len()) == Some(&0) && text.starts_with(name.as_bytes())
    }

    fn find(&self, kind: Kind, name: &str) -> Option<Type> {
        let (_, at) =
            self.of_kind[kind as usize].iter().find(|(own, _)| self.is_named(*own, name))?;
        self.record(*at as usize)
    }

    /// The three words of each member of a struct, or of each variable of a section.
    fn items(&self, of: Type) -> impl Iterator<Item = [u32; 3]> {
        let item = move |at| Some([self.word(at)?, self.word(at + 4)?, self.word(at + 8)?]);
        (0..of.items).map_while(move |index| item(of.first_item + 12 * index))
    }

    /// The struct or union behind any typedefs and qualifiers.
    fn aggregate(&self, id: u32) -> Option<Type> {
        let aliases = std::iter::successors(self.by_id(id), |alias| {
            matches!(alias.kind, 8..=11 | 18).then(|| self.by_id(alias.size_or_type)).flatten()
        });
        aliases
            .take(16)
            .find(|found| found.kind == Kind::Struct as u32 || found.kind == Kind::Union as u32)
    }

    /// A member's offset in bits and its type id, looking into unnamed structs and unions as C does.
    fn member(&self, of: Type, name: &str, depth: u32) -> Option<(u32, u32)> {
        self.items(of).find_map(|[member, id, bits]| {
            let offset = if of.has_bitfields { bits & 0xff_ffff } else { bits };
            if self.is_named(member, name) {
                return Some((offset, id));
            }
            let unnamed = (member == 0 && depth < 8).then(|| self.aggregate(id))??;
            self.member(unnamed, name, depth + 1)
                .map(|(inner, id)| (offset.wrapping_add(inner), id))
        })
    }

    /// The offset of a field, given as `task_struct.se.cfs_rq`.
    pub fn offset(&self, path: &str) -> Option<u32> {
        Some(self.bit_offset(path)? / 8)
    }

    /// The same in bits, for a bit field.
    pub fn bit_offset(&self, path: &str) -> Option<u32> {
        let mut names = path.split('.');
        let (mut within, mut total) = (self.find(Kind::Struct, names.next()?), 0u32);
        for name in names {
            let (offset, id) = self.member(within?, name, 0)?;
            (within, total) = (self.aggregate(id), total.checked_add(offset)?);
        }
        Some(total)
    }

    /// The offset of a field without which rperf cannot work.
    pub fn required_offset(&self, path: &str) -> Result<u32> {
        self.offset(path).with_context(|| format!("this kernel has no field {path}; upgrade rperf"))
    }

    pub fn size_of(&self, name: &str) -> Option<u32> {
        self.find(Kind::Struct, name).map(|found| found.size_or_type)
    }

    /// Where a variable lies among each CPU's own.
    pub fn per_cpu_offset(&self, name: &str) -> Option<u32> {
        Some(self.per_cpu_variable(name)?.0)
    }

    /// Its offset and its size.
    pub fn per_cpu_variable(&self, name: &str) -> Option<(u32, u32)> {
        let is_it = |id| {
            self.by_id(id).is_some_and(|found| {
                found.kind == Kind::Variable as u32 && self.is_named(found.name, name)
            })
        };
        self.items(self.find(Kind::Section, ".data..percpu")?)
            .find_map(|[id, offset, size]| is_it(id).then_some((offset, size)))
    }

    pub fn has_function(&self, name: &str) -> bool {
        self.find(Kind::Function, name).is_some()
    }

    pub fn function_id(&self, name: &str) -> Option<u32> {
        let start = self.find(Kind::Function, name)?.first_item as u32 - 12;
        Some(self.starts.binary_search(&start).ok()? as u32 + 1)
    }

    /// The types for aya to load a program against. It only looks up the id of the function that
    /// the program attaches to, so all other types are left blank, which spares it the parsing.
    pub fn with_only<'a>(&self, functions: impl IntoIterator<Item = &'a str>) -> Result<aya::Btf> {
        const HEADER_BYTES: u32 = 24;
        const BLANK: [u32; 3] = [0, (Kind::Typedef as u32) << 24, 0];
        let (mut types, mut names) = (Vec::new(), vec![0]);
        for function in functions {
            let id = self.function_id(function);
            let index =
                id.with_context(|| format!("this kernel has no function {function}"))? as usize - 1;
            types.resize(types.len().max(index + 1), BLANK);
            types[index] = [names.len() as u32, (Kind::Function as u32) << 24, 0];
            names.extend(function.bytes().chain([0]));
        }
        let types: &[u8] = bytemuck::cast_slice(&types);
        let (version, length) = (1 << 16, types.len() as u32);
        let header = [MAGIC | version, HEADER_BYTES, 0, length, length, names.len() as u32];
        let bytes = [bytemuck::cast_slice(&header), types, &names].concat();
        Ok(aya::Btf::parse(&bytes, aya::Endianness::default())?)
    }

    pub fn has_tracepoint(&self, name: &str) -> bool {
        self.find(Kind::Typedef, &format!("btf_trace_{name}")).is_some()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `struct outer { int a; struct { int pad; inner_t b; }; }`, `struct inner { int pad; int c; }`.
    fn sample() -> Vec<u8> {
        let strings = b"\0outer\0a\0b\0c\0pad\0inner\0";
        let types: &[&[u32]] = &[
            &[0, 1 << 24, 4, 32],
            &[17, 4 << 24 | 2, 8, 13, 1, 0, 11, 1, 32],
            &[0, 8 << 24, 2],
            &[0, 4 << 24 | 2, 12, 13, 1, 0, 9, 3, 32],
            &[1, 4 << 24 | 2, 20, 7, 1, 0, 0, 4, 64],
        ];
        let types = types.concat();
        let length = 4 * types.len() as u32;
        let header = [MAGIC | 1 << 16, 24, 0, length, length, strings.len() as u32];
        [bytemuck::cast_slice(&header), bytemuck::cast_slice(&types), &strings[..]].concat()
    }

    #[test]
    fn offsets_pass_through_typedefs_and_unnamed_members() {
        let btf = Btf::parse(sample()).unwrap();
        assert_eq!(btf.offset("outer.a"), Some(0));
        assert_eq!(btf.offset("outer.b.c"), Some(16));
        assert_eq!(btf.offset("outer.c"), None);
        assert_eq!(btf.offset("out.a"), None);
        assert_eq!(btf.size_of("outer"), Some(20));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(2000))]

        #[test]
        fn damage_never_invents_a_field(changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6)) {
            let mut bytes = sample();
            changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
            if let Some(btf) = Btf::parse(bytes) {
                prop_assert_eq!(btf.offset("outer.b.c.absent_field"), None);
            }
        }
    }
}
