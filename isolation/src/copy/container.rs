//! A copy that is a Docker container.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use async_trait::async_trait;
use insitu_model::{Address, CPU, CopyVariable, DockerCopy};
use tokio::{net::TcpStream, time::timeout};

use super::{CopyOrder, CopyReport, Driver, Launch, ports::Ports, ready, settings::Scope};
use crate::{
    Error,
    docker::{Container, ContainerSpec, FILES_FOLDER, Image},
    relay::{LOOPBACK, Server, forward},
    upstream::Upstream,
};

/// For a container that has the port of neither its image nor a live address.
const FALLBACK_PORT: u16 = 8080;
/// Docker reports an exit some time after the container's port has closed.
const EXIT_REPORT_DELAY: Duration = Duration::from_secs(5);

pub(super) struct ContainerCopy {
    container: Container,
    inside: SocketAddr,
    /// A seed that takes only `{{ port }}` must reach the copy, not the live service on that port.
    on_loopback: Server,
    _relays: Vec<Server>,
}

impl ContainerCopy {
    pub async fn start(docker: &DockerCopy, launch: Launch<'_>) -> Result<Self, Error> {
        let Launch { order, setup, deadline, .. } = launch;
        for name in docker.image.iter().chain(&docker.container) {
            insitu_process::permit_image(name).map_err(|error| order.cannot_start(error))?;
        }
        let image = Image::find(docker).await.map_err(|error| order.cannot_start(error))?;
        let network = setup.network().await.map_err(|error| order.cannot_start(error))?;
        let port = docker.port.map(u16::from).or(image.only_port);
        let port = port.or(order.original().map(Address::port)).unwrap_or(FALLBACK_PORT);

        let (mut peers, mut relays) = (launch.peers(), Vec::new());
        peers.retain(|peer| {
            order.duplicate.variables().any(|variable| {
                use CopyVariable::{Address, Host, Port};
                matches!(variable, Address(name) | Host(name) | Port(name) if name == Some(&peer.name))
            })
        });
        for peer in &mut peers {
            let relay = network.relay_to(&peer.address).await;
            let relay = relay.map_err(Error::cannot("listen on the copy's Docker network"))?;
            peer.address = peer.address.moved_to(relay.socket);
            relays.push(relay);
        }
        let scope = Scope {
            order,
            own: (Ipv4Addr::UNSPECIFIED, port).into(),
            ports: &Ports::pick(order)?.named,
            peers: &peers,
            folder: FILES_FOLDER.as_ref(),
            is_sealed: false,
            gateway: Some(network.gateway),
        };
        let spec = ContainerSpec {
            component: order.component.clone(),
            image: image.id,
            command: scope.arguments("docker.command", &docker.command)?,
            environment: scope.environment()?,
            files: (!order.duplicate.files.is_empty()).then(|| order.folder.clone()),
            millicores: order.duplicate.needs.get(CPU),
            memory_limit: order.memory_limit,
        };
        let container = Container::start(network, spec, &order.meter, &setup.cleanup_tasks);
        let container = container.await.map_err(|error| order.cannot_start(error))?;

        let serving = async {
            // A container that has exited already has no address, and `ended` will say why.
            let Some(ip) = container.ip else { return std::future::pending().await };
            let inside =
                ready::listening(&[SocketAddr::new(ip, port)], TcpStream::connect, deadline)
                    .await?;
            ready::serving(launch, inside, &Upstream::Tcp(inside)).await.map(|()| inside)
        };
        let serving = tokio::select! {
            event = container.ended() => Err(event),
            serving = serving => serving.map_err(|late| late.to_string()),
        };
        let inside = match serving {
            Ok(inside) => inside,
            Err(event) => {
                let cause = order.with_output(format!("it {event}"), &[&container.logs().await]);
                return Err(order.cannot_start(cause));
            }
        };
        let on_loopback = Server::start(LOOPBACK, move |client| forward(client, inside)).await;
        let on_loopback = on_loopback.map_err(Error::cannot("listen on loopback"))?;
        Ok(Self { container, inside, on_loopback, _relays: relays })
    }
}

#[async_trait]
impl Driver for ContainerCopy {
    fn socket(&self) -> SocketAddr {
        self.on_loopback.socket
    }

    async fn ended(&self) {
        self.container.ended().await;
    }

    /// The workspace removes the container later.
    async fn stop(self: Box<Self>, order: &CopyOrder) -> CopyReport {
        let accepts = async || {
            timeout(EXIT_REPORT_DELAY, TcpStream::connect(self.inside))
                .await
                .is_ok_and(|c| c.is_ok())
        };
        let event = match self.container.fault().await {
            Some(event) => event,
            None if accepts().await => return CopyReport::default(),
            None => {
                let ended = timeout(EXIT_REPORT_DELAY, self.container.ended()).await;
                ended.unwrap_or_else(|_| "stopped listening".into())
            }
        };
        let logs = self.container.logs().await;
        CopyReport::failed(order.with_output(format!("{event} during the test"), &[&logs]))
    }
}
