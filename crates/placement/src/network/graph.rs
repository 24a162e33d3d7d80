//! Adjacency lists, and Dijkstra's algorithm as a walk that can pause.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub(super) const UNREACHED: u64 = u64::MAX;

#[derive(Debug)]
pub(super) struct Graph {
    starts: Vec<usize>,
    /// `(neighbour, length)`, shortest first for each node.
    edges: Vec<(u32, u32)>,
}

impl Graph {
    pub fn new(nodes: usize, links: &[(u32, u32, u32)]) -> Self {
        let both_ways = || {
            links.iter().filter(|(a, b, _)| a != b).flat_map(|&(a, b, l)| [(a, b, l), (b, a, l)])
        };
        let mut starts = vec![0; nodes + 1];
        both_ways().for_each(|(from, ..)| starts[from as usize + 1] += 1);
        (0..nodes).for_each(|node| starts[node + 1] += starts[node]);
        let mut next = starts.clone();
        let mut edges = vec![(0, 0); starts[nodes]];
        for (from, to, length) in both_ways() {
            edges[next[from as usize]] = (to, length);
            next[from as usize] += 1;
        }
        for range in starts.windows(2) {
            edges[range[0]..range[1]].sort_unstable_by_key(|&(to, length)| (length, to));
        }
        Self { starts, edges }
    }

    pub fn nodes(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn edges(&self, node: usize) -> &[(u32, u32)] {
        &self.edges[self.starts[node]..self.starts[node + 1]]
    }

    /// The connected component of each node, and for each component a limit on its distances.
    pub fn islands(&self) -> (Vec<u32>, Vec<u64>) {
        let mut island = vec![u32::MAX; self.nodes()];
        let mut spans = Vec::new();
        let mut queue = std::collections::VecDeque::new();
        for first in 0..self.nodes() {
            if island[first] != u32::MAX {
                continue;
            }
            let mut deepest = 0;
            island[first] = spans.len() as u32;
            queue.push_back((first, 0));
            while let Some((node, depth)) = queue.pop_front() {
                deepest = deepest.max(depth);
                for &(next, length) in self.edges(node) {
                    if std::mem::replace(&mut island[next as usize], spans.len() as u32) == u32::MAX
                    {
                        queue.push_back((next as usize, depth + u64::from(length)));
                    }
                }
            }
            spans.push(2 * deepest);
        }
        (island, spans)
    }
}

/// Visits nodes nearest first. Its cost follows the nodes visited, even beside a node with many links,
/// because the queue holds only the next unused edge of each.
#[derive(Default)]
pub(super) struct Walk {
    pub distance: Vec<u64>,
    visited: Vec<u32>,
    /// `(distance at the edge's far end, its near end, its position there)`.
    queue: BinaryHeap<Reverse<(u64, u32, u32)>>,
}

impl Walk {
    /// Forgets the last walk and visits `source`.
    pub fn start(&mut self, graph: &Graph, source: usize) {
        self.distance.resize(graph.nodes(), UNREACHED);
        self.visited.drain(..).for_each(|node| self.distance[node as usize] = UNREACHED);
        self.queue.clear();
        self.visit(graph, source as u32, 0);
    }

    pub fn source(&self) -> Option<usize> {
        self.visited.first().map(|&node| node as usize)
    }

    pub fn next(&mut self, graph: &Graph) -> Option<(usize, u64)> {
        loop {
            let Reverse((distance, from, position)) = self.queue.pop()?;
            let (node, _) = graph.edges(from as usize)[position as usize];
            let fresh = self.distance[node as usize] == UNREACHED;
            if fresh {
                self.visit(graph, node, distance);
            }
            self.enqueue(graph, from, position as usize + 1);
            if fresh {
                return Some((node as usize, distance));
            }
        }
    }

    fn visit(&mut self, graph: &Graph, node: u32, distance: u64) {
        self.distance[node as usize] = distance;
        self.visited.push(node);
        self.enqueue(graph, node, 0);
    }

    fn enqueue(&mut self, graph: &Graph, from: u32, skip: usize) {
        let mut edges = graph.edges(from as usize).iter().enumerate().skip(skip);
        if let Some((position, &(_, length))) =
            edges.find(|(_, edge)| self.distance[edge.0 as usize] == UNREACHED)
        {
            self.queue.push(Reverse((
                self.distance[from as usize] + u64::from(length),
                from,
                position as u32,
            )));
        }
    }
}
