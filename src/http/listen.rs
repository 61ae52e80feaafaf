//! Binds the listening socket.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use tokio::net::{TcpListener, TcpSocket};

/// Room for a burst of connections, so that a probe's is not dropped and sent again a second later.
const BACKLOG: u32 = 4096;

/// `address` is `HOST:PORT`, or as in Go `:PORT` for every address of either family.
pub fn listen(address: &str) -> io::Result<TcpListener> {
    let Some(port) = address.strip_prefix(':').and_then(|port| port.parse::<u16>().ok()) else {
        // Clients of `localhost` all try IPv4; not all try IPv6.
        let found = address.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
        return bind(found.ok_or(io::ErrorKind::AddrNotAvailable)?);
    };
    bind((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|error| match error.kind() {
        io::ErrorKind::AddrInUse => Err(error),
        // The kernel has no IPv6, or a sandbox refuses it.
        _ => bind((Ipv4Addr::UNSPECIFIED, port).into()),
    })
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv6() { TcpSocket::new_v6()? } else { TcpSocket::new_v4()? };
    if address.is_ipv6() {
        // Whatever net.ipv6.bindv6only says.
        rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
