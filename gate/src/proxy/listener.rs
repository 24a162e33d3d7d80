//! Accepts clients and serves their connections.

use std::{
    convert::Infallible,
    future::poll_fn,
    pin::{Pin, pin},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU8, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{FutureExt, task::AtomicWaker};
use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{Handler, background::Background, dial::Io, headers::is_grpc};

/// Accepting fails when descriptors run out, and would spin without a pause.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(20);
/// The limit on a message's head, and on what one connection buffers of a body.
pub(super) const MAX_BUFFER: usize = 64 << 10;
const MAX_STREAMS: u32 = 256;
const STREAM_WINDOW: u32 = 256 << 10;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);
/// How long to await the answer to a request whose client has left. Longer than any hold.
const ABANDONED_LIMIT: Duration = Duration::from_secs(15 * 60);

// One sweep for all connections spares each request a timer. The limits count sweeps that found no
// request, and outlast the idle limits of common clients and load balancers.
const SWEEP_PERIOD: Duration = Duration::from_secs(60);
const SWEEPS_UNTIL_GOODBYE: u8 = 11;
const SWEEPS_UNTIL_DROP: u8 = 12;

/// A client's connection. Each of its open requests holds a clone of the `Arc`.
pub struct Peer {
    pub(super) background: Arc<Background>,
    quiet_sweeps: AtomicU8,
    closing: AtomicBool,
    task: AtomicWaker,
    _slot: OwnedSemaphorePermit,
}

pub struct Listener<H> {
    handler: Arc<H>,
    tls: Option<TlsAcceptor>,
    http: Arc<auto::Builder<TokioExecutor>>,
    slots: Arc<Semaphore>,
    background: Arc<Background>,
    connections: JoinSet<()>,
    peers: Vec<Weak<Peer>>,
}

impl<H: Handler> Listener<H> {
    pub fn new(handler: Arc<H>, tls: Option<TlsAcceptor>, max_connections: usize) -> Self {
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1()
            .writev(false)
            .auto_date_header(false)
            .header_read_timeout(None)
            .max_buf_size(MAX_BUFFER);
        http.http2()
            .auto_date_header(false)
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_BUFFER as u32)
            // Held bodies must leave window for the streams that are draining, and for the test's.
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS);
        Self {
            handler,
            tls,
            http: Arc::new(http),
            slots: Arc::new(Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS))),
            background: Arc::new(Background::new()),
            connections: JoinSet::new(),
            peers: Vec::new(),
        }
    }

    /// Serves until `stop`, then closes the port. Open connections go on.
    pub async fn accept(&mut self, port: TcpListener, stop: impl Future<Output = ()>) {
        let mut stop = pin!(stop);
        let mut sweeps = tokio::time::interval(SWEEP_PERIOD);
        sweeps.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let slots = self.slots.clone();
            tokio::select! {
                () = &mut stop => return,
                _ = sweeps.tick() => self.sweep(),
                Some(_) = self.connections.join_next() => {}
                Some((stream, slot)) = next_client(&port, slots) => self.serve(stream, slot),
            }
        }
    }

    /// Lets open requests finish for up to `grace`. Dropping the listener cuts them at once.
    pub async fn finish(mut self, grace: Duration) {
        for peer in self.peers.iter().filter_map(Weak::upgrade) {
            peer.close();
        }
        let all_done = async {
            while self.connections.join_next().await.is_some() {}
            self.background.finished().await;
        };
        if timeout(grace, all_done).await.is_err() {
            tracing::warn!("cutting the requests that are still open after {grace:?}");
        }
    }

    fn sweep(&mut self) {
        self.peers.retain(|peer| {
            let has_requests = peer.strong_count() > 1;
            let Some(peer) = peer.upgrade() else { return false };
            let quiet = if has_requests { 0 } else { peer.quiet_sweeps.load(Relaxed) + 1 };
            peer.quiet_sweeps.store(quiet.min(SWEEPS_UNTIL_DROP), Relaxed);
            if quiet >= SWEEPS_UNTIL_GOODBYE {
                peer.close();
            }
            true
        });
    }

    fn serve(&mut self, stream: TcpStream, slot: OwnedSemaphorePermit) {
        let peer = Arc::new(Peer {
            background: self.background.clone(),
            quiet_sweeps: AtomicU8::new(0),
            closing: AtomicBool::new(false),
            task: AtomicWaker::new(),
            _slot: slot,
        });
        if self.peers.len() > 2 * self.connections.len() + 64 {
            self.peers.retain(|peer| peer.strong_count() > 0);
        }
        self.peers.push(Arc::downgrade(&peer));
        stream.set_nodelay(true).ok();
        let (handler, http) = (self.handler.clone(), self.http.clone());
        match self.tls.clone() {
            None => self.connections.spawn(converse(stream, handler, http, peer)),
            Some(tls) => self.connections.spawn(async move {
                if let Ok(Ok(stream)) = timeout(HANDSHAKE_LIMIT, tls.accept(stream)).await {
                    converse(Box::new(stream), handler, http, peer).await;
                }
            }),
        };
    }
}

impl<H> Drop for Listener<H> {
    fn drop(&mut self) {
        self.background.stop();
    }
}

impl Peer {
    fn close(&self) {
        self.closing.store(true, Relaxed);
        self.task.wake();
    }
}

async fn next_client(
    port: &TcpListener,
    slots: Arc<Semaphore>,
) -> Option<(TcpStream, OwnedSemaphorePermit)> {
    let slot = slots.acquire_owned().await.ok()?;
    loop {
        match port.accept().await {
            Ok((stream, _)) => return Some((stream, slot)),
            Err(cause) => tracing::warn!("cannot accept a client: {cause}"),
        }
        sleep(ACCEPT_PAUSE).await;
    }
}

async fn converse<H: Handler>(
    stream: impl Io + 'static,
    handler: Arc<H>,
    http: Arc<auto::Builder<TokioExecutor>>,
    peer: Arc<Peer>,
) {
    let service = service_fn(|request| {
        peer.quiet_sweeps.store(0, Relaxed);
        let grpc = is_grpc(&request);
        let work = Box::pin(handler.clone().handle(Box::new(request), peer.clone()));
        Persistent { work: Some(work), background: peer.background.clone() }.map(
            move |mut response| {
                if grpc {
                    response.body_mut().drop_own_text();
                }
                Ok::<_, Infallible>(response)
            },
        )
    });
    let mut connection = pin!(http.serve_connection_with_upgrades(TokioIo::new(stream), service));
    let (mut registered, mut said_goodbye) = (false, false);
    poll_fn(|context| {
        if !std::mem::replace(&mut registered, true) {
            peer.task.register(context.waker());
        }
        if connection.as_mut().poll(context).is_ready()
            || peer.quiet_sweeps.load(Relaxed) >= SWEEPS_UNTIL_DROP
        {
            return Poll::Ready(());
        }
        if !said_goodbye && peer.closing.load(Relaxed) {
            (registered, said_goodbye) = (false, true);
            connection.as_mut().graceful_shutdown();
            context.waker().wake_by_ref();
        }
        Poll::Pending
    })
    .await;
}

/// hyper drops a request's future when its client leaves. But a held request must still be
/// delivered, and a delivered one is inside the upstream until that answers.
struct Persistent<F: Future<Output: Send> + Send + 'static> {
    work: Option<Pin<Box<F>>>,
    background: Arc<Background>,
}

impl<F: Future<Output: Send> + Send + 'static> Future for Persistent<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(work) = &mut self.work else { return Poll::Pending };
        let response = ready!(work.as_mut().poll(context));
        self.work = None;
        Poll::Ready(response)
    }
}

impl<F: Future<Output: Send> + Send + 'static> Drop for Persistent<F> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take() {
            self.background.adopt(ABANDONED_LIMIT, work);
        }
    }
}
