//! Reads the names and lines of functions out of V8's heap.
//!
//! The collector may have moved an object since the sample, so each one's type is checked. Nothing
//! but the names of functions and scripts may reach a report.

use super::layout::Layout;
use crate::cache::Cache;
use crate::runtimes::tasks::Memory;

const LONGEST_NAME: u64 = 512;
/// In characters. A function that starts further into its script has no line.
const LONGEST_SOURCE: u64 = 32 << 20;
const MOST_STRING_PARTS: usize = 64;

/// Of a string: its length, then its characters or what it refers to.
const STRING_LENGTH: u64 = 12;
const STRING_FIRST: u64 = 16;
const STRING_SECOND: u64 = 24;
/// The bits of a string's type.
const REPRESENTATION: u16 = 7;
const SEQUENTIAL: u16 = 0;
const CONS: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICED: u16 = 3;
const THIN: u16 = 5;
const ONE_BYTE: u16 = 8;
const UNCACHED_EXTERNAL: u16 = 16;

/// From this many on, the names of a scope's variables are in one table.
const LEAST_TABLED_LOCALS: u64 = 75;
/// Newer versions keep a scope's position in the words from this one up to its variables.
const SCOPE_POSITION: u64 = 3;
const DEBUG_INFO_SHARED: u64 = 8;
const DEBUG_INFO_SCRIPT: u64 = 24;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// Empty if it has none.
    pub name: String,
    /// A path, a URL or `node:fs`. A function that is built into V8 has none.
    pub script: Option<String>,
    /// Where it starts.
    pub line: Option<u32>,
}

/// The positions at which each script's lines end, by its name and length.
pub type LineEnds = Cache<(String, u64), Vec<u32>, 256>;

pub struct Heap<'a> {
    pub memory: &'a dyn Memory,
    pub layout: &'a Layout,
}

pub fn is_object(tagged: u64) -> bool {
    tagged & 3 == 1
}

fn small_integer(tagged: u64) -> Option<u64> {
    (tagged as u32 == 0).then_some(tagged >> 32)
}

impl Heap<'_> {
    fn field<T: bytemuck::Pod>(&self, object: u64, offset: u64) -> Option<T> {
        is_object(object).then(|| self.memory.value((object - 1).wrapping_add(offset)))?
    }

    fn type_of(&self, object: u64) -> Option<u16> {
        self.field(self.field(object, 0)?, self.layout.map_type)
    }

    fn field_of_type(&self, object: u64, offset: u64, wanted: u16) -> Option<u64> {
        self.field(object, offset).filter(|field| self.type_of(*field) == Some(wanted))
    }

    pub fn function(&self, function: u64, line_ends: &mut LineEnds) -> Option<Function> {
        let (layout, types) = (self.layout, self.layout.types);
        let shared = self.field_of_type(function, layout.function_shared, types.shared)?;
        let name_or_scope = self.field(shared, layout.shared_name_or_scope)?;
        let (name, start) = match self.type_of(name_or_scope) {
            Some(found) if found == types.scope => self.name_and_start(name_or_scope)?,
            _ => (self.name(name_or_scope).unwrap_or_default(), None),
        };
        let Some(script) = self.script_of(shared) else {
            return Some(Function { name, script: None, line: None });
        };
        let path = self.field(script, layout.script_name).and_then(|name| self.name(name));
        let path = path.filter(|path| !path.is_empty()).unwrap_or("[eval]".into());
        let mut line = || {
            let (source, start) = (self.field(script, layout.script_source)?, start?);
            let length = self.length(source).filter(|_| start < LONGEST_SOURCE)?;
            let read = || self.line_ends(source).ok_or(());
            let ends = line_ends.try_get_or_insert((path.clone(), length), read).ok()?;
            let line = ends.partition_point(|end| u64::from(*end) < start) as u32 + 1;
            // The word after the name has the `lineOffset` that the script was compiled with.
            let shift = self.field(script, layout.script_name + 8).and_then(small_integer);
            line.checked_add_signed(shift.unwrap_or(0) as i32).filter(|line| *line > 0)
        };
        Some(Function { name, line: line(), script: Some(path) })
    }

    /// Up to Node 20, coverage or a breakpoint puts a record between a function and its script.
    fn script_of(&self, shared: u64) -> Option<u64> {
        let (offset, script) = (self.layout.shared_script, self.layout.types.script);
        self.field_of_type(shared, offset, script).or_else(|| {
            let record = self.field(shared, offset)?;
            (self.field::<u64>(record, DEBUG_INFO_SHARED)? == shared).then_some(())?;
            self.field_of_type(record, DEBUG_INFO_SCRIPT, script)
        })
    }

    /// After its variables, a function's scope has its name, a number, the name that V8 inferred,
    /// and in older versions its position. A script's has no inferred name.
    fn name_and_start(&self, scope: u64) -> Option<(String, Option<u64>)> {
        let word = |index: u64| self.field::<u64>(scope, 8 + 8 * index);
        let locals = small_integer(word(self.layout.scope_local_count)?)?;
        let names = if locals < LEAST_TABLED_LOCALS { locals } else { 1 };
        let after = self.layout.scope_locals + names + locals;
        let text = |index| self.name(word(index)?);
        let inferred = text(after + 2);
        let position = match self.layout.scope_locals > SCOPE_POSITION {
            true => SCOPE_POSITION,
            false => after + 2 + u64::from(is_object(word(after + 2)?)),
        };
        let name = text(after).filter(|name| !name.is_empty()).or(inferred);
        Some((name.unwrap_or_default(), word(position).and_then(small_integer)))
    }

    fn length(&self, string: u64) -> Option<u64> {
        (self.type_of(string)? < self.layout.types.first_non_string).then_some(())?;
        self.field::<u32>(string, STRING_LENGTH).map(u64::from)
    }

    fn name(&self, string: u64) -> Option<String> {
        Some(String::from_utf16_lossy(&self.characters(string, LONGEST_NAME)?))
    }

    fn line_ends(&self, source: u64) -> Option<Vec<u32>> {
        let characters = (0..).zip(self.characters(source, LONGEST_SOURCE)?);
        Some(characters.filter(|(_, it)| *it == u16::from(b'\n')).map(|(at, _)| at).collect())
    }

    /// The first `most` of them. A string may be a part of another, or two others joined.
    fn characters(&self, string: u64, most: u64) -> Option<Vec<u16>> {
        let mut characters = Vec::new();
        let mut parts = vec![(string, 0, self.length(string)?.min(most))];
        for _ in 0..MOST_STRING_PARTS {
            let Some((part, skipped, count)) = parts.pop() else { return Some(characters) };
            (skipped + count <= self.length(part)?).then_some(())?;
            let kind = self.type_of(part)?;
            let (first, second) = (self.field(part, STRING_FIRST), self.field(part, STRING_SECOND));
            match kind & REPRESENTATION {
                THIN => parts.push((first?, skipped, count)),
                SLICED => parts.push((first?, skipped + small_integer(second?)?, count)),
                CONS => {
                    let left = self.length(first?)?;
                    let in_left = left.saturating_sub(skipped).min(count);
                    parts.push((second?, skipped.saturating_sub(left), count - in_left));
                    parts.push((first?, skipped.min(left), in_left));
                }
                SEQUENTIAL => {
                    let data = (part - 1).wrapping_add(STRING_FIRST);
                    characters.extend(self.flat(data, kind, skipped, count)?);
                }
                EXTERNAL if kind & UNCACHED_EXTERNAL == 0 => {
                    characters.extend(self.flat(second?, kind, skipped, count)?);
                }
                _ => return None,
            }
        }
        None
    }

    fn flat(&self, data: u64, kind: u16, skipped: u64, count: u64) -> Option<Vec<u16>> {
        let width = if kind & ONE_BYTE != 0 { 1 } else { 2 };
        let mut bytes = vec![0; (count * width) as usize];
        let length = self.memory.read(data.wrapping_add(skipped * width), &mut bytes);
        (length == bytes.len()).then(|| match width {
            1 => bytes.into_iter().map(u16::from).collect(),
            _ => bytes.as_chunks().0.iter().map(|pair| u16::from_ne_bytes(*pair)).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::layout::Types;
    use super::*;

    const LAYOUT: Layout = Layout {
        frame_context: -8,
        frame_function: -16,
        frame_bytecode: -32,
        map_type: 12,
        function_shared: 24,
        shared_name_or_scope: 16,
        shared_script: 32,
        script_name: 16,
        script_source: 8,
        scope_local_count: 2,
        scope_locals: 3,
        types: Types { first_non_string: 128, shared: 262, scope: 261, script: 167 },
    };

    /// Node 20's heap with `price`, on line 3 of `a/shop.js`, whose name is two strings joined.
    fn heap() -> (Vec<u64>, u64) {
        let mut memory = vec![0];
        let mut object = |kind: u16, fields: &[u64]| {
            let map = 8 * memory.len() as u64 + 1;
            memory.extend([0, u64::from(kind) << 32, map].iter().chain(fields));
            map + 16
        };
        let mut text = |text: &[u8; 8], length: u64| {
            object(ONE_BYTE, &[length << 32, u64::from_ne_bytes(*text)])
        };
        let (name, source) = (text(b"price...", 5), text(b"a;\nb;\nf\n", 8));
        let (folder, file) = (text(b"a/......", 2), text(b"shop.js.", 7));
        let path = object(ONE_BYTE | CONS, &[9 << 32, folder, file]);
        let script = object(167, &[source, path, 0]);
        let scope = object(261, &[0, 0, 1 << 32, file, 0, name, 0, folder, 6 << 32, 7 << 32]);
        let shared = object(262, &[0, scope, 0, script]);
        let function = object(2066, &[0, 0, shared]);
        (memory, function)
    }

    fn read(memory: &Vec<u64>, function: u64) -> Option<Function> {
        Heap { memory, layout: &LAYOUT }.function(function, &mut LineEnds::default())
    }

    #[test]
    fn a_function_has_its_name_script_and_line_until_it_is_moved() {
        let (mut memory, function) = heap();
        let (name, script) = ("price".into(), Some("a/shop.js".into()));
        assert_eq!(read(&memory, function), Some(Function { name, script, line: Some(3) }));
        *memory.last_mut().unwrap() = function;
        assert_eq!(read(&memory, function), None);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(512))]

        #[test]
        fn a_damaged_heap_costs_only_names(
            damage in prop::collection::vec(
                (0..heap().0.len(), prop_oneof![
                    (0..64u64).prop_map(|word| 8 * word + 1),
                    (0..300u64).prop_map(|number| number << 32),
                    any::<u64>(),
                ]),
                1..6,
            ),
        ) {
            let (mut memory, function) = heap();
            damage.into_iter().for_each(|(at, word)| memory[at] = word);
            if let Some(Function { name, script, .. }) = read(&memory, function) {
                let mut texts = script.iter().chain([&name]);
                prop_assert!(texts.all(|text| text.chars().count() as u64 <= LONGEST_NAME));
            }
        }
    }
}
