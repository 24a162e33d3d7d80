//! Opens connections to an upstream.

use std::{
    io,
    net::IpAddr,
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use http::Uri;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream},
};
use tokio_rustls::TlsStream;

use super::{
    host::Host,
    tls::{Connector, Trust},
};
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
    Tcp { host: Host, tls: Option<Connector> },
    Unix(PathBuf),
}

impl Dialer {
    /// Trusts the certificates in `authorities`, or else the system's.
    pub fn new(address: &Uri, authorities: Option<&Path>) -> Result<Self, Error> {
        Self::trusting(address, authorities.map_or(Trust::System, |file| Trust::File(file.into())))
    }

    /// Trusts the system's authorities for as long as `tls` is empty.
    pub fn with_tls(address: &Uri, tls: Arc<OnceLock<insitu_tls::Client>>) -> Result<Self, Error> {
        Self::trusting(address, Trust::Given(tls))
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
        Ok(Self::Tcp { host: Host::new(host, port), tls })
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
            let (host, tls) = match self {
                Self::Unix(path) => return Ok(Box::new(folder::connect(path).await?) as _),
                Self::Tcp { host, tls } => (host, tls),
            };
            let stream = host.connect(source).await?;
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
