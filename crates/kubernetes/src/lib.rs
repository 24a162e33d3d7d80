//! Follows workloads, their configuration and their endpoints in a Kubernetes cluster.
//!
//! It only lists and watches. Of a ConfigMap or Secret it keeps nothing but a digest.

mod memory;
mod mirror;
mod objects;
mod pods;
mod propagation;
mod view;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use kube::Client;
use tokio::sync::Notify;

use crate::mirror::Mirror;
pub use crate::{memory::Memory, objects::Kind};

const RETRY_EVERY: Duration = Duration::from_secs(5);
/// Some obstacles end with time alone.
const RECHECK_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The default is that of the credentials.
    pub namespace: Option<String>,
    pub kind: Kind,
    pub name: String,
    pub service: Option<String>,
    /// The name or number of one of the Service's ports.
    pub port: Option<String>,
    /// How long a kubelet may take to update a volume.
    pub sync_within: Duration,
}

/// A target as the cluster has it now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View {
    /// Digests of the pod template and of each ConfigMap and Secret, as they have last reached a
    /// pod. Empty if there is no workload.
    pub parts: BTreeMap<String, String>,
    /// Changes that the digests do not show. Each is in one view only.
    pub events: Vec<String>,
    /// Why it is not rolled out and ready.
    pub obstacles: Vec<Obstacle>,
    pub endpoints: Vec<Endpoint>,
    pub memory: Memory,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    pub pod: Option<String>,
    pub why: String,
    pub condition: Condition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Pending,
    /// A volume is being updated, which ends within [`Target::sync_within`].
    Syncing,
    /// A container runs, and fails its readiness probe.
    Down,
    Crashed,
    /// A container has crashed, and is ready again for now.
    Restarted,
}

impl Obstacle {
    fn pending(why: String) -> Self {
        Self { pod: None, why, condition: Condition::Pending }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    /// `host:port`.
    pub authority: String,
    pub node: Option<String>,
}

/// Why the cluster cannot be read now.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("no credentials for Kubernetes: {0}")]
    NoCredentials(String),
    #[error("it is forbidden to list and watch {0}s")]
    Forbidden(Kind),
    #[error("cannot watch {0}s: {1}")]
    Disconnected(Kind, String),
}

/// Reports each target's view, by position, whenever it changes. Never returns.
///
/// Credentials come from `KUBECONFIG`, `~/.kube/config` or the pod's service account.
pub async fn follow(
    targets: Vec<(Target, Memory)>,
    mut report: impl FnMut(usize, Result<View, Error>),
) {
    let (targets, mut memories): (Vec<_>, Vec<_>) = targets.into_iter().unzip();
    let mut reported = vec![None; targets.len()];
    let mut report_if_new = |position: usize, view: Result<View, Error>| {
        if let Some(last) = reported.get_mut(position).filter(|last| last.as_ref() != Some(&view)) {
            *last = Some(view.clone());
            report(position, view);
        }
    };
    let client = loop {
        match Client::try_default().await {
            Ok(client) => break client,
            Err(error) => (0..targets.len()).for_each(|position| {
                report_if_new(position, Err(Error::NoCredentials(error.to_string())));
            }),
        }
        tokio::time::sleep(RETRY_EVERY).await;
    };
    let namespace_of = |target: &Target| {
        target.namespace.as_deref().unwrap_or(client.default_namespace()).to_owned()
    };
    let mut mirrors = BTreeMap::<String, BTreeMap<Kind, Mirror>>::new();
    for target in &targets {
        let routing = target.service.iter().flat_map(|_| [Kind::Service, Kind::EndpointSlice]);
        let owners = (target.kind == Kind::Deployment).then_some(Kind::ReplicaSet);
        let kinds = [target.kind, Kind::Pod, Kind::ConfigMap, Kind::Secret];
        let kinds = kinds.into_iter().chain(owners).chain(routing);
        let of_namespace = mirrors.entry(namespace_of(target)).or_default();
        of_namespace.extend(kinds.map(|kind| (kind, Mirror::default())));
    }
    let changed = Arc::new(Notify::new());
    let mut mirroring = Vec::new();
    for (namespace, kinds) in &mirrors {
        for (&kind, mirror) in kinds {
            mirroring.push(mirror.sync(kind.api(client.clone(), namespace), kind, &changed));
        }
    }
    let reporting = async {
        let mut pause = Duration::MAX;
        loop {
            let _ = tokio::time::timeout(pause, changed.notified()).await;
            pause = Duration::MAX;
            for (position, (target, memory)) in targets.iter().zip(&mut memories).enumerate() {
                let kinds = mirrors.get(&namespace_of(target));
                if let Some(view) =
                    kinds.and_then(|kinds| view::of(target, kinds, memory).transpose())
                {
                    if view.as_ref().is_ok_and(|view| !view.obstacles.is_empty()) {
                        pause = RECHECK_EVERY;
                    }
                    report_if_new(position, view);
                }
            }
        }
    };
    tokio::select! {
        _ = join_all(mirroring) => {}
        () = reporting => {}
    }
}
