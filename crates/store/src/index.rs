//! The searchable index of runs. Its caller chooses what a run's summary and a system's scoreboard hold.

use std::collections::{BTreeMap, BTreeSet};

use insitu_model::{Run, RunFilter, RunId, Verdict};
use serde::{Serialize, de::DeserializeOwned};
use sqlx::{Any, QueryBuilder};

use crate::Error;
use crate::{
    Store,
    database::{execute_built, numbered, storable},
};

/// Few enough that a running test's writes do not wait long behind them.
const RUNS_AT_ONCE: i64 = 100;
const TERMS_AT_ONCE: usize = 2000;

fn terms(run: &Run) -> BTreeSet<String> {
    let unsteady =
        run.results().filter(|test| test.outcome.verdict > Verdict::Pass || test.outcome.flaky);
    let suspects = run.results().filter(|test| run.is_suspect(test)).flat_map(|test| &test.covers);
    let names = run.changed.iter().chain(unsteady.map(|test| &test.name));
    let nodes = run.tests.iter().filter(|_| !run.awaits_review()).flat_map(|test| &test.node);
    let names = names.chain(suspects).map(|name| format!("name:{name}"));
    names.chain(nodes.map(|node| format!("node:{node}"))).collect()
}

impl Store {
    /// Some of the runs that are new, or have ended, since they were last indexed. Oldest first.
    pub async fn unindexed(&self) -> Result<Vec<Run>, Error> {
        let ended = "SELECT id, run FROM runs WHERE verdict IS NOT NULL
                     AND id IN (SELECT run FROM run_summaries WHERE verdict IS NULL) ORDER BY id LIMIT $1";
        let new = "SELECT id, run FROM runs
                   WHERE id > (SELECT COALESCE(MAX(run), 0) FROM run_summaries) ORDER BY id LIMIT $1";
        let mut runs = Vec::new();
        for select in [ended, new] {
            let rows: Vec<(i64, String)> =
                sqlx::query_as(select).bind(RUNS_AT_ONCE).fetch_all(&self.readers).await?;
            for (id, json) in rows {
                runs.push(Run { id: RunId(id), ..serde_json::from_str(&json)? });
            }
        }
        Ok(runs)
    }

    pub async fn index<S: Serialize>(
        &self,
        runs: &[Run],
        summarize: fn(&Run) -> S,
        scoreboards: &BTreeMap<&str, impl Serialize>,
    ) -> Result<(), Error> {
        let (mut summaries, mut all_terms) = (Vec::new(), Vec::new());
        for run in runs {
            let id = run.id.0;
            summaries.push((id, run, serde_json::to_string(&summarize(run))?));
            all_terms.extend(terms(run).into_iter().map(|term| (term, id)));
        }
        let mut transaction = self.pool.begin().await?;
        let mut insert =
            QueryBuilder::<Any>::new("INSERT INTO run_summaries (run, system, verdict, summary) ");
        insert
            .push_values(summaries, |mut row, (id, run, summary)| {
                row.push_bind(id).push_bind(&run.system);
                row.push_bind(run.verdict.map(Verdict::name)).push_bind(summary);
            })
            .push(" ON CONFLICT (run) DO UPDATE SET verdict = excluded.verdict, summary = excluded.summary");
        execute_built(&mut transaction, &mut insert).await?;
        for terms in all_terms.chunks(TERMS_AT_ONCE) {
            let mut insert = QueryBuilder::<Any>::new("INSERT INTO run_terms (term, run) ");
            insert
                .push_values(terms, |mut row, (term, id)| _ = row.push_bind(term).push_bind(id))
                .push(" ON CONFLICT DO NOTHING");
            execute_built(&mut transaction, &mut insert).await?;
        }
        for (system, scoreboard) in scoreboards {
            sqlx::query(
                "INSERT INTO scoreboards (system, scoreboard) VALUES ($1, $2)
                 ON CONFLICT (system) DO UPDATE SET scoreboard = excluded.scoreboard",
            )
            .bind(*system)
            .bind(serde_json::to_string(scoreboard)?)
            .execute(&mut *transaction)
            .await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn scoreboard<T: DeserializeOwned + Default>(
        &self,
        system: &str,
    ) -> Result<T, Error> {
        let select = sqlx::query_scalar("SELECT scoreboard FROM scoreboards WHERE system = $1");
        Ok(crate::parse_all(select.bind(system).fetch_all(&self.readers).await?)?
            .pop()
            .unwrap_or_default())
    }

    pub async fn scoreboards<T: DeserializeOwned>(&self) -> Result<BTreeMap<String, T>, Error> {
        let select = sqlx::query_as("SELECT system, scoreboard FROM scoreboards");
        crate::parse_pairs(select.fetch_all(&self.readers).await?)
    }

    /// Newest first. The verdicts `running` and `review` both match every run that goes on.
    pub async fn summaries<S: DeserializeOwned>(
        &self,
        filter: &RunFilter,
        limit: u32,
    ) -> Result<Vec<S>, Error> {
        let terms = [("name", &filter.name), ("node", &filter.node)];
        let mut terms = (terms.into_iter().filter(|(_, name)| !name.is_empty()))
            .map(|(kind, name)| format!("{kind}:{}", storable(name.trim())));
        let mut select = QueryBuilder::<Any>::new("SELECT s.summary FROM run_summaries s ");
        let id = if let Some(term) = terms.next() {
            select.push("JOIN run_terms t ON t.run = s.run AND t.term = ").push_bind(term);
            "t.run"
        } else {
            "s.run"
        };
        let before = filter.before.and_then(|id| i64::try_from(id).ok()).unwrap_or(i64::MAX);
        select.push(format_args!(" WHERE {id} < ")).push_bind(before);
        for term in terms {
            select.push(" AND EXISTS (SELECT 1 FROM run_terms u WHERE u.run = t.run AND u.term = ");
            select.push_bind(term).push(")");
        }
        if !filter.system.is_empty() {
            select.push(" AND s.system = ").push_bind(storable(&filter.system));
        }
        match filter.verdict.as_str() {
            "" => &mut select,
            "running" | "review" => select.push(" AND s.verdict IS NULL"),
            verdict => select.push(" AND s.verdict = ").push_bind(verdict),
        };
        select.push(format_args!(" ORDER BY {id} DESC LIMIT ")).push_bind(i64::from(limit));
        let (sql, arguments) = numbered(&mut select)?;
        crate::parse_all(sqlx::query_scalar_with(sql, arguments).fetch_all(&self.readers).await?)
    }
}
