//! One upstream and the connections kept open to it.

use std::{
    io,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use bytes::Bytes;
use http::{Method, Request, Response, Uri};
use http_body_util::{Either, Empty};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustix::time::{ClockId, clock_gettime};
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep},
};

use super::{Dialer, dial::Io, headers, listener::MAX_BUFFER};
use crate::{Error, Protocol, error::with_causes, lock};

/// A request sent just as the upstream closes an idle connection is lost, and a hold leaves all
/// connections idle. So close first: common servers wait two seconds or more.
const IDLE_LIMIT: Duration = Duration::from_secs(1);
/// The least that RFC 9113 advises a server to allow. More would queue behind endless streams.
const STREAMS_PER_CONNECTION: usize = 100;
const REDIAL_PAUSE: Duration = Duration::from_millis(20);

pub type Outgoing = Either<Incoming, Empty<Bytes>>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("cannot connect: {0}")]
    Connect(#[from] io::Error),
    #[error("{}", with_causes(.0))]
    Exchange(#[from] hyper::Error),
}

pub struct Upstream {
    dialer: Dialer,
    pub(super) origin: headers::Origin,
    protocol: Protocol,
    /// Each with the time at which it becomes too old. The most recently used is last.
    idle: Mutex<Vec<(Exclusive, Duration)>>,
    recycled: Notify,
    /// How many more HTTP/1.1 connections may be opened.
    room: Arc<Semaphore>,
    /// Each open stream holds a clone of its connection's `Arc`.
    shared: tokio::sync::Mutex<Vec<Arc<http2::SendRequest<Outgoing>>>>,
}

/// An HTTP/1.1 connection.
pub struct Exclusive {
    sender: http1::SendRequest<Outgoing>,
    _room: OwnedSemaphorePermit,
}

/// A request's claim on a connection.
pub enum Link {
    Http1(Exclusive, Arc<Upstream>),
    Http2(Arc<http2::SendRequest<Outgoing>>),
}

impl Upstream {
    pub fn new(dialer: Dialer, address: &Uri, protocol: Protocol) -> Result<Arc<Self>, Error> {
        Self::limited(dialer, address, protocol, Semaphore::MAX_PERMITS)
    }

    /// Requests that find all `connections` busy wait for one.
    pub fn limited(
        dialer: Dialer,
        address: &Uri,
        protocol: Protocol,
        connections: usize,
    ) -> Result<Arc<Self>, Error> {
        let origin = headers::Origin::new(address)?;
        let room = Arc::new(Semaphore::new(connections.min(Semaphore::MAX_PERMITS)));
        let (idle, recycled, shared) = Default::default();
        let upstream = Arc::new(Self { dialer, origin, protocol, idle, recycled, room, shared });
        tokio::spawn(close_idle(Arc::downgrade(&upstream)));
        Ok(upstream)
    }

    pub(super) fn takes_http2<B>(&self, request: &Request<B>) -> bool {
        self.protocol == Protocol::Http2 || headers::is_grpc(request)
    }

    /// Sends `OPTIONS` with these headers to a server whose HTTP version is not known.
    pub async fn ask_options(
        self: Arc<Self>,
        headers: http::HeaderMap,
    ) -> Result<http::HeaderMap, Failure> {
        let ask = async |http2| {
            let mut request = Request::new(Either::Right(Empty::new()));
            *request.method_mut() = Method::OPTIONS;
            *request.headers_mut() = headers.clone();
            self.origin.address(&mut request, http2).map_err(io::Error::other)?;
            let (response, _) = self.send(Box::new(request), http2, Duration::ZERO).await?;
            Ok(response.into_parts().0.headers)
        };
        match ask(false).await {
            Err(Failure::Exchange(_)) => ask(true).await,
            answer => answer,
        }
    }

    /// Only a request of which no byte was sent is tried on another connection.
    /// Refused connections are tried again for `patience`.
    pub(super) async fn send(
        self: &Arc<Self>,
        mut request: Box<Request<Outgoing>>,
        http2: bool,
        patience: Duration,
    ) -> Result<(Response<Incoming>, Link), Failure> {
        let mut new_connections = 0;
        loop {
            let mut link = match if http2 { None } else { self.take_idle() } {
                Some(link) => link,
                None => {
                    new_connections += 1;
                    // Boxed, so that their large state is not part of every request's.
                    if http2 {
                        Box::pin(self.share(patience)).await?
                    } else {
                        Box::pin(self.connect(patience)).await?
                    }
                }
            };
            let sent = match &mut link {
                Link::Http1(connection, _) => connection.sender.try_send_request(*request).await,
                Link::Http2(sender) => (**sender).clone().try_send_request(*request).await,
            };
            match sent {
                Ok(response) => return Ok((response, link)),
                Err(mut failure) => match failure.take_message() {
                    Some(unsent) if new_connections < 3 => *request = unsent,
                    _ => return Err(failure.into_error().into()),
                },
            }
        }
    }

    fn take_idle(self: &Arc<Self>) -> Option<Link> {
        let (connection, too_old) = lock(&self.idle).pop()?;
        (coarse_now() < too_old).then(|| Link::Http1(connection, self.clone()))
    }

    fn put_idle(&self, connection: Exclusive) {
        lock(&self.idle).push((connection, coarse_now() + IDLE_LIMIT));
        self.recycled.notify_one();
    }

    async fn connect(self: &Arc<Self>, patience: Duration) -> Result<Link, Failure> {
        let room = loop {
            tokio::select! {
                biased;
                room = self.room.clone().acquire_owned() => break room.map_err(io::Error::other)?,
                () = self.recycled.notified() => if let Some(link) = self.take_idle() {
                    return Ok(link);
                },
            }
        };
        let stream = self.dial(false, patience).await?;
        // One `send` of a copy costs less than `writev`, which goes through the file layer.
        let (sender, connection) =
            http1::Builder::new().writev(false).max_buf_size(MAX_BUFFER).handshake(stream).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(Link::Http1(Exclusive { sender, _room: room }, self.clone()))
    }

    async fn share(&self, patience: Duration) -> Result<Link, Failure> {
        let mut shared = self.shared.lock().await;
        shared.retain(|sender| !sender.is_closed());
        let has_room = |sender: &&Arc<_>| Arc::strong_count(sender) <= STREAMS_PER_CONNECTION;
        if let Some(sender) = shared.iter().find(has_room) {
            return Ok(Link::Http2(sender.clone()));
        }
        let stream = self.dial(true, patience).await?;
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            // Streams whose clients read slowly must not use up the window of the others.
            .initial_stream_window_size(1 << 20)
            .initial_connection_window_size((STREAMS_PER_CONNECTION as u32) << 20)
            .max_header_list_size(MAX_BUFFER as u32)
            .handshake(stream)
            .await?;
        tokio::spawn(connection);
        let sender = Arc::new(sender);
        shared.push(sender.clone());
        Ok(Link::Http2(sender))
    }

    async fn dial(&self, http2: bool, patience: Duration) -> io::Result<TokioIo<Box<dyn Io>>> {
        let give_up = Instant::now() + patience;
        loop {
            match self.dialer.dial(http2).await {
                Err(_) if Instant::now() < give_up => sleep(REDIAL_PAUSE).await,
                outcome => return outcome.map(TokioIo::new),
            }
        }
    }
}

impl Link {
    /// Offers the connection to later requests, once the response has been read to its end.
    pub fn recycle(self) {
        let Self::Http1(mut connection, upstream) = self else { return };
        if connection.sender.is_ready() {
            upstream.put_idle(connection);
        } else if !connection.sender.is_closed()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move {
                if connection.sender.ready().await.is_ok() {
                    upstream.put_idle(connection);
                }
            });
        }
    }
}

/// Read twice for each request, and several times cheaper than the exact clock.
fn coarse_now() -> Duration {
    clock_gettime(ClockId::MonotonicCoarse).try_into().unwrap_or_default()
}

async fn close_idle(upstream: Weak<Upstream>) {
    loop {
        sleep(IDLE_LIMIT).await;
        let Some(upstream) = upstream.upgrade() else { return };
        lock(&upstream.idle).retain(|(_, too_old)| coarse_now() < *too_old);
    }
}
