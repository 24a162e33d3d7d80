//! The watches that a system declares.

use std::collections::BTreeMap;

use insitu_kubernetes::Kind;
use insitu_model::{Address, Component, Source, System, WorkloadKind};
use insitu_proto::v1::{ComposeService, VersionPoll, watch::Target};

use crate::{
    registry::version_probe,
    triggers::obstacle::{self, Obstacle},
};

pub(super) struct Spec {
    pub system: String,
    pub component: String,
    pub source: Source,
    /// The nodes on which the component is said to run.
    pub nodes: Vec<String>,
    /// The instance that is asked for its version.
    pub polled: Option<Address>,
    pub watcher: Watcher,
}

#[derive(Debug)]
pub(super) enum Watcher {
    Agent(Target),
    /// With the declared address, whose scheme and path the instances share.
    Cluster(insitu_kubernetes::Target, Option<Box<Address>>),
}

impl Spec {
    pub fn obstacle(
        &self,
        subject: &str,
        why: impl Into<String>,
        kind: obstacle::Kind,
    ) -> Obstacle {
        let component = self.component.clone();
        Obstacle { component, subject: subject.into(), why: why.into(), kind }
    }

    pub fn describe(&self, part: &str, before: Option<&String>, now: &str) -> String {
        match (&self.polled, before) {
            (Some(address), Some(before)) => format!("version {before} → {now} at {address}"),
            (Some(address), None) => format!("version {now} at {address}"),
            (None, Some(_)) => format!("{part} changed"),
            (None, None) => format!("{part} is new"),
        }
    }
}

/// By a key that stays the same for as long as the same thing is watched.
pub(super) fn all(system: &System) -> BTreeMap<String, Spec> {
    let mut specs = BTreeMap::new();
    for (name, component) in &system.components {
        let nodes = component.instances().filter_map(|(node, _)| node);
        let nodes: Vec<_> = nodes.chain(component.node.as_deref()).map(String::from).collect();
        let mut add =
            |source, what: String, instance: Option<(Option<&str>, &Address)>, watcher| {
                let key = format!("{}\n{name}\n{source}\n{what}", system.name);
                let spec = Spec {
                    system: system.name.clone(),
                    component: name.clone(),
                    nodes: instance.map_or_else(
                        || nodes.clone(),
                        |(node, _)| Vec::from_iter(node.map(String::from)),
                    ),
                    polled: instance.map(|(_, address)| address.clone()),
                    source,
                    watcher,
                };
                specs.insert(key, spec);
            };
        let watch = &component.watch;
        for file in &watch.files {
            let path = component.folder.join(file).components().collect::<std::path::PathBuf>();
            let path = path.display().to_string();
            add(Source::Files, path.clone(), None, Watcher::Agent(Target::File(path)));
        }
        if let Some(name) = &watch.container {
            add(
                Source::Container,
                name.clone(),
                None,
                Watcher::Agent(Target::Container(name.clone())),
            );
        }
        if let Some(insitu_model::ComposeService { project, service }) = watch.compose.clone() {
            let what = format!("{project}/{service}");
            let target = Target::Compose(ComposeService { project, service });
            add(Source::Container, what, None, Watcher::Agent(target));
        }
        if let Some(target) = cluster_target(component) {
            let what = format!(
                "{}/{}/{}",
                target.namespace.as_deref().unwrap_or_default(),
                target.kind,
                target.name
            );
            let watcher =
                Watcher::Cluster(target, component.first_address().cloned().map(Box::new));
            add(Source::Kubernetes, what, None, watcher);
        } else if let Some(endpoint) = &watch.version {
            // Not in Kubernetes, where a Service would answer with old and new versions in turn.
            for instance in component.instances() {
                let Some(probe) = version_probe(component, instance.1) else { continue };
                let what = format!("{} {}", probe.url, probe.json_path());
                let poll =
                    VersionPoll { probe: Some(probe), every_ms: endpoint.every.as_millis() as u64 };
                add(Source::Version, what, Some(instance), Watcher::Agent(Target::Version(poll)));
            }
        }
    }
    specs
}

fn cluster_target(component: &Component) -> Option<insitu_kubernetes::Target> {
    let workload = component.watch.kubernetes.as_ref()?;
    let (kind, name) = workload.named().next()?;
    Some(insitu_kubernetes::Target {
        namespace: workload.namespace.clone(),
        kind: match kind {
            WorkloadKind::Deployment => Kind::Deployment,
            WorkloadKind::StatefulSet => Kind::StatefulSet,
            WorkloadKind::DaemonSet => Kind::DaemonSet,
        },
        name: name.into(),
        service: workload.service.clone(),
        port: workload.port.clone(),
        sync_within: workload.sync_within(),
    })
}
