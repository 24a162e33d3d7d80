//! What must be remembered of a workload to tell when its pods get a change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Target, View,
    objects::{Kinds, Object, Usage, Workload, digest},
    pods::Pods,
    propagation::{Propagation, Reader, Setting},
};

/// The caller stores it, and hands it back after a restart. It holds only ids and digests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// The digest of the last template that a pod was to get.
    template: Option<String>,
    /// The lowest partition that this template has had.
    partition: u64,
    /// By name, such as `ConfigMap stock`.
    settings: BTreeMap<String, Propagation>,
}

impl Memory {
    /// A StatefulSet's new template reaches no pod until its partition is lowered, step by step.
    pub(crate) fn follow_template(&mut self, workload: &Workload, view: &mut View) {
        let Workload { template, partition, replicas, .. } = workload;
        let is_held = *partition > 0 && partition >= replicas;
        if self.template.is_none() {
            self.partition = if workload.is_all_updated { 0 } else { *partition };
            self.template = Some(template.clone());
        } else if !is_held && self.template.as_ref() != Some(template) {
            (self.template, self.partition) = (Some(template.clone()), *partition);
        } else if !is_held && *partition < self.partition {
            self.partition = *partition;
            view.events
                .push(format!("the pod template reaches the pods from number {partition} up"));
        }
        view.parts.extend(self.template.clone().map(|digest| ("the pod template".into(), digest)));
    }

    pub(crate) fn follow_settings(
        &mut self,
        (target, workload): (&Target, &Workload),
        kinds: &Kinds<'_>,
        pods: Option<&Pods<'_>>,
        now: i64,
        view: &mut View,
    ) {
        let mut before = std::mem::take(&mut self.settings);
        for ((kind, name), usage) in &workload.uses {
            let Some(all) = kinds.get(kind) else { continue };
            let data = match all.get(name) {
                Some(Object::Data(data)) => Some(data),
                _ => None,
            };
            let keys = data.into_iter().flat_map(|data| &data.keys);
            let taken = keys.filter(|(key, _)| usage.takes_all_keys || usage.keys.contains(*key));
            let taken = taken.map(|(key, digest)| (key.clone(), digest.clone())).collect();
            let sync_seconds = i64::try_from(target.sync_within.as_secs()).unwrap_or(i64::MAX);
            let setting = Setting {
                name: format!("{kind} {name}"),
                digest: data.map_or("absent", |data| &data.digest).into(),
                // It is stored. With the uid in it, it does not help to guess a weak password.
                start_digest: digest(&[&taken, &workload.uid.as_str().into()]),
                written_at: data.and_then(|data| data.written_at),
                sync_seconds: usage.is_synced.then_some(sync_seconds),
                readers: pods.map(|pods| readers(pods, usage)).unwrap_or_default(),
            };
            let name = &setting.name;
            let mut propagation = before.remove(name).unwrap_or_else(|| Propagation::new(&setting));
            if pods.is_none() && propagation.delivered != setting.digest {
                view.events.push(format!(
                    "its pods may not have the new {name} yet; to wait for that, let the \
                     coordinator list and watch pods and replicasets"
                ));
            }
            if propagation.advance(&setting, now) {
                view.events.push(format!("a container has started with the changed {name}"));
            }
            view.parts.insert(name.clone(), propagation.delivered.clone());
            view.obstacles.extend(propagation.obstacle(name));
            self.settings.insert(setting.name, propagation);
        }
    }
}

fn readers(pods: &Pods<'_>, usage: &Usage) -> Vec<Reader> {
    let containers = (pods.current.iter())
        .flat_map(|(_, pod)| pod.containers.iter().map(move |container| (pod, container)));
    let readers = containers.filter_map(|(pod, container)| {
        Some(Reader {
            takes_at_start: *usage.containers.get(&container.name)?,
            id: format!("{}/{}/{}", pod.uid, container.name, container.restarts),
            has_started: container.has_started,
            started_at: container.started_at,
        })
    });
    readers.collect()
}
