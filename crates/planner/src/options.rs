//! How each component can be isolated, by the same rules as a plan.

use insitu_model::{Address, System, Technique};

use crate::{
    Error, IsolationError, Obstacles, Snapshot, fleet::Fleet, graph::Graph, reach::IsolationPlanner,
};

/// For one component, from the system file alone. It supposes that every instance that can have a gate has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IsolationOptions {
    /// Tag, block, duplicate and forward, each with the reason why it does not hold, if there is one.
    pub obstacles: [(Technique, Option<String>); 4],
    /// Whether its protocol has room for the tag.
    pub takes_tag: bool,
    /// The technique that a test which writes here would get here, or why it would not run.
    pub writing: Result<Technique, IsolationError>,
}

/// For each component, the technique that a tagged write gets there with the present gates and marks.
pub fn techniques(
    system: &System,
    snapshot: &Snapshot,
) -> Result<Vec<Result<Technique, Obstacles>>, Error> {
    let graph = Graph::new(system);
    let policy =
        IsolationPlanner::new(&graph, &Fleet::new(system, snapshot)?, &snapshot.marks).policy;
    Ok((0..graph.len()).map(|index| policy.technique(index)).collect())
}

/// In the order of the system's components.
pub fn isolation_options(system: &System) -> Result<Vec<IsolationOptions>, Error> {
    let (graph, snapshot) = (Graph::new(system), Snapshot { embedded: true, ..Default::default() });
    let mut isolator = IsolationPlanner::new(&graph, &Fleet::new(system, &snapshot)?, &[]);
    let everywhere = |index: usize, holds: fn(&Address) -> bool| {
        graph.components[index].instances().all(|(_, address)| holds(address))
    };
    for (index, gates) in isolator.policy.gates.iter_mut().enumerate() {
        gates.at_every_instance = everywhere(index, Address::is_http);
    }
    let options = |index| {
        let takes_tag = everywhere(index, |at| at.is_http() || at.is_broker());
        let first = |written: Vec<(usize, Technique)>| {
            written.first().map_or(Technique::ReadOnly, |&(_, technique)| technique)
        };
        IsolationOptions {
            obstacles: [Technique::Tag, Technique::Block, Technique::Duplicate, Technique::Forward]
                .map(|technique| (technique, isolator.policy.obstacle(index, technique))),
            takes_tag,
            writing: isolator.try_writing_at(index, takes_tag).map(first),
        }
    };
    Ok((0..graph.len()).map(options).collect())
}
