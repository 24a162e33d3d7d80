//! Feasibility, claims of optimality and bounds, against brute force and good_lp.

use fastrand::Rng;
use insitu_placement::{
    Choice, Network, Problem, Settings, Solution, Solver, Tester, check, solve,
};

use crate::random::{self, brute_force, by_subsets, by_work, near};

/// Everything that a solution says holds, given the true best.
#[track_caller]
fn assert_honest(problem: &Problem, solution: &Solution, best: (usize, i64), seed: u64) {
    let rank = (solution.placed(), solution.profit);
    assert_eq!(check(problem, &solution.nodes), Ok(solution.profit), "seed {seed}");
    assert!(rank <= best, "seed {seed}: {rank:?} beats {best:?}");
    assert!(solution.placed_bound >= best.0, "seed {seed}: {solution:?} against {best:?}");
    assert!(
        solution.bound.unwrap() >= best.1.max(solution.profit),
        "seed {seed}: {solution:?} against {best:?}"
    );
    assert!(
        !solution.optimal || (rank == best && solution.bound == Some(best.1)),
        "seed {seed}: {solution:?} against {best:?}"
    );
}

fn against_brute_force(seeds: std::ops::Range<u64>, unit: u64, coin: i64) {
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let (nodes, testers) = (rng.usize(0..=4), rng.usize(0..=7));
        let network = random::network(&mut rng, nodes);
        let problem = random::problem(&mut rng, &network, testers, unit, coin);
        let best = brute_force(&problem);

        let solution = solve(&problem, &by_work(5_000_000)).unwrap();
        assert!(solution.optimal, "seed {seed}: no proof");
        assert_honest(&problem, &solution, best, seed);
        let feasible =
            solve(&problem, &Settings { feasible_only: true, ..by_work(5_000_000) }).unwrap();
        assert_eq!(feasible.placed(), best.0, "seed {seed}");
        assert_honest(&problem, &feasible, best, seed);
        for settings in
            [by_work(0), by_work(rng.u64(..3_000)), Settings { solver: Solver::Milp, ..by_work(0) }]
        {
            assert_honest(&problem, &solve(&problem, &settings).unwrap(), best, seed);
        }
    }
}

#[test]
fn small_problems_are_solved_as_brute_force_solves_them() {
    against_brute_force(0..1_500, 1, 1);
}

#[test]
fn one_unit_still_counts_among_huge_amounts_and_profits() {
    against_brute_force(10_000..10_500, 1 << 46, 40_000_000_000);
}

#[test]
fn search_and_good_lp_agree_beyond_the_reach_of_brute_force() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let (nodes, testers) = (rng.usize(3..=7), rng.usize(9..=14));
        let network = random::network(&mut rng, nodes);
        let problem = random::problem(&mut rng, &network, testers, 1, 1);
        let oracle = solve(&problem, &Settings { solver: Solver::Milp, ..by_work(0) }).unwrap();
        assert!(oracle.optimal, "seed {seed}");
        let best = (oracle.placed(), oracle.profit);
        let solution = solve(&problem, &by_work(20_000_000)).unwrap();
        assert!(solution.optimal, "seed {seed}");
        assert_honest(&problem, &solution, best, seed);
        assert_honest(&problem, &solve(&problem, &by_work(rng.u64(..20_000))).unwrap(), best, seed);
    }
}

/// Too many nodes for the depth-first search, so branch and price gives these proofs. Profits rise with
/// needs, as in the hardest public problems, and in half of them some testers must stay out.
#[test]
fn branch_and_price_agrees_with_dynamic_programming() {
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let (nodes, testers, resources) = (rng.usize(9..=10), rng.usize(10..=12), rng.usize(1..=3));
        let (network, coin) = (Network::complete(nodes), rng.i64(1..=3));
        let hosts = rng.usize(3..=nodes);
        let room = testers as u64 * if seed % 2 == 0 { 8 } else { 12 } / hosts as u64;
        let amounts =
            |rng: &mut Rng, most| (0..resources).map(|_| rng.u64(most / 4..=most)).collect();
        let mut choice = |node| {
            let needs: Vec<u64> = amounts(&mut rng, 16);
            Choice { node, profit: coin * (needs[0] as i64 + rng.i64(-12..=-6)), needs }
        };
        let testers = (0..testers).map(|_| Tester::Options((0..hosts).map(&mut choice).collect()));
        let problem = Problem {
            network: &network,
            max_profit: 0,
            testers: testers.collect(),
            capacity: vec![vec![Some(room); resources]; nodes],
            weights: vec![],
        };
        let best = by_subsets(&problem);
        let threads = 1 + seed as usize % 3;
        let solution = solve(&problem, &Settings { threads, ..by_work(50_000_000) }).unwrap();
        assert!(solution.optimal, "seed {seed}");
        assert_honest(&problem, &solution, best, seed);
        assert_honest(&problem, &solve(&problem, &by_work(rng.u64(..60_000))).unwrap(), best, seed);
    }
}

/// With this many pairs the solver lists only some nodes for each tester. Written out as options, the
/// same problem lists them all, and its answer must respect the first one's bounds.
#[test]
fn bounds_hold_for_nodes_that_were_never_listed() {
    for seed in 0..8 {
        let mut rng = Rng::with_seed(seed);
        let (nodes, crowded) = (350, 2 + 4 * seed as usize);
        // The larger parts start again from their prices.
        let testers = if seed % 4 < 2 { 120 } else { 260 };
        let extra = if seed % 2 == 0 { 300 } else { 5 };
        let mut links = random::links(&mut rng, nodes, extra);
        links.extend((1..nodes).map(|node| (node, rng.usize(..node), 2)));
        let network = Network::linked(nodes, links).unwrap();
        let wishes: Vec<(u64, Vec<usize>)> = (0..testers)
            .map(|_| {
                (rng.u64(4..=10), (0..rng.usize(1..=4)).map(|_| rng.usize(..crowded)).collect())
            })
            .collect();
        let problem = |testers| Problem {
            network: &network,
            max_profit: 50,
            capacity: vec![vec![Some(10)]; nodes],
            weights: vec![],
            testers,
        };
        let spelled_out = |(need, targets): &(u64, Vec<usize>)| {
            let distance = |node| {
                targets
                    .iter()
                    .map(|&target| network.distance(target, node).unwrap() as i64)
                    .sum::<i64>()
            };
            Tester::Options(
                (0..nodes)
                    .map(|node| Choice { node, profit: 50 - distance(node), needs: vec![*need] })
                    .collect(),
            )
        };
        let full =
            solve(&problem(wishes.iter().map(spelled_out).collect()), &by_work(1_000_000)).unwrap();
        let short = solve(
            &problem(wishes.iter().map(|(need, targets)| near(&[*need], targets)).collect()),
            &by_work(500_000),
        )
        .unwrap();
        assert_eq!(short.placed(), testers, "seed {seed}: far nodes have room");
        assert!(
            short.bound.unwrap() >= full.profit && full.bound.unwrap() >= short.profit,
            "seed {seed}"
        );
    }
}

#[test]
fn large_mixed_problems_are_never_worse_than_greedy() {
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        let nodes = rng.usize(100..500);
        let network = random::network(&mut rng, nodes);
        let problem = random::problem(&mut rng, &network, 600, 1, 1);
        let greedy =
            solve(&problem, &Settings { solver: Solver::Greedy, ..by_work(1_000_000) }).unwrap();
        let solution = solve(&problem, &by_work(1_000_000)).unwrap();
        assert_honest(&problem, &greedy, (solution.placed(), solution.profit), seed);
    }
}
