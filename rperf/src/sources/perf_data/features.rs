//! The sections in which perf describes the machine. A damaged one costs only its own facts.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::format::text;
use super::tracepoints::Tracepoints;
use crate::kernel::id_list::IdList;
use crate::kernel::record::{Fields, RawRecord, until_nul};
use crate::kernel::topology::is_line_size;
use crate::schema::Host;
use crate::text::paths::file_name;

pub const TRACING_DATA: u64 = 1;
const BUILD_IDS: u64 = 2;
const HOST_NAME: u64 = 3;
const KERNEL_RELEASE: u64 = 4;
const ARCHITECTURE: u64 = 6;
const CPU_COUNT: u64 = 7;
const CPU_ID: u64 = 9;
const COMMAND_LINE: u64 = 11;
const NODES: u64 = 14;
const CACHES: u64 = 20;
pub const FOLDER_FORMAT: u64 = 24;
pub const USED: [u64; 10] = [
    TRACING_DATA,
    BUILD_IDS,
    HOST_NAME,
    KERNEL_RELEASE,
    ARCHITECTURE,
    CPU_COUNT,
    CPU_ID,
    COMMAND_LINE,
    NODES,
    CACHES,
];

/// perf's name for the kernel's image.
pub const KERNEL: &str = "[kernel.kallsyms]";
const MOST_NODES: u32 = 1024;
const LONGEST_CPU_LIST: usize = 4096;

#[derive(Default)]
pub struct Features {
    pub host: Host,
    /// The vendor, family, model and stepping.
    pub cpu: Option<String>,
    /// Each NUMA node's id and CPUs.
    pub nodes: Vec<(u32, IdList)>,
    /// Of the first level of cache.
    pub line_size: Option<u32>,
    pub tracepoints: Tracepoints,
    /// The program that perf ran and recorded.
    pub(super) command: Option<String>,
    pub(super) build_ids: Vec<(PathBuf, Vec<u8>)>,
    pub(super) kernel_build_id: Option<Vec<u8>>,
}

fn string(fields: &mut Fields) -> Option<String> {
    let size = fields.u32()?;
    fields.bytes(size as usize).map(text)
}

impl Features {
    pub(super) fn add(&mut self, feature: u64, mut bytes: &[u8]) {
        let fields = &mut Fields::new(bytes);
        match feature {
            TRACING_DATA => self.tracepoints = Tracepoints::parse(bytes).unwrap_or_default(),
            BUILD_IDS => std::iter::from_fn(|| RawRecord::take(&mut bytes))
                .for_each(|record| _ = self.add_build_id(record)),
            HOST_NAME => self.host.name = string(fields),
            KERNEL_RELEASE => self.host.kernel = string(fields),
            ARCHITECTURE => self.host.arch = string(fields),
            CPU_COUNT => self.host.cpus = fields.u32().and_then(|_possible| fields.u32()),
            CPU_ID => self.cpu = string(fields),
            COMMAND_LINE => self.command = command(fields),
            NODES => self.nodes = nodes(fields).unwrap_or_default(),
            CACHES => self.line_size = line_size(fields),
            _ => {}
        }
    }

    pub(super) fn add_piped(&mut self, body: &[u8]) {
        let mut fields = Fields::new(body);
        if let Some(feature) = fields.u64() {
            self.add(feature, fields.rest());
        }
    }

    pub(super) fn add_build_id(&mut self, record: RawRecord) -> Option<()> {
        const STATES_SIZE: u16 = 1 << 15;
        let mut fields = Fields::new(record.body);
        let (_pid, id) = (fields.u32()?, fields.bytes(24)?);
        let size = if record.misc & STATES_SIZE != 0 { id[20].min(20) } else { 20 };
        let (path, id) = (until_nul(fields.rest()), id[..size.into()].to_vec());
        match path == KERNEL.as_bytes() {
            true => self.kernel_build_id = Some(id),
            false => self.build_ids.push((OsStr::from_bytes(path).into(), id)),
        }
        Some(())
    }
}

fn command(fields: &mut Fields) -> Option<String> {
    let count = fields.u32()?;
    let words = std::iter::from_fn(|| string(fields)).take(count as usize);
    recorded_program(&Vec::from_iter(words)).map(|program| file_name(program).into())
}

/// With a target of its own, as in `-a -- sleep 5`, perf runs the program only as a timer.
fn recorded_program(words: &[String]) -> Option<&String> {
    let names_a_target = |word: &String| match word.strip_prefix("--") {
        Some(long) => matches!(long.split('=').next(), Some("all-cpus" | "cpu" | "pid" | "tid")),
        None => word.starts_with('-') && word.contains(['a', 'C', 'p', 't']),
    };
    let end = words.iter().position(|word| word == "--")?;
    words.get(end + 1).filter(|_| !words[..end].iter().any(names_a_target))
}

fn nodes(fields: &mut Fields) -> Option<Vec<(u32, IdList)>> {
    let count = fields.u32()?.min(MOST_NODES);
    let node = |_| {
        let (node, _total, _free) = (fields.u32()?, fields.u64()?, fields.u64()?);
        Some((node, string(fields).filter(|list| list.len() < LONGEST_CPU_LIST)?.parse().ok()?))
    };
    (0..count).map(node).collect()
}

/// That of the first cache in the list, which is sorted by level.
fn line_size(fields: &mut Fields) -> Option<u32> {
    let (_version, _count, _level) = (fields.u32()?, fields.u32()?, fields.u32()?);
    fields.u32().filter(|size| is_line_size(*size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_only_times_a_recording_is_not_its_target() {
        let program = |line: &str| {
            recorded_program(&Vec::from_iter(line.split(' ').map(String::from))).cloned()
        };
        assert_eq!(program("perf lock record -g -o a.data -- xz -a").as_deref(), Some("xz"));
        for target in ["-a", "-ga", "-p 7", "--pid=7", "--all-cpus", "-C0"] {
            assert_eq!(program(&format!("perf lock record {target} -- sleep 5")), None);
        }
    }
}
