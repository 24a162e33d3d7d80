//! How far the rollout of a Deployment, StatefulSet or DaemonSet has come.

use std::collections::BTreeMap;

use kube::{ResourceExt, api::DynamicObject};

use super::{Kind, digest, items, usage, usage::Usage};

pub(super) const DEPLOYMENT_REVISION: &str = "deployment.kubernetes.io/revision";

pub(crate) struct Workload {
    pub uid: String,
    pub template: String,
    /// As its newest ReplicaSet or its newest pods have it. Absent until the controller has seen
    /// the template.
    pub revision: Option<String>,
    pub uses: BTreeMap<(Kind, String), Usage>,
    pub replicas: u64,
    /// How many pods of a StatefulSet keep the old template on purpose.
    pub partition: u64,
    pub is_all_updated: bool,
    pub unready: Option<String>,
    /// A Deployment has made no progress for its `progressDeadlineSeconds`.
    pub has_stalled: bool,
}

impl Workload {
    pub(super) fn of(kind: Kind, object: &DynamicObject) -> Self {
        let (spec, status) = (&object.data["spec"], &object.data["status"]);
        let count = |name: &str| status[name].as_u64().unwrap_or(0);
        let declared = spec["replicas"].as_u64().unwrap_or(1);
        let (replicas, present, updated, ready) = match kind {
            Kind::DaemonSet => (
                count("desiredNumberScheduled"),
                count("currentNumberScheduled"),
                count("updatedNumberScheduled"),
                count("numberAvailable"),
            ),
            _ => {
                (declared, count("replicas"), count("updatedReplicas"), count("availableReplicas"))
            }
        };
        let partition = spec["updateStrategy"]["rollingUpdate"]["partition"].as_u64().unwrap_or(0);
        let is_seen = status["observedGeneration"].as_i64() >= object.metadata.generation;
        let unready = if !is_seen {
            Some("its controller has not yet seen the change".into())
        } else if replicas == 0 {
            Some("it has no pods".into())
        } else if updated == 0 && partition >= replicas {
            Some("its partition keeps every pod on the old template".into())
        } else if updated.saturating_add(partition) < replicas {
            Some(format!("{updated} of {replicas} pods have the new template"))
        } else if present > updated.saturating_add(partition) {
            Some("old pods are still running".into())
        } else {
            (ready < replicas).then(|| format!("{ready} of {replicas} pods are available"))
        };
        let annotation = |name: &str| object.annotations().get(name).cloned();
        let revision = match kind {
            Kind::Deployment => annotation(DEPLOYMENT_REVISION),
            Kind::DaemonSet => annotation("deprecated.daemonset.template.generation"),
            _ => status["updateRevision"].as_str().map(String::from),
        };
        let mut reasons = items(&status["conditions"]).map(|condition| &condition["reason"]);
        Self {
            uid: object.uid().unwrap_or_default(),
            template: digest(&[&spec["template"]]),
            revision: revision.filter(|_| is_seen),
            uses: usage::of(&spec["template"]["spec"]),
            replicas,
            partition,
            is_all_updated: is_seen && updated >= replicas,
            has_stalled: is_seen
                && unready.is_some()
                && reasons.any(|it| it == "ProgressDeadlineExceeded"),
            unready,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn readiness_left_from_the_old_template_does_not_count() {
        let unready = |seen: u64, present: u64, updated: u64, available: u64| {
            let status = json!({ "observedGeneration": seen, "replicas": present,
                                 "updatedReplicas": updated, "availableReplicas": available });
            let object = json!({ "metadata": { "generation": 2 }, "spec": { "replicas": 2 }, "status": status });
            let object = serde_json::from_value(object).unwrap();
            Workload::of(Kind::Deployment, &object).unready.unwrap_or_default()
        };
        assert_eq!(unready(1, 2, 2, 2), "its controller has not yet seen the change");
        assert_eq!(unready(2, 3, 1, 2), "1 of 2 pods have the new template");
        assert_eq!(unready(2, 3, 2, 2), "old pods are still running");
        assert_eq!(unready(2, 2, 2, 1), "1 of 2 pods are available");
        assert_eq!(unready(2, 2, 2, 2), "");
    }
}
