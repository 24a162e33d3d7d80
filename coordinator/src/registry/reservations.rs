//! Reservations of nodes' capacity and of components. A plan only proposes: reserving checks again.

use std::{collections::BTreeMap, sync::Arc};

use insitu_model::{CPU, PlannedTest, Resources, System, show_amount};
use tokio::sync::watch;

use super::{Registry, locks::Claim, node::Node, status::offered};

pub(crate) enum NotNow {
    /// Other tests have the room or the components, and will give them back.
    Busy,
    /// Waiting for other tests would not help.
    Unavailable(String),
}

/// A test's room and components, held until it is dropped.
pub(crate) struct Reservation {
    registry: Arc<Registry>,
    room: BTreeMap<String, Resources>,
    claim: Claim,
}

/// The components of a test that was given up with a lost node, where it may still be writing.
pub(super) struct Orphan {
    nodes: Vec<String>,
    claim: Claim,
}

impl Orphan {
    fn may_write(&self, nodes: &BTreeMap<String, Node>) -> bool {
        self.claim.writes_without_lease()
            && self.nodes.iter().filter_map(|name| nodes.get(name)).any(Node::may_still_be_testing)
    }
}

impl super::State {
    pub(super) fn release_orphans(&mut self) {
        let ended = self.orphans.extract_if(.., |orphan| !orphan.may_write(&self.nodes));
        ended.for_each(|orphan| self.locks.release(&orphan.claim));
    }
}

impl Registry {
    pub fn releases(&self) -> watch::Receiver<()> {
        self.released.subscribe()
    }

    /// Reserves all of a test's parts and components, or none.
    pub fn reserve(
        self: &Arc<Self>,
        system: &System,
        test: &PlannedTest,
    ) -> Result<Reservation, NotNow> {
        let (room, claim) = (room_by_node(test), Claim::of(system, test));
        let mut state = self.state.lock();
        if !state.locks.admits(&claim) {
            return Err(NotNow::Busy);
        }
        let driver_nodes = test.gates.iter().map(|gate| &gate.node);
        if let Some(name) = room
            .keys()
            .chain(driver_nodes)
            .find(|name| !state.nodes.get(*name).is_some_and(Node::is_online))
        {
            return Err(NotNow::Unavailable(format!("the node {name} is offline")));
        }
        for (name, needs) in &room {
            let Some(node) = state.nodes.get(name) else { continue };
            if node.drained {
                return Err(NotNow::Unavailable(format!("the node {name} is drained")));
            }
            let mut free = offered(node, &self.keep_free(system, name, node));
            let is_idle = node.reserved.iter().all(|(_, amount)| amount == 0);
            free.subtract(&node.reserved);
            // Free CPU changes from second to second, and a lone test at low priority takes only what is spare.
            match free.shortfalls(needs).find(|&(resource, ..)| !(is_idle && resource == CPU)) {
                None => {}
                Some(_) if !is_idle => return Err(NotNow::Busy),
                Some((resource, needed, left)) => {
                    let [needed, left] = [needed, left].map(|amount| show_amount(resource, amount));
                    return Err(NotNow::Unavailable(format!(
                        "{name} now offers {left} {resource} of the {needed} needed"
                    )));
                }
            }
        }
        Ok(self.take(&mut state, room, claim))
    }

    /// Reserves for a test that is already running.
    pub fn reserve_anyway(self: &Arc<Self>, system: &System, test: &PlannedTest) -> Reservation {
        self.take(&mut self.state.lock(), room_by_node(test), Claim::of(system, test))
    }

    fn take(
        self: &Arc<Self>,
        state: &mut super::State,
        room: BTreeMap<String, Resources>,
        claim: Claim,
    ) -> Reservation {
        room.iter()
            .for_each(|(name, needs)| state.nodes.entry(name.clone()).or_default().reserve(needs));
        state.locks.take(&claim);
        Reservation { registry: self.clone(), room, claim }
    }
}

fn room_by_node(test: &PlannedTest) -> BTreeMap<String, Resources> {
    let mut room = BTreeMap::<String, Resources>::new();
    test.parts.iter().for_each(|part| room.entry(part.node.clone()).or_default().add(&part.needs));
    room
}

impl Reservation {
    /// Gives the components back, and keeps the room.
    pub fn unlock(&mut self) {
        self.registry.state.lock().locks.release(&std::mem::take(&mut self.claim));
        self.registry.released.send_replace(());
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut state = self.registry.state.lock();
        for (name, needs) in &self.room {
            if let Some(node) = state.nodes.get_mut(name) {
                node.reserved.subtract(needs);
            }
        }
        let nodes = std::mem::take(&mut self.room).into_keys().collect();
        state.orphans.push(Orphan { nodes, claim: self.claim.clone() });
        state.release_orphans();
        self.registry.released.send_replace(());
    }
}
