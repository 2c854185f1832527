//! The sizes of the socket probes' tables, and where the running kernel keeps what they read.

use anyhow::Result;
use rperf_common::scheduler::BUCKET_SLOTS;
use rperf_common::settings::ABSENT;
use rperf_common::sockets::*;

use crate::kernel::btf::Btf;
use crate::kernel::id_list::possible_cpus;
use crate::probes::{Config, Configure};
use crate::targets::Target;

/// The programs that time exchanges, each with its tracepoint.
pub const PROGRAMS: [(&str, &str); 4] = [
    ("rperf_socket_state", "inet_sock_set_state"),
    ("rperf_received", "sock_recv_length"),
    ("rperf_sent", "sock_send_length"),
    ("rperf_data_ready", "sk_data_ready"),
];

/// Whether this kernel shows requests. Linux has the tracepoints from 6.3 on.
pub fn can_observe(btf: &Btf) -> bool {
    PROGRAMS.iter().all(|(_, tracepoint)| btf.has_tracepoint(tracepoint))
}

#[derive(Clone, Debug, Default)]
pub struct Options {}

impl Configure for Options {
    fn configure(&self, config: &mut Config, btf: &Btf, target: &Target) -> Result<()> {
        let cpus = possible_cpus()?.last().map_or(1, |last| last + 1);
        config.set_global("SOCKET_LAYOUT", &layout(btf));
        config.set_length("ENDPOINT_KEYS", 2 * ENDPOINT_BUCKETS);
        config.set_length("SOCKET_ENDPOINTS", ENDPOINTS);
        if can_observe(btf) {
            config.set_length("CONNECTION_KEYS", CONNECTION_BUCKETS);
            config.set_length("FOREIGN_SOCKETS", FOREIGN_SLOTS);
            config.set_length("CONNECTIONS", CONNECTION_BUCKETS * BUCKET_SLOTS as u32);
            config.set_length("SOCKET_CPUS", cpus);
            config.set_length("SOCKET_TALLIES", cpus * 2 * TALLIES);
            let mebibytes = (target.cpus.len() as u32 / 4).clamp(2, 16).next_power_of_two();
            config.set_length("EXCHANGES", mebibytes << 20);
        }
        Ok(())
    }
}

/// A kernel may be built without IPv6 or unix sockets, and then has no such socket to read.
fn layout(btf: &Btf) -> SocketLayout {
    let at = |path| btf.offset(path).unwrap_or(ABSENT);
    SocketLayout {
        sock_family: at("sock.__sk_common.skc_family"),
        sock_ports: at("sock.__sk_common.skc_portpair"),
        sock_addresses: at("sock.__sk_common.skc_addrpair"),
        sock_addresses_v6: at("sock.__sk_common.skc_v6_daddr"),
        sock_namespace: at("sock.__sk_common.skc_net"),
        sock_type: at("sock.sk_type"),
        sock_protocol: at("sock.sk_protocol"),
        sock_socket: at("sock.sk_socket"),
        sock_queue_length: at("sock.sk_receive_queue.qlen"),
        sock_backlog: at("sock.sk_ack_backlog"),
        sock_most_backlog: at("sock.sk_max_ack_backlog"),
        sock_drops: at("sock.sk_drops"),
        sock_upper_layer: at("inet_connection_sock.icsk_ulp_ops"),
        tcp_nonagle: at("tcp_sock.nonagle"),
        tcp_written: at("tcp_sock.write_seq"),
        tcp_sent: at("tcp_sock.snd_nxt"),
        tcp_acknowledged: at("tcp_sock.snd_una"),
        tcp_short_end: at("tcp_sock.snd_sml"),
        tcp_segment_size: at("tcp_sock.mss_cache"),
        unix_address: at("unix_sock.addr"),
        unix_peer: at("unix_sock.peer"),
        address_length: at("unix_address.len"),
        address_name: at("unix_address.name"),
        socket_sock: at("socket.sk"),
        socket_inode_number: at("socket_alloc.vfs_inode.i_ino"),
        file_socket: at("file.private_data"),
        file_inode: at("file.f_inode"),
        inode_mode: at("inode.i_mode"),
        task_comm: at("task_struct.comm"),
    }
}
