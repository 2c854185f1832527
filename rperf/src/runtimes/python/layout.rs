//! Where each version of CPython keeps what rperf reads.
//!
//! From 3.13 the interpreter describes itself, in the `_Py_DebugOffsets` that `_PyRuntime` starts
//! with. The figures for 3.11 and 3.12 are those of their headers, on any 64-bit machine.

use rperf_common::python::Interpreter;
use rperf_common::settings::ABSENT;

/// Enough for the fields that are used, in each version.
const DEBUG_OFFSETS_WORDS: usize = 104;

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Its `runtime` and `pid_namespace` are the process's to fill in.
    pub interpreter: Interpreter,
    pub objects: Objects,
    pub coroutines: Coroutines,
    /// Whether each thread has a list of asyncio's tasks, in place of one `WeakSet`.
    pub has_task_lists: bool,
}

/// Generators are laid out in the same way.
#[derive(Clone, Copy, Debug)]
pub struct Coroutines {
    pub frame: u32,
    /// A signed byte, which is below `executing` while it is suspended, and above once it has ended.
    pub state: u32,
    pub executing: i8,
    /// Of a frame: its variables, which its stack follows.
    pub locals: u32,
    pub stack_top: StackTop,
    /// How many words below the top a suspended frame has what it awaits.
    pub awaited_depth: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum StackTop {
    /// An `int` at this offset counts the words from the first variable on.
    Index(u32),
    Pointer(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Objects {
    /// The size of a `PyObject`. It ends with the type, and is followed by any object's length.
    pub header: u32,
    pub code_name: u32,
    pub code_lines: u32,
    pub code_instructions: u32,
    /// Of the list of each thread's own copy of the instructions. Zero in a build without them.
    pub code_copies: u32,
    pub tuple_items: u32,
    /// Of the bits for the width of a string's characters, in its state.
    pub text_kind_shift: u32,
    pub ascii_text: u32,
    pub other_text: u32,
    /// The opcode that enters a `with` block, or comes just before the call that does.
    pub with_opcode: u8,
    /// By how many units it comes before.
    pub with_lead: u8,
    /// Of the index of a method's name, in the argument of the instruction that loads it.
    pub method_shift: u8,
}

const PYTHON_3_11: Layout = Layout {
    interpreter: Interpreter {
        runtime: 0,
        pid_namespace: [0; 2],
        has_parking_lot: 0,
        gil_last_holder: 8,
        runtime_interpreters: 40,
        runtime_gil: 360,
        interpreter_gil: ABSENT,
        interpreter_next: 0,
        interpreter_threads: 16,
        interpreter_collecting: 848,
        interpreter_modules: 888,
        thread_next: 8,
        thread_id: 160,
        thread_frame: 56,
        cframe_frame: 8,
        frame_previous: 48,
        frame_code: 32,
        frame_instruction: 56,
        frame_entry_mark: 68,
        least_entry_mark: 1,
        code_file: 112,
        code_first_line: 72,
    },
    objects: Objects {
        header: 16,
        code_name: 128,
        code_lines: 136,
        code_instructions: 184,
        code_copies: 0,
        tuple_items: 24,
        text_kind_shift: 2,
        ascii_text: 48,
        other_text: 72,
        with_opcode: 53,
        with_lead: 0,
        method_shift: 0,
    },
    coroutines: Coroutines {
        frame: 80,
        state: 75,
        executing: 0,
        locals: 72,
        stack_top: StackTop::Index(64),
        awaited_depth: 1,
    },
    has_task_lists: false,
};

const PYTHON_3_12: Layout = Layout {
    interpreter: Interpreter {
        runtime_gil: ABSENT,
        interpreter_gil: 384,
        interpreter_threads: 72,
        interpreter_collecting: 312,
        interpreter_modules: 944,
        thread_id: 144,
        cframe_frame: 0,
        frame_previous: 8,
        frame_code: 0,
        frame_entry_mark: 70,
        least_entry_mark: 3,
        code_first_line: 68,
        ..PYTHON_3_11.interpreter
    },
    objects: Objects {
        code_instructions: 192,
        ascii_text: 40,
        other_text: 56,
        method_shift: 1,
        ..PYTHON_3_11.objects
    },
    coroutines: Coroutines { frame: 72, state: 67, ..PYTHON_3_11.coroutines },
    ..PYTHON_3_11
};

/// The word at which each group of `_Py_DebugOffsets` starts, and what else it leaves unsaid.
struct Groups {
    /// Of the interpreter's `gc`, which its modules follow.
    collector: usize,
    gil: usize,
    thread: usize,
    thread_id: usize,
    frame: usize,
    code: usize,
    object: usize,
    tuple: usize,
    text: usize,
    collector_state: usize,
    generator: Option<usize>,
    with_opcode: u8,
    executing: i8,
    awaited_depth: u64,
}

const GROUPS_3_13: Groups = Groups {
    collector: 10,
    gil: 14,
    thread: 19,
    thread_id: 25,
    frame: 28,
    code: 34,
    object: 44,
    tuple: 50,
    text: 67,
    collector_state: 71,
    generator: None,
    with_opcode: 2,
    executing: 0,
    awaited_depth: 1,
};

const GROUPS_3_14: Groups = Groups {
    collector: 11,
    gil: 15,
    thread: 22,
    thread_id: 28,
    frame: 31,
    code: 39,
    object: 50,
    tuple: 56,
    text: 77,
    collector_state: 81,
    generator: Some(83),
    with_opcode: 95,
    ..GROUPS_3_13
};

const GROUPS_3_15: Groups = Groups {
    thread_id: 31,
    frame: 39,
    code: 47,
    object: 58,
    tuple: 68,
    text: 89,
    collector_state: 94,
    generator: Some(99),
    with_opcode: 94,
    executing: 4,
    awaited_depth: 2,
    ..GROUPS_3_14
};

/// `version` is `Py_Version`, and `runtime` the start of `_PyRuntime`.
pub fn of(version: u32, runtime: &[u64; DEBUG_OFFSETS_WORDS]) -> Option<Layout> {
    let (groups, is_from_3_14) = match version >> 16 {
        0x030b => return Some(PYTHON_3_11),
        0x030c => return Some(PYTHON_3_12),
        0x030d => (GROUPS_3_13, false),
        0x030e => (GROUPS_3_14, true),
        0x030f => (GROUPS_3_15, true),
        _ => return None,
    };
    if runtime[0].to_le_bytes() != *b"xdebugpy" || runtime[1] != u64::from(version) {
        return None;
    }
    let is_free_threaded = runtime[2] != 0;
    let at = |word: usize| u16::try_from(runtime[word]).ok().map(u32::from);
    let Groups { collector, gil, thread, frame, code, object, text, with_opcode, .. } = groups;
    let header = at(object).filter(|size| *size >= 16)?;
    let older = PYTHON_3_12.coroutines;
    let coroutines = match groups.generator {
        Some(generator) => Coroutines {
            frame: at(generator + 2)?,
            state: at(generator + 3)?,
            executing: groups.executing,
            locals: at(frame + 4)?,
            stack_top: StackTop::Pointer(at(frame + 6)?),
            awaited_depth: groups.awaited_depth,
        },
        // Without a GIL, an object's header is longer.
        None => Coroutines {
            frame: older.frame + header - 16,
            state: older.state + header - 16,
            ..older
        },
    };
    Some(Layout {
        coroutines,
        has_task_lists: is_from_3_14,
        interpreter: Interpreter {
            has_parking_lot: 1,
            gil_last_holder: at(gil + 4)?.checked_sub(at(gil + 1)?)?,
            runtime_interpreters: at(5)?,
            interpreter_gil: at(gil)?,
            interpreter_next: at(8)?,
            interpreter_threads: at(9)?,
            interpreter_collecting: at(collector)? + at(groups.collector_state + 1)?,
            interpreter_modules: at(collector + 1)?,
            thread_next: at(thread + 2)?,
            thread_id: at(groups.thread_id)?,
            thread_frame: at(thread + 4)?,
            cframe_frame: ABSENT,
            frame_previous: at(frame + 1)?,
            frame_code: at(frame + 2)?,
            frame_instruction: at(frame + 3)?,
            frame_entry_mark: at(frame + 5)?,
            code_file: at(code + 1)?,
            code_first_line: at(code + 5)?,
            ..PYTHON_3_12.interpreter
        },
        objects: Objects {
            header,
            code_name: at(code + 3)?,
            code_lines: at(code + 4)?,
            code_instructions: at(code + 9)?,
            code_copies: if is_from_3_14 { at(code + 10)? } else { 0 },
            tuple_items: at(groups.tuple + 1)?,
            text_kind_shift: if is_from_3_14 && is_free_threaded { 8 } else { 2 },
            ascii_text: at(text + 3)?,
            other_text: at(text + 3)? + 16,
            with_opcode,
            with_lead: is_from_3_14.into(),
            method_shift: 1,
        },
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(256))]

        #[test]
        fn damaged_offsets_are_small_or_refused(
            version in 0x030d_0000..0x0310_0000u32,
            damage in prop::collection::vec((0..DEBUG_OFFSETS_WORDS, any::<u64>(), 0..64u32), 0..12),
        ) {
            let mut runtime = [16u64; DEBUG_OFFSETS_WORDS];
            (runtime[0], runtime[1]) = (u64::from_le_bytes(*b"xdebugpy"), u64::from(version));
            for (at, word, shift) in damage {
                runtime[at] = word >> shift;
            }
            if let Some(Layout { objects, .. }) = of(version, &runtime) {
                prop_assert!((16..0x1_0000).contains(&objects.header));
                prop_assert!(objects.tuple_items < 0x1_0000);
            }
        }
    }
}
