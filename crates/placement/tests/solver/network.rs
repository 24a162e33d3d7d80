use fastrand::Rng;
use insitu_placement::Network;

use crate::random::{Edge, links};

fn bellman_ford(nodes: usize, links: &[Edge], source: usize) -> Vec<Option<u64>> {
    let mut distance: Vec<Option<u64>> =
        (0..nodes).map(|node| (node == source).then_some(0)).collect();
    loop {
        let before = distance.clone();
        for (from, to, length) in
            links.iter().flat_map(|&(a, b, length)| [(a, b, length), (b, a, length)])
        {
            distance[to] = distance[from]
                .map(|so_far| so_far + u64::from(length))
                .into_iter()
                .chain(distance[to])
                .min();
        }
        if distance == before {
            return distance;
        }
    }
}

#[test]
fn distances_match_bellman_ford_on_forests_and_on_small_and_large_cores() {
    for (seed, (nodes, count)) in
        [(1, 2), (6, 9), (40, 25), (40, 45), (200, 110), (500, 330), (500, 900)]
            .into_iter()
            .enumerate()
    {
        let mut rng = Rng::with_seed(seed as u64);
        let links = links(&mut rng, nodes, count);
        let network = Network::linked(nodes, links.clone()).unwrap();
        for source in 0..nodes.min(12) {
            let found: Vec<_> = (0..nodes).map(|node| network.distance(source, node)).collect();
            assert_eq!(found, bellman_ford(nodes, &links, source), "seed {seed}, from {source}");
        }
    }
}

#[test]
fn distances_match_bellman_ford_in_a_deep_tree() {
    let mut rng = Rng::with_seed(1);
    let links: Vec<Edge> = (1..300_usize)
        .map(|node| (node, rng.usize(node.saturating_sub(3)..node), rng.u32(..)))
        .collect();
    let network = Network::linked(300, links.clone()).unwrap();
    for source in (0..300).step_by(23) {
        let found: Vec<_> = (0..300).map(|node| network.distance(source, node)).collect();
        assert_eq!(found, bellman_ford(300, &links, source));
    }
}

#[test]
fn a_node_that_does_not_exist_has_no_distance_and_no_links() {
    let network = Network::complete(2);
    assert_eq!(
        [network.distance(0, 0), network.distance(0, 1), network.distance(0, 2)],
        [Some(0), Some(1), None]
    );
    assert_eq!(
        Network::linked(2, [(0, 2, 1)]).unwrap_err().to_string(),
        "links[0]: there is no node 2 among 2"
    );
}
