//! What the system file alone says about isolating each component.

use insitu_model::{Address, System, Technique};

use crate::{Error, Snapshot, fleet::Fleet, graph::Graph, reach::Isolator};

/// One component's standing, supposing that every instance that can have a gate has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    /// Tag, block and duplicate, each with the reason why it does not hold, if there is one.
    pub obstacles: [(Technique, Option<String>); 3],
    /// Whether its protocol has room for the tag.
    pub takes_tag: bool,
    /// The technique that a test which writes here would get here, or why it would not run.
    pub writing: Result<Technique, String>,
}

/// In the order of the system's components.
pub fn standings(system: &System) -> Result<Vec<Standing>, Error> {
    let (graph, snapshot) = (Graph::new(system), Snapshot { embedded: true, ..Default::default() });
    let mut isolator = Isolator::new(&graph, &Fleet::new(system, &snapshot)?, &[]);
    let everywhere = |index: usize, holds: fn(&Address) -> bool| {
        graph.components[index].instances().all(|(_, address)| holds(address))
    };
    for (index, gates) in isolator.policy.gates.iter_mut().enumerate() {
        gates.at_every_instance = everywhere(index, Address::is_http);
    }
    let standing = |index| {
        let takes_tag = everywhere(index, |at| at.is_http() || at.scheme().starts_with("mqtt"));
        let first = |written: Vec<(usize, Technique)>| {
            written.first().map_or(Technique::ReadOnly, |&(_, technique)| technique)
        };
        Standing {
            obstacles: [Technique::Tag, Technique::Block, Technique::Duplicate]
                .map(|technique| (technique, isolator.policy.obstacle(index, technique))),
            takes_tag,
            writing: isolator.try_writing_at(index, takes_tag).map(first),
        }
    };
    Ok((0..graph.len()).map(standing).collect())
}
