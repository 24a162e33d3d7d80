//! Follows the components that run in Kubernetes.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use insitu_kubernetes::{Condition, Memory, View};
use insitu_model::{Change, Instance, Source};
use insitu_store::{Digests, QueuedTrigger};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{
    ANYWHERE, Present, Watches,
    spec::{Spec, Watcher},
};
use crate::triggers::{inbox::log_failure, obstacle::Kind};

/// The place under which a workload's instances are remembered.
const INSTANCES: &str = "instances";
/// The place, and the one part, of what tells when its pods get a change.
const MEMORY: &str = "memory";

pub(super) struct Following {
    /// The keys and watchers, as text.
    what: String,
    _task: AbortOnDropHandle<()>,
}

impl Watches {
    pub(super) fn follow_cluster(
        &mut self,
        shared: &Arc<Mutex<Self>>,
        system: &str,
        specs: &BTreeMap<String, Spec>,
    ) {
        let (mut keys, mut targets, mut what) = (Vec::new(), Vec::new(), String::new());
        for (key, spec) in specs {
            if let Watcher::Cluster(target, _) = &spec.watcher {
                what += &format!("{key}{:?}", spec.watcher);
                keys.push(key.clone());
                targets.push((target.clone(), self.memory(key)));
            }
        }
        if targets.is_empty() {
            self.clusters.remove(system);
        } else if self.clusters.get(system).is_none_or(|following| following.what != what) {
            let shared = shared.clone();
            let task = tokio::spawn(insitu_kubernetes::follow(targets, move |position, view| {
                if let Some(key) = keys.get(position) {
                    shared.lock().see_workload(key, view);
                }
            }));
            self.clusters
                .insert(system.into(), Following { what, _task: AbortOnDropHandle::new(task) });
        }
    }

    fn memory(&self, key: &str) -> Memory {
        let stored = self.last_seen(key, MEMORY).and_then(|parts| parts.get(MEMORY));
        stored.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    fn see_workload(&mut self, key: &str, view: Result<View, impl Display>) {
        let Some(spec) = self.specs.get(key) else { return };
        let View { parts, events, obstacles, endpoints, memory } = match view {
            Ok(view) => view,
            Err(cause) => {
                tracing::warn!(system = spec.system, component = spec.component, "{cause}");
                let obstacles = vec![spec.obstacle("", cause.to_string(), Kind::Pending)];
                let present = Present { obstacles, ..Present::default() };
                self.present.entry(key.into()).or_default().insert(ANYWHERE.into(), present);
                return;
            }
        };
        if parts.is_empty() {
            let why = obstacles.first().map_or("", |obstacle| &obstacle.why);
            tracing::warn!(system = spec.system, component = spec.component, "{why}");
        }
        let mut instances = Vec::new();
        // A certificate names the Service and not its pods, so TLS stays with the declared address.
        if let Watcher::Cluster(_, Some(declared)) = &spec.watcher
            && !declared.is_tls()
        {
            instances.extend(endpoints.into_iter().filter_map(|endpoint| {
                let url = format!(
                    "{}://{}{}",
                    declared.scheme(),
                    endpoint.authority,
                    declared.base_path()
                );
                let node = endpoint.node.filter(|node| self.agents.contains_key(node));
                Some(Instance { node, address: url.parse().ok()? })
            }));
        }
        let mut trigger = QueuedTrigger::new(&spec.system, Source::Kubernetes, None);
        trigger.selection.changed.extend((!events.is_empty()).then(|| spec.component.clone()));
        trigger
            .record
            .changes
            .extend(events.into_iter().map(|it| Change::new(&spec.component, it)));
        if let Some(before) = self.last_seen(key, INSTANCES) {
            let addresses = instances.iter().map(|instance| &instance.address);
            for address in addresses.filter(|address| !before.contains_key(&address.to_string())) {
                let what = format!("a new instance at {address}");
                trigger.record.changes.push(Change::new(&spec.component, what));
                let new = trigger.selection.new_instances.entry(spec.component.clone());
                new.or_default().push(address.clone());
            }
        }
        let listed: Digests = instances
            .iter()
            .map(|instance| (instance.address.to_string(), String::new()))
            .collect();
        let is_crash = |condition| matches!(condition, Condition::Crashed | Condition::Restarted);
        let has_crashed = obstacles.iter().any(|obstacle| is_crash(obstacle.condition));
        let obstacles = obstacles.into_iter().map(|obstacle| {
            let kind = match obstacle.condition {
                Condition::Pending | Condition::Restarted => Kind::Pending,
                Condition::Syncing => Kind::Delay,
                Condition::Down | Condition::Crashed => Kind::Down,
            };
            spec.obstacle(&obstacle.pod.unwrap_or_default(), obstacle.why, kind)
        });
        let (sees_something, obstacles) = (!parts.is_empty(), obstacles.collect());
        let present = Present { sees_something, obstacles, has_crashed, instances, outage: None };
        self.observe((key, ANYWHERE), None, parts, present);
        if !trigger.record.changes.is_empty() {
            log_failure(self.inbox.enqueue(trigger));
        }
        self.remember(key, INSTANCES, listed);
        if let Ok(json) = serde_json::to_string(&memory) {
            self.remember(key, MEMORY, Digests::from([(MEMORY.into(), json)]));
        }
    }
}
