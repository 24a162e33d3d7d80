//! The calls to the node's Docker Engine.

mod container;
mod image;
mod live;
mod network;
mod running;

use std::{collections::HashMap, time::Duration};

use bollard::{
    Docker,
    errors::Error as ClientError,
    query_parameters::{ListContainersOptions, ListNetworksOptions, RemoveContainerOptions},
};
pub(crate) use container::{Container, ContainerSpec, FILES_FOLDER};
use futures_util::future::join_all;
pub(crate) use image::Image;
pub(crate) use live::LiveContainer;
pub(crate) use network::Network;
pub use running::{ContainerNetwork, Containers, RunningContainer};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

/// On every container and network, with the trial's id as its value.
const TRIAL_LABEL: &str = "insitu.trial";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Whether this node has Docker's socket. Makes no connection.
pub fn docker_available() -> bool {
    engine().is_ok()
}

fn engine() -> Result<Docker, DockerError> {
    Ok(Docker::connect_with_unix_defaults()?.with_timeout(REQUEST_TIMEOUT))
}

#[derive(Debug, thiserror::Error)]
pub enum DockerError {
    #[error("Docker says: {0}")]
    Refused(String),
    #[error("Docker does not answer: {0}")]
    Unreachable(ClientError),
    #[error("this node has no image {0}; pull or build it there")]
    NoImage(String),
    #[error("Docker gave its network no IPv4 addresses")]
    NoAddresses,
    #[error("Docker did not remove them in time")]
    RemovalTimedOut,
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
}

impl From<ClientError> for DockerError {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::DockerResponseServerError { message, .. } => Self::Refused(message),
            other => Self::Unreachable(other),
        }
    }
}

/// Docker goes on creating after its client has left. So that the clean-up sees what was made,
/// the call is never cancelled, and `cleanup_tasks` knows when it is over.
async fn uncancelled<T: Send + 'static>(
    cleanup_tasks: &TaskTracker,
    call: impl Future<Output = Result<T, ClientError>> + Send + 'static,
) -> Result<T, DockerError> {
    Ok(cleanup_tasks.spawn(call).await??)
}

/// Removes a trial's containers with their volumes, and its network.
pub(crate) async fn remove_all(trial: &str) -> Result<(), DockerError> {
    let docker = engine()?;
    let removal = async {
        // A watchdog may be removing the same things, and then ours fail until it is done.
        while remove_once(&docker, trial).await? {
            sleep(RETRY_PAUSE).await;
        }
        Ok(())
    };
    timeout(REQUEST_TIMEOUT, removal).await.map_err(|_| DockerError::RemovalTimedOut)?
}

/// Tells whether something is left.
async fn remove_once(docker: &Docker, trial: &str) -> Result<bool, DockerError> {
    let filters = Some(HashMap::from([("label".into(), vec![format!("{TRIAL_LABEL}={trial}")])]));
    let all = ListContainersOptions { all: true, filters: filters.clone(), ..Default::default() };
    let containers = docker.list_containers(Some(all)).await?;
    let with_volumes = RemoveContainerOptions { force: true, v: true, link: false };
    let ids = containers.iter().filter_map(|container| container.id.as_deref());
    let removals = ids.map(|id| docker.remove_container(id, Some(with_volumes.clone())));
    let mut left = join_all(removals).await.iter().any(Result::is_err);
    for network in docker.list_networks(Some(ListNetworksOptions { filters })).await? {
        left |= docker.remove_network(&network.id.unwrap_or_default()).await.is_err();
    }
    Ok(left)
}
