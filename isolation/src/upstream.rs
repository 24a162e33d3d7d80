//! The ways in which the agent connects to a copy.

use std::{io, net::SocketAddr, sync::Arc};

use insitu_model::Address;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};

use crate::{caller::PrivateSocket, seal::Seal};

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

#[derive(Clone)]
pub(crate) enum Upstream {
    Tcp(SocketAddr),
    Private(Arc<PrivateSocket>),
    Sealed { seal: Seal, socket: SocketAddr, tls: Option<(TlsConnector, ServerName<'static>)> },
}

impl Upstream {
    pub fn plain(seal: &Seal, socket: SocketAddr) -> Self {
        Self::Sealed { seal: seal.clone(), socket, tls: None }
    }

    /// For a twin that has the live program's TLS settings. Nothing else can listen in its seal, so
    /// its certificate is not checked.
    pub fn with_tls(seal: &Seal, socket: SocketAddr, live: &Address) -> io::Result<Self> {
        let mut settings = insitu_tls::unverified_client().map_err(io::Error::other)?;
        settings.alpn_protocols.extend(live.scheme().starts_with("grpc").then(|| b"h2".into()));
        let name = live.host().try_into().map_err(io::Error::other)?;
        Ok(Self::Sealed {
            seal: seal.clone(),
            socket,
            tls: Some((Arc::new(settings).into(), name)),
        })
    }

    pub async fn connect(&self) -> io::Result<Box<dyn Stream>> {
        let (stream, tls) = match self {
            Self::Private(socket) => return Ok(Box::new(socket.connect().await?)),
            Self::Tcp(socket) => (TcpStream::connect(socket).await?, &None),
            Self::Sealed { seal, socket, tls } => (seal.connect(*socket).await?, tls),
        };
        stream.set_nodelay(true)?;
        Ok(match tls {
            Some((connector, name)) => Box::new(connector.connect(name.clone(), stream).await?),
            None => Box::new(stream),
        })
    }

    pub async fn forward(&self, mut client: impl Stream) -> io::Result<()> {
        tokio::io::copy_bidirectional(&mut client, &mut self.connect().await?).await.map(drop)
    }
}
