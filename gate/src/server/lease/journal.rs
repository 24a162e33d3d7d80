//! What a lease has done so far, one JSON record a line, for a gate that starts after a crash.
//!
//! Only the first record is flushed to the disk, before anything is held. The others outlive the
//! process in the page cache at no cost to waiting requests; after a reboot they are not trusted.

use std::{
    fs::{self, File},
    io::Write,
    sync::Arc,
    time::Duration,
};

use insitu_process::Owner;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::{
    Error, Terms,
    server::home::{Home, if_present},
};

const FILE: &str = "journal";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Begun(Beginning),
    Holding {
        uptime: Duration,
    },
    Snapshotted,
    TestInside,
    TestOutside,
    Dirty(String),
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

pub struct Journal(File);

impl Journal {
    pub fn open(home: &Home) -> Result<Arc<Self>, Error> {
        let path = home.state.join(FILE);
        let file = File::options().create(true).append(true).open(&path);
        let file = file.map_err(Error::cannot(format_args!("open {}", path.display())))?;
        Ok(Arc::new(Self(file)))
    }

    /// Each line's record, or `None` for a line that is damaged.
    pub fn read(home: &Home) -> Result<Vec<Option<Record>>, Error> {
        let path = home.state.join(FILE);
        let text = if_present(fs::read(&path))
            .map_err(Error::cannot(format_args!("read {}", path.display())))?
            .unwrap_or_default();
        let lines = text.split_inclusive(|&byte| byte == b'\n');
        Ok(lines.map(|line| serde_json::from_slice(line).ok()).collect())
    }

    pub async fn begin(self: &Arc<Self>, beginning: Beginning) -> Result<(), Error> {
        let journal = self.clone();
        let flush = move || {
            journal.0.set_len(0).map_err(Error::cannot("empty the journal"))?;
            journal.append(&Record::Begun(beginning))?;
            journal.0.sync_all().map_err(Error::cannot("flush the journal"))
        };
        let outcome = tokio::task::spawn_blocking(flush).await;
        outcome.map_err(|cause| Error::System(cause.to_string()))?.inspect_err(|_| self.empty())
    }

    pub fn append(&self, record: &Record) -> Result<(), Error> {
        let write = || {
            let mut line = serde_json::to_vec(record)?;
            line.push(b'\n');
            (&self.0).write_all(&line)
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
    pub async fn end(self: &Arc<Self>, home: &Home, dirty: Option<String>) {
        if let Some(reason) = dirty
            && let Err(cause) = home.mark_dirty(reason).await
        {
            return tracing::error!("cannot store the dirty mark: {cause}");
        }
        self.empty();
        // Otherwise a power cut in the next half minute would look like one during the lease.
        let journal = self.clone();
        tokio::task::spawn_blocking(move || journal.0.sync_all());
    }

    fn empty(&self) {
        if let Err(cause) = self.0.set_len(0) {
            tracing::error!("cannot empty the journal: {cause}");
        }
    }
}
