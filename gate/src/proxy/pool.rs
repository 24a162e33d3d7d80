//! The idle HTTP/1.1 connections to one upstream.
//!
//! A request that is sent just as the upstream closes its connection is lost. That is harmless if
//! the request can be sent again. For the others, the pool makes it as unlikely as it cheaply can.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use tokio::sync::OwnedSemaphorePermit;

use super::http1;

/// The proxy closes first: common servers wait two seconds or more.
pub const IDLE_LIMIT: Duration = Duration::from_secs(1);
// Connections that are opened only for safety's sake are rationed, since each leaves one of about
// 28,000 ports in TIME_WAIT for a minute.
const FRESH_INTERVAL: Duration = Duration::from_millis(10);
const FRESH_BURST: u32 = 100;
/// An upstream that has just closed a connection unannounced is likely to close more.
const WARY_PERIOD: Duration = Duration::from_secs(10);
const WARY_BURST: u32 = 10_000;
/// No idle timeout is this short.
const JUST_USED: Duration = Duration::from_millis(50);

pub struct Pooled {
    pub client: http1::Client,
    pub source: Option<IpAddr>,
    pub _file: OwnedSemaphorePermit,
}

pub struct Pool {
    /// Each with the time of its last use. The most recently used is last.
    idle: Vec<(Box<Pooled>, Instant)>,
    /// When the ration of new connections is whole again.
    refilled_at: Instant,
    wary_until: Instant,
}

impl Pool {
    pub fn new() -> Self {
        Self { idle: Vec::new(), refilled_at: Instant::now(), wary_until: Instant::now() }
    }

    /// `None` asks for a new connection. That replaces an idle one, so their number does not grow.
    pub fn take(&mut self, source: Option<IpAddr>, can_resend: bool) -> Option<Box<Pooled>> {
        let newest = self.idle.iter().rposition(|(idle, _)| idle.source == source)?;
        let (mut pooled, used) = self.idle.remove(newest);
        let now = Instant::now();
        let is_open = if can_resend { pooled.client.seems_open() } else { pooled.client.is_open() };
        if !is_open {
            self.distrust();
            return None;
        }
        let is_fit = match can_resend {
            true => now - used < IDLE_LIMIT,
            false => !self.affords_fresh(now) && now - used < JUST_USED,
        };
        is_fit.then_some(pooled)
    }

    pub fn put(&mut self, pooled: Box<Pooled>) {
        self.idle.push((pooled, Instant::now()));
    }

    /// The upstream has closed a connection unannounced. If it is reloading, it closes them all.
    pub fn distrust(&mut self) {
        self.clear();
        self.wary_until = Instant::now() + WARY_PERIOD;
    }

    pub fn clear(&mut self) {
        self.idle.clear();
    }

    pub fn close_old(&mut self) {
        self.idle.retain(|(_, used)| used.elapsed() < IDLE_LIMIT);
    }

    fn affords_fresh(&mut self, now: Instant) -> bool {
        let burst = if now < self.wary_until { WARY_BURST } else { FRESH_BURST };
        let is_affordable = self.refilled_at < now + FRESH_INTERVAL * burst;
        if is_affordable {
            self.refilled_at = self.refilled_at.max(now) + FRESH_INTERVAL;
        }
        is_affordable
    }
}
