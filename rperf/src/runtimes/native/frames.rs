//! Native frames, as far as they can be named without debug info.

use super::library::{is_runtime_function, is_runtime_library};
use crate::output::text::file_name;
use crate::process::binary::Binary;
use crate::process::demangle::demangle;
use crate::process::{Code, NamedFrame, Processes};
use crate::report::Frame;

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
    let function = function.unwrap_or_else(|| format!("{}+{offset:#x}", file_name(&binary.name)));
    let is_runtime = is_runtime_library(&binary.name) || is_runtime_function(&function, file);
    let source = file.zip(line).map(|(file, line)| format!("{}:{line}", file_name(file)));
    NamedFrame { frame: Frame { function, source, dso: Some(binary.name.to_string()) }, is_runtime }
}

pub fn bare_frame(function: String, dso: Option<&str>) -> NamedFrame {
    let frame = Frame { function, source: None, dso: dso.map(String::from) };
    NamedFrame { frame, is_runtime: false }
}
