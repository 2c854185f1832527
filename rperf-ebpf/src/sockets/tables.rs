//! The tables of connections and of endpoints, and each CPU's totals.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, RingBuf};
use rperf_common::key::{home_slot, key_of};
use rperf_common::scheduler::{BUCKET_SLOTS, Bucket};
use rperf_common::shared::Shared;
use rperf_common::sockets::*;

use super::sock::{Sock, offset, peer_key, rperf_listener_key, state};
use crate::atomic::Atomic;
use crate::cpu;
use crate::memory::{pointer, read};
use crate::opaque::is_zero;

#[map]
static CONNECTION_KEYS: Array<Bucket> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static CONNECTIONS: Array<Connection> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static FOREIGN_SOCKETS: Array<Shared<u64>> = Array::with_max_entries(1, 0);
#[map]
static ENDPOINT_KEYS: Array<Bucket> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static SOCKET_ENDPOINTS: Array<Endpoint> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static SOCKET_TALLIES: Array<Tally> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static SOCKET_CPUS: Array<SocketCpu> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static EXCHANGES: RingBuf = RingBuf::with_byte_size(4096, 0);

/// An index that no table has.
pub const NO_SLOT: u32 = u32::MAX;
const SLOTS: u32 = BUCKET_SLOTS as u32;

#[inline(always)]
fn search(keys: &Array<Bucket>, bucket: u32, key: u64) -> u32 {
    let Some(keys) = keys.get(bucket) else { return NO_SLOT };
    // Two CPUs may have entered one key at once, so the first of them counts.
    let first = |found: u64, (index, own): (usize, u64)| {
        let is_it = is_zero(own ^ key).wrapping_neg();
        found & !is_it | (u64::from(bucket * SLOTS) + index as u64) & is_it
    };
    keys.0.iter().map(|own| own.get()).enumerate().rev().fold(NO_SLOT.into(), first) as u32
}

#[inline(always)]
fn bucket_of(sock: u64) -> u32 {
    home_slot(key_of(sock, 0), CONNECTION_BUCKETS)
}

/// Where an internet socket is remembered that is not the target's. Finding that out again takes
/// several reads of the kernel's memory, for each packet of each other process.
#[inline(always)]
fn foreign_mark(sock: u64) -> Option<&'static Shared<u64>> {
    FOREIGN_SOCKETS.get(home_slot(key_of(sock, 0), FOREIGN_SLOTS))
}

#[inline(always)]
pub fn is_foreign(sock: u64) -> bool {
    foreign_mark(sock).is_some_and(|mark| mark.get() == sock)
}

#[inline(always)]
pub fn unmark_foreign(sock: u64) {
    foreign_mark(sock).filter(|mark| mark.get() == sock).inspect(|mark| mark.set(0));
}

/// The slot of the socket at this address. Like the other exported functions, the verifier checks
/// it once and not for each path that leads to it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_find_connection(sock: u64) -> u32 {
    let slot = search(&CONNECTION_KEYS, bucket_of(sock), sock);
    // No tracepoint tells when a unix socket is freed and its memory is used again.
    if let Some(connection) = CONNECTIONS.get(slot).filter(|it| it.kind.get() & kind::UNIX != 0) {
        let (known, inode) = (connection.inode.get(), Sock(sock).inode());
        // One that was last seen in the accept queue is known only by its listener.
        let has_other_listener = || {
            let key = rperf_listener_key(sock, AF_UNIX, role::SERVER);
            rperf_endpoint(key, role::SERVER, 0) != connection.endpoint.get()
        };
        if known != inode && (known != 0 || has_other_listener()) {
            rperf_forget_connection(sock);
            return NO_SLOT;
        }
        connection.inode.set(inode);
    }
    slot
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_forget_connection(sock: u64) -> u32 {
    unmark_foreign(sock);
    let Some(bucket) = CONNECTION_KEYS.get(bucket_of(sock)) else { return 0 };
    for key in bucket.0.iter().filter(|key| key.get() == sock) {
        key.replace_if(sock, 0);
    }
    0
}

/// Takes a free slot, or else that of the connection which has the least to lose.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_claim_connection(sock: u64) -> u32 {
    let bucket = bucket_of(sock);
    let Some(keys) = CONNECTION_KEYS.get(bucket) else { return NO_SLOT };
    for (key, slot) in keys.0.iter().zip(bucket * SLOTS..) {
        // Another CPU may have entered this socket since the search.
        let own = key.get();
        if own == sock || own == 0 && [0, sock].contains(&key.replace_if(0, sock)) {
            return slot;
        }
    }
    // The time of its last event, above the slot's number; and above that, whether it is busy.
    let mut least = u64::MAX;
    for index in 0..SLOTS {
        let Some(it) = CONNECTIONS.get(bucket * SLOTS + index) else { return NO_SLOT };
        let is_busy = is_zero(it.started_at.get() | it.arrived_at.get()) ^ 1;
        let last = it.used_at.get().max(it.arrived_at.get());
        least = least.min(is_busy << 63 | last & !7 | u64::from(index));
    }
    SOCKET_CPUS.get(cpu::id()).inspect(|cpu| _ = cpu.table_full.add(least >> 63));
    keys.0[least as usize % BUCKET_SLOTS].set(sock);
    bucket * SLOTS + least as u32 % SLOTS
}

/// The endpoint with this key. If there is none, and `sock` is not zero, it is made from that.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_endpoint(key: u64, role: u32, sock: u64) -> u32 {
    let bucket = (role & 1) * ENDPOINT_BUCKETS + home_slot(key, ENDPOINT_BUCKETS);
    if key == 0 {
        return NO_ENDPOINT;
    }
    let found = search(&ENDPOINT_KEYS, bucket, key);
    let Some(keys) = ENDPOINT_KEYS.get(bucket).filter(|_| found == NO_SLOT && sock != 0) else {
        return found;
    };
    for (own, slot) in keys.0.iter().zip(bucket * SLOTS..) {
        if own.get() == 0 && [0, key].contains(&own.replace_if(0, key)) {
            return rperf_describe_endpoint(slot, role, sock);
        }
    }
    NO_ENDPOINT
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_describe_endpoint(slot: u32, role: u32, sock: u64) -> u32 {
    if let Some(endpoint) = SOCKET_ENDPOINTS.get(slot) {
        // SAFETY: the slot is live, and whoever else writes to it now writes the same.
        Sock(sock).describe(unsafe { &mut *endpoint.address.as_ptr() }, role);
    }
    slot
}

/// The index of an endpoint's tally, among those of one CPU.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_tally_of(endpoint: u32, role: u32) -> u32 {
    let role = role & 1;
    let (Some(endpoint), Some(shared)) = (SOCKET_ENDPOINTS.get(endpoint), SOCKET_CPUS.get(0))
    else {
        return role * TALLIES + TALLIES - 1;
    };
    if endpoint.tally.get() == 0 {
        endpoint.tally.replace_if(0, shared.tallies_taken[role as usize].add(1) + 1);
    }
    role * TALLIES + (endpoint.tally.get() as u32).wrapping_sub(1).min(TALLIES - 1)
}

#[inline(always)]
pub fn tally(connection: &Connection) -> Option<&'static Tally> {
    SOCKET_TALLIES.get(cpu::id() * 2 * TALLIES + connection.tally.get())
}

/// Whether the socket came from a listener that is not in the table.
#[inline(always)]
fn looks_accepted(sock: Sock, family: u32) -> bool {
    match family {
        AF_UNIX => sock.unix_address() != 0 && sock.unix_peer().unix_address() == 0,
        // It inherits the length of its listener's queue.
        _ => read::<u32>(sock.0, offset!(sock_most_backlog)) != 0,
    }
}

/// Gives a slot to a socket that has none, if it is the target's. `is_in_use` says that the target
/// reads or writes it. Otherwise it counts as the target's if its listener does.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_adopt_connection(address: u64, is_in_use: u32) -> u32 {
    let sock = Sock(address);
    let (family, state) = sock.family_and_state();
    let key = rperf_listener_key(address, family, role::SERVER);
    let mut endpoint = rperf_endpoint(key, role::SERVER, 0);
    if state == state::CLOSE {
        return NO_SLOT;
    }
    if endpoint == NO_ENDPOINT && is_in_use == 0 {
        // Only for TCP does a tracepoint tell when the address is another socket's.
        if state == state::ESTABLISHED && sock.transport(family) == Some(kind::TCP) {
            foreign_mark(address).inspect(|mark| mark.set(address));
        }
        return NO_SLOT;
    }
    let Some(mut kind) = sock.transport(family) else { return NO_SLOT };
    if endpoint == NO_ENDPOINT && looks_accepted(sock, family) {
        endpoint = rperf_endpoint(key, role::SERVER, address);
    } else if endpoint == NO_ENDPOINT {
        let key = peer_key(sock, family);
        // The two ends of a `socketpair` have no names, and neither serves the other.
        if key == 0 {
            return NO_SLOT;
        }
        (endpoint, kind) = (rperf_endpoint(key, role::CLIENT, address), kind | kind::CLIENT);
    }
    if state == state::LISTEN {
        kind |= kind::LISTENING;
    } else if is_in_use == 0
        && kind == kind::TCP
        && pointer(address, offset!(sock_upper_layer)) != 0
    {
        // An MPTCP subflow, whose data is read from another socket.
        return NO_SLOT;
    }
    rperf_open_connection(address, endpoint, kind)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_open_connection(sock: u64, endpoint: u32, kind: u32) -> u32 {
    let slot = rperf_claim_connection(sock);
    let Some(connection) = CONNECTIONS.get(slot) else { return NO_SLOT };
    // A unix socket's writer and its reader may both be here, and the reader's request must stay.
    let (started, used) = (connection.started_at.get(), connection.used_at.get());
    let (known, inode) = (connection.inode.get(), Sock(sock).inode());
    if kind & kind::UNIX == 0 || known != inode || inode == 0 {
        connection.arrived_at.set(0);
        connection.started_at.replace_if(started, 0);
        connection.used_at.replace_if(used, 0);
        connection.listed.set(listed::NO);
        connection.generation.add_local(1);
    }
    connection.endpoint.set(endpoint);
    connection.tally.set(rperf_tally_of(endpoint, kind & kind::CLIENT));
    connection.kind.set(kind);
    connection.marks.set(is_zero(inode.into()) as u32 * mark::UNACCEPTED);
    // Last, since it tells the other CPU that the rest is this socket's.
    connection.inode.set(inode);
    slot
}
