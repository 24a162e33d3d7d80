//! How each component can be isolated, by the same rules as a plan.

use std::sync::LazyLock;

use insitu_model::{ByComponent, Component, System, Technique};

use crate::{
    Error, IsolationError, Obstacles, Snapshot, fleet::Fleet, graph::Graph,
    reach::IsolationPlanner, rehearsal::missed_twin,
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
    let graph = Graph::new(system);
    let isolator = with_every_gate(&graph)?;
    let has_rehearsals = system.components.values().any(Component::calls_for_rehearsal);
    let rehearsed = has_rehearsals.then(|| system.for_rehearsal(""));
    let rehearsed = rehearsed.as_ref().map(Graph::new);
    let rehearser = rehearsed.as_ref().map(with_every_gate).transpose()?;
    let named = |written| ByComponent::numbered(system, written);
    let writing_at = |index, takes_tag| {
        let written = isolator.try_writing_at(index, takes_tag)?;
        let first = written.first().map_or(Technique::ReadOnly, |&(_, technique)| technique);
        let Some(rehearser) = &rehearser else { return Ok(first) };
        let twins = system.twins_to_rehearse(&named(written));
        let Some(twin) = twins.first().cloned() else { return Ok(first) };
        let why = match rehearser.try_writing_at(index, takes_tag) {
            Ok(written) => missed_twin(system, &twins, &named(written)),
            Err(error) => Some(error.to_string()),
        };
        why.map_or(Ok(first), |why| Err(IsolationError::NoRehearsal { twin, why }))
    };
    let options = |index: usize| {
        let mut addresses = graph.components[index].instances().map(|(_, address)| address);
        let takes_tag = addresses.all(|at| at.is_http() || at.is_broker());
        IsolationOptions {
            obstacles: [Technique::Tag, Technique::Block, Technique::Duplicate, Technique::Forward]
                .map(|technique| (technique, isolator.policy.obstacle(index, technique))),
            takes_tag,
            writing: writing_at(index, takes_tag),
        }
    };
    Ok((0..graph.len()).map(options).collect())
}

fn with_every_gate<'g, 'a>(graph: &'g Graph<'a>) -> Result<IsolationPlanner<'g, 'a>, Error> {
    static EMBEDDED: LazyLock<Snapshot> =
        LazyLock::new(|| Snapshot { embedded: true, ..Snapshot::default() });
    let mut isolator = IsolationPlanner::new(graph, &Fleet::new(graph.system, &EMBEDDED)?, &[]);
    for (gates, component) in isolator.policy.gates.iter_mut().zip(&graph.components) {
        gates.at_every_instance = component.instances().all(|(_, address)| address.is_http());
    }
    Ok(isolator)
}
