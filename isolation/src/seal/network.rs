//! Decides where a sealed program's connections go.

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use insitu_host::{Network, is_local, open_in, processes, resolve};
use insitu_process::have_one_owner;
use rustix::{io::Errno, net::sockopt::set_ipv6_v6only};

use super::{
    Inner,
    names::DNS_PORT,
    refusals::Refused,
    trap::{Ruling, Stopped},
};
use crate::lock;

/// Where a program wants to connect to.
struct Destination {
    /// The name that it looked up, or else the IP address.
    host: String,
    port: u16,
    /// On the machine or in the container that the live program runs in.
    is_local: bool,
}

impl Inner {
    fn destination(&self, to: SocketAddr) -> Destination {
        let (address, port) = (to.ip().to_canonical(), to.port());
        match self.names.name_of(address) {
            Some(host) => {
                let own_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
                Destination { is_local: host == self.names.shortest(&own_name), host, port }
            }
            None => Destination { host: address.to_string(), port, is_local: is_local(address) },
        }
    }

    /// The first of these that is at `to`: by its spelling, or else by what the node resolves it to.
    fn find<'a, T>(
        &self,
        to: &Destination,
        all: impl Iterator<Item = (String, u16, &'a T)>,
    ) -> Option<&'a T> {
        let at_port: Vec<_> = all.filter(|(_, port, _)| *port == to.port).collect();
        let spelled_so = at_port.iter().find(|(host, ..)| self.names.shortest(host) == to.host);
        let resolved_so = || {
            let wanted = if at_port.is_empty() { HashSet::new() } else { resolve(&to.host) };
            let is_there =
                |address: IpAddr| wanted.contains(&address) || (to.is_local && is_local(address));
            at_port.iter().find(|(host, ..)| resolve(host).into_iter().any(is_there))
        };
        spelled_so.or_else(resolved_so).map(|(.., found)| *found)
    }

    fn live_component_at(&self, to: &Destination) -> Option<&String> {
        self.find(to, self.live.iter().map(|(name, at)| (at.host(), at.port(), name)))
    }

    pub(super) fn connect_for(&self, stopped: &Stopped, socket: SocketAddr) -> Ruling {
        let (to, address) = (self.destination(socket), socket.ip().to_canonical());
        let is_at = |own: &SocketAddr| {
            own.port() == to.port
                && (own.ip() == address || (own.ip().is_unspecified() && to.is_local))
        };
        if lock(&self.own_sockets).iter().any(is_at) {
            return Ruling::Proceed;
        }
        let shown = if to.host.contains(':') {
            socket.to_string()
        } else {
            format!("{}:{}", to.host, to.port)
        };
        let routes = self.routes.iter().map(|it| (it.route.host.clone(), it.route.port, it));
        if let Some(open) = self.find(&to, routes) {
            return match &open.server {
                None if open.route.to.is_none() => Ruling::Return(Err(Errno::CONNREFUSED)),
                None => Ruling::Proceed,
                Some(server) => {
                    redirect(stopped, socket, server.socket.port()).unwrap_or_else(|| {
                        self.refuse(Refused::Unredirected { address: shown }, Errno::CONNREFUSED)
                    })
                }
            };
        }
        if to.is_local && self.listens_itself(stopped, to.port) {
            return Ruling::Proceed;
        }
        let component = self.live_component_at(&to).cloned();
        // The live program would find nobody there either. A program may be waiting for its own child.
        if to.is_local && component.is_none() && self.outside.listeners_on(to.port).is_empty() {
            return Ruling::Proceed;
        }
        self.refuse(Refused::Connection { address: shown, component }, Errno::CONNREFUSED)
    }

    fn listens_itself(&self, stopped: &Stopped, port: u16) -> bool {
        let listeners = Network::of(stopped.thread()).listeners_on(port);
        let is_own = |process: &u32| have_one_owner(*process, stopped.thread());
        !listeners.is_empty()
            && (self.keeper.is_some() || {
                let own = open_in(&processes().filter(is_own).collect::<Vec<_>>());
                listeners.iter().all(|listener| own.contains(&listener.inode))
            })
    }

    /// Datagrams, and TCP Fast Open. In a namespace they get nowhere anyway.
    pub(super) fn send_for(&self, stopped: &Stopped, to: SocketAddr) -> Ruling {
        if self.keeper.is_some() || (to.port() == DNS_PORT && stopped.has_datagram_socket()) {
            return Ruling::Proceed;
        }
        Ruling::Return(Err(Errno::NETUNREACH))
    }

    pub(super) fn bind_for(&self, stopped: &Stopped, at: SocketAddr) -> Ruling {
        let port = at.port();
        if port == 0 || stopped.has_datagram_socket() {
            return Ruling::Proceed;
        }
        if self.keeper.is_some() {
            lock(&self.own_sockets).insert(SocketAddr::new(at.ip().to_canonical(), port));
            return Ruling::Proceed;
        }
        // A live port is free while its program restarts, and can be shared with `SO_REUSEPORT`.
        let here = Destination { host: Ipv4Addr::LOCALHOST.to_string(), port, is_local: true };
        if self.live_component_at(&here).is_some() {
            self.refuse(Refused::Listening { port }, Errno::ADDRINUSE)
        } else if self.outside.listeners_on(port).is_empty() || self.listens_itself(stopped, port) {
            Ruling::Proceed
        } else {
            Ruling::Return(Err(Errno::ADDRINUSE))
        }
    }
}

/// Connects the program's own socket, so that its settings and its place in an event loop stay.
fn redirect(stopped: &Stopped, wanted: SocketAddr, port: u16) -> Option<Ruling> {
    let socket = stopped.socket().ok()?;
    let mut address = IpAddr::from(Ipv4Addr::LOCALHOST);
    if wanted.is_ipv6() {
        let _ = set_ipv6_v6only(&socket, false);
        address = Ipv4Addr::LOCALHOST.to_ipv6_mapped().into();
    }
    let connected = rustix::net::connect(&socket, &SocketAddr::new(address, port));
    // A signal can make the program repeat a call that has been made for it.
    Some(Ruling::Return(if connected == Err(Errno::ISCONN) { Ok(()) } else { connected }))
}
