//! Where a change to a component shows.

use std::{path::PathBuf, time::Duration};

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use crate::{
    Checker, Component, Invalid, Period, Template, invalid,
    step::{JsonPath, Short, Shorthand, is_default},
};

const MIN_POLL_INTERVAL: Period = Period::from_millis(50);

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Watch {
    /// Files and folders on the component's node, compared by content.
    pub files: Vec<PathBuf>,
    /// A path at which each instance tells its version.
    pub version: Option<Short<VersionEndpoint>>,
    /// The name of its Docker container.
    pub container: Option<String>,
    pub compose: Option<ComposeService>,
    pub kubernetes: Option<Workload>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VersionEndpoint {
    pub path: String,
    /// Where the version is in a JSON reply. Without it, the whole body is the version.
    #[serde(default)]
    pub json: Option<JsonPath>,
    /// How often it is asked.
    #[serde(default = "default_poll")]
    pub every: Period,
}

fn default_poll() -> Period {
    Period::from_millis(1000)
}

impl Shorthand for VersionEndpoint {
    fn expand(text: Template) -> Result<Self, Invalid> {
        let path =
            text.render(|name| Err(invalid!("`{name}` has no value here", "write a path")))?;
        Ok(Self { path, json: None, every: default_poll() })
    }
}

/// The containers of one Docker Compose service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ComposeService {
    pub project: String,
    pub service: String,
}

/// A Kubernetes workload, with the ConfigMaps and Secrets that its pods use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Workload {
    /// The default is that of the coordinator's credentials.
    pub namespace: Option<String>,
    pub deployment: Option<String>,
    pub statefulset: Option<String>,
    pub daemonset: Option<String>,
    /// The Service whose ready endpoints are the component's instances.
    pub service: Option<String>,
    /// The name of one of that Service's ports, or its number. Needed if it has several.
    pub port: Option<String>,
    /// How long a kubelet may take to update a mounted ConfigMap or Secret. The default is 2m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sync_within: Option<Period>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display)]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
    DaemonSet,
}

impl Workload {
    /// By default a kubelet syncs each pod every 60 to 90 seconds, from a cache that may lag.
    pub fn sync_within(&self) -> Duration {
        self.sync_within.map_or(Duration::from_secs(120), |period| period.0)
    }

    /// Exactly one, in a valid system.
    pub fn named(&self) -> impl Iterator<Item = (WorkloadKind, &str)> {
        [
            (WorkloadKind::Deployment, &self.deployment),
            (WorkloadKind::StatefulSet, &self.statefulset),
            (WorkloadKind::DaemonSet, &self.daemonset),
        ]
        .into_iter()
        .filter_map(|(kind, name)| Some((kind, name.as_deref()?)))
    }

    fn validate(&self, checker: &mut Checker) {
        if self.named().count() != 1 {
            let remedy = "give exactly one of `deployment`, `statefulset` and `daemonset`";
            checker.report("a component is one workload", remedy);
        }
        if self.port.is_some() && self.service.is_none() {
            checker.report_at("port", "`port` is a port of a Service", "name it under `service`");
        }
        let others = [&self.namespace, &self.service].into_iter().filter_map(Option::as_deref);
        let in_name = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.');
        for name in self.named().map(|(_, name)| name).chain(others) {
            if !name.starts_with(char::is_alphanumeric) || !name.chars().all(in_name) {
                let remedy = "use lower-case letters, digits, `-` and `.`";
                checker.report(format!("{name:?} is not a Kubernetes name"), remedy);
            }
        }
    }
}

impl Watch {
    pub(crate) fn validate(&self, component: &Component, checker: &mut Checker) {
        if let Some(version) = &self.version {
            checker.within("version", |checker| version.validate(component, checker));
        }
        if self.container.is_some() && self.compose.is_some() {
            checker.report("`container` and `compose` are both given", "keep one");
        }
        if self.container.as_ref().is_some_and(String::is_empty) {
            checker.report_at("container", "the name is empty", "use the one in `docker ps`");
        }
        if let Some(workload) = &self.kubernetes {
            checker.within("kubernetes", |checker| workload.validate(checker));
        }
    }
}

impl VersionEndpoint {
    fn validate(&self, component: &Component, checker: &mut Checker) {
        if !self.path.starts_with('/') {
            checker.report(format!("`{}` is not a path", self.path), "write one like /version");
        }
        if !component.first_address().is_some_and(|address| address.scheme().starts_with("http")) {
            checker.report("a version is asked for over HTTP", "give an http or https `address`");
        }
        if let Some(path) = &self.json {
            checker.within("json", |checker| path.check_new(checker));
        }
        if self.every < MIN_POLL_INTERVAL {
            checker.report_at("every", "that would load the component", "use 50ms or more");
        }
    }
}
