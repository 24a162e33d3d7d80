//! From a problem to a checked solution: split, start greedily, improve, verify.

use std::time::Instant;

use crate::amounts::Amounts;
use crate::bounds::CapacityBound;
use crate::budget::Budget;
use crate::check::check_valid;
use crate::improve::{MAX_TESTERS_FOR_PROOF, Progress, improve};
use crate::incumbent::Incumbent;
use crate::model::{COMPLETE_PAIRS, CandidateFinder, Model, split};
use crate::packing::Packing;
use crate::rebuild::rebuild;
use crate::{Error, MAX_RESOURCES, Problem, Settings, Solution, Solver, greedy, milp};

/// Passes over the testers that move each to the least loaded of its equally good nodes.
const BALANCING_PASSES: usize = 8;
/// Steps per tester in the first pass over each small part.
const FIRST_PASS_WORK: u64 = 10_000;

/// A part of the problem, and how far it has been solved.
struct Task<const R: usize> {
    model: Model<R>,
    capacity_bound: CapacityBound<R>,
    incumbent: Incumbent,
    progress: Option<Progress<R>>,
}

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
    let mut finder = CandidateFinder::<R>::new(problem, settings.seed);
    let mut parts = Vec::new();
    for part in split(problem) {
        let mut model = Model::new(part, &mut finder, COMPLETE_PAIRS);
        let capacity_bound = CapacityBound::new(&model);
        let picks = greedy::start(&mut model, &mut finder, &capacity_bound, weights, &mut budget);
        let incumbent = Incumbent::new(&model, picks, capacity_bound.least_unplaced);
        parts.push(Task { model, capacity_bound, incumbent, progress: None });
    }
    // Reserves time to finish: that grows with set-up time, and a thread may notice the deadline
    // late.
    budget.reserve(began.elapsed() / 2 + settings.time_limit.unwrap_or_default() / 50);

    let several = settings.solver == Solver::Search && parts.len() > 1;
    if several {
        // Most small parts are proved optimal in a short first pass, which frees their budget for
        // the others.
        let small = parts.iter_mut().filter(|part| part.model.items.len() <= MAX_TESTERS_FOR_PROOF);
        budget.lend(0.2, u64::MAX, |budget| {
            share_out(small, &mut finder, settings, FIRST_PASS_WORK, budget)
        })?;
    }
    // What a late proof leaves over goes to the earlier parts in a second pass.
    for _ in 0..=usize::from(several) {
        share_out(parts.iter_mut(), &mut finder, settings, u64::MAX, &mut budget)?;
    }

    let mut solution = Solution {
        nodes: vec![None; problem.testers.len()],
        profit: 0,
        bound: Some(0),
        placed_bound: 0,
        optimal: true,
    };
    for Task { model, mut incumbent, .. } in parts {
        if !problem.weights.is_empty() {
            let mut packing = Packing::of(&model, &incumbent.picks, weights);
            packing.settle(&model, BALANCING_PASSES);
            incumbent.adopt(&model, &packing.picks);
        }
        solution.add(&model, &incumbent);
    }
    Ok(solution)
}

/// Improves each part in turn, on a share of what is left that follows its size.
fn share_out<'a, const R: usize>(
    parts: impl Iterator<Item = &'a mut Task<R>>,
    finder: &mut CandidateFinder<R>,
    settings: &Settings,
    steps_per_tester: u64,
    budget: &mut Budget,
) -> Result<(), Error> {
    let open: Vec<_> = parts.filter(|part| !part.incumbent.is_optimal(&part.model)).collect();
    let mut waiting: usize = open.iter().map(|part| part.model.items.len()).sum();
    for Task { model, capacity_bound, incumbent, progress } in open {
        let share = model.items.len() as f64 / waiting as f64;
        waiting -= model.items.len();
        let work = steps_per_tester.saturating_mul(model.items.len() as u64);
        match settings.solver {
            Solver::Search => budget.lend(share, work, |budget| {
                if budget.is_over() {
                    return;
                }
                let resumed = progress.get_or_insert_with(|| {
                    if model.items.len() > MAX_TESTERS_FOR_PROOF && !settings.feasible_only {
                        return rebuild(model, finder, incumbent, settings, budget);
                    }
                    Progress::new(model, settings.seed)
                });
                improve(model, capacity_bound, incumbent, resumed, settings, budget);
                progress.take_if(|_| incumbent.is_optimal(model));
            }),
            Solver::Milp => milp::improve(model, incumbent, settings, &budget.slice(share, work))?,
            Solver::Greedy => {}
        }
    }
    Ok(())
}

impl Solution {
    fn add<const R: usize>(&mut self, model: &Model<R>, incumbent: &Incumbent) {
        for (item, pick) in model.items.iter().zip(&incumbent.picks) {
            self.nodes[item.tester] =
                pick.map(|pick| model.nodes[item.slots[pick as usize].node as usize]);
        }
        self.profit += model.profit(incumbent.score);
        self.bound = self.bound.map(|bound| bound + incumbent.bound);
        self.placed_bound += model.items.len() - incumbent.least_unplaced;
        self.optimal &= incumbent.is_optimal(model);
    }
}
