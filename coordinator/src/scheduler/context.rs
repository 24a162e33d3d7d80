//! What all runs share, and what all the tests of one run share.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{TryFutureExt, future::try_join_all};
use insitu_model::{Learned, RunId};
use insitu_state::Home;
use insitu_store::{Entry, Store};
use parking_lot::Mutex;

use super::{
    branches::BranchNodes, live::LiveRun, planner::Planner, proof::Proofs, submission::Submission,
    undeclared::Awaited,
};
use crate::{Error, error::despite_outage, registry::Registry};

/// The system may have changed since, so a run that has stood still for longer starts no more tests.
pub(super) const RESUMABLE_FOR: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// For how long a run waits for a store that refuses to write.
    pub store_patience: Duration,
    /// Somebody can approve a plan while it waits.
    pub takes_reviews: bool,
    /// False where other processes may be testing the same system, unseen by this one's locks.
    pub sees_all_writers: bool,
}

pub(super) struct Services {
    pub home: Home,
    pub store: Arc<Store>,
    pub registry: Arc<Registry>,
    pub planner: Planner,
    pub settings: Settings,
    /// The runs that this process drives.
    pub live: Mutex<HashMap<RunId, Arc<LiveRun>>>,
}

pub(super) struct RunContext {
    pub services: Arc<Services>,
    pub submission: Submission,
    pub live: Arc<LiveRun>,
    pub learned: HashMap<String, Learned>,
    pub proofs: Proofs,
    pub awaited: Awaited,
    pub branch_nodes: BranchNodes,
}

impl RunContext {
    pub fn new(
        services: Arc<Services>,
        submission: Submission,
        live: Arc<LiveRun>,
        learned: HashMap<String, Learned>,
    ) -> Self {
        let (proofs, awaited, branch_nodes) = Default::default();
        Self { services, submission, live, learned, proofs, awaited, branch_nodes }
    }

    pub fn misfit(&self, test: &str) -> Error {
        Error::Conflict(format!(
            "the plan of {test} does not fit the system {}",
            self.submission.system.name
        ))
    }

    /// While the store refuses, as on a full disk, the run stands still. Nobody is told a result
    /// that is not stored, and no agent forgets one, so a restart changes nothing.
    pub async fn record(&self, entries: Vec<Entry>) -> Result<(), Error> {
        let Self { services, live, .. } = self;
        let stall = |error: &Error, waited| {
            if live.stalled.send_replace(Some(error.to_string())).is_none() {
                tracing::error!(run = %live.id, "the run waits for the database: {error}");
            }
            if waited > RESUMABLE_FOR {
                live.stop.cancel();
            }
        };
        let record =
            || try_join_all(entries.iter().map(|it| services.store.record(it.clone()))).err_into();
        let recorded = despite_outage(services.settings.store_patience, stall, record).await;
        live.stalled.send_if_modified(|cause| cause.take().is_some());
        recorded.map(drop)
    }
}
