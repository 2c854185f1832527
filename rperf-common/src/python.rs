//! Walks CPython's threads and frames. The probes do so for a running thread, whose frames are
//! gone a moment later, and user space for one that is asleep.

use bytemuck::{Pod, Zeroable};

use crate::settings::ABSENT;

pub const MOST_FRAMES: usize = 48;
pub const MOST_PROCESSES: u32 = 1024;
/// How many threads are searched for the one that runs.
pub const MOST_THREADS: u32 = 1024;
pub const THREAD_SLOTS: u32 = 4096;

/// Of `_gil_runtime_state`, which ends with two condition variables and their mutexes.
const GIL_BYTES: u64 = 192;
/// From a sleeper's semaphore in the parking lot, to the address that it waits for and to its links.
const PARKED_FOR: u64 = 8;
const PARKED_LINKS: u64 = 32;
/// A thread's state says within this many bytes whether the world is stopped for it.
const THREAD_STATE_HEAD: u64 = 64;

/// A process's `_PyRuntime`, and offsets that are named after the struct and the field.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Interpreter {
    pub runtime: u64,
    /// The device and inode of the pid namespace by which it numbers its threads.
    pub pid_namespace: [u64; 2],
    /// 1 if its locks sleep in the parking lot, as from 3.13.
    pub has_parking_lot: u32,
    pub gil_last_holder: u32,
    pub runtime_interpreters: u32,
    /// The GIL itself, in 3.11.
    pub runtime_gil: u32,
    /// A pointer to the GIL, from 3.12.
    pub interpreter_gil: u32,
    pub interpreter_next: u32,
    pub interpreter_threads: u32,
    /// An `int` that is set while the garbage collector runs.
    pub interpreter_collecting: u32,
    /// `sys.modules`.
    pub interpreter_modules: u32,
    pub thread_next: u32,
    pub thread_id: u32,
    pub thread_frame: u32,
    /// Before 3.13, `thread_frame` leads to a `_PyCFrame` first.
    pub cframe_frame: u32,
    pub frame_previous: u32,
    pub frame_code: u32,
    pub frame_instruction: u32,
    /// A byte that is at least `least_entry_mark` where C code has entered the interpreter.
    pub frame_entry_mark: u32,
    pub least_entry_mark: u32,
    pub code_file: u32,
    pub code_first_line: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct RawFrame {
    /// The code object, plus one if this is an entry frame.
    pub code: u64,
    /// From the code object's start.
    pub instruction: u32,
    /// Tells the code object from a later one at its address.
    pub fingerprint: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct RawFrames {
    pub count: u64,
    /// Innermost first.
    pub frames: [RawFrame; MOST_FRAMES],
}

/// What is read beside the native stack of an interpreter's thread.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct PythonSample {
    /// One of `found`. It says which of the fields below are set.
    pub found: u64,
    pub own: RawFrames,
    pub gil_holder: RawFrames,
}

pub mod found {
    pub const NOTHING: u64 = 0;
    pub const OWN: u64 = 1;
    /// The thread is in a system call on the GIL.
    pub const OWN_AND_GIL_HOLDER: u64 = 2;
    /// It collects garbage.
    pub const OWN_COLLECTING: u64 = 3;
    /// Another thread has stopped the world, in a build without a GIL.
    pub const OWN_PAUSED: u64 = 4;
}

/// A place in the list of all interpreters' threads.
pub struct ThreadCursor {
    next_interpreter: u64,
    /// A `PyThreadState`; zero before each interpreter's first.
    pub thread: u64,
}

/// The word at an address of the process; zero where that cannot be read.
pub trait ReadWord: Fn(u64) -> u64 {
    #[inline(always)]
    fn field(&self, base: u64, offset: u32) -> u64 {
        self(base.wrapping_add(offset.into()))
    }
}

impl<F: Fn(u64) -> u64> ReadWord for F {}

impl Interpreter {
    #[inline(always)]
    pub fn threads(&self, read: &impl ReadWord) -> ThreadCursor {
        ThreadCursor {
            next_interpreter: read.field(self.runtime, self.runtime_interpreters),
            thread: 0,
        }
    }

    /// False at the end of the list.
    #[inline(always)]
    pub fn advance(&self, read: &impl ReadWord, cursor: &mut ThreadCursor) -> bool {
        let interpreter = cursor.next_interpreter;
        if cursor.thread != 0 {
            cursor.thread = read.field(cursor.thread, self.thread_next);
        } else if interpreter != 0 {
            cursor.thread = read.field(interpreter, self.interpreter_threads);
            cursor.next_interpreter = read.field(interpreter, self.interpreter_next);
        } else {
            return false;
        }
        true
    }

    /// A state that has been freed, or that is not in use yet, may carry a running thread's id.
    #[inline(always)]
    pub fn is_thread(&self, read: &impl ReadWord, thread: u64, tid: u32) -> bool {
        read.field(thread, self.thread_id) == u64::from(tid)
            && self.innermost_frame(read, thread) != 0
    }

    #[inline(always)]
    fn gil(&self, read: &impl ReadWord) -> u64 {
        match self.runtime_gil {
            ABSENT => read
                .field(read.field(self.runtime, self.runtime_interpreters), self.interpreter_gil),
            offset => self.runtime.wrapping_add(offset.into()),
        }
    }

    /// If `futex` is one of the GIL's: the thread that holds the GIL, or held it last.
    #[inline(always)]
    pub fn gil_holder(&self, read: &impl ReadWord, futex: u64) -> Option<u64> {
        let gil = self.gil(read);
        (futex.wrapping_sub(gil) < GIL_BYTES).then(|| read.field(gil, self.gil_last_holder))
    }

    /// The lock that a thread waits for, if `futex` is its place in the parking lot.
    #[inline(always)]
    pub fn parked_for(&self, read: &impl ReadWord, futex: u64) -> Option<u64> {
        let links = futex.wrapping_add(PARKED_LINKS);
        // The next in its list points back to it.
        (self.has_parking_lot != 0 && read.field(read(links), 8) == links)
            .then(|| read(futex.wrapping_sub(PARKED_FOR)))
    }

    /// Whether `thread` sleeps on `futex` until the world is started again.
    #[inline(always)]
    pub fn is_paused(&self, read: &impl ReadWord, thread: u64, futex: u64) -> bool {
        self.parked_for(read, futex)
            .is_some_and(|word| word.wrapping_sub(thread) < THREAD_STATE_HEAD)
    }

    /// Whether the collector runs, on `thread`. Only a GIL tells which thread it is on.
    #[inline(always)]
    pub fn is_collecting(&self, read: &impl ReadWord, thread: u64) -> bool {
        let interpreter = read.field(self.runtime, self.runtime_interpreters);
        read.field(interpreter, self.interpreter_collecting) as u32 != 0
            && read.field(self.gil(read), self.gil_last_holder) == thread
    }

    /// Zero if the thread runs no Python code.
    #[inline(always)]
    pub fn innermost_frame(&self, read: &impl ReadWord, thread: u64) -> u64 {
        let frame = read.field(thread, self.thread_frame);
        if self.cframe_frame == ABSENT { frame } else { read.field(frame, self.cframe_frame) }
    }

    #[inline(always)]
    pub fn caller(&self, read: &impl ReadWord, frame: u64) -> u64 {
        read.field(frame, self.frame_previous)
    }

    /// Fills `raw` field by field, which spares BPF's small stack.
    #[inline(always)]
    pub fn read_frame(&self, read: &impl ReadWord, frame: u64, raw: &mut RawFrame) {
        // From 3.14 the low bits of the reference are flags.
        raw.code = read.field(frame, self.frame_code) & !7;
        raw.instruction = read.field(frame, self.frame_instruction).wrapping_sub(raw.code) as u32;
        raw.fingerprint = self.fingerprint(read, raw.code);
        let mark = read.field(frame, self.frame_entry_mark) & 0xff;
        raw.code |= u64::from(mark >= self.least_entry_mark.into());
    }

    #[inline(always)]
    pub fn fingerprint(&self, read: &impl ReadWord, code: u64) -> u32 {
        let first_line = read.field(code, self.code_first_line) as u32;
        read.field(code, self.code_file) as u32 ^ first_line.rotate_right(12)
    }
}

impl RawFrame {
    pub fn code_object(&self) -> u64 {
        self.code & !1
    }

    pub fn is_entry(&self) -> bool {
        self.code & 1 != 0
    }
}

impl RawFrames {
    pub fn as_slice(&self) -> &[RawFrame] {
        self.frames.get(..self.count as usize).unwrap_or_default()
    }
}
