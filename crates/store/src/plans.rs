//! What runs were made from.

use insitu_model::{NodeStatus, Plan, Run, RunId, Selection};
use insitu_proto::v1;
use prost::Message;
use sqlx::AnyConnection;

use crate::Error;
use crate::Store;

/// Older runs keep their results, but not their plans.
const RUNS_WITH_PLANS: i64 = 1000;

pub struct Inputs<'a> {
    pub submission: &'a v1::Submission,
    pub plan: &'a Plan,
    /// All that the planner saw.
    pub nodes: &'a [NodeStatus],
}

/// [`Inputs`], read back.
pub struct Planned {
    /// The hash of the submission.
    pub definition: String,
    pub selection: Selection,
    pub plan: Plan,
    pub nodes: Vec<NodeStatus>,
}

/// A submission's hash and content, less the selection, which differs from run to run.
pub fn definition_of(submission: &v1::Submission) -> (String, Vec<u8>) {
    let content =
        v1::Submission { selection_json: Vec::new(), ..submission.clone() }.canonical_bytes();
    (insitu_state::content_hash(&content), content)
}

pub(crate) async fn keep(
    store: &mut AnyConnection,
    run: i64,
    Inputs { submission, plan, nodes }: Inputs<'_>,
) -> Result<(), Error> {
    let (hash, content) = definition_of(submission);
    sqlx::query(
        "INSERT INTO run_plans (run, submission, selection, plan, nodes) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT (run) DO UPDATE SET selection = excluded.selection, plan = excluded.plan, nodes = excluded.nodes",
    )
    .bind(run)
    .bind(&hash)
    .bind(String::from_utf8_lossy(&submission.selection_json).into_owned())
    .bind(serde_json::to_string(plan)?)
    .bind(serde_json::to_string(&plan.nodes_used(nodes))?)
    .execute(&mut *store)
    .await?;
    sqlx::query("DELETE FROM run_plans WHERE run <= $1 AND run NOT IN (SELECT id FROM runs WHERE verdict IS NULL)")
        .bind(run - RUNS_WITH_PLANS)
        .execute(&mut *store)
        .await?;
    let latest = sqlx::query(
        "INSERT INTO systems (name, submission) VALUES ($1, $2)
         ON CONFLICT (name) DO UPDATE SET submission = excluded.submission WHERE systems.submission <> excluded.submission",
    );
    if latest.bind(&plan.system).bind(&hash).execute(&mut *store).await?.rows_affected() > 0 {
        sqlx::query(
            "INSERT INTO submissions (hash, submission) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        )
        .bind(&hash)
        .bind(content)
        .execute(&mut *store)
        .await?;
        sqlx::query(
            "DELETE FROM submissions WHERE hash NOT IN (SELECT submission FROM run_plans)
             AND hash NOT IN (SELECT submission FROM systems)",
        )
        .execute(store)
        .await?;
    }
    Ok(())
}

impl Store {
    pub async fn planned(&self, id: RunId) -> Result<Planned, Error> {
        let select = "SELECT submission, selection, plan, nodes FROM run_plans WHERE run = $1";
        let row: Option<(String, String, String, String)> =
            sqlx::query_as(select).bind(id.0).fetch_optional(&self.readers).await?;
        let (definition, selection, plan, nodes) =
            row.ok_or(Error::NoSuchPlan { run: id, kept: RUNS_WITH_PLANS })?;
        Ok(Planned {
            definition,
            selection: serde_json::from_str(&selection)?,
            plan: serde_json::from_str(&plan)?,
            nodes: serde_json::from_str(&nodes)?,
        })
    }

    pub async fn has_plan(&self, id: RunId) -> Result<bool, Error> {
        let select = sqlx::query("SELECT run FROM run_plans WHERE run = $1").bind(id.0);
        Ok(select.fetch_optional(&self.readers).await?.is_some())
    }

    /// A submission that selects nothing yet.
    pub async fn definition(&self, hash: &str) -> Result<v1::Submission, Error> {
        let select = sqlx::query_scalar("SELECT submission FROM submissions WHERE hash = $1");
        let content: Vec<u8> = select.bind(hash).fetch_one(&self.readers).await?;
        Ok(v1::Submission::decode(&content[..])?)
    }

    pub async fn inputs(&self, id: RunId) -> Result<(v1::Submission, Plan), Error> {
        let Planned { definition, selection, plan, .. } = self.planned(id).await?;
        let selection_json = serde_json::to_vec(&selection)?;
        Ok((v1::Submission { selection_json, ..self.definition(&definition).await? }, plan))
    }

    /// Each system that has run, with the hash of its latest definition.
    pub async fn systems(&self) -> Result<Vec<(String, String)>, Error> {
        Ok(sqlx::query_as("SELECT name, submission FROM systems").fetch_all(&self.readers).await?)
    }

    /// Replaces a run that has started no test, and its plan if that is new.
    pub async fn revise(&self, run: &Run, inputs: Option<Inputs<'_>>) -> Result<(), Error> {
        let (id, mut transaction) = (run.id.0, self.pool.begin().await?);
        sqlx::query("UPDATE runs SET run = $1 WHERE id = $2 AND verdict IS NULL")
            .bind(serde_json::to_string(run)?)
            .bind(id)
            .execute(&mut *transaction)
            .await?;
        if let Some(inputs) = inputs {
            keep(&mut transaction, id, inputs).await?;
        }
        Ok(transaction.commit().await?)
    }
}
