//! The coordinator: it knows the nodes, plans and drives runs, and keeps their history.

mod access;
mod api;
mod archive;
mod console;
mod error;
mod ledger;
mod nodes;
mod recovery;
mod run;
mod server;
mod store;
mod submission;
mod systems;
mod trial;
mod triggers;

use std::{collections::HashMap, fs::File, sync::Arc};

pub use access::{Policy, TlsOptions};
pub use error::Error;
use insitu_model::{Mark, MarkKind, NodeStatus, Plan, Run, RunId, System};
use insitu_planner::Snapshot;
use insitu_proto::{Link, v1::order::Kind};
use insitu_state::{FileStore, Home};
use parking_lot::Mutex;
pub use server::Server;

use crate::{access::Access, nodes::Nodes, run::LiveRun, store::Store, submission::Submission};

/// The lock file of the one coordinator that serves from a home.
const SERVER: &str = "coordinator";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Server,
    /// Inside one command, with one agent that stands for every node.
    Embedded,
}

pub struct Coordinator {
    mode: Mode,
    home: Home,
    /// The name of a lock file that this process holds, by which others see that its runs go on.
    owner: String,
    _owner_lock: File,
    files: FileStore,
    store: Store,
    access: Access,
    nodes: Nodes,
    node_history: nodes::History,
    definitions: systems::Definitions,
    /// Held while the index of runs is brought up to date.
    indexing: tokio::sync::Mutex<()>,
    triggers: triggers::Triggers,
    live: Mutex<HashMap<RunId, Arc<LiveRun>>>,
}

impl Coordinator {
    /// Opens the history, and ends or resumes the runs that a dead process left unfinished.
    pub async fn open(home: Home, mode: Mode) -> Result<Arc<Self>, Error> {
        let owner = match mode {
            Mode::Server => SERVER.into(),
            Mode::Embedded => format!("embedded-{}", insitu_state::random_token()?),
        };
        let coordinator = Arc::new(Self {
            _owner_lock: recovery::claim(&home, &owner).await?,
            files: home.files()?,
            store: Store::open(&home).await?,
            access: Access::default(),
            nodes: Nodes::new(mode),
            node_history: Default::default(),
            definitions: Default::default(),
            indexing: Default::default(),
            triggers: Default::default(),
            live: Mutex::default(),
            mode,
            home,
            owner,
        });
        if mode == Mode::Server {
            for node in coordinator.store.drained().await? {
                coordinator.nodes.set_drained(&node, true);
            }
            tokio::spawn(nodes::keep_history(coordinator.clone()));
            tokio::spawn(archive::keep(coordinator.clone()));
        }
        recovery::recover(&coordinator).await?;
        triggers::resume(&coordinator).await?;
        let files = coordinator.files.clone();
        tokio::task::spawn_blocking(move || files.sweep());
        Ok(coordinator)
    }

    /// A way in for clients and agents in this process. It needs no credentials.
    pub fn link(self: &Arc<Self>) -> Link {
        Link::over(api::embedded(self))
    }

    /// Tidies up after an embedded coordinator whose runs have ended.
    pub fn close(&self) {
        self.home.remove_lock_file(&self.owner);
    }

    async fn snapshot(&self, system: &System) -> Result<Snapshot, Error> {
        Ok(Snapshot {
            marks: self.store.marks(&system.name).await?,
            learned: self.store.learned(&system.name).await?,
            nodes: self.nodes.statuses_for(system),
            embedded: self.mode == Mode::Embedded,
        })
    }

    async fn plan(&self, submission: &Submission) -> Result<(Plan, Snapshot), Error> {
        self.preview(submission.system.clone(), submission.selection.clone()).await
    }

    fn list_nodes(&self) -> Vec<NodeStatus> {
        self.nodes.statuses()
    }

    fn live_run(&self, id: &str) -> Option<Arc<LiveRun>> {
        self.live.lock().get(id).cloned()
    }

    async fn get_run(&self, id: &str) -> Result<Run, Error> {
        match self.live_run(id) {
            Some(live) => Ok(live.snapshot()),
            None => self.store.run(id).await,
        }
    }

    /// Asks a run to stop. One that another process drives sees the request in the store.
    async fn stop_run(&self, id: &str) -> Result<(), Error> {
        if let Some(live) = self.live_run(id) {
            live.stop.cancel();
        }
        self.store.request_stop(id).await
    }

    /// Lifts a component's marks, here and at its gates, and returns them.
    async fn clear(&self, component: &str) -> Result<Vec<Mark>, Error> {
        let mut at_gates = None;
        for node in self.list_nodes().into_iter().filter(|node| node.online) {
            let dirty = node
                .gates
                .into_iter()
                .filter(|gate| gate.component == component)
                .find_map(|gate| gate.dirty);
            if let Some(reason) = dirty {
                let cleared =
                    self.nodes.order(&node.name, "", 0, Kind::Clear(component.into())).await;
                cleared.map_err(|refusal| Error::Agent(refusal.reason))?;
                at_gates =
                    Some(Mark { component: component.into(), kind: MarkKind::Dirty { reason } });
            }
        }
        let mut lifted = self.store.clear(component).await?;
        let stored_dirty = lifted.iter().any(|mark| mark.hop_end().is_none());
        lifted.extend(at_gates.filter(|_| !stored_dirty));
        Ok(lifted)
    }
}
