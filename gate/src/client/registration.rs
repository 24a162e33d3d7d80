//! Keeps a token known to a gate, and carries its diverted requests to their copy.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use futures_util::FutureExt;
use insitu_model::{Mark, Route, TrafficCounts, WriteValues};
use insitu_proto::gate as wire;
use tokio::{
    net::{TcpStream, UnixListener},
    sync::{Notify, mpsc},
    task::JoinSet,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Control, PATIENCE, next, succeeded, versioned, within};
use crate::{Error, Report, folder, proof, proxy::ACCEPT_PAUSE, terms::micros};

/// What a gate does with a token's requests.
#[derive(Clone, Debug)]
pub struct Routing {
    pub route: Route,
    /// Where a diversion leads: a plain HTTP server that this process can reach.
    pub copy: Option<SocketAddr>,
    /// The marks that a lost tag would earn, which the gate raises if it comes after the test.
    pub hops: Vec<Mark>,
    /// The gate counts the untagged writes that look like one of these.
    pub unmarked: Vec<WriteValues>,
    /// Cancelled when the gate stops an untagged request that has the token.
    pub stopped: CancellationToken,
}

impl From<Route> for Routing {
    fn from(route: Route) -> Self {
        let (copy, hops, unmarked, stopped) = Default::default();
        Self { route, copy, hops, unmarked, stopped }
    }
}

/// A token that a gate knows. Dropping this, or the death of the process, unregisters it.
#[derive(Debug)]
pub struct Registration {
    requests: mpsc::UnboundedSender<wire::Registration>,
    last_reply: AbortOnDropHandle<Result<wire::Reply, Error>>,
    /// Also fires if the gate is lost.
    quiet: Arc<Notify>,
    _relay: Option<Relay>,
}

impl Registration {
    pub(super) async fn open(
        gate: &Control,
        token: &str,
        Routing { route, copy, hops, unmarked, stopped }: Routing,
    ) -> Result<Self, Error> {
        let name = format!("{}{}", folder::RELAY_PREFIX, proof::nonce()?);
        let relay =
            copy.map(|copy| Relay::start(gate.state_folder.join(&name), copy)).transpose()?;
        let (requests, outgoing) = mpsc::unbounded_channel();
        let first = wire::Registration {
            token: token.into(),
            route_json: insitu_proto::to_json(&route)?,
            hops_json: insitu_proto::to_json(&hops)?,
            unmarked_json: insitu_proto::to_json(&unmarked)?,
            relay: name,
            quiet_micros: 0,
        };
        requests.send(first).ok();
        let outgoing = UnboundedReceiverStream::new(outgoing);
        let mut replies = gate.client.clone().register(versioned(outgoing)).await?.into_inner();
        succeeded(next(&mut replies).await?)?;
        let quiet = Arc::new(Notify::new());
        let is_quiet = quiet.clone();
        let last_reply = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                let reply = next(&mut replies).await;
                match reply.as_ref().map(wire::Reply::notice) {
                    Ok(wire::Notice::Stopped) => stopped.cancel(),
                    Ok(wire::Notice::Quiet) => is_quiet.notify_one(),
                    _ => {
                        is_quiet.notify_one();
                        return reply;
                    }
                }
            }
        }));
        Ok(Self { requests, last_reply, quiet, _relay: relay })
    }

    /// Waits until the token has had no request at the gate for this long.
    pub async fn until_quiet(&self, quiet: Duration) {
        let request = wire::Registration { quiet_micros: micros(quiet), ..Default::default() };
        self.requests.send(request).ok();
        self.quiet.notified().await;
    }

    /// Returns once all that the gate has noticed so far has been reported.
    pub async fn catch_up(&self) -> Result<(), Error> {
        within(PATIENCE, self.until_quiet(Duration::ZERO).map(Ok)).await
    }

    /// Unregisters the token. An error means that the gate was lost meanwhile, with its counts.
    pub async fn end(self) -> Result<TrafficCounts, Error> {
        drop(self.requests);
        let last = async { self.last_reply.await.map_err(|it| Error::System(it.to_string()))? };
        Ok(Report::from(succeeded(within(PATIENCE, last).await?)?).traffic)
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
