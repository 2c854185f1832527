//! Finds the interpreter among a process's binaries, and describes it to the probes.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use rperf_common::user_stack::UserStack;

use super::asyncio::Search;
use super::layout::{self, Layout};
use super::objects::{Heap, Types};
use super::stacks::Stacks;
use super::{Python, interpreters};
use crate::kernel::memory;
use crate::probes::Probes;
use crate::process::binary::Binary;
use crate::process::{BinaryId, Code, LATEST, Processes};
use crate::runtimes::native::Native;
use crate::runtimes::native::waits::Use;
use crate::runtimes::runtime::{FutexWait, Runtime};
use crate::text::paths::file_name;

pub fn detect(
    pid: u32,
    processes: &mut Processes,
    probes: &mut Probes,
) -> Option<Box<dyn Runtime>> {
    let id = processes.binaries_of(pid, LATEST).find(|id| is_interpreter(processes.binary(*id)))?;
    let binary = processes.binary(id);
    let unread = |why: &str| -> Option<Box<dyn Runtime>> {
        Some(Box::new(Unread(format!(
            "the Python frames and threading locks of {} are not seen, since {why}; py-spy shows its stacks",
            file_name(&binary.name)
        ))))
    };
    let Some(layout) = layout_of(binary) else { return unread("it is not CPython 3.11 to 3.15") };
    let Some(heap) = open_heap(pid, id, layout, processes) else {
        // One that has ended already is no blind spot.
        fs::read_link(format!("/proc/{pid}/exe")).ok()?;
        return unread("its memory cannot be read without CAP_SYS_PTRACE");
    };
    let description = bytemuck::bytes_of(&heap.layout.interpreter).as_array()?;
    if interpreters(probes)?.insert(pid, description, 0).is_err() {
        return unread("too many interpreters run at once");
    }
    let stacks = Stacks::new(pid, heap, id, binary.name.clone());
    let space = processes.space_of(pid, LATEST);
    let is_on_musl = (processes.binaries_of(pid, LATEST))
        .any(|id| file_name(&processes.binary(id).name).starts_with("ld-musl-"));
    Some(Box::new(Python {
        pid,
        space,
        stacks,
        is_described: true,
        asyncio: Search::default(),
        is_on_musl,
    }))
}

/// A program may embed it under any name. Versions before 3.10 have no such section.
fn is_interpreter(binary: &Binary) -> bool {
    (file_name(&binary.name).contains("python") && !binary.name.contains(".cpython-")
        || binary.elf().is_some_and(|elf| elf.section(".PyRuntime").is_some()))
        && binary.symbols().variable_named("PyCode_Type").is_some()
}

fn layout_of(binary: &Binary) -> Option<Layout> {
    layout::of(binary.initial_value("Py_Version")?, &binary.initial_value("_PyRuntime")?)
}

fn open_heap(pid: u32, id: BinaryId, mut layout: Layout, processes: &Processes) -> Option<Heap> {
    let address =
        |name| processes.address_in(pid, id, processes.binary(id).symbols().variable_named(name)?);
    let namespace = fs::metadata(format!("/proc/{pid}/ns/pid")).ok()?;
    layout.interpreter.runtime = address("_PyRuntime")?;
    layout.interpreter.pid_namespace = [namespace.dev(), namespace.ino()];
    // A program that embeds the library may have a copy of a type, which then is the one in use.
    let program = processes.binaries_of(pid, LATEST).next()?;
    let type_named =
        |name| processes.variable_address(pid, program, name).or_else(|| address(name));
    let types = Types {
        code: type_named("PyCode_Type")?,
        text: type_named("PyUnicode_Type")?,
        set: type_named("PySet_Type")?,
        coroutine: type_named("PyCoro_Type")?,
        generator: type_named("PyGen_Type")?,
        async_generator: type_named("PyAsyncGen_Type")?,
    };
    let memory = memory::guarded(pid, move || File::open(format!("/proc/{pid}/mem")).ok())?;
    Some(Heap { memory, layout, types })
}

/// An interpreter that is watched as a native program, and the reason.
struct Unread(String);

impl Runtime for Unread {
    fn unwind(&mut self, stack: &UserStack, processes: &mut Processes) -> Vec<Code> {
        Native.unwind(stack, processes)
    }

    fn classify(&self, wait: &FutexWait) -> Use {
        Native.classify(wait)
    }

    fn blind_spots(&self) -> Vec<String> {
        vec![self.0.clone()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::symbols::tests::{Workshop, hostile};

    #[test]
    fn the_version_comes_from_the_file_and_damage_causes_no_panic() {
        let source = "const long Py_Version = 0x030c01f0; long _PyRuntime[104] = {1};";
        let workshop =
            Workshop::new(&format!("echo '{source}' | cc -shared -fPIC -xc - -o python"));
        let layout = || layout_of(&hostile::binary(&workshop.path("python")));
        assert_eq!(layout().unwrap().interpreter.thread_id, 144);
        hostile::fuzz(&workshop, "python", &[".dynsym", ".symtab", ".rodata"], 300, || {
            assert!(layout().is_none_or(|it| [144, 160].contains(&it.interpreter.thread_id)));
        });
    }
}
