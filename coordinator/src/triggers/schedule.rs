//! Retests everything at the interval that a system asks for.

use std::{sync::Arc, time::Duration};

use insitu_model::{Change, Source};

use super::{Request, log_failure, queue::Queue};
use crate::{Coordinator, run::now_ms};

/// Turns that fell while the coordinator was down are made up for by one run.
pub(super) async fn keep(coordinator: Arc<Coordinator>, queue: Arc<Queue>) {
    let mut applied = queue.applied.subscribe();
    let system = applied.borrow().system.name.clone();
    let mut last = None;
    loop {
        let schedule = applied.borrow_and_update().system.schedule;
        let Some(every) = schedule else {
            if applied.changed().await.is_err() {
                return;
            }
            continue;
        };
        let since = match last {
            Some(since) => since,
            None => *last.insert(last_turn(&coordinator, &system).await.unwrap_or_else(now_ms)),
        };
        let elapsed = Duration::from_millis(now_ms().saturating_sub(since));
        tokio::select! {
            _ = applied.changed() => continue,
            () = tokio::time::sleep(every.saturating_sub(elapsed)) => last = Some(now_ms()),
        }
        if !queue.has_from(Source::Schedule) {
            let mut request = Request::new(&system, Source::Schedule, None);
            request.selection.everything = true;
            request
                .record
                .changes
                .push(Change::new("everything", format!("it is due every {every}")));
            log_failure(coordinator.enqueue(request));
        }
    }
}

/// Before the first turn, time counts from the last apply.
async fn last_turn(coordinator: &Coordinator, system: &str) -> Option<u64> {
    for source in [Source::Schedule, Source::Apply] {
        if let Some(request) = coordinator.store.last_trigger_from(system, source).await.ok()? {
            return Some(request.record.at);
        }
    }
    None
}
