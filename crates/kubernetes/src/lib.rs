//! Follows workloads, their configuration and their endpoints in a Kubernetes cluster.
//!
//! It only lists and watches. Of a ConfigMap or Secret it keeps nothing but a digest.

mod mirror;
mod objects;
mod view;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use kube::Client;
pub use objects::Kind;
use tokio::sync::Notify;

use crate::mirror::Mirror;

const RETRY_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The default is that of the credentials.
    pub namespace: Option<String>,
    pub kind: Kind,
    pub name: String,
    pub service: Option<String>,
    /// The name or number of one of the Service's ports.
    pub port: Option<String>,
}

/// A target as the cluster has it now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    /// Digests of the pod template and of each ConfigMap and Secret. Empty if there is no workload.
    pub parts: BTreeMap<String, String>,
    /// Why it is not rolled out and ready.
    pub unready: Option<String>,
    pub endpoints: Vec<Endpoint>,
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
pub async fn follow(targets: Vec<Target>, mut report: impl FnMut(usize, Result<View, Error>)) {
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
        let kinds = [target.kind, Kind::ConfigMap, Kind::Secret].into_iter().chain(routing);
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
        loop {
            changed.notified().await;
            for (position, target) in targets.iter().enumerate() {
                let kinds = mirrors.get(&namespace_of(target));
                if let Some(view) = kinds.and_then(|kinds| view::of(target, kinds).transpose()) {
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
