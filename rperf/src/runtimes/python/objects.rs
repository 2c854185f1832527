//! Reads code objects out of a running interpreter.
//!
//! An object may have been freed since the sample, so each one's type is checked: nothing but
//! the names of code may reach a report.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rperf_common::python::{MOST_FRAMES, MOST_THREADS, RawFrame};

use super::layout::{Layout, Objects};
use super::library::is_library;
use super::line_table::locations;
use crate::process::NamedFrame;
use crate::schema::Frame;
use crate::text::paths::file_name;

const LONGEST_TEXT: u64 = 1024;
const LARGEST_TABLE: u64 = 1 << 20;
const MOST_COPIES: u64 = 4096;
/// With its cache, the instruction that loads a method fills an entry of the line table.
const METHOD_LOAD_UNITS: usize = 8;
/// Of a code object, after its header: the size, the constants, and then this tuple.
const CODE_NAMES: u32 = 16;
/// Of a string, after its header: the length, the hash, and then these bits.
const TEXT_STATE: u32 = 16;
/// Of a `bytes`, after its header: the length, the hash, and then the data.
const BYTES_DATA: u32 = 16;

/// The addresses of `PyCode_Type`, `PyUnicode_Type` and the like.
#[derive(Clone, Copy, Default)]
pub struct Types {
    pub code: u64,
    pub text: u64,
    pub set: u64,
    pub coroutine: u64,
    pub generator: u64,
    pub async_generator: u64,
}

pub struct Heap {
    pub memory: File,
    pub layout: Layout,
    pub types: Types,
}

/// What a report needs of a code object.
pub struct CodeObject {
    pub function: String,
    pub file: String,
    first_line: u32,
    line_table: Vec<u8>,
    /// The indexes of `get` and `acquire` among its names.
    get: Option<u8>,
    acquire: Option<u8>,
    /// Read only if it has the name `get`.
    instructions: Vec<u8>,
}

impl CodeObject {
    /// `None` if the frame has yet to run its first instruction.
    fn unit(frame: RawFrame, objects: &Objects) -> Option<u32> {
        Some(frame.instruction.checked_sub(objects.code_instructions)? / 2)
    }

    pub fn line(&self, frame: RawFrame, objects: &Objects) -> Option<u32> {
        let Some(unit) = Self::unit(frame, objects) else { return Some(self.first_line) };
        locations(&self.line_table, self.first_line).find(|it| it.units.contains(&unit))?.line
    }

    pub fn frame(&self, raw: RawFrame, objects: &Objects, is_runtime: bool) -> NamedFrame {
        let (function, file) = (self.function.clone(), &self.file);
        let source = self.line(raw, objects).map(|line| format!("{}:{line}", file_name(file)));
        let is_library = is_library(file, &function);
        NamedFrame {
            frame: Frame { function, source, dso: Some(file.clone()) },
            is_runtime,
            is_library,
        }
    }

    /// Whether the frame calls a method `get`. A `SimpleQueue` waits in that just as a lock does
    /// in `acquire`. The interpreter rewrites opcodes as it runs, but not their arguments, so this
    /// goes by the names that the arguments on the line would stand for.
    pub fn calls_get(&self, frame: RawFrame, objects: &Objects) -> bool {
        let (Some(get), Some(unit)) = (self.get, Self::unit(frame, objects)) else { return false };
        let instruction = |unit: u32| self.instructions.as_chunks::<2>().0.get(unit as usize);
        let mut latest = [unit, unit.saturating_sub(objects.with_lead.into())]
            .into_iter()
            .filter_map(instruction);
        if latest.any(|[opcode, _]| *opcode == objects.with_opcode) {
            return false;
        }
        let line = self.line(frame, objects);
        let earlier = locations(&self.line_table, self.first_line)
            .filter(|it| it.line == line && it.units.start <= unit)
            .filter(|it| it.units.len() == METHOD_LOAD_UNITS);
        let names =
            earlier.filter_map(|it| Some(instruction(it.units.start)?[1] >> objects.method_shift));
        names.filter(|name| *name == get || Some(*name) == self.acquire).last() == Some(get)
    }
}

impl Heap {
    /// Zero where there is no memory.
    pub fn word(&self, address: u64) -> u64 {
        let mut word = [0; 8];
        self.memory.read_exact_at(&mut word, address).map_or(0, |()| u64::from_ne_bytes(word))
    }

    pub fn field(&self, object: u64, offset: u32) -> u64 {
        self.word(object.wrapping_add(offset.into()))
    }

    /// Empty unless all can be read.
    pub fn words(&self, address: u64, count: u64) -> Vec<u64> {
        let bytes = self.bytes(address, 0, count.saturating_mul(8)).unwrap_or_default();
        bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect()
    }

    fn bytes(&self, object: u64, offset: u32, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; usize::try_from(length).ok().filter(|_| length <= LARGEST_TABLE)?];
        self.memory.read_exact_at(&mut bytes, object.checked_add(offset.into())?).ok()?;
        Some(bytes)
    }

    pub fn type_of(&self, object: u64) -> u64 {
        self.field(object, self.layout.objects.header - 8)
    }

    pub fn length(&self, object: u64) -> u64 {
        self.field(object, self.layout.objects.header)
    }

    /// The address of each `PyThreadState`.
    pub fn threads(&self) -> impl Iterator<Item = u64> {
        let (interpreter, read) = (&self.layout.interpreter, |address| self.word(address));
        let mut cursor = interpreter.threads(&read);
        let next = move |_| interpreter.advance(&read, &mut cursor).then_some(cursor.thread);
        (0..MOST_THREADS).map_while(next).filter(|thread| *thread != 0)
    }

    /// The frames of a thread that is asleep, by its id in the interpreter's pid namespace.
    pub fn frames_of(&self, own_tid: u32) -> Vec<RawFrame> {
        let (interpreter, read) = (&self.layout.interpreter, &|address| self.word(address));
        let thread = self.threads().find(|thread| interpreter.is_thread(read, *thread, own_tid));
        let mut next = thread.map_or(0, |thread| interpreter.innermost_frame(read, thread));
        let step = |_| {
            let mut frame = RawFrame::default();
            (next != 0).then(|| interpreter.read_frame(read, next, &mut frame))?;
            next = interpreter.caller(read, next);
            Some(frame)
        };
        (0..MOST_FRAMES).map_while(step).collect()
    }

    pub fn code_object(&self, frame: RawFrame) -> Option<CodeObject> {
        let (code, Layout { interpreter, objects, .. }) = (frame.code_object(), &self.layout);
        let is_same = || {
            self.type_of(code) == self.types.code
                && interpreter.fingerprint(&|address| self.word(address), code) == frame.fingerprint
        };
        is_same().then_some(())?;
        let table = self.field(code, objects.code_lines);
        let names = self.field(code, objects.header + CODE_NAMES);
        let names: Vec<_> = (0..self.length(names).min(256) as u32)
            .map(|index| self.text(self.field(names, objects.tuple_items + 8 * index)))
            .collect();
        let index =
            |name| names.iter().position(|it| it.as_deref() == Some(name)).map(|at| at as u8);
        let size = index("get").map_or(0, |_| self.length(code).saturating_mul(2));
        let object = CodeObject {
            function: self.text(self.field(code, objects.code_name))?,
            file: self.text(self.field(code, interpreter.code_file))?,
            first_line: self.field(code, interpreter.code_first_line) as u32,
            line_table: self.bytes(table, objects.header + BYTES_DATA, self.length(table))?,
            get: index("get"),
            acquire: index("acquire"),
            instructions: self.bytes(code, objects.code_instructions, size)?,
        };
        is_same().then_some(object)
    }

    /// The frame as if it ran the code object's own instructions, and not its thread's copy.
    pub fn in_original(&self, frame: RawFrame) -> Option<RawFrame> {
        let (code, objects) = (frame.code_object(), &self.layout.objects);
        let (list, size) =
            (self.field(code, objects.code_copies), self.length(code).saturating_mul(2));
        let copies = self.bytes(list, 8, 8 * self.word(list).min(MOST_COPIES))?;
        let starts = copies.as_chunks::<8>().0.iter().map(|start| u64::from_ne_bytes(*start));
        let offset = starts
            .filter(|start| *start != 0)
            .map(|start| frame.instruction.wrapping_sub(start.wrapping_sub(code) as u32))
            .find(|offset| u64::from(*offset) < size)?;
        Some(RawFrame { instruction: objects.code_instructions.checked_add(offset)?, ..frame })
    }

    pub fn text(&self, object: u64) -> Option<String> {
        const COMPACT: u64 = 8;
        const ASCII: u64 = 16;
        let objects = &self.layout.objects;
        let state = self.field(object, objects.header + TEXT_STATE) >> objects.text_kind_shift;
        let width = (state & 7) as usize;
        if self.type_of(object) != self.types.text
            || state & COMPACT == 0
            || ![1, 2, 4].contains(&width)
        {
            return None;
        }
        let data = if state & ASCII != 0 { objects.ascii_text } else { objects.other_text };
        let bytes =
            self.bytes(object, data, self.length(object).min(LONGEST_TEXT) * width as u64)?;
        let character = |bytes: &[u8]| {
            let value = bytes.iter().rfold(0, |value, byte| value << 8 | u32::from(*byte));
            char::from_u32(value).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(bytes.chunks_exact(width).map(character).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::super::layout;
    use super::*;

    const CODE: u64 = 0x100;
    const TYPES: Types = Types {
        code: 0xc0de,
        text: 0x7e87,
        set: 0,
        coroutine: 0,
        generator: 0,
        async_generator: 0,
    };

    /// Python 3.12's `größe`, in a.py, whose line 8 loads the method `get` and calls it.
    fn memory() -> Vec<u8> {
        let mut memory = vec![0; 0x800];
        let mut put = |at: u64, bytes: &[u8]| {
            memory[at as usize..][..bytes.len()].copy_from_slice(bytes);
        };
        for (at, word) in [(8, TYPES.code), (32, 0x600), (112, 0x300), (128, 0x400), (136, 0x500)] {
            put(CODE + at, &word.to_le_bytes());
        }
        put(CODE + 16, &[10]);
        put(CODE + 68, &[7]);
        put(CODE + 192, &[151, 0, 106, 1]);
        put(CODE + 210, &[171, 0]);
        for (at, state, data, text) in [
            (0x300, 0x64, 40, &b"a.py"[..]),
            (0x400, 0x24, 56, b"gr\xf6\xdfe"),
            (0x700, 0x64, 40, b"get"),
        ] {
            put(at + 8, &TYPES.text.to_le_bytes());
            put(at + 16, &[text.len() as u8]);
            put(at + 32, &[state]);
            put(at + data, text);
        }
        put(0x510, &[7]);
        put(0x520, &[0x80, 0, 0xdf, 4, 9, 0x80, 0]);
        put(0x610, &[1]);
        put(0x618, &0x700u64.to_le_bytes());
        memory
    }

    /// The function, the file, the line, and whether it calls `get`.
    type Position = (String, String, Option<u32>, bool);

    fn heap_of(memory: &[u8]) -> Heap {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(memory).unwrap();
        Heap { memory: file, layout: layout::of(0x030c_01f0, &[0; _]).unwrap(), types: TYPES }
    }

    fn position(memory: &[u8], unit: u32, fingerprint_change: u32) -> Option<Position> {
        let heap = heap_of(memory);
        let layout = heap.layout;
        let fingerprint = layout.interpreter.fingerprint(&|at| heap.word(at), CODE);
        let frame = RawFrame {
            code: CODE,
            instruction: 192 + 2 * unit,
            fingerprint: fingerprint ^ fingerprint_change,
        };
        let code = heap.code_object(frame)?;
        let (line, calls_get) =
            (code.line(frame, &layout.objects), code.calls_get(frame, &layout.objects));
        Some((code.function, code.file, line, calls_get))
    }

    #[test]
    fn a_frame_is_named_only_while_its_code_object_lives() {
        let expected =
            |line, calls_get| Some(("größe".into(), "a.py".into(), Some(line), calls_get));
        assert_eq!(position(&memory(), 0, 0), expected(7, false));
        assert_eq!(position(&memory(), 9, 0), expected(8, true));
        assert_eq!(position(&memory(), 9, 1), None);
        let mut reused = memory();
        reused[0x408] = 0;
        assert_eq!(position(&reused, 9, 0), None);
    }

    #[test]
    fn an_instruction_in_a_threads_copy_has_its_place_in_the_original() {
        let mut memory = memory();
        let list = [3, CODE + 192, 0, 0x40].map(u64::to_ne_bytes).concat();
        memory[0x780..][..list.len()].copy_from_slice(&list);
        memory[CODE as usize + 184..][..8].copy_from_slice(&0x780u64.to_ne_bytes());
        let mut heap = heap_of(&memory);
        heap.layout.objects.code_copies = 184;
        let original = |address: u64| {
            let instruction = address.wrapping_sub(CODE) as u32;
            let frame = RawFrame { code: CODE, instruction, fingerprint: 0 };
            heap.in_original(frame).map(|frame| frame.instruction)
        };
        assert_eq!([CODE + 210, 0x52, 0x54, 2].map(original), [Some(210), Some(210), None, None]);
    }

    #[test]
    fn a_state_without_frames_does_not_hide_the_threads_real_one() {
        let mut memory = memory();
        let (interpreter, unused, real, c_frame, frame) = (0x40, 0x200, 0x540, 0x640, 0x680);
        for (at, word) in [
            (40, interpreter),
            (interpreter + 72, unused),
            (unused + 8, real),
            (unused + 144, 7),
            (real + 144, 7),
            (real + 56, c_frame),
            (c_frame, frame),
            (frame, CODE),
        ] {
            memory[at as usize..][..8].copy_from_slice(&u64::to_ne_bytes(word));
        }
        assert_eq!(Vec::from_iter(heap_of(&memory).frames_of(7).iter().map(|it| it.code)), [CODE]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(16),
            ..ProptestConfig::default()
        })]

        #[test]
        fn links_that_lead_anywhere_give_a_bounded_stack(
            links in prop::collection::vec(0..64u64, 64),
            tid in 0..64u32,
        ) {
            let memory: Vec<u8> = links.iter().flat_map(|link| (8 * link).to_ne_bytes()).collect();
            let heap = heap_of(&memory);
            let frames = heap.frames_of(8 * tid);
            prop_assert!(frames.len() <= MOST_FRAMES);
            for frame in frames {
                let original = heap.in_original(frame).unwrap_or(frame);
                prop_assert_eq!(original.code, frame.code);
            }
        }

        #[test]
        fn damaged_objects_cost_only_names(
            damage in prop::collection::vec((0..0x800usize, any::<u8>()), 1..120),
            unit in 0..12u32,
        ) {
            let mut memory = memory();
            for (at, byte) in damage {
                memory[at] = byte;
            }
            if let Some(position) = position(&memory, unit, 0) {
                prop_assert!(position.0.chars().count() as u64 <= LONGEST_TEXT);
            }
        }
    }
}
