//! Whether what has changed is ready to be tested. Agents do the asking: they can reach it.

use std::collections::HashSet;

use futures_util::{StreamExt, stream};
use insitu_model::{Address, Component, Source};

use super::{context::Context, retest::Retest};
use crate::registry::ProbeError;

const AT_ONCE: usize = 32;

#[derive(Debug, thiserror::Error)]
pub(super) enum NotReady {
    #[error("no agent is connected")]
    NoAgent,
    #[error("{name} is not ready: {why}")]
    Component { name: String, why: String },
}

/// The components that the run must wait for. A scheduled run takes the system as it finds it.
pub(super) fn awaited(retest: &Retest) -> Vec<String> {
    let (selection, system) = (&retest.selection, retest.system());
    let mut names: HashSet<_> =
        selection.changed.iter().chain(selection.new_instances.keys()).collect();
    let is_asked_for = |source: &Source| matches!(source, Source::Apply | Source::Http);
    if selection.everything && retest.trigger.sources.iter().any(is_asked_for) {
        names.extend(system.all_tests().flat_map(|(_, test)| &test.covers));
    }
    system.components.keys().filter(|name| names.contains(name)).cloned().collect()
}

pub(super) async fn check(
    context: &Context,
    retest: &Retest,
    awaited: &[String],
) -> Result<(), NotReady> {
    if context.registry.online().is_empty() {
        return Err(NotReady::NoAgent);
    }
    let checker = Checker { context, retest };
    let checks: Vec<_> = awaited.iter().map(|name| checker.component(name)).collect();
    let mut checks = stream::iter(checks).buffered(AT_ONCE);
    while let Some(checked) = checks.next().await {
        checked?;
    }
    Ok(())
}

struct Checker<'a> {
    context: &'a Context,
    retest: &'a Retest,
}

impl Checker<'_> {
    async fn component(&self, name: &String) -> Result<(), NotReady> {
        let system = self.retest.system();
        let Some(component) = system.components.get(name) else { return Ok(()) };
        let unready = |why: String| NotReady::Component { name: name.clone(), why };
        // Watches see the primary, and a canary's controller calls only once the canary is up.
        if !self.retest.canaries.contains(name) {
            let watched = self.context.watches.lock().unready(&system.name, name);
            watched.map(unready).map_or(Ok(()), Err)?;
        }
        let mut wanted = self.retest.versions.get(name).cloned();
        let mut reported = Vec::new();
        for (node, address) in component.instances() {
            let version = self.instance(component, node, address).await;
            let Some(version) = version.map_err(|error| unready(error.to_string()))? else {
                continue;
            };
            let wanted = wanted.get_or_insert_with(|| version.clone());
            if version != *wanted {
                return Err(unready(format!("{address} reports version {version}, not {wanted}")));
            }
            reported.push((address, version));
        }
        // This run tests these versions, so their watch need not ask for another.
        for (address, version) in reported {
            self.context.watches.lock().accept_version(&system.name, name, address, version);
        }
        Ok(())
    }

    /// Returns its version, if it tells one.
    async fn instance(
        &self,
        component: &Component,
        node: Option<&str>,
        address: &Address,
    ) -> Result<Option<String>, ProbeError> {
        let registry = &self.context.registry;
        if component.ready.is_some() && address.scheme().starts_with("http") {
            registry.probe_instance(component, node, address).await?;
        }
        let Some(endpoint) = &component.watch.version else { return Ok(None) };
        registry.probe_version(endpoint, node, address).await.map(Some)
    }
}
