//! How a pod template uses ConfigMaps and Secrets, which decides when a change reaches a container.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Kind, items};

type Reference = (Kind, String);

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Usage {
    /// By container, whether it takes some of the data only when it starts.
    pub containers: BTreeMap<String, bool>,
    /// The keys that are taken at the start, unless `takes_all_keys`.
    pub keys: BTreeSet<String>,
    pub takes_all_keys: bool,
    /// The kubelet updates it in a running container.
    pub is_synced: bool,
}

impl Usage {
    fn take_at_start(&mut self, container: &str, key: Option<&str>) {
        self.containers.insert(container.into(), true);
        self.keys.extend(key.map(String::from));
        self.takes_all_keys |= key.is_none();
    }
}

pub(super) fn of(pod: &Value) -> BTreeMap<Reference, Usage> {
    let mut all: BTreeMap<_, Usage> =
        references(pod).into_iter().map(|(name, _)| (name, Usage::default())).collect();
    for container in items(&pod["initContainers"]).chain(items(&pod["containers"])) {
        let name = container["name"].as_str().unwrap_or_default();
        let variables = [&container["env"], &container["envFrom"]];
        for (reference, source) in variables.into_iter().flat_map(references) {
            all.entry(reference).or_default().take_at_start(name, source["key"].as_str());
        }
        for mount in items(&container["volumeMounts"]) {
            let volumes = items(&pod["volumes"]).filter(|volume| volume["name"] == mount["name"]);
            let text = |key: &str| mount[key].as_str().filter(|text| !text.is_empty());
            for (reference, source) in volumes.flat_map(references) {
                let usage = all.entry(reference).or_default();
                // A mount of part of a volume keeps the files that it began with.
                if text("subPath").or(text("subPathExpr")).is_some() {
                    usage
                        .take_at_start(name, text("subPath").filter(|_| source["items"].is_null()));
                } else {
                    usage.containers.entry(name.into()).or_default();
                    usage.is_synced = true;
                }
            }
        }
    }
    all
}

/// Finds references in `env`, `envFrom`, and plain and projected volumes, each with its object.
fn references(value: &Value) -> Vec<(Reference, &Value)> {
    let mut found: Vec<_> = items(value).flat_map(references).collect();
    for (key, inner) in value.as_object().into_iter().flatten() {
        let kind = match key.as_str() {
            "configMap" | "configMapRef" | "configMapKeyRef" => Kind::ConfigMap,
            "secret" | "secretRef" | "secretKeyRef" => Kind::Secret,
            _ => {
                found.extend(references(inner));
                continue;
            }
        };
        let name = inner["name"].as_str().or(inner["secretName"].as_str());
        found.extend(name.map(|name| ((kind, name.to_owned()), inner)));
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_way_to_use_configuration_is_found() {
        let pod = json!({
            "initContainers": [{ "name": "init", "envFrom": [{ "secretRef": { "name": "a" } }] }],
            "containers": [{
                "name": "main",
                "env": [{ "valueFrom": { "configMapKeyRef": { "name": "b", "key": "level" } } }],
                "volumeMounts": [{ "name": "one", "subPath": "tls.key" }, { "name": "two" }],
            }],
            "volumes": [
                { "name": "one", "secret": { "secretName": "c" } },
                { "name": "two", "projected": { "sources": [{ "configMap": { "name": "d" } }] } },
            ],
        });
        let show = |((kind, name), it): (Reference, Usage)| {
            let (all, synced) = (it.takes_all_keys, it.is_synced);
            format!("{kind} {name} {:?} {:?} all={all} synced={synced}", it.containers, it.keys)
        };
        assert_eq!(
            Vec::from_iter(of(&pod).into_iter().map(show)),
            [
                r#"ConfigMap b {"main": true} {"level"} all=false synced=false"#,
                r#"ConfigMap d {"main": false} {} all=false synced=true"#,
                r#"Secret a {"init": true} {} all=true synced=false"#,
                r#"Secret c {"main": true} {"tls.key"} all=false synced=false"#,
            ]
        );
    }
}
