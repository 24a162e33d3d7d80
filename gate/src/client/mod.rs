//! The agent's side of the control socket.

mod lease;
mod registration;
mod tap;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use hyper_util::rt::TokioIo;
use insitu_model::{GateView, Mark};
use insitu_proto::{
    WIRE_VERSION, WIRE_VERSION_HEADER,
    gate::{self as wire, gate_client::GateClient},
};
use tonic::{
    Streaming,
    transport::{Channel, Endpoint},
};

pub use self::{
    lease::Lease,
    registration::{Registration, Routing},
    tap::Tap,
};
use crate::{
    Error, Protocol, Terms, folder, proof,
    proxy::{Dialer, Upstream},
    tag,
};

/// How long a gate may take over what it does at once. Past this it is paused or stuck.
const PATIENCE: Duration = Duration::from_secs(5);
/// Clearing may read the state and run the `release` command.
const CLEAR_PATIENCE: Duration = Duration::from_secs(60);
const DISCOVERY_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Info {
    /// Stays the same when the gate restarts.
    pub id: String,
    pub component: String,
    pub listen: SocketAddr,
    /// The URL of the component itself.
    pub upstream: String,
    /// Why test data may remain in the component.
    pub dirty: Option<String>,
    /// The system whose test last held it.
    pub system: Option<String>,
    /// For test traffic that came late.
    pub marks: Vec<Mark>,
}

/// A connection to one gate.
#[derive(Clone, Debug)]
pub struct Control {
    info: Info,
    wire_version: u32,
    client: GateClient<Channel>,
    state_folder: PathBuf,
}

/// The gates that answer in `folder`, ordered by id.
pub async fn discover(folder: &Path) -> Vec<Control> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let attempts = entries
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|end| end == folder::SOCKET_EXTENSION))
        .map(|socket| within(DISCOVERY_PATIENCE, Control::open(folder, socket)));
    let mut gates: Vec<_> =
        futures_util::future::join_all(attempts).await.into_iter().flatten().collect();
    gates.sort_by(|a, b| a.info.id.cmp(&b.info.id));
    gates
}

impl Control {
    async fn open(folder: &Path, socket: PathBuf) -> Result<Self, Error> {
        let connector = tower::service_fn(move |_| {
            let socket = socket.clone();
            async move { folder::connect(&socket).await.map(TokioIo::new) }
        });
        let channel = Endpoint::from_static("http://gate").connect_with_connector_lazy(connector);
        let mut client = GateClient::new(channel);
        let wire::Description {
            id,
            component,
            listen,
            dirty,
            system,
            wire_version,
            marks_json,
            upstream,
        } = client.describe(wire::Empty {}).await?.into_inner();
        let listen =
            listen.parse().map_err(|_| Error::Invalid(format!("{listen:?} is no address")))?;
        // A gate of another version may have none.
        let marks = serde_json::from_slice(&marks_json).unwrap_or_default();
        let state_folder = folder::state_of(folder, &id);
        Ok(Self {
            info: Info { id, component, listen, upstream, dirty, system, marks },
            wire_version,
            client,
            state_folder,
        })
    }

    /// The gate as it was at discovery.
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// Whether a request to `address` arrives at this very gate. An error if nothing answers there.
    pub async fn answers_at(&self, address: &Uri) -> Result<bool, Error> {
        let nonce = proof::nonce()?;
        let question = wire::Proof { text: nonce.clone() };
        let expected = within(PATIENCE, async { Ok(self.client.clone().prove(question).await?) });
        let expected = expected.await?.into_inner().text;

        Ok(ask(address, proof::HEADER, &nonce)
            .await?
            .is_some_and(|signature| signature == expected))
    }

    /// Tells the gate where `token`'s requests go, until the registration ends.
    pub async fn register(&self, token: &str, routing: Routing) -> Result<Registration, Error> {
        self.check_version()?;
        within(PATIENCE, Registration::open(self, token, routing)).await
    }

    /// Waits, with nothing held, until the gate has rested and a hold on these terms is likely to
    /// drain and to fit.
    pub async fn prepare(&self, terms: Terms) -> Result<(), Error> {
        self.lease("", terms).await?.prepare().await
    }

    /// A lease that holds nothing until [`Lease::hold`].
    pub async fn lease(&self, token: &str, terms: Terms) -> Result<Lease, Error> {
        self.check_version()?;
        Lease::open(self.client.clone(), token, terms).await
    }

    /// Opens a lease and holds.
    pub async fn hold(&self, token: &str, terms: Terms) -> Result<Lease, Error> {
        let mut lease = self.lease(token, terms).await?;
        lease.hold().await?;
        Ok(lease)
    }

    fn check_version(&self) -> Result<(), Error> {
        if self.wire_version == WIRE_VERSION { Ok(()) } else { Err(Error::OtherVersion) }
    }

    /// Lifts the dirty mark, and reopens a gate that answers 503.
    pub async fn clear(&self) -> Result<(), Error> {
        let reply = async { Ok(self.client.clone().clear(wire::Empty {}).await?.into_inner()) };
        succeeded(within(CLEAR_PATIENCE, reply).await?).map(drop)
    }

    /// Ends the refusal of the tokens that have come late.
    pub async fn release_late(&self, as_business: bool) -> Result<(), Error> {
        let request = wire::LateRelease { as_business };
        within(PATIENCE, async { Ok(self.client.clone().release_late(request).await?) })
            .await
            .map(drop)
    }
}

/// What the gate of `component` at `address` has seen of `token`. Absent if it does not answer there.
pub async fn view(component: &str, address: &Uri, token: &str) -> Option<GateView> {
    let question = format!("{token} {component}");
    serde_json::from_slice(ask(address, proof::VIEW, &question).await.ok()??.as_bytes()).ok()
}

/// Puts a question to whatever answers at `address`. A gate answers in the same header.
async fn ask(
    address: &Uri,
    header: HeaderName,
    question: &str,
) -> Result<Option<HeaderValue>, Error> {
    // The tag makes a team's own proxy send this to the gate beside it.
    let mut headers = HeaderMap::new();
    tag::add(&mut headers, "proof")?;
    let question =
        question.parse().map_err(|_| Error::Invalid("the question is not text".into()))?;
    headers.insert(&header, question);
    let upstream = Upstream::new(Dialer::for_proof(address)?, address, Protocol::Auto)?;
    let failure = |why| Error::Unreachable(format!("nothing answers at {address}: {why}"));
    let mut answer = tokio::time::timeout(PATIENCE, upstream.ask_options(headers))
        .await
        .map_err(|_| failure("timed out".to_owned()))?
        .map_err(|cause| failure(cause.to_string()))?;
    Ok(answer.remove(header))
}

fn versioned<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert(WIRE_VERSION_HEADER, WIRE_VERSION.into());
    request
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let silence = |_| Error::Unreachable(format!("the gate did not answer within {limit:?}"));
    tokio::time::timeout(limit, call).await.map_err(silence)?
}

async fn next(replies: &mut Streaming<wire::Reply>) -> Result<wire::Reply, Error> {
    replies.message().await?.ok_or_else(|| Error::Unreachable("the gate hung up".into()))
}

fn succeeded(mut reply: wire::Reply) -> Result<wire::Reply, Error> {
    reply.failure.take().map_or(Ok(reply), |failure| Err(failure.into()))
}
