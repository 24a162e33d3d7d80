//! The gates on this node.

use std::{
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::PathBuf,
    sync::Mutex,
};

use insitu_gate::{Control, discover};

use crate::lock;

/// Each control socket with the time when it was made.
type Listing = Vec<(PathBuf, i64, i64)>;

pub(crate) struct Directory {
    folder: PathBuf,
    last: Mutex<(Listing, Vec<Control>)>,
}

impl Directory {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, last: Mutex::default() }
    }

    pub async fn fresh(&self) -> Vec<Control> {
        let listing = self.listing();
        let gates = discover(&self.folder).await;
        *lock(&self.last) = (listing, gates.clone());
        gates
    }

    /// Asks no gate if all answered last time and none has started or stopped since.
    pub async fn current(&self) -> Vec<Control> {
        let (listing, gates) = lock(&self.last).clone();
        if listing.len() == gates.len() && listing == self.listing() {
            return gates;
        }
        self.fresh().await
    }

    fn listing(&self) -> Listing {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let sockets = entries.filter_map(|entry| {
            let file = entry.metadata().ok().filter(|file| file.file_type().is_socket())?;
            Some((entry.path(), file.ctime(), file.ctime_nsec()))
        });
        sockets.collect()
    }
}
