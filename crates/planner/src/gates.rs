//! Which agent drives the gate of each instance. The gate still has to prove it when the test runs.

use std::collections::HashSet;

use insitu_model::{Address, GateStatus};

use crate::{fleet::Fleet, graph::Graph};

#[derive(Clone, Default)]
pub(crate) struct Gates<'a> {
    /// An instance's address, and the agent that most likely has its gate.
    pub drivers: Vec<(&'a Address, &'a str)>,
    /// There are as many gates as instances.
    pub at_every_instance: bool,
    /// Some gate seems to belong to a replica that the file does not list.
    pub has_unlisted: bool,
    pub dirty: Option<&'a str>,
    /// The gates that may be this system's, each with an agent that reports it.
    pub candidates: Vec<(&'a str, &'a GateStatus)>,
}

/// By component.
pub(crate) fn find<'a>(graph: &Graph<'a>, fleet: &Fleet<'a>) -> Vec<Gates<'a>> {
    let mut reported: Vec<Vec<(&str, &GateStatus)>> = vec![Vec::new(); graph.len()];
    for node in &fleet.agents {
        for gate in &node.gates {
            if let Some(index) = graph.index(&gate.component) {
                reported[index].push((&node.name, gate));
            }
        }
    }
    let match_up = |(index, reported): (usize, Vec<(&'a str, &'a GateStatus)>)| {
        let instances = || graph.components[index].instances();
        let drivers: Vec<_> = (instances().filter(|(_, address)| address.is_http()))
            .filter_map(|(node, address)| {
                let unlikely = |(agent, gate): &&(&str, &GateStatus)| {
                    (
                        !gate.may_serve(graph.system, agent),
                        node != Some(agent),
                        gate.port != address.port(),
                    )
                };
                reported.iter().min_by_key(unlikely).map(|&(agent, _)| (address, agent))
            })
            .collect();
        let distinct: HashSet<&str> = reported.iter().map(|(_, gate)| gate.id.as_str()).collect();
        let mut reported = reported;
        reported.retain(|(agent, gate)| gate.may_serve(graph.system, agent));
        // Another system may have a component of this name, so only the likeliest gates count.
        let is_on_its_node =
            |agent: &str| instances().any(|(node, _)| node.is_none_or(|node| node == agent));
        let is_at_its_port = |gate: &GateStatus| instances().any(|(_, at)| at.port() == gate.port);
        let gates_where = |on_node: bool, at_port: bool| {
            let likely = reported.iter().filter(|(agent, gate)| {
                (!on_node || is_on_its_node(agent)) && (!at_port || is_at_its_port(gate))
            });
            likely.map(|(_, gate)| &gate.id).collect::<HashSet<_>>().len()
        };
        let listed = instances().count();
        let mut counts = [(true, true), (true, false), (false, true), (false, false)]
            .into_iter()
            .map(|(on_node, at_port)| gates_where(on_node, at_port));
        Gates {
            has_unlisted: gates_where(false, false) > listed
                && counts.find(|&count| count >= listed) != Some(listed),
            at_every_instance: !drivers.is_empty() && drivers.len().min(distinct.len()) == listed,
            dirty: reported.iter().find_map(|(_, gate)| gate.dirty.as_deref()),
            drivers,
            candidates: reported.clone(),
        }
    };
    reported.into_iter().enumerate().map(match_up).collect()
}
