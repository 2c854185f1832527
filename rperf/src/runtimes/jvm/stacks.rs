//! Joins a stack's native and Java frames.

use std::rc::Rc;

use rperf_common::user_stack::UserStack;

use super::code_cache::CodeCache;
use super::methods::{BytecodeSite, JavaFrame, Method, Methods, Position};
use super::vm::Vm;
use super::waits::{LEAVING_MONITOR, is_one_of};
use super::walk::{Doing, Frame, Walk};
use crate::cache::Cache;
use crate::process::{Code, NamedFrame, Processes};
use crate::runtimes::native::frames::symbol_frame;
use crate::runtimes::native::library::is_runtime_library;
use crate::schema;

const MOST_FRAMES: usize = 128;
const MOST_REMEMBERED: usize = 32_768;
/// In place of a binary's path.
const JAVA: &str = "[java]";
/// The packages of the JDK, and of the standard libraries of other languages for it.
const LIBRARIES: [&str; 7] = ["java.", "javax.", "jdk.", "sun.", "com.sun.", "kotlin.", "scala."];

pub struct Stacks {
    code: CodeCache,
    methods: Methods,
    /// By the address of the `Method` that each holds.
    interned: Cache<(*const Method, Position), (Rc<Method>, Code), MOST_REMEMBERED>,
    leaves_monitor: Cache<Code, bool, MOST_REMEMBERED>,
}

#[derive(Default)]
pub struct Unwound {
    /// Leaf first.
    pub frames: Vec<Code>,
    /// The Java frames among them.
    pub java: Vec<(Code, JavaFrame)>,
}

impl Stacks {
    pub fn new(code: CodeCache) -> Self {
        let (methods, interned, leaves_monitor) = Default::default();
        Self { code, methods, interned, leaves_monitor }
    }

    /// `awaited_at` is where others have waited for the monitor that the thread releases, if any.
    pub fn unwind(
        &mut self,
        vm: &Vm,
        stack: &UserStack,
        awaited_at: &[BytecodeSite],
        processes: &mut Processes,
    ) -> Unwound {
        let (process, bytes) = ((stack.pid, stack.time_ns), stack.bytes());
        let read = |address: u64| {
            let rest = bytes.get(address.wrapping_sub(stack.registers.sp) as usize..)?;
            rest.first_chunk().map(|word| u64::from_ne_bytes(*word))
        };
        let (mut unwound, mut registers) = (Unwound::default(), Some(stack.registers));
        while let Some(at) = registers.filter(|_| unwound.frames.len() < MOST_FRAMES) {
            let (frames, is_java) =
                (&mut unwound.frames, |_: &Processes, _, address| self.code.contains(address));
            let java =
                processes.unwind_until(process, at, &read, is_runtime_library, is_java, frames);
            let Some(at) = java else { break };
            let doing = self.doing(&unwound, processes);
            let (code, methods) = (&mut self.code, &mut self.methods);
            let mut walk = Walk {
                vm,
                code,
                methods,
                stack: &read,
                awaited_at,
                is_frozen: false,
                frames: Vec::new(),
            };
            registers = walk.run(at, doing).filter(|caller| caller.sp > at.sp);
            let found = walk.frames;
            if found.is_empty() {
                unwound.frames.push(processes.code_at(stack.pid, stack.time_ns, at.ip));
            }
            found.into_iter().for_each(|frame| _ = self.push(frame, &mut unwound, processes));
        }
        // How the JVM started the thread tells nothing.
        let is_in_jvm = |code: &Code| matches!(code, Code::File { binary, .. } if is_runtime_library(&processes.binary(*binary).name));
        while !unwound.java.is_empty() && unwound.frames.last().is_some_and(is_in_jvm) {
            unwound.frames.pop();
        }
        unwound
    }

    fn doing(&mut self, callees: &Unwound, processes: &Processes) -> Doing {
        let leaves_monitor = |code: &Code| {
            let look_up = || is_one_of(&symbol_frame(processes, *code), LEAVING_MONITOR);
            *self.leaves_monitor.get_or_insert(*code, look_up)
        };
        if callees.frames.is_empty() {
            Doing::Running
        } else if callees.java.is_empty() && callees.frames.iter().any(leaves_monitor) {
            Doing::ReleasingMonitor
        } else {
            Doing::CallingNative
        }
    }

    fn push(&mut self, frame: Frame, to: &mut Unwound, processes: &mut Processes) -> Option<()> {
        let frame = match frame {
            Frame::Java(frame) => frame,
            Frame::Stub(name) => {
                to.frames.push(processes.intern_frame(own_frame(name))?);
                return Some(());
            }
        };
        let key = (Rc::as_ptr(&frame.method), frame.position);
        let code = match self.interned.get(&key) {
            Some((_, code)) => *code,
            None => processes.intern_frame(named(&frame))?,
        };
        self.interned.get_or_insert(key, || (frame.method.clone(), code));
        to.frames.push(code);
        to.java.push((code, frame));
        Some(())
    }
}

/// A frame of the JVM's own that is in no file.
pub fn own_frame(function: String) -> NamedFrame {
    let frame = schema::Frame { function, source: None, dso: Some(JAVA.into()) };
    NamedFrame { frame, is_runtime: true, is_library: false }
}

pub fn named(java: &JavaFrame) -> NamedFrame {
    let class = &java.method.class;
    let is_runtime =
        LIBRARIES.iter().any(|package| class.starts_with(package)) || class.ends_with("$$Lambda");
    let (function, source) = (java.function(), java.source());
    let frame = schema::Frame { function, source, dso: Some(JAVA.into()) };
    NamedFrame { frame, is_runtime, is_library: false }
}
