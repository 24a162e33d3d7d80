//! One upstream and the connections kept open to it.

use std::{
    future::poll_fn,
    io,
    net::IpAddr,
    sync::{Arc, Mutex, Weak},
    task::{Context, Poll},
    time::Duration,
};

use http::{HeaderMap, Method, Uri, Version};
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, sleep, timeout},
};

use super::{
    Dialer, Limits,
    dial::{CONNECT_LIMIT, Io},
    http1, http2,
    message::{Framing, Request, Response, Stream},
    origin::Origin,
    pool::{IDLE_LIMIT, Pool, Pooled},
};
use crate::{Error, Protocol, lock};

const REDIAL_PAUSE: Duration = Duration::from_millis(20);

pub struct Upstream {
    pub(super) origin: Origin,
    dialer: Dialer,
    protocol: Protocol,
    limits: Arc<Limits>,
    idle: Mutex<Pool>,
    /// The HTTP/2 connections, by their source address.
    shared: tokio::sync::Mutex<Vec<(Option<IpAddr>, http2::Client)>>,
}

/// The upstream's side of an exchange.
pub enum Link {
    Http1(Box<Pooled>),
    Http2(Box<http2::Call>),
}

/// The kind of connection that a request needs.
#[derive(Clone, Copy)]
pub struct Route {
    pub http2: bool,
    pub source: Option<IpAddr>,
    /// How long refused connections are tried again.
    pub patience: Duration,
}

impl Upstream {
    pub fn new(dialer: Dialer, address: &Uri, protocol: Protocol) -> Result<Arc<Self>, Error> {
        Self::limited(dialer, address, protocol, Limits::none())
    }

    pub fn limited(
        dialer: Dialer,
        address: &Uri,
        protocol: Protocol,
        limits: Arc<Limits>,
    ) -> Result<Arc<Self>, Error> {
        let (origin, idle, shared) = (Origin::new(address)?, Pool::new().into(), Vec::new().into());
        let upstream = Arc::new(Self { origin, dialer, protocol, limits, idle, shared });
        tokio::spawn(close_idle(Arc::downgrade(&upstream)));
        Ok(upstream)
    }

    pub fn reload_certificates(&self) -> Result<(), Error> {
        self.dialer.reload_certificates()
    }

    /// Sends `OPTIONS` with these headers to a server whose HTTP version is not known.
    pub async fn ask_options(self: Arc<Self>, headers: HeaderMap) -> io::Result<HeaderMap> {
        let mut request = Request {
            method: Method::OPTIONS,
            target: "/".into(),
            version: Version::HTTP_11,
            fields: (&headers).into(),
            framing: Framing::EMPTY,
            public_host: None,
        };
        self.origin.address(&mut request);
        let route = |http2| Route { http2, source: None, patience: Duration::ZERO };
        match self.ask(self.connect(route(false)).await?, &request).await {
            Err(_) => self.ask(self.connect(route(true)).await?, &request).await,
            answer => answer,
        }
    }

    async fn ask(&self, mut link: Link, request: &Request) -> io::Result<HeaderMap> {
        link.send_head(request, &self.origin)?;
        poll_fn(|context| link.stream().poll_flush(context)).await?;
        let response = poll_fn(|context| link.poll_head(context)).await?;
        response.fields.to_map().map_err(io::Error::other)
    }

    pub(super) fn takes_http2(&self, request: &Request) -> bool {
        self.protocol == Protocol::Http2 || request.is_grpc()
    }

    pub(super) fn reuse(&self, route: Route, can_resend: bool) -> Option<Link> {
        if route.http2 {
            return None;
        }
        lock(&self.idle).take(route.source, can_resend).map(Link::Http1)
    }

    /// Offers the connection to later requests, unless others are waiting for its file.
    pub(super) fn recycle(&self, link: Link) {
        if let Link::Http1(pooled) = link
            && pooled.client.is_reusable()
            && self.limits.shortage().is_none()
        {
            lock(&self.idle).put(pooled);
        }
    }

    pub(super) fn distrust_idle(&self) {
        lock(&self.idle).distrust();
    }

    /// A new HTTP/1.1 connection, or a stream on an HTTP/2 connection that has room.
    pub(super) async fn connect(&self, route: Route) -> io::Result<Link> {
        if !route.http2 {
            let (io, _file) = self.dial(route).await?;
            let client = http1::Client::new(http1::Connection::new(io));
            return Ok(Link::Http1(Box::new(Pooled { client, source: route.source, _file })));
        }
        let mut shared = self.shared.lock().await;
        shared.retain(|(_, client)| !client.is_closing());
        let client = match shared.iter().find(|(from, it)| *from == route.source && it.has_room()) {
            Some((_, client)) => client.clone(),
            None => {
                let (io, file) = self.dial(route).await?;
                let client = http2::Client::start(io, file).await?;
                shared.push((route.source, client.clone()));
                client
            }
        };
        Ok(Link::Http2(Box::new(client.call())))
    }

    async fn dial(&self, route: Route) -> io::Result<(Box<dyn Io>, OwnedSemaphorePermit)> {
        if self.limits.shortage().is_some() {
            lock(&self.idle).clear();
        }
        let shortage = |_| io::Error::other(self.limits.shortage().unwrap_or("no file is free"));
        let file = timeout(CONNECT_LIMIT, self.limits.open_file()).await.map_err(shortage)??;
        let give_up = Instant::now() + route.patience;
        loop {
            match self.dialer.dial(route.http2, route.source).await {
                Err(_) if Instant::now() < give_up => sleep(REDIAL_PAUSE).await,
                outcome => return Ok((outcome?, file)),
            }
        }
    }
}

impl Link {
    pub fn stream(&mut self) -> &mut dyn Stream {
        match self {
            Self::Http1(pooled) => &mut pooled.client.connection,
            Self::Http2(call) => &mut call.bodies,
        }
    }

    /// After an error, nothing was sent.
    pub fn send_head(&mut self, request: &Request, origin: &Origin) -> io::Result<()> {
        match self {
            Self::Http1(pooled) => pooled.client.send_head(request),
            Self::Http2(call) => call.send_head(request, &origin.scheme)?,
        }
        Ok(())
    }

    pub fn poll_head(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Response>> {
        match self {
            Self::Http1(pooled) => pooled.client.poll_head(context),
            Self::Http2(call) => call.poll_head(context),
        }
    }

    pub fn http1(&mut self) -> Option<&mut http1::Connection> {
        match self {
            Self::Http1(pooled) => Some(&mut pooled.client.connection),
            Self::Http2(_) => None,
        }
    }
}

async fn close_idle(upstream: Weak<Upstream>) {
    loop {
        sleep(IDLE_LIMIT).await;
        let Some(upstream) = upstream.upgrade() else { return };
        lock(&upstream.idle).close_old();
    }
}
