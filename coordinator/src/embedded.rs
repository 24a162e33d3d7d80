//! A coordinator inside one command. Its one agent stands for every node.

use std::{fs::File, sync::Arc, time::Duration};

use insitu_model::RunId;
use insitu_proto::Link;
use insitu_state::Home;
use insitu_store::{Retention, Store};

use crate::{
    Error, Policy,
    api::{self, Api},
    registry::Registry,
    scheduler, triggers,
};

/// Old history is removed only after every so many runs, so that most commands spend no time on it.
const RUNS_BETWEEN_UPKEEP: i64 = 100;

/// No later process takes up its runs, and somebody waits at a terminal.
const SCHEDULER: scheduler::Settings = scheduler::Settings {
    store_patience: Duration::ZERO,
    takes_reviews: false,
    sees_all_writers: false,
};
const TRIGGERS: triggers::Settings =
    triggers::Settings { store_patience: Duration::ZERO, keeps_watch: false, webhook_attempts: 3 };

pub struct Embedded {
    pub(crate) api: Arc<Api>,
    home: Home,
    /// By this lock other processes see that the runs of this one go on.
    _lock: File,
}

impl Embedded {
    /// Ends the runs that dead processes left unfinished in this home.
    pub async fn open(home: Home) -> Result<Self, Error> {
        insitu_store::check_is_local(&home)?;
        let owner = format!("embedded-{}", insitu_state::random_token()?);
        let _lock = home.claim(&owner).await?;
        let store = Store::prepare(&home, None, &owner).await?;
        let api =
            Api::wire(&home, store, Registry::local(), Policy::default(), SCHEDULER, TRIGGERS)?;
        api.scheduler.end_orphaned_runs().await?;
        Ok(Self { api, home, _lock })
    }

    /// A way in for clients and agents in this process. It needs no credentials.
    pub fn link(&self) -> Link {
        Link::over(api::in_process(&self.api))
    }

    /// Waits until every verdict has been delivered, and now and then removes old history.
    pub async fn finish(&self, run: Option<RunId>) -> Result<(), Error> {
        self.api.triggers.finish().await?;
        if run.is_some_and(|run| run.0 % RUNS_BETWEEN_UPKEEP == 0)
            && let Err(error) = self.remove_old_history().await
        {
            tracing::warn!("cannot remove old history: {error}");
        }
        Ok(())
    }

    async fn remove_old_history(&self) -> Result<(), Error> {
        if !self.api.store.has_been_served().await? {
            self.api.history.prune(Retention::default()).await?;
        }
        self.api.files.sweep().await
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.home.remove_lock_file(&self.api.store.owner);
    }
}
