//! Picks free ports.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::TcpListener,
};

use insitu_model::CopyVariable;

use super::CopyOrder;
use crate::{Error, relay::LOOPBACK};

pub(super) type NamedPorts = BTreeMap<String, u16>;

/// Ports that were free a moment ago.
pub(super) struct Ports {
    pub main: u16,
    pub named: NamedPorts,
}

impl Ports {
    pub fn pick(order: &CopyOrder) -> Result<Self, Error> {
        let names = order.duplicate.variables().filter_map(|variable| match variable {
            CopyVariable::Port(name) => name,
            _ => None,
        });
        let is_further = |name: &&str| !order.peers.iter().any(|peer| peer.name == *name);
        let names: BTreeSet<_> = names.filter(is_further).collect();

        // The listeners stay open until all ports are picked, so that no port comes up twice.
        let mut listeners = Vec::new();
        let mut pick = || loop {
            let listener = TcpListener::bind((LOOPBACK, 0))?;
            let port = listener.local_addr()?.port();
            listeners.push(listener);
            // Skips live components' ports, which are free while they restart.
            if !order.live.iter().any(|(_, address)| address.port() == port) {
                return io::Result::Ok(port);
            }
        };
        let picked = pick().and_then(|main| {
            let named = names.into_iter().map(|name| Ok((name.to_owned(), pick()?)));
            Ok(Self { main, named: named.collect::<io::Result<_>>()? })
        });
        picked.map_err(Error::cannot("find a free port"))
    }

    pub fn any_is_taken(&self) -> bool {
        let mut all = self.named.values().chain([&self.main]);
        all.any(|&port| TcpListener::bind((LOOPBACK, port)).is_err())
    }
}
