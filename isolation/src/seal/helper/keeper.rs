//! Makes a seal's namespaces, and keeps them until the agent hangs up.

use std::{
    fs::{self, File},
    io,
    os::{fd::AsFd, unix::net::UnixStream},
};

use rustix::{
    fs::{Mode, OFlags, openat},
    net::{AddressFamily, SocketType, socket},
    process::{getegid, geteuid},
    thread::{ThreadNameSpaceType as Joined, UnshareFlags},
};

use super::{cannot, join, network, unshare, view};
use crate::seal::protocol::{Kept, Namespaces, NewSocket, STORE, answer, receive, send};

const OWN: UnshareFlags = UnshareFlags::NEWNET.union(UnshareFlags::NEWIPC);

pub(super) fn keep(agent: &UnixStream, wanted: &Namespaces) -> io::Result<()> {
    let kept = match &wanted.joins {
        Some((keeper, kept)) => share_files(*keeper, kept, wanted)?,
        None => make_all(wanted)?,
    };
    answer(agent, kept, &[])?;
    loop {
        let (NewSocket { is_v6, is_datagram }, _) = receive(agent)?;
        let family = if is_v6 { AddressFamily::INET6 } else { AddressFamily::INET };
        match socket(family, if is_datagram { SocketType::DGRAM } else { SocketType::STREAM }, None)
        {
            Ok(socket) => answer(agent, (), &[socket.as_fd()])?,
            Err(error) => send(agent, &Err::<(), _>(error.to_string()), &[])?,
        }
    }
}

fn share_files(keeper: i32, kept: &Kept, wanted: &Namespaces) -> io::Result<Kept> {
    let shared = Joined::from_bits_retain(kept.namespaces) & (Joined::USER | Joined::MOUNT);
    join(keeper, shared).map_err(cannot("share the test's files"))?;
    unshare(OWN).map_err(cannot("make namespaces"))?;
    network::set_up().map_err(cannot("set up the sandbox's network"))?;
    let layers =
        view::extend(kept.layers.clone(), wanted).map_err(cannot("make the files private"))?;
    Ok(Kept { layers, ..kept.clone() })
}

fn make_all(wanted: &Namespaces) -> io::Result<Kept> {
    let mut namespaces = Joined::NETWORK | Joined::INTER_PROCESS_COMMUNICATION | Joined::MOUNT;
    // A privileged agent needs no user namespace, and its twins can then be any user.
    if unshare(OWN).is_err() {
        let (user, group) = (geteuid().as_raw(), getegid().as_raw());
        unshare(OWN | UnshareFlags::NEWUSER).map_err(cannot("make namespaces"))?;
        fs::write("/proc/self/setgroups", "deny")
            .and_then(|()| fs::write("/proc/self/uid_map", format!("{user} {user} 1")))
            .and_then(|()| fs::write("/proc/self/gid_map", format!("{group} {group} 1")))
            .map_err(cannot("map the user into a namespace"))?;
        namespaces |= Joined::USER;
    }
    network::set_up().map_err(cannot("set up the sandbox's network"))?;

    // A container's own /proc does not show this process.
    let own_entry = File::open("/proc/self")?;
    let node_store = wanted.borrows.as_ref().map(|(keeper, _)| {
        join(*keeper, Joined::MOUNT).and_then(|()| view::clone_tree(STORE.as_ref()))
    });
    let node_store = node_store.transpose().map_err(cannot("share the test's files"))?;
    if let Some(container) = wanted.container {
        let shared = Joined::MOUNT | Joined::HOST_NAME_AND_NIS_DOMAIN_NAME;
        join(container, shared).map_err(cannot("enter the container, which only root can"))?;
        namespaces |= shared;
    }
    unshare(UnshareFlags::NEWNS).map_err(cannot("make a mount namespace"))?;
    let mounts = File::from(openat(own_entry, "mountinfo", OFlags::RDONLY, Mode::empty())?);
    let view::View { layers, mounted_files } =
        view::build(mounts, node_store, wanted).map_err(cannot("make the files private"))?;
    Ok(Kept { layers, mounted_files, namespaces: namespaces.bits() })
}
