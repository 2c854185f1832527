//! Native frames, as far as they can be named without debug info.

use super::library::dependencies::is_native_dependency;
use super::library::{is_runtime_function, is_runtime_library};
use super::wrappers::is_wrapper_at;
use crate::process::binary::Binary;
use crate::process::demangle::demangle;
use crate::process::{Code, NamedFrame, Processes};
use crate::schema::Frame;
use crate::text::paths::file_name;

/// The function at `code` by the symbol table alone, which is quick enough while capturing.
pub fn symbol_frame(processes: &Processes, code: Code) -> NamedFrame {
    match code {
        Code::File { binary, offset } => symbol_frame_in(processes.binary(binary), offset),
        Code::Named(id) => processes.named_frame(id).clone(),
        Code::Kernel(address) | Code::Unknown { address, .. } => {
            bare_frame(format!("{address:#x}"), None)
        }
    }
}

pub fn symbol_frame_in(binary: &Binary, offset: u64) -> NamedFrame {
    let address = binary.elf().and_then(|elf| elf.code_address(offset));
    let symbol = address.and_then(|address| binary.symbols().function_at(address));
    native_frame(binary, offset, symbol.map(|symbol| demangle(symbol.name)), None, None)
}

pub fn native_frame(
    binary: &Binary,
    offset: u64,
    function: Option<String>,
    file: Option<&str>,
    line: Option<u32>,
) -> NamedFrame {
    let function = function.unwrap_or_else(|| by_offset(binary, offset));
    let is_runtime = is_runtime_library(&binary.name)
        || is_runtime_function(&function, file)
        || is_wrapper_at(binary, offset);
    let is_library = is_native_dependency(&binary.name, &function, file);
    // With line tables alone, all of Rust's closures and async code have these names.
    let function = match (function.split_once('#'), file.map(file_name)) {
        (Some(("{async_fn", _)), Some(file)) => format!("{{async fn in {file}}}"),
        (Some(("{async_block", _)), Some(file)) => format!("{{async block in {file}}}"),
        (Some(("{closure", _)), Some(file)) => format!("{{closure in {file}}}"),
        _ => function,
    };
    let source = file.zip(line).map(|(file, line)| format!("{}:{line}", file_name(file)));
    let frame = Frame { function, source, dso: Some(binary.name.to_string()) };
    NamedFrame { frame, is_runtime, is_library }
}

fn by_offset(binary: &Binary, offset: u64) -> String {
    format!("{}+{offset:#x}", file_name(&binary.name))
}

/// One name for all of a function without a symbol: the offset at which `.eh_frame` has it start.
pub fn by_function_start(binary: &Binary, offset: u64) -> Option<String> {
    let address = binary.elf()?.code_address(offset)?;
    let into = address - binary.function_bounds(address)?.start;
    Some(by_offset(binary, offset.checked_sub(into)?))
}

pub fn bare_frame(function: String, dso: Option<&str>) -> NamedFrame {
    let frame = Frame { function, source: None, dso: dso.map(String::from) };
    NamedFrame { frame, is_runtime: false, is_library: false }
}

/// Adds the library function that the program called, where it left no frame with its name: it was
/// stripped, or ended in a jump. The name is that of the program's import.
pub fn add_library_calls(frames: &mut Vec<Code>, processes: &mut Processes) {
    let binary_of = |code: &Code| match code {
        Code::File { binary, .. } => Some(*binary),
        _ => None,
    };
    let is_library = |code: &&Code| {
        binary_of(code).is_some_and(|id| is_runtime_library(&processes.binary(id).name))
    };
    let in_libraries = frames.iter().take_while(is_library).count().min(frames.len().max(1) - 1);
    for at in (1..=in_libraries).rev() {
        let (callee, caller) = (frames[at - 1], frames[at]);
        if binary_of(&callee) != binary_of(&caller) {
            frames.splice(at..at, hidden_call(callee, caller, processes));
        }
    }
}

fn hidden_call(callee: Code, caller: Code, processes: &mut Processes) -> Option<Code> {
    if let Some(known) = processes.hidden_calls.get(&(callee, caller)) {
        return *known;
    }
    let call = processes.library_call(caller).and_then(|function| {
        let inner = symbol_frame(processes, callee);
        if inner.frame.function.ends_with(function.trim_start_matches('_')) {
            return None;
        }
        processes.intern_frame(NamedFrame { frame: Frame { function, ..inner.frame }, ..inner })
    });
    processes.hidden_calls.put((callee, caller), call);
    call
}
