//! Under Landlock all of `/dev/shm` must be writable, as locks between processes live there under
//! random names. This tells the sealed programs' entries from the live ones.

use std::{
    collections::HashSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Mutex,
    time::SystemTime,
};

use super::protocol::SHARED_MEMORY;
use crate::{lock, workspace::remove_entry};

/// `sem_open` writes a file with a random name, and links it to the semaphore's, which is not seen.
const SEMAPHORE: &str = "sem.";

pub(super) struct SharedMemory {
    began: SystemTime,
    /// The entries of `/dev/shm` that programs have made.
    made: Mutex<HashSet<PathBuf>>,
}

impl SharedMemory {
    pub fn new() -> Self {
        Self { began: SystemTime::now(), made: Mutex::default() }
    }

    /// Whether programs may change this path. An entry that does not exist yet becomes theirs.
    pub fn claim(&self, path: &Path) -> bool {
        let Some(entry) = entry_of(path) else { return true };
        if fs::symlink_metadata(entry).is_err() {
            lock(&self.made).insert(entry.into());
        }
        self.is_own(path)
    }

    pub fn is_own(&self, path: &Path) -> bool {
        entry_of(path).is_some_and(|it| lock(&self.made).contains(it) || self.is_new_semaphore(it))
    }

    fn is_new_semaphore(&self, entry: &Path) -> bool {
        let since = self.began.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        entry.file_name().is_some_and(|name| name.to_string_lossy().starts_with(SEMAPHORE))
            && entry.metadata().is_ok_and(|it| it.mtime() >= since.as_secs().cast_signed())
    }

    /// Removes what the programs have left. Blocks.
    pub fn clear(&self) {
        for entry in std::mem::take(&mut *lock(&self.made)) {
            let _ = remove_entry(&entry);
        }
    }
}

fn entry_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|it| it.parent() == Some(SHARED_MEMORY.as_ref()))
}
