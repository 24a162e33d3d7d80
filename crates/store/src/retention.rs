//! Forgetting old runs.

use std::time::Duration;

use serde::Deserialize;
use sqlx::AssertSqlSafe;

use crate::Error;
use crate::Store;
use insitu_state::now_ms;

/// Few enough that a running test's writes do not wait long behind them.
const RUNS_AT_ONCE: i64 = 100;

/// A run that has ended is removed when it passes either bound. The newest always stays.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub runs: u32,
    pub age: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { runs: 100_000, age: Duration::from_secs(365 * 24 * 60 * 60) }
    }
}

impl Store {
    /// Whether a serving coordinator has ever looked after this history, under bounds of its own.
    pub async fn has_been_served(&self) -> Result<bool, Error> {
        let any = sqlx::query("SELECT run FROM run_summaries LIMIT 1");
        Ok(any.fetch_optional(&self.pool).await?.is_some())
    }

    pub async fn prune_runs(&self, retention: Retention) -> Result<(), Error> {
        // Mostly there is nothing to do, which one run is enough to show.
        let mut at_once = 1;
        let mut excess = self.excess(retention).await?;
        while let Some(last) = self.last_outdated(retention.age, &mut excess, at_once).await? {
            let mut transaction = self.pool.begin().await?;
            const OUTDATED: &str = "id <= $1 AND verdict IS NOT NULL";
            for table in ["run_terms", "run_summaries", "run_plans", "run_tests"] {
                let delete = format!(
                    "DELETE FROM {table} WHERE run IN (SELECT id FROM runs WHERE {OUTDATED})"
                );
                sqlx::query(AssertSqlSafe(delete)).bind(last).execute(&mut *transaction).await?;
            }
            let delete = AssertSqlSafe(format!("DELETE FROM runs WHERE {OUTDATED}"));
            sqlx::query(delete).bind(last).execute(&mut *transaction).await?;
            transaction.commit().await?;
            at_once = RUNS_AT_ONCE;
        }
        Ok(())
    }

    /// Numbers may have gaps, so they only show when there is no need to count.
    async fn excess(&self, retention: Retention) -> Result<i64, Error> {
        let count = "SELECT CASE WHEN (SELECT MAX(id) FROM runs) - (SELECT MIN(id) FROM runs) >= $1
                     THEN (SELECT COUNT(*) FROM runs) - (SELECT COUNT(*) FROM runs WHERE verdict IS NULL) - $1
                     ELSE 0 END";
        Ok(sqlx::query_scalar(count)
            .bind(i64::from(retention.runs))
            .fetch_one(&self.readers)
            .await?)
    }

    async fn last_outdated(
        &self,
        age: Duration,
        excess: &mut i64,
        among: i64,
    ) -> Result<Option<i64>, Error> {
        #[derive(Deserialize)]
        struct Start {
            started_at: u64,
        }
        let select = "SELECT id, (SELECT MAX(id) FROM runs) - id, run FROM runs
                      WHERE verdict IS NOT NULL ORDER BY id LIMIT $1";
        let oldest: Vec<(i64, i64, String)> =
            sqlx::query_as(select).bind(among).fetch_all(&self.readers).await?;
        let earliest = now_ms().saturating_sub(age.as_millis() as u64);
        let mut last = None;
        for (id, newer, run) in oldest {
            let Start { started_at } = serde_json::from_str(&run)?;
            if newer == 0 || (*excess <= 0 && started_at >= earliest) {
                break;
            }
            (last, *excess) = (Some(id), *excess - 1);
        }
        Ok(last)
    }
}
