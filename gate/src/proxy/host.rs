//! TCP connections to a named host, from the right address.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Mutex,
    time::{Duration, Instant},
};

use nix::{
    ifaddrs::getifaddrs,
    sys::socket::{setsockopt, sockopt::IpBindAddressNoPort},
};
use tokio::net::{TcpSocket, TcpStream, lookup_host};

use crate::lock;

const LOOKUP_PERIOD: Duration = Duration::from_secs(1);

pub struct Host {
    name: String,
    port: u16,
    /// The address that last took a connection, and when it was looked up.
    known: Mutex<Option<(SocketAddr, Instant)>>,
}

impl Host {
    pub fn new(name: String, port: u16) -> Self {
        Self { name, port, known: Mutex::new(None) }
    }

    /// The known address spares the name server, and stands in while that fails.
    pub async fn connect(&self, source: Option<IpAddr>) -> io::Result<TcpStream> {
        let known = *lock(&self.known);
        if let Some((address, _)) = known.filter(|(_, since)| since.elapsed() < LOOKUP_PERIOD)
            && let Ok(stream) = connect(address, source).await
        {
            return Ok(stream);
        }
        let addresses: Vec<_> = match lookup_host((self.name.as_str(), self.port)).await {
            Ok(found) => found.collect(),
            Err(cause) => vec![known.ok_or(cause)?.0],
        };
        let mut failure = io::ErrorKind::AddrNotAvailable.into();
        for address in addresses {
            match connect(address, source).await {
                Ok(stream) => {
                    *lock(&self.known) = Some((address, Instant::now()));
                    return Ok(stream);
                }
                Err(cause) => failure = cause,
            }
        }
        Err(failure)
    }
}

async fn connect(address: SocketAddr, source: Option<IpAddr>) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    let is_loopback = address.ip().to_canonical().is_loopback() || address.ip().is_unspecified();
    if let Some(source) = source.filter(|_| is_loopback) {
        // Leaves the choice of a port to `connect`, which can reuse one that is in TIME_WAIT.
        setsockopt(&socket, IpBindAddressNoPort, &true)?;
        socket.bind((same_family(source, address)?, 0).into())?;
    }
    socket.connect(address).await
}

/// An address of this machine that does not look local, and from which `upstream` can be reached.
fn same_family(source: IpAddr, upstream: SocketAddr) -> io::Result<IpAddr> {
    let fits = |ip: &IpAddr| {
        ip.is_ipv4() == upstream.is_ipv4()
            && !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
    };
    if fits(&source) {
        return Ok(source);
    }
    let own = getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|it| IpAddr::from(it.ip()));
        v4.or(address.as_sockaddr_in6().map(|it| it.ip().into()))
    });
    own.filter(fits).find(|ip| !ip.is_loopback()).ok_or_else(|| {
        io::Error::other(format!(
            "a remote caller would look local to {upstream}; let the upstream listen on the \
             loopback address of the caller's IP version"
        ))
    })
}
