//! The node's running containers, and the addresses that lead to them.

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use bollard::{models::ContainerSummary, query_parameters::ListContainersOptions};
use insitu_host::{is_local, resolve};
use insitu_model::{Address, ComposeService};
use insitu_process::unblock;

use super::{DockerError, TRIAL_LABEL, docker_available, engine};

pub struct RunningContainer {
    pub id: String,
    pub name: String,
    pub compose: Option<ComposeService>,
    pub network: ContainerNetwork,
    pub addresses: Vec<IpAddr>,
    /// Each TCP port of the node that leads to it, with the port inside.
    pub published: Vec<(SocketAddr, u16)>,
}

/// Whose network namespace a container is in.
#[derive(PartialEq, Eq)]
pub enum ContainerNetwork {
    Own,
    Host,
    /// That of the container with this id or name.
    Of(String),
}

impl From<ContainerSummary> for RunningContainer {
    fn from(summary: ContainerSummary) -> Self {
        let label =
            |name| summary.labels.as_ref()?.get(&format!("com.docker.compose.{name}")).cloned();
        let is_service = label("oneoff").is_none_or(|it| it != "True");
        let compose = label("project").zip(label("service")).filter(|_| is_service);
        let networks = summary.network_settings.and_then(|it| it.networks).unwrap_or_default();
        let addresses =
            networks.into_values().flat_map(|it| [it.ip_address, it.global_ipv6_address]);
        let published = summary.ports.into_iter().flatten().filter_map(|port| {
            let ip = port.ip.and_then(|ip| ip.parse().ok()).unwrap_or(Ipv4Addr::UNSPECIFIED.into());
            let outside = SocketAddr::new(ip, port.public_port?);
            port.typ.is_none_or(|it| it.as_ref() == "tcp").then_some((outside, port.private_port))
        });
        let mode = summary.host_config.and_then(|it| it.network_mode).unwrap_or_default();
        // The other names are those of links, such as `/web/db`.
        let mut names = summary.names.iter().flatten().map(|name| name.trim_start_matches('/'));
        Self {
            id: summary.id.unwrap_or_default(),
            name: names.find(|name| !name.contains('/')).unwrap_or_default().into(),
            compose: compose.map(|(project, service)| ComposeService { project, service }),
            network: match mode.strip_prefix("container:") {
                Some(owner) => ContainerNetwork::Of(owner.into()),
                None if mode == "host" => ContainerNetwork::Host,
                None => ContainerNetwork::Own,
            },
            addresses: addresses.flatten().filter_map(|it| it.parse().ok()).collect(),
            published: published.collect(),
        }
    }
}

impl RunningContainer {
    /// Takes what `docker inspect` takes.
    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || (name.len() >= 12 && self.id.starts_with(name))
    }

    /// The port inside it to which this port of these addresses leads.
    pub fn port_for(&self, addresses: &HashSet<IpAddr>, port: u16) -> Option<u16> {
        let leads_here = |outside: &SocketAddr| {
            let is_there = |&it: &IpAddr| {
                it == outside.ip() || (outside.ip().is_unspecified() && is_local(it))
            };
            outside.port() == port && addresses.iter().any(is_there)
        };
        let published = self.published.iter().find(|(outside, _)| leads_here(outside));
        let direct = self.addresses.iter().any(|it| addresses.contains(it)).then_some(port);
        published.map(|&(_, inside)| inside).or(direct)
    }
}

/// The running containers, without insitu's copies.
#[derive(Default)]
pub struct Containers(pub Vec<RunningContainer>);

impl Containers {
    pub async fn list() -> Result<Self, DockerError> {
        if !docker_available() {
            return Ok(Self::default());
        }
        let mut all = engine()?.list_containers(None::<ListContainersOptions>).await?;
        all.retain(|it| !it.labels.as_ref().is_some_and(|labels| labels.contains_key(TRIAL_LABEL)));
        Ok(Self(all.into_iter().map(RunningContainer::from).collect()))
    }

    /// The id of the container that this address leads to, and the port inside it.
    pub(crate) async fn at(&self, address: &Address) -> Option<(String, u16)> {
        let (host, port) = (address.host(), address.port());
        let addresses =
            if self.0.is_empty() { return None } else { unblock(move || resolve(&host)).await };
        self.0.iter().find_map(|it| Some((it.id.clone(), it.port_for(&addresses, port)?)))
    }
}
