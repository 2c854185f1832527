//! The functions that a JIT has announced, by address.

use std::collections::BTreeMap;
use std::sync::Arc;

/// Names and lines beyond about this many bytes are not kept.
const MOST_BYTES: usize = 64 << 20;
const LONGEST_NAME: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// Of the line's first instruction, from the function's start.
    pub offset: u64,
    pub file: Arc<str>,
    pub number: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Function {
    pub name: String,
    size: u64,
    /// By rising offset.
    lines: Vec<Line>,
}

impl Function {
    pub fn new(name: &[u8], size: u64, mut lines: Vec<Line>) -> Self {
        lines.sort_by_key(|line| line.offset);
        Self { name: text(name), size, lines }
    }

    fn bytes(&self) -> usize {
        let files = self.lines.chunk_by(|one, next| Arc::ptr_eq(&one.file, &next.file));
        let files: usize = files.map(|lines| lines[0].file.len()).sum();
        size_of::<Self>() + self.name.len() + size_of_val(&self.lines[..]) + files
    }
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST_NAME)]).into_owned()
}

#[derive(Default)]
pub struct Functions {
    by_start: BTreeMap<u64, Function>,
    bytes: usize,
}

impl Functions {
    /// A JIT reuses memory, so a function replaces those that it overlaps.
    pub fn insert(&mut self, start: u64, function: Function) {
        let Some(end) = start.checked_add(function.size).filter(|end| *end > start) else { return };
        while let Some((&old, _)) =
            self.by_start.range(..end).next_back().filter(|(at, old)| **at + old.size > start)
        {
            self.remove(old);
        }
        if self.bytes + function.bytes() <= MOST_BYTES {
            self.bytes += function.bytes();
            self.by_start.insert(start, function);
        }
    }

    pub fn remove(&mut self, start: u64) -> Option<Function> {
        self.by_start.remove(&start).inspect(|function| self.bytes -= function.bytes())
    }

    pub fn at(&self, address: u64) -> Option<(&Function, Option<&Line>)> {
        let (start, function) = self.by_start.range(..=address).next_back()?;
        let offset = Some(address - start).filter(|offset| *offset < function.size)?;
        let following = function.lines.partition_point(|line| line.offset <= offset);
        Some((function, function.lines[..following].last()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(256))]

        #[test]
        fn an_address_belongs_to_the_last_function_that_nothing_overlapped(
            ranges in prop::collection::vec((0..100u64, 1..20u64), 0..30),
            address in 0..120u64,
        ) {
            let mut functions = Functions::default();
            for (index, (start, size)) in ranges.iter().enumerate() {
                functions.insert(*start, Function::new(index.to_string().as_bytes(), *size, vec![]));
            }
            let last = ranges.iter().rposition(|(start, size)| (*start..start + size).contains(&address));
            let expected = last.filter(|index| {
                let (start, size) = ranges[*index];
                ranges[index + 1..].iter().all(|(at, length)| at + length <= start || *at >= start + size)
            });
            let found = functions.at(address).map(|(function, _)| function.name.clone());
            prop_assert_eq!(found, expected.map(|index| index.to_string()));
        }
    }
}
