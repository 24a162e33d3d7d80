//! Finds the live process of a component. All of this blocks.

use std::{
    collections::{HashMap, HashSet},
    fs,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
    time::{Duration, SystemTime},
};

use insitu_model::Address;
use procfs::{Current, Uptime, process::Process};

use super::TwinError;
use crate::sockets::{self, Listener, Network, is_local, resolve};

/// The kernel tells a process's start in hundredths of a second.
const CLOCK_SLACK: Duration = Duration::from_millis(50);
/// These only pass connections on, or hold the socket for another program.
const GO_BETWEENS: [&str; 3] = ["docker-proxy", "rootlesskit", "systemd"];

/// The process that listens at this address of the node. Absent if none does.
pub(super) fn listening_at(address: &Address) -> Result<Option<u32>, TwinError> {
    let (port, addresses) = (address.port(), resolve(&address.host()));
    let is_there = |listener: &Listener| {
        let own = listener.address.ip().to_canonical();
        addresses.iter().any(|&it| it == own || (own.is_unspecified() && is_local(it)))
    };
    let listeners: Vec<_> =
        Network::own().listeners_on(port).into_iter().filter(is_there).collect();
    if listeners.is_empty() {
        return Ok(None);
    }
    let holds = |process: &u32| {
        let open = sockets::open_in(&[*process]);
        listeners.iter().any(|listener| open.contains(&listener.inode))
    };
    let holders: Vec<_> = sockets::processes().filter(holds).filter_map(stat).collect();
    if holders.is_empty() {
        return Err(TwinError::Hidden(port));
    }
    let servers: Vec<_> = holders.iter().filter(|it| !GO_BETWEENS.contains(&&*it.comm)).collect();
    let mut first = servers.iter().filter(|it| !servers.iter().any(|parent| parent.pid == it.ppid));
    let command = |process| fs::read(format!("/proc/{process}/cmdline")).ok();
    let Some(found) = first.next() else { return Ok(None) };
    if first.any(|other| command(other.pid) != command(found.pid)) {
        return Err(TwinError::Several(port));
    }
    Ok(Some(found.pid.cast_unsigned()))
}

pub(super) fn in_pid_file(file: &Path) -> Result<u32, TwinError> {
    let unreadable = |source| TwinError::PidFile { file: file.into(), source };
    let text = fs::read_to_string(file).map_err(unreadable)?;
    let number = text.split_whitespace().next().and_then(|word| word.parse().ok());
    let process =
        number.ok_or_else(|| unreadable(std::io::Error::other("it has no process id")))?;
    // Another process may have got the number since.
    let written = fs::metadata(file).and_then(|it| it.modified()).map_err(unreadable)?;
    match started(process) {
        Some(started) if started <= written + 2 * CLOCK_SLACK => Ok(process),
        _ => Err(TwinError::StalePidFile(file.into())),
    }
}

pub(super) fn of_unit(unit: &str) -> Result<u32, TwinError> {
    let mut systemctl = std::process::Command::new("systemctl");
    let shown = systemctl.args(["show", "--property=MainPID", "--value", "--", unit]).output();
    let process = shown.ok().and_then(|it| String::from_utf8_lossy(&it.stdout).trim().parse().ok());
    process.filter(|&process| process != 0).ok_or_else(|| TwinError::NoUnit(unit.into()))
}

fn stat(process: u32) -> Option<procfs::process::Stat> {
    Process::new(process.cast_signed()).and_then(|it| it.stat()).ok()
}

/// No earlier than it really did.
pub(super) fn started(process: u32) -> Option<SystemTime> {
    let after_boot = stat(process)?.starttime as f64 / procfs::ticks_per_second() as f64;
    let age = Duration::try_from_secs_f64(Uptime::current().ok()?.uptime - after_boot);
    Some(SystemTime::now() - age.unwrap_or_default() + CLOCK_SLACK)
}

/// Where a twin of these processes is going to listen on `port`.
pub(super) fn socket_of(family: &[u32], port: u16) -> Option<SocketAddr> {
    let open: HashSet<_> = sockets::open_in(family);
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
