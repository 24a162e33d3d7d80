//! A PostgreSQL server in a folder of its own, which listens on a Unix socket only.

use std::path::PathBuf;

use insitu_process::{Child, release_shared_memory};
use rustix::process::{Pid, Signal, kill_process};
use sqlx::postgres::{PgConnectOptions, PgSslMode};

use super::{BranchError, Database, Folder, Launch, Program, Programs, Result, Session};

pub(super) const SOCKET: &str = ".s.PGSQL.5432";
const PORT: u16 = 5432;
/// The superuser that fills the branch. It leaves the live superuser's name free.
const ADMIN: &str = "insitu_branch";

/// Nothing here must survive a crash. Shared memory lies in the folder, and so is erased with it.
/// Each line of the log starts with its SQLSTATE.
const SETTINGS: [&str; 19] = [
    "listen_addresses=",
    "port=5432",
    "fsync=off",
    "full_page_writes=off",
    "synchronous_commit=off",
    "wal_level=minimal",
    "max_wal_senders=0",
    "wal_recycle=off",
    "wal_init_zero=off",
    "max_logical_replication_workers=0",
    "autovacuum=off",
    "restart_after_crash=off",
    "shared_buffers=32MB",
    "dynamic_shared_memory_type=mmap",
    "max_connections=200",
    "jit=off",
    "logging_collector=off",
    "log_min_error_statement=panic",
    "log_line_prefix=%e ",
];

#[derive(Clone, Copy)]
pub(super) struct Cluster<'a> {
    pub programs: &'a Programs,
    pub folder: &'a Folder,
    pub launch: Launch<'a>,
}

pub(super) fn data_in(folder: &Folder) -> PathBuf {
    folder.path.join("data")
}

impl Cluster<'_> {
    pub async fn create(self, like: &Database, authentication: String) -> Result<()> {
        let initdb = self.server_program("initdb").args([
            "--no-sync",
            "--auth=trust",
            "--wal-segsize=1",
            "--locale=C",
            &format!("--username={ADMIN}"),
            &format!("--encoding={}", like.encoding),
        ]);
        initdb.args(&like.locale).run(self.launch).await.map_err(|error| match error {
            BranchError::Program(told) if told.contains("invalid locale") => {
                BranchError::NotInstalled {
                    wanted: format!("the live database's locale ({})", like.locale.join(" ")),
                    package: "locales-all, or glibc-all-langpacks".into(),
                }
            }
            other => other,
        })?;
        Ok(tokio::fs::write(data_in(self.folder).join("pg_hba.conf"), authentication).await?)
    }

    /// Returns once the server has accepted a session in `database`.
    pub async fn start(self, database: &str, settings: &[String]) -> Result<(Child, Session)> {
        let mut server = self.server_program("postgres").args(["-k", &self.folder.alias()]);
        for setting in SETTINGS.into_iter().chain(settings.iter().map(String::as_str)) {
            server = server.args(["-c", setting]);
        }
        let started =
            server.serve(self.launch, || async { self.connect(database).await.ok() }).await?;
        // The server is killed in the end, and would leave its one System V segment behind.
        let state = tokio::fs::read_to_string(data_in(self.folder).join("postmaster.pid")).await?;
        let segment = state.lines().nth(6).and_then(|line| line.split_whitespace().nth(1));
        segment.and_then(|id| id.parse().ok()).into_iter().for_each(release_shared_memory);
        Ok(started)
    }

    pub async fn connect(self, database: &str) -> Result<Session> {
        let options = PgConnectOptions::new_without_pgpass()
            .socket(self.folder.alias())
            .port(PORT)
            .ssl_mode(PgSslMode::Disable)
            .username(ADMIN)
            .database(database)
            .options([("client_min_messages", "error")]);
        Session::branch(&options).await
    }

    pub fn client(self, program: &str, database: &str) -> Program {
        let variables = [
            ("PGHOST", self.folder.alias()),
            ("PGUSER", ADMIN.into()),
            ("PGDATABASE", database.into()),
        ];
        let variables = variables.map(|(name, value)| (name.into(), value));
        self.programs.get(program, self.folder.for_client()).env(variables)
    }

    fn server_program(self, name: &str) -> Program {
        let data = format!("{}/data", self.folder.alias());
        self.programs.get(name, self.folder.for_server()).args(["-D", &data])
    }
}

/// Shuts a server down in order, so that a copy of its files starts without recovery.
pub(super) async fn shut_down(mut server: Child) -> Result<()> {
    if let Some(pid) = Pid::from_raw(server.id().cast_signed()).filter(|_| server.is_running()) {
        kill_process(pid, Signal::INT).map_err(std::io::Error::from)?;
    }
    match server.wait().await?.ending {
        ending if ending.is_success() => Ok(()),
        ending => Err(BranchError::Program(format!("postgres {ending}"))),
    }
}
