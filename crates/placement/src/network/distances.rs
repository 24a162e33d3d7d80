use super::graph::{UNREACHED, Walk};
use super::{Network, Topology};

/// Measures distances, with scratch space for one thread. Questions with the same `from` share one search.
pub(crate) struct Distances<'a> {
    network: &'a Network,
    core_walk: Walk,
    walk: Walk,
}

impl<'a> Distances<'a> {
    pub fn new(network: &'a Network) -> Self {
        Self { network, core_walk: Walk::default(), walk: Walk::default() }
    }

    pub fn distance(&mut self, from: usize, to: usize) -> Option<u64> {
        let Some(links) = &self.network.links else { return Some(u64::from(from != to)) };
        let ((from_root, up), (to_root, down)) = (links.trees.root(from), links.trees.root(to));
        if from_root == to_root {
            Some(links.trees.distance(from, to))
        } else {
            (links.island[from] == links.island[to])
                .then(|| up + self.across_core(links, from_root, to_root) + down)
        }
    }

    /// The nodes that `source` reaches, with their distances, nearest first and found on demand.
    pub fn outward(&mut self, source: usize) -> impl Iterator<Item = (usize, u64)> {
        let Network { nodes, links } = self.network;
        if let Some(links) = links {
            self.walk.start(&links.graph, source);
        }
        let mut others = (source + 1..*nodes).chain(0..source).map(|node| (node, 1));
        std::iter::once((source, 0)).chain(std::iter::from_fn(move || match links {
            Some(links) => self.walk.next(&links.graph),
            None => others.next(),
        }))
    }

    fn across_core(&mut self, links: &Topology, from: usize, to: usize) -> u64 {
        let (core, walk) = (&links.trees.core, &mut self.core_walk);
        if let Some(row) = links.rows.get(from) {
            return row.get_or_init(|| {
                walk.start(core, from);
                while walk.next(core).is_some() {}
                walk.distance.clone()
            })[to];
        }
        if walk.source() != Some(from) {
            walk.start(core, from);
        }
        while walk.distance[to] == UNREACHED && walk.next(core).is_some() {}
        walk.distance[to]
    }
}
