//! What the kernel's `struct sock` says about a socket.

use rperf_common::key::key_of;
use rperf_common::sockets::*;

use crate::memory::{pointer, read};

// SAFETY: `SocketLayout` is plain integers.
#[unsafe(no_mangle)]
pub static SOCKET_LAYOUT: SocketLayout = unsafe { core::mem::zeroed() };

/// Unix sockets and MPTCP use TCP's numbers.
pub mod state {
    pub const ESTABLISHED: u32 = 1;
    pub const SYN_SENT: u32 = 2;
    pub const SYN_RECV: u32 = 3;
    pub const CLOSE: u32 = 7;
    pub const CLOSE_WAIT: u32 = 8;
    pub const LISTEN: u32 = 10;
}

const STREAM: u32 = 1;
const SEQPACKET: u32 = 5;
const TCP: u32 = 6;
const MPTCP: u32 = 262;
/// `TCP_NODELAY` and `TCP_CORK`.
const NAGLE_OVERRIDES: u32 = 3;

macro_rules! offset {
    ($field:ident) => {
        $crate::setting!($crate::sockets::sock::SOCKET_LAYOUT.$field)
    };
}
pub(super) use offset;

#[derive(Clone, Copy)]
pub struct Sock(pub u64);

impl Sock {
    #[inline(always)]
    pub fn family_and_state(self) -> (u32, u32) {
        let word: u32 = read(self.0, offset!(sock_family));
        (word & 0xffff, word >> 16 & 0xff)
    }

    /// Its bits of `kind`, if it is a socket with connections.
    #[inline(always)]
    pub fn transport(self, family: u32) -> Option<u32> {
        let half_word = |offset| read::<u32>(self.0, offset) & 0xffff;
        match (family, half_word(offset!(sock_type)), half_word(offset!(sock_protocol))) {
            (AF_UNIX, STREAM | SEQPACKET, _) => Some(kind::UNIX),
            (AF_INET | AF_INET6, STREAM, TCP) => Some(kind::TCP),
            (AF_INET | AF_INET6, STREAM, MPTCP) => Some(0),
            _ => None,
        }
    }

    /// Zero while it is in the accept queue.
    #[inline(always)]
    pub fn inode(self) -> u32 {
        match pointer(self.0, offset!(sock_socket)) {
            0 => 0,
            socket => read(socket, offset!(socket_inode_number)),
        }
    }

    #[inline(always)]
    pub fn queued_packets(self) -> u32 {
        read(self.0, offset!(sock_queue_length))
    }

    #[inline(always)]
    pub fn unix_peer(self) -> Self {
        Self(pointer(self.0, offset!(unix_peer)))
    }

    /// An accepted unix socket shares its listener's.
    #[inline(always)]
    pub fn unix_address(self) -> u64 {
        if self.0 == 0 { 0 } else { pointer(self.0, offset!(unix_address)) }
    }

    /// The own port for a server, and the peer's for a client.
    #[inline(always)]
    pub fn port(self, role: u32) -> u32 {
        let ports: u32 = read(self.0, offset!(sock_ports));
        if role == role::SERVER { ports >> 16 } else { u16::from_be(ports as u16).into() }
    }

    /// A short segment waits only while another is in flight. `MSG_MORE` also leaves data unsent.
    #[inline(always)]
    pub fn is_held_by_nagle(self) -> bool {
        let word = |offset| read::<u32>(self.0, offset);
        let unsent = word(offset!(tcp_written)).wrapping_sub(word(offset!(tcp_sent)));
        let past_ack = |offset| word(offset).wrapping_sub(word(offset!(tcp_acknowledged)));
        unsent != 0
            && unsent < word(offset!(tcp_segment_size))
            && word(offset!(tcp_nonagle)) & NAGLE_OVERRIDES == 0
            && past_ack(offset!(tcp_short_end)).wrapping_sub(1) < past_ack(offset!(tcp_sent))
    }

    #[inline(always)]
    pub fn describe(self, address: &mut SocketAddress, role: u32) {
        let (family, _) = self.family_and_state();
        (address.listener_key, address.family) = (rperf_listener_key(self.0, family, role), family);
        let mut from = self.0.wrapping_add(offset!(sock_addresses_v6).into());
        address.port = self.port(role);
        if family == AF_INET {
            from = self.0.wrapping_add(offset!(sock_addresses).into());
        } else if family == AF_UNIX {
            let name = if role == role::SERVER { self } else { self.unix_peer() }.unix_address();
            address.port = read(name, offset!(address_length));
            from = name.wrapping_add(offset!(address_name).into());
        }
        let length = match family {
            AF_INET => 8,
            AF_INET6 => 32,
            _ => address.port.min(size_of_val(&address.bytes) as u32),
        };
        let to = address.bytes.as_mut_ptr().cast();
        // SAFETY: the helper checks the address, and `length` is within `bytes`.
        unsafe {
            aya_ebpf::helpers::generated::bpf_probe_read_kernel(to, length, from as *const _)
        };
    }
}

/// The key of the listener that a socket is, came from or, as a client, is connected to. Zero for
/// a unix socket with no such name. It is exported so that the verifier checks it only once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rperf_listener_key(sock: u64, family: u32, role: u32) -> u64 {
    let sock = Sock(sock);
    if family != AF_UNIX {
        return key_of(pointer(sock.0, offset!(sock_namespace)), sock.port(role).into());
    }
    match if role == role::SERVER { sock } else { sock.unix_peer() }.unix_address() {
        0 => 0,
        name => key_of(name, read::<u32>(name, offset!(address_length)).into()),
    }
}

/// The key of a client's peer: its port, and its address too.
#[inline(always)]
pub fn peer_key(sock: Sock, family: u32) -> u64 {
    let listener = rperf_listener_key(sock.0, family, role::CLIENT);
    match family {
        AF_INET => key_of(listener, read::<u32>(sock.0, offset!(sock_addresses)).into()),
        AF_INET6 => {
            let [high, low] = read::<[u64; 2]>(sock.0, offset!(sock_addresses_v6));
            key_of(key_of(listener, high), low)
        }
        _ => listener,
    }
}
