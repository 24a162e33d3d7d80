//! Opens connections to an upstream.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use http::Uri;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

use super::tls::{Connector, Trust};
use crate::{Error, folder};

/// Long enough for an upstream with a full accept queue to take the fourth retransmission.
const CONNECT_LIMIT: Duration = Duration::from_secs(20);

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub enum Dialer {
    Tcp { host: String, port: u16, tls: Option<Connector> },
    Unix(PathBuf),
}

impl Dialer {
    /// Trusts the certificates in `authorities`, or else the system's.
    pub fn new(address: &Uri, authorities: Option<&Path>) -> Result<Self, Error> {
        Self::trusting(address, authorities.map_or(Trust::System, Trust::File))
    }

    /// The proof sends no secret and authenticates the gate by itself, so any certificate will do.
    pub fn for_proof(address: &Uri) -> Result<Self, Error> {
        Self::trusting(address, Trust::Anyone)
    }

    fn trusting(address: &Uri, trust: Trust<'_>) -> Result<Self, Error> {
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

    pub(super) async fn dial(&self, http2: bool) -> io::Result<Box<dyn Io>> {
        tokio::time::timeout(CONNECT_LIMIT, async {
            let (host, port, tls) = match self {
                Self::Unix(path) => return Ok(Box::new(folder::connect(path).await?) as _),
                Self::Tcp { host, port, tls } => (host.as_str(), *port, tls),
            };
            let stream = TcpStream::connect((host, port)).await?;
            stream.set_nodelay(true)?;
            Ok(match tls {
                Some(tls) => Box::new(tls.connect(stream, http2).await?) as Box<dyn Io>,
                None => Box::new(stream),
            })
        })
        .await?
    }
}
