//! Applies and undoes isolation on one node: copies, entrances, registrations and holds.
//!
//! An [`Isolator`] stands for the node, and a [`Trial`] for everything that one test needs there.

mod copy;
mod docker;
mod door;
mod entrance;
mod error;
mod evidence;
mod gates;
mod relay;
mod trial;
mod workspace;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

pub use copy::{CopyOrder, Peer};
pub use docker::docker_available;
pub use error::Error;
pub use evidence::{Evidence, HoldReport, Sighting};
use gates::Directory;
pub use gates::HoldOrder;
pub use trial::Trial;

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

    /// Lifts the dirty mark at each gate of `component` on this node.
    pub async fn clear(&self, component: &str) -> Result<(), Error> {
        for gate in self.directory.fresh().await {
            if gate.info().component == component {
                gate.clear().await.map_err(Error::gate(component))?;
            }
        }
        Ok(())
    }

    /// Costs nothing until it is used.
    pub fn trial(&self, token: &str) -> Trial {
        Trial::new(token, self.work.clone(), self.directory.clone())
    }
}

/// Cleaning up must go on after a panic elsewhere, so poisoning is ignored.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
