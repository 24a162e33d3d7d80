//! Credentials and the audit log.

use std::time::{Duration, SystemTime};

use insitu_proto::access::AuditEntry;
use serde::{Serialize, de::DeserializeOwned};

use crate::Error;
use crate::{Store, parse_all};

const MAX_AUDIT_ENTRIES: u32 = 100_000;

/// A kind of value in the `access` table.
pub trait Record: Serialize + DeserializeOwned {
    const KIND: &str;
}

/// The time this long ago, as the audit log keeps it.
pub(crate) fn audit_time(ago: Duration) -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(ago).as_micros() as i64
}

impl Store {
    /// Replaces a record with what `change` makes of it. No other process changes any meanwhile.
    pub async fn change_access<R: Record, E: From<Error>>(
        &self,
        name: &str,
        change: impl FnOnce(Option<R>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.try_change_access(name, change).await?
    }

    async fn try_change_access<R: Record, E>(
        &self,
        name: &str,
        change: impl FnOnce(Option<R>) -> Result<R, E>,
    ) -> Result<Result<R, E>, Error> {
        let mut transaction = self.pool.begin().await?;
        let revision: i64 = sqlx::query_scalar(
            "UPDATE access_revision SET revision = revision + 1 RETURNING revision",
        )
        .fetch_one(&mut *transaction)
        .await?;
        let before = sqlx::query_scalar("SELECT record FROM access WHERE kind = $1 AND name = $2")
            .bind(R::KIND)
            .bind(name)
            .fetch_all(&mut *transaction)
            .await?;
        let record = match change(parse_all(before)?.pop()) {
            Ok(record) => record,
            refused => return Ok(refused),
        };
        sqlx::query(
            "INSERT INTO access (kind, name, revision, record) VALUES ($1, $2, $3, $4)
             ON CONFLICT (kind, name) DO UPDATE SET revision = excluded.revision, record = excluded.record",
        )
        .bind(R::KIND)
        .bind(name)
        .bind(revision)
        .bind(serde_json::to_string(&record)?)
        .execute(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(Ok(record))
    }

    /// (revision, kind, record) of each record that changed after this revision, oldest first.
    pub async fn access_changes(&self, after: i64) -> Result<Vec<(i64, String, String)>, Error> {
        let select =
            "SELECT revision, kind, record FROM access WHERE revision > $1 ORDER BY revision";
        Ok(sqlx::query_as(select).bind(after).fetch_all(&self.pool).await?)
    }

    pub async fn audit(&self, within: Duration, limit: u32) -> Result<Vec<AuditEntry>, Error> {
        let select =
            "SELECT entry FROM audit WHERE recorded_at >= $1 ORDER BY recorded_at DESC LIMIT $2";
        let query = sqlx::query_scalar(select)
            .bind(audit_time(within))
            .bind(i64::from(limit.min(MAX_AUDIT_ENTRIES)));
        parse_all(query.fetch_all(&self.readers).await?)
    }

    pub async fn prune_audit(&self, kept: Duration) -> Result<(), Error> {
        let delete = sqlx::query("DELETE FROM audit WHERE recorded_at < $1").bind(audit_time(kept));
        delete.execute(&self.pool).await?;
        Ok(())
    }
}
