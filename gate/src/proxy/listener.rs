//! Accepts clients and serves their connections.

use std::{
    future::poll_fn,
    io,
    net::SocketAddr,
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::FutureExt;
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{Instant, MissedTickBehavior, interval, sleep, timeout},
};
use tokio_rustls::TlsStream;
use tokio_util::sync::CancellationToken;

use super::{Acceptor, Handler, Limits, dial::Io, http1, http2, peer::Peer};

/// Accepting fails when descriptors run out, and would spin without a pause.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(20);
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";

/// One sweep for all connections spares each request a timer.
const SWEEP_PERIOD: Duration = Duration::from_secs(30);
/// Outlasts the idle limits of common clients and load balancers.
const IDLE_LIMIT: Duration = Duration::from_secs(11 * 60);
/// A client that has been quiet for this long is unlikely to be sending as its connection closes.
const QUIET: Duration = Duration::from_secs(1);
const DRAIN_CHECK: Duration = Duration::from_millis(5);

pub struct Listener<H> {
    handler: Arc<H>,
    tls: Option<Arc<Acceptor>>,
    limits: Arc<Limits>,
    connections: JoinSet<()>,
    peers: Vec<Weak<Peer>>,
    draining: Arc<AtomicBool>,
}

impl<H: Handler> Listener<H> {
    pub fn new(handler: Arc<H>, tls: Option<Arc<Acceptor>>, limits: Arc<Limits>) -> Self {
        let (connections, peers, draining) = Default::default();
        Self { handler, tls, limits, connections, peers, draining }
    }

    /// Serves new clients until `stop`. Open connections go on until the listener is dropped.
    pub async fn accept<T>(&mut self, port: &TcpListener, stop: impl Future<Output = T>) -> T {
        let (mut stop, limits) = (pin!(stop), self.limits.clone());
        let mut sweeps = interval(SWEEP_PERIOD);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // A client that waits for room leaves the later ones in the kernel's queue.
        let mut has_room = CancellationToken::new();
        has_room.cancel();
        loop {
            tokio::select! {
                result = &mut stop => return result,
                _ = sweeps.tick() => self.close_idle(IDLE_LIMIT),
                () = limits.pressure.notified() => self.close_idle(QUIET),
                Some(_) = self.connections.join_next() => {}
                accepted = async { has_room.cancelled().await; port.accept().await } => {
                    match accepted.and_then(|(stream, address)| self.serve(stream, address)) {
                        Ok(admitted) => has_room = admitted,
                        Err(cause) => {
                            tracing::warn!("cannot accept a client: {cause}");
                            sleep(ACCEPT_PAUSE).await;
                        }
                    }
                }
            }
        }
    }

    /// Serves the clients that are in the port's queue, which closing it would reset.
    pub fn close(&mut self, port: TcpListener) {
        let Ok(port) = port.into_std() else { return };
        while let Ok((stream, address)) = port.accept() {
            let stream = stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream));
            stream.and_then(|stream| self.serve(stream, address)).ok();
        }
    }

    /// From now on each response ends its connection, which no client can take for a failure.
    /// The future closes those that stay idle, and is ready when all present ones have ended.
    pub fn drain(&mut self) -> impl Future<Output = ()> + use<H> {
        self.draining.store(true, Relaxed);
        let (mut peers, mut close_at) = (self.peers.clone(), Some(Instant::now() + QUIET));
        async move {
            while let Some(last) = peers.last() {
                if last.strong_count() == 0 {
                    peers.pop();
                } else if close_at.take_if(|at| *at <= Instant::now()).is_some() {
                    peers.iter().filter_map(Weak::upgrade).for_each(|peer| peer.closing.cancel());
                } else {
                    sleep(DRAIN_CHECK).await;
                }
            }
        }
    }

    fn close_idle(&self, limit: Duration) {
        self.peers.iter().filter_map(Weak::upgrade).for_each(|peer| peer.close_if_idle_for(limit));
    }

    /// The token is cancelled once the limits have let the client in.
    fn serve(&mut self, stream: TcpStream, address: SocketAddr) -> io::Result<CancellationToken> {
        stream.set_nodelay(true).ok();
        let peer =
            Arc::new(Peer::new(&stream, address, self.tls.is_some(), self.draining.clone())?);
        if self.peers.len() > 2 * self.connections.len() + 64 {
            self.peers.retain(|peer| peer.strong_count() > 0);
        }
        self.peers.push(Arc::downgrade(&peer));
        let (handler, tls, limits) = (self.handler.clone(), self.tls.clone(), self.limits.clone());
        let (room, admitted) = (limits.admit_client().now_or_never(), CancellationToken::new());
        let waiting = Some(admitted.clone().drop_guard()).filter(|_| room.is_none());
        self.connections.spawn(async move {
            // Waiting for room is not being idle.
            peer.begin_request();
            let _room = match room {
                Some(room) => room,
                None => Box::pin(limits.admit_client()).await,
            };
            peer.end_request();
            drop(waiting);
            let opening = Box::pin(peer.closing.run_until_cancelled(open(stream, tls)));
            match opening.await {
                Some(Ok(connection)) if connection.input.starts_with(HTTP2_PREFACE) => {
                    let (reader, writer) = tokio::io::split(connection.io);
                    let io =
                        tokio::io::join(io::Cursor::new(connection.input).chain(reader), writer);
                    Box::pin(http2::serve(io, &handler, &peer)).await;
                }
                Some(Ok(connection)) => http1::serve(connection, &*handler, &peer).await,
                _ => {}
            }
        });
        Ok(admitted)
    }
}

/// Reads enough to tell the HTTP version.
async fn open(stream: TcpStream, tls: Option<Arc<Acceptor>>) -> io::Result<http1::Connection> {
    let io: Box<dyn Io> = match tls {
        None => Box::new(stream),
        Some(tls) => {
            Box::new(TlsStream::from(timeout(HANDSHAKE_LIMIT, tls.accept(stream)).await??))
        }
    };
    let mut connection = http1::Connection::new(io);
    while connection.input.len() < HTTP2_PREFACE.len()
        && HTTP2_PREFACE.starts_with(&connection.input)
        && poll_fn(|context| connection.poll_fill(context)).await?
    {}
    Ok(connection)
}
