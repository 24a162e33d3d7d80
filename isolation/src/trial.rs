//! Everything that one test needs on one node, and its undoing.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    net::SocketAddr,
    path::PathBuf,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::future::{BoxFuture, FutureExt, Shared, join_all};
use insitu_gate::Route;
use insitu_model::Address;
use tokio::{
    sync::{Mutex as AsyncMutex, OnceCell},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    CopyOrder, Error, Evidence, HoldOrder,
    copy::{self, Running},
    docker::Network,
    door::Door,
    entrance::Entrance,
    gates::{Directory, Gates, Holds},
    lock,
    workspace::Workspace,
};

/// How long undoing waits for killed processes and for calls that Docker has not answered.
const SETTLING: Duration = Duration::from_secs(20);

/// One test's isolation on this node.
///
/// Calls may overlap. One whose future is dropped goes on until it is done or the trial is undone.
/// Dropping the last clone undoes the trial too.
#[derive(Clone)]
pub struct Trial(Arc<Handle>);

struct Handle {
    site: Arc<Site>,
    undoing: OnceLock<Shared<BoxFuture<'static, Evidence>>>,
}

/// What a trial has set up so far.
pub(crate) struct Site {
    token: String,
    work: PathBuf,
    closing: CancellationToken,
    steps: TaskTracker,
    /// Work that outlasts a cancelled step, and must be over before the folder is removed.
    pub aftermath: TaskTracker,
    gates: Gates,
    holds: Holds,
    siblings_restored: AtomicBool,
    workspace: Mutex<Option<Workspace>>,
    doors: AsyncMutex<BTreeMap<String, Arc<Door>>>,
    entrances: AsyncMutex<HashMap<Address, Entrance>>,
    copies: Mutex<Vec<(String, Running)>>,
    network: OnceCell<Network>,
}

impl Trial {
    pub(crate) fn new(token: &str, work: PathBuf, directory: Arc<Directory>) -> Self {
        let site = Site {
            token: token.to_owned(),
            work,
            closing: CancellationToken::new(),
            steps: TaskTracker::new(),
            aftermath: TaskTracker::new(),
            gates: Gates::new(token, directory),
            holds: Holds::default(),
            siblings_restored: AtomicBool::new(false),
            workspace: Mutex::default(),
            doors: AsyncMutex::default(),
            entrances: AsyncMutex::default(),
            copies: Mutex::default(),
            network: OnceCell::new(),
        };
        Self(Arc::new(Handle { site: Arc::new(site), undoing: OnceLock::new() }))
    }

    /// A new empty folder, which is removed with the trial.
    pub fn scratch(&self) -> Result<PathBuf, Error> {
        self.0.site.in_workspace(Workspace::scratch)
    }

    /// The loopback address of the component's copy. Connections wait until the copy is ready.
    pub async fn open_door(&self, component: &str) -> Result<SocketAddr, Error> {
        let component = component.to_owned();
        self.step(async move |site| Ok(site.door(&component).await?.socket())).await
    }

    /// Returns when the copy is ready, seeded and behind its door.
    pub async fn start_copy(&self, order: CopyOrder) -> Result<(), Error> {
        self.step(async move |site| {
            let running = copy::start(&order, &site).await?;
            lock(&site.copies).push((order.component, running));
            Ok(())
        })
        .await
    }

    /// A loopback address that tags requests and passes them to `target`.
    pub async fn entrance(&self, target: &Address) -> Result<Address, Error> {
        let target = target.clone();
        self.step(async move |site| site.entrance(&target).await).await
    }

    /// Registers the token at the gate that proves it answers at `address`, and tells whether one
    /// did. If none did and none is required, every local gate of the component gets the token.
    pub async fn register(
        &self,
        component: &str,
        address: &Address,
        route: Route,
        required: bool,
    ) -> Result<bool, Error> {
        let (component, address) = (component.to_owned(), address.clone());
        self.step(async move |site| {
            site.gates.register(&component, &address, route, required).await
        })
        .await
    }

    /// What has reached the gates and copies so far is no evidence of the test.
    pub async fn forget_sightings(&self) -> Result<(), Error> {
        self.step(async move |site| {
            site.doors.lock().await.values().for_each(|door| door.forget_use());
            site.gates.register_again().await
        })
        .await
    }

    /// Waits until the gate has rested and is likely to drain. Nothing is held meanwhile.
    pub async fn prepare(&self, order: HoldOrder) -> Result<(), Error> {
        self.step(async move |site| order.prepare(&site.gates).await).await
    }

    /// Holds and drains business traffic. `alert` is told if that later waits past `max_hold`.
    pub async fn hold(
        &self,
        order: HoldOrder,
        alert: impl Fn(String) + Send + Sync + 'static,
    ) -> Result<(), Error> {
        self.step(async move |site| site.holds.take(&site.gates, order, alert).await).await
    }

    /// Waits until the state is still. Every gate of the test must hold by now.
    pub async fn settle(&self, address: &Address) -> Result<(), Error> {
        let address = address.clone();
        self.step(async move |site| site.holds.settle(address).await).await
    }

    /// Saves the state and admits the token. Returns the time left for the test.
    pub async fn snapshot(&self, address: &Address) -> Result<Duration, Error> {
        let address = address.clone();
        self.step(async move |site| site.holds.snapshot(address).await).await
    }

    /// Refuses the token from now on, and waits for the test's requests to end.
    pub async fn revoke(&self, address: &Address) -> Result<(), Error> {
        let address = address.clone();
        self.step(async move |site| site.holds.revoke(address).await).await
    }

    pub async fn restore(&self, address: &Address) -> Result<(), Error> {
        let address = address.clone();
        self.step(async move |site| site.holds.restore(address).await).await
    }

    /// Vouches that `restore` has returned for every held instance, on all nodes. Without this,
    /// `undo` keeps a gate with siblings holding until their restores must have ended.
    pub fn all_restored(&self) {
        self.0.site.siblings_restored.store(true, Ordering::Relaxed);
    }

    /// Ends the leases first and then all the rest. Every call gives the same evidence.
    pub async fn undo(&self) -> Evidence {
        let begin = || {
            let undoing = tokio::spawn(self.0.site.clone().undo());
            let failed = |error| Evidence {
                broken: vec![format!("undoing the isolation failed: {error}")],
                ..Evidence::default()
            };
            undoing.map(move |evidence| evidence.unwrap_or_else(failed)).boxed().shared()
        };
        self.0.undoing.get_or_init(begin).clone().await
    }

    /// Runs in a task of its own, so that undoing need not wait for a caller to poll or drop it.
    async fn step<T, F>(&self, work: impl FnOnce(Arc<Site>) -> F) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let site = &self.0.site;
        let step = site.closing.clone().run_until_cancelled_owned(work(site.clone()));
        let outcome = site.steps.spawn(step).await.map_err(io::Error::from);
        outcome.map_err(Error::cannot("isolate the test"))?.unwrap_or(Err(Error::Undone))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let (None, Ok(runtime)) = (self.undoing.get(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(self.site.clone().undo());
        }
    }
}

impl Site {
    fn in_workspace<T>(
        &self,
        act: impl FnOnce(&mut Workspace) -> io::Result<T>,
    ) -> Result<T, Error> {
        let mut workspace = lock(&self.workspace);
        if self.closing.is_cancelled() {
            return Err(Error::Undone);
        }
        let acted = match &mut *workspace {
            Some(workspace) => act(workspace),
            None => Workspace::create(&self.work).and_then(|new| act(workspace.insert(new))),
        };
        acted.map_err(Error::cannot(format_args!("write in {}", self.work.display())))
    }

    pub async fn door(&self, component: &str) -> Result<Arc<Door>, Error> {
        let mut doors = self.doors.lock().await;
        if let Some(door) = doors.get(component) {
            return Ok(door.clone());
        }
        let door = Arc::new(Door::new().await.map_err(Error::cannot("listen on loopback"))?);
        doors.insert(component.to_owned(), door.clone());
        Ok(door)
    }

    pub async fn entrance(&self, target: &Address) -> Result<Address, Error> {
        let mut entrances = self.entrances.lock().await;
        if let Some(entrance) = entrances.get(target) {
            return Ok(entrance.address.clone());
        }
        let entrance = Entrance::open(target, &self.token).await;
        let entrance = entrance.map_err(Error::cannot(format!("open an entrance to {target}")))?;
        let address = entrance.address.clone();
        entrances.insert(target.clone(), entrance);
        Ok(address)
    }

    /// The network that this trial's containers share.
    pub async fn network(&self) -> Result<&Network, Error> {
        let create = async || {
            let label = self.in_workspace(|workspace| workspace.enter_docker());
            Ok(Network::create(label?, &self.aftermath).await?)
        };
        self.network.get_or_try_init(create).await
    }

    async fn undo(self: Arc<Self>) -> Evidence {
        self.closing.cancel();
        self.steps.close();
        self.steps.wait().await;

        let mut evidence = Evidence::default();
        self.holds.release(self.siblings_restored.load(Ordering::Relaxed), &mut evidence).await;
        self.entrances.lock().await.clear();
        self.gates.unregister(&mut evidence).await;
        self.stop_copies(&mut evidence).await;

        self.aftermath.close();
        let _ = timeout(SETTLING, self.aftermath.wait()).await;
        let workspace = lock(&self.workspace).take();
        if let Some(workspace) = workspace {
            workspace.remove().await;
        }
        if let Some(network) = self.network.get() {
            network.cancel_watchdog();
        }
        evidence
    }

    async fn stop_copies(&self, evidence: &mut Evidence) {
        // Only what reached the copy counts, whatever a gate diverted towards it.
        for (component, door) in std::mem::take(&mut *self.doors.lock().await) {
            evidence.sighting(&component).tagged = door.used_connections();
        }
        let copies = std::mem::take(&mut *lock(&self.copies));
        let stops =
            copies.into_iter().map(async |(component, copy)| (component, copy.stop().await));
        for (component, account) in join_all(stops).await {
            let sighting = evidence.sighting(&component);
            if let Some(requests) = account.requests.filter(|_| sighting.tagged > 0) {
                sighting.tagged = requests;
            }
            let broken = account.fault.map(|fault| format!("the copy of `{component}` {fault}"));
            evidence.broken.extend(broken);
        }
    }
}
