//! The nodes worth planning with. Of a large fleet, a plan needs few, and copying all takes long.

use std::{cmp::Reverse, collections::BTreeMap};

use insitu_model::{CPU, NodeStatus, System};

use super::{Registry, node::Node, status::status};

/// Spare nodes of each kind, beyond those for the system's tests.
const SPARE: usize = 32;
/// Room for a tester and its copies.
const SPARE_PER_TEST: usize = 4;
/// For each spare, so many are looked at again, as tests may have been placed since the ranking.
const CANDIDATES: usize = 4;

/// Of each kind of node, with the same abilities and allow-lists, the names from the least busy on.
/// Like the readings, it is made anew each second, so that no run waits for it.
#[derive(Default)]
pub(super) struct Ranking(Vec<Vec<String>>);

impl Ranking {
    /// Empty for a fleet that is too small for a shortlist.
    pub fn of(nodes: &BTreeMap<String, Node>) -> Self {
        if nodes.len() < SPARE * CANDIDATES {
            return Self::default();
        }
        let mut kinds = Vec::<Vec<(&String, &Node)>>::new();
        for (name, node) in nodes.iter().filter(|(_, node)| takes_tests(node)) {
            let is_alike = |it: &Node| it.abilities == node.abilities && it.allows == node.allows;
            match kinds.iter_mut().find(|kind| is_alike(kind[0].1)) {
                Some(kind) => kind.push((name, node)),
                None => kinds.push(vec![(name, node)]),
            }
        }
        let names = |kind| least_busy_first(kind).map(|(name, _)| name.clone()).collect();
        Self(kinds.into_iter().map(names).collect())
    }
}

impl Registry {
    /// The nodes that the system names or has gates at, and of each kind the least busy others.
    /// `None` if that would not be far fewer than all.
    pub fn shortlist(&self, system: &System) -> Option<Vec<NodeStatus>> {
        let (state, spare) = (self.state.lock(), SPARE + system.tests.len() * SPARE_PER_TEST);
        if state.ranking.0.is_empty() || state.nodes.len() < spare * CANDIDATES {
            return None;
        }
        let find = |name: &str| state.nodes.get_key_value(name);
        let mut chosen = BTreeMap::from_iter(named_nodes(system).filter_map(find));
        chosen.extend(state.nodes.iter().filter(|(_, node)| {
            node.gates.iter().any(|gate| system.components.contains_key(&gate.component))
                && node.is_online()
        }));
        for kind in &state.ranking.0 {
            let able = kind.iter().filter_map(|name| find(name)).filter(|it| takes_tests(it.1));
            chosen.extend(least_busy_first(able.take(spare * CANDIDATES).collect()).take(spare));
        }
        let status =
            |(name, node): (&String, _)| status(name, node, self.keep_free(system, name, node));
        Some(chosen.into_iter().map(status).collect())
    }
}

fn takes_tests(node: &Node) -> bool {
    node.is_online() && !node.drained
}

fn least_busy_first<'a>(
    mut nodes: Vec<(&'a String, &'a Node)>,
) -> impl Iterator<Item = (&'a String, &'a Node)> {
    nodes.sort_by_cached_key(|(_, node)| Reverse(free_cpu(node)));
    nodes.into_iter()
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
            assert_eq!(registry.shortlist(&system).is_some(), number >= SPARE * CANDIDATES);
            let free = [(CPU.into(), number as u64)].into();
            let hello = Hello {
                node: format!("n{number}"),
                abilities: Vec::from_iter((number == 2).then(|| "docker".into())),
                reading: Some(Reading { free, ..Reading::default() }),
                wire_version: WIRE_VERSION,
                ..Hello::default()
            };
            sessions.push(registry.attach(hello).unwrap());
            let mut state = registry.state.lock();
            state.ranking = Ranking::of(&state.nodes);
        }
        let names = registry.shortlist(&system).unwrap().into_iter().map(|node| node.name);
        let expected = [1, 2].into_iter().chain(1000 - SPARE..1000).map(|it| format!("n{it}"));
        assert!(names.eq(expected));

        // What has happened since the ranking counts.
        registry.detach(&sessions[999].0);
        let needs = [(CPU, 500)].into_iter().collect();
        registry.state.lock().nodes.get_mut("n998").unwrap().reserve(&needs);
        let names = registry.shortlist(&system).unwrap().into_iter().map(|node| node.name);
        assert!(names.eq([1, 2].into_iter().chain(998 - SPARE..998).map(|it| format!("n{it}"))));
    }
}
