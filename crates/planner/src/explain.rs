//! Explanations for a reviewer, computed on demand as a run does not need them.

use insitu_model::{PlannedTest, System};

use crate::{
    Error, Snapshot, demand, fleet::Fleet, graph::Graph, reach::IsolationPlanner, select::Choice,
};

/// How a node compares as the place of a test's tester.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// It can take the tester, at this total distance from the components under test.
    At(u64),
    /// It cannot. The text follows the node's name: `has no link to home`.
    Not(String),
}

/// Every node as a place for this test's tester, the best first.
pub fn alternatives(
    system: &System,
    snapshot: &Snapshot,
    planned: &PlannedTest,
) -> Result<Vec<(Fit, String)>, Error> {
    let (Some(test), Some(tester)) = (system.test(&planned.name), planned.parts.first()) else {
        return Ok(Vec::new());
    };
    let (graph, fleet) = (Graph::new(system), Fleet::new(system, snapshot)?);
    let choice = Choice {
        name: &planned.name,
        test,
        why: String::new(),
        urgent: false,
        only_at: Vec::new(),
    };
    let isolation = IsolationPlanner::new(&graph, &fleet, &snapshot.marks).isolate(&choice);
    let isolation = isolation.map_err(Error::Unisolable)?;
    let instance = (demand::instances(system, &choice, &isolation).into_iter().flatten())
        .find(|(_, address)| Some(*address) == planned.instance.as_ref());
    let conditions = demand::tester_conditions(system, &fleet, &choice, &isolation, instance);
    let online = fleet.agents.iter().enumerate().map(|(agent, node)| {
        let distance = || Fit::At(fleet.distance(agent, &conditions).unwrap_or(0));
        let fit = fleet.why_not(agent, &conditions, &tester.needs);
        (fit.map_or_else(distance, Fit::Not), node.name.clone())
    });
    let offline = snapshot.nodes.iter().filter(|node| !node.online);
    let offline = offline.map(|node| (Fit::Not("is offline".into()), node.name.clone()));
    let mut all: Vec<_> = online.chain(offline).collect();
    all.sort();
    Ok(all)
}
