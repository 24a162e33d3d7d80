//! Whether what has changed is ready to be tested. Agents do the asking: they can reach it.

use std::collections::HashSet;

use futures_util::{StreamExt, stream};
use insitu_model::{Address, Component, Source};

use super::{
    context::Context,
    obstacle::{Kind, Obstacle},
    retest::Retest,
};
use crate::registry::ProbeError;

const AT_ONCE: usize = 32;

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

/// Empty if all is ready.
pub(super) async fn obstacles(
    context: &Context,
    retest: &Retest,
    awaited: &[String],
) -> Vec<Obstacle> {
    if !context.registry.has_agents() {
        let (component, subject, why) =
            (String::new(), String::new(), "no agent is connected".into());
        return vec![Obstacle { component, subject, why, kind: Kind::Pending }];
    }
    let checker = Checker { context, retest };
    let checks: Vec<_> = awaited.iter().map(|name| checker.component(name)).collect();
    stream::iter(checks).buffered(AT_ONCE).concat().await
}

struct Checker<'a> {
    context: &'a Context,
    retest: &'a Retest,
}

impl Checker<'_> {
    async fn component(&self, name: &String) -> Vec<Obstacle> {
        let system = self.retest.system();
        let Some(component) = system.components.get(name) else { return Vec::new() };
        // Watches see the primary, and a canary's controller calls only once the canary is up.
        let mut obstacles = match self.retest.trigger.canaries.contains(name) {
            true => Vec::new(),
            false => self.context.watches.lock().obstacles(&system.name, name),
        };
        // A Service refuses connections while it has no pod, which is no fault of the new ones.
        if component.watch.kubernetes.is_some() && !obstacles.is_empty() {
            return obstacles;
        }
        let ask = |(node, address)| async move {
            (address, self.instance(name, component, node, address).await)
        };
        let asked: Vec<_> = component.instances().map(ask).collect();
        let answers: Vec<_> = stream::iter(asked).buffered(AT_ONCE).collect().await;
        let mut wanted = self.retest.versions.get(name).cloned();
        let mut reported = Vec::new();
        for (address, answer) in answers {
            let (kind, why) = match answer {
                Ok(None) => continue,
                Ok(Some(version)) => {
                    let wanted = wanted.get_or_insert_with(|| version.clone());
                    if version == *wanted {
                        reported.push((address, version));
                        continue;
                    }
                    (Kind::Pending, format!("{address} reports version {version}, not {wanted}"))
                }
                Err(ProbeError::Down(why)) => (Kind::Down, why),
                Err(ProbeError::Unknown(why)) => (Kind::Pending, why),
            };
            let (component, subject) = (name.clone(), address.to_string());
            obstacles.push(Obstacle { component, subject, why, kind });
        }
        // This run tests these versions, so their watch need not ask for another.
        for (address, version) in reported.into_iter().filter(|_| obstacles.is_empty()) {
            self.context.watches.lock().accept_version(&system.name, name, address, version);
        }
        obstacles
    }

    /// Returns its version, if it tells one.
    async fn instance(
        &self,
        name: &String,
        component: &Component,
        node: Option<&str>,
        address: &Address,
    ) -> Result<Option<String>, ProbeError> {
        let (registry, selection) = (&self.context.registry, &self.retest.selection);
        let is_new = selection.changed.contains(name)
            || selection.new_instances.get(name).is_some_and(|new| new.contains(address));
        if component.ready.is_some() && address.scheme().starts_with("http") {
            registry.probe_instance(component, node, address).await?;
        } else if is_new && component.watch.version.is_none() {
            // It declares no sign of being ready, so only a sign of being down holds the run back.
            let probed = registry.probe_instance(component, node, address).await;
            if let Err(down @ ProbeError::Down(_)) = probed {
                return Err(down);
            }
        }
        registry.probe_version(component, node, address).await
    }
}
