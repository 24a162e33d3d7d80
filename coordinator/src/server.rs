//! One port for gRPC and HTTP: plain on loopback, TLS anywhere else.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::Router;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use crate::{Coordinator, Error, api, credentials};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    router: Router,
}

impl Server {
    /// The credentials are in place before the port opens.
    pub async fn bind(coordinator: &Arc<Coordinator>, address: SocketAddr) -> Result<Self, Error> {
        let token = credentials::token(&coordinator.home)?;
        let tls = (!address.ip().is_loopback())
            .then(|| credentials::tls(&coordinator.home))
            .transpose()?;
        let router = api::router(coordinator, token, tls.is_some()).await?;
        let cannot_listen = |source| Error::Listen { address, source };
        let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        Ok(Self { listener, address, tls: tls.map(TlsAcceptor::from), router })
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// Serves until it is dropped.
    pub async fn serve(self) {
        loop {
            let stream = match self.listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    // Usually too many open files, which trying again at once would not mend.
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let _ = stream.set_nodelay(true);
            let (tls, router) = (self.tls.clone(), self.router.clone());
            tokio::spawn(async move {
                match tls {
                    None => serve_connection(stream, router).await,
                    Some(tls) => {
                        if let Ok(Ok(stream)) = timeout(HANDSHAKE_LIMIT, tls.accept(stream)).await {
                            serve_connection(stream, router).await;
                        }
                    }
                }
            });
        }
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
) {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new());
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(Duration::from_secs(30))
        .max_concurrent_streams(4096);
    if let Err(error) =
        builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await
    {
        tracing::debug!("a connection ended: {error}");
    }
}
