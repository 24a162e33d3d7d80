//! Answers for a reviewer, which a plan does not carry because a run has no use for them.

use insitu_model::{PlannedTest, System, Technique};

use crate::{
    Error, Snapshot, demand, fleet::Fleet, graph::Graph, policy::Policy, reach::Isolator,
    select::Choice,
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
    let isolation = Isolator::new(&graph, &fleet, &snapshot.marks).isolate(&choice);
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

/// For each component, the technique that a writing test gets on entering there, or what is missing.
pub fn techniques(
    system: &System,
    snapshot: &Snapshot,
) -> Result<Vec<Result<Technique, String>>, Error> {
    let (graph, fleet) = (Graph::new(system), Fleet::new(system, snapshot)?);
    let policy = Policy::new(&graph, &fleet, &snapshot.marks);
    let technique = |index| {
        let or_a_copy = |obstacles| match policy.duplicate_obstacle(index, false) {
            None => Ok(Technique::Duplicate),
            Some(obstacle) => Err(format!("{obstacles}; {obstacle}")),
        };
        policy.live_technique(index).clone().or_else(or_a_copy)
    };
    Ok((0..graph.len()).map(technique).collect())
}
