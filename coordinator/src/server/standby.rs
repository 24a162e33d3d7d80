//! Waiting for the lead of a shared database.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    time::Duration,
};

use insitu_store::{Election, HEARTBEAT, Postgres, SERVER, Store};
use tokio::{
    net::{ToSocketAddrs, lookup_host},
    sync::watch,
    time::{sleep, timeout},
};

use super::{Process, routing::Routing};
use crate::Error;

/// Until a new leader has stored its address, that of the one before is found.
const ROUNDS_TO_ANNOUNCE: u32 = 8;
const LOOKUP_LIMIT: Duration = Duration::from_secs(1);
/// Reserved for documentation (RFC 5737), so no machine has another route to it.
const BY_DEFAULT_ROUTE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(203, 0, 113, 1)), 1);

/// Returns the store whose session holds the lead.
pub(super) async fn wait_for_lead(process: &Process, routing: &watch::Sender<Routing>) -> Store {
    let (mut last_cause, mut last_term) = (String::new(), None);
    loop {
        let cause = match campaign(process, routing, &mut last_term).await {
            Ok(store) => return store,
            Err(error) => error.to_string(),
        };
        if cause != last_cause {
            tracing::warn!("cannot stand for election, and trying again: {cause}");
            last_cause = cause;
        }
        sleep(HEARTBEAT).await;
    }
}

async fn campaign(
    process: &Process,
    routing: &watch::Sender<Routing>,
    last_term: &mut Option<i64>,
) -> Result<Store, Error> {
    let own = advertised(process).await;
    let store = Store::open(&process.database, SERVER)?;
    store.stand_for_election().await?;
    let mut rounds_misdirected = None;
    loop {
        match store.try_to_lead(&own).await? {
            Election::Won { term } => {
                tracing::info!(term, "this coordinator leads, at {own}");
                routing.send_replace(Routing::Wait);
                return Ok(store);
            }
            Election::Lost { term, leader } if last_term.replace(term) == Some(term) => {
                rounds_misdirected = rounds_misdirected.map(|rounds: u32| rounds.saturating_add(1));
                if rounds_misdirected == Some(ROUNDS_TO_ANNOUNCE) {
                    tracing::warn!(
                        "no connection can be passed on, as the leader's address {leader} leads here; give each coordinator --advertise"
                    );
                }
            }
            // A connection passed on to this coordinator's own port would go round for ever.
            Election::Lost { leader, .. }
                if leader.is_empty() || leader == own || leads_here(process, &leader).await =>
            {
                rounds_misdirected = Some(0);
                routing.send_replace(Routing::Wait);
            }
            Election::Lost { term, leader } => {
                tracing::info!(term, "standing by for the leader at {leader}");
                rounds_misdirected = None;
                routing.send_replace(Routing::Forward(leader));
            }
        }
        sleep(HEARTBEAT).await;
    }
}

async fn resolve(address: impl ToSocketAddrs) -> Vec<SocketAddr> {
    let found = timeout(LOOKUP_LIMIT, lookup_host(address)).await;
    found.into_iter().flatten().flatten().collect()
}

async fn leads_here(process: &Process, address: &str) -> bool {
    let own = process.port.address;
    let is_of_this_machine = |ip| UdpSocket::bind((ip, 0)).is_ok();
    resolve(address).await.into_iter().any(|found| {
        found == own
            || (own.ip().is_unspecified()
                && found.port() == own.port()
                && is_of_this_machine(found.ip()))
    })
}

/// A port on all interfaces is reached at the address that this machine has on the way to the
/// database, or with the database on this machine, on its default route.
async fn advertised(process: &Process) -> String {
    let mut address = process.port.address;
    if let Some(given) = &process.settings.advertise {
        return given.clone();
    }
    if address.ip().is_unspecified() {
        let database = process.settings.store.as_ref().map(Postgres::host).unwrap_or_default();
        let ends = resolve((database.as_str(), 1)).await.into_iter().chain([BY_DEFAULT_ROUTE]);
        let mut own =
            ends.filter(|end| end.is_ipv4() || address.is_ipv6()).filter_map(own_ip_towards);
        address.set_ip(own.find(|ip| !ip.is_loopback()).unwrap_or(Ipv4Addr::LOCALHOST.into()));
    }
    address.to_string()
}

/// Connecting a datagram socket only chooses a route, and sends nothing.
fn own_ip_towards(end: SocketAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if end.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(end).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
}
