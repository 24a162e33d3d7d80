//! A trial's own network. It has no route to other machines or to other networks' containers, so
//! its containers reach their peers through relays on the node's address in it.

use std::{collections::HashMap, io, net::IpAddr, sync::Mutex};

use bollard::{Docker, models::NetworkCreateRequest};
use insitu_model::Address;
use insitu_process::{DeathWatchdog, unblock};
use ipnet::IpNet;
use tokio::net::TcpStream;
use tokio_util::task::TaskTracker;

use super::{DockerError, TRIAL_LABEL, engine, uncancelled};
use crate::{
    lock,
    relay::{Server, forward},
};

/// The second round catches what Docker was still creating when we died.
const REMOVE_LABELLED: &str = r#"for pause in 0 2; do
  sleep $pause
  docker rm --force --volumes $(docker ps --all --quiet --filter "$1")
  docker network rm $(docker network ls --quiet --filter "$1")
done"#;

pub(crate) struct Network {
    pub(super) docker: Docker,
    pub(super) name: String,
    pub(super) labels: HashMap<String, String>,
    pub gateway: IpAddr,
    subnet: IpNet,
    watchdog: Mutex<Option<DeathWatchdog>>,
}

impl Network {
    pub async fn create(trial: String, cleanup_tasks: &TaskTracker) -> Result<Self, DockerError> {
        let docker = engine()?;
        // Without a shell or the docker command, the sweep at the next start does this work.
        let filter = format!("label={TRIAL_LABEL}={trial}");
        let watchdog = unblock(move || DeathWatchdog::new(REMOVE_LABELLED, &[&filter]).ok()).await;
        let name = format!("insitu-{trial}");
        let labels = HashMap::from([(TRIAL_LABEL.to_owned(), trial)]);
        let request = NetworkCreateRequest {
            name: name.clone(),
            internal: Some(true),
            labels: Some(labels.clone()),
            ..Default::default()
        };
        let client = docker.clone();
        let id = uncancelled(cleanup_tasks, async move { client.create_network(request).await })
            .await?
            .id;

        let made = docker.inspect_network(&id, None).await?;
        let mut ranges = made.ipam.and_then(|ipam| ipam.config).into_iter().flatten();
        let range = ranges.find_map(|range| {
            let subnet = IpNet::V4(range.subnet?.parse().ok()?);
            let gateway = range.gateway.and_then(|ip| ip.parse().ok());
            Some((subnet, gateway.or(subnet.hosts().next())?))
        });
        let (subnet, gateway) = range.ok_or(DockerError::NoAddresses)?;
        Ok(Self { docker, name, labels, gateway, subnet, watchdog: watchdog.into() })
    }

    /// A relay to `target` for this network's containers alone.
    pub async fn relay_to(&self, target: &Address) -> io::Result<Server> {
        let (subnet, gateway, target) = (self.subnet, self.gateway, (target.host(), target.port()));
        let serve = move |client: TcpStream| {
            let target = target.clone();
            async move {
                // Linux takes packets for any of its addresses from any of its interfaces.
                // The gateway's own address would be some program on the node, of any user.
                let caller = client.peer_addr()?.ip();
                if subnet.contains(&caller) && caller != gateway {
                    forward(client, target).await?;
                }
                Ok(())
            }
        };
        Server::start(self.gateway, serve).await
    }

    /// For when the containers and the network have been removed.
    pub fn cancel_watchdog(&self) {
        lock(&self.watchdog).take();
    }
}

/// If the runtime shuts down before the clean-up has run, the watchdog does it.
impl Drop for Network {
    fn drop(&mut self) {
        if let Some(watchdog) = lock(&self.watchdog).take() {
            watchdog.trigger();
        }
    }
}
