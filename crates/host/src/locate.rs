//! Finds a server's first process: by its listeners, its pid file or its unit.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs, io,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use crate::{
    Listener, find_socket, name_of, parent_of, processes, processes::CLOCK_SLACK, sockets_of,
    started,
};

/// These only pass connections on, or hold the socket for another program.
const GO_BETWEENS: [&str; 4] = ["docker-proxy", "dockerd", "rootlesskit", "systemd"];

#[derive(Debug, thiserror::Error)]
pub enum LocateError {
    #[error(
        "the agent may not look into the process that listens on port {0}; run the agent as that \
         process's user, or as root"
    )]
    Hidden(u16),
    #[error("cannot read {}: {source}", file.display())]
    PidFile { file: PathBuf, source: io::Error },
    #[error("{} is stale: the process that wrote it has ended", .0.display())]
    StalePidFile(PathBuf),
    #[error("systemd has no running unit {0}")]
    NoUnit(String),
}

/// For each group of listeners, the processes that serve there and whose parents do not. The list is
/// empty if only a go-between holds them. All groups share one pass over the machine's processes.
pub fn servers_of(groups: &[Vec<Listener>]) -> Vec<Result<Vec<u32>, LocateError>> {
    let groups_by_inode = groups.iter().enumerate().flat_map(|(group, listeners)| {
        listeners.iter().map(move |listener| (listener.inode, group))
    });
    let mut wanted = BTreeMap::<u64, Vec<usize>>::new();
    groups_by_inode.for_each(|(inode, group)| wanted.entry(inode).or_default().push(group));
    let mut holders = vec![Vec::new(); groups.len()];
    for process in (!wanted.is_empty()).then(processes).into_iter().flatten() {
        let open = sockets_of(process).unwrap_or_default();
        for &group in open.iter().filter_map(|inode| wanted.get(inode)).flatten() {
            if holders[group].last() != Some(&process) {
                holders[group].push(process);
            }
        }
    }
    let first_servers = |(listeners, mut holders): (&Vec<Listener>, Vec<u32>)| {
        if let Some(listener) = listeners.first().filter(|_| holders.is_empty()) {
            return Err(LocateError::Hidden(listener.address.port()));
        }
        holders.retain(|&it| name_of(it).is_some_and(|name| !GO_BETWEENS.contains(&&*name)));
        let is_first = |&it: &u32| parent_of(it).is_some_and(|parent| !holders.contains(&parent));
        Ok(holders.iter().copied().filter(is_first).collect())
    };
    groups.iter().zip(holders).map(first_servers).collect()
}

/// Remembers who serves at each listener, which saves the pass over all processes.
#[derive(Default)]
pub struct KnownServers(Mutex<HashMap<u64, Vec<u32>>>);

impl KnownServers {
    /// As [`servers_of`], for each listener alone. Those that are not among `open` are forgotten.
    pub fn of(&self, wanted: &[Listener], open: &[Listener]) -> Vec<Result<Vec<u32>, LocateError>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let open: HashSet<_> = open.iter().map(|listener| listener.inode).collect();
        known.retain(|inode, _| open.contains(inode));
        let still_serving = |Listener { inode, .. }: &Listener| {
            let holds = |&process: &u32| {
                find_socket(process, |it| it == *inode).is_ok_and(|it| it.is_some())
            };
            known.get(inode).filter(|servers| servers.iter().all(holds)).cloned().map(Ok)
        };
        if let Some(all) = wanted.iter().map(still_serving).collect() {
            return all;
        }
        let found = servers_of(&Vec::from_iter(wanted.iter().map(|&listener| vec![listener])));
        for (listener, servers) in wanted.iter().zip(&found) {
            // A go-between may hand the socket to a server later.
            let servers = servers.as_ref().ok().filter(|servers| !servers.is_empty());
            known.extend(servers.map(|servers| (listener.inode, servers.clone())));
        }
        found
    }
}

pub fn in_pid_file(file: &Path) -> Result<u32, LocateError> {
    let unreadable = |source| LocateError::PidFile { file: file.into(), source };
    let text = fs::read_to_string(file).map_err(unreadable)?;
    let number = text.split_whitespace().next().and_then(|word| word.parse().ok());
    let process = number.ok_or_else(|| unreadable(io::Error::other("it has no process id")))?;
    // Another process may have got the number since.
    let written = fs::metadata(file).and_then(|it| it.modified()).map_err(unreadable)?;
    match started(process) {
        Some(started) if started <= written + 2 * CLOCK_SLACK => Ok(process),
        _ => Err(LocateError::StalePidFile(file.into())),
    }
}

pub fn of_unit(unit: &str) -> Result<u32, LocateError> {
    let mut systemctl = std::process::Command::new("systemctl");
    let shown = systemctl.args(["show", "--property=MainPID", "--value", "--", unit]).output();
    let process = shown.ok().and_then(|it| String::from_utf8_lossy(&it.stdout).trim().parse().ok());
    process.filter(|&process| process != 0).ok_or_else(|| LocateError::NoUnit(unit.into()))
}
