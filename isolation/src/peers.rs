//! Where a copy's or a program's connections to other components go.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use insitu_model::{Address, StoreKind};

use crate::{
    Error, Purpose,
    seal::{Route, Tls},
    setup::Setup,
};

/// The address of a peer that the test never reaches. Nothing listens there.
pub const NOWHERE: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1));

/// Where the calls to another component go: a live address, or a copy's listener.
#[derive(Clone, Debug)]
pub struct Peer {
    pub name: String,
    pub address: Address,
}

impl Peer {
    pub(crate) fn is_barred(&self) -> bool {
        self.address.authority() == NOWHERE.to_string()
    }
}

/// A peer as this node reaches it: through a tagging proxy if it can take a tag.
pub(crate) struct Reached {
    pub peer: Peer,
    /// Where it was before the proxy.
    behind: Address,
}

impl Reached {
    pub async fn open(peer: &Peer, purpose: Purpose, setup: &Setup) -> Result<Self, Error> {
        let (mut peer, behind) = (peer.clone(), peer.address.clone());
        if behind.is_http() && !peer.is_barred() {
            peer.address = setup.tagging_proxy(&behind, purpose).await?;
        }
        Ok(Self { peer, behind })
    }

    /// For a copy that must tag its own calls.
    pub async fn watched(caller: &str, peer: &Peer, setup: &Setup) -> Result<Self, Error> {
        let mut reached = Self::direct(peer.clone());
        if peer.address.is_http() && !peer.is_barred() {
            reached.peer.address = setup.watch_hop(caller, peer).await?;
        }
        Ok(reached)
    }

    /// Without a tagging proxy.
    pub fn direct(peer: Peer) -> Self {
        Self { behind: peer.address.clone(), peer }
    }

    /// One for the address that variables give, and one for each of the peer's among `live`.
    pub fn routes(&self, live: &[(String, Address)]) -> Vec<Route> {
        let Peer { name, address: given } = &self.peer;
        let own =
            live.iter().filter(|(component, _)| component == name).map(|(_, address)| address);
        let is_copy = !own.clone().any(|live| live.authority() == self.behind.authority());
        let to = (!self.peer.is_barred()).then(|| given.clone());
        let route = |address: &Address| Route {
            host: address.host(),
            port: address.port(),
            to: to.clone(),
            tls: match StoreKind::at(address) {
                _ if address == given => Tls::Never,
                Some(StoreKind::Postgres) if is_copy => Tls::OnRequest,
                _ if address.is_tls() && (is_copy || address.is_http()) => Tls::Always,
                _ => Tls::Never,
            },
            deliveries: None,
        };
        [given].into_iter().chain(own).map(route).collect()
    }
}
