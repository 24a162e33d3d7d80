//! The writes of running runs. Those that arrive together share one commit, and so one disk flush.

use std::sync::Arc;

use insitu_model::{Learned, Mark, Run, RunEvent, RunId};
use insitu_trial::Trial;
use sqlx::{AnyConnection, AnyPool};
use tokio::sync::{mpsc, oneshot};

use crate::Error;
use crate::Lease;

const LARGEST_BATCH: usize = 512;

#[derive(Clone)]
pub enum Entry {
    /// The latest event of one test. `trial` is there while it runs.
    Test {
        run: RunId,
        position: usize,
        trial: Option<Arc<Trial>>,
        event: RunEvent,
    },
    Mark {
        system: String,
        mark: Mark,
    },
    Learned {
        system: String,
        test: String,
        learned: Learned,
    },
    Baseline {
        system: String,
        component: String,
        baseline: Box<insitu_observe::Baseline>,
    },
    Audit(insitu_proto::access::AuditEntry),
    Ended(Box<Run>),
    Trigger(crate::TriggerWrite),
}

type Queued = (Entry, oneshot::Sender<Result<(), Error>>);

/// The queue is bounded by the tests that run: each waits for its last entry.
pub(crate) struct Journal(mpsc::UnboundedSender<Queued>);

impl Journal {
    pub fn start(pool: AnyPool, lease: Arc<Lease>, owner: String) -> Self {
        let (sender, mut queue) = mpsc::unbounded_channel::<Queued>();
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, LARGEST_BATCH).await > 0 {
                let has_failed = commit(&pool, &owner, &batch).await.is_err();
                for queued in batch.drain(..) {
                    // One entry that the store refuses must not take the others with it.
                    let mut committed = Ok(());
                    if has_failed {
                        lease.confirm(&pool).await;
                        committed = commit(&pool, &owner, std::slice::from_ref(&queued)).await;
                    }
                    if committed.is_err() {
                        lease.confirm(&pool).await;
                    }
                    let _ = queued.1.send(committed);
                }
            }
        });
        Self(sender)
    }

    pub fn record(&self, entry: Entry) -> impl Future<Output = Result<(), Error>> + use<> {
        let (done, committed) = oneshot::channel();
        let _ = self.0.send((entry, done));
        async { committed.await.map_err(|_| Error::Closed)? }
    }
}

async fn commit(pool: &AnyPool, owner: &str, batch: &[Queued]) -> Result<(), Error> {
    let mut transaction = pool.begin().await?;
    for (entry, _) in batch {
        write(&mut transaction, owner, entry).await?;
    }
    Ok(transaction.commit().await?)
}

async fn write(store: &mut AnyConnection, owner: &str, entry: &Entry) -> Result<(), Error> {
    let query = match entry {
        Entry::Test { run, position, trial, event } => sqlx::query(
            "INSERT INTO run_tests (run, position, trial, event) VALUES ($1, $2, $3, $4)
             ON CONFLICT (run, position) DO UPDATE SET token = NULL, trial = excluded.trial, event = excluded.event",
        )
        .bind(run.0)
        .bind(*position as i64)
        .bind(trial.as_ref().map(serde_json::to_string).transpose()?)
        .bind(serde_json::to_string(event)?),
        Entry::Audit(entry) => sqlx::query("INSERT INTO audit (recorded_at, entry) VALUES ($1, $2)")
            .bind(crate::access::audit_time(Default::default()))
            .bind(serde_json::to_string(entry)?),
        Entry::Mark { system, mark } => sqlx::query(
            "INSERT INTO marks (system, component, hop_end, mark) VALUES ($1, $2, $3, $4)
             ON CONFLICT (system, component, hop_end) DO UPDATE SET mark = excluded.mark",
        )
        .bind(system)
        .bind(&mark.component)
        .bind(mark.hop_end().unwrap_or_default())
        .bind(serde_json::to_string(mark)?),
        Entry::Learned { system, test, learned } => sqlx::query(
            "INSERT INTO learned (system, test, learned) VALUES ($1, $2, $3)
             ON CONFLICT (system, test) DO UPDATE SET learned = excluded.learned",
        )
        .bind(system)
        .bind(test)
        .bind(serde_json::to_string(learned)?),
        // Runs may overlap, and the later one is about the later version.
        Entry::Baseline { system, component, baseline } => sqlx::query(
            "INSERT INTO baselines (system, component, run, baseline) VALUES ($1, $2, $3, $4)
             ON CONFLICT (system, component) DO UPDATE SET run = excluded.run, baseline = excluded.baseline
             WHERE baselines.run <= excluded.run",
        )
        .bind(system)
        .bind(component)
        .bind(baseline.run().0)
        .bind(serde_json::to_string(baseline)?),
        Entry::Trigger(write) => return crate::triggers::write(store, owner, write).await,
        Entry::Ended(run) => {
            let id = run.id.0;
            sqlx::query("DELETE FROM run_tests WHERE run = $1").bind(id).execute(&mut *store).await?;
            sqlx::query("UPDATE runs SET verdict = $1, run = $2, owner = NULL WHERE id = $3 AND verdict IS NULL")
                .bind(run.verdict.unwrap_or_default().name())
                .bind(serde_json::to_string(run)?)
                .bind(id)
        }
    };
    query.execute(store).await?;
    Ok(())
}
