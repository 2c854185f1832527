//! The open file that a sleeping thread waits on. User space could ask `/proc`, but by then the
//! file may be closed, and the list of a busy server's sockets takes seconds to read.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use rperf_common::scheduler::CallDetails;

use super::maps::SCHEDULER_SETTINGS;
use crate::memory::{pointer, read};
use crate::opaque::is_zero;
use crate::setting;
use crate::user_stack::SavedRegisters;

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

/// The directory entry of a task's open file, or zero.
#[inline(always)]
pub fn dentry_at(task: u64, number: u32) -> u64 {
    pointer(file_at(task, number.into()), offset!(file_dentry))
}

/// `dentry` is that of the file with this number, or of one that had it a moment ago.
#[inline(never)]
pub fn describe(
    details: &mut CallDetails,
    task: u64,
    saved: SavedRegisters,
    number: u32,
    dentry: u64,
) {
    details.arguments = [saved.argument::<1>(), saved.argument::<2>()];
    let [restart, value]: [u64; 2] = read(task, offset!(task_restart));
    (details.restart, details.restart_value) = (restart, value as u32);
    details.task_flags = read(task, offset!(task_flags));
    details.inode = pointer(dentry, offset!(dentry_inode));
    details.mode = read::<u32>(details.inode, offset!(inode_mode)) & 0xffff;
    let name = pointer(dentry, offset!(dentry_name));
    let room = details.name.len() as u32;
    // SAFETY: the helper checks the address, and writes at most `room` bytes.
    unsafe { bpf_probe_read_kernel_str(details.name.as_mut_ptr().cast(), room, name as *const _) };
    details.serves = rperf_is_server_socket(task, number.into());
}

/// 1 for a socket that requests come in by, else 0. It is exported so that the verifier checks it
/// once, and not for each path that leads to it.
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
    // An accepted socket inherits its listener's address or backlog. A client may have an address
    // too, but shares it with nobody, and its peer has one as well.
    let address = pointer(sock, offset!(unix_address));
    let peers = pointer(pointer(sock, offset!(unix_peer)), offset!(unix_address));
    let is_client = is(read(address, offset!(address_users)), 1) & (is_zero(peers) ^ 1);
    let has_address = (is_zero(address) | is_client) ^ 1;
    let has_backlog = is(read(sock, offset!(sock_backlog)), 0) ^ 1;
    // A client gets a port too, with its first send.
    let bit = offset!(sock_bind_locks);
    let is_bound_datagram =
        is(state, TCP_CLOSE) & (is(read::<u32>(sock, bit / 8) >> (bit % 8) & 3, 0) ^ 1);
    let is_internet = is(family, AF_INET) | is(family, AF_INET6);
    (is(family, AF_UNIX) & has_address | is_internet & (has_backlog | is_bound_datagram)) as u32
}
