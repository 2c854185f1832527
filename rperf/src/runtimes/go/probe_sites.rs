//! Where the uprobes go: on the runtime's calls that queue a goroutine on a semaphore, and that
//! wake one. Both run only under contention.
//!
//! A call instruction has its arguments in registers that Go's ABI fixes, and the kernel emulates
//! it. Most other instructions are single-stepped, at ten times the cost.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::pclntab::{Function, Pclntab};
use crate::process::files::RegularFile;

const ACQUIRE: &str = "runtime.semacquire1";
const RELEASE: &str = "runtime.semrelease1";
const QUEUE: &str = "runtime.(*semaRoot).queue";
const READY: &str = "runtime.readyWithTime";
/// Where the package `sync` enters the runtime, and what each must call.
const ENTRIES: [(&str, &str); 5] = [
    ("sync.runtime_Semacquire", ACQUIRE),
    ("sync.runtime_SemacquireMutex", ACQUIRE),
    ("sync.runtime_SemacquireRWMutex", ACQUIRE),
    ("sync.runtime_SemacquireRWMutexR", ACQUIRE),
    ("sync.runtime_Semrelease", RELEASE),
];
const LARGEST_FUNCTION: u64 = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub struct ProbeSites {
    /// Offsets in the file.
    pub queue: u64,
    pub ready: u64,
    /// The address at link time of `runtime.semtable`.
    pub table: Option<u64>,
}

/// The sites in one process.
pub struct SemaphoreProbes {
    /// The very file in which they were found, whatever its path leads to by now.
    pub file: Arc<RegularFile>,
    pub sites: ProbeSites,
    /// The address of `runtime.semtable`.
    pub table: Option<u64>,
}

/// Addresses at link time, of which one is that of `runtime.allgs`.
pub(super) fn goroutine_lists(tables: &Pclntab) -> Vec<u64> {
    let users = ["runtime.allgadd", "runtime.forEachG"];
    let functions = tables.runtime_functions().filter(|(name, _)| users.contains(&name.as_str()));
    let variables = |(_, function): (String, Function)| {
        let (code, start) = read_code(tables, function.addresses)?;
        Some(addresses_loaded(&code, start))
    };
    functions.take(users.len()).filter_map(variables).flatten().collect()
}

fn read_code(tables: &Pclntab, Range { start, end }: Range<u64>) -> Option<(Vec<u8>, u64)> {
    let size = end.checked_sub(start).filter(|size| *size <= LARGEST_FUNCTION)?;
    Some((tables.image.read(start, size)?, start))
}

pub(super) fn find(tables: &Pclntab) -> Option<ProbeSites> {
    let wanted = [ACQUIRE, RELEASE, QUEUE, READY];
    let (mut functions, mut entries) = (FxHashMap::<String, Function>::default(), Vec::new());
    for (name, function) in tables.runtime_functions() {
        let entry = ENTRIES.iter().find(|(it, _)| *it == name.trim_start_matches("internal/"));
        entries.extend(entry.map(|(_, callee)| (function.addresses.clone(), *callee)));
        if wanted.contains(&name.as_str()) {
            functions.entry(name).or_insert(function);
        }
        if functions.len() == wanted.len() {
            break;
        }
    }
    let code_of = |name: &str| read_code(tables, functions.get(name)?.addresses.clone());
    // Profile-guided optimisation may inline what is probed, and leave a copy that never runs.
    for (addresses, callee) in entries {
        let (code, start) = read_code(tables, addresses)?;
        calls_to(&code, start, functions.get(callee)?.addresses.start).first()?;
    }
    let only_call = |caller: &str, callee: &str| {
        let (code, start) = code_of(caller)?;
        match calls_to(&code, start, functions.get(callee)?.addresses.start)[..] {
            [call] => tables.image.file_offset(call),
            _ => None,
        }
    };
    let (code, start) = code_of(RELEASE)?;
    // Of the zeroed variables whose addresses the function takes, only the table has pointers, and
    // the linker puts such variables first.
    let table = addresses_taken(&code, start)
        .into_iter()
        .filter(|at| tables.image.file_offset(*at).is_none())
        .min();
    Some(ProbeSites { queue: only_call(ACQUIRE, QUEUE)?, ready: only_call(RELEASE, READY)?, table })
}

/// Decodes from the function's start, since a probe inside an instruction would corrupt it.
#[cfg(target_arch = "x86_64")]
fn instructions(code: &[u8], start: u64) -> impl Iterator<Item = iced_x86::Instruction> {
    let decoder = iced_x86::Decoder::with_ip(64, code, start, iced_x86::DecoderOptions::NONE);
    decoder.into_iter().take_while(|instruction| !instruction.is_invalid())
}

#[cfg(target_arch = "x86_64")]
fn calls_to(code: &[u8], start: u64, callee: u64) -> Vec<u64> {
    let calls = instructions(code, start)
        .filter(|it| it.is_call_near() && it.near_branch_target() == callee);
    calls.map(|call| call.ip()).collect()
}

#[cfg(target_arch = "x86_64")]
fn addresses_taken(code: &[u8], start: u64) -> Vec<u64> {
    instructions(code, start)
        .filter(|it| it.mnemonic() == iced_x86::Mnemonic::Lea && it.is_ip_rel_memory_operand())
        .map(|load| load.ip_rel_memory_address())
        .collect()
}

#[cfg(target_arch = "x86_64")]
fn addresses_loaded(code: &[u8], start: u64) -> Vec<u64> {
    instructions(code, start)
        .filter(|it| it.code() == iced_x86::Code::Mov_r64_rm64 && it.is_ip_rel_memory_operand())
        .map(|load| load.ip_rel_memory_address())
        .collect()
}

/// Each with its address.
#[cfg(target_arch = "aarch64")]
fn instructions(code: &[u8], start: u64) -> impl Iterator<Item = (u32, u64)> {
    let addresses = (0..).map(move |number: u64| start.wrapping_add(4 * number));
    code.chunks_exact(4).map(bytemuck::pod_read_unaligned).zip(addresses)
}

#[cfg(target_arch = "aarch64")]
fn calls_to(code: &[u8], start: u64, callee: u64) -> Vec<u64> {
    const BRANCH_WITH_LINK: u32 = 0b100101;
    let call = |(word, address): (u32, u64)| {
        let target = address.wrapping_add_signed(((word << 6) as i32 >> 4).into());
        (word >> 26 == BRANCH_WITH_LINK && target == callee).then_some(address)
    };
    instructions(code, start).filter_map(call).collect()
}

/// By an `adrp`, and an instruction with this opcode whose offset counts in `unit` bytes.
#[cfg(target_arch = "aarch64")]
fn addresses_used(code: &[u8], start: u64, opcode: u32, unit: u64) -> Vec<u64> {
    let pair = |((page, address), (user, _)): ((u32, u64), (u32, u64))| {
        let pages = i64::from((page << 8) as i32 >> 13) << 2 | i64::from(page >> 29 & 3);
        let used = (address & !0xfff).wrapping_add_signed(pages << 12);
        let used = used.wrapping_add(unit * u64::from(user >> 10 & 0xfff));
        (page & 0x9f00_0000 == 0x9000_0000 && user & 0xffc0_0000 == opcode).then_some(used)
    };
    instructions(code, start).zip(instructions(code, start).skip(1)).filter_map(pair).collect()
}

#[cfg(target_arch = "aarch64")]
fn addresses_taken(code: &[u8], start: u64) -> Vec<u64> {
    const ADD: u32 = 0x9100_0000;
    addresses_used(code, start, ADD, 1)
}

/// Two words may be loaded at once, from an address that is taken first.
#[cfg(target_arch = "aarch64")]
fn addresses_loaded(code: &[u8], start: u64) -> Vec<u64> {
    const LOAD: u32 = 0xf940_0000;
    [addresses_used(code, start, LOAD, 8), addresses_taken(code, start)].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(256))]

        #[test]
        fn a_call_is_found_at_its_start_whatever_follows(
            rest in any::<Vec<u8>>(),
            start in 0..(1u64 << 48),
        ) {
            // It leads 64 bytes on.
            let call: &[u8] =
                if cfg!(target_arch = "x86_64") { &[0xe8, 59, 0, 0, 0] } else { &[16, 0, 0, 0x94] };
            let code = [call, &rest[..]].concat();
            let calls = calls_to(&code, start, start + 64);
            prop_assert_eq!(calls.first(), Some(&start));
            prop_assert!(calls.iter().all(|at| at - start < code.len() as u64));
            prop_assert!(addresses_taken(&code, start).len() <= rest.len());
        }
    }
}
