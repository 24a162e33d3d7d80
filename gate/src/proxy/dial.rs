//! Opens connections to an upstream.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
    time::Duration,
};

use http::Uri;
use nix::{
    ifaddrs::getifaddrs,
    sys::socket::{setsockopt, sockopt::IpBindAddressNoPort},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpSocket, TcpStream, UnixStream, lookup_host},
};
use tokio_rustls::TlsStream;

use super::tls::{Connector, Trust};
use crate::{Error, folder};

/// Long enough for an upstream with a full accept queue to take the fourth retransmission.
pub const CONNECT_LIMIT: Duration = Duration::from_secs(20);

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {
    fn socket(&self) -> BorrowedFd<'_>;
}

impl Io for TcpStream {
    fn socket(&self) -> BorrowedFd<'_> {
        self.as_fd()
    }
}

impl Io for UnixStream {
    fn socket(&self) -> BorrowedFd<'_> {
        self.as_fd()
    }
}

impl Io for TlsStream<TcpStream> {
    fn socket(&self) -> BorrowedFd<'_> {
        self.get_ref().0.as_fd()
    }
}

pub enum Dialer {
    Tcp { host: String, port: u16, tls: Option<Connector> },
    Unix(PathBuf),
}

impl Dialer {
    /// Trusts the certificates in `authorities`, or else the system's.
    pub fn new(address: &Uri, authorities: Option<&Path>) -> Result<Self, Error> {
        Self::trusting(address, authorities.map_or(Trust::System, |file| Trust::File(file.into())))
    }

    /// The proof sends no secret and authenticates the gate by itself, so any certificate will do.
    pub fn for_proof(address: &Uri) -> Result<Self, Error> {
        Self::trusting(address, Trust::Anyone)
    }

    fn trusting(address: &Uri, trust: Trust) -> Result<Self, Error> {
        let invalid = || Error::Invalid(format!("`{address}` is not an http:// or https:// URL"));
        let host = address.host().filter(|host| !host.is_empty()).ok_or_else(invalid)?;
        let host = host.trim_matches(['[', ']']).to_owned();
        let (default_port, tls) = match address.scheme_str() {
            Some("http") if matches!(trust, Trust::File(_)) => {
                return Err(Error::Invalid(format!(
                    "`{address}` is not https, so it has no certificate to check"
                )));
            }
            Some("http") => (80, None),
            Some("https") => (443, Some(Connector::new(&host, trust)?)),
            _ => return Err(invalid()),
        };
        let names_port = address.authority().is_some_and(|authority| {
            address.host().is_some_and(|host| !authority.as_str().ends_with(host))
        });
        let port = if names_port { address.port_u16().ok_or_else(invalid)? } else { default_port };
        Ok(Self::Tcp { host, port, tls })
    }

    pub(super) fn reload_certificates(&self) -> Result<(), Error> {
        match self {
            Self::Tcp { tls: Some(tls), .. } => tls.reload(),
            _ => Ok(()),
        }
    }

    /// An upstream on loopback is called from `source`.
    pub(super) async fn dial(
        &self,
        http2: bool,
        source: Option<IpAddr>,
    ) -> io::Result<Box<dyn Io>> {
        tokio::time::timeout(CONNECT_LIMIT, async {
            let (host, port, tls) = match self {
                Self::Unix(path) => return Ok(Box::new(folder::connect(path).await?) as _),
                Self::Tcp { host, port, tls } => (host.as_str(), *port, tls),
            };
            let stream = connect_any(host, port, source).await?;
            stream.set_nodelay(true)?;
            Ok(match tls {
                Some(tls) => {
                    Box::new(TlsStream::from(tls.connect(stream, http2).await?)) as Box<dyn Io>
                }
                None => Box::new(stream),
            })
        })
        .await?
    }
}

async fn connect_any(host: &str, port: u16, source: Option<IpAddr>) -> io::Result<TcpStream> {
    let mut failure = io::ErrorKind::AddrNotAvailable.into();
    for address in lookup_host((host, port)).await? {
        match connect(address, source).await {
            Ok(stream) => return Ok(stream),
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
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
