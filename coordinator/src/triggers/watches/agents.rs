//! Hands watches to agents, and hears what they see.

use std::sync::Arc;

use insitu_model::Source;
use insitu_proto::v1::{self, Observation, to_agent::Message};

use super::{ANYWHERE, Present, Watches, spec::Watcher};
use crate::Coordinator;

pub(super) struct Assignment {
    /// Tells one connection of a node from the next.
    connection: Arc<()>,
    sent: v1::Watches,
}

/// An agent's part in watching, for as long as its connection lasts.
pub(crate) struct Attendance {
    coordinator: Arc<Coordinator>,
    node: String,
    connection: Arc<()>,
}

impl Attendance {
    pub fn begin(coordinator: Arc<Coordinator>, node: String) -> Self {
        let connection = Arc::new(());
        let mut watches = coordinator.triggers.watches.lock();
        let assignment = Assignment { connection: connection.clone(), sent: Default::default() };
        watches.agents.insert(node.clone(), assignment);
        watches.assign(&coordinator);
        drop(watches);
        Self { coordinator, node, connection }
    }

    pub fn hear(&self, Observation { key, parts, unready }: &Observation) {
        let mut watches = self.coordinator.triggers.watches.lock();
        let assigned = watches.agents.get(&self.node).map(|assignment| &assignment.sent.watches);
        if !assigned.is_some_and(|assigned| assigned.iter().any(|watch| watch.key == *key)) {
            return;
        }
        let place = match watches.specs.get(key).map(|spec| spec.source) {
            Some(Source::Version) => ANYWHERE,
            Some(Source::Files | Source::Container) => &self.node,
            _ => return,
        };
        let present = Present {
            sees_something: !parts.is_empty(),
            unready: unready.clone(),
            instances: vec![],
        };
        let parts = parts.clone().into_iter().collect();
        watches.observe(&self.coordinator, (key, place), Some(&self.node), parts, present);
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        let mut watches = self.coordinator.triggers.watches.lock();
        let assignment = watches.agents.get(&self.node);
        if assignment.is_some_and(|current| Arc::ptr_eq(&current.connection, &self.connection)) {
            watches.agents.remove(&self.node);
            watches.present.values_mut().for_each(|places| drop(places.remove(&self.node)));
            watches.assign(&self.coordinator);
        }
    }
}

impl Watches {
    /// Files and containers go to the component's nodes, or to all if it names none. A version is
    /// asked for by one agent: that of the instance's node, or else any.
    pub(super) fn assign(&mut self, coordinator: &Coordinator) {
        let mut lists = std::collections::HashMap::<String, v1::Watches>::new();
        for (key, spec) in &self.specs {
            let Watcher::Agent(target) = &spec.watcher else { continue };
            let mut nodes: Vec<_> =
                spec.nodes.iter().filter(|node| self.agents.contains_key(*node)).collect();
            nodes.sort();
            nodes.dedup();
            if spec.source == Source::Version && nodes.is_empty() {
                nodes.extend(self.agents.keys().next());
            } else if spec.nodes.is_empty() {
                nodes.extend(self.agents.keys());
            }
            for node in nodes {
                let watch = v1::Watch { key: key.clone(), target: Some(target.clone()) };
                lists.entry(node.clone()).or_default().watches.push(watch);
            }
        }
        for (node, assignment) in &mut self.agents {
            let list = lists.remove(node).unwrap_or_default();
            if assignment.sent != list {
                coordinator.nodes.tell(node, Message::Watches(list.clone()));
                assignment.sent = list;
            }
        }
    }
}
