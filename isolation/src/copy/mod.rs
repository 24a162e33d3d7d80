//! Starts a copy of any kind, and watches it until the test is over.

mod branch;
mod command;
mod container;
mod deliveries;
mod driver;
mod launch;
mod live;
mod ports;
mod process;
mod ready;
mod seed;
mod settings;
mod stub;
mod twin;

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use insitu_model::{Address, CopyKind, Duplicate, HostName, Login, Secrets};
use insitu_process::{Meter, Spec};
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub(crate) use self::{branch::RunData, deliveries::Deliveries, twin::TwinError};
use self::{
    container::ContainerCopy,
    driver::{CopyReport, Driver},
    launch::Launch,
    stub::Stub,
};
use crate::{Error, Peer, Purpose, lock, peers::Reached, seal::Seal, setup::Setup};

const START_WITHIN: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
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
    pub host: Option<HostName>,
    pub calls: Vec<String>,
    pub consumes: Vec<String>,
    /// In a rehearsal: a call that it does not tag by itself is reported.
    pub must_tag: bool,
    pub peers: Vec<Peer>,
    /// Every live address, with its component. The copy's own gives its scheme and base path.
    pub live: Vec<(String, Address)>,
    pub memory_limit: Option<u64>,
    pub meter: Meter,
    /// What to mask in its messages.
    pub secrets: Arc<Secrets>,
}

impl CopyOrder {
    fn original(&self) -> Option<&Address> {
        self.live.iter().find(|(name, _)| *name == self.component).map(|(_, address)| address)
    }

    /// The copy's address if it listened at `socket`.
    fn address_at(&self, socket: SocketAddr) -> Address {
        self.original().map_or_else(|| Address::local(socket), |live| live.moved_to(socket))
    }

    /// For the copy's programs.
    fn limits(&self, memory_limit: Option<u64>) -> Spec {
        Spec {
            low_priority: true,
            memory_limit,
            meter: Some(self.meter.clone()),
            ..Spec::default()
        }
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

    let mut reached = Vec::new();
    for peer in &order.peers {
        reached.push(if order.must_tag && order.calls.contains(&peer.name) {
            Reached::watched(&order.component, peer, setup).await?
        } else {
            Reached::open(peer, Purpose::Copy, setup).await?
        });
    }
    let queues = order.peers.iter().filter(|peer| order.consumes.contains(&peer.name));
    let deliveries: Vec<_> = (queues.filter(|queue| !queue.is_barred()))
        .map(|queue| (queue.name.clone(), setup.watch_deliveries(&order.component, &queue.address)))
        .collect();
    let seals = Mutex::default();
    let launch = Launch {
        order,
        reached: &reached,
        deliveries: &deliveries,
        seals: &seals,
        setup,
        deadline,
    };
    let copy = start_and_seed(launch).await.map_err(|error| blame_seals(error, &lock(&seals)))?;
    if let Some(upstream) = copy.upstream() {
        claim.open_to(upstream);
    } else {
        claim.close();
    }

    let (stop, order) = (CancellationToken::new(), order.clone());
    let stopped = stop.clone();
    let watcher = tokio::spawn(async move {
        stopped.run_until_cancelled(copy.ended()).await;
        drop(claim);
        copy.stop(&order).await
    });
    Ok(Running { stop, watcher: AbortOnDropHandle::new(watcher) })
}

async fn start_and_seed(launch: Launch<'_>) -> Result<Box<dyn Driver>, Error> {
    let duplicate = &launch.order.duplicate;
    let copy: Box<dyn Driver> = match duplicate.kind() {
        CopyKind::Process(command) => Box::new(command::start(command, launch).await?),
        CopyKind::Twin(twin) => Box::new(twin::start(twin, launch).await?),
        CopyKind::Container(docker) => Box::new(ContainerCopy::start(docker, launch).await?),
        CopyKind::Stub(replies) => Box::new(Stub::start(launch.order, replies).await?),
        CopyKind::Branch(settings) => branch::start(settings, launch).await?,
    };
    if !duplicate.seed.is_empty() {
        seed::run(&*copy, launch).await?;
    }
    Ok(copy)
}

/// What a seal has refused is the likely reason why a program did not start.
fn blame_seals(error: Error, seals: &[Seal]) -> Error {
    let refused = seals.iter().map(Seal::report).find_map(|report| report.refusal.or(report.doubt));
    match (error, refused) {
        (Error::CannotStart { cause, .. }, Some(refused)) => Error::Sealed { refused, cause },
        (error, _) => error,
    }
}
