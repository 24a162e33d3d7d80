//! Finds the live process of a component by its address. All of this blocks.

use std::{
    collections::{HashMap, HashSet},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use insitu_host::{Network, command_line, open_in, resolve, servers_of};
use insitu_model::Address;

use super::TwinError;

/// The process that listens at this address of the node. Absent if none does.
pub(super) fn listening_at(address: &Address) -> Result<Option<u32>, TwinError> {
    let (port, addresses) = (address.port(), resolve(&address.host()));
    let mut listeners = Network::own().listeners();
    listeners.retain(|listener| addresses.iter().any(|&it| listener.is_at(it, port)));
    let servers = servers_of(&[listeners]).pop().transpose()?.unwrap_or_default();
    let Some((&found, others)) = servers.split_first() else { return Ok(None) };
    if others.iter().any(|&other| command_line(other) != command_line(found)) {
        return Err(TwinError::Several(port));
    }
    Ok(Some(found))
}

/// Where a twin of these processes is going to listen on `port`.
pub(super) fn socket_of(family: &[u32], port: u16) -> Option<SocketAddr> {
    let open: HashSet<_> = open_in(family);
    let listeners = Network::of(*family.first()?).listeners_on(port);
    let own: HashMap<_, _> = listeners
        .iter()
        .filter(|it| open.contains(&it.inode))
        .map(|it| (it.address.is_ipv4(), it))
        .collect();
    let mut socket = own.get(&true).or(own.get(&false))?.address;
    match socket {
        SocketAddr::V4(any) if any.ip().is_unspecified() => {
            socket.set_ip(Ipv4Addr::LOCALHOST.into())
        }
        SocketAddr::V6(any) if any.ip().is_unspecified() => {
            socket.set_ip(Ipv6Addr::LOCALHOST.into())
        }
        _ => socket.set_ip(socket.ip().to_canonical()),
    }
    Some(socket)
}
