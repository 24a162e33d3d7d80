//! Starts a copy of any kind, and watches it until the test is over.

mod branch;
mod container;
mod driver;
mod live;
mod ports;
mod process;
mod ready;
mod seed;
mod settings;
mod stub;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use insitu_model::{Address, CopyKind, Duplicate, Login};
use insitu_process::Meter;
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub(crate) use self::{branch::RunData, ports::sockets_of};
use self::{
    container::ContainerCopy,
    driver::{CopyReport, Driver, Launch},
    process::ProcessCopy,
    stub::Stub,
};
use crate::{Error, setup::Setup};

const START_WITHIN: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct CopyOrder {
    pub component: String,
    pub duplicate: Duplicate,
    /// With which a branch reads the live store.
    pub login: Login,
    /// A path that answers 2xx once the copy can serve. Without one, an open port will do.
    pub ready: Option<String>,
    /// From [`Isolation::scratch`](crate::Isolation::scratch), with the duplicate's `files` in it.
    pub folder: PathBuf,
    /// The system file's folder.
    pub source_folder: PathBuf,
    pub peers: Vec<Peer>,
    /// Every live address, with its component. The copy's own gives its scheme and base path.
    pub live: Vec<(String, Address)>,
    pub memory_limit: Option<u64>,
    pub meter: Meter,
}

/// Where a copy's calls to another component go: a live address or another copy's listener.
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

/// It follows "it" or "its seed" in a message.
#[derive(Debug, thiserror::Error)]
#[error("was not {state} within {allowed:?} (`start_within`){detail}")]
struct TimedOut {
    state: String,
    allowed: Duration,
    detail: String,
}

impl Deadline {
    async fn meet<T>(self, state: &str, work: impl Future<Output = T>) -> Result<T, TimedOut> {
        let late =
            |_| TimedOut { state: state.into(), allowed: self.allowed, detail: String::new() };
        tokio::time::timeout_at(self.at, work).await.map_err(late)
    }
}

/// A copy that is taking the test's traffic.
pub(crate) struct Running {
    stop: CancellationToken,
    watcher: AbortOnDropHandle<CopyReport>,
}

impl Running {
    pub async fn stop(self) -> CopyReport {
        self.stop.cancel();
        let lost = |error| CopyReport::failed(format!("was lost: {error}"));
        self.watcher.await.unwrap_or_else(lost)
    }
}

pub(crate) async fn start(order: &CopyOrder, setup: &Arc<Setup>) -> Result<Running, Error> {
    let listener = setup.listener(&order.component).await?;
    let claim = listener.claim().ok_or_else(|| order.cannot_start("this test has one already"))?;
    let allowed = order.duplicate.start_within.map_or(START_WITHIN, |period| *period);
    let deadline = Deadline { at: Instant::now() + allowed, allowed };

    let peers = settings::reach_peers(order, setup).await?;
    let launch = Launch { order, peers: &peers, setup, deadline };

    let copy: Box<dyn Driver> = match order.duplicate.kind() {
        CopyKind::Process(command) => Box::new(ProcessCopy::start(command, launch).await?),
        CopyKind::Container(docker) => Box::new(ContainerCopy::start(docker, launch).await?),
        CopyKind::Stub(replies) => Box::new(Stub::start(order, replies).await?),
        CopyKind::Branch(settings) => branch::start(settings, launch).await?,
    };
    if !order.duplicate.seed.is_empty() {
        seed::run(&*copy, launch).await?;
    }
    claim.open_to(copy.upstream());

    let (stop, order) = (CancellationToken::new(), order.clone());
    let stopped = stop.clone();
    let watcher = tokio::spawn(async move {
        stopped.run_until_cancelled(copy.ended()).await;
        drop(claim);
        copy.stop(&order).await
    });
    Ok(Running { stop, watcher: AbortOnDropHandle::new(watcher) })
}
