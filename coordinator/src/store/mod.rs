//! History, marks and learned needs, in SQLite. Several processes may share one store.

mod access;
mod index;
mod journal;
mod nodes;
mod passes;
mod plans;
mod runs;
mod triggers;

use std::{collections::HashMap, time::Duration};

pub(crate) use access::Record;
use insitu_model::Mark;
use insitu_planner::Learned;
use insitu_state::Home;
pub(crate) use journal::Entry;
pub(crate) use nodes::Logged;
pub(crate) use plans::{Inputs, definition_of};
pub(crate) use runs::Unfinished;
use serde::de::DeserializeOwned;
use sqlx::{
    SqlSafeStr, SqlitePool,
    migrate::{Migration, MigrationType, Migrator},
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};
pub(crate) use triggers::TriggerWrite;

use crate::Error;

/// A released migration is never edited: each store keeps the checksums of those that it has had.
const MIGRATIONS: &[(&str, &str)] = &[
    ("history", include_str!("../../migrations/0001_history.sql")),
    ("triggers", include_str!("../../migrations/0002_triggers.sql")),
    ("console", include_str!("../../migrations/0003_console.sql")),
    ("access", include_str!("../../migrations/0004_access.sql")),
];

pub(crate) struct Store {
    pool: SqlitePool,
    /// For the console, whose reads must not make a run's writes wait. It connects when first used.
    readers: SqlitePool,
    journal: journal::Journal,
}

impl Store {
    pub async fn open(home: &Home) -> Result<Self, Error> {
        let path = home.folder("history")?.join("history.db");
        let options = SqliteConnectOptions::new()
            .filename(&path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(Duration::from_secs(30));
        // SQLite waits neither to switch to WAL nor to migrate, so processes take turns at both.
        let turn = home.lock_file("history")?;
        let _turn = tokio::task::spawn_blocking(move || turn.lock().map(|()| turn))
            .await?
            .map_err(insitu_state::Error::at(&path))?;
        let pool = SqlitePoolOptions::new()
            .max_connections(1)
            .test_before_acquire(false)
            .connect_with(options.clone())
            .await?;
        let migrations = MIGRATIONS.iter().zip(1..).map(|(&(name, sql), version)| {
            Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
        });
        Migrator::with_migrations(migrations.collect()).run(&pool).await?;
        let readers = SqlitePoolOptions::new().max_connections(4).test_before_acquire(false);
        let readers = readers.connect_lazy_with(options);
        Ok(Self { journal: journal::Journal::start(pool.clone()), pool, readers })
    }

    /// Queues the entry at once. The future says when it is on disk.
    pub fn record(&self, entry: Entry) -> impl Future<Output = Result<(), Error>> + use<> {
        self.journal.record(entry)
    }

    pub async fn marks(&self, system: &str) -> Result<Vec<Mark>, Error> {
        parse_all(
            sqlx::query_scalar("SELECT mark FROM marks WHERE system = $1")
                .bind(system)
                .fetch_all(&self.pool)
                .await?,
        )
    }

    /// Removes the marks on this component and on its hops, in every system.
    pub async fn clear(&self, component: &str) -> Result<Vec<Mark>, Error> {
        let delete = "DELETE FROM marks WHERE component = $1 OR (hop_end = $1 AND hop_end <> '') RETURNING mark";
        parse_all(sqlx::query_scalar(delete).bind(component).fetch_all(&self.pool).await?)
    }

    pub async fn learned(&self, system: &str) -> Result<HashMap<String, Learned>, Error> {
        let query =
            sqlx::query_as("SELECT test, learned FROM learned WHERE system = $1").bind(system);
        let rows: Vec<(String, String)> = query.fetch_all(&self.pool).await?;
        rows.into_iter()
            .map(|(test, learned)| Ok((test, serde_json::from_str(&learned)?)))
            .collect()
    }
}

fn parse_all<T: DeserializeOwned>(rows: Vec<String>) -> Result<Vec<T>, Error> {
    rows.iter().map(|json| Ok(serde_json::from_str(json)?)).collect()
}
