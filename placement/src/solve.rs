//! From a problem to a checked solution: split, start greedily, improve, verify.

use std::time::Instant;

use crate::amounts::Amounts;
use crate::bounds::Census;
use crate::budget::Budget;
use crate::check::check_valid;
use crate::improve::improve;
use crate::model::{COMPLETE_PAIRS, Model, Scout, split};
use crate::packing::Packing;
use crate::standing::Standing;
use crate::{Error, MAX_RESOURCES, Problem, Settings, Solution, Solver, greedy, milp};

/// Passes over the testers that move each to the least burdened of its equally good nodes.
const BALANCING_PASSES: usize = 8;

/// The best solution found within the settings. It has passed [`crate::check`].
///
/// # Errors
/// The problem is malformed or passes a limit.
pub fn solve(problem: &Problem, settings: &Settings) -> Result<Solution, Error> {
    let budget = Budget::new(settings.work, settings.time_limit);
    problem.validate()?;
    let solution = match problem.resources() {
        0..=1 => solve_padded::<1>(problem, settings, budget),
        2..=4 => solve_padded::<4>(problem, settings, budget),
        5..=8 => solve_padded::<8>(problem, settings, budget),
        _ => solve_padded::<MAX_RESOURCES>(problem, settings, budget),
    }?;
    let profit = check_valid(problem, &solution.nodes)?;
    if profit != solution.profit || solution.bound.is_some_and(|bound| bound < profit) {
        return Err(Error::Rejected(format!(
            "its profit is {profit}, against the solver's {} and bound {:?}",
            solution.profit, solution.bound
        )));
    }
    Ok(solution)
}

fn solve_padded<const R: usize>(
    problem: &Problem,
    settings: &Settings,
    mut budget: Budget,
) -> Result<Solution, Error> {
    let began = Instant::now();
    let weights: Vec<u64> = problem.weights.iter().map(|&weight| weight.into()).collect();
    let weights = if weights.is_empty() { Amounts([1.0; R]) } else { Amounts::needs(&weights) };
    let mut scout = Scout::<R>::new(problem, settings.seed);
    let mut parts = Vec::new();
    for part in split(problem) {
        let mut model = Model::new(part, &mut scout, COMPLETE_PAIRS);
        let census = Census::take(&model);
        let picks = greedy::start(&mut model, &mut scout, &census, weights, &mut budget);
        let standing = Standing::new(&model, picks, census.least_unplaced);
        parts.push((model, census, standing));
    }
    drop(scout);
    // Winding up takes time in proportion to setting up.
    budget.reserve(began.elapsed() / 2);

    let mut solution = Solution {
        nodes: vec![None; problem.testers.len()],
        profit: 0,
        bound: Some(0),
        placed_bound: 0,
        optimal: true,
    };
    let mut waiting: usize = parts.iter().map(|(model, ..)| model.items.len()).sum();
    for (model, census, mut standing) in parts {
        let share = model.items.len() as f64 / waiting.max(1) as f64;
        waiting -= model.items.len();
        if !standing.is_optimal(&model) {
            match settings.solver {
                Solver::Search => budget.lend(share, u64::MAX, |budget| {
                    improve(&model, &census, &mut standing, settings, budget)
                }),
                Solver::Milp => {
                    milp::improve(&model, &mut standing, settings, &budget.slice(share, u64::MAX))?
                }
                Solver::Greedy => {}
            }
        }
        if !problem.weights.is_empty() {
            let mut packing = Packing::of(&model, &standing.picks, weights);
            packing.settle(&model, BALANCING_PASSES);
            standing.adopt(&model, &packing.picks);
        }
        solution.add(&model, &standing);
    }
    Ok(solution)
}

impl Solution {
    fn add<const R: usize>(&mut self, model: &Model<R>, standing: &Standing) {
        for (item, pick) in model.items.iter().zip(&standing.picks) {
            self.nodes[item.tester] =
                pick.map(|pick| model.nodes[item.slots[pick as usize].node as usize]);
        }
        self.profit += model.profit(standing.score);
        self.bound = self.bound.map(|bound| bound + standing.bound);
        self.placed_bound += model.items.len() - standing.least_unplaced;
        self.optimal &= standing.is_optimal(model);
    }
}
