//! The open file that a sleeping thread waits on. User space could ask `/proc`, but by then the
//! file may be closed, and the list of a busy server's sockets takes seconds to read.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use rperf_common::scheduler::CallDetails;

use super::maps::SCHEDULER_SETTINGS;
use crate::memory::{pointer, read, volatile};
use crate::opaque::is_zero;
use crate::setting;
use crate::user_stack::SavedRegisters;

/// A server opens its listening sockets early.
const FILES_SEARCHED: u64 = 96;

const FILE_TYPE: u32 = 0o170_000;
const SOCKET: u32 = 0o140_000;
const AF_UNIX: u32 = 1;
const AF_INET: u32 = 2;
const AF_INET6: u32 = 10;
const TCP_CLOSE: u32 = 7;

macro_rules! offset {
    ($field:ident) => {
        setting!(SCHEDULER_SETTINGS.layout.$field)
    };
}

/// The address of a task's open file, or zero.
#[inline(always)]
fn file_at(task: u64, number: u64) -> u64 {
    let table = pointer(pointer(task, offset!(task_files)), offset!(files_table));
    let is_within = number.wrapping_sub(read::<u32>(table, offset!(table_length)).into()) >> 63;
    let slot = pointer(table, offset!(table_files)).wrapping_add(8 * number);
    pointer(slot & is_within.wrapping_neg(), 0)
}

#[inline(never)]
pub fn describe(details: &mut CallDetails, task: u64, saved: SavedRegisters) {
    let number = u64::from(saved.argument::<0>() as u32);
    let file = file_at(task, number);
    details.arguments = [saved.argument::<1>(), saved.argument::<2>()];
    details.inode = pointer(file, offset!(file_inode));
    details.mode = read::<u32>(details.inode, offset!(inode_mode)) & 0xffff;
    let name = pointer(pointer(file, offset!(file_dentry)), offset!(dentry_name));
    let room = details.name.len() as u32;
    // SAFETY: the helper checks the address, and writes at most `room` bytes.
    unsafe { bpf_probe_read_kernel_str(details.name.as_mut_ptr().cast(), room, name as *const _) };
    details.serves = rperf_waits_for_requests(task, saved.system_call() as u32, number);
}

/// 1 or 0. It is exported, as is the next, so that the verifier checks it once and not for each
/// path that leads to it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_waits_for_requests(task: u64, call: u32, number: u64) -> u32 {
    let polling = volatile(&SCHEDULER_SETTINGS.polling_calls[call as usize / 64 % 8]);
    match call < 512 && polling >> (call % 64) & 1 != 0 {
        true => (0..FILES_SEARCHED).any(|number| rperf_is_server_socket(task, number) != 0).into(),
        false => rperf_is_server_socket(task, number),
    }
}

/// 1 for a socket that requests come in by, else 0.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_is_server_socket(task: u64, number: u64) -> u32 {
    let file = file_at(task, number);
    if read::<u32>(pointer(file, offset!(file_inode)), offset!(inode_mode)) & FILE_TYPE != SOCKET {
        return 0;
    }
    let sock = pointer(pointer(file, offset!(file_socket)), offset!(socket_sock));
    let word: u32 = read(sock, offset!(sock_family));
    let is = |value: u32, wanted: u32| is_zero((value ^ wanted).into());
    let (family, state) = (word & 0xffff, word >> 16 & 0xff);
    // An accepted socket inherits its listener's address or backlog; a client's has neither.
    let has_address = is_zero(pointer(sock, offset!(unix_address))) ^ 1;
    let has_backlog = is(read(sock, offset!(sock_backlog)), 0) ^ 1;
    let is_bound_datagram =
        is(state, TCP_CLOSE) & (is(read::<u32>(sock, offset!(sock_port)) & 0xffff, 0) ^ 1);
    let is_internet = is(family, AF_INET) | is(family, AF_INET6);
    (is(family, AF_UNIX) & has_address | is_internet & (has_backlog | is_bound_datagram)) as u32
}
