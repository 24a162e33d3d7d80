//! One port for gRPC and HTTP. It speaks TLS, and on loopback also plain HTTP.

use std::{convert::Infallible, io, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use axum::{Router, http::Request};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    time::{sleep, timeout},
};
use tower::ServiceExt;

use super::strangers::{Stranger, Strangers};
use crate::access::{Peer, Tls};

/// A whole fleet dials at once after a restart.
const BACKLOG: u32 = 4096;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// How long a connection lasts on which no request has had good credentials.
const UNAUTHENTICATED_LIMIT: Duration = Duration::from_secs(30);
const LAST_ANSWER_LIMIT: Duration = Duration::from_secs(5);
const LARGEST_HEAD: usize = 64 << 10;
/// The first byte from a TLS client (RFC 8446, section 5.1), and from no HTTP client.
const TLS_HANDSHAKE: u8 = 22;

/// It stays open while its coordinator leads, stands by, and leads again.
pub(super) struct Port {
    listener: std::net::TcpListener,
    pub address: SocketAddr,
}

pub(super) struct Incoming {
    pub stream: TcpStream,
    pub is_plain: bool,
    from: SocketAddr,
    stranger: Stranger,
}

impl Port {
    pub fn open(address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Self { address: socket.local_addr()?, listener: socket.listen(BACKLOG)?.into_std()? })
    }

    pub fn takes_plain(&self) -> bool {
        self.address.ip().is_loopback()
    }

    /// Gives each connection to `greet`, which has a limited time to hand it on.
    pub async fn accept<F>(
        &self,
        greet: impl FnOnce(Incoming) -> F + Clone + Send + 'static,
    ) -> io::Result<Infallible>
    where
        F: Future<Output = io::Result<()>> + Send,
    {
        let listener = TcpListener::from_std(self.listener.try_clone()?)?;
        let (strangers, mut number) = (Strangers::new(), 0);
        loop {
            let (stream, from) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    // Usually too many open files, which trying again at once would not mend.
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            number += 1;
            // Further clients wait in the kernel's queue meanwhile.
            let stranger = strangers.admit(from.ip(), number).await?;
            let evicted = stranger.evicted.clone();
            let (greet, takes_plain) = (greet.clone(), self.takes_plain());
            let greeting = async move {
                stream.set_nodelay(true)?;
                let mut first = [0];
                let has_spoken = stream.peek(&mut first).await? > 0;
                let is_plain = first != [TLS_HANDSHAKE];
                if !has_spoken || (is_plain && !takes_plain) {
                    return Err(io::Error::other("it began no TLS handshake"));
                }
                greet(Incoming { stream, is_plain, from, stranger }).await
            };
            tokio::spawn(evicted.run_until_cancelled_owned(async move {
                if let Err(error) =
                    timeout(HANDSHAKE_LIMIT, greeting).await.map_err(Into::into).flatten()
                {
                    tracing::debug!(%from, "a connection was not set up: {error}");
                }
            }));
        }
    }
}

impl Incoming {
    pub async fn serve(self, tls: Tls, router: Router) -> io::Result<()> {
        let Self { stream, is_plain, from, stranger } = self;
        if is_plain {
            tokio::spawn(serve_connection(stream, Peer::plain(from.ip()), stranger, router));
        } else {
            let (stream, certificate) = tls.accept(stream).await?;
            tokio::spawn(serve_connection(
                stream,
                Peer::over_tls(from.ip(), certificate),
                stranger,
                router,
            ));
        }
        Ok(())
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Peer,
    stranger: Stranger,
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
    let as_stranger = async {
        if let Ok(ended) = timeout(UNAUTHENTICATED_LIMIT, &mut connection).await {
            return ended;
        }
        connection.as_mut().graceful_shutdown();
        timeout(LAST_ANSWER_LIMIT, &mut connection).await.unwrap_or(Ok(()))
    };
    let ended = tokio::select! {
        biased;
        () = peer.until_known() => None,
        () = stranger.evicted.cancelled() => return,
        ended = as_stranger => Some(ended),
    };
    let ended = match ended {
        Some(ended) => ended,
        None => {
            stranger.has_authenticated();
            connection.await
        }
    };
    if let Err(error) = ended {
        tracing::debug!("a connection ended: {error}");
    }
}
