//! The nodes worth planning with. Of a large fleet, a plan needs few, and copying all takes long.

use std::{cmp::Reverse, collections::BTreeMap};

use insitu_model::{CPU, NodeStatus, System};

use super::{Registry, node::Node, status::status};

/// Spare nodes of each kind, beyond those for the system's tests.
const SPARE: usize = 32;
/// Room for a tester and its copies.
const SPARE_PER_TEST: usize = 4;

/// Nodes with the same abilities and allow-lists, each with its free CPU.
type Kind<'a> = Vec<(u64, &'a String, &'a Node)>;

impl Registry {
    /// The nodes that the system names or has gates at, and of each kind the least busy others.
    /// `None` if that would not be far fewer than all.
    pub fn shortlist(&self, system: &System) -> Option<Vec<NodeStatus>> {
        let (state, spare) = (self.state.lock(), SPARE + system.tests.len() * SPARE_PER_TEST);
        if state.nodes.len() < spare * 4 {
            return None;
        }
        let named = named_nodes(system).filter_map(|name| state.nodes.get_key_value(name));
        let (mut chosen, mut kinds) = (BTreeMap::from_iter(named), Vec::<Kind>::new());
        for (name, node) in state.nodes.iter().filter(|(_, node)| node.is_online()) {
            if node.gates.iter().any(|gate| system.components.contains_key(&gate.component)) {
                chosen.insert(name, node);
            } else if !node.drained {
                let candidate = (free_cpu(node), name, node);
                let is_alike =
                    |it: &Node| it.abilities == node.abilities && it.allows == node.allows;
                match kinds.iter_mut().find(|kind| is_alike(kind[0].2)) {
                    Some(kind) => kind.push(candidate),
                    None => kinds.push(vec![candidate]),
                }
            }
        }
        for mut kind in kinds {
            if kind.len() > spare {
                kind.select_nth_unstable_by_key(spare, |&(free, name, _)| (Reverse(free), name));
            }
            chosen.extend(kind.into_iter().take(spare).map(|(_, name, node)| (name, node)));
        }
        let status =
            |(name, node): (&String, _)| status(name, node, self.keep_free(system, name, node));
        Some(chosen.into_iter().map(status).collect())
    }
}

fn named_nodes(system: &System) -> impl Iterator<Item = &str> {
    let of_components = system.components.values().flat_map(|component| {
        component.instances().filter_map(|(node, _)| node).chain(component.node.as_deref())
    });
    let linked = system.links.iter().flatten().flat_map(|link| &link.between);
    of_components.chain(linked.chain(system.nodes.keys()).map(String::as_str))
}

fn free_cpu(node: &Node) -> u64 {
    let measured = node.reading.scarce.get(CPU).unwrap_or(0);
    let offered = measured.min(node.capacity.get(CPU).unwrap_or(measured));
    offered.saturating_sub(node.reserved.get(CPU).unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use insitu_proto::{
        WIRE_VERSION,
        v1::{Hello, Reading},
    };

    use super::*;

    #[test]
    fn it_has_the_named_the_rare_and_the_least_busy_nodes() {
        let registry = Registry::fleet();
        let file = r#"{ "components": { "web": { "address": "http://web", "node": "n1" } } }"#;
        let system: System = serde_json::from_str(file).unwrap();
        let mut sessions = Vec::new();
        for number in 0..1000 {
            assert_eq!(registry.shortlist(&system).is_some(), number >= SPARE * 4);
            let free = [(CPU.into(), number as u64)].into();
            let hello = Hello {
                node: format!("n{number}"),
                abilities: Vec::from_iter((number == 2).then(|| "docker".into())),
                reading: Some(Reading { free, ..Reading::default() }),
                wire_version: WIRE_VERSION,
                ..Hello::default()
            };
            sessions.push(registry.attach(hello).unwrap());
        }
        let names = registry.shortlist(&system).unwrap().into_iter().map(|node| node.name);
        let expected = [1, 2].into_iter().chain(1000 - SPARE..1000).map(|it| format!("n{it}"));
        assert!(names.eq(expected));
    }
}
