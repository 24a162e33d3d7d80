//! Picks free ports, and tells whose a port is.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    io,
    net::TcpListener,
};

use insitu_model::CopyVariable;
use procfs::{
    net::TcpState,
    process::{FDTarget, Process},
};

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

/// The sockets that listen on `port`, by inode.
pub(super) fn listeners_on(port: u16) -> HashSet<u64> {
    let tables = [procfs::net::tcp(), procfs::net::tcp6()];
    let sockets = tables.into_iter().flatten().flatten();
    sockets
        .filter(|socket| socket.state == TcpState::Listen && socket.local_address.port() == port)
        .map(|socket| socket.inode)
        .collect()
}

/// The sockets that these processes have open, by inode.
pub(crate) fn sockets_of(processes: &[u32]) -> HashSet<u64> {
    let descriptors = processes.iter().flat_map(|pid| Process::new(pid.cast_signed())?.fd());
    let targets = descriptors.flatten().flatten().map(|descriptor| descriptor.target);
    targets
        .filter_map(|target| if let FDTarget::Socket(inode) = target { Some(inode) } else { None })
        .collect()
}
