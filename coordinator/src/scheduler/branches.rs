//! Has the agents erase what a run copied from live stores.

use std::{collections::HashSet, time::Duration};

use futures_util::future::join_all;
use insitu_model::RunId;
use insitu_trial::Share;
use parking_lot::Mutex;

use crate::registry::Registry;

/// An agent that has lost the coordinator erases the data by itself.
const ERASE_LIMIT: Duration = Duration::from_secs(10);

/// The nodes that have made a branch for a run.
#[derive(Default)]
pub(super) struct BranchNodes(Mutex<HashSet<String>>);

impl BranchNodes {
    pub fn note(&self, node: &str, run: RunId, share: &mut Share) {
        if share.copies.values().any(|copy| copy.duplicate.is_branch()) {
            share.branches_of = Some(run);
            self.0.lock().insert(node.into());
        }
    }

    pub async fn erase(&self, registry: &Registry, run: RunId) {
        let nodes = std::mem::take(&mut *self.0.lock());
        let erased = join_all(nodes.iter().map(|node| registry.end_run(node, run)));
        let _ = tokio::time::timeout(ERASE_LIMIT, erased).await;
    }
}
