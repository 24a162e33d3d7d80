//! What each component uses of its node, now and in the past.

use std::collections::BTreeMap;

use insitu_model::{ComponentPast, ComponentUse, Footprint, NodeStatus, Sample, Span};
use insitu_state::now_ms;

use super::{Registry, history::Thinned};

/// Joins a node, a system and a component. None of their names can hold it.
const SEPARATOR: char = '\t';
/// A component that was last measured before this is not running.
const CURRENT_MS: u64 = 10_000;

impl Thinned for Footprint {
    fn merge(samples: &[Sample<Self>]) -> Option<Sample<Self>> {
        Self::merge(samples)
    }
}

fn system_and_component(key: &str) -> Option<(String, String)> {
    let (system, name) = key.split_once(SEPARATOR)?.1.split_once(SEPARATOR)?;
    Some((system.into(), name.into()))
}

impl Registry {
    pub fn note_footprints(&self, node: &str, system: &str, all: BTreeMap<String, Footprint>) {
        let key = |name| format!("{node}{SEPARATOR}{system}{SEPARATOR}{name}");
        let now = now_ms();
        self.state.lock().footprints.extend(all.into_iter().map(|(name, it)| (key(name), now, it)));
    }

    pub fn components_past(&self, node: &str, span: Span) -> Vec<ComponentPast> {
        let keys = self.footprints.below(&format!("{node}{SEPARATOR}")).into_iter();
        let pasts = keys.filter_map(|(key, _)| {
            let (system, name) = system_and_component(&key)?;
            Some(ComponentPast { system, name, samples: self.footprints.of(&key, span) })
        });
        pasts.filter(|past| !past.samples.is_empty()).collect()
    }

    pub fn statuses_with_components(&self) -> Vec<NodeStatus> {
        let (mut nodes, now) = (self.known_nodes(), now_ms());
        for node in &mut nodes {
            let latest = self.footprints.below(&format!("{}{SEPARATOR}", node.name)).into_iter();
            node.components.extend(latest.filter_map(|(key, sample)| {
                let footprint = sample.filter(|it| it.at + CURRENT_MS >= now)?.levels;
                let (system, name) = system_and_component(&key)?;
                Some(ComponentUse { system, name, footprint })
            }));
        }
        nodes
    }
}
