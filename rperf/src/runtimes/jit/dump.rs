//! `jit-PID.dump`: binary records of each function that was compiled or moved, with its lines.

use std::sync::Arc;

use bytes::Buf;

use super::functions::{Function, Functions, Line, text};

const MAGIC: u32 = 0x4a69_5444;
const RECORD_HEADER: usize = 16;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;
/// In place of a line's file: that of the line before.
const SAME_FILE: &[u8] = b"\xff";

/// V8 fills the header's padding with this.
const V8_PADDING: u32 = 0xdead_beef;
/// V8 and LLVM add the size of an ELF header to the address of each line, for the files that
/// `perf inject` makes.
const LINE_BIAS: u64 = 0x40;

#[derive(Default)]
pub struct Dump {
    /// `None` until the file's header is read.
    is_v8: Option<bool>,
    /// A line was nearer to its function's start than a bias allows.
    has_true_addresses: bool,
    /// A function's lines come in the record before it.
    next_lines: (u64, Vec<Line>),
}

impl Dump {
    /// Takes in the whole records of `bytes`, and returns their length. `None` if there is no way
    /// to tell where the next one starts.
    pub fn parse(&mut self, bytes: &[u8], functions: &mut Functions) -> Option<usize> {
        let mut rest = bytes;
        while let Some(mut header) = rest.get(..RECORD_HEADER + 4) {
            let [first, second, third, _, fifth] = [(); 5].map(|()| header.get_u32_ne());
            let size = if self.is_v8.is_some() { second } else { third } as usize;
            (size >= RECORD_HEADER && (self.is_v8.is_some() || first == MAGIC)).then_some(())?;
            let Some((record, following)) = rest.split_at_checked(size) else { break };
            match self.is_v8 {
                Some(is_v8) => _ = self.apply(first, &record[RECORD_HEADER..], is_v8, functions),
                None => self.is_v8 = Some(fifth == V8_PADDING),
            }
            rest = following;
        }
        Some(bytes.len() - rest.len())
    }

    fn apply(
        &mut self,
        id: u32,
        body: &[u8],
        is_v8: bool,
        functions: &mut Functions,
    ) -> Option<()> {
        let word = |index: usize| body.get(8 * index..)?.try_get_u64_ne().ok();
        match id {
            CODE_LOAD => {
                let (start, size) = (word(2)?, word(3)?);
                let (described, mut lines) = std::mem::take(&mut self.next_lines);
                let name = c_string(&mut body.get(40..)?)?;
                if is_v8 || self.is_biased(&lines, size) {
                    lines
                        .iter_mut()
                        .for_each(|line| line.offset = line.offset.saturating_sub(LINE_BIAS));
                }
                let is_sound = described == start
                    && lines.iter().all(|line| line.offset <= size)
                    && (!is_v8 || are_v8s_lines_sound(&text(name), &lines));
                functions.insert(
                    start,
                    Function::new(name, size, if is_sound { lines } else { Vec::new() }),
                );
            }
            CODE_MOVE => {
                let (to, function) = (word(3)?, functions.remove(word(2)?)?);
                functions.insert(to, function);
            }
            DEBUG_INFO => {
                let (start, count) = (word(0)?, word(1)?);
                self.next_lines = (start, lines(&body[16..], count, start)?);
            }
            _ => {}
        }
        Some(())
    }

    /// Nothing marks LLVM's file. But its first line is that of a function's first instruction, and
    /// with the bias its last ones may lie past the end.
    fn is_biased(&mut self, lines: &[Line], size: u64) -> bool {
        let offsets = lines.iter().map(|line| line.offset);
        self.has_true_addresses |= offsets.clone().any(|offset| offset < LINE_BIAS);
        !self.has_true_addresses
            && (offsets.clone().min() == Some(LINE_BIAS) || offsets.max() > Some(size))
    }
}

/// V8 gives machine code's offsets only for optimised functions. And in Node 20 it frees a script's
/// path before it writes that, which often garbles the table.
fn are_v8s_lines_sound(function: &str, lines: &[Line]) -> bool {
    let is_in_name = |line: &Line| function.contains(&format!(" {}:", line.file));
    function.contains(":*") && lines.first().is_some_and(is_in_name)
}

fn lines(mut entries: &[u8], count: u64, start: u64) -> Option<Vec<Line>> {
    let (mut file, mut file_bytes) = (Arc::<str>::from(""), SAME_FILE);
    let line = |_| {
        let (address, number) = (entries.try_get_u64_ne().ok()?, entries.try_get_u32_ne().ok()?);
        let _column = entries.try_get_u32_ne().ok()?;
        let name = c_string(&mut entries)?;
        if name != SAME_FILE && name != file_bytes {
            (file, file_bytes) = (text(name).into(), name);
        }
        Some(Line { offset: address.saturating_sub(start), file: file.clone(), number })
    };
    (0..count).map(line).collect()
}

fn c_string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (text, rest) = bytes.split_at(bytes.iter().position(|byte| *byte == 0)?);
    *bytes = &rest[1..];
    Some(text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn words(words: &[u64]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_ne_bytes()).collect()
    }

    fn record(id: u32, parts: &[&[u8]]) -> Vec<u8> {
        let body = parts.concat();
        [words(&[u64::from(id) | (16 + body.len() as u64) << 32, 0]), body].concat()
    }

    /// `score`, of two lines, is compiled at 0x1000 and moved to 0x2000.
    fn sample() -> Vec<u8> {
        with_bias(0, 0x20)
    }

    fn with_bias(bias: u64, size: u64) -> Vec<u8> {
        let (first, second) = (words(&[0x1000, 2, 0x1000 + bias, 7]), words(&[0x1010 + bias, 9]));
        let lines = [&first[..], b"a.js\0", &second, b"\xff\0"];
        [
            words(&[u64::from(MAGIC) | 1 << 32, 40, 0, 0, 0]),
            record(DEBUG_INFO, &lines),
            record(CODE_LOAD, &[&words(&[0, 0x1000, 0x1000, size, 1]), b"score\0", &[0x90; 0x20]]),
            record(CODE_MOVE, &[&words(&[0, 0x2000, 0x1000, 0x2000, 0x20, 1])]),
        ]
        .concat()
    }

    #[test]
    fn llvms_lines_are_where_anothers_are() {
        for (bias, size) in [(0, 0x100), (LINE_BIAS, 0x20), (LINE_BIAS, 0x100)] {
            let mut functions = Functions::default();
            Dump::default().parse(&with_bias(bias, size), &mut functions);
            let line = |address| Some(functions.at(address)?.1?.number);
            assert_eq!([0x2000, 0x200f, 0x2010].map(line), [7, 7, 9].map(Some), "{bias} {size}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(256))]

        #[test]
        fn a_file_that_is_read_as_it_grows_gives_the_same_lines(cut in 0..sample().len()) {
            let (bytes, mut dump, mut functions) = (sample(), Dump::default(), Functions::default());
            let taken = dump.parse(&bytes[..cut], &mut functions).unwrap();
            prop_assert_eq!(dump.parse(&bytes[taken..], &mut functions), Some(bytes.len() - taken));
            let (function, line) = functions.at(0x2011).unwrap();
            let line = line.unwrap();
            prop_assert_eq!((&*function.name, &*line.file, line.number), ("score", "a.js", 9));
            prop_assert!(functions.at(0x1000).is_none());
        }

        #[test]
        fn damage_never_leads_past_the_end(
            damage in prop::collection::vec((0..sample().len(), prop_oneof![Just(255), 0..=255u8]), 1..12),
        ) {
            let mut bytes = sample();
            damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            let taken = Dump::default().parse(&bytes, &mut Functions::default());
            prop_assert!(taken.is_none_or(|taken| taken <= bytes.len()));
        }
    }
}
