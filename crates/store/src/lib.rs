//! All that a coordinator keeps, in SQLite or PostgreSQL. Several processes may share one store.

mod access;
mod backup;
mod baselines;
mod database;
mod error;
mod files;
mod index;
mod journal;
mod lead;
mod marks;
mod nodes;
mod plans;
mod retention;
mod runs;
mod sessions;
mod triggers;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

pub use access::Record;
pub use backup::{Contents, back_up, restore};
pub use database::{Database, Postgres};
pub use error::Error;
use insitu_state::Home;
pub use journal::Entry;
pub use lead::{Election, HEARTBEAT, Lease};
pub use nodes::{Logged, NodeSample};
pub use plans::{Inputs, Planned, definition_of};
pub use retention::Retention;
pub use runs::Unfinished;
use serde::de::DeserializeOwned;
use sqlx::AnyPool;
pub use triggers::{Delivery, DeliveryAction, Digests, QueuedTrigger, TriggerWrite};

/// The owner of what a serving coordinator starts, whichever process that is now.
pub const SERVER: &str = "coordinator";

pub struct Store {
    pub database: Database,
    /// Owns the runs and triggers that are made through this handle. It names a lock file in the home.
    pub owner: String,
    pub lease: Arc<Lease>,
    /// The one connection that writes.
    pool: AnyPool,
    /// For reads that must not make a run's writes wait.
    readers: AnyPool,
    journal: journal::Journal,
}

impl Store {
    /// That in the given database, or else the home's own, with its tables brought up to date.
    pub async fn prepare(
        home: &Home,
        postgres: Option<Postgres>,
        owner: &str,
    ) -> Result<Self, Error> {
        if let Some(address) = postgres {
            return Self::migrated(&Database::Postgres(address), owner).await;
        }
        let path = home.folder("history")?.join("history.db");
        // SQLite waits neither to switch to WAL nor to migrate, so processes take turns at both.
        let turn = home.lock_file("history")?;
        let _turn = tokio::task::spawn_blocking(move || turn.lock().map(|()| turn))
            .await
            .map_err(|_| Error::Closed)?
            .map_err(insitu_state::Error::at(&path))?;
        let store = Self::migrated(&Database::File(path), owner).await?;
        if owner != SERVER {
            // Each new process reads the whole log before it can start, so commands keep it short.
            sqlx::query("PRAGMA wal_autocheckpoint = 200").execute(&store.pool).await?;
        }
        Ok(store)
    }

    async fn migrated(database: &Database, owner: &str) -> Result<Self, Error> {
        let store = Self::open(database, owner)?;
        database.migrate(&store.pool).await.map(|()| store)
    }

    pub fn open(database: &Database, owner: &str) -> Result<Self, Error> {
        let (lease, has_connected) = (Arc::new(Lease::default()), AtomicBool::new(false));
        let (of_session, is_shared) = (lease.clone(), database.is_shared());
        let pool = database.pool(1, move || {
            // The lock went with the first session, so a second must never write.
            if is_shared && has_connected.swap(true, Ordering::Relaxed) {
                of_session.end();
            }
            let lease = of_session.clone();
            async move { lease.hold_or_halt().await }
        })?;
        Ok(Self {
            journal: journal::Journal::start(pool.clone(), lease.clone(), owner.into()),
            owner: owner.into(),
            readers: database.pool(4, || async {})?,
            database: database.clone(),
            pool,
            lease,
        })
    }

    /// Queues the entry at once. The future says when it is on disk.
    pub fn record(&self, entry: Entry) -> impl Future<Output = Result<(), Error>> + use<> {
        self.journal.record(entry)
    }
}

/// Refuses a home whose coordinator uses PostgreSQL: no coordinator would read what is written here.
pub fn check_is_local(home: &Home) -> Result<(), Error> {
    match std::fs::read_to_string(home.store_note()) {
        Err(_) => Ok(()),
        Ok(database) => Err(Error::Unusable(format!(
            "the coordinator of {} keeps its store in {database}; give --coordinator URL (to `backup`, --store), or use another INSITU_HOME",
            home.path().display()
        ))),
    }
}

fn parse_all<T: DeserializeOwned>(rows: Vec<String>) -> Result<Vec<T>, Error> {
    rows.iter().map(|json| Ok(serde_json::from_str(json)?)).collect()
}

/// Rows of a key and JSON.
fn parse_pairs<T: DeserializeOwned, C: FromIterator<(String, T)>>(
    rows: Vec<(String, String)>,
) -> Result<C, Error> {
    rows.into_iter().map(|(key, json)| Ok((key, serde_json::from_str(&json)?))).collect()
}
