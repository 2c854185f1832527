//! What the socket probes keep for each connection, and what they send to user space.
//!
//! No payload is read. On an accepted socket a request runs from the arrival of its data to the
//! first send after it was read. On a connection that the target opened, a call runs from a send to
//! the arrival of what is read next.

use bytemuck::{Pod, Zeroable};

use crate::histogram::BUCKETS;
use crate::scheduler::BUCKET_SLOTS;
use crate::shared::{Mappable, Shared};

pub const CONNECTION_BUCKETS: u32 = 4096;
pub const FOREIGN_SLOTS: u32 = 1 << 15;
/// For each role.
pub const ENDPOINT_BUCKETS: u32 = 64;
pub const ENDPOINTS: u32 = 2 * ENDPOINT_BUCKETS * BUCKET_SLOTS as u32;
/// For each role and CPU. The last is shared by the endpoints that came too late for their own.
pub const TALLIES: u32 = 32;
/// In place of an endpoint for which the table had no room.
pub const NO_ENDPOINT: u32 = u32::MAX;

pub const AF_UNIX: u32 = 1;
pub const AF_INET: u32 = 2;
pub const AF_INET6: u32 = 10;

pub mod role {
    pub const SERVER: u32 = 0;
    pub const CLIENT: u32 = 1;
}

/// The bits of [`Connection::kind`], whose lowest is the role.
pub mod kind {
    pub const CLIENT: u32 = super::role::CLIENT;
    pub const UNIX: u32 = 2;
    /// And not MPTCP.
    pub const TCP: u32 = 4;
    pub const LISTENING: u32 = 8;
}

/// What is known of the exchange that a connection is in.
pub mod mark {
    /// It arrived before the connection was accepted.
    pub const UNACCEPTED: u32 = 1;
    /// Nagle's rule held back a later part of what the target sent.
    pub const HELD: u32 = 2;
    /// The last request was sent to user space.
    pub const SENT: u32 = 4;
    /// Another process reads the connection, as when it shares the target's listener.
    pub const FOREIGN: u32 = 8;
    /// A listener's accept queue is full.
    pub const FULL: u32 = 16;
    /// The record only adds its marks to the connection's last request.
    pub const AMENDMENT: u32 = 32;
    /// A reset ended the request, so no thread sent a reply.
    pub const RESET: u32 = 64;
}

/// Whether a connection was among the target's open files, and had data waiting.
pub mod listed {
    pub const NO: u32 = 0;
    pub const EMPTY: u32 = 1;
    pub const UNREAD: u32 = 2;
}

/// Offsets in the running kernel's structures, named after the struct and the field.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SocketLayout {
    /// The state is the byte after the family's two.
    pub sock_family: u32,
    /// The peer's port in network order, then the own in the host's.
    pub sock_ports: u32,
    /// The peer's address, then the own.
    pub sock_addresses: u32,
    pub sock_addresses_v6: u32,
    pub sock_namespace: u32,
    pub sock_type: u32,
    pub sock_protocol: u32,
    pub sock_socket: u32,
    pub sock_queue_length: u32,
    pub sock_backlog: u32,
    pub sock_most_backlog: u32,
    pub sock_drops: u32,
    pub sock_upper_layer: u32,
    pub tcp_nonagle: u32,
    pub tcp_written: u32,
    pub tcp_sent: u32,
    pub tcp_acknowledged: u32,
    /// Where the last short segment ended.
    pub tcp_short_end: u32,
    pub tcp_segment_size: u32,
    pub unix_address: u32,
    pub unix_peer: u32,
    pub address_length: u32,
    pub address_name: u32,
    pub socket_sock: u32,
    pub socket_inode_number: u32,
    pub file_socket: u32,
    pub file_inode: u32,
    pub inode_mode: u32,
    pub task_comm: u32,
}

#[repr(C, align(64))]
pub struct Connection {
    /// Of data that has not been read. Zero if there is none.
    pub arrived_at: Shared<u64>,
    /// Of the call, or of the request that was read. Zero between exchanges.
    pub started_at: Shared<u64>,
    pub read_at: Shared<u64>,
    /// The target's last read or send.
    pub used_at: Shared<u64>,
    /// How often the slot has been claimed.
    pub generation: Shared<u32>,
    /// Tells a unix socket from an earlier one at its address. Zero until it is accepted.
    pub inode: Shared<u32>,
    /// The request's reader or the call's sender. For a listener, its count of dropped packets.
    pub thread: Shared<u32>,
    /// One of `listed`. User space resets it.
    pub listed: Shared<u32>,
    pub endpoint: Shared<u32>,
    pub tally: Shared<u32>,
    pub kind: Shared<u32>,
    pub marks: Shared<u32>,
}

impl Connection {
    #[inline(always)]
    pub fn id(&self, slot: u32) -> u64 {
        u64::from(self.generation.get()) << 32 | u64::from(slot)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SocketAddress {
    /// Equal for a listener, and for the address that local clients reach it by.
    pub listener_key: u64,
    pub family: u32,
    /// For a unix socket, the length of its `sockaddr`.
    pub port: u32,
    /// The peer's IP address and then the own, or a `sockaddr_un`.
    pub bytes: [u64; 14],
}

/// A listener or a peer.
#[repr(C)]
pub struct Endpoint {
    pub address: Shared<SocketAddress>,
    /// One more than its tally's number within its role. Zero until it has a connection.
    pub tally: Shared<u64>,
}

/// An endpoint's totals on one CPU. They only grow, and wrap.
#[repr(C, align(64))]
pub struct Tally {
    pub total_ns: Shared<u64>,
    /// User space resets it.
    pub max_ns: Shared<u64>,
    pub events: [Shared<u32>; EVENTS],
    pub histogram: [Shared<u32>; BUCKETS],
}

#[derive(Clone, Copy)]
pub enum Event {
    /// An exchange began before the last had its answer.
    Overlap,
    /// The target sent long after its reply, with no new request.
    Push,
    HeldByNagle,
    AcceptQueueFilled,
    /// A packet was dropped while the accept queue was full.
    AcceptQueueDrop,
}
pub const EVENTS: usize = Event::AcceptQueueDrop as usize + 1;

#[repr(C, align(64))]
pub struct SocketCpu {
    /// An exchange is sent if it contains a point of this grid, or lasts `slow_ns`.
    pub grid_shift: Shared<u64>,
    pub slow_ns: Shared<u64>,
    pub ring_full: Shared<u64>,
    pub table_full: Shared<u64>,
    /// By role, how many endpoints have asked for a tally. Only the first CPU's are used.
    pub tallies_taken: [Shared<u64>; 2],
}

// SAFETY: every field is `Shared`.
unsafe impl Mappable for Connection {}
// SAFETY: as above.
unsafe impl Mappable for Endpoint {}
// SAFETY: every field is `Shared` or an array of them.
unsafe impl Mappable for Tally {}
// SAFETY: as above.
unsafe impl Mappable for SocketCpu {}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ExchangeRecord {
    pub connection: u64,
    pub start: u64,
    pub end: u64,
    pub read_at: u64,
    pub reader: u32,
    pub sender: u32,
    pub endpoint: u32,
    pub role: u32,
    pub marks: u32,
    pub padding: u32,
}

/// What the iterator over open files writes for a listening socket of any process.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ListenerRecord {
    pub address: SocketAddress,
    pub comm: [u64; 2],
    pub pid: u32,
    pub is_target: u32,
}
