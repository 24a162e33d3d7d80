//! Reads the live database from one snapshot, and gives way as soon as another session waits for it.

use std::{
    hash::{BuildHasher, RandomState},
    path::PathBuf,
    time::Duration,
};

use insitu_model::Branch;
use tokio::time::{Instant, sleep};

use super::{
    BranchError, Database, Folder, Launch, Live, Programs, Result, Session,
    catalog::{self, Table},
    sample::Sample,
    session::literal,
};

/// About the longest that a migration, and whatever queues behind it, waits for a branch.
const WATCH_PAUSE: Duration = Duration::from_millis(20);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const RETRY_FOR: Duration = Duration::from_secs(10);
const MOST_BYTES: usize = 1 << 30;

/// `lock_timeout` is below the usual `deadlock_timeout`, so business never loses a deadlock to this.
/// The other timeouts free the locks if the agent stands still. Without `row_security`, a policy
/// that would hide rows is an error.
const BEGIN: &str = "
begin isolation level repeatable read, read only;
set local lock_timeout = '100ms'; set local statement_timeout = '10s';
set local idle_in_transaction_session_timeout = '10s';
set local row_security = off; set local synchronize_seqscans = off;
set local jit = off; set local max_parallel_workers_per_gather = 0";

/// Where the server has this setting, it ends a running query once the agent has hung up.
const NOTICE_HANG_UP: &str = "
select set_config(name, '100', true) from pg_settings where name = 'client_connection_check_interval'";

/// Values are then written in forms that any session reads back exactly.
const EXACT_TEXT: &str = "
set local search_path = ''; set local extra_float_digits = 3; set local intervalstyle = postgres;
set local lc_monetary = 'C'";

const DUMP: [&str; 8] = [
    "--schema-only",
    "--format=custom",
    "--compress=0",
    "--no-sync",
    "--no-subscriptions",
    "--no-publications",
    "--no-security-labels",
    "--lock-wait-timeout=1000",
];

pub(super) struct Export {
    /// An archive of `pg_dump`.
    pub schema: String,
    pub data: Data,
}

pub(super) struct Data {
    /// Each table's name, its `COPY ... FROM` statement, and the file to feed that.
    pub tables: Vec<(String, String, PathBuf)>,
    /// For when the rows are in, and the constraints are not yet.
    pub statements: Vec<String>,
    pub populated_views: Vec<String>,
    pub omissions: Vec<String>,
}

pub(super) struct Exporter<'a> {
    pub live: &'a Live,
    pub database: &'a Database,
    pub settings: &'a Branch,
    pub programs: &'a Programs,
    pub folder: &'a Folder,
    pub launch: Launch<'a>,
}

impl Exporter<'_> {
    pub async fn export(&self) -> Result<Export> {
        let began = Instant::now();
        loop {
            match self.attempt().await {
                Err(BranchError::Busy) if began.elapsed() < RETRY_FOR => sleep(RETRY_PAUSE).await,
                outcome => return outcome,
            }
        }
    }

    async fn attempt(&self) -> Result<Export> {
        let name = format!("insitu branch {:x}", RandomState::new().hash_one(()));
        let readers = format!("from pg_stat_activity where application_name = {}", literal(&name));
        let mut watcher = self.live.connect("insitu").await?;
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let watch = until_in_the_way(&mut watcher, &readers, stopped);
        let outcome = {
            let mut watch = std::pin::pin!(watch);
            tokio::select! {
                outcome = self.read(&name) => {
                    // The watcher's connection is used again, so its query must end first.
                    drop(stop);
                    let _ = watch.await;
                    outcome
                }
                watched = &mut watch => watched.and(Err(BranchError::Busy)),
            }
        };
        if outcome.is_err() {
            let _ = watcher.run(format!("select pg_terminate_backend(pid) {readers}")).await;
        }
        watcher.close().await;
        outcome
    }

    async fn read(&self, name: &str) -> Result<Export> {
        let mut session = self.live.connect(name).await?;
        let tables = catalog::tables(&mut session).await?;
        session.run(BEGIN).await?;
        // Locks come before the snapshot: a table that is rewritten after it would seem empty.
        if !tables.is_empty() {
            let names: Vec<_> = tables.iter().map(|table| format!("only {}", table.name)).collect();
            let locked =
                session.run(format!("lock {} in access share mode", names.join(", "))).await;
            // One may have been dropped or renamed since it was listed.
            locked.map_err(|error| match error {
                BranchError::Unreadable(_) => BranchError::Busy,
                other => other,
            })?;
        }
        session.run(NOTICE_HANG_UP).await?;
        if catalog::tables(&mut session).await? != tables {
            return Err(BranchError::Busy);
        }
        let snapshot = session.texts("select pg_export_snapshot()").await?.concat();
        let schema = format!("{}/schema", self.folder.alias());
        let dump = self.live.client(self.programs, "pg_dump", name).with(self.folder).args(DUMP);
        let dump = dump.args([format!("--snapshot={snapshot}"), format!("--file={schema}")]);
        let (_, data) =
            tokio::try_join!(dump.run(self.launch), self.read_data(&mut session, &tables))?;
        let _ = session.run("rollback").await;
        session.close().await;
        Ok(Export { schema, data })
    }

    async fn read_data(&self, session: &mut Session, tables: &[Table]) -> Result<Data> {
        let sample = Sample::choose(session, tables, self.settings).await?;
        session.run(EXACT_TEXT).await?;
        let (mut copied, mut room) = (Vec::new(), MOST_BYTES);
        let options = format!("(encoding {})", literal(&self.database.encoding));
        for table @ Table { oid, name, columns, .. } in tables {
            let Some(chosen) = sample.rows_of(table) else { continue };
            let file = self.folder.path.join(oid.to_string());
            let copy = format!(
                "copy (select {columns} from only {name} c where {chosen}) to stdout {options}"
            );
            if !session.copy_out(&copy, &file, &mut room).await? {
                let cause = format!("its rows pass {} GiB at {}", MOST_BYTES >> 30, table.label);
                return Err(BranchError::TooLarge(cause));
            }
            let columns = if columns.is_empty() { String::new() } else { format!("({columns})") };
            copied.push((
                name.clone(),
                format!("copy {name} {columns} from stdin {options}"),
                file,
            ));
        }
        // Sequences know no snapshot. Read last, none is behind a copied row.
        let mut statements = catalog::sequence_values(session).await?;
        statements.extend(sample.cuts.keys().cloned());
        let populated_views = catalog::populated_views(session).await?;
        let mut omissions = sample.omissions(tables);
        if session.holds("exists (select from pg_largeobject_metadata)").await? {
            omissions.push("lacks the live database's large objects".into());
        }
        Ok(Data { tables: copied, statements, populated_views, omissions })
    }
}

/// Returns when a session waits for one of the readers, or when `stop` is closed.
async fn until_in_the_way(
    watcher: &mut Session,
    readers: &str,
    mut stop: tokio::sync::oneshot::Receiver<()>,
) -> Result<()> {
    // Readers hold no row locks, so waits for rows need no closer look.
    let is_in_the_way = format!(
        "exists (select from pg_locks where case \
           when granted or locktype not in ('relation', 'object', 'virtualxid') then false \
           else pg_blocking_pids(pid) && array(select pid {readers}) end)"
    );
    while !watcher.holds(&is_in_the_way).await? {
        if tokio::time::timeout(WATCH_PAUSE, &mut stop).await.is_ok() {
            break;
        }
    }
    Ok(())
}
