//! From a problem to a checked solution: split, start greedily, improve, verify.

use std::time::Instant;

use crate::amounts::Amounts;
use crate::bounds::Census;
use crate::budget::Budget;
use crate::check::check_valid;
use crate::improve::{PROVABLE, improve};
use crate::model::{COMPLETE_PAIRS, Model, Scout, split};
use crate::packing::Packing;
use crate::standing::Standing;
use crate::{Error, MAX_RESOURCES, Problem, Settings, Solution, Solver, greedy, milp};

/// Passes over the testers that move each to the least burdened of its equally good nodes.
const BALANCING_PASSES: usize = 8;
/// Steps per tester in the first look at each small part.
const GLANCE: u64 = 10_000;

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
    // Winding up takes time in proportion to setting up, and a thread may be late in noticing the end.
    budget.reserve(began.elapsed() / 2 + settings.time_limit.unwrap_or_default() / 50);

    if settings.solver == Solver::Search && parts.len() > 1 {
        // Most small parts are proved at a glance. Knowing which leaves their share to the others.
        let small = parts.iter_mut().filter(|(model, ..)| model.items.len() <= PROVABLE);
        budget.lend(0.2, u64::MAX, |budget| share_out(small, settings, GLANCE, budget))?;
    }
    share_out(parts.iter_mut(), settings, u64::MAX, &mut budget)?;

    let mut solution = Solution {
        nodes: vec![None; problem.testers.len()],
        profit: 0,
        bound: Some(0),
        placed_bound: 0,
        optimal: true,
    };
    for (model, _, mut standing) in parts {
        if !problem.weights.is_empty() {
            let mut packing = Packing::of(&model, &standing.picks, weights);
            packing.settle(&model, BALANCING_PASSES);
            standing.adopt(&model, &packing.picks);
        }
        solution.add(&model, &standing);
    }
    Ok(solution)
}

/// Improves each part in turn, on a share of what is left that follows its size.
fn share_out<'a, const R: usize>(
    parts: impl Iterator<Item = &'a mut (Model<R>, Census<R>, Standing)>,
    settings: &Settings,
    steps_per_tester: u64,
    budget: &mut Budget,
) -> Result<(), Error> {
    let open: Vec<_> = parts.filter(|(model, _, standing)| !standing.is_optimal(model)).collect();
    let mut waiting: usize = open.iter().map(|(model, ..)| model.items.len()).sum();
    for (model, census, standing) in open {
        let share = model.items.len() as f64 / waiting as f64;
        waiting -= model.items.len();
        let work = steps_per_tester.saturating_mul(model.items.len() as u64);
        match settings.solver {
            Solver::Search => budget
                .lend(share, work, |budget| improve(model, census, standing, settings, budget)),
            Solver::Milp => milp::improve(model, standing, settings, &budget.slice(share, work))?,
            Solver::Greedy => {}
        }
    }
    Ok(())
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
