//! The TCP ports of `--listen`, and who may use them.
//!
//! On a loopback address, a connection is served only if it comes from this same user, which the kernel's table of
//! sockets tells.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::unix::fs::MetadataExt;

/// The CPU's port and the next one, or with port 0 any two.
pub fn bind(cpu: SocketAddr) -> io::Result<[TcpListener; 2]> {
    let next = cpu.port().checked_add(u16::from(cpu.port() != 0));
    let next = next.ok_or_else(|| io::Error::other("the GPU needs the next port"))?;
    Ok([TcpListener::bind(cpu)?, TcpListener::bind((cpu.ip(), next))?])
}

/// An address as the kernel's tables of sockets spell it.
fn spell(address: SocketAddr) -> String {
    let octets = match address.ip() {
        IpAddr::V4(it) => it.octets().to_vec(),
        IpAddr::V6(it) => it.octets().to_vec(),
    };
    let words: String =
        octets.as_chunks().0.iter().map(|&word| format!("{:08X}", u32::from_ne_bytes(word))).collect();
    format!("{words}:{:04X}", address.port())
}

/// Whether the socket at the other end of a loopback connection belongs to this process's user.
pub fn is_same_user(local: SocketAddr, peer: SocketAddr) -> bool {
    let table = std::fs::read_to_string(if peer.is_ipv4() { "/proc/net/tcp" } else { "/proc/net/tcp6" });
    let Ok((table, own)) = table.and_then(|table| Ok((table, std::fs::metadata("/proc/self")?.uid()))) else {
        return false;
    };
    owner(&table, local, peer) == Some(own)
}

fn owner(table: &str, local: SocketAddr, peer: SocketAddr) -> Option<u32> {
    const ESTABLISHED: &str = "01";
    let wanted = [&spell(peer), &spell(local), ESTABLISHED];
    let mut rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.find(|row| row.get(1..4) == Some(&wanted))?.get(7)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_owner_is_that_of_the_clients_socket() {
        let table = "sl local_address rem_address st tx_queue:rx_queue tr:when retrnsmt uid\n\
            0: 0100007F:04D2 0100007F:9C40 01 00000000:00000000 00:00000000 00000000 1000\n\
            1: 0100007F:9C40 0100007F:04D2 01 00000000:00000000 00:00000000 00000000 1001\n\
            2: 0100007F:9C41 0100007F:04D2 06 00000000:00000000 00:00000000 00000000 0";
        let at = |port| SocketAddr::from(([127, 0, 0, 1], port));
        assert_eq!(
            [40000, 40001, 40002].map(|port| owner(table, at(1234), at(port))),
            [Some(1001), None, None]
        );
    }
}
