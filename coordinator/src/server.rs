//! One port for gRPC and HTTP. It speaks TLS, and on loopback also plain HTTP.

use std::{io, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use axum::{Router, http::Request};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tower::ServiceExt;

use crate::{
    Coordinator, Error, Policy, TlsOptions,
    access::{Peer, Tls},
    api,
};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// How long a connection lasts on which no request has had good credentials.
const STRANGER_LIMIT: Duration = Duration::from_secs(30);
const LAST_ANSWER_LIMIT: Duration = Duration::from_secs(5);
const LARGEST_HEAD: usize = 64 << 10;
/// The first byte from a TLS client (RFC 8446, section 5.1), and from no HTTP client.
const TLS_HANDSHAKE: u8 = 22;

pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    tls: Tls,
    router: Router,
}

impl Server {
    /// The credentials are in place before the port opens.
    pub async fn bind(
        coordinator: &Arc<Coordinator>,
        address: SocketAddr,
        mut tls: TlsOptions,
        policy: Policy,
    ) -> Result<Self, Error> {
        coordinator.open_access(policy).await?;
        tls.hosts.extend((!address.ip().is_unspecified()).then(|| address.ip().to_string()));
        let tls = Tls::new(coordinator, tls).await?;
        let router = api::router(coordinator).await?;
        let cannot_listen = |source| Error::Listen { address, source };
        let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        Ok(Self { listener, address, tls, router })
    }

    fn takes_plain(&self) -> bool {
        self.address.ip().is_loopback()
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.takes_plain() { "http" } else { "https" }, self.address)
    }

    /// Serves until it is dropped.
    pub async fn serve(self) {
        loop {
            let (stream, from) = match self.listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    // Usually too many open files, which trying again at once would not mend.
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let greeting =
                greet(stream, from, self.tls.clone(), self.takes_plain(), self.router.clone());
            tokio::spawn(async move {
                if let Err(error) =
                    timeout(HANDSHAKE_LIMIT, greeting).await.map_err(Into::into).flatten()
                {
                    tracing::debug!(%from, "a connection was not set up: {error}");
                }
            });
        }
    }
}

async fn greet(
    stream: TcpStream,
    from: SocketAddr,
    tls: Tls,
    takes_plain: bool,
    router: Router,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut first = [0];
    if takes_plain && stream.peek(&mut first).await.map(|_| first != [TLS_HANDSHAKE])? {
        tokio::spawn(serve_connection(stream, Peer::plain(from.ip()), router));
    } else {
        let (stream, certificate) = tls.accept(stream).await?;
        tokio::spawn(serve_connection(stream, Peer::over_tls(from.ip(), certificate), router));
    }
    Ok(())
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Peer,
    router: Router,
) {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).max_buf_size(LARGEST_HEAD);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(Duration::from_secs(30))
        .max_header_list_size(LARGEST_HEAD as u32)
        .max_concurrent_streams(4096);
    let peer = Arc::new(peer);
    let of_requests = peer.clone();
    let service = router.map_request(move |mut request: Request<_>| {
        request.extensions_mut().insert(of_requests.clone());
        request
    });
    let mut connection =
        pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)));
    let ended = match timeout(STRANGER_LIMIT, &mut connection).await {
        Ok(ended) => ended,
        Err(_) if peer.is_known() => connection.await,
        Err(_) => {
            connection.as_mut().graceful_shutdown();
            match timeout(LAST_ANSWER_LIMIT, &mut connection).await {
                Err(_) if peer.is_known() => connection.await,
                ended => ended.unwrap_or(Ok(())),
            }
        }
    };
    if let Err(error) = ended {
        tracing::debug!("a connection ended: {error}");
    }
}
