//! tokio: its tasks, and what each awaits, from a program that has its symbol table.
//!
//! Rust fixes no layout, and the usual builds have no types in their debug info. So structures are
//! recognised by how they point to each other, and a task's awaits by playing through its next poll.

mod awaits;
mod emulator;
mod functions;
mod owned_tasks;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rperf_common::user_stack::UserStack;

use self::awaits::Awaits;
use self::owned_tasks::OwnedTasks;
use super::native::Native;
use super::native::waits::Use;
use super::runtime::{Activity, FutexWait, Runtime};
use super::tasks::{ErrandFinder, Glance, Interpreter, Memory, TaskReader, TaskWait};
use crate::probes::Probes;
use crate::process::binary::Binary;
use crate::process::{Code, LATEST, NamedFrame, Processes};
use crate::text::paths::file_name;

/// In both of Rust's manglings.
const WAKER_VTABLE: &str = "7runtime4task5waker12WAKER_VTABLE";
const TASK_ALIGNMENT: u64 = 64;

/// Where a process has the binary that tokio is in.
#[derive(Clone)]
struct Image {
    code: Range<u64>,
    /// A task's waker is this address beside the task's own.
    waker_vtable: u64,
}

/// What the runtime and its reader tell each other.
#[derive(Default)]
struct Shared {
    has_polled: AtomicBool,
    has_unread_awaits: AtomicBool,
}

#[derive(Clone)]
struct Tokio {
    pid: u32,
    program: String,
    image: Image,
    shared: Arc<Shared>,
}

struct Reader {
    tokio: Tokio,
    tasks: OwnedTasks,
    awaits: Awaits,
}

pub fn detect(pid: u32, processes: &mut Processes, _: &mut Probes) -> Option<Box<dyn Runtime>> {
    processes.binaries_of(pid, LATEST).find_map(|id| {
        let binary =
            Some(processes.binary(id)).filter(|it| cfg!(target_arch = "x86_64") && is_rusts(it))?;
        let waker_vtable =
            processes.address_in(pid, id, binary.symbols().variable_containing(WAKER_VTABLE)?)?;
        let text = binary.elf()?.section(".text")?;
        let start = processes.address_in(pid, id, text.sh_addr.get(object::LittleEndian))?;
        let code = start..start.checked_add(text.sh_size.get(object::LittleEndian))?;
        let (program, image) = (file_name(&binary.name).into(), Image { code, waker_vtable });
        Some(Box::new(Tokio { pid, program, image, shared: Arc::default() }) as Box<dyn Runtime>)
    })
}

/// This spares other binaries the reading of their symbols.
fn is_rusts(binary: &Binary) -> bool {
    let comment = binary.elf().and_then(|elf| elf.read_named(".comment"));
    comment.is_some_and(|comment| comment.windows(5).any(|word| word == b"rustc"))
}

impl Runtime for Tokio {
    fn unwind(&mut self, stack: &UserStack, processes: &mut Processes) -> Vec<Code> {
        Native.unwind(stack, processes)
    }

    fn classify(&self, wait: &FutexWait) -> Use {
        Native.classify(wait)
    }

    fn activity(&self, frames: &[NamedFrame]) -> Activity {
        let functions = Vec::from_iter(frames.iter().map(|named| named.frame.function.clone()));
        self.shared.has_polled.fetch_or(functions::errand(&functions).is_some(), Relaxed);
        functions::activity(frames)
    }

    fn tasks(&mut self, _: &Processes) -> Option<Box<dyn TaskReader>> {
        let pid = self.pid;
        let tasks =
            OwnedTasks::new(self.image.clone(), Box::new(move || owned_tasks::stacks_of(pid)));
        Some(Box::new(Reader {
            tokio: self.clone(),
            tasks,
            awaits: Awaits::new(self.image.clone()),
        }))
    }

    /// The outermost waker on the stack is the one that the task is polled with.
    fn running_task(&self, stack: &UserStack) -> Option<u64> {
        let word =
            |at: usize| Some(u64::from_ne_bytes(*stack.bytes().get(8 * at..)?.first_chunk()?));
        let (words, _) = stack.bytes().as_chunks::<8>();
        let vtables =
            (1..words.len()).rev().filter(|at| words[*at] == self.image.waker_vtable.to_ne_bytes());
        let is_task = |it: &u64| {
            *it > 1 << 16
                && it.is_multiple_of(TASK_ALIGNMENT)
                && it.abs_diff(stack.registers.sp) > 1 << 16
        };
        vtables.flat_map(|at| [word(at + 1), word(at - 1)]).flatten().find(is_task)
    }

    fn runs_futures(&self) -> bool {
        true
    }

    fn blind_spots(&self) -> Vec<String> {
        let unread = || {
            format!(
                "what many of the tasks of {} await could not be read; tokio-console shows it",
                self.program
            )
        };
        self.shared.has_unread_awaits.load(Relaxed).then(unread).into_iter().collect()
    }
}

impl TaskReader for Reader {
    fn discover(&mut self, memory: &dyn Memory) -> Result<Vec<u64>, String> {
        let found = self.tasks.discover(memory, std::time::Instant::now());
        match found.is_empty() && self.tokio.shared.has_polled.load(Relaxed) {
            true => Err(format!(
                "the tasks of {} are not seen, since its tokio is not known; tokio-console shows them",
                self.tokio.program
            )),
            false => Ok(found),
        }
    }

    fn glance(&mut self, memory: &dyn Memory, tasks: &[u64]) -> Vec<Option<Glance>> {
        self.tasks.glance(memory, tasks)
    }

    fn wait(&mut self, memory: &dyn Memory, task: u64) -> Option<TaskWait> {
        let wait = self.awaits.of(memory, task, self.tasks.poll_function(memory, task)?);
        self.tokio.shared.has_unread_awaits.store(self.awaits.are_many_unread(), Relaxed);
        // It may have run meanwhile.
        self.tasks.poll_function(memory, task).and(wait)
    }

    fn interpreter(&self) -> Interpreter {
        functions::interpret
    }

    fn errand_finder(&self) -> ErrandFinder {
        functions::errand
    }
}
