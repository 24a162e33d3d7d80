//! Drained nodes, and the log of node samples.

use insitu_views::{Levels, Span};

use super::Store;
use crate::Error;

/// A node, a time, and its levels then.
pub(crate) type Logged = (String, u64, Levels);

impl Store {
    pub async fn drained(&self) -> Result<Vec<String>, Error> {
        Ok(sqlx::query_scalar("SELECT node FROM drains").fetch_all(&self.pool).await?)
    }

    pub async fn set_drained(&self, node: &str, drained: bool) -> Result<(), Error> {
        let statement = if drained {
            "INSERT INTO drains (node) VALUES ($1) ON CONFLICT DO NOTHING"
        } else {
            "DELETE FROM drains WHERE node = $1"
        };
        sqlx::query(statement).bind(node).execute(&self.pool).await?;
        Ok(())
    }

    /// Adds to a span's log, and drops what is older than the span.
    pub async fn log_samples(&self, span: Span, now: u64, samples: &[Logged]) -> Result<(), Error> {
        let samples = serde_json::to_string(samples)?;
        let mut transaction = self.pool.begin().await?;
        sqlx::query("INSERT INTO node_samples (span, at, samples) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING")
            .bind(span.key())
            .bind(now as i64)
            .bind(samples)
            .execute(&mut *transaction)
            .await?;
        sqlx::query("DELETE FROM node_samples WHERE span = $1 AND at < $2")
            .bind(span.key())
            .bind(now.saturating_sub(span.length_ms()) as i64)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    /// Oldest first.
    pub async fn logged_samples(&self, span: Span) -> Result<Vec<Vec<Logged>>, Error> {
        let select =
            sqlx::query_scalar("SELECT samples FROM node_samples WHERE span = $1 ORDER BY at");
        let rows = select.bind(span.key()).fetch_all(&self.readers).await?;
        tokio::task::spawn_blocking(|| super::parse_all(rows)).await?
    }
}
