//! Everything that one test needs on one node, and its undoing.

mod handle;

use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::future::join_all;
use insitu_gate::Tagging;
use insitu_model::{Address, SEALED_PROGRAMS, SealKind};
use insitu_process::unblock;
use tokio::{
    sync::{Mutex as AsyncMutex, OnceCell},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::handle::Isolation;
use crate::{
    Error, Evidence, Peer,
    copy::{Deliveries, RunData, Running},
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

/// Whose requests a tagging proxy carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    Copy,
    Program,
    /// A program that looks for residue. Its requests stay untagged.
    Residue,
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

impl Setup {
    pub fn new(
        token: &str,
        work: PathBuf,
        seal_kind: Option<SealKind>,
        directory: Arc<Directory>,
        run_data: Arc<RunData>,
    ) -> Self {
        Self {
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
        }
    }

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
        let seal = seal.map_err(Error::cannot("make a sandbox"))?;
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
