//! Drained nodes, alerts about nodes, and the log of node samples.

use insitu_model::{Footprint, Levels, Span};
use serde::{Serialize, de::DeserializeOwned};

use crate::Error;
use crate::Store;

/// Whose it is, a time, and the levels then.
pub type NodeSample<L = Levels> = (String, u64, L);

/// A kind of sample. Each has logs of its own.
pub trait Logged: Serialize + DeserializeOwned {
    const LOG: &str;
}

impl Logged for Levels {
    const LOG: &str = "";
}

impl Logged for Footprint {
    const LOG: &str = "components ";
}

fn log_of<L: Logged>(span: Span) -> String {
    format!("{}{}", L::LOG, span.key())
}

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

    pub async fn node_alerts<T: DeserializeOwned + Default>(
        &self,
        system: &str,
    ) -> Result<T, Error> {
        let select = sqlx::query_scalar("SELECT raised FROM node_alerts WHERE system = $1");
        Ok(crate::parse_all(select.bind(system).fetch_all(&self.pool).await?)?
            .pop()
            .unwrap_or_default())
    }

    pub async fn set_node_alerts(
        &self,
        system: &str,
        raised: &impl Serialize,
    ) -> Result<(), Error> {
        let upsert = "INSERT INTO node_alerts (system, raised) VALUES ($1, $2)
                      ON CONFLICT (system) DO UPDATE SET raised = excluded.raised";
        let raised = serde_json::to_string(raised)?;
        sqlx::query(upsert).bind(system).bind(raised).execute(&self.pool).await?;
        Ok(())
    }

    /// Adds to a span's log, and drops what is older than the span.
    pub async fn log_samples<L: Logged>(
        &self,
        span: Span,
        now: u64,
        samples: &[NodeSample<L>],
    ) -> Result<(), Error> {
        let samples = serde_json::to_string(samples)?;
        let mut transaction = self.pool.begin().await?;
        sqlx::query("INSERT INTO node_samples (span, at, samples) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING")
            .bind(log_of::<L>(span))
            .bind(now as i64)
            .bind(samples)
            .execute(&mut *transaction)
            .await?;
        sqlx::query("DELETE FROM node_samples WHERE span = $1 AND at < $2")
            .bind(log_of::<L>(span))
            .bind(now.saturating_sub(span.length_ms()) as i64)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    /// Oldest first, and one row at a time, as all of a large fleet's would take hundreds of megabytes.
    pub async fn replay_samples<L: Logged>(
        &self,
        span: Span,
        take: impl Fn(&[NodeSample<L>]),
    ) -> Result<(), Error> {
        let (select, mut after) = (
            "SELECT at, samples FROM node_samples WHERE span = $1 AND at > $2 ORDER BY at LIMIT 1",
            -1i64,
        );
        loop {
            let next = sqlx::query_as(select)
                .bind(log_of::<L>(span))
                .bind(after)
                .fetch_optional(&self.readers);
            let Some((at, samples)): Option<(i64, String)> = next.await? else { return Ok(()) };
            take(&serde_json::from_str::<Vec<NodeSample<L>>>(&samples)?);
            after = at;
        }
    }
}
