//! The little that is kept of each object.

mod pod;
mod usage;
mod workload;

use std::collections::BTreeMap;

use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde_json::Value;

pub(crate) use self::{pod::Pod, usage::Usage, workload::Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Kind {
    Deployment,
    StatefulSet,
    DaemonSet,
    ReplicaSet,
    Pod,
    ConfigMap,
    Secret,
    Service,
    EndpointSlice,
}

/// By name.
pub(crate) type Objects = BTreeMap<String, Object>;
/// Of one namespace. A kind that may not be read is absent.
pub(crate) type Kinds<'a> = BTreeMap<Kind, &'a Objects>;

pub(crate) enum Object {
    Workload(Workload),
    ReplicaSet {
        owner: Option<Owner>,
        revision: Option<String>,
    },
    Pod(Pod),
    Data(Data),
    /// The name and number of each port.
    Service(Vec<(String, u64)>),
    Slice(Slice),
}

/// The controller of a pod or a ReplicaSet.
pub(crate) struct Owner {
    pub name: String,
    pub uid: String,
}

/// A ConfigMap or Secret.
pub(crate) struct Data {
    pub digest: String,
    /// A digest of each value.
    pub keys: BTreeMap<String, String>,
    /// When a client that owns some of the data last wrote, in seconds since 1970.
    pub written_at: Option<i64>,
}

pub(crate) struct Slice {
    pub service: String,
    pub is_ipv6: bool,
    pub ports: Vec<(String, u64)>,
    pub serving: Vec<SliceEntry>,
}

pub(crate) struct SliceEntry {
    pub host: String,
    pub node: Option<String>,
    pub pod: Option<String>,
    pub is_terminating: bool,
}

impl Kind {
    pub(crate) fn api(self, client: Client, namespace: &str) -> Api<DynamicObject> {
        let group = match self {
            Self::Deployment | Self::StatefulSet | Self::DaemonSet | Self::ReplicaSet => "apps",
            Self::ConfigMap | Self::Secret | Self::Service | Self::Pod => "",
            Self::EndpointSlice => "discovery.k8s.io",
        };
        let kind = GroupVersionKind::gvk(group, "v1", &self.to_string());
        Api::namespaced_with(client, namespace, &ApiResource::from_gvk(&kind))
    }

    /// What is lost if it may not be read. Absent if nothing works without it.
    pub(crate) fn loss(self) -> Option<String> {
        match self {
            Self::ConfigMap | Self::Secret => Some(format!("changes to {self}s go unnoticed")),
            Self::Pod | Self::ReplicaSet => Some(format!(
                "without `list` and `watch` on {self}s, a rollout that crashes is `inconc`, and \
                 changed configuration is tested before the pods have it"
            )),
            _ => None,
        }
    }

    pub(crate) fn reduce(self, object: &DynamicObject) -> Object {
        let data = &object.data;
        match self {
            Self::Deployment | Self::StatefulSet | Self::DaemonSet => {
                Object::Workload(Workload::of(self, object))
            }
            Self::ReplicaSet => Object::ReplicaSet {
                owner: Owner::of(object),
                revision: object.annotations().get(workload::DEPLOYMENT_REVISION).cloned(),
            },
            Self::Pod => Object::Pod(Pod::of(object)),
            Self::ConfigMap => Object::Data(Data::of(object, &data["binaryData"])),
            // The digest is stored. With the uid in it, it does not help to guess a weak password.
            Self::Secret => Object::Data(Data::of(object, &object.uid().into())),
            Self::Service => Object::Service(ports(&data["spec"]["ports"])),
            Self::EndpointSlice => Object::Slice(slice(object)),
        }
    }
}

impl Owner {
    fn of(object: &DynamicObject) -> Option<Self> {
        let owner = object.owner_references().iter().find(|it| it.controller == Some(true))?;
        Some(Self { name: owner.name.clone(), uid: owner.uid.clone() })
    }
}

impl Data {
    /// `more` goes into the digest beside the object's `data`.
    fn of(object: &DynamicObject, more: &Value) -> Self {
        let maps = ["data", "binaryData"].map(|name| object.data[name].as_object());
        let keys = maps.into_iter().flatten().flatten();
        let writes = object.managed_fields().iter().filter(|entry| {
            let owns = |fields: &Value| {
                ["f:data", "f:binaryData", "f:stringData"]
                    .iter()
                    .any(|name| fields.get(name).is_some())
            };
            entry.fields_v1.as_ref().is_some_and(|fields| owns(&fields.0))
        });
        Self {
            digest: digest(&[&object.data["data"], more]),
            keys: keys.map(|(key, value)| (key.clone(), digest(&[value]))).collect(),
            written_at: writes.filter_map(|entry| Some(entry.time.as_ref()?.0.as_second())).max(),
        }
    }
}

pub(crate) fn digest(values: &[&Value]) -> String {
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
    // As the API's reference says, a missing `ready` or `serving` is true. `ready` is false while a
    // pod terminates, and always true for a Service that publishes unready addresses.
    let entry = |endpoint: &Value| {
        let (conditions, target) = (&endpoint["conditions"], &endpoint["targetRef"]);
        let is_terminating = conditions["terminating"] == true;
        let serves =
            conditions["serving"] != false && (is_terminating || conditions["ready"] != false);
        Some(SliceEntry {
            host: endpoint["addresses"][0].as_str().filter(|_| serves)?.into(),
            node: endpoint["nodeName"].as_str().map(String::from),
            pod: target["name"].as_str().filter(|_| target["kind"] == "Pod").map(String::from),
            is_terminating,
        })
    };
    Slice {
        service: object.labels().get("kubernetes.io/service-name").cloned().unwrap_or_default(),
        is_ipv6: object.data["addressType"] == "IPv6",
        ports: ports(&object.data["ports"]),
        serving: items(&object.data["endpoints"]).filter_map(entry).collect(),
    }
}
