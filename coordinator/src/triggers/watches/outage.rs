//! Starts a run for a deployment that crashed before a watch could see what it changed.

use std::{sync::Arc, time::Duration};

use insitu_model::{Address, Change, Period, Source, System};
use insitu_store::QueuedTrigger;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::spec::Spec;
use crate::{
    registry::{ProbeError, Registry},
    triggers::{
        inbox::{Inbox, log_failure},
        queue::Lateness,
    },
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Reports the outage once, when it has lasted for `ready_within`. Dropping it cancels that.
pub(super) struct OutageTimer {
    _task: AbortOnDropHandle<()>,
}

impl OutageTimer {
    pub fn start(inbox: Arc<Inbox>, registry: Arc<Registry>, spec: &Spec) -> Self {
        let (system, name) = (spec.system.clone(), spec.component.clone());
        let (source, polled) = (spec.source, spec.polled.clone());
        let task = tokio::spawn(async move {
            let Some(queue) = inbox.queue(&system) else { return };
            let mut since = Instant::now();
            let limit = loop {
                let system = queue.applied.borrow().system.clone();
                let limit = system.ready_within();
                sleep((limit / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
                if !is_confirmed(&registry, &system, &name, polled.as_ref()).await {
                    since = Instant::now();
                } else if since.elapsed() >= limit && !queue.has_change_of(&name) {
                    break limit;
                }
            };
            match queue.late.lock().get(&name) {
                Some(Lateness::Down) => return,
                // Kubernetes shows every change, so pods that crash without one are no deployment.
                None if source == Source::Kubernetes => return,
                Some(Lateness::Untested) | None => {}
            }
            let mut trigger = QueuedTrigger::new(&system, Source::Outage, None);
            let what = format!("it has been down for {}", Period(limit));
            trigger.record.changes.push(Change::new(&name, what));
            trigger.selection.changed.push(name);
            log_failure(inbox.enqueue(trigger));
        });
        Self { _task: AbortOnDropHandle::new(task) }
    }
}

/// The agent that polls a version may only stand in for the instance's own, and have no route.
async fn is_confirmed(
    registry: &Registry,
    system: &System,
    name: &str,
    polled: Option<&Address>,
) -> bool {
    let Some(address) = polled else { return true };
    let Some(component) = system.components.get(name) else { return false };
    let node = component.instances().find(|(_, at)| *at == address).and_then(|(node, _)| node);
    matches!(registry.probe_version(component, node, address).await, Err(ProbeError::Down(_)))
}
