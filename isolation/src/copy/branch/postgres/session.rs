//! One connection, to the live server or to a branch, and SQL quoting.

use std::path::Path;

use futures_util::TryStreamExt;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, Executor, FromRow, PgConnection,
    postgres::{PgConnectOptions, PgRow},
};
use tokio::{
    fs::File,
    io::{AsyncWriteExt, BufWriter},
};

use super::{BranchError, Result};

const GRANT: &str = "GRANT pg_read_all_data to it, and give it BYPASSRLS if tables have policies";

pub(super) struct Session {
    connection: PgConnection,
    explain: fn(sqlx::Error) -> BranchError,
}

impl Session {
    pub async fn live(options: &PgConnectOptions) -> Result<Self> {
        Self::open(options, from_live).await
    }

    pub async fn branch(options: &PgConnectOptions) -> Result<Self> {
        Self::open(options, |error| BranchError::Load(message(&error))).await
    }

    async fn open(
        options: &PgConnectOptions,
        explain: fn(sqlx::Error) -> BranchError,
    ) -> Result<Self> {
        // Statements hold password hashes.
        let options = options.clone().disable_statement_logging();
        Ok(Self { connection: options.connect().await.map_err(explain)?, explain })
    }

    pub async fn close(self) {
        let _ = self.connection.close().await;
    }

    /// Takes any number of statements.
    pub async fn run(&mut self, sql: impl Into<String>) -> Result<()> {
        self.connection.execute(AssertSqlSafe(sql.into())).await.map(drop).map_err(self.explain)
    }

    /// The server refuses more than one statement here.
    pub async fn rows<T>(&mut self, sql: impl Into<String>) -> Result<Vec<T>>
    where
        T: for<'r> FromRow<'r, PgRow> + Send + Unpin,
    {
        let query = sqlx::query(AssertSqlSafe(sql.into())).persistent(false);
        let rows = self.connection.fetch_all(query).await.map_err(self.explain)?;
        rows.iter().map(|row| T::from_row(row).map_err(self.explain)).collect()
    }

    /// For a query of one text column.
    pub async fn texts(&mut self, sql: impl Into<String>) -> Result<Vec<String>> {
        Ok(self.rows::<(String,)>(sql).await?.into_iter().map(|(text,)| text).collect())
    }

    pub async fn holds(&mut self, condition: &str) -> Result<bool> {
        Ok(self.rows::<(bool,)>(format!("select {condition}")).await? == [(true,)])
    }

    /// Takes the bytes off `room`. False if that was too little.
    pub async fn copy_out(&mut self, sql: &str, file: &Path, room: &mut usize) -> Result<bool> {
        let mut file = BufWriter::with_capacity(256 << 10, File::create(file).await?);
        let mut rows = self.connection.copy_out_raw(sql).await.map_err(self.explain)?;
        while let Some(row) = rows.try_next().await.map_err(self.explain)? {
            let Some(left) = room.checked_sub(row.len()) else { return Ok(false) };
            *room = left;
            file.write_all(&row).await?;
        }
        file.flush().await?;
        Ok(true)
    }

    pub async fn copy_in(&mut self, sql: &str, file: &Path) -> Result<()> {
        let file = File::open(file).await?;
        let mut copy = self.connection.copy_in_raw(sql).await.map_err(self.explain)?;
        copy.read_from(file).await.map_err(self.explain)?;
        copy.finish().await.map(drop).map_err(self.explain)
    }
}

fn message(error: &sqlx::Error) -> String {
    error.as_database_error().map_or_else(|| error.to_string(), |error| error.message().into())
}

fn from_live(error: sqlx::Error) -> BranchError {
    let code = error.as_database_error().and_then(|error| error.code());
    match code.as_deref() {
        Some("28000" | "28P01") => BranchError::Login(message(&error)),
        Some("42501") => BranchError::Denied { cause: message(&error), remedy: GRANT },
        // A lock was not granted in time, or a standby had to replay a change.
        Some("55P03" | "40001" | "40P01") => BranchError::Busy,
        _ => BranchError::Unreadable(message(&error)),
    }
}

/// Means the same under either setting of `standard_conforming_strings`.
pub(super) fn literal(text: &str) -> String {
    format!(" E'{}' ", text.replace('\\', r"\\").replace('\'', "''"))
}

pub(super) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
