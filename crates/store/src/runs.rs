//! Making and reading runs.

use std::collections::HashMap;

use insitu_model::{Run, RunId};
use insitu_trial::Trial;

use crate::Error;
use crate::{Inputs, Store};

const LONGEST_LIST: u32 = 10_000;

pub struct Unfinished {
    pub id: RunId,
    pub owner: String,
}

impl Store {
    pub async fn create_run(
        &self,
        run: &Run,
        request_key: Option<&str>,
        inputs: Inputs<'_>,
    ) -> Result<RunId, Error> {
        let mut transaction = self.pool.begin().await?;
        let id: i64 = sqlx::query_scalar(
            "INSERT INTO runs (system, owner, request_key, run) VALUES ($1, $2, $3, $4) RETURNING id",
        )
        .bind(&run.system)
        .bind(&self.owner)
        .bind(request_key)
        .bind(serde_json::to_string(run)?)
        .fetch_one(&mut *transaction)
        .await?;
        crate::plans::keep(&mut transaction, id, inputs).await?;
        crate::triggers::claim(&mut transaction, &self.owner, id, run).await?;
        transaction.commit().await?;
        Ok(RunId(id))
    }

    pub async fn run_with_key(&self, request_key: &str) -> Result<Option<RunId>, Error> {
        let select =
            sqlx::query_scalar("SELECT id FROM runs WHERE request_key = $1").bind(request_key);
        Ok(select.fetch_optional(&self.pool).await?.map(RunId))
    }

    pub async fn run(&self, id: RunId) -> Result<Run, Error> {
        let newest = self.runs_up_to(id.0, 1).await?.pop();
        newest.filter(|run| run.id == id).ok_or(Error::NoSuchRun(id))
    }

    /// Newest first.
    pub async fn runs(&self, limit: u32) -> Result<Vec<Run>, Error> {
        self.runs_up_to(i64::MAX, limit.min(LONGEST_LIST)).await
    }

    async fn runs_up_to(&self, newest: i64, limit: u32) -> Result<Vec<Run>, Error> {
        // One transaction, so that a run cannot end between reading it and reading its tests.
        let mut transaction = self.database.view(&self.readers).await?;
        let select = "SELECT id, run FROM runs WHERE id <= $1 ORDER BY id DESC LIMIT $2";
        let rows: Vec<(i64, String)> = sqlx::query_as(select)
            .bind(newest)
            .bind(i64::from(limit))
            .fetch_all(&mut *transaction)
            .await?;
        let mut runs = Vec::with_capacity(rows.len());
        for (id, json) in rows {
            let mut run = Run { id: RunId(id), ..serde_json::from_str(&json)? };
            if run.verdict.is_none() {
                let events =
                    sqlx::query_scalar("SELECT event FROM run_tests WHERE run = $1").bind(id);
                crate::parse_all(events.fetch_all(&mut *transaction).await?)?
                    .iter()
                    .for_each(|event| run.apply(event));
            }
            runs.push(run);
        }
        transaction.commit().await?;
        Ok(runs)
    }

    pub async fn request_stop(&self, id: RunId) -> Result<(), Error> {
        let update = sqlx::query("UPDATE runs SET stop_requested = 1 WHERE id = $1").bind(id.0);
        match update.execute(&self.pool).await?.rows_affected() {
            0 => Err(Error::NoSuchRun(id)),
            _ => Ok(()),
        }
    }

    pub async fn is_stop_requested(&self, id: RunId) -> Result<bool, Error> {
        let select = sqlx::query_scalar("SELECT stop_requested FROM runs WHERE id = $1").bind(id.0);
        Ok(select.fetch_one(&self.pool).await.map(|flag: i64| flag != 0)?)
    }

    pub async fn unfinished(&self) -> Result<Vec<Unfinished>, Error> {
        let rows: Vec<(i64, String)> =
            sqlx::query_as("SELECT id, owner FROM runs WHERE verdict IS NULL")
                .fetch_all(&self.pool)
                .await?;
        Ok(rows.into_iter().map(|(id, owner)| Unfinished { id: RunId(id), owner }).collect())
    }

    /// Of the tests that have started and not ended, by position.
    pub async fn trials(&self, id: RunId) -> Result<HashMap<usize, Trial>, Error> {
        let select = "SELECT position, trial FROM run_tests WHERE run = $1 AND trial IS NOT NULL";
        let rows: Vec<(i64, String)> =
            sqlx::query_as(select).bind(id.0).fetch_all(&self.pool).await?;
        let mut trials = self.trials_of_tokens(id).await?;
        for (position, trial) in rows {
            trials.insert(position as usize, serde_json::from_str(&trial)?);
        }
        Ok(trials)
    }

    /// Before migration 6, only a trial's token was stored.
    async fn trials_of_tokens(&self, id: RunId) -> Result<HashMap<usize, Trial>, Error> {
        let select = "SELECT position, token FROM run_tests WHERE run = $1 AND token IS NOT NULL";
        let rows: Vec<(i64, String)> =
            sqlx::query_as(select).bind(id.0).fetch_all(&self.pool).await?;
        if rows.is_empty() {
            return Ok(HashMap::new());
        }
        let (submission, plan) = self.inputs(id).await?;
        let trials = rows.into_iter().filter_map(|(position, token)| {
            let test = plan.tests.get(position as usize)?;
            let files = |role: &_| submission.files_of(&test.name, role);
            Some((position as usize, Trial::new(token.into(), test.clone(), files)))
        });
        Ok(trials.collect())
    }
}
