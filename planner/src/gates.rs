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
    pub dirty: Option<&'a str>,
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
                    (node != Some(agent), gate.port != address.port())
                };
                reported.iter().min_by_key(unlikely).map(|&(agent, _)| (address, agent))
            })
            .collect();
        let distinct: HashSet<&str> = reported.iter().map(|(_, gate)| gate.id.as_str()).collect();
        Gates {
            at_every_instance: !drivers.is_empty()
                && drivers.len().min(distinct.len()) == instances().count(),
            dirty: reported.iter().find_map(|(_, gate)| gate.dirty.as_deref()),
            drivers,
        }
    };
    reported.into_iter().enumerate().map(match_up).collect()
}
