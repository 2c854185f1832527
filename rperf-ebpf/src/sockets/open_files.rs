//! An iterator over all open files. It finds the listeners, those of the target and those that it
//! may call, and marks the target's connections that still exist.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_seq_write;
use rperf_common::sockets::*;

use super::sock::{Sock, offset, state};
use super::tables::*;
use crate::memory::{pointer, read};
use crate::{cpu, scope, task};

const FILE_TYPE: u32 = 0o170_000;
const SOCKET: u32 = 0o140_000;

#[repr(C)]
pub struct FileContext {
    /// Starts with the file to write to.
    meta: *const *mut c_void,
    task: *mut c_void,
    descriptor: u64,
    file: *mut c_void,
}

/// The verifier allows no arithmetic on a pointer, so this reads it again as a number.
#[inline(always)]
fn number(address: *mut c_void) -> u64 {
    read(core::ptr::from_ref(&core::hint::black_box(address)) as u64, 0)
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task_file")]
pub fn rperf_open_sockets(context: &FileContext) -> i32 {
    let (task, file) = (number(context.task), number(context.file));
    if read::<u32>(pointer(file, offset!(file_inode)), offset!(inode_mode)) & FILE_TYPE != SOCKET {
        return 0;
    }
    let sock = Sock(pointer(pointer(file, offset!(file_socket)), offset!(socket_sock)));
    let ((family, state), ids) = (sock.family_and_state(), task::ids_of(task));
    let is_target = ids.tid != 0 && scope::has_listed(ids);
    if state == state::ESTABLISHED && is_target {
        rperf_list_connection(sock.0);
        return 0;
    }
    if state != state::LISTEN {
        // Its client may have given up, and a thread's files are listed under its process. The
        // request that was read is still open.
        if let Some(connection) = CONNECTIONS.get(rperf_find_connection(sock.0)) {
            connection.listed.set(connection.listed.get().max(listed::EMPTY));
        }
        return 0;
    }
    if sock.transport(family).is_none() {
        return 0;
    }
    let key = report_listener(context, sock, ids.pid, is_target);
    if is_target {
        rperf_endpoint(key, role::SERVER, sock.0);
    }
    0
}

/// Returns its key. The record has a frame of its own, since all nested calls share 512 bytes of stack.
#[inline(never)]
fn report_listener(context: &FileContext, sock: Sock, pid: u32, is_target: bool) -> u64 {
    // SAFETY: it is plain integers.
    let mut record: ListenerRecord = unsafe { core::mem::zeroed() };
    sock.describe(&mut record.address, role::SERVER);
    (record.pid, record.comm) = (pid, read(number(context.task), offset!(task_comm)));
    record.is_target = is_target.into();
    let (bytes, length) = (core::ptr::from_ref(&record).cast(), size_of_val(&record) as u32);
    // SAFETY: the kernel gave `meta`, and the helper reads exactly `record`.
    unsafe { bpf_seq_write((*context.meta).cast(), bytes, length) };
    record.address.listener_key
}

/// Also notes a request that has been waiting since before the probes were attached.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_list_connection(sock: u64) -> u32 {
    let mut slot = rperf_find_connection(sock);
    if slot == NO_SLOT && Sock(sock).queued_packets() != 0 {
        slot = rperf_adopt_connection(sock, 1);
        if let Some(connection) = CONNECTIONS.get(slot) {
            connection.arrived_at.set(cpu::now());
            // It may have been read meanwhile.
            if Sock(sock).queued_packets() == 0 {
                connection.arrived_at.set(0);
            }
        }
    }
    let Some(connection) = CONNECTIONS.get(slot) else { return 0 };
    connection.listed.set(if Sock(sock).queued_packets() == 0 {
        listed::EMPTY
    } else {
        listed::UNREAD
    });
    0
}
