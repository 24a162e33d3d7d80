//! The calls to the node's Docker Engine. Errors are phrases for a message about a copy.

mod container;
mod image;
mod network;

use std::{collections::HashMap, time::Duration};

use bollard::{
    Docker,
    errors::Error,
    query_parameters::{ListContainersOptions, ListNetworksOptions, RemoveContainerOptions},
};
pub(crate) use container::{Blueprint, Container, FILES_FOLDER};
use futures_util::future::join_all;
pub(crate) use image::Image;
pub(crate) use network::Network;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

/// On every container and network, with the trial's id as its value.
const TRIAL_LABEL: &str = "insitu.trial";
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Whether this node has Docker's socket. Makes no connection.
pub fn docker_available() -> bool {
    engine().is_ok()
}

fn engine() -> Result<Docker, String> {
    Docker::connect_with_unix_defaults()
        .map(|docker| docker.with_timeout(PATIENCE))
        .map_err(explain)
}

fn explain(error: Error) -> String {
    match error {
        Error::DockerResponseServerError { message, .. } => format!("Docker says: {message}"),
        other => format!("Docker does not answer: {other}"),
    }
}

/// Docker goes on creating after its client has left. So that the clean-up sees what was made,
/// the call is never cancelled, and `aftermath` knows when it is over.
async fn to_the_end<T: Send + 'static>(
    aftermath: &TaskTracker,
    call: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, String> {
    aftermath.spawn(call).await.map_err(|error| error.to_string())?.map_err(explain)
}

/// Removes a trial's containers with their volumes, and its network.
pub(crate) async fn remove_all(trial: &str) -> Result<(), String> {
    let docker = engine()?;
    let removal = async {
        // A watchdog may be removing the same things, and then ours fail until it is done.
        while remove_once(&docker, trial).await.map_err(explain)? {
            sleep(RETRY_PAUSE).await;
        }
        Ok(())
    };
    timeout(PATIENCE, removal).await.map_err(|_| "Docker did not remove them in time".to_owned())?
}

/// Tells whether something is left.
async fn remove_once(docker: &Docker, trial: &str) -> Result<bool, Error> {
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
