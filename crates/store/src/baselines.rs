//! The business traffic that passing runs saw.

use std::collections::HashMap;

use insitu_model::RunId;
use insitu_observe::Baseline;

use crate::{Error, Store};

impl Store {
    /// By component, the run of its baseline.
    pub async fn baseline_runs(&self, system: &str) -> Result<HashMap<String, RunId>, Error> {
        let select = sqlx::query_as("SELECT component, run FROM baselines WHERE system = $1");
        let rows: Vec<(String, i64)> = select.bind(system).fetch_all(&self.pool).await?;
        Ok(rows.into_iter().map(|(component, run)| (component, RunId(run))).collect())
    }

    pub async fn traffic_baseline(
        &self,
        system: &str,
        component: &str,
    ) -> Result<Option<Baseline>, Error> {
        let select = "SELECT baseline FROM baselines WHERE system = $1 AND component = $2";
        let select = sqlx::query_scalar(select).bind(system).bind(component);
        Ok(crate::parse_all(select.fetch_all(&self.pool).await?)?.pop())
    }

    /// Returns the run of the baseline, if there was one.
    pub async fn forget_baseline(
        &self,
        system: &str,
        component: &str,
    ) -> Result<Option<RunId>, Error> {
        let delete = "DELETE FROM baselines WHERE system = $1 AND component = $2 RETURNING run";
        let delete = sqlx::query_scalar(delete).bind(system).bind(component);
        Ok(delete.fetch_all(&self.pool).await?.pop().map(RunId))
    }
}
