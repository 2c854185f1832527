//! Pairs a connection's reads and sends into requests and calls.

use rperf_common::histogram::{BUCKETS, bucket_of};
use rperf_common::scheduler::spans_grid;
use rperf_common::sockets::*;

use super::sock::Sock;
use super::tables::{CONNECTIONS, EXCHANGES, SOCKET_CPUS, tally};
use crate::atomic::Atomic;
use crate::{cpu, task, user_stack};

/// More data after a silence this long is a new message. What came before it needed no answer, or
/// was the start of an upload, and its wait is not the server's.
const SILENCE_NS: u64 = 1_000_000;
/// A send this long after the last is no part of the same reply.
const PUSH_AFTER_NS: u64 = 50_000_000;

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_on_read(slot: u32) -> u32 {
    let Some(connection) = CONNECTIONS.get(slot) else { return 0 };
    let (arrived, started) = (connection.arrived_at.get(), connection.started_at.get());
    let now = cpu::now();
    connection.arrived_at.set(0);
    let arrived_or_now = if arrived == 0 { now } else { arrived.min(now) };
    if connection.kind.get() & kind::CLIENT != 0 {
        if started != 0 {
            connection.read_at.set(now);
            rperf_finish_exchange(slot, arrived_or_now.max(started));
        }
    } else if started == 0 || arrived > connection.used_at.get() + SILENCE_NS {
        if started != 0 {
            count(connection, Event::Overlap);
        }
        connection.started_at.set(arrived_or_now);
        connection.read_at.set(now);
        connection.thread.set(task::current_ids().tid);
        connection.marks.set(connection.marks.get() & mark::UNACCEPTED);
    }
    connection.used_at.set(now);
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_on_send(slot: u32, sock: u64) -> u32 {
    let Some(connection) = CONNECTIONS.get(slot) else { return 0 };
    let (now, used, kind) = (cpu::now(), connection.used_at.get(), connection.kind.get());
    let (is_open, is_client) = (connection.started_at.get() != 0, kind & kind::CLIENT != 0);
    connection.used_at.set(now);
    // Spliced data is read unseen, and its arrival is not the next request's.
    let arrived = connection.arrived_at.get();
    if arrived != 0 && (kind == kind::TCP || kind == kind::UNIX) && Sock(sock).queued_packets() == 0
    {
        connection.arrived_at.replace_if(arrived, 0);
    }
    if is_open && !is_client {
        return rperf_finish_exchange(slot, now);
    }
    if is_client && (!is_open || now > used + SILENCE_NS) {
        if is_open {
            count(connection, Event::Overlap);
        }
        connection.started_at.set(now);
        connection.thread.set(task::current_ids().tid);
        connection.marks.set(0);
        if !is_open {
            return 0;
        }
    } else if !is_client && used != 0 && now > used + PUSH_AFTER_NS {
        count(connection, Event::Push);
        return 0;
    }
    let marks = connection.marks.get();
    if kind & kind::TCP != 0 && marks & mark::HELD == 0 && Sock(sock).is_held_by_nagle() {
        count(connection, Event::HeldByNagle);
        connection.marks.set(marks | mark::HELD);
        if marks & mark::SENT != 0 {
            send(connection, slot, now, mark::AMENDMENT | mark::HELD);
        }
    }
    0
}

/// A client that gives up may reset its connection, and its request has then taken until now. One
/// that resets it at once wanted no answer.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_on_reset(slot: u32) -> u32 {
    let Some(connection) = CONNECTIONS.get(slot) else { return 0 };
    let (now, started) = (cpu::now(), connection.started_at.get());
    if connection.kind.get() & kind::CLIENT != 0 || started == 0 || now < started + SILENCE_NS {
        return 0;
    }
    connection.marks.set(connection.marks.get() | mark::RESET);
    rperf_finish_exchange(slot, now)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_finish_exchange(slot: u32, end: u64) -> u32 {
    let Some(connection) = CONNECTIONS.get(slot) else { return 0 };
    let (Some(tally), Some(own)) = (tally(connection), SOCKET_CPUS.get(cpu::id())) else {
        return 0;
    };
    // Another thread may have ended it just now.
    let start = connection.started_at.get();
    if start == 0 {
        return 0;
    }
    let ns = end.saturating_sub(start);
    tally.histogram[core::hint::black_box(bucket_of(ns)).min(BUCKETS - 1)].add_local(1);
    tally.total_ns.add_local(ns);
    if ns > tally.max_ns.get() {
        tally.max_ns.set(ns);
    }
    let is_sent = ns >= own.slow_ns.get() || spans_grid(start, end, own.grid_shift.get());
    if is_sent {
        send(connection, slot, end, connection.marks.get());
    }
    connection.started_at.set(0);
    connection.marks.set(u32::from(is_sent) * mark::SENT);
    0
}

#[inline(always)]
fn count(connection: &Connection, event: Event) {
    tally(connection).inspect(|tally| _ = tally.events[event as usize].add(1));
}

#[inline(never)]
fn send(connection: &Connection, slot: u32, end: u64, marks: u32) {
    let Some(mut entry) = EXCHANGES.reserve::<ExchangeRecord>(0) else {
        SOCKET_CPUS.get(cpu::id()).inspect(|cpu| _ = cpu.ring_full.add(1));
        return;
    };
    let first = connection.thread.get();
    let last = if marks & mark::RESET != 0 { first } else { task::current_ids().tid };
    let (role, threads) = (connection.kind.get() & kind::CLIENT, (first, last));
    let (reader, sender) = if role == role::SERVER { threads } else { (threads.1, threads.0) };
    entry.write(ExchangeRecord {
        connection: connection.id(slot),
        start: connection.started_at.get(),
        end,
        read_at: connection.read_at.get(),
        reader,
        sender,
        endpoint: connection.endpoint.get(),
        role,
        marks,
        padding: 0,
    });
    entry.submit(user_stack::wakeup(&EXCHANGES, false));
}
