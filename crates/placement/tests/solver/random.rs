//! Seeded problems, and answers worked out in the plainest way.

use fastrand::Rng;
use insitu_placement::{Choice, Network, Problem, Settings, Tester};

pub type Edge = (usize, usize, u32);

pub fn by_work(work: u64) -> Settings {
    Settings { time_limit: None, work: Some(work), threads: 1, ..Settings::default() }
}

pub fn near(needs: &[u64], targets: &[usize]) -> Tester {
    Tester::Near { needs: needs.to_vec(), targets: targets.to_vec(), forbidden: Vec::new() }
}

pub fn links(rng: &mut Rng, nodes: usize, count: usize) -> Vec<Edge> {
    (0..if nodes == 0 { 0 } else { count })
        .map(|_| (rng.usize(..nodes), rng.usize(..nodes), rng.u32(0..6)))
        .collect()
}

pub fn network(rng: &mut Rng, nodes: usize) -> Network {
    let count = rng.usize(nodes / 2..=2 * nodes);
    if rng.u8(..4) == 0 {
        Network::complete(nodes)
    } else {
        Network::linked(nodes, links(rng, nodes, count)).unwrap()
    }
}

/// Amounts are multiples of `unit`, give or take one; profits are multiples of `coin`.
pub fn problem<'a>(
    rng: &mut Rng,
    network: &'a Network,
    testers: usize,
    unit: u64,
    coin: i64,
) -> Problem<'a> {
    let nodes = network.nodes();
    let resources = rng.choice([0, 1, 1, 2, 2, 3, 3, 4, 6, 9]).unwrap();
    let roomy = 4 + 9 * testers as u64 / nodes.max(1) as u64;
    let amount = |rng: &mut Rng, most: u64| rng.u64(0..=most) * unit + rng.u64(0..=1);
    let needs = |rng: &mut Rng| (0..resources).map(|_| amount(rng, 8)).collect::<Vec<_>>();
    let some_nodes = |rng: &mut Rng, most: usize| {
        (0..rng.usize(0..=most.min(nodes))).map(|_| rng.usize(..nodes)).collect()
    };
    let capacity = (0..nodes)
        .map(|_| (0..resources).map(|_| (rng.u8(..8) > 0).then(|| amount(rng, roomy))).collect())
        .collect();
    let mut tester = |_| {
        if rng.u8(..4) > 0 {
            return Tester::Near {
                needs: needs(rng),
                targets: some_nodes(rng, 3),
                forbidden: some_nodes(rng, 1),
            };
        }
        let mut choice = |node| {
            rng.bool().then(|| Choice {
                node,
                profit: rng.i64(-9..=9) * coin + rng.i64(0..=1),
                needs: needs(rng),
            })
        };
        Tester::Options((0..nodes).rev().filter_map(&mut choice).collect())
    };
    let testers = (0..testers).map(&mut tester).collect();
    let weights =
        if rng.bool() { (0..resources).map(|_| rng.u32(0..4)).collect() } else { Vec::new() };
    Problem { network, max_profit: rng.i64(-3..=20) * coin, capacity, weights, testers }
}

/// The best `(placed, profit)`, by trying every assignment.
pub fn brute_force(problem: &Problem) -> (usize, i64) {
    fn extend(problem: &Problem, next: usize, room: &[Vec<Option<u64>>]) -> (usize, i64) {
        let Some(tester) = problem.testers.get(next) else { return (0, 0) };
        let on = |node: usize| {
            let (profit, needs) = terms(problem, tester, node)?;
            let mut room = room.to_vec();
            for (room, need) in room[node].iter_mut().zip(needs) {
                if let Some(room) = room {
                    *room = room.checked_sub(*need)?;
                }
            }
            let rest = extend(problem, next + 1, &room);
            Some((rest.0 + 1, rest.1 + profit))
        };
        (0..room.len()).filter_map(on).fold(extend(problem, next + 1, room), Ord::max)
    }
    extend(problem, 0, &problem.capacity)
}

/// The same, by working out the best for each subset of the testers, node by node.
pub fn by_subsets(problem: &Problem) -> (usize, i64) {
    let subsets = 1_usize << problem.testers.len();
    let mut best: Vec<Option<i64>> = (0..subsets).map(|set| (set == 0).then_some(0)).collect();
    for (node, capacity) in problem.capacity.iter().enumerate() {
        let profit = |load: usize| {
            let (mut room, mut total) = (capacity.clone(), 0);
            for tester in (0..problem.testers.len()).filter(|tester| load >> tester & 1 == 1) {
                let (profit, needs) = terms(problem, &problem.testers[tester], node)?;
                total += profit;
                for (room, need) in room.iter_mut().zip(needs) {
                    if let Some(room) = room {
                        *room = room.checked_sub(*need)?;
                    }
                }
            }
            Some((load, total))
        };
        let before = best.clone();
        for (load, profit) in (1..subsets).filter_map(profit) {
            for set in (0..subsets).filter(|set| set & load == 0) {
                best[set | load] = best[set | load].max(before[set].map(|rest| rest + profit));
            }
        }
    }
    let rank = |set: usize| Some((set.count_ones() as usize, best[set]?));
    (0..subsets).filter_map(rank).max().unwrap()
}

fn terms<'a>(problem: &Problem, tester: &'a Tester, node: usize) -> Option<(i64, &'a Vec<u64>)> {
    match tester {
        Tester::Near { needs, targets, forbidden } => {
            let distance: u64 = targets
                .iter()
                .map(|&target| problem.network.distance(target, node))
                .sum::<Option<_>>()?;
            (!forbidden.contains(&node)).then_some((problem.max_profit - distance as i64, needs))
        }
        Tester::Options(choices) => choices
            .iter()
            .find(|choice| choice.node == node)
            .map(|choice| (choice.profit, &choice.needs)),
    }
}
