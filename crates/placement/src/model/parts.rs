//! Splits a problem into parts that share no node, so that each is solved and proved alone.

use petgraph::unionfind::UnionFind;

use crate::{Problem, Tester};

#[derive(Debug, Clone, Default)]
pub(crate) struct Part {
    pub testers: Vec<usize>,
    pub nodes: Vec<usize>,
}

/// Smallest first, so that time left over by a quick proof goes to the larger parts.
pub(crate) fn split(problem: &Problem) -> Vec<Part> {
    let network = problem.network;
    if network.nodes() == 0 {
        return Vec::new();
    }
    let mut groups = UnionFind::<usize>::new(network.islands());
    let mut roams = false;
    let mut homes = Vec::with_capacity(problem.testers.len());
    for tester in &problem.testers {
        let home = match tester {
            Tester::Near { targets, .. } => {
                roams |= targets.is_empty();
                targets.first().map_or(0, |&target| network.island(target))
            }
            Tester::Options(choices) => {
                let home = choices.first().map_or(0, |choice| network.island(choice.node));
                for choice in choices {
                    groups.union(home, network.island(choice.node));
                }
                home
            }
        };
        homes.push(home);
    }
    let group = if roams { vec![0; network.islands()] } else { groups.into_labeling() };
    let mut parts = vec![Part::default(); network.islands()];
    homes
        .into_iter()
        .enumerate()
        .for_each(|(tester, home)| parts[group[home]].testers.push(tester));
    (0..network.nodes()).for_each(|node| parts[group[network.island(node)]].nodes.push(node));
    parts.retain(|part| !part.testers.is_empty());
    // Testers with one target then sit together in memory, and share searches of the network.
    let first_target = |&tester: &usize| match &problem.testers[tester] {
        Tester::Near { targets, .. } => targets.first().copied(),
        Tester::Options(_) => None,
    };
    parts.iter_mut().for_each(|part| part.testers.sort_by_cached_key(first_target));
    parts.sort_by_key(|part| part.testers.len());
    parts
}
