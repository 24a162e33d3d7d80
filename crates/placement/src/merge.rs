//! Takes the best of two assignments, region by region (partition crossover).

use petgraph::unionfind::UnionFind;

use crate::model::{Model, Picks, Score};

/// Nodes are in one region when a tester is on one of them in `old` and on the other in `new`. Each region
/// can follow either assignment whatever the others do, so the result is feasible and no worse than both.
pub(crate) fn merge<const R: usize>(
    model: &Model<R>,
    old: &[Option<u32>],
    new: &[Option<u32>],
) -> Picks {
    let nodes = |item: usize| {
        [old[item], new[item]].map(|pick| pick.map(|pick| model.slot(item, pick).node))
    };
    let differing: Vec<usize> = (0..old.len()).filter(|&item| old[item] != new[item]).collect();
    let mut regions = UnionFind::<u32>::new(model.nodes.len());
    for &item in &differing {
        if let [Some(a), Some(b)] = nodes(item) {
            regions.union(a, b);
        }
    }
    let regions = regions.into_labeling();
    let region = |item: usize| {
        nodes(item).into_iter().flatten().next().map_or(0, |node| regions[node as usize] as usize)
    };

    let mut scores = vec![[Score::default(); 2]; model.nodes.len()];
    for &item in &differing {
        for (score, pick) in scores[region(item)].iter_mut().zip([old[item], new[item]]) {
            score.unplaced += usize::from(pick.is_none());
            score.loss += model.loss(item, pick);
        }
    }
    let mut merged = old.to_vec();
    for &item in &differing {
        let [old_score, new_score] = scores[region(item)];
        if new_score <= old_score {
            merged[item] = new[item];
        }
    }
    merged
}
