//! All that differs between SQLite and PostgreSQL: connecting, and the names of three types.

use std::{
    fmt,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::{
    Any, AnyConnection, AnyPool, AssertSqlSafe, ConnectOptions, Connection, Execute, Executor,
    QueryBuilder, SqlSafeStr, SqlStr, Transaction,
    any::{AnyArguments, AnyConnectOptions, AnyPoolOptions},
    migrate::{MigrateError, Migration, MigrationType, Migrator},
    postgres::PgConnectOptions,
};

use crate::Error;

/// A released migration is never edited: each store keeps the checksums of those that it has had.
const MIGRATIONS: &[(&str, &str)] = &[
    ("history", include_str!("../migrations/0001_history.sql")),
    ("triggers", include_str!("../migrations/0002_triggers.sql")),
    ("console", include_str!("../migrations/0003_console.sql")),
    ("access", include_str!("../migrations/0004_access.sql")),
    ("failover", include_str!("../migrations/0005_failover.sql")),
    ("trials", include_str!("../migrations/0006_trials.sql")),
    ("baselines", include_str!("../migrations/0007_baselines.sql")),
    ("node alerts", include_str!("../migrations/0008_node_alerts.sql")),
];
const POSTGRES_TYPES: [(&str, &str); 3] = [
    (" INTEGER PRIMARY KEY AUTOINCREMENT", " BIGSERIAL PRIMARY KEY"),
    (" INTEGER", " BIGINT"),
    (" BLOB", " BYTEA"),
];
/// The first with `idle_session_timeout`, by which a silent leader loses its lock.
const OLDEST_POSTGRES: i64 = 14;
const PARAMETERS: [&str; 12] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "user",
];
const INSUFFICIENT_PRIVILEGE: &str = "42501";
const CONNECT_LIMIT: Duration = Duration::from_secs(10);

/// A `postgres://` address. It shows itself without its password.
#[derive(Clone)]
pub struct Postgres(AnyConnectOptions);

impl FromStr for Postgres {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let unusable = |cause: &dyn fmt::Display| {
            Error::Unusable(format!(
                "--store is not usable ({cause}); write postgres://USER@HOST:PORT/DATABASE, or leave it out for SQLite"
            ))
        };
        let options = AnyConnectOptions::from_str(text.trim()).map_err(|error| unusable(&error))?;
        if !matches!(options.database_url.scheme(), "postgres" | "postgresql") {
            return Err(unusable(&"it has another scheme"));
        }
        // The driver would log a misspelt one with its value, and go on without what it asked for.
        if let Some((key, _)) =
            options.database_url.query_pairs().find(|(key, _)| !PARAMETERS.contains(&&**key))
        {
            let remedy = insitu_model::suggest(&key, PARAMETERS);
            return Err(Error::Unusable(format!("--store has no parameter `{key}`; {remedy}")));
        }
        PgConnectOptions::try_from(&options).map_err(|error| unusable(&error))?;
        Ok(Self(options.disable_statement_logging()))
    }
}

impl Postgres {
    pub fn host(&self) -> String {
        let host = PgConnectOptions::try_from(&self.0).map(|options| options.get_host().to_owned());
        host.unwrap_or_default().trim_matches(['[', ']']).into()
    }
}

impl fmt::Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut url = self.0.database_url.clone();
        let _ = url.set_password(None);
        url.set_query(None);
        url.fmt(f)
    }
}

#[derive(Clone)]
pub enum Database {
    File(PathBuf),
    Postgres(Postgres),
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Postgres(address) => address.fmt(f),
        }
    }
}

impl Database {
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    pub(crate) async fn migrate(&self, pool: &AnyPool) -> Result<(), Error> {
        if self.is_shared() {
            let mut connection = self.connect().await?;
            let version = "SELECT current_setting('server_version_num')::bigint / 10000";
            let version: i64 = sqlx::query_scalar(version).fetch_one(&mut connection).await?;
            if version < OLDEST_POSTGRES {
                return Err(Error::Unusable(format!(
                    "{self} is PostgreSQL {version}, and insitu needs {OLDEST_POSTGRES} or later"
                )));
            }
            connection.close().await?;
        } else {
            // A migration that a power cut takes is made again, so none waits for the disk.
            let settings = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL";
            pool.execute(settings).await.map_err(self.unopened())?;
        }
        let migrations = MIGRATIONS.iter().zip(1..).map(|(&(name, sql), version)| {
            let types = POSTGRES_TYPES.iter().filter(|_| self.is_shared());
            let sql = types.fold(sql.to_owned(), |sql, (from, to)| sql.replace(from, to));
            let sql = AssertSqlSafe(sql).into_sql_str();
            Migration::new(version, name.into(), MigrationType::Simple, sql, false)
        });
        match Migrator::with_migrations(migrations.collect()).run(pool).await {
            Err(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _)) => {
                return Err(self.unopened()(error));
            }
            migrated => migrated?,
        }
        if !self.is_shared() {
            pool.execute("PRAGMA synchronous = FULL").await?;
        }
        Ok(())
    }

    /// Unlike a pool, this says why it cannot.
    async fn connect(&self) -> Result<AnyConnection, Error> {
        let connecting = async { self.options()?.connect().await };
        within(CONNECT_LIMIT, connecting).await.map_err(self.unopened())
    }

    /// It connects when first used, each time after `before_use`.
    pub(crate) fn pool<F>(
        &self,
        size: u32,
        before_use: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<AnyPool, Error>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let settings = self.settings();
        let pool = AnyPoolOptions::new()
            .max_connections(size)
            .test_before_acquire(self.is_shared() && size > 1)
            .idle_timeout(None)
            .max_lifetime(None)
            .after_connect(move |connection, _| {
                let admitted = before_use();
                Box::pin(async move {
                    admitted.await;
                    connection.execute(settings).await.map(drop)
                })
            });
        Ok(pool.connect_lazy_with(self.options()?))
    }

    /// A transaction whose reads all see one moment.
    pub(crate) async fn view(&self, pool: &AnyPool) -> Result<Transaction<'static, Any>, Error> {
        let begin =
            if self.is_shared() { "BEGIN ISOLATION LEVEL REPEATABLE READ" } else { "BEGIN" };
        Ok(pool.begin_with(begin).await?)
    }

    fn options(&self) -> Result<AnyConnectOptions, sqlx::Error> {
        sqlx::any::install_default_drivers();
        match self {
            Self::Postgres(address) => Ok(address.0.clone()),
            Self::File(path) => {
                Ok(file_url(path).parse::<AnyConnectOptions>()?.disable_statement_logging())
            }
        }
    }

    /// What is acknowledged must be on disk. SQLite flushes each commit unless it is told not to.
    fn settings(&self) -> &'static str {
        match self {
            Self::File(_) => "PRAGMA busy_timeout = 30000",
            Self::Postgres(_) => {
                "SET client_min_messages = warning;
                 SELECT set_config('synchronous_commit', 'on', false)
                 WHERE current_setting('synchronous_commit') = 'off'"
            }
        }
    }

    fn unopened(&self) -> impl FnOnce(sqlx::Error) -> Error + use<> {
        let store = self.to_string();
        |error| {
            let mut cause = crate::error::cause(&error);
            if error
                .as_database_error()
                .and_then(|it| it.code())
                .is_some_and(|code| code == INSUFFICIENT_PRIVILEGE)
            {
                cause +=
                    "; make its user the owner of the database, or GRANT it CREATE on the schema";
            }
            Error::Unopened { store, cause }
        }
    }
}

pub(crate) async fn within<T>(
    limit: Duration,
    query: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    let silent = |_| sqlx::Error::Io(std::io::ErrorKind::TimedOut.into());
    tokio::time::timeout(limit, query).await.map_err(silent)?
}

fn file_url(path: &Path) -> String {
    format!("sqlite:{}?mode=rwc", percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC))
}

/// The builder marks values with `?`, and only `$1` is understood by both databases.
pub(crate) fn numbered(builder: &mut QueryBuilder<Any>) -> Result<(SqlStr, AnyArguments), Error> {
    let mut query = builder.build();
    let arguments = query.take_arguments().map_err(sqlx::Error::Encode)?.unwrap_or_default();
    let mut sql = String::new();
    for (piece, number) in query.sql().as_str().split('?').zip(0..) {
        sql.extend((number > 0).then(|| format!("${number}")));
        sql.push_str(piece);
    }
    Ok((AssertSqlSafe(sql).into_sql_str(), arguments))
}

pub(crate) async fn execute_built(
    store: &mut AnyConnection,
    builder: &mut QueryBuilder<Any>,
) -> Result<(), Error> {
    let (sql, arguments) = numbered(builder)?;
    sqlx::query_with(sql, arguments).persistent(false).execute(store).await?;
    Ok(())
}

/// PostgreSQL's text has no NUL.
pub(crate) fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_of_a_migration_is_listed() {
        let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/migrations")).unwrap();
        assert_eq!(files.count(), MIGRATIONS.len());
    }

    #[tokio::test]
    async fn commits_wait_for_the_disk_once_the_store_is_migrated() {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::File(folder.path().join("history.db"));
        let pool = database.pool(1, || async {}).unwrap();
        database.migrate(&pool).await.unwrap();
        let level: i64 = sqlx::query_scalar("PRAGMA synchronous").fetch_one(&pool).await.unwrap();
        assert_eq!(level, 2, "FULL");
    }
}
