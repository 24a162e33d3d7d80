//! Lists the node's servers and containers. It connects to none of them.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
};

use insitu_host::{self as host, Listener, Network};
use insitu_isolation::{Containers, Isolator, RunningContainer};
use insitu_model::Running;
use insitu_process::unblock;

use super::layout::{Gate, first_processes_of_containers};

/// They belong to the machine, or to insitu.
const NO_COMPONENTS: [&str; 10] = [
    "containerd",
    "cupsd",
    "dnsmasq",
    "docker",
    "insitu",
    "kubelet",
    "rpcbind",
    "ssh",
    "sshd",
    "systemd-resolve",
];
const SCRIPTS: [&str; 5] = ["py", "js", "mjs", "rb", "jar"];

/// With `is_remote`, other machines must be able to use the addresses.
pub(crate) async fn running(isolator: Isolator, is_remote: bool) -> Vec<Running> {
    let containers = Containers::list()
        .await
        .inspect_err(|error| tracing::warn!("containers are left out: {error}"));
    let gates = super::gates(&isolator).await;
    unblock(move || {
        let containers = containers.unwrap_or_default().0;
        let mut all = servers(&containers);
        all.extend(in_containers(&containers));
        gates.iter().for_each(|gate| put_gate_before(&mut all, gate));
        let own = is_remote.then(host::first_address).flatten();
        for running in &mut all {
            running.addresses.sort_by_key(|(address, _)| (address.port(), address.is_ipv6()));
            running.addresses.dedup_by_key(|(address, _)| address.port());
            for (address, _) in running.addresses.iter_mut().filter(|it| it.0.ip().is_unspecified())
            {
                let loopback: IpAddr = if address.is_ipv4() {
                    Ipv4Addr::LOCALHOST.into()
                } else {
                    Ipv6Addr::LOCALHOST.into()
                };
                address.set_ip(own.unwrap_or(loopback));
            }
        }
        all
    })
    .await
}

fn servers(containers: &[RunningContainer]) -> Vec<Running> {
    let is_published =
        |port| containers.iter().flat_map(|it| &it.published).any(|it| it.0.port() == port);
    let listeners =
        Network::own().listeners().into_iter().filter(|it| !is_published(it.address.port()));
    let groups: Vec<Vec<Listener>> = listeners.map(|it| vec![it]).collect();
    let services = host::service_cgroups();
    // By process. One that is hidden goes by its unit, or else by its port.
    let mut found = BTreeMap::<(Option<u32>, String), Running>::new();
    for (servers, listener) in host::servers_of(&groups).into_iter().zip(groups.iter().flatten()) {
        let port = listener.address.port();
        let (process, program) = match servers.as_deref() {
            Ok([]) => continue,
            Ok([process, ..]) => (Some(*process), host::name_of(*process)),
            Err(_) => {
                let unit = listener.cgroup.and_then(|id| services.get(&id));
                (None, unit.and_then(|unit| unit.split(['@', '.']).next()).map(String::from))
            }
        };
        let is_contained = process
            .and_then(host::container_of)
            .is_some_and(|id| containers.iter().any(|it| it.id == id));
        if is_contained
            || program.as_deref().is_some_and(|name| {
                NO_COMPONENTS.iter().any(|it| name == *it || name.starts_with("systemd"))
            })
        {
            continue;
        }
        let name = process
            .and_then(script_of)
            .or(program.clone())
            .unwrap_or_else(|| format!("port-{port}"));
        let running = found.entry((process, name.clone())).or_insert(Running {
            name,
            program,
            ..Running::default()
        });
        running.addresses.push((listener.address, port));
    }
    found.into_values().collect()
}

/// An interpreter's own name says little.
fn script_of(process: u32) -> Option<String> {
    let line = String::from_utf8(host::command_line(process)?).ok()?;
    let mut files =
        line.split('\0').skip(1).filter(|word| !word.starts_with('-')).map(Path::new).take(1);
    let script = files
        .find(|file| SCRIPTS.iter().any(|ending| file.extension() == Some(ending.as_ref())))?;
    script.file_stem()?.to_str().map(String::from)
}

fn in_containers(containers: &[RunningContainer]) -> Vec<Running> {
    let processes = first_processes_of_containers();
    let mut found = Vec::<Running>::new();
    for container in containers {
        let first = processes.get(&container.id).map_or(&[][..], Vec::as_slice);
        let program = first.first().and_then(|&process| host::name_of(process));
        let mut addresses = container.published.clone();
        if container.network == insitu_isolation::ContainerNetwork::Host {
            let open =
                host::open_in(&Vec::from_iter(first.iter().flat_map(|&it| host::descendants(it))));
            let own = Network::own().listeners().into_iter().filter(|it| open.contains(&it.inode));
            addresses.extend(own.map(|it| (it.address, it.address.port())));
        }
        let is_replica =
            |it: &&mut Running| it.compose.is_some() && it.compose == container.compose;
        if let Some(service) = found.iter_mut().find(is_replica) {
            service.addresses.extend(addresses);
        } else if program.as_deref() != Some("insitu") {
            found.push(Running {
                name: container.compose.as_ref().map_or(&container.name, |it| &it.service).clone(),
                container: container.compose.is_none().then(|| container.name.clone()),
                compose: container.compose.clone(),
                program,
                addresses,
                node: None,
            });
        }
    }
    found
}

/// Callers reach the component at its gate, which also knows its name.
fn put_gate_before(all: &mut [Running], gate: &Gate) {
    let is_upstream = |(address, _): &(SocketAddr, u16)| {
        gate.upstream.is_loopback() && address.port() == gate.upstream.port()
    };
    if let Some(running) = all.iter_mut().find(|it| it.addresses.iter().any(is_upstream)) {
        running.name.clone_from(&gate.component);
        running.addresses = vec![(gate.listen, 80)];
    }
}
