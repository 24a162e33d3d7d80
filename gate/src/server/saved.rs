//! Writes that had a test's tag and were not delivered as business, though they may have been that.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

use super::retention::{BLOCK_BYTES, DIVERTED, timestamp};
use crate::server::home::if_present;

/// For one test. Further writes in doubt fail, as none may be acknowledged without being kept.
const MAX_BYTES: u64 = 256 << 20;

pub struct Saved {
    /// What is here stays until an operator removes it.
    undelivered: PathBuf,
    diverted: PathBuf,
    serial: AtomicU64,
}

/// Of one test's recordings.
#[derive(Default)]
pub struct Tally {
    bytes: AtomicU64,
    failures: AtomicU64,
}

impl Tally {
    pub fn failures(&self) -> u64 {
        self.failures.load(Ordering::Relaxed)
    }

    fn note_failure(&self, error: &io::Error) {
        if self.failures.fetch_add(1, Ordering::Relaxed) == 0 {
            tracing::error!("cannot save a tagged write, which therefore fails: {error}");
        }
    }
}

/// The file of one request, which gets each part before the test's side does.
pub struct Recording<'a> {
    file: File,
    path: PathBuf,
    tally: &'a Tally,
    bytes: u64,
}

impl Saved {
    pub fn new(state: &Path) -> Self {
        let (undelivered, diverted) = (state.join("undelivered"), state.join(DIVERTED));
        Self { undelivered, diverted, serial: AtomicU64::new(0) }
    }

    fn new_name(&self) -> String {
        format!("{}-{}", timestamp(), self.serial.fetch_add(1, Ordering::Relaxed))
    }

    /// The token must be a writing one, which makes it safe as a file name.
    pub fn record<'a>(
        &self,
        token: &str,
        head: &[u8],
        tally: &'a Tally,
    ) -> io::Result<Recording<'a>> {
        let folder = self.diverted.join(token);
        let path = folder.join(self.new_name());
        let file = fs::create_dir_all(&folder).and_then(|()| File::create_new(&path));
        let file = file.inspect_err(|error| tally.note_failure(error))?;
        tally.bytes.fetch_add(BLOCK_BYTES, Ordering::Relaxed);
        let mut recording = Recording { file, path, tally, bytes: BLOCK_BYTES };
        match recording.append(head) {
            Ok(()) => Ok(recording),
            Err(error) => {
                recording.discard();
                Err(error)
            }
        }
    }

    /// The test has ended. Most of what it leaves here is its own, and is never needed.
    pub fn report(&self, token: &str) {
        let folder = self.diverted.join(token);
        if fs::remove_dir(&folder).is_err() && folder.exists() {
            tracing::info!(
                "writes with a test's tag and without its token are kept for a week in {}",
                folder.display()
            );
        }
    }

    /// The tag has outlasted its test, so a task may have had it on business requests all along.
    pub async fn keep_for_good(&self, token: &str) {
        let (from, to) = (self.diverted.join(token), self.undelivered.join(token));
        let moving = async {
            tokio::fs::create_dir_all(&self.undelivered).await?;
            tokio::fs::rename(&from, &to).await
        };
        match if_present(moving.await) {
            Ok(None) => {}
            Ok(Some(())) => tracing::error!(
                "earlier writes with this tag were taken for the test's, and are saved in {}",
                to.display()
            ),
            Err(error) => tracing::error!("cannot move {}: {error}", from.display()),
        }
    }

    pub async fn save(&self, request: Vec<u8>) -> io::Result<PathBuf> {
        let file = self.undelivered.join(self.new_name());
        tokio::fs::create_dir_all(&self.undelivered).await?;
        tokio::fs::write(&file, request).await?;
        Ok(file)
    }
}

impl Recording<'_> {
    pub fn append(&mut self, data: &[u8]) -> io::Result<()> {
        let bytes = data.len() as u64;
        self.bytes += bytes;
        let written = match self.tally.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes {
            ..=MAX_BYTES => self.file.write_all(data),
            _ => Err(io::Error::other("the gate keeps at most 256 MiB of a test's writes")),
        };
        written.inspect_err(|error| self.tally.note_failure(error))
    }

    pub fn discard(self) {
        self.tally.bytes.fetch_sub(self.bytes, Ordering::Relaxed);
        fs::remove_file(self.path).ok();
    }
}
