//! Hands watches to agents, and takes in what they see.

use std::sync::Arc;

use insitu_model::Source;
use insitu_proto::v1::{self, Observation, Unready, to_agent::Message};
use insitu_store::Digests;
use parking_lot::Mutex;

use super::{ANYWHERE, Present, Watches, spec::Watcher};
use crate::triggers::obstacle::Kind;

pub(super) struct Assignment {
    /// Tells one connection of a node from the next.
    connection: Arc<()>,
    sent: v1::Watches,
}

/// An agent's part in watching, for as long as its connection lasts.
pub(crate) struct AgentWatches {
    watches: Arc<Mutex<Watches>>,
    node: String,
    connection: Arc<()>,
}

impl AgentWatches {
    pub(in crate::triggers) fn begin(shared: Arc<Mutex<Watches>>, node: String) -> Self {
        let connection = Arc::new(());
        let mut watches = shared.lock();
        let assignment = Assignment { connection: connection.clone(), sent: Default::default() };
        watches.agents.insert(node.clone(), assignment);
        watches.assign_around(&node);
        drop(watches);
        Self { watches: shared, node, connection }
    }

    pub fn observe(&self, Observation { key, parts, unready }: &Observation) {
        let mut watches = self.watches.lock();
        let assigned = watches.agents.get(&self.node).map(|assignment| &assignment.sent.watches);
        if !assigned.is_some_and(|assigned| assigned.iter().any(|watch| watch.key == *key)) {
            return;
        }
        let Some(spec) = watches.specs.get(key) else { return };
        let place = match spec.source {
            Source::Version => ANYWHERE,
            Source::Files | Source::Container => &self.node,
            _ => return,
        };
        let Unready { is_down, has_crashed, .. } = unready.clone().unwrap_or_default();
        let kind = if is_down { Kind::Down } else { Kind::Pending };
        // It may have been left behind, on a node where the component no longer runs.
        let is_stopped = is_down && !has_crashed;
        let present = Present {
            sees_something: has_crashed || !parts.is_empty() && !is_stopped,
            obstacles: unready.iter().map(|it| spec.obstacle(place, &it.why, kind)).collect(),
            has_crashed,
            ..Present::default()
        };
        let is_unknown = watches.last_seen(key, place).is_none_or(Digests::is_empty);
        let parts = parts.clone().into_iter().filter(|_| !(is_stopped && is_unknown)).collect();
        watches.observe((key, place), Some(&self.node), parts, present);
    }
}

impl Drop for AgentWatches {
    fn drop(&mut self) {
        let mut watches = self.watches.lock();
        let assignment = watches.agents.get(&self.node);
        if assignment.is_some_and(|current| Arc::ptr_eq(&current.connection, &self.connection)) {
            watches.agents.remove(&self.node);
            watches.present.values_mut().for_each(|places| drop(places.remove(&self.node)));
            watches.assign_around(&self.node);
        }
    }
}

impl Watches {
    pub(super) fn assign(&mut self) {
        self.assign_to(self.agents.keys().cloned().collect());
    }

    /// When one agent comes or goes, the only others whose lists can change are the first two.
    fn assign_around(&mut self, node: &str) {
        let nodes = self.agents.keys().take(2).cloned().chain([node.to_owned()]);
        self.assign_to(nodes.collect());
    }

    fn assign_to(&mut self, nodes: Vec<String>) {
        for node in nodes {
            let list = self.list_for(&node);
            if let Some(assignment) = self.agents.get_mut(&node).filter(|it| it.sent != list) {
                self.registry.tell(&node, Message::Watches(list.clone()));
                assignment.sent = list;
            }
        }
    }

    /// Files and containers go to the component's nodes, or to all if it names none. A version is
    /// asked for by one agent: that of the instance's node, or else the first.
    fn list_for(&self, node: &String) -> v1::Watches {
        let is_first = self.agents.keys().next() == Some(node);
        let watches = self.specs.iter().filter_map(|(key, spec)| {
            let Watcher::Agent(target) = &spec.watcher else { return None };
            let stands_in = || match spec.source {
                Source::Version => {
                    is_first && !spec.nodes.iter().any(|own| self.agents.contains_key(own))
                }
                _ => spec.nodes.is_empty(),
            };
            (spec.nodes.contains(node) || stands_in())
                .then(|| v1::Watch { key: key.clone(), target: Some(target.clone()) })
        });
        v1::Watches { watches: watches.collect() }
    }
}
