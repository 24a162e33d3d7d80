//! What a serving coordinator does from the moment that it leads.

use std::{sync::Arc, time::Duration};

use insitu_state::Home;
use insitu_store::{Retention, Store};
use tokio::time::{Instant, sleep};

use crate::{Error, Policy, api::Api, registry::Registry, scheduler, triggers};

const PRUNE_EVERY: Duration = Duration::from_secs(5);
const SWEEP_EVERY: Duration = Duration::from_secs(24 * 60 * 60);

const SCHEDULER: scheduler::Settings = scheduler::Settings {
    store_patience: Duration::MAX,
    takes_reviews: true,
    sees_all_writers: true,
};
const TRIGGERS: triggers::Settings = triggers::Settings {
    store_patience: Duration::MAX,
    keeps_watch: true,
    // About four minutes.
    webhook_attempts: 10,
};

pub(super) fn wire(home: &Home, store: Store, policy: Policy) -> Result<Arc<Api>, Error> {
    Api::wire(home, store, Registry::fleet(), policy, SCHEDULER, TRIGGERS)
}

/// Takes up the runs and triggers where the last leader of this store left them.
pub(super) async fn take_over(api: &Arc<Api>, retention: Retention) -> Result<(), Error> {
    let Api { store, registry, .. } = &**api;
    api.access.keep_current().await?;
    for node in store.drained().await? {
        registry.set_drained(&node, true);
    }
    store.drop_partial_files().await?;
    tokio::spawn(registry.clone().count_silence());
    tokio::spawn(registry.clone().keep_history(store.clone()));
    tokio::spawn(api.history.clone().keep_indexed());
    api.scheduler.recover().await?;
    api.triggers.resume().await?;
    tokio::spawn(keep_within_bounds(api.clone(), retention));
    tokio::spawn(super::footprints::keep_measuring(api.clone()));
    tokio::spawn(super::node_alerts::watch_nodes(api.clone(), store.clone()));
    tokio::spawn(super::alerts::watch_gates(api.clone()));
    tokio::spawn(super::calls::keep_watching(api.clone()));
    Ok(())
}

async fn keep_within_bounds(api: Arc<Api>, retention: Retention) {
    let mut next_sweep = Instant::now();
    loop {
        let mut kept = api.history.prune(retention).await;
        if kept.is_ok() && next_sweep <= Instant::now() {
            next_sweep += SWEEP_EVERY;
            kept = api.files.sweep().await;
        }
        if let Err(error) = kept {
            tracing::warn!("cannot remove old history: {error}");
        }
        sleep(PRUNE_EVERY).await;
    }
}
