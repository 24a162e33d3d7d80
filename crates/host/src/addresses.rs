//! Host names, and this machine's addresses.

use std::{
    collections::HashSet,
    net::{IpAddr, ToSocketAddrs, UdpSocket},
};

/// Whether it is one of this machine's addresses.
pub fn is_local(address: IpAddr) -> bool {
    let reaches_itself = || {
        let any: IpAddr = if address.is_ipv4() { [0; 4].into() } else { [0u16; 8].into() };
        let socket = UdpSocket::bind((any, 0))?;
        // Connecting a datagram socket only picks a route, and sends nothing.
        socket.connect((address, 1)).and_then(|()| socket.local_addr())
    };
    address.is_loopback()
        || address.is_unspecified()
        || reaches_itself().is_ok_and(|it| it.ip() == address)
}

pub fn resolve(host: &str) -> HashSet<IpAddr> {
    (host, 0).to_socket_addrs().into_iter().flatten().map(|it| it.ip().to_canonical()).collect()
}

/// The IPv4 address of the first interface that has one, other than loopback.
pub fn first_address() -> Option<IpAddr> {
    let mut all =
        nix::ifaddrs::getifaddrs().ok()?.filter_map(|it| Some(it.address?.as_sockaddr_in()?.ip()));
    all.find(|ip| !ip.is_loopback() && !ip.is_link_local()).map(IpAddr::from)
}
