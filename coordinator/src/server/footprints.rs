//! Keeps agents measuring the components of the applied systems.

use std::{collections::HashMap, sync::Arc, time::Duration};

use insitu_model::{CallPurpose, CallQuery, Span, System};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Error,
    api::Api,
    calls::{Fleet, Wanted},
    registry::Registry,
};

/// How soon a new file or a new agent is noticed.
const RECHECK: Duration = Duration::from_secs(2);
/// A node that keeps finding none of a system's components is asked less often, down to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) async fn keep_measuring(api: Arc<Api>) {
    // By system and node.
    let mut meters =
        HashMap::<(String, String), (Arc<System>, AbortOnDropHandle<Result<(), Error>>)>::new();
    loop {
        let (systems, mut before) =
            (api.triggers.inbox().applied_systems(), std::mem::take(&mut meters));
        let fleet = (!systems.is_empty()).then(|| Fleet::of(&api.registry));
        for (system, fleet) in systems.iter().filter_map(|it| Some((&it.system, fleet.as_ref()?))) {
            let wanted = Wanted::all(system, CallPurpose::Background);
            let nodes = wanted.nodes(fleet, usize::MAX);
            let answers_for = fleet.answers_for(&nodes);
            for node in &nodes {
                let key = (system.name.clone(), node.clone());
                let running = before.remove(&key);
                let running =
                    running.filter(|(old, task)| Arc::ptr_eq(old, system) && !task.is_finished());
                let start = || {
                    let mut query = wanted.query(fleet, node);
                    query.components.retain(|it| {
                        it.can_be_found() && answers_for(node, &system.components[&it.name])
                    });
                    let task = measure(api.registry.clone(), system.clone(), node.clone(), query);
                    (system.clone(), AbortOnDropHandle::new(tokio::spawn(task)))
                };
                meters.insert(key, running.unwrap_or_else(start));
            }
        }
        drop(before);
        sleep(RECHECK).await;
    }
}

/// Ends when the agent is lost or has restarted.
async fn measure(
    registry: Arc<Registry>,
    system: Arc<System>,
    node: String,
    query: CallQuery,
) -> Result<(), Error> {
    let (token, step) =
        (insitu_state::random_token()?, Duration::from_millis(Span::Minutes.step_ms()));
    registry.measure(&node, &token, Some(&query)).await?;
    drop(query);
    let mut pause = step;
    loop {
        sleep(pause).await;
        let mut footprints = registry.measure(&node, &token, None).await?;
        footprints.retain(|name, _| system.components.contains_key(name));
        pause = if footprints.is_empty() { (pause + step / 4).min(LONGEST_PAUSE) } else { step };
        registry.note_footprints(&node, &system.name, footprints);
    }
}
