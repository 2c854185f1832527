//! Names Python frames, and puts them in the place of the interpreter's own in a native stack.

use std::sync::Arc;

use procfs::process::Process;
use rperf_common::python::RawFrame;
use rustc_hash::FxHashMap;

use super::library::{is_greenlet_hub, is_standard_library, is_threading};
use super::objects::{CodeObject, Heap};
use crate::cache::Cache;
use crate::kernel::memory;
use crate::process::{BinaryId, Code, NamedFrame, Processes};
use crate::runtimes::native::frames::{bare_frame, symbol_frame};
use crate::text::paths::file_name;

/// Frames that are added to a stack, so that it alone tells what a wait is for.
pub const GIL: &str = "[Python GIL]";
pub const COLLECTING: &str = "[garbage collector]";
pub const PAUSED: &str = "[world stopped]";
pub const GET: &str = "[method get]";
pub const UNKNOWN: &str = "[unknown Python code]";
/// The function in which a thread waits for the world to be started again.
pub const ATTACH: &str = "_PyThreadState_Attach";

/// In the names of the interpreter's functions that say more than that it runs Python code.
const TELLING: [&str; 5] = ["_gil", "gc_collect", "GC_Collect", "stop_the_world", ATTACH];
const MOST_REMEMBERED: usize = 16_384;

/// A native frame in the interpreter's own binary.
#[derive(Clone, Copy, PartialEq)]
enum InterpreterFrame {
    /// It runs a frame that C code entered, and those that this one calls.
    Evaluator,
    Named(Code),
    Hidden,
}

#[derive(Clone, Copy)]
struct PythonFrame {
    code: Code,
    /// For the standard library: the frame as the runtime's, so that its caller is the site.
    as_library: Option<Code>,
    calls_get: bool,
}

pub struct Stacks {
    pid: u32,
    pub heap: Arc<Heap>,
    interpreter: BinaryId,
    pub interpreter_path: Arc<str>,
    /// A stack has shown the scheduler of gevent or eventlet.
    pub has_greenlets: bool,
    pub has_trio: bool,
    /// By address and fingerprint.
    code_objects: Cache<(u64, u32), Option<CodeObject>, MOST_REMEMBERED>,
    python_frames: Cache<RawFrame, Option<PythonFrame>, MOST_REMEMBERED>,
    interpreter_frames: Cache<Code, InterpreterFrame, MOST_REMEMBERED>,
}

impl Stacks {
    pub fn new(pid: u32, heap: Heap, interpreter: BinaryId, interpreter_path: Arc<str>) -> Self {
        let (code_objects, python_frames, interpreter_frames) = Default::default();
        let heap = Arc::new(heap);
        Self {
            pid,
            heap,
            interpreter,
            interpreter_path,
            has_greenlets: false,
            has_trio: false,
            code_objects,
            python_frames,
            interpreter_frames,
        }
    }

    pub fn of_sleeper(&self, tid: u32) -> Vec<RawFrame> {
        let heap = self.heap.clone();
        let read = move || {
            let ids = Process::new(tid as i32).ok()?.status().ok()?.nspid;
            Some(
                heap.frames_of(ids.and_then(|ids| ids.last().copied()).map_or(tid, |id| id as u32)),
            )
        };
        memory::guarded(self.pid, read).unwrap_or_default()
    }

    /// Both are leaf first. Of the interpreter's own frames, only the telling ones that the
    /// innermost Python frame has called stay. `state` is what the probes saw the thread do.
    pub fn merge(
        &mut self,
        native: &[Code],
        python: &[RawFrame],
        state: Option<&str>,
        processes: &mut Processes,
    ) -> Vec<Code> {
        let kinds: Vec<_> =
            native.iter().map(|code| self.interpreter_frame(*code, processes)).collect();
        let may_wait = state.is_none() && kinds.first() == Some(&None);
        let mut runs = self.runs(python, may_wait, processes).into_iter();
        let (first, last) =
            (kinds.iter().position(Option::is_some), kinds.iter().rposition(Option::is_some));
        let (mut merged, mut is_in_python) = (Vec::new(), false);
        for (at, (code, kind)) in native.iter().zip(kinds).enumerate() {
            if at == first.unwrap_or(native.len() - 1) {
                merged.extend(state.and_then(|state| marker(state, true, processes)));
            }
            match kind {
                None => merged.push(as_standard_module(*code, processes).unwrap_or(*code)),
                Some(InterpreterFrame::Named(code)) if !is_in_python => merged.push(code),
                Some(InterpreterFrame::Evaluator) => {
                    merged.extend(runs.next().into_iter().flatten());
                    is_in_python = true;
                }
                Some(_) => {}
            }
            // The copy of the stack ended, or an evaluator was in code that has no symbol.
            if Some(at) == last {
                merged.extend(runs.by_ref().flatten());
            }
        }
        merged.extend(runs.flatten());
        merged
    }

    /// The named frames, split after each that C code entered.
    fn runs(
        &mut self,
        frames: &[RawFrame],
        may_wait: bool,
        processes: &mut Processes,
    ) -> Vec<Vec<Code>> {
        // From 3.12 an entry is a frame of its own, with no code of the program's.
        let has_shims = self.heap.layout.interpreter.least_entry_mark > 1;
        let is_shown = |frame: &&RawFrame| !(has_shims && frame.is_entry());
        let named: FxHashMap<_, _> = (frames.iter().filter(is_shown))
            .map(|frame| (*frame, self.python_frame(*frame, processes)))
            .collect();
        let has_program = named.values().flatten().any(|frame| frame.as_library.is_none());
        let mut runs = Vec::new();
        for run in frames.split_inclusive(RawFrame::is_entry) {
            let mut codes = Vec::new();
            for frame in run.iter().filter(is_shown).map(|frame| named[frame]) {
                let is_innermost = runs.is_empty() && codes.is_empty();
                if may_wait && is_innermost && frame.is_some_and(|it| it.calls_get) {
                    codes.extend(marker(GET, true, processes));
                }
                codes.extend(match frame {
                    Some(frame) => frame.as_library.filter(|_| has_program).or(Some(frame.code)),
                    None => marker(UNKNOWN, false, processes),
                });
            }
            runs.push(codes);
        }
        runs
    }

    fn python_frame(&mut self, raw: RawFrame, processes: &mut Processes) -> Option<PythonFrame> {
        let Self { pid, heap, code_objects, python_frames, has_greenlets, has_trio, .. } = self;
        let key = (raw.code_object(), raw.fingerprint);
        if !python_frames.contains(&raw) && !code_objects.contains(&key) {
            // A read that stalls is not remembered, since the next may succeed.
            let heap = heap.clone();
            code_objects.put(key, memory::guarded(*pid, move || Some(heap.code_object(raw)))?);
        }
        *python_frames.get_or_insert(raw, || {
            let object = code_objects.get(&key)?.as_ref()?;
            let (file, objects) = (&object.file, &heap.layout.objects);
            let original = (objects.code_copies != 0).then(|| {
                let heap = heap.clone();
                memory::guarded(*pid, move || heap.in_original(raw))
            });
            let raw = original.flatten().unwrap_or(raw);
            *has_greenlets |= is_greenlet_hub(file);
            *has_trio |= file.ends_with("/trio/_core/_run.py");
            let mut intern =
                |is_runtime| processes.intern_frame(object.frame(raw, objects, is_runtime));
            Some(PythonFrame {
                code: intern(is_threading(file))?,
                as_library: is_standard_library(file).then(|| intern(true)).flatten(),
                calls_get: object.calls_get(raw, objects),
            })
        })
    }

    /// `None` for a frame of another binary.
    fn interpreter_frame(
        &mut self,
        code: Code,
        processes: &mut Processes,
    ) -> Option<InterpreterFrame> {
        matches!(code, Code::File { binary, .. } if binary == self.interpreter).then_some(())?;
        let name = || match symbol_frame(processes, code).frame {
            frame if frame.function.starts_with("_PyEval_EvalFrameDefault") => {
                InterpreterFrame::Evaluator
            }
            frame if !TELLING.iter().any(|it| frame.function.contains(it)) => {
                InterpreterFrame::Hidden
            }
            frame => {
                (processes.intern_frame(NamedFrame { frame, is_runtime: true, is_library: false }))
                    .map_or(InterpreterFrame::Hidden, InterpreterFrame::Named)
            }
        };
        Some(*self.interpreter_frames.get_or_insert(code, name))
    }
}

/// A frame in one of the standard library's extension modules, as the runtime's.
fn as_standard_module(code: Code, processes: &mut Processes) -> Option<Code> {
    let Code::File { binary, .. } = code else { return None };
    let path = &processes.binary(binary).name;
    let module = path.contains("/lib-dynload/").then(|| file_name(path).split('.').next())??;
    let frame = bare_frame(format!("[module {module}]"), Some(path));
    processes.intern_frame(NamedFrame { is_runtime: true, ..frame })
}

fn marker(name: &str, is_runtime: bool, processes: &mut Processes) -> Option<Code> {
    processes.intern_frame(NamedFrame {
        is_runtime,
        is_library: true,
        ..bare_frame(name.into(), None)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::runtimes::python::{layout, objects::Types};

    proptest! {
        #![proptest_config(crate::seeded_cases(128))]

        /// No code object can be read here, so each Python frame is there as an unknown one.
        #[test]
        fn any_two_stacks_merge_and_lose_no_frame_of_the_program(
            kinds in prop::collection::vec(0..3u64, 0..12),
            entries in prop::collection::vec(0..2u64, 0..12),
            is_on_gil: bool,
        ) {
            let (layout, types) = (layout::of(0x030b_01f0, &[0; _]).unwrap(), Types { code: 1, text: 2, ..Types::default() });
            let heap = Heap { memory: tempfile::tempfile().unwrap(), layout, types };
            let binary = BinaryId::default();
            let mut stacks = Stacks::new(std::process::id(), heap, binary, "python".into());
            let own = [InterpreterFrame::Evaluator, InterpreterFrame::Hidden];
            for (offset, kind) in (0..).zip(own) {
                stacks.interpreter_frames.put(Code::File { binary, offset }, kind);
            }
            let code = |(at, kind): (u64, u64)| match kind {
                2 => Code::Kernel(at),
                offset => Code::File { binary, offset },
            };
            let native = Vec::from_iter((0..).zip(kinds).map(code));
            let python = Vec::from_iter(entries.iter().map(|code| RawFrame { code: *code, ..RawFrame::default() }));
            let processes = &mut Processes::default();
            let merged = stacks.merge(&native, &python, is_on_gil.then_some(GIL), processes);
            let foreign = |stack: &[Code]| Vec::from_iter(stack.iter().copied().filter(|it| matches!(it, Code::Kernel(_))));
            prop_assert_eq!(foreign(&merged), foreign(&native));
            let markers = usize::from(is_on_gil && !native.is_empty());
            prop_assert_eq!(merged.len(), foreign(&native).len() + python.len() + markers);
        }
    }
}
