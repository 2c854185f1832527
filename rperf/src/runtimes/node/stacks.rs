//! Joins a stack's native and JavaScript frames.
//!
//! All code that V8 generates keeps a frame pointer, with the running function just below it.

use std::fs::File;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rperf_common::user_stack::{UserRegisters, UserStack};

use super::heap::{Function, Heap, LineEnds, is_object};
use super::layout::Layout;
use crate::cache::Cache;
use crate::kernel::memory::guarded;
use crate::process::{BinaryId, Code, NamedFrame, Processes};
use crate::runtimes::native::frames::{
    add_library_calls, bare_frame, by_function_start, symbol_frame,
};
use crate::runtimes::native::library::dependencies::is_in_package;
use crate::runtimes::native::library::is_runtime_library;
use crate::schema::Frame;
use crate::symbols::Origin;
use crate::text::paths::file_name;

const MOST_FRAMES: usize = 128;
const MOST_REMEMBERED: usize = 32_768;
/// After this long a function is read again, since other code may have taken its place.
const TRUSTED_FOR: Duration = Duration::from_secs(1);
/// Return addresses may be signed in the bits above these.
const ADDRESS_BITS: u64 = u64::MAX >> 16;
const UNKNOWN: &str = "[unknown JavaScript]";

/// What stays the same from one call of a function to the next. A closure is soon moved or freed,
/// and its compiled code is not.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Compiled(u64),
    Interpreted { bytecode: u64, function: u64 },
}

/// A JavaScript frame, and its index in the stack.
#[derive(Clone, Copy)]
struct Call {
    index: usize,
    key: Key,
    function: u64,
}

pub struct Stacks {
    pid: u32,
    binary: BinaryId,
    layout: Layout,
    memory: Arc<File>,
    line_ends: Arc<Mutex<LineEnds>>,
    functions: Cache<Key, (Code, Instant), MOST_REMEMBERED>,
    /// By offset in V8's binary.
    is_builtin: Cache<u64, bool, MOST_REMEMBERED>,
    native_frames: Cache<Code, Code, MOST_REMEMBERED>,
    pub calls: u64,
    pub unnamed_calls: u64,
}

impl Stacks {
    pub fn new(pid: u32, binary: BinaryId, layout: Layout, memory: File) -> Self {
        let (functions, is_builtin, native_frames) = Default::default();
        Self {
            pid,
            binary,
            layout,
            memory: memory.into(),
            line_ends: Arc::default(),
            functions,
            is_builtin,
            native_frames,
            calls: 0,
            unnamed_calls: 0,
        }
    }

    pub fn unwind(&mut self, stack: &UserStack, processes: &mut Processes) -> Vec<Code> {
        let (mut frames, calls) = self.walk(stack, processes);
        self.read_functions(&calls, processes);
        for Call { index, key, .. } in calls {
            let known = self.functions.get(&key).map(|(code, _)| *code);
            self.calls += 1;
            self.unnamed_calls += u64::from(known.is_none());
            let unknown = || NamedFrame { is_runtime: true, ..bare_frame(UNKNOWN.into(), None) };
            frames[index] =
                known.or_else(|| processes.intern_frame(unknown())).unwrap_or(frames[index]);
        }
        add_library_calls(&mut frames, processes);
        frames.into_iter().map(|code| self.as_library(code, processes)).collect()
    }

    fn walk(&mut self, stack: &UserStack, processes: &mut Processes) -> (Vec<Code>, Vec<Call>) {
        let (process, bytes) = ((stack.pid, stack.time_ns), stack.bytes());
        let read = |address: u64| {
            let rest = bytes.get(address.wrapping_sub(stack.registers.sp) as usize..)?;
            rest.first_chunk().map(|word| u64::from_ne_bytes(*word))
        };
        let (mut frames, mut calls, mut next) = (Vec::new(), Vec::new(), Some(stack.registers));
        while let Some(at) = next.filter(|_| frames.len() < MOST_FRAMES) {
            let is_generated = |processes: &Processes, code, _| self.is_generated(code, processes);
            let generated = processes.unwind_until(
                process,
                at,
                &read,
                is_runtime_library,
                is_generated,
                &mut frames,
            );
            let Some(at) = generated.filter(|at| at.fp >= at.sp) else { break };
            let slot = |offset| read(at.fp.wrapping_add_signed(offset));
            // A frame of V8's own has a number for its type in place of a context.
            let function = slot(self.layout.frame_function).filter(|it| {
                is_object(*it) && slot(self.layout.frame_context).is_some_and(is_object)
            });
            if let Some(function) = function {
                let code = processes.code_at(stack.pid, stack.time_ns, at.ip);
                let bytecode = slot(self.layout.frame_bytecode).unwrap_or(0);
                // All functions share the interpreter and the builtins. Where V8 cannot map its
                // file again, as on btrfs, it runs a read-only copy of them in anonymous memory.
                let key = match processes.is_writable(stack.pid, stack.time_ns, at.ip) {
                    true => Key::Compiled(at.ip),
                    false => Key::Interpreted { bytecode, function },
                };
                calls.push(Call { index: frames.len(), key, function });
                frames.push(code);
            }
            next = slot(0).zip(slot(8)).map(|(fp, ip)| UserRegisters {
                ip: ip & ADDRESS_BITS,
                sp: at.fp.saturating_add(16),
                fp,
                lr: 0,
            });
        }
        (frames, calls)
    }

    /// V8's interpreter and built-in functions lie in its binary, but have no rules for unwinding.
    fn is_generated(&mut self, code: Code, processes: &Processes) -> bool {
        let Code::File { binary, offset } = code else { return true };
        let lacks_rules = || {
            let binary = processes.binary(binary);
            let address = binary.elf().and_then(|elf| elf.code_address(offset));
            address.and_then(|address| binary.unwind_table()?.function_bounds(address)).is_none()
        };
        binary == self.binary && *self.is_builtin.get_or_insert(offset, lacks_rules)
    }

    /// What was read last stays, for a function that has been moved or whose process has ended.
    fn read_functions(&mut self, calls: &[Call], processes: &mut Processes) {
        let is_due = |call: &Call| {
            self.functions.peek(&call.key).is_none_or(|(_, since)| since.elapsed() > TRUSTED_FOR)
        };
        let due = Vec::from_iter(calls.iter().copied().filter(is_due));
        if due.is_empty() {
            return;
        }
        let (memory, layout, line_ends) =
            (self.memory.clone(), self.layout, self.line_ends.clone());
        let read = move || {
            let (heap, mut line_ends) =
                (Heap { memory: &*memory, layout: &layout }, line_ends.lock().ok()?);
            let read = |call: Call| Some((call.key, heap.function(call.function, &mut line_ends)?));
            Some(Vec::from_iter(due.into_iter().filter_map(read)))
        };
        for (key, function) in guarded(self.pid, read).unwrap_or_default() {
            if let Some(code) = processes.intern_frame(named(function)) {
                self.functions.put(key, (code, Instant::now()));
            }
        }
    }

    /// Node's own native code is no more the user's than a library's is.
    fn as_library(&mut self, code: Code, processes: &mut Processes) -> Code {
        let Code::File { binary, offset } = code else { return code };
        if binary != self.binary && !super::is_libuv(processes.binary(binary)) {
            return code;
        }
        *self.native_frames.get_or_insert(code, || {
            let mut named = NamedFrame { is_library: true, ..symbol_frame(processes, code) };
            if named.origin() == Origin::Unnamed {
                let start = by_function_start(processes.binary(binary), offset);
                named.frame.function = start.unwrap_or(named.frame.function);
            }
            processes.intern_frame(named).unwrap_or(code)
        })
    }
}

fn named(Function { name, script, line }: Function) -> NamedFrame {
    let path = script.as_deref();
    let is_runtime = path.is_none_or(|path| path.starts_with("node:"));
    let is_library = path.is_some_and(is_in_package);
    let source = path.zip(line).map(|(path, line)| format!("{}:{line}", file_name(path)));
    let function = if name.is_empty() { "(anonymous)".into() } else { name };
    NamedFrame { frame: Frame { function, source, dso: script }, is_runtime, is_library }
}
