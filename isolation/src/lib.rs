//! Applies and undoes isolation on one node: copies, tagging proxies, registrations and holds.
//!
//! An [`Isolator`] stands for the node, and an [`Isolation`] for everything that one test needs there.

mod copy;
mod copy_listener;
mod docker;
mod error;
mod gates;
mod relay;
mod setup;
mod tagging_proxy;
mod workspace;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

pub use copy::{CopyOrder, Peer};
pub use docker::docker_available;
pub use error::Error;
use gates::Directory;
pub use gates::HoldOrder;
pub use insitu_gate::{Routing, view};
use insitu_model::Token;
use insitu_trial::{Evidence, HoldReport};
pub use setup::{Isolation, Purpose};

#[derive(Clone)]
pub struct Isolator {
    work: PathBuf,
    directory: Arc<Directory>,
}

impl Isolator {
    /// Removes the folders, processes and containers that dead users of `home` left behind.
    pub async fn open(home: &Path) -> Result<Self, Error> {
        let home = std::path::absolute(home).map_err(Error::cannot("find the state folder"))?;
        let work = home.join("trials");
        workspace::sweep(&work).await;
        Ok(Self { work, directory: Arc::new(Directory::new(home.join("gates"))) })
    }

    /// The gates on this node that answer now.
    pub async fn gates(&self) -> Vec<insitu_gate::Info> {
        self.directory.fresh().await.iter().map(|gate| gate.info().clone()).collect()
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
        Isolation::new(token.as_str(), self.work.clone(), self.directory.clone())
    }
}

/// Cleaning up must go on after a panic elsewhere, so poisoning is ignored.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
