//! Keeps a token known to a gate, and carries its diverted requests to their copy.

use std::{net::SocketAddr, path::PathBuf};

use insitu_model::{Route, TrafficCounts};
use insitu_proto::gate as wire;
use tokio::{
    net::{TcpStream, UnixListener},
    sync::mpsc,
    task::JoinSet,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::Streaming;

use super::{Control, PATIENCE, next, succeeded, versioned, within};
use crate::{Error, Report, folder, proof, proxy::ACCEPT_PAUSE};

/// A token that a gate knows. Dropping this, or the death of the process, unregisters it.
#[derive(Debug)]
pub struct Registration {
    requests: mpsc::UnboundedSender<wire::Registration>,
    replies: Streaming<wire::Reply>,
    _relay: Option<Relay>,
}

impl Registration {
    pub(super) async fn open(
        gate: &Control,
        token: &str,
        route: Route,
        copy: Option<SocketAddr>,
    ) -> Result<Self, Error> {
        let name = format!("{}{}", folder::RELAY_PREFIX, proof::nonce()?);
        let relay =
            copy.map(|copy| Relay::start(gate.state_folder.join(&name), copy)).transpose()?;
        let (requests, outgoing) = mpsc::unbounded_channel();
        let route_json = insitu_proto::to_json(&route)?;
        requests.send(wire::Registration { token: token.into(), route_json, relay: name }).ok();
        let outgoing = UnboundedReceiverStream::new(outgoing);
        let mut replies = gate.client.clone().register(versioned(outgoing)).await?.into_inner();
        succeeded(next(&mut replies).await?)?;
        Ok(Self { requests, replies, _relay: relay })
    }

    /// Unregisters the token. An error means that the gate was lost meanwhile, with its counts.
    pub async fn end(mut self) -> Result<TrafficCounts, Error> {
        drop(self.requests);
        let reply = succeeded(within(PATIENCE, next(&mut self.replies)).await?)?;
        Ok(Report::from(reply).traffic)
    }
}

/// A gate in a container cannot reach the agent's loopback, but it can reach the shared folder.
#[derive(Debug)]
struct Relay {
    _socket: folder::RelaySocket,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    fn start(socket: PathBuf, copy: SocketAddr) -> Result<Self, Error> {
        let listener = folder::bind(&socket)
            .map_err(Error::cannot(format_args!("listen on {}", socket.display())))?;
        Ok(Self {
            _socket: folder::RelaySocket(socket),
            _task: AbortOnDropHandle::new(tokio::spawn(relay(listener, copy))),
        })
    }
}

async fn relay(listener: UnixListener, copy: SocketAddr) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((mut gate, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        connections.spawn(async move {
            let mut copy = TcpStream::connect(copy).await?;
            copy.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut gate, &mut copy).await
        });
    }
}
