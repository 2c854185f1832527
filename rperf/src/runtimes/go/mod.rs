//! Go: frames from the runtime's own tables, and what its threads and goroutines wait for.
//!
//! A goroutine that waits for a lock blocks no thread. Its waits are read from its stack.

mod goroutine_waits;
mod goroutines;
mod image;
mod module;
mod pclntab;
pub mod probe_sites;
pub mod semaphores;
#[cfg(test)]
mod tests;
mod unwind;
pub mod waits;

use std::cell::OnceCell;

use rperf_common::user_stack::UserStack;

use self::goroutines::Goroutines;
use self::pclntab::{Call, Pclntab};
use self::probe_sites::SemaphoreProbes;
use self::unwind::Step;
use super::native::Native;
use super::native::frames::symbol_frame;
use super::native::library::dependencies::is_go_dependency;
use super::native::waits::Use;
use super::runtime::{Activity, FutexWait, Runtime};
use super::tasks::TaskReader;
use crate::cache::Cache;
use crate::probes::Probes;
use crate::process::binary::Binary;
use crate::process::{BinaryId, Code, LATEST, NamedFrame, Processes};
use crate::schema::Frame;
use crate::text::paths::file_name;

const MOST_REMEMBERED: usize = 65_536;
/// The packages that lie between a program and its wait.
const RUNTIME_PACKAGES: [&str; 5] = ["runtime.", "runtime/", "sync.", "sync/", "internal/"];

/// A binary's tables of functions and lines.
pub struct Tables(Pclntab);

impl Tables {
    /// `None` for a binary that is not Go's.
    pub fn read(binary: &Binary) -> Option<Self> {
        module::read_tables(binary.elf().filter(|elf| module::is_go(elf))?).map(Self)
    }

    /// The function at an offset in the file, then those that it is inlined into.
    pub fn frames(&self, binary: &Binary, offset: u64) -> Option<Vec<NamedFrame>> {
        let address = self.0.image.address_of(offset)?;
        let named = |Call { function, file, line, is_wrapper }| NamedFrame {
            // Once inlined, the closures of `sync.OnceFunc` are named after their caller.
            is_runtime: is_wrapper
                || RUNTIME_PACKAGES.iter().any(|it| function.starts_with(it))
                || file.as_ref().is_some_and(|it| it.ends_with("sync/oncefunc.go")),
            is_library: is_go_dependency(&function, file.as_deref()),
            frame: Frame {
                function: without_host(&function).into(),
                source: file.zip(line).map(|(file, line)| format!("{}:{line}", file_name(&file))),
                dso: Some(binary.name.to_string()),
            },
        };
        let calls = self.0.calls(&self.0.function_at(address)?, address);
        (!calls.is_empty()).then(|| calls.into_iter().map(named).collect())
    }
}

/// `tsdb.Open` for `github.com/prometheus/prometheus/tsdb.Open`, as Go code itself has it.
fn without_host(function: &str) -> &str {
    let path = function.split(['[', '(']).next().unwrap_or_default();
    let has_host = path.split_once('/').is_some_and(|(first, _)| first.contains('.'));
    let short = &function[path.rfind('/').map_or(0, |at| at + 1)..];
    let is_mistakable = RUNTIME_PACKAGES.iter().any(|package| short.starts_with(package));
    if has_host && !is_mistakable { short } else { function }
}

struct Go {
    pid: u32,
    binary: BinaryId,
    /// Read when they are first needed.
    tables: OnceCell<Option<Tables>>,
    /// By offset in the file.
    steps: Cache<u64, Option<Step>, MOST_REMEMBERED>,
}

pub fn detect(pid: u32, processes: &mut Processes, _: &mut Probes) -> Option<Box<dyn Runtime>> {
    let is_go = |id: &BinaryId| processes.binary(*id).elf().is_some_and(module::is_go);
    let binary = processes.binaries_of(pid, LATEST).find(is_go)?;
    Some(Box::new(Go { pid, binary, tables: OnceCell::new(), steps: Cache::default() }))
}

impl Go {
    fn tables(&self, processes: &Processes) -> Option<&Tables> {
        self.tables.get_or_init(|| Tables::read(processes.binary(self.binary))).as_ref()
    }

    fn own_offset(&self, code: Code) -> Option<u64> {
        match code {
            Code::File { binary, offset } if binary == self.binary => Some(offset),
            _ => None,
        }
    }

    /// `None` outside Go code.
    fn step(&mut self, code: Code, processes: &Processes) -> Option<Step> {
        let offset = self.own_offset(code)?;
        if let Some(known) = self.steps.get(&offset) {
            return *known;
        }
        let step = self.tables(processes).and_then(|Tables(tables)| {
            let address = tables.image.address_of(offset)?;
            let function = tables.function_at(address)?;
            Some(Step {
                frame_size: tables.frame_size(&function, address)?,
                is_outermost: function.is_outermost(),
                switches_stack: function.switches_stack(),
            })
        });
        self.steps.put(offset, step);
        step
    }
}

impl Runtime for Go {
    fn owns(&self, code: Code, processes: &Processes) -> bool {
        let function = |offset| {
            let Tables(tables) = self.tables(processes)?;
            tables.function_at(tables.image.address_of(offset)?)
        };
        self.own_offset(code).and_then(function).is_some()
    }

    fn unwind(&mut self, stack: &UserStack, processes: &mut Processes) -> Vec<Code> {
        let frames = unwind::by_frame_sizes(stack.registers, stack.bytes(), |address| {
            let code = processes.code_at(stack.pid, stack.time_ns, address);
            Some((code, self.step(code, processes)?))
        });
        // The thread runs C code.
        if frames.is_empty() { Native.unwind(stack, processes) } else { frames }
    }

    fn frames(&self, code: Code, processes: &Processes) -> Vec<NamedFrame> {
        let own = |offset| self.tables(processes)?.frames(processes.binary(self.binary), offset);
        self.own_offset(code).and_then(own).unwrap_or_else(|| vec![symbol_frame(processes, code)])
    }

    fn classify(&self, wait: &FutexWait) -> Use {
        waits::of_thread(wait.frames).unwrap_or_else(|| Native.classify(wait))
    }

    fn activity(&self, frames: &[NamedFrame]) -> Activity {
        waits::activity(frames)
    }

    fn tasks(&mut self, processes: &Processes) -> Option<Box<dyn TaskReader>> {
        let base = processes.address_in(self.pid, self.binary, 0)?;
        let tables = self.tables(processes).map(|Tables(tables)| tables);
        let lists = tables.map(probe_sites::goroutine_lists).unwrap_or_default();
        let text = tables.map(Pclntab::text).unwrap_or_default();
        Some(Box::new(Goroutines::new(
            file_name(&processes.binary(self.binary).name),
            lists.into_iter().map(|linked| linked.wrapping_add(base)).collect(),
            text.start.wrapping_add(base)..text.end.wrapping_add(base),
        )))
    }

    fn running_task(&self, stack: &UserStack) -> Option<u64> {
        Some(stack.registers.sp)
    }

    fn semaphore_probes(&self, processes: &Processes) -> Option<Result<SemaphoreProbes, String>> {
        let binary = processes.binary(self.binary);
        let find = || {
            let sites = probe_sites::find(&self.tables(processes)?.0)?;
            let table = sites.table.and_then(|it| processes.address_in(self.pid, self.binary, it));
            Some(SemaphoreProbes { file: binary.elf()?.file.clone(), sites, table })
        };
        Some(find().ok_or_else(|| binary.name.to_string()))
    }

    fn blind_spots(&self) -> Vec<String> {
        let unread = "a Go program has no function names, since its tables are damaged or older than Go 1.18";
        matches!(self.tables.get(), Some(None)).then(|| unread.into()).into_iter().collect()
    }
}
