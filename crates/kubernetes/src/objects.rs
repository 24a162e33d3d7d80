//! The little that is kept of each object.

use std::collections::BTreeSet;

use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Kind {
    Deployment,
    StatefulSet,
    DaemonSet,
    ConfigMap,
    Secret,
    Service,
    EndpointSlice,
}

pub(crate) enum Object {
    Workload(Workload),
    /// The digest of a ConfigMap's or Secret's data.
    Data(String),
    /// The name and number of each port.
    Service(Vec<(String, u64)>),
    Slice(Slice),
}

pub(crate) struct Workload {
    pub template: String,
    pub uses: BTreeSet<(Kind, String)>,
    pub replicas: u64,
    pub unready: Option<String>,
}

pub(crate) struct Slice {
    pub service: String,
    pub is_ipv6: bool,
    pub ports: Vec<(String, u64)>,
    /// The address and node of each ready endpoint.
    pub ready: Vec<(String, Option<String>)>,
}

impl Kind {
    pub(crate) fn api(self, client: Client, namespace: &str) -> Api<DynamicObject> {
        let group = match self {
            Self::Deployment | Self::StatefulSet | Self::DaemonSet => "apps",
            Self::ConfigMap | Self::Secret | Self::Service => "",
            Self::EndpointSlice => "discovery.k8s.io",
        };
        let kind = GroupVersionKind::gvk(group, "v1", &self.to_string());
        Api::namespaced_with(client, namespace, &ApiResource::from_gvk(&kind))
    }

    pub(crate) fn reduce(self, object: &DynamicObject) -> Object {
        let data = &object.data;
        match self {
            Self::Deployment | Self::StatefulSet | Self::DaemonSet => {
                Object::Workload(workload(self, object))
            }
            Self::ConfigMap => Object::Data(digest(&[&data["data"], &data["binaryData"]])),
            // The digest is stored. With the uid in it, it does not help to guess a weak password.
            Self::Secret => Object::Data(digest(&[&data["data"], &object.uid().into()])),
            Self::Service => Object::Service(ports(&data["spec"]["ports"])),
            Self::EndpointSlice => Object::Slice(slice(object)),
        }
    }
}

fn digest(values: &[&Value]) -> String {
    let mut all = Value::from_iter(values.iter().copied().cloned());
    all.sort_all_objects();
    blake3::hash(all.to_string().as_bytes()).to_string()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn ports(list: &Value) -> Vec<(String, u64)> {
    let port = |port: &Value| {
        Some((port["name"].as_str().unwrap_or_default().to_owned(), port["port"].as_u64()?))
    };
    items(list).filter_map(port).collect()
}

fn slice(object: &DynamicObject) -> Slice {
    // A missing condition counts as ready, as the API's reference says.
    let ready = items(&object.data["endpoints"]).filter(|endpoint| {
        endpoint["conditions"]["ready"] != false && endpoint["conditions"]["terminating"] != true
    });
    let place = |endpoint: &Value| {
        let node = endpoint["nodeName"].as_str().map(String::from);
        Some((endpoint["addresses"][0].as_str()?.to_owned(), node))
    };
    Slice {
        service: object.labels().get("kubernetes.io/service-name").cloned().unwrap_or_default(),
        is_ipv6: object.data["addressType"] == "IPv6",
        ports: ports(&object.data["ports"]),
        ready: ready.filter_map(place).collect(),
    }
}

fn workload(kind: Kind, object: &DynamicObject) -> Workload {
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
        _ => (declared, count("replicas"), count("updatedReplicas"), count("availableReplicas")),
    };
    // A StatefulSet's pods below the partition keep the old template on purpose.
    let kept = spec["updateStrategy"]["rollingUpdate"]["partition"].as_u64().unwrap_or(0);
    let unready = if status["observedGeneration"].as_i64() < object.metadata.generation {
        Some("its controller has not yet seen the change".into())
    } else if replicas == 0 {
        Some("it has no pods".into())
    } else if updated.saturating_add(kept) < replicas {
        Some(format!("{updated} of {replicas} pods have the new template"))
    } else if present > updated.saturating_add(kept) {
        Some("old pods are still running".into())
    } else {
        (ready < replicas).then(|| format!("{ready} of {replicas} pods are available"))
    };
    let mut uses = BTreeSet::new();
    find_uses(&spec["template"]["spec"], &mut uses);
    Workload { template: digest(&[&spec["template"]]), uses, replicas, unready }
}

/// Finds references in `env`, `envFrom`, and plain and projected volumes, in any container.
fn find_uses(value: &Value, uses: &mut BTreeSet<(Kind, String)>) {
    items(value).for_each(|item| find_uses(item, uses));
    for (key, inner) in value.as_object().into_iter().flatten() {
        let kind = match key.as_str() {
            "configMap" | "configMapRef" | "configMapKeyRef" => Kind::ConfigMap,
            "secret" | "secretRef" | "secretKeyRef" => Kind::Secret,
            _ => {
                find_uses(inner, uses);
                continue;
            }
        };
        let name = inner["name"].as_str().or(inner["secretName"].as_str());
        uses.extend(name.map(|name| (kind, name.to_owned())));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(kind: Kind, spec: Value, status: Value) -> Workload {
        let object = json!({ "metadata": { "generation": 2 }, "spec": spec, "status": status });
        workload(kind, &serde_json::from_value(object).unwrap())
    }

    #[test]
    fn readiness_left_from_the_old_template_does_not_count() {
        let unready = |seen: u64, present: u64, updated: u64, available: u64| {
            let status = json!({ "observedGeneration": seen, "replicas": present,
                                 "updatedReplicas": updated, "availableReplicas": available });
            read(Kind::Deployment, json!({ "replicas": 2 }), status).unready.unwrap_or_default()
        };
        assert_eq!(unready(1, 2, 2, 2), "its controller has not yet seen the change");
        assert_eq!(unready(2, 3, 1, 2), "1 of 2 pods have the new template");
        assert_eq!(unready(2, 3, 2, 2), "old pods are still running");
        assert_eq!(unready(2, 2, 2, 1), "1 of 2 pods are available");
        assert_eq!(unready(2, 2, 2, 2), "");
    }

    #[test]
    fn every_way_to_use_configuration_is_found() {
        let pod = json!({
            "initContainers": [{ "envFrom": [{ "secretRef": { "name": "a" } }] }],
            "containers": [{ "env": [{ "valueFrom": { "configMapKeyRef": { "name": "b" } } }] }],
            "volumes": [
                { "secret": { "secretName": "c" } },
                { "projected": { "sources": [{ "configMap": { "name": "d" } }] } },
            ],
        });
        let uses = read(Kind::DaemonSet, json!({ "template": { "spec": pod } }), json!({})).uses;
        let uses: Vec<_> = uses.iter().map(|(kind, name)| format!("{kind} {name}")).collect();
        assert_eq!(uses, ["ConfigMap b", "ConfigMap d", "Secret a", "Secret c"]);
    }
}
