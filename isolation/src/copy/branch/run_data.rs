//! What one run has copied from live stores on this node, and its erasing.

use std::{
    collections::HashMap,
    io,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use insitu_process::{DeathWatchdog, unblock};
use tokio::sync::OnceCell;

use super::{Content, Folder};
use crate::{lock, workspace::Workspace};

type Slot = Arc<OnceCell<Arc<dyn Content>>>;

/// Dropping it erases the data too, without waiting. So does the death of this process.
pub(crate) struct RunData {
    parent: PathBuf,
    disk: Arc<Mutex<Disk>>,
    /// By component.
    contents: Mutex<HashMap<String, Slot>>,
}

enum Disk {
    Unused,
    Used(Workspace, Eraser),
    Erased,
}

struct Eraser(Option<DeathWatchdog>);

impl Drop for Eraser {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(DeathWatchdog::trigger);
    }
}

impl RunData {
    pub fn new(parent: PathBuf) -> Self {
        Self { parent, disk: Arc::new(Mutex::new(Disk::Unused)), contents: Mutex::default() }
    }

    pub(super) fn content_of(&self, component: &str) -> Slot {
        lock(&self.contents).entry(component.into()).or_default().clone()
    }

    /// A new empty folder.
    pub(super) async fn folder(&self) -> io::Result<Folder> {
        let (disk, parent) = (self.disk.clone(), self.parent.clone());
        unblock(move || {
            let mut disk = lock(&disk);
            if let Disk::Unused = *disk {
                let workspace = Workspace::create(&parent)?;
                let eraser = Eraser(Some(workspace.eraser()?));
                *disk = Disk::Used(workspace, eraser);
            }
            match &mut *disk {
                Disk::Used(workspace, _) => Folder::open(workspace.scratch()?),
                _ => Err(io::Error::other("the run is over")),
            }
        })
        .await
    }

    pub async fn erase(&self) {
        lock(&self.contents).clear();
        let disk = self.disk.clone();
        let disk = unblock(move || std::mem::replace(&mut *lock(&disk), Disk::Erased)).await;
        if let Disk::Used(workspace, _eraser) = disk {
            workspace.remove().await;
        }
    }
}
