//! A copy that is a Docker container.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use insitu_model::{Address, CPU, DockerCopy};
use tokio::{net::TcpStream, time::timeout};

use super::{CopyOrder, Deadline, Peer, ports::Ports, ready, settings::Scope};
use crate::{
    Error,
    docker::{Blueprint, Container, FILES_FOLDER, Image},
    relay::{LOOPBACK, Server, forward},
    trial::Site,
};

/// For a container that has the port of neither its image nor a live address.
const FALLBACK_PORT: u16 = 8080;
/// Docker reports an exit some time after the container's port has closed.
const REPORTING: Duration = Duration::from_secs(5);

pub(super) struct ContainerCopy {
    container: Container,
    inside: SocketAddr,
    /// A seed that takes only `{{ port }}` must reach the copy, not the live service on that port.
    on_loopback: Server,
    _ways_out: Vec<Server>,
}

impl ContainerCopy {
    pub async fn start(
        order: &CopyOrder,
        docker: &DockerCopy,
        peers: &[Peer],
        site: &Site,
        deadline: Deadline,
    ) -> Result<Self, Error> {
        let cannot = |cause: String| order.cannot_start(cause);
        for name in docker.image.iter().chain(&docker.container) {
            insitu_process::permit_image(name).map_err(|error| order.cannot_start(error))?;
        }
        let image = Image::find(docker).await.map_err(cannot)?;
        let network = site.network().await.map_err(cannot)?;
        let port = docker.port.map(u16::from).or(image.only_port);
        let port = port.or(order.original().map(Address::port)).unwrap_or(FALLBACK_PORT);

        let (mut peers, mut ways_out) = (peers.to_vec(), Vec::new());
        for peer in &mut peers {
            let way_out = network.way_out(&peer.address).await;
            let way_out = way_out.map_err(Error::cannot("listen on the copy's Docker network"))?;
            peer.address = peer.address.moved_to(way_out.socket);
            ways_out.push(way_out);
        }
        let scope = Scope {
            order,
            own: (Ipv4Addr::UNSPECIFIED, port).into(),
            ports: &Ports::pick(order)?.named,
            peers: &peers,
            folder: FILES_FOLDER,
            gateway: Some(network.gateway),
        };
        let blueprint = Blueprint {
            component: order.component.clone(),
            image: image.id,
            command: scope.arguments("docker.command", &docker.command)?,
            environment: scope.environment()?,
            files: (!order.duplicate.files.is_empty()).then(|| order.folder.clone()),
            millicores: order.duplicate.needs.get(CPU),
            memory_limit: order.memory_limit,
        };
        let container = Container::start(network, blueprint, &order.meter, &site.aftermath);
        let container = container.await.map_err(cannot)?;

        let serving = async {
            // A container that has exited already has no address, and `ended` will say why.
            let Some(ip) = container.ip else { return std::future::pending().await };
            let inside = ready::listening(&[SocketAddr::new(ip, port)], deadline).await?;
            ready::serving(order, inside, deadline).await.map(|()| inside)
        };
        let serving = tokio::select! {
            event = container.ended() => Err(event),
            serving = serving => serving,
        };
        let inside = match serving {
            Ok(inside) => inside,
            Err(event) => {
                return Err(cannot(
                    order.with_output(format!("it {event}"), &[&container.logs().await]),
                ));
            }
        };
        let on_loopback = Server::start(LOOPBACK, move |client| forward(client, inside)).await;
        let on_loopback = on_loopback.map_err(Error::cannot("listen on loopback"))?;
        Ok(Self { container, inside, on_loopback, _ways_out: ways_out })
    }

    pub fn socket(&self) -> SocketAddr {
        self.on_loopback.socket
    }

    pub async fn ended(&self) {
        self.container.ended().await;
    }

    /// Tells what became of the copy, if it did not last until now. The workspace removes it.
    pub async fn stop(self, order: &CopyOrder) -> Option<String> {
        let event = match self.container.fault().await {
            Some(event) => event,
            None if timeout(REPORTING, TcpStream::connect(self.inside))
                .await
                .is_ok_and(|c| c.is_ok()) =>
            {
                return None;
            }
            None => {
                let ended = timeout(REPORTING, self.container.ended()).await;
                ended.unwrap_or_else(|_| "stopped listening".into())
            }
        };
        let logs = self.container.logs().await;
        Some(order.with_output(format!("{event} during the test"), &[&logs]))
    }
}
