//! Reads a digest of the component's state, as the lease's terms say.

mod files;
mod sqlite;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use self::files::FileHasher;
pub use self::sqlite::log_of;
use super::{commands::Commands, schedule::before};
use crate::{Error, lock};

/// A database may be locked for a moment.
const ATTEMPTS: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(25);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    pub digest: String,
    /// One for each file, or one without a path for a command's output.
    parts: Arc<HashMap<PathBuf, blake3::Hash>>,
}

impl Reading {
    fn of(parts: Vec<(PathBuf, blake3::Hash)>) -> Self {
        let mut whole = blake3::Hasher::new();
        for (_, part) in &parts {
            whole.update(part.as_bytes());
        }
        Self { digest: whole.finalize().to_string(), parts: Arc::new(parts.into_iter().collect()) }
    }

    /// Only its digest is known.
    pub fn from_journal(digest: String) -> Self {
        Self { digest, parts: Arc::default() }
    }

    /// Whether every file of `earlier` is there unchanged, whatever was added.
    pub fn keeps(&self, earlier: &Self) -> bool {
        self.digest == earlier.digest
            || !earlier.parts.is_empty() && earlier.differing_from(self).next().is_none()
    }

    /// The parts that `other` lacks, or has with another content.
    fn differing_from<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a PathBuf> {
        self.parts.iter().filter(|(path, hash)| other.parts.get(*path) != Some(hash)).map(|it| it.0)
    }

    /// The files that a restore of `saved` overwrites or removes.
    pub fn files_changed_since(&self, saved: &Self) -> Vec<PathBuf> {
        self.differing_from(saved).filter(|path| !path.as_os_str().is_empty()).cloned().collect()
    }
}

#[derive(Clone)]
pub struct StateReader {
    commands: Commands,
    files: Arc<Mutex<FileHasher>>,
}

impl StateReader {
    pub fn new(commands: &Commands) -> Self {
        let folder = commands.folder().unwrap_or(".".as_ref());
        let paths = commands.terms.state.files.iter().map(|path| folder.join(path)).collect();
        Self { commands: commands.clone(), files: Arc::new(FileHasher::new(paths).into()) }
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        lock(&self.files).paths.clone()
    }

    /// Refuses files of which none exists, since they would always look restored.
    pub fn check_paths(&self) -> Result<(), Error> {
        let paths = self.paths();
        if paths.is_empty() || paths.iter().any(|path| path.exists()) {
            return Ok(());
        }
        Err(Error::Refused(format!("the gate finds none of the files in `state`: {:?}", paths)))
    }

    /// May take a file's size and times as proof that it is unchanged.
    pub async fn read(&self, deadline: Instant) -> Result<Reading, Error> {
        self.read_with(true, deadline).await
    }

    /// Reads every byte.
    pub async fn read_fully(&self, deadline: Instant) -> Result<Reading, Error> {
        self.read_with(false, deadline).await
    }

    async fn read_with(&self, cached: bool, deadline: Instant) -> Result<Reading, Error> {
        let attempts = async {
            for attempt in 1..ATTEMPTS {
                match self.parts(cached).await {
                    Ok(parts) => return Ok(parts),
                    Err(_) => sleep(RETRY_PAUSE * attempt).await,
                }
            }
            self.parts(cached).await
        };
        let too_slow = || Error::Expired("reading the `state` took too long".into());
        before(deadline, attempts).await.ok_or_else(too_slow)?.map(Reading::of)
    }

    async fn parts(&self, cached: bool) -> Result<Vec<(PathBuf, blake3::Hash)>, Error> {
        if self.commands.terms.state.files.is_empty() {
            return Ok(vec![(PathBuf::new(), blake3::hash(&self.commands.state().await?))]);
        }
        let files = self.files.clone();
        let hashing = tokio::task::spawn_blocking(move || lock(&files).hash_all(cached));
        hashing.await.map_err(Into::into).flatten().map_err(Error::cannot("read the `state`"))
    }
}
