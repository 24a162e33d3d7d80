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
use insitu_gate::{Routing, Tagging};
use insitu_model::{Address, SEALED_PROGRAMS, SealKind};
use insitu_process::unblock;
use tokio::{
    sync::{Mutex as AsyncMutex, OnceCell},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    CopyOrder, Error, Evidence, HoldOrder, Peer, ProgramOrder,
    copy::{self, Deliveries, RunData, Running},
    copy_listener::CopyListener,
    docker::Network,
    gates::{Directory, Gates, Holds},
    hops::WatchedHops,
    lock,
    seal::{Layout, Overlay, Seal, SealReport, available_seal},
    tagging_proxy::TaggingProxy,
    workspace::Workspace,
};

/// How long undoing waits for killed processes and for calls that Docker has not answered.
const SETTLING: Duration = Duration::from_secs(20);
const LONGEST_LINGER: Duration = Duration::from_secs(5);

/// Whose requests a tagging proxy carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    Copy,
    Program,
    /// A program that looks for residue. Its requests stay untagged.
    Residue,
}

/// One test's isolation on this node.
///
/// Calls may overlap. One whose future is dropped goes on until it is done or the trial is undone.
/// Dropping the last clone undoes the trial too.
#[derive(Clone)]
pub struct Isolation(Arc<Handle>);

struct Handle {
    setup: Arc<Setup>,
    undoing: OnceLock<Shared<BoxFuture<'static, Evidence>>>,
}

/// What a trial has set up so far.
pub(crate) struct Setup {
    token: String,
    work: PathBuf,
    seal_kind: Option<SealKind>,
    closing: CancellationToken,
    steps: TaskTracker,
    /// Work that outlasts a cancelled step, and must be over before the folder is removed.
    pub cleanup_tasks: TaskTracker,
    gates: Gates,
    holds: Holds,
    /// What is known before the rest is undone.
    evidence: AsyncMutex<Evidence>,
    siblings_restored: AtomicBool,
    workspace: Mutex<Option<Workspace>>,
    listeners: AsyncMutex<BTreeMap<String, Arc<CopyListener>>>,
    tagging_proxies: AsyncMutex<HashMap<(Address, Purpose), TaggingProxy>>,
    hops: WatchedHops,
    copies: Mutex<Vec<(String, Running)>>,
    seals: Mutex<Vec<Seal>>,
    private_files: AsyncMutex<Option<Arc<Overlay>>>,
    /// What twins have of the live programs' secrets.
    pub twin_secrets: Mutex<Vec<String>>,
    /// By worker, for each of its queues.
    deliveries: Mutex<Vec<(String, Arc<Deliveries>)>>,
    network: OnceCell<Network>,
    run_data: Mutex<Option<Arc<RunData>>>,
}

impl Isolation {
    pub(crate) fn new(
        token: &str,
        work: PathBuf,
        seal_kind: Option<SealKind>,
        directory: Arc<Directory>,
        run_data: Arc<RunData>,
    ) -> Self {
        let setup = Setup {
            token: token.to_owned(),
            work,
            seal_kind,
            closing: CancellationToken::new(),
            steps: TaskTracker::new(),
            cleanup_tasks: TaskTracker::new(),
            gates: Gates::new(token, directory),
            holds: Holds::default(),
            evidence: AsyncMutex::default(),
            siblings_restored: AtomicBool::new(false),
            workspace: Mutex::default(),
            listeners: AsyncMutex::default(),
            tagging_proxies: AsyncMutex::default(),
            hops: WatchedHops::default(),
            copies: Mutex::default(),
            seals: Mutex::default(),
            private_files: AsyncMutex::default(),
            twin_secrets: Mutex::default(),
            deliveries: Mutex::default(),
            network: OnceCell::new(),
            run_data: Mutex::new(Some(run_data)),
        };
        Self(Arc::new(Handle { setup: Arc::new(setup), undoing: OnceLock::new() }))
    }

    /// A new empty folder, which is removed with the trial. Blocks.
    pub fn scratch(&self) -> Result<PathBuf, Error> {
        self.0.setup.scratch()
    }

    /// The loopback address of the component's copy. Connections wait until the copy is ready.
    pub async fn copy_socket(&self, component: &str) -> Result<SocketAddr, Error> {
        let component = component.to_owned();
        self.step(async move |setup| Ok(setup.listener(&component).await?.socket())).await
    }

    /// Returns when the copy is ready, seeded and behind its listener.
    pub async fn start_copy(&self, order: CopyOrder) -> Result<(), Error> {
        self.step(async move |setup| {
            let running = copy::start(&order, &setup).await?;
            lock(&setup.copies).push((order.component, running));
            Ok(())
        })
        .await
    }

    /// The passwords and keys that the twins on this node were started with.
    pub fn twin_secrets(&self) -> Vec<String> {
        lock(&self.0.setup.twin_secrets).clone()
    }

    /// The seal for one tester's programs. It lasts until the trial is undone.
    pub async fn seal_programs(&self, order: ProgramOrder) -> Result<Seal, Error> {
        self.step(move |setup| crate::programs::seal(order, setup)).await
    }

    /// A loopback address that tags requests and passes them to `target`. The first `tls` for it stays.
    pub async fn tagging_proxy(
        &self,
        target: &Address,
        purpose: Purpose,
        tls: Option<insitu_tls::Client>,
    ) -> Result<Address, Error> {
        let target = target.clone();
        self.step(async move |setup| {
            let address = setup.tagging_proxy(&target, purpose).await?;
            let proxies = setup.tagging_proxies.lock().await;
            if let Some((proxy, tls)) = proxies.get(&(target, purpose)).zip(tls) {
                proxy.tls.get_or_init(|| tls);
            }
            Ok(address)
        })
        .await
    }

    /// How many requests programs have sent to `target`. Absent if they had no proxy to it.
    pub async fn proxied(&self, target: &Address) -> Option<u64> {
        let proxies = self.0.setup.tagging_proxies.lock().await;
        Some(proxies.get(&(target.clone(), Purpose::Program))?.requests.load(Ordering::Relaxed))
    }

    /// Registers the token at the gate that proves it answers at `address`. If none does, every local
    /// gate of the component gets the token, unless the route diverts to a `copy`.
    pub async fn register(
        &self,
        component: &str,
        address: &Address,
        routing: Routing,
    ) -> Result<(), Error> {
        let (component, address) = (component.to_owned(), address.clone());
        self.step(async move |setup| setup.gates.register(&component, &address, routing).await)
            .await
    }

    /// What has reached the gates and copies so far is no evidence of the test.
    pub async fn reset_counts(&self) -> Result<(), Error> {
        self.step(async move |setup| {
            setup.listeners.lock().await.values().for_each(|listener| listener.forget_use());
            lock(&setup.deliveries).iter().for_each(|(_, deliveries)| _ = deliveries.take_count());
            setup.hops.reset();
            setup.gates.register_again().await
        })
        .await
    }

    /// Waits until the gate has rested and is likely to drain. Nothing is held meanwhile.
    pub async fn prepare(&self, order: HoldOrder) -> Result<(), Error> {
        self.step(async move |setup| order.prepare(&setup.gates).await).await
    }

    /// Holds and drains business traffic. `alert` is told if that later waits past `max_hold`.
    pub async fn hold(
        &self,
        order: HoldOrder,
        alert: impl Fn(String) + Send + Sync + 'static,
    ) -> Result<(), Error> {
        self.step(async move |setup| setup.holds.take(&setup.gates, order, alert).await).await
    }

    /// Waits until the state is still. Every gate of the test must hold by now.
    pub async fn settle(&self, address: &Address) -> Result<(), Error> {
        let address = address.clone();
        self.step(async move |setup| setup.holds.settle(address).await).await
    }

    /// Saves the state and admits the token. Returns the time left for the test.
    pub async fn snapshot(&self, address: &Address) -> Result<Duration, Error> {
        let address = address.clone();
        self.step(async move |setup| setup.holds.snapshot(address).await).await
    }

    /// Refuses the token from now on, and waits for the test's requests to end.
    pub async fn revoke(&self, address: &Address) -> Result<(), Error> {
        let address = address.clone();
        self.step(async move |setup| setup.holds.revoke(address).await).await
    }

    pub async fn restore(&self, address: &Address) -> Result<(), Error> {
        let address = address.clone();
        self.step(async move |setup| setup.holds.restore(address).await).await
    }

    /// Vouches that `restore` has returned for every held instance, on all nodes. Without this,
    /// `undo` keeps a gate with siblings holding until their restores must have ended.
    pub fn all_restored(&self) {
        self.0.setup.siblings_restored.store(true, Ordering::Relaxed);
    }

    /// Ends the leases before the rest is undone.
    pub async fn release_holds(&self) -> Result<(), Error> {
        // Not a step, as undoing would cut that short and lose the leases' reports.
        let releasing = tokio::spawn(self.0.setup.clone().release_holds()).await;
        releasing.map_err(io::Error::from).map_err(Error::cannot("release the holds"))
    }

    /// Whether a gate has stopped an untagged request of the test, up to this moment.
    pub async fn has_stopped_a_request(&self) -> bool {
        self.0.setup.gates.has_stopped_a_request().await
    }

    /// Waits until the gates behind live callers have had no request of the test for `quiet`. Traffic
    /// that never ends is waited for five times as long, and for 5 s at least.
    pub async fn until_quiet(&self, quiet: Duration) -> Result<(), Error> {
        self.step(async move |setup| {
            let busy = setup.gates.until_quiet(quiet, LONGEST_LINGER.max(quiet * 5)).await;
            setup.evidence.lock().await.never_quiet = busy;
            Ok(())
        })
        .await
    }

    /// As [`Self::until_quiet`], for the calls of copies that must tag them.
    pub async fn until_copies_are_quiet(&self, quiet: Duration) -> Result<(), Error> {
        self.step(async move |setup| {
            setup.hops.until_quiet(quiet, LONGEST_LINGER.max(quiet * 5)).await;
            Ok(())
        })
        .await
    }

    /// Ends the leases first and then all the rest. Every call gives the same evidence.
    pub async fn undo(&self) -> Evidence {
        let begin = || {
            let undoing = tokio::spawn(self.0.setup.clone().undo());
            let failed = |error| Evidence {
                broken: vec![format!("undoing the isolation failed: {error}")],
                ..Evidence::default()
            };
            undoing.map(move |evidence| evidence.unwrap_or_else(failed)).boxed().shared()
        };
        self.0.undoing.get_or_init(begin).clone().await
    }

    /// Runs in a task of its own, so that undoing need not wait for a caller to poll or drop it.
    async fn step<T, F>(&self, work: impl FnOnce(Arc<Setup>) -> F) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let setup = &self.0.setup;
        let step = setup.closing.clone().run_until_cancelled_owned(work(setup.clone()));
        let outcome = setup.steps.spawn(step).await.map_err(io::Error::from);
        outcome.map_err(Error::cannot("isolate the test"))?.unwrap_or(Err(Error::Undone))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let (None, Ok(runtime)) = (self.undoing.get(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(self.setup.clone().undo());
        }
    }
}

impl Setup {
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

    /// Blocks.
    pub fn scratch(&self) -> Result<PathBuf, Error> {
        self.in_workspace(Workspace::scratch)
    }

    pub async fn seal(&self, layout: Layout, may_be_unconfined: bool) -> Result<Seal, Error> {
        let kind = match self.seal_kind {
            Some(kind) => kind,
            None => available_seal().await,
        };
        if kind == SealKind::Unconfined && !may_be_unconfined {
            return Err(Error::NoSeal(SEALED_PROGRAMS));
        }
        let seal = Seal::new(kind, layout, &mut *self.private_files.lock().await).await;
        let seal = seal.map_err(Error::cannot("make a seal"))?;
        lock(&self.seals).push(seal.clone());
        Ok(seal)
    }

    pub fn watch_deliveries(&self, worker: &str, queue: &Address) -> Arc<Deliveries> {
        let deliveries = Arc::new(Deliveries::new(queue, &self.token));
        lock(&self.deliveries).push((worker.into(), deliveries.clone()));
        deliveries
    }

    /// Where the component itself listens.
    pub async fn behind_gate(&self, component: &str, address: &Address) -> Address {
        let gate = self.gates.at(component, address).await.ok();
        gate.and_then(|gate| gate.info().upstream.parse().ok()).unwrap_or_else(|| address.clone())
    }

    pub fn run_data(&self) -> Result<Arc<RunData>, Error> {
        lock(&self.run_data).clone().ok_or(Error::Undone)
    }

    pub async fn listener(&self, component: &str) -> Result<Arc<CopyListener>, Error> {
        let mut listeners = self.listeners.lock().await;
        if let Some(listener) = listeners.get(component) {
            return Ok(listener.clone());
        }
        let listener =
            Arc::new(CopyListener::new().await.map_err(Error::cannot("listen on loopback"))?);
        listeners.insert(component.to_owned(), listener.clone());
        Ok(listener)
    }

    pub async fn tagging_proxy(
        &self,
        target: &Address,
        purpose: Purpose,
    ) -> Result<Address, Error> {
        let (mut tagging_proxies, key) =
            (self.tagging_proxies.lock().await, (target.clone(), purpose));
        if let Some(tagging_proxy) = tagging_proxies.get(&key) {
            return Ok(tagging_proxy.address.clone());
        }
        let tagging =
            Tagging { seeks_residue: purpose == Purpose::Residue, ..self.token.as_str().into() };
        let tagging_proxy = TaggingProxy::open(target, tagging).await;
        let tagging_proxy =
            tagging_proxy.map_err(Error::cannot(format!("open a tagging proxy to {target}")))?;
        let address = tagging_proxy.address.clone();
        tagging_proxies.insert(key, tagging_proxy);
        Ok(address)
    }

    /// A tagging proxy that reports the writes which `caller` has not tagged.
    pub async fn watch_hop(&self, caller: &str, callee: &Peer) -> Result<Address, Error> {
        self.hops.open(&self.token, caller, callee).await
    }

    /// The network that this trial's containers share.
    pub async fn network(self: &Arc<Self>) -> Result<&Network, Error> {
        let create = async || {
            let setup = self.clone();
            let label = unblock(move || setup.in_workspace(|it| it.enter_docker())).await;
            Ok(Network::create(label?, &self.cleanup_tasks).await?)
        };
        self.network.get_or_try_init(create).await
    }

    async fn release_holds(self: Arc<Self>) {
        let mut evidence = self.evidence.lock().await;
        self.holds.release(self.siblings_restored.load(Ordering::Relaxed), &mut evidence).await;
    }

    async fn undo(self: Arc<Self>) -> Evidence {
        self.closing.cancel();
        self.steps.close();
        self.steps.wait().await;

        self.clone().release_holds().await;
        let mut evidence = std::mem::take(&mut *self.evidence.lock().await);
        self.tagging_proxies.lock().await.clear();
        evidence.broken.extend(self.hops.close());
        self.gates.unregister(&mut evidence).await;
        // A refusal comes first, as it is the likely cause of a copy's end.
        let seals = std::mem::take(&mut *lock(&self.seals));
        for SealReport { refusal, doubt } in seals.iter().map(Seal::report) {
            evidence.broken.extend(refusal);
            evidence.doubts.extend(doubt);
        }
        self.stop_copies(&mut evidence).await;
        join_all(seals.iter().map(Seal::close)).await;

        self.cleanup_tasks.close();
        let _ = timeout(SETTLING, self.cleanup_tasks.wait()).await;
        lock(&self.run_data).take();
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
        for (component, listener) in std::mem::take(&mut *self.listeners.lock().await) {
            evidence.traffic_at(&component).tagged = listener.used_connections();
        }
        for (worker, deliveries) in std::mem::take(&mut *lock(&self.deliveries)) {
            evidence.traffic_at(&worker).tagged += deliveries.take_count();
        }
        let copies = std::mem::take(&mut *lock(&self.copies));
        let stops =
            copies.into_iter().map(async |(component, copy)| (component, copy.stop().await));
        for (component, account) in join_all(stops).await {
            let counts = evidence.traffic_at(&component);
            if let Some(requests) = account.requests.filter(|_| counts.tagged > 0) {
                counts.tagged = requests;
            }
            let broken = account.fault.map(|fault| format!("the copy of `{component}` {fault}"));
            evidence.broken.extend(broken);
            let printed = account
                .complaints
                .map(|lines| format!("the copy of `{component}` printed:{lines}"));
            evidence.omissions.extend(printed);
            let omissions = account.omissions.iter();
            evidence
                .omissions
                .extend(omissions.map(|it| format!("the branch of `{component}` {it}")));
        }
    }
}
