//! Digests of what the operator chose. What differs between replicas and restarts is left out.
//!
//! The coordinator has stored these digests, so adding a setting to one would change it for every
//! container. A further setting needs a part of its own, whose first sight is its baseline.

use std::collections::BTreeSet;

use bollard::models::ContainerInspectResponse;
use serde_json::{Value, json};

/// Compose's own digest of the service's definition.
const COMPOSE_HASH: &str = "com.docker.compose.config-hash";
const MOUNTS: [&str; 3] = ["Mounts", "VolumesFrom", "Devices"];
const LIMITS: [&str; 10] = [
    "MemoryReservation",
    "MemorySwap",
    "CpuShares",
    "CpuPeriod",
    "CpusetCpus",
    "CpusetMems",
    "PidsLimit",
    "BlkioWeight",
    "ShmSize",
    "Ulimits",
];

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Digests {
    image: String,
    configuration: String,
    mounts: String,
    limits: String,
}

impl Digests {
    pub fn of(container: &ContainerInspectResponse) -> Self {
        let (config, host) = (json!(container.config), json!(container.host_config));
        // Compose hands each replica its own anonymous volumes, and its digest covers the others.
        let mounts = if config["Labels"][COMPOSE_HASH].is_null() { &MOUNTS[..] } else { &[] };
        Self {
            image: container.image.clone().unwrap_or_default(),
            configuration: configuration(&config, &host),
            mounts: settings(&host, mounts),
            limits: settings(&host, &LIMITS),
        }
    }

    /// `docker update` may change the limits of one replica alone.
    pub fn is_same_release(&self, other: &Self) -> bool {
        (&self.image, &self.configuration, &self.mounts)
            == (&other.image, &other.configuration, &other.mounts)
    }

    pub fn parts(all: &[Self]) -> [(String, String); 4] {
        let part = |name: &str, digest: fn(&Self) -> &str| {
            let distinct = Vec::from_iter(BTreeSet::from_iter(all.iter().map(digest)));
            (format!("the container's {name}"), distinct.join(" "))
        };
        [
            part("image", |it| &it.image),
            part("configuration", |it| &it.configuration),
            part("mounts", |it| &it.mounts),
            part("limits", |it| &it.limits),
        ]
    }
}

fn configuration(config: &Value, host: &Value) -> String {
    const OF_CONTAINER: [&str; 4] = ["Cmd", "Entrypoint", "User", "WorkingDir"];
    const OF_HOST: [&str; 7] =
        ["PortBindings", "Memory", "NanoCpus", "CpuQuota", "Privileged", "ReadonlyRootfs", "Tmpfs"];
    let unordered = |list: &Value| {
        json!(BTreeSet::from_iter(list.as_array().into_iter().flatten().map(Value::to_string)))
    };
    let lists = [&config["Env"], &host["Binds"], &host["ExtraHosts"], &host["CapAdd"]];
    hash(json!([
        OF_CONTAINER.map(|key| &config[key]),
        OF_HOST.map(|key| &host[key]),
        lists.map(unordered),
        config["Labels"][COMPOSE_HASH],
    ]))
}

fn settings(host: &Value, keys: &[&str]) -> String {
    hash(normalized(&Value::from_iter(keys.iter().map(|&key| (key, host[key].clone())))))
}

/// Engines and clients differ in how they write "not set", and the order of a list means nothing.
fn normalized(value: &Value) -> Value {
    let unset = [json!(null), json!(0), json!(false), json!(""), json!([]), json!({})];
    match value {
        Value::Object(keys) => {
            let keys = keys.iter().map(|(key, inner)| (key.clone(), normalized(inner)));
            let mut object = Value::from_iter(keys.filter(|(_, inner)| !unset.contains(inner)));
            object.sort_all_objects();
            object
        }
        Value::Array(items) => {
            json!(BTreeSet::from_iter(items.iter().map(|item| normalized(item).to_string())))
        }
        other => other.clone(),
    }
}

fn hash(mut value: Value) -> String {
    value.sort_all_objects();
    insitu_state::content_hash(value.to_string().as_bytes())
}
