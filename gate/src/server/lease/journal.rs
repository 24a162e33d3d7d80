//! What a lease has done so far, one JSON record a line, for a gate that starts after a crash.
//!
//! The journal is flushed to the disk before anything is held, and before a restore. In between,
//! records outlive the process in the page cache at no cost to waiting requests. The journal of a
//! lease that left the state damaged stays until `insitu clear`.

use std::{
    fs::{self, File},
    io::Write,
    sync::{Arc, Mutex},
    time::Duration,
};

use insitu_process::Owner;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::{
    Error, Terms, lock,
    server::home::{Home, if_present},
};

const FILE: &str = "journal";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Begun(Box<Beginning>),
    Holding {
        uptime: Duration,
    },
    /// What version 0.1.0 wrote in place of `Saved`.
    Snapshotted,
    /// The digest of the state in the snapshot.
    Saved(String),
    TestInside,
    TestOutside,
    /// The digest of the state as the test's requests so far have left it.
    Seen(String),
    /// A restore begins, over the state with this digest.
    Restoring(String),
    Dirty(String),
    Damaged {
        reason: String,
        digest: Option<String>,
    },
    Restored,
    Releasing,
    /// A later process took over, and may have started commands too.
    Resumed {
        owner: String,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Beginning {
    pub terms: Terms,
    pub boot: Option<String>,
    /// The supervisor's name for the process whose commands may still be running.
    pub owner: String,
}

impl Beginning {
    pub fn now(terms: &Terms) -> Self {
        Self { terms: terms.clone(), boot: boot_id(), owner: Owner::this_process().to_string() }
    }
}

impl Record {
    pub fn holding_now() -> Self {
        Self::Holding { uptime: uptime() }
    }
}

pub fn boot_id() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

/// A clock that all processes share and nobody sets.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// How far a lease got.
#[derive(Default)]
pub struct Progress {
    pub terms: Terms,
    pub boot: Option<String>,
    pub owners: Vec<String>,
    pub held_since: Duration,
    pub saved: Option<String>,
    pub admitted_any: bool,
    pub test_inside: bool,
    pub seen: Option<String>,
    pub restoring: Option<String>,
    pub restored: bool,
    pub released: bool,
    pub dirty: Option<String>,
    /// The reason, and the digest of the damaged state.
    pub damage: Option<(String, Option<String>)>,
    /// A line could not be read.
    pub unreadable: bool,
}

impl Progress {
    pub fn apply(&mut self, record: Option<Record>) {
        match record {
            Some(Record::Resumed { owner }) => self.owners.push(owner),
            Some(Record::Holding { uptime }) => self.held_since = uptime,
            Some(Record::Snapshotted) => {}
            Some(Record::Saved(digest)) => self.saved = Some(digest),
            Some(Record::TestInside) => {
                (self.admitted_any, self.test_inside, self.seen) = (true, true, None);
            }
            Some(Record::TestOutside) => self.test_inside = false,
            Some(Record::Seen(digest)) => self.seen = Some(digest),
            Some(Record::Restoring(digest)) => {
                (self.restoring, self.test_inside) = (Some(digest), false);
            }
            Some(Record::Dirty(reason)) => self.dirty = self.dirty.take().or(Some(reason)),
            Some(Record::Damaged { reason, digest }) => self.damage = Some((reason, digest)),
            Some(Record::Restored) => self.restored = true,
            Some(Record::Releasing) => self.released = true,
            Some(Record::Begun(_)) | None => self.unreadable = true,
        }
    }
}

/// A journal whose first record cannot be read.
pub struct Unreadable;

pub struct Journal {
    file: File,
    /// The digest in the last record, if that is a `Seen`.
    last_seen: Mutex<Option<String>>,
}

impl Journal {
    pub fn open(home: &Home) -> Result<Arc<Self>, Error> {
        let path = home.state.join(FILE);
        let file = File::options().create(true).append(true).open(&path);
        let file = file.map_err(Error::cannot(format_args!("open {}", path.display())))?;
        Ok(Arc::new(Self { file, last_seen: Mutex::default() }))
    }

    /// `None` if no lease is open.
    pub fn read(home: &Home) -> Result<Option<Result<Progress, Unreadable>>, Error> {
        let path = home.state.join(FILE);
        let text = if_present(fs::read(&path))
            .map_err(Error::cannot(format_args!("read {}", path.display())))?
            .unwrap_or_default();
        let lines = text.split_inclusive(|&byte| byte == b'\n');
        let mut records = lines.map(|line| serde_json::from_slice(line).ok());
        Ok(records.next().map(|first| {
            let Some(Record::Begun(beginning)) = first else { return Err(Unreadable) };
            let Beginning { terms, boot, owner } = *beginning;
            let mut progress = Progress { terms, boot, owners: vec![owner], ..Progress::default() };
            records.for_each(|record| progress.apply(record));
            Ok(progress)
        }))
    }

    pub async fn begin(&self, beginning: Beginning) -> Result<(), Error> {
        self.file.set_len(0).map_err(Error::cannot("empty the journal"))?;
        let begun = async {
            self.append(&Record::Begun(beginning.into()))?;
            self.flush().await
        };
        begun.await.inspect_err(|_| self.empty())
    }

    /// Flushed, so that half a restore is noticed after a power cut too.
    pub async fn announce_restore(&self, digest: &str) -> Result<(), Error> {
        self.append(&Record::Restoring(digest.into()))?;
        self.flush().await
    }

    async fn flush(&self) -> Result<(), Error> {
        let flush = async { tokio::fs::File::from_std(self.file.try_clone()?).sync_all().await };
        flush.await.map_err(Error::cannot("flush the journal"))
    }

    pub fn note_seen(&self, digest: &str) {
        if lock(&self.last_seen).as_deref() != Some(digest) {
            self.note(&Record::Seen(digest.into()));
            *lock(&self.last_seen) = Some(digest.into());
        }
    }

    pub fn append(&self, record: &Record) -> Result<(), Error> {
        *lock(&self.last_seen) = None;
        let write = || {
            let mut line = serde_json::to_vec(record)?;
            line.push(b'\n');
            (&self.file).write_all(&line)
        };
        write().map_err(Error::cannot("write the journal"))
    }

    /// For a record without which recovery would only be more careful.
    pub fn note(&self, record: &Record) {
        if let Err(error) = self.append(record) {
            tracing::warn!("{error}");
        }
    }

    /// Makes sure that no later start restores. Emptying works on a full disk too.
    pub fn forbid_restore(&self) {
        if self.append(&Record::Releasing).is_err() {
            self.empty();
        }
    }

    /// If the mark cannot be stored the journal stays, and the next start tries again.
    pub async fn end(self: &Arc<Self>, home: &Home, dirty: Option<String>, is_damaged: bool) {
        if is_damaged && let Err(error) = self.flush().await {
            tracing::error!("{error}");
        }
        if let Some(reason) = dirty
            && let Err(cause) = home.mark_dirty(reason).await
        {
            return tracing::error!("cannot store the dirty mark: {cause}");
        }
        if is_damaged {
            return;
        }
        self.empty();
        // Otherwise a power cut in the next half minute would look like one during the lease.
        let journal = self.clone();
        tokio::task::spawn_blocking(move || journal.file.sync_all());
    }

    fn empty(&self) {
        if let Err(cause) = self.file.set_len(0) {
            tracing::error!("cannot empty the journal: {cause}");
        }
    }
}
