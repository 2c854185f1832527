//! A socket's address in words.

use std::net::{IpAddr, SocketAddr};

use rperf_common::sockets::{AF_INET, AF_INET6, SocketAddress, role};

/// The peer's and the own. `None` for a unix socket.
fn ips(address: &SocketAddress) -> Option<[IpAddr; 2]> {
    let bytes = bytemuck::bytes_of(&address.bytes);
    let both: [IpAddr; 2] = match address.family {
        AF_INET => bytemuck::pod_read_unaligned::<[[u8; 4]; 2]>(&bytes[..8]).map(IpAddr::from),
        AF_INET6 => bytemuck::pod_read_unaligned::<[[u8; 16]; 2]>(&bytes[..32]).map(IpAddr::from),
        _ => return None,
    };
    Some(both.map(|ip| ip.to_canonical()))
}

/// A server's own address, or that of a client's peer.
pub fn text(address: &SocketAddress, role: u32) -> String {
    if let Some([peer, own]) = ips(address) {
        let ip = if role == role::SERVER { own } else { peer };
        return SocketAddr::new(ip, address.port as u16).to_string();
    }
    let bytes = bytemuck::bytes_of(&address.bytes);
    let path = &bytes[2..(address.port as usize).clamp(2, bytes.len())];
    // An abstract name starts with a zero, which is written as `@`.
    let (mark, name) = path.strip_prefix(&[0]).map_or(("", path), |name| ("@", name));
    let name = name.split(|byte| *byte == 0).next().unwrap_or_default();
    format!("{mark}{}", String::from_utf8_lossy(name))
}

/// Whether a client's peer is on this machine.
pub fn is_local(address: &SocketAddress) -> bool {
    ips(address).is_none_or(|[peer, own]| peer.is_loopback() || peer == own)
}

#[cfg(test)]
mod tests {
    use rperf_common::sockets::AF_UNIX;

    use super::*;

    fn address(family: u32, port: u32, start: &[u8]) -> SocketAddress {
        let mut bytes = [0; 14];
        bytemuck::bytes_of_mut(&mut bytes)[..start.len()].copy_from_slice(start);
        SocketAddress { listener_key: 0, family, port, bytes }
    }

    #[test]
    fn addresses_are_written_as_ss_writes_them() {
        let remote = address(AF_INET, 5432, &[10, 0, 0, 7, 10, 0, 0, 1]);
        assert_eq!(text(&remote, role::CLIENT), "10.0.0.7:5432");
        assert_eq!(text(&remote, role::SERVER), "10.0.0.1:5432");
        assert!(!is_local(&remote));
        assert_eq!(text(&address(AF_INET6, 80, &[]), role::SERVER), "[::]:80");
        assert_eq!(text(&address(AF_UNIX, 9, b"\x01\0/run/a\0"), role::SERVER), "/run/a");
        assert_eq!(text(&address(AF_UNIX, 6, b"\x01\0\0busy"), role::SERVER), "@bus");
    }
}
