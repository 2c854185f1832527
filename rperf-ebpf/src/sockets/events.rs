//! The tracepoints. Each runs for every socket of the machine, so it gives up on others' early.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use rperf_common::cpu::state::RUNNING;
use rperf_common::sockets::*;

use super::exchanges;
use super::sock::{Sock, offset, rperf_listener_key, state};
use super::tables::*;
use crate::atomic::Atomic;
use crate::memory::read;
use crate::{cpu, scope};

const EAGAIN: i32 = 11;
const MSG_PEEK: u64 = 2;
const MSG_ERRQUEUE: u64 = 0x2000;

#[inline(always)]
fn is_measuring() -> bool {
    cpu::measuring().is_some_and(|cpu| cpu.state.get() == RUNNING)
}

#[inline(always)]
fn slot_of(sock: Sock, is_in_use: bool) -> u32 {
    if is_in_use {
        unmark_foreign(sock.0);
    }
    match rperf_find_connection(sock.0) {
        NO_SLOT => rperf_adopt_connection(sock.0, is_in_use.into()),
        slot => slot,
    }
}

#[raw_tracepoint]
pub fn rperf_data_ready(context: RawTracePointContext) -> i32 {
    let sock = Sock(context.arg(0));
    if is_foreign(sock.0) {
        return 0;
    }
    let Some(connection) = CONNECTIONS.get(slot_of(sock, false)) else { return 0 };
    let kind = connection.kind.get();
    if kind & kind::LISTENING != 0 {
        note_accept_queue(connection, sock);
        return 0;
    }
    let mut is_first = connection.arrived_at.get() == 0;
    if kind & kind::UNIX != 0 {
        // No lock is held here, so the data may have been read already.
        match sock.queued_packets() {
            0 => return 0,
            packets => is_first |= packets == 1,
        }
    }
    // An answer is there when the last of what is read at once has come.
    if is_first || kind & kind::CLIENT != 0 {
        connection.arrived_at.set(cpu::now());
    }
    0
}

/// A connection that finds the queue full is dropped unseen, and its client tries again later.
#[inline(always)]
fn note_accept_queue(listener: &Connection, sock: Sock) {
    let Some(tally) = tally(listener) else { return };
    let drops: u32 = read(sock.0, offset!(sock_drops));
    if listener.marks.get() & mark::FULL != 0 {
        let new = drops.saturating_sub(listener.thread.get());
        tally.events[Event::AcceptQueueDrop as usize].add(new);
    }
    let length = match listener.kind.get() & kind::UNIX {
        0 => read(sock.0, offset!(sock_backlog)),
        _ => sock.queued_packets(),
    };
    let is_full = length > read(sock.0, offset!(sock_most_backlog));
    tally.events[Event::AcceptQueueFilled as usize].add(is_full.into());
    listener.thread.set(drops);
    listener.marks.set(u32::from(is_full) * mark::FULL);
}

#[raw_tracepoint]
pub fn rperf_received(context: RawTracePointContext) -> i32 {
    let (sock, length) = (Sock(context.arg(0)), context.arg::<u64>(1) as i32);
    if length < 0 || context.arg::<u64>(2) & (MSG_PEEK | MSG_ERRQUEUE) != 0 {
        return 0;
    }
    if length > 0 && scope::has_current() && is_measuring() {
        exchanges::rperf_on_read(slot_of(sock, true));
    } else if let Some(connection) = CONNECTIONS.get(rperf_find_connection(sock.0)) {
        // A read into an empty buffer takes nothing.
        if length == 0 && sock.queued_packets() != 0 {
            return 0;
        }
        connection.arrived_at.set(0);
        if length > 0 {
            connection.started_at.set(0);
            connection.marks.set(mark::FOREIGN);
        }
    }
    0
}

#[raw_tracepoint]
pub fn rperf_sent(context: RawTracePointContext) -> i32 {
    // A send that fails because the client has left still ends its request.
    let (sock, length) = (Sock(context.arg(0)), context.arg::<u64>(1) as i32);
    if length != 0 && length != -EAGAIN && scope::has_current() && is_measuring() {
        exchanges::rperf_on_send(slot_of(sock, true), sock.0);
    }
    0
}

#[raw_tracepoint]
pub fn rperf_socket_state(context: RawTracePointContext) -> i32 {
    let sock = Sock(context.arg(0));
    let (old, new) = (context.arg::<u64>(1) as u32, context.arg::<u64>(2) as u32);
    // A local client that has closed answers a late reply with a reset, before that send returns.
    let was_open = old == state::ESTABLISHED || old == state::CLOSE_WAIT;
    if was_open && new == state::CLOSE && is_measuring() {
        exchanges::rperf_on_reset(rperf_find_connection(sock.0));
    }
    match new {
        state::SYN_SENT | state::SYN_RECV | state::CLOSE => _ = rperf_forget_connection(sock.0),
        state::LISTEN if scope::has_current() && sock.port(role::SERVER) != 0 => {
            let key = rperf_listener_key(sock.0, sock.family_and_state().0, role::SERVER);
            rperf_endpoint(key, role::SERVER, sock.0);
        }
        _ => {}
    }
    0
}
