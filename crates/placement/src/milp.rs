//! The knapsack paper's 0/1 model, solved through good_lp.

use good_lp::{
    Expression, ProblemVariables, ResolutionError, Solution, SolutionStatus, SolverModel, Variable,
};
use good_lp::{WithInitialSolution, WithTimeLimit, microlp, variable};

use crate::amounts::Amounts;
use crate::budget::Budget;
use crate::incumbent::Incumbent;
use crate::model::{COMPLETE_PAIRS, Model, Picks, Score};
use crate::packing::Packing;
use crate::{Error, Settings, Violation};

/// microlp works to a tolerance of about a millionth, so with larger numbers it proves nothing.
const MAX_EXACT_VALUE: f64 = 100_000.0;

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Count,
    Profit,
}

/// Solves for the count, then for the profit at that count. That needs no huge bonus per tester.
pub(crate) fn improve<const R: usize>(
    model: &Model<R>,
    incumbent: &mut Incumbent,
    settings: &Settings,
    budget: &Budget,
) -> Result<(), Error> {
    if !model.is_complete() || model.pairs() > COMPLETE_PAIRS {
        return Err(Violation::TooLargeForMilp.at("testers"));
    }
    let trusted = is_well_scaled(model);
    if !incumbent.is_full() && optimize(Goal::Count, model, incumbent, budget)? && trusted {
        incumbent.least_unplaced = incumbent.score.unplaced;
    }
    if !settings.feasible_only
        && !incumbent.is_optimal(model)
        && optimize(Goal::Profit, model, incumbent, budget)?
        && trusted
        && incumbent.is_full()
    {
        incumbent.bound = model.profit(incumbent.score);
    }
    Ok(())
}

fn is_well_scaled<const R: usize>(model: &Model<R>) -> bool {
    let losses = |item: usize| {
        (0..model.items[item].slots.len() as u32)
            .map(Some)
            .chain([None])
            .map(move |pick| model.loss(item, pick))
    };
    (0..model.items.len()).flat_map(losses).all(|loss| loss as f64 <= MAX_EXACT_VALUE)
        && model.needs.iter().all(|needs| needs.fits(Amounts([MAX_EXACT_VALUE; R])))
}

/// Returns whether microlp proved its answer best.
fn optimize<const R: usize>(
    goal: Goal,
    model: &Model<R>,
    incumbent: &mut Incumbent,
    budget: &Budget,
) -> Result<bool, Error> {
    let time = budget.time_left();
    if time.is_some_and(|time| time.is_zero()) {
        return Ok(false);
    }
    let mut variables = ProblemVariables::new();
    let chosen: Vec<Vec<Variable>> = model
        .items
        .iter()
        .map(|item| variables.add_vector(variable().binary(), item.slots.len()))
        .collect();
    let (mut placed, mut loss, mut start) =
        (Expression::default(), Expression::default(), Vec::new());
    let mut loads = vec![Vec::new(); model.nodes.len()];
    for (item, row) in chosen.iter().enumerate() {
        for (&variable, pick) in row.iter().zip(0..) {
            let slot = model.slot(item, pick);
            placed += variable;
            loss += (slot.loss - model.loss(item, None)) as f64 * variable;
            loads[slot.node as usize].push((variable, model.needs_of(slot)));
            start.push((variable, f64::from(incumbent.picks[item] == Some(pick))));
        }
    }

    let objective = if goal == Goal::Count { -placed.clone() } else { loss };
    let mut program = microlp(variables.minimise(objective)).with_initial_solution(start);
    if let Some(time) = time {
        program = program.with_time_limit(time.as_secs_f64().min(1e9));
    }
    if goal == Goal::Profit {
        program.add_constraint(placed.eq((chosen.len() - incumbent.score.unplaced) as f64));
    }
    for row in &chosen {
        program.add_constraint(row.iter().sum::<Expression>().leq(1));
    }
    for (load, capacity) in loads.iter().zip(&model.capacity) {
        let demand: Amounts<R> = load.iter().map(|&(_, needs)| needs).sum();
        for r in (0..R).filter(|&r| demand.0[r] > capacity.0[r]) {
            let scale = (MAX_EXACT_VALUE / capacity.0[r]).min(1.0);
            let used: Expression =
                load.iter().map(|&(variable, needs)| needs.0[r] * scale * variable).sum();
            program.add_constraint(used.leq(capacity.0[r] * scale));
        }
    }

    let solution = match program.solve() {
        Ok(solution) => solution,
        // At its time limit, it may report an error although it was given a start.
        Err(ResolutionError::Other(_) | ResolutionError::Str(_))
            if budget.time_left().is_some_and(|left| left.is_zero()) =>
        {
            return Ok(false);
        }
        Err(error) => return Err(Error::Milp(error.to_string())),
    };
    let pick = |row: &Vec<Variable>| {
        row.iter().position(|&variable| solution.value(variable) > 0.5).map(|pick| pick as u32)
    };
    let picks: Picks = chosen.iter().map(pick).collect();
    let claimed: Score = model.score(&picks);
    incumbent.adopt(model, &Packing::complete(model, &picks));
    let stands = if goal == Goal::Count {
        claimed.unplaced == incumbent.score.unplaced
    } else {
        claimed == incumbent.score
    };
    Ok(stands && matches!(solution.status(), SolutionStatus::Optimal))
}
