//! Splits a graph into a core and the trees that hang from it.
//!
//! Hosts under racks under zones are nearly all tree, and a route in a tree needs no search.

use super::graph::Graph;

#[derive(Debug, Clone, Copy, Default)]
struct TreeNode {
    parent: u32,
    /// An ancestor chosen so that any other is a logarithmic number of hops away (skew-binary jumps).
    jump: u32,
    level: u32,
    /// The tree's root, as a node of the core.
    root: u32,
    depth: u64,
}

#[derive(Debug)]
pub(super) struct Trees {
    places: Vec<TreeNode>,
    pub core: Graph,
}

impl Trees {
    pub fn new(graph: &Graph) -> Self {
        let nodes = graph.nodes();
        let mut degree: Vec<usize> = (0..nodes).map(|node| graph.edges(node).len()).collect();
        let mut in_core = vec![true; nodes];
        let mut leaves: Vec<usize> = (0..nodes).filter(|&node| degree[node] == 1).collect();
        let mut peeled = Vec::new();
        while let Some(leaf) = leaves.pop() {
            let Some(&(parent, length)) =
                graph.edges(leaf).iter().find(|edge| in_core[edge.0 as usize])
            else {
                continue;
            };
            in_core[leaf] = false;
            peeled.push((leaf, parent, length));
            degree[parent as usize] -= 1;
            if degree[parent as usize] == 1 {
                leaves.push(parent as usize);
            }
        }

        let mut places = vec![TreeNode::default(); nodes];
        let roots: Vec<usize> = (0..nodes).filter(|&node| in_core[node]).collect();
        for (root, &node) in roots.iter().enumerate() {
            places[node] = TreeNode {
                parent: node as u32,
                jump: node as u32,
                level: 0,
                root: root as u32,
                depth: 0,
            };
        }
        for (node, parent, length) in peeled.into_iter().rev() {
            let above = places[parent as usize];
            let far = places[above.jump as usize];
            let even = above.level - far.level == far.level - places[far.jump as usize].level;
            let jump = if even { far.jump } else { parent };
            let depth = above.depth + u64::from(length);
            places[node] =
                TreeNode { parent, jump, level: above.level + 1, root: above.root, depth };
        }

        let mut links = Vec::new();
        for &node in &roots {
            let inner = graph
                .edges(node)
                .iter()
                .filter(|edge| in_core[edge.0 as usize] && edge.0 as usize > node);
            links.extend(
                inner.map(|&(to, length)| (places[node].root, places[to as usize].root, length)),
            );
        }
        Self { places, core: Graph::new(roots.len(), &links) }
    }

    /// The core node above `node`, and the distance to it.
    pub fn root(&self, node: usize) -> (usize, u64) {
        (self.places[node].root as usize, self.places[node].depth)
    }

    /// The distance between two nodes of one tree.
    pub fn distance(&self, from: usize, to: usize) -> u64 {
        let place = |node: u32| &self.places[node as usize];
        let (mut low, mut high) = (from as u32, to as u32);
        if place(low).level < place(high).level {
            (low, high) = (high, low);
        }
        while place(low).level > place(high).level {
            let TreeNode { jump, parent, .. } = *place(low);
            low = if place(jump).level >= place(high).level { jump } else { parent };
        }
        while low != high {
            let (a, b) = (place(low), place(high));
            (low, high) = if a.jump == b.jump { (a.parent, b.parent) } else { (a.jump, b.jump) };
        }
        self.places[from].depth + self.places[to].depth - 2 * place(low).depth
    }
}
