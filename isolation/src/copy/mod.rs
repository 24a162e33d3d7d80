//! Starts a copy of any kind, and watches it until the test is over.

mod container;
mod live;
mod ports;
mod process;
mod ready;
mod seed;
mod settings;
mod stub;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use insitu_model::{Address, Duplicate};
use insitu_process::Meter;
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::{container::ContainerCopy, process::ProcessCopy, stub::Stub};
use crate::{Error, trial::Site};

const START_WITHIN: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct CopyOrder {
    pub component: String,
    pub duplicate: Duplicate,
    /// A path that answers 2xx once the copy can serve. Without one, an open port will do.
    pub ready: Option<String>,
    /// From [`Trial::scratch`](crate::Trial::scratch), with the duplicate's `files` in it.
    pub folder: PathBuf,
    /// The system file's folder.
    pub source_folder: PathBuf,
    pub peers: Vec<Peer>,
    /// Every live address, with its component. The copy's own gives its scheme and base path.
    pub live: Vec<(String, Address)>,
    pub memory_limit: Option<u64>,
    pub meter: Meter,
}

/// Where a copy's calls to another component go: a live address or another copy's door.
#[derive(Clone, Debug)]
pub struct Peer {
    pub name: String,
    pub address: Address,
}

impl CopyOrder {
    fn original(&self) -> Option<&Address> {
        self.live.iter().find(|(name, _)| *name == self.component).map(|(_, address)| address)
    }

    /// The copy's address if it listened at `socket`.
    fn address_at(&self, socket: SocketAddr) -> Address {
        self.original().map_or_else(|| Address::local(socket), |live| live.moved_to(socket))
    }

    fn cannot_start(&self, cause: impl ToString) -> Error {
        Error::CannotStart {
            component: self.component.clone(),
            cause: self.mask(&cause.to_string()),
        }
    }
}

/// The time by which a copy must be ready and seeded.
#[derive(Clone, Copy)]
struct Deadline {
    at: Instant,
    allowed: Duration,
}

impl Deadline {
    /// The error completes a sentence about the copy or its seed.
    async fn meet<T>(self, what: &str, work: impl Future<Output = T>) -> Result<T, String> {
        let late = |_| format!("was not {what} within {:?} (`start_within`)", self.allowed);
        tokio::time::timeout_at(self.at, work).await.map_err(late)
    }
}

enum Copy {
    Process(ProcessCopy),
    Container(ContainerCopy),
    Stub(Stub),
}

impl Copy {
    /// Where it listens on loopback.
    fn socket(&self) -> SocketAddr {
        match self {
            Self::Process(copy) => copy.socket,
            Self::Container(copy) => copy.socket(),
            Self::Stub(stub) => stub.socket(),
        }
    }

    async fn ended(&self) {
        match self {
            Self::Process(copy) => copy.ended().await,
            Self::Container(copy) => copy.ended().await,
            Self::Stub(_) => std::future::pending().await,
        }
    }

    async fn stop(self, order: &CopyOrder) -> Account {
        match self {
            Self::Process(copy) => Account { fault: copy.stop(order).await, requests: None },
            Self::Container(copy) => Account { fault: copy.stop(order).await, requests: None },
            Self::Stub(stub) => Account { fault: None, requests: Some(stub.received()) },
        }
    }
}

/// How a copy fared.
pub(crate) struct Account {
    /// Completes a sentence about the copy, if it did not last.
    pub fault: Option<String>,
    /// The requests that it received, if it can tell.
    pub requests: Option<u64>,
}

/// A copy behind its door.
pub(crate) struct Running {
    stop: CancellationToken,
    watcher: AbortOnDropHandle<Account>,
}

impl Running {
    pub async fn stop(self) -> Account {
        self.stop.cancel();
        let lost = |error| Account { fault: Some(format!("was lost: {error}")), requests: None };
        self.watcher.await.unwrap_or_else(lost)
    }
}

pub(crate) async fn start(order: &CopyOrder, site: &Site) -> Result<Running, Error> {
    let door = site.door(&order.component).await?;
    let claim = door.claim().ok_or_else(|| order.cannot_start("this test has one already"))?;
    let allowed = order.duplicate.start_within.map_or(START_WITHIN, |period| *period);
    let deadline = Deadline { at: Instant::now() + allowed, allowed };

    let peers = settings::reach_peers(order, site).await?;
    let copy = match (&order.duplicate.stub, &order.duplicate.docker) {
        (Some(replies), _) => Copy::Stub(Stub::start(order, replies).await?),
        (None, Some(docker)) => {
            Copy::Container(ContainerCopy::start(order, docker, &peers, site, deadline).await?)
        }
        (None, None) => Copy::Process(ProcessCopy::start(order, &peers, site, deadline).await?),
    };
    if !order.duplicate.seed.is_empty() {
        seed::run(order, &copy, &peers, site, deadline).await?;
    }
    claim.open_to(copy.socket());

    let (stop, order) = (CancellationToken::new(), order.clone());
    let stopped = stop.clone();
    let watcher = tokio::spawn(async move {
        stopped.run_until_cancelled(copy.ended()).await;
        drop(claim);
        copy.stop(&order).await
    });
    Ok(Running { stop, watcher: AbortOnDropHandle::new(watcher) })
}
