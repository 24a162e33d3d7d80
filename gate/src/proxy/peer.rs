//! A client's connection, as the listener and the handler see it.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use crate::lock;

pub struct Peer {
    pub address: IpAddr,
    pub address_text: String,
    pub is_secure: bool,
    /// The address from which to call an upstream on loopback, so that only a caller at localhost
    /// looks like one.
    pub source: Option<IpAddr>,
    /// The connection is to close once it has no request.
    pub closing: CancellationToken,
    /// The listener is shutting down, so each response is its connection's last.
    draining: Arc<AtomicBool>,
    /// The number of open requests, and when the last one ended.
    activity: Mutex<(usize, Instant)>,
}

impl Peer {
    pub fn new(
        stream: &TcpStream,
        address: SocketAddr,
        is_secure: bool,
        draining: Arc<AtomicBool>,
    ) -> io::Result<Self> {
        let address = address.ip().to_canonical();
        let source = match address {
            IpAddr::V4(Ipv4Addr::LOCALHOST) | IpAddr::V6(Ipv6Addr::LOCALHOST) => None,
            _ if address.is_loopback() => Some(address),
            _ => Some(stream.local_addr()?.ip().to_canonical()),
        };
        Ok(Self {
            address,
            address_text: address.to_string(),
            is_secure,
            source,
            closing: CancellationToken::new(),
            draining,
            activity: Mutex::new((0, Instant::now())),
        })
    }

    pub fn is_localhost(&self) -> bool {
        self.source.is_none()
    }

    pub fn scheme(&self) -> &'static str {
        if self.is_secure { "https" } else { "http" }
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    pub fn begin_request(&self) {
        lock(&self.activity).0 += 1;
    }

    pub fn end_request(&self) {
        let mut activity = lock(&self.activity);
        *activity = (activity.0 - 1, Instant::now());
    }

    pub fn close_if_idle_for(&self, limit: Duration) {
        let (open, since) = *lock(&self.activity);
        if open == 0 && since.elapsed() >= limit {
            self.closing.cancel();
        }
    }
}
