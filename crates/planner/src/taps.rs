//! The gates at which a component's business traffic can be seen. Each still has to prove it.

use std::collections::HashMap;

use indexmap::IndexMap;
use insitu_model::{Address, Component, System};

use crate::{
    Error, Snapshot,
    fleet::Fleet,
    gates::{self, Gates},
    graph::Graph,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TapPoints {
    pub gates: Vec<TapPoint>,
    /// There are more gates than instances, as behind a load balancer.
    pub has_unlisted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TapPoint {
    pub node: String,
    pub gate: String,
    /// The instances' addresses, with the likeliest first.
    pub addresses: Vec<Address>,
}

/// In the order of the system's components.
pub fn tap_points(system: &System, snapshot: &Snapshot) -> Result<Vec<TapPoints>, Error> {
    let graph = Graph::new(system);
    let fleet = Fleet::new(system, snapshot)?;
    let hosts = fleet.agents.iter().map(|node| (node.name.as_str(), node.host.as_str())).collect();
    let found = gates::find(&graph, &fleet);
    let each = found.iter().zip(&graph.components);
    Ok(each.map(|(gates, component)| of_component(component, gates, &hosts)).collect())
}

fn of_component(component: &Component, gates: &Gates, hosts: &HashMap<&str, &str>) -> TapPoints {
    let is_named = |agent| component.instances().any(|(node, _)| node == Some(agent));
    // Agents that share a state folder report the same gates.
    let mut drivers = IndexMap::new();
    for &(agent, gate) in &gates.candidates {
        let place = (&gate.id, hosts.get(agent));
        if is_named(agent) || !drivers.contains_key(&place) {
            drivers.insert(place, (agent, gate));
        }
    }
    let points = drivers.into_values().map(|(agent, gate)| {
        let mut instances: Vec<_> = component.instances().filter(|(_, at)| at.is_http()).collect();
        instances.sort_by_key(|(node, at)| (*node != Some(agent), at.port() != gate.port));
        let addresses = instances.into_iter().map(|(_, address)| address.clone()).collect();
        TapPoint { node: agent.into(), gate: gate.id.clone(), addresses }
    });
    TapPoints { gates: points.collect(), has_unlisted: gates.has_unlisted }
}
