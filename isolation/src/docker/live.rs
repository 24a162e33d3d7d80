//! What Docker knows about the node's running containers.

use std::net::IpAddr;

use bollard::{models::ContainerSummary, query_parameters::ListContainersOptions};
use insitu_model::Address;
use insitu_process::unblock;

use super::{DockerError, docker_available, engine};
use crate::sockets::{container_of, is_local, resolve};

/// How a container's first process was started.
pub(crate) struct LiveContainer {
    pub id: String,
    /// On the node. Absent if it is not running.
    pub process: Option<u32>,
    pub command: Vec<String>,
    /// Each as `NAME=value`.
    pub environment: Vec<String>,
    pub folder: String,
    pub starts_as_root: bool,
    /// The names and addresses by which other containers reach it.
    pub hosts: Vec<String>,
    /// Where it has each mount, and where the node has that.
    pub mounts: Vec<(String, String)>,
}

impl LiveContainer {
    /// Docker's number means another process, or none, if the agent has a PID namespace of its own.
    pub fn visible_process(&self) -> Option<u32> {
        self.process.filter(|&process| container_of(process).as_ref() == Some(&self.id))
    }

    pub async fn named(name: &str) -> Result<Self, DockerError> {
        let found = engine()?.inspect_container(name, None).await?;
        let config = found.config.unwrap_or_default();
        let networks = found.network_settings.and_then(|it| it.networks).unwrap_or_default();
        let mut hosts = Vec::from_iter(found.name.map(|name| name.trim_start_matches('/').into()));
        for network in networks.into_values() {
            hosts.extend(network.aliases.into_iter().chain(network.dns_names).flatten());
            hosts.extend(network.ip_address.filter(|address| !address.is_empty()));
        }
        hosts.sort();
        hosts.dedup();
        let mut environment =
            Vec::from_iter(config.hostname.map(|name| format!("HOSTNAME={name}")));
        environment.extend(config.env.into_iter().flatten());
        let process = found.state.and_then(|state| state.pid?.try_into().ok());
        let mounts = found.mounts.into_iter().flatten();
        Ok(Self {
            id: found.id.unwrap_or_default(),
            process: process.filter(|&process| process != 0),
            command: found.path.into_iter().chain(found.args.into_iter().flatten()).collect(),
            environment,
            folder: config.working_dir.filter(|it| !it.is_empty()).unwrap_or_else(|| "/".into()),
            starts_as_root: config.user.is_none_or(|user| user.is_empty()),
            hosts,
            mounts: mounts.filter_map(|it| it.destination.zip(it.source)).collect(),
        })
    }
}

/// The running containers.
#[derive(Default)]
pub(crate) struct Containers(Vec<ContainerSummary>);

impl Containers {
    pub async fn list() -> Result<Self, DockerError> {
        if !docker_available() {
            return Ok(Self::default());
        }
        Ok(Self(engine()?.list_containers(None::<ListContainersOptions>).await?))
    }

    /// The id of the container that this address leads to, and the port inside it.
    pub async fn at(&self, address: &Address) -> Option<(String, u16)> {
        let (host, port) = (address.host(), address.port());
        let addresses =
            if self.0.is_empty() { return None } else { unblock(move || resolve(&host)).await };
        let is_local = addresses.iter().any(|&address| is_local(address));
        self.0.iter().find_map(|container| {
            let is_there = |text: &Option<String>| {
                text.iter()
                    .flat_map(|text| text.parse::<IpAddr>())
                    .any(|it| addresses.contains(&it))
            };
            let published = container.ports.iter().flatten().find(|it| {
                let is_everywhere =
                    it.ip.as_deref().is_none_or(|it| ["0.0.0.0", "::"].contains(&it));
                it.public_port == Some(port) && ((is_everywhere && is_local) || is_there(&it.ip))
            });
            let mut networks =
                container.network_settings.iter().flat_map(|it| &it.networks).flatten();
            let direct = networks.any(|(_, network)| is_there(&network.ip_address)).then_some(port);
            Some((container.id.clone()?, published.map(|it| it.private_port).or(direct)?))
        })
    }
}
