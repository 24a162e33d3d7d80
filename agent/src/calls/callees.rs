//! Which components an address leads to.

use std::{
    collections::{HashMap, HashSet},
    net::{IpAddr, SocketAddr},
};

use insitu_host::{self as host, Network};
use insitu_model::CallQuery;

use super::layout::{ContainerNamespace, Layout};

pub(super) struct Callees {
    by_port: HashMap<u16, Vec<Endpoint>>,
    /// Names are looked up only once a connection has their port.
    resolved: HashMap<String, HashSet<IpAddr>>,
    known: HashMap<SocketAddr, Vec<Callee>>,
}

struct Endpoint {
    host: String,
    callee: Callee,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Callee {
    pub component: usize,
    /// The address is where its gate sends to.
    pub is_behind_gate: bool,
}

impl Callees {
    pub fn new(query: &CallQuery, layout: &Layout) -> Self {
        let mut by_port = HashMap::<_, Vec<_>>::new();
        for (component, (it, upstreams)) in
            query.components.iter().zip(&layout.upstreams).enumerate()
        {
            let public = it.instances.iter().chain(&it.also_at).map(|address| (address, false));
            for (address, is_behind_gate) in public.chain(upstreams.iter().map(|it| (it, true))) {
                let callee = Callee { component, is_behind_gate };
                by_port
                    .entry(address.port())
                    .or_default()
                    .push(Endpoint { host: address.host(), callee });
            }
        }
        Self { by_port, resolved: HashMap::new(), known: HashMap::new() }
    }

    pub fn has_port(&self, port: u16) -> bool {
        self.by_port.contains_key(&port)
    }

    /// The ports of the wanted components.
    pub fn ports(&self, layout: &Layout, is_wanted: impl Fn(usize) -> bool) -> Vec<u16> {
        let wanted = self
            .by_port
            .iter()
            .filter(|(_, all)| all.iter().any(|it| is_wanted(it.callee.component)));
        let mut ports: HashSet<_> = wanted.map(|(&port, _)| port).collect();
        for container in
            layout.containers.iter().filter(|it| it.components.keys().any(|&it| is_wanted(it)))
        {
            ports.extend(container.listening.iter().chain(container.components.values().flatten()));
        }
        ports.into_iter().collect()
    }

    /// For a connection that was made in `network`. Several components can share an address.
    pub fn at(&mut self, server: SocketAddr, network: Network, layout: &Layout) -> Vec<Callee> {
        let is_private = server.ip().is_loopback() && network != Network::own();
        let is_there = |it: &&ContainerNamespace| match is_private {
            true => it.network == Some(network),
            false => it.addresses.contains(&server.ip()),
        };
        if let Some(container) = layout.containers.iter().find(is_there) {
            let is_served =
                container.owner().is_some() && container.listening.contains(&server.port());
            let there =
                container.components.iter().filter(|it| is_served || it.1.contains(&server.port()));
            return there
                .map(|(&component, _)| Callee { component, is_behind_gate: false })
                .collect();
        }
        let Some(endpoints) = self.by_port.get(&server.port()).filter(|_| !is_private) else {
            return Vec::new();
        };
        let find = || {
            // One listener can have several of the node's addresses.
            let shared = layout.listeners.iter().find(|it| it.is_at(server.ip(), server.port()));
            let mut found = Vec::new();
            for Endpoint { host, callee } in endpoints {
                let ips = self.resolved.entry(host.clone()).or_insert_with(|| host::resolve(host));
                let is_same = |&ip: &IpAddr| {
                    ip == server.ip() || shared.is_some_and(|it| it.is_at(ip, server.port()))
                };
                if ips.iter().any(is_same)
                    && !found.iter().any(|it: &Callee| it.component == callee.component)
                {
                    found.push(*callee);
                }
            }
            found
        };
        self.known.entry(server).or_insert_with(find).clone()
    }
}
