//! Tells the coordinator which gates this agent can drive.

use std::{sync::Arc, time::Duration};

use insitu_proto::v1::{Gate, Gates, from_agent::Message};
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

use crate::Agent;

/// A gate that is killed changes nothing in the folder, so they are also asked now and then.
const RECHECK: Duration = Duration::from_secs(2);

pub(crate) async fn list(agent: &Agent) -> Gates {
    let gates = agent.isolator.gates().await.into_iter().map(|gate| Gate {
        id: gate.id,
        component: gate.component,
        port: gate.listen.port().into(),
        dirty: gate.dirty,
        system: gate.system,
        marks_json: serde_json::to_vec(&gate.marks).unwrap_or_default(),
    });
    Gates { gates: gates.collect() }
}

/// Never returns.
pub(crate) async fn report_changes(agent: &Agent) {
    let changed = Arc::new(Notify::new());
    let _watcher = watch(agent, changed.clone()).inspect_err(|error| {
        tracing::warn!("new gates will be noticed only every {RECHECK:?}: {error}")
    });
    let mut connection = agent.connection.subscribe();
    let mut reported = None;
    loop {
        tokio::select! {
            () = changed.notified() => {}
            () = tokio::time::sleep(RECHECK) => {}
            // A gate may have started between the Hello and the Welcome.
            _ = connection.changed() => reported = None,
        }
        let gates = list(agent).await;
        if reported.as_ref() != Some(&gates) {
            agent.send(Message::Gates(gates.clone()));
            reported = Some(gates);
        }
    }
}

fn watch(
    agent: &Agent,
    changed: Arc<Notify>,
) -> Result<impl Watcher + use<>, Box<dyn std::error::Error + Send + Sync>> {
    let changes_only = notify::Config::default().with_event_kinds(EventKindMask::CORE);
    let mut watcher = RecommendedWatcher::new(move |_| changed.notify_one(), changes_only)?;
    watcher.watch(&agent.home.folder("gates")?, RecursiveMode::NonRecursive)?;
    Ok(watcher)
}
