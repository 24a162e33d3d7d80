//! Nodes, links and shortest distances, without ever holding a full matrix of a large network.

mod distances;
mod graph;
mod trees;

use std::sync::OnceLock;

use crate::problem::within_limit;
use crate::{Error, MAX_NODES, Violation};
pub(crate) use distances::Distances;
use graph::Graph;
use trees::Trees;

/// A core of at most this many nodes keeps each row of distances once it has been computed.
const CACHED_CORE: usize = 256;

/// Build it once and share it between solves: it remembers distances.
#[derive(Debug)]
pub struct Network {
    nodes: usize,
    /// `None` puts every two nodes at distance 1.
    links: Option<Topology>,
}

#[derive(Debug)]
struct Topology {
    graph: Graph,
    island: Vec<u32>,
    /// By island: no two of its nodes are farther apart.
    span: Vec<u64>,
    trees: Trees,
    /// By core node; empty for a large core.
    rows: Vec<OnceLock<Vec<u64>>>,
}

impl Network {
    /// Every two nodes are at distance 1.
    pub fn complete(nodes: usize) -> Self {
        Self { nodes, links: None }
    }

    /// Each link is `(one end, other end, length)` and works both ways.
    ///
    /// # Errors
    /// A link names a node that does not exist, or there are more than [`MAX_NODES`].
    pub fn linked(
        nodes: usize,
        links: impl IntoIterator<Item = (usize, usize, u32)>,
    ) -> Result<Self, Error> {
        within_limit("nodes", nodes, MAX_NODES)?;
        let mut edges = Vec::new();
        for (index, (a, b, length)) in links.into_iter().enumerate() {
            if a.max(b) >= nodes {
                return Err(Violation::NodeOutOfRange { node: a.max(b), nodes }
                    .at(format!("links[{index}]")));
            }
            edges.push((a as u32, b as u32, length));
        }
        let graph = Graph::new(nodes, &edges);
        let (island, span) = graph.islands();
        let trees = Trees::new(&graph);
        let core = trees.core.nodes();
        let rows = vec![OnceLock::new(); if core <= CACHED_CORE { core } else { 0 }];
        Ok(Self { nodes, links: Some(Topology { graph, island, span, trees, rows }) })
    }

    pub fn nodes(&self) -> usize {
        self.nodes
    }

    /// The length of the shortest route, if both nodes exist and there is one.
    pub fn distance(&self, from: usize, to: usize) -> Option<u64> {
        (from.max(to) < self.nodes).then(|| Distances::new(self).distance(from, to))?
    }

    /// Two nodes reach each other when they are on the same island.
    pub(crate) fn island(&self, node: usize) -> usize {
        self.links.as_ref().map_or(0, |links| links.island[node] as usize)
    }

    pub(crate) fn islands(&self) -> usize {
        self.links.as_ref().map_or(1, |links| links.span.len())
    }

    /// Whether any distance costs next to nothing. If not, far ones need a long search.
    pub(crate) fn measures_quickly(&self) -> bool {
        self.links.as_ref().is_none_or(|links| !links.rows.is_empty())
    }

    /// No node that reaches `node` is farther from it.
    pub(crate) fn farthest_bound(&self, node: usize) -> u64 {
        self.links.as_ref().map_or(1, |links| links.span[self.island(node)])
    }
}
