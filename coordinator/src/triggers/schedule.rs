//! Retests everything at the interval that a system asks for.

use std::{sync::Arc, time::Duration};

use insitu_model::{Change, Source};
use insitu_state::now_ms;
use insitu_store::QueuedTrigger;

use super::{
    inbox::{Inbox, log_failure},
    queue::Queue,
};

/// Turns that fell while the coordinator was down are made up for by one run.
pub(super) async fn keep(inbox: Arc<Inbox>, queue: Arc<Queue>) {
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
            None => *last.insert(last_turn(&inbox, &system).await.unwrap_or_else(now_ms)),
        };
        let elapsed = Duration::from_millis(now_ms().saturating_sub(since));
        tokio::select! {
            _ = applied.changed() => continue,
            () = tokio::time::sleep(every.saturating_sub(elapsed)) => last = Some(now_ms()),
        }
        if !queue.has_from(Source::Schedule) {
            let mut trigger = QueuedTrigger::new(&system, Source::Schedule, None);
            trigger.selection.everything = true;
            trigger
                .record
                .changes
                .push(Change::new("everything", format!("it is due every {every}")));
            log_failure(inbox.enqueue(trigger));
        }
    }
}

/// Before the first turn, time counts from the last apply.
async fn last_turn(inbox: &Inbox, system: &str) -> Option<u64> {
    for source in [Source::Schedule, Source::Apply] {
        if let Some(trigger) = inbox.store.last_trigger_from(system, source).await.ok()? {
            return Some(trigger.record.at);
        }
    }
    None
}
