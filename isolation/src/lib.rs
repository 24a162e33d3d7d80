//! Applies and undoes isolation on one node: copies, seals, tagging proxies, registrations and holds.
//!
//! An [`Isolator`] stands for the node, and an [`Isolation`] for everything that one test needs there.

mod caller;
mod copy;
mod copy_listener;
mod docker;
mod error;
mod gates;
mod hops;
mod peers;
mod programs;
mod relay;
mod seal;
mod setup;
mod tagging_proxy;
mod upstream;
mod workspace;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

pub use caller::Caller;
pub use copy::CopyOrder;
use copy::RunData;
pub use docker::{ContainerNetwork, Containers, RunningContainer, docker_available};
pub use error::Error;
use gates::Directory;
pub use gates::HoldOrder;
pub use insitu_gate::{Routing, view};
use insitu_model::{RunId, SealKind, Token};
use insitu_trial::{Evidence, HoldReport};
pub use peers::{NOWHERE, Peer};
pub use programs::ProgramOrder;
pub use seal::{Outputs, Seal, available_seal};
pub use setup::{Isolation, Purpose};

#[derive(Clone)]
pub struct Isolator {
    work: PathBuf,
    /// Absent for the strongest that the machine allows.
    seal: Option<SealKind>,
    directory: Arc<Directory>,
    runs: Arc<Mutex<HashMap<RunId, Arc<RunData>>>>,
}

impl Isolator {
    /// Removes the folders, processes and containers that dead users of `home` left behind.
    pub async fn open(home: &Path) -> Result<Self, Error> {
        let home = std::path::absolute(home).map_err(Error::cannot("find the state folder"))?;
        let work = home.join("trials");
        workspace::sweep(&work).await;
        let directory = Arc::new(Directory::new(home.join("gates")));
        Ok(Self { work, seal: None, directory, runs: Arc::default() })
    }

    /// Uses this kind of seal, whatever else the machine allows.
    pub fn with_seal(self, kind: SealKind) -> Self {
        Self { seal: Some(kind), ..self }
    }

    /// The gates on this node that answer now.
    pub async fn gates(&self) -> Vec<insitu_gate::Info> {
        self.directory.fresh().await.iter().map(|gate| gate.info().clone()).collect()
    }

    /// As [`Self::gates`], but it asks none unless one has started or stopped.
    pub async fn known_gates(&self) -> Vec<insitu_gate::Info> {
        self.directory.current().await.iter().map(|gate| gate.info().clone()).collect()
    }

    /// Lifts the dirty mark of the gate with this id.
    pub async fn clear(&self, id: &str) -> Result<(), Error> {
        for gate in self.directory.fresh().await.iter().filter(|gate| gate.info().id == id) {
            gate.clear().await.map_err(Error::gate(&gate.info().component))?;
        }
        Ok(())
    }

    /// Has the gate with this id stop refusing the tokens that came late.
    pub async fn release_late(&self, id: &str, as_business: bool) -> Result<(), Error> {
        for gate in self.directory.fresh().await.iter().filter(|gate| gate.info().id == id) {
            gate.release_late(as_business).await.map_err(Error::gate(&gate.info().component))?;
        }
        Ok(())
    }

    /// Costs nothing until it is used.
    pub fn isolation(&self, token: &Token) -> Isolation {
        self.isolation_in(None, token)
    }

    /// The tests of one run read a live store once, and keep what they read until [`Self::end_run`].
    pub fn isolation_in(&self, run: Option<RunId>, token: &Token) -> Isolation {
        let new = || Arc::new(RunData::new(self.work.clone()));
        let data =
            run.map_or_else(new, |run| lock(&self.runs).entry(run).or_insert_with(new).clone());
        Isolation::new(setup::Setup::new(
            token.as_str(),
            self.work.clone(),
            self.seal,
            self.directory.clone(),
            data,
        ))
    }

    /// Erases what the run copied from live stores.
    pub fn end_run(&self, run: RunId) -> impl Future<Output = ()> + use<> {
        let data = lock(&self.runs).remove(&run);
        async move {
            if let Some(data) = data {
                data.erase().await;
            }
        }
    }

    pub async fn end_runs(&self) {
        let runs = std::mem::take(&mut *lock(&self.runs));
        futures_util::future::join_all(runs.values().map(|data| data.erase())).await;
    }

    /// For when nobody may say that they have ended. A run's data goes with its last running test.
    pub fn forget_runs(&self) {
        lock(&self.runs).clear();
    }
}

/// Cleaning up must go on after a panic elsewhere, so poisoning is ignored.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
