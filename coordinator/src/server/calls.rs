//! Keeps agents watching the applied systems for calls that their files leave out.

use std::{collections::HashMap, sync::Arc, time::Duration};

use insitu_model::{CallPurpose, CallQuery, System};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Error,
    api::Api,
    calls::{self, CallWatch, Fleet, Wanted},
    webhook,
};

/// How soon a new file or a new agent is noticed.
const RECHECK: Duration = Duration::from_secs(2);

pub(super) async fn keep_watching(api: Arc<Api>) {
    // By the hash of a system's file, and by node.
    let mut watches = HashMap::<(String, String), AbortOnDropHandle<()>>::new();
    loop {
        let (applied, mut before) =
            (api.triggers.inbox().applied_systems(), std::mem::take(&mut watches));
        let fleet = (!applied.is_empty()).then(|| Fleet::of(&api.registry));
        for (applied, fleet) in applied.iter().filter_map(|it| Some((it, fleet.as_ref()?))) {
            let wanted = Wanted::all(&applied.system, CallPurpose::Background).undeclared_only();
            for node in wanted.nodes(fleet, usize::MAX) {
                let start = || {
                    let watch = watch(
                        api.clone(),
                        applied.system.clone(),
                        node.clone(),
                        wanted.query(fleet, &node),
                    );
                    AbortOnDropHandle::new(tokio::spawn(async {
                        if let Err(error) = watch.await {
                            tracing::debug!("a watch for calls has ended: {error}");
                        }
                    }))
                };
                let key = (applied.hash.clone(), node.clone());
                let task =
                    before.remove(&key).filter(|task| !task.is_finished()).unwrap_or_else(start);
                watches.insert(key, task);
            }
        }
        drop(before);
        tokio::time::sleep(RECHECK).await;
    }
}

async fn watch(
    api: Arc<Api>,
    system: Arc<System>,
    node: String,
    query: CallQuery,
) -> Result<(), Error> {
    let watch = CallWatch::start(&api.registry, vec![(node, query)]).await?;
    loop {
        for mark in calls::mark(&api.store, &system, &watch.next_undeclared().await?).await? {
            webhook::alert(&system, None, &mark.to_string());
        }
    }
}
