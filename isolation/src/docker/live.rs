//! How one of the node's running containers was started.

use insitu_host::container_of;

use super::{DockerError, engine};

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
