use std::time::Duration;

use fastrand::Rng;
use insitu_placement::{
    Choice, Error, MAX_CAPACITY, Network, Problem, Settings, Solver, Tester, check, solve,
};

use crate::random::{self, by_work, near};

fn problem<'a>(network: &'a Network, capacity: &[&[u64]], testers: Vec<Tester>) -> Problem<'a> {
    let capacity = capacity.iter().map(|row| row.iter().copied().map(Some).collect()).collect();
    Problem { network, max_profit: 100, capacity, weights: Vec::new(), testers }
}

fn crowded(network: &Network) -> Problem<'_> {
    let mut rng = Rng::with_seed(5);
    let testers =
        (0..300).map(|_| near(&[rng.u64(10..90), rng.u64(10..90)], &[rng.usize(..8)])).collect();
    problem(network, &vec![&[510_u64, 510][..]; network.nodes()], testers)
}

fn ring() -> Network {
    Network::linked(30, (0..30).map(|node| (node, (node + 1) % 30, 1))).unwrap()
}

#[test]
fn the_same_seed_and_work_give_the_same_solution_on_two_threads() {
    let network = ring();
    let settings = Settings { threads: 2, seed: 7, ..by_work(1_500_000) };
    let first = solve(&crowded(&network), &settings).unwrap();
    assert!(!first.optimal, "the budget should be what stops it");
    assert_eq!(solve(&crowded(&network), &settings).unwrap(), first);
    assert_ne!(
        solve(&crowded(&network), &Settings { seed: 8, ..settings }).unwrap().nodes,
        first.nodes
    );
}

#[test]
fn any_budget_ends_with_an_answer() {
    let network = ring();
    let greedy =
        solve(&crowded(&network), &Settings { solver: Solver::Greedy, ..by_work(0) }).unwrap();
    let no_time = Settings { time_limit: Some(Duration::ZERO), ..Settings::default() };
    let endless_time =
        Settings { time_limit: Some(Duration::MAX), threads: usize::MAX, ..by_work(150_000) };
    for settings in (0..20).map(|power| by_work(1 << power)).chain([
        no_time,
        endless_time,
        Settings::for_planning(300),
    ]) {
        let solution = solve(&crowded(&network), &settings).unwrap();
        assert!(
            (solution.placed(), solution.profit) >= (greedy.placed(), greedy.profit),
            "{settings:?}"
        );
    }
}

#[test]
fn a_proof_ends_the_search_without_any_limit() {
    let mut rng = Rng::with_seed(3);
    let network = random::network(&mut rng, 6);
    let problem = random::problem(&mut rng, &network, 15, 1, 1);
    assert!(
        solve(&problem, &Settings { time_limit: None, ..Settings::default() }).unwrap().optimal
    );
}

#[test]
fn placing_one_more_outranks_any_profit() {
    let network = Network::complete(2);
    let choice = |node, profit| Choice { node, profit, needs: vec![1] };
    let testers = vec![
        Tester::Options(vec![choice(0, 1_000), choice(1, -1_000)]),
        Tester::Options(vec![choice(0, -5)]),
    ];
    let solution = solve(&problem(&network, &[&[1], &[1]], testers), &Settings::default()).unwrap();
    assert_eq!(
        (solution.nodes, solution.profit, solution.optimal),
        (vec![Some(1), Some(0)], -1_005, true)
    );
}

#[test]
fn weights_break_ties_toward_the_least_burdened_node_and_cost_no_profit() {
    let network = Network::complete(3);
    let mut problem =
        problem(&network, &[&[0, 0], &[100, 20], &[20, 100]], vec![near(&[10, 10], &[0])]);
    for (weights, node) in [([1, 0], 1), ([0, 1], 2), ([3, 1], 1)] {
        problem.weights = weights.to_vec();
        assert_eq!(solve(&problem, &Settings::for_planning(1)).unwrap().nodes, [Some(node)]);
    }
    problem.testers = vec![near(&[10, 10], &[2])];
    assert_eq!(solve(&problem, &Settings::for_planning(1)).unwrap().nodes, [Some(2)]);
}

#[test]
fn weights_spread_equal_testers_evenly() {
    let network = Network::complete(4);
    let problem = Problem {
        weights: vec![1],
        ..problem(&network, &[&[100_u64][..]; 4], vec![near(&[1], &[]); 12])
    };
    let nodes = solve(&problem, &Settings::for_planning(12)).unwrap().nodes;
    assert!(
        (0..4).all(|node| nodes.iter().filter(|&&chosen| chosen == Some(node)).count() == 3),
        "{nodes:?}"
    );
}

#[test]
fn the_largest_amounts_are_exact() {
    let network = Network::complete(1);
    let testers = [MAX_CAPACITY - 1, 1, 2, MAX_CAPACITY + 1, u64::MAX]
        .map(|need| near(&[need], &[0]))
        .to_vec();
    let solution =
        solve(&problem(&network, &[&[MAX_CAPACITY]], testers), &Settings::default()).unwrap();
    assert_eq!((solution.placed(), solution.optimal), (2, true));
}

#[test]
fn malformed_problems_are_errors() {
    let network = Network::complete(1);
    let twice = Tester::Options(vec![Choice { node: 0, profit: 0, needs: vec![1] }; 2]);
    for (problem, message) in [
        (problem(&network, &[], vec![]), "capacity: 0 rows for 1 nodes"),
        (
            problem(&network, &[&[1]], vec![near(&[1, 1], &[0])]),
            "testers[0]: 2 amounts for 1 resources",
        ),
        (
            problem(&network, &[&[1]], vec![near(&[1], &[1])]),
            "testers[0]: there is no node 1 among 1",
        ),
        (problem(&network, &[&[1]], vec![twice]), "testers[0]: node 0 has two options"),
    ] {
        assert_eq!(solve(&problem, &Settings::default()).unwrap_err().to_string(), message);
    }
}

#[test]
fn the_check_rejects_each_broken_constraint() {
    let network = Network::linked(4, [(0, 1, 7), (0, 2, 1)]).unwrap();
    let choosy = Tester::Near { needs: vec![6], targets: vec![0], forbidden: vec![2] };
    let listed = Tester::Options(vec![Choice { node: 0, profit: 3, needs: vec![5] }]);
    let problem = problem(&network, &[&[10_u64][..]; 4], vec![choosy, listed]);
    assert_eq!(check(&problem, &[Some(1), Some(0)]), Ok(96));
    let overloaded = vec![Some(0), Some(0)];
    let (forbidden, unreachable, unknown, unlisted) =
        (vec![Some(2), None], vec![Some(3), None], vec![Some(4), None], vec![None, Some(1)]);
    for nodes in [overloaded, forbidden, unreachable, unknown, unlisted, vec![None]] {
        assert!(matches!(check(&problem, &nodes), Err(Error::Rejected(_))), "{nodes:?}");
    }
}
