//! Raises an alert when a gate begins to refuse test traffic that came late.

use std::{collections::HashSet, sync::Arc, time::Duration};

use insitu_model::MarkKind;
use tokio::time::timeout;

use crate::{api::Api, webhook};

/// An agent that connects brings its gates' marks without a report of its own.
const RECHECK: Duration = Duration::from_secs(2);

pub(super) async fn watch_gates(api: Arc<Api>) {
    let (mut changes, mut told) = (api.registry.gate_changes(), HashSet::new());
    loop {
        let marks = api.registry.gate_marks(None).into_iter().map(|it| (it.id, it.mark));
        let standing: HashSet<_> = marks
            .filter(|(_, mark)| !matches!(mark.kind, MarkKind::Dirty { .. }) && !mark.is_settled())
            .collect();
        if !standing.is_subset(&told) {
            for system in api.catalog.all().await.unwrap_or_default() {
                let marks =
                    api.registry.gate_marks(Some(&system)).into_iter().map(|it| (it.id, it.mark));
                for (_, mark) in marks.filter(|it| standing.contains(it) && !told.contains(it)) {
                    webhook::alert(&system, None, &mark.to_string());
                }
            }
        }
        told = standing;
        timeout(RECHECK, changes.changed()).await.ok();
    }
}
