//! The node's processes and addresses, and who listens where.

use std::{
    collections::{HashMap, HashSet},
    fs, io,
    net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket},
};

use nix::libc;
use procfs::{
    net::TcpState,
    process::{FDTarget, Process},
};
use rustix::net::netlink::SOCK_DIAG;

use crate::netlink;

/// A network namespace, by a process in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Network(u32);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Listener {
    pub address: SocketAddr,
    pub inode: u64,
}

impl Network {
    pub fn own() -> Self {
        Self(std::process::id())
    }

    pub fn of(process: u32) -> Self {
        Self(process)
    }

    /// Blocks.
    pub fn listeners_on(self, port: u16) -> Vec<Listener> {
        // The tables in /proc have every connection too, and take long on a busy machine.
        if let Some(mut own) = (self == Self::own()).then(own_listeners).and_then(Result::ok) {
            own.retain(|listener| listener.address.port() == port);
            return own;
        }
        let tables =
            Process::new(self.0.cast_signed()).into_iter().flat_map(|it| [it.tcp(), it.tcp6()]);
        (tables.flatten().flatten())
            .filter(|socket| {
                socket.state == TcpState::Listen && socket.local_address.port() == port
            })
            .map(|socket| Listener { address: socket.local_address, inode: socket.inode })
            .collect()
    }
}

/// See sock_diag(7).
fn own_listeners() -> io::Result<Vec<Listener>> {
    const BY_FAMILY: u16 = 20;
    const LISTENING: u32 = 1 << 10;
    let mut listeners = Vec::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        let query: [&[u8]; 3] =
            [&[family as u8, libc::IPPROTO_TCP as u8, 0, 0], &LISTENING.to_ne_bytes(), &[0; 48]];
        let answers = netlink::request(Some(SOCK_DIAG), BY_FAMILY, libc::NLM_F_DUMP, &query)?;
        listeners.extend(answers.iter().filter_map(|socket| {
            let (port, host) = (socket.get(4..)?.first_chunk()?, socket.get(8..)?);
            let host = match family {
                libc::AF_INET => IpAddr::from(*host.first_chunk::<4>()?),
                _ => IpAddr::from(*host.first_chunk::<16>()?),
            };
            let inode = u32::from_ne_bytes(*socket.get(68..)?.first_chunk()?).into();
            Some(Listener { address: SocketAddr::new(host, u16::from_be_bytes(*port)), inode })
        }));
    }
    Ok(listeners)
}

pub(crate) fn processes() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The sockets that these processes have open, by inode.
pub(crate) fn open_in(processes: &[u32]) -> HashSet<u64> {
    let descriptors = processes.iter().flat_map(|pid| Process::new(pid.cast_signed())?.fd());
    let targets = descriptors.flatten().flatten().map(|descriptor| descriptor.target);
    targets
        .filter_map(|target| if let FDTarget::Socket(inode) = target { Some(inode) } else { None })
        .collect()
}

/// The process itself comes first.
pub(crate) fn descendants(process: u32) -> Vec<u32> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    for stat in processes.flat_map(|process| process.stat()) {
        children.entry(stat.ppid.cast_unsigned()).or_default().push(stat.pid.cast_unsigned());
    }
    let (mut found, mut next) = (vec![process], 0);
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    found
}

/// The id of the Docker container that it runs in, unless the agent is in there too.
pub(crate) fn container_of(process: u32) -> Option<String> {
    let [theirs, own] = [process, std::process::id()].map(|process| {
        let groups = fs::read_to_string(format!("/proc/{process}/cgroup")).ok()?;
        let words = groups.split(|c: char| !c.is_ascii_hexdigit());
        words.rev().find(|word| word.len() == 64).map(String::from)
    });
    theirs.filter(|theirs| Some(theirs) != own.as_ref())
}

/// Whether it is one of this machine's addresses.
pub(crate) fn is_local(address: IpAddr) -> bool {
    let reaches_itself = || {
        let any: IpAddr = if address.is_ipv4() { [0; 4].into() } else { [0u16; 8].into() };
        let socket = UdpSocket::bind((any, 0))?;
        // Connecting a datagram socket only picks a route, and sends nothing.
        socket.connect((address, 1)).and_then(|()| socket.local_addr())
    };
    address.is_loopback()
        || address.is_unspecified()
        || reaches_itself().is_ok_and(|it| it.ip() == address)
}

/// Blocks.
pub(crate) fn resolve(host: &str) -> HashSet<IpAddr> {
    (host, 0).to_socket_addrs().into_iter().flatten().map(|it| it.ip().to_canonical()).collect()
}
