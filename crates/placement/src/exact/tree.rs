//! Branch and bound on the knapsack relaxation. It is slow per branch and needs few of them.

use super::relaxation::{Branch, Relaxation};
use super::{ExactResult, ExactSearch};
use crate::amounts::Amounts;
use crate::bounds::ROUNDING;
use crate::budget::Budget;
use crate::model::Picks;
use crate::packing::Packing;

#[derive(Clone, Copy)]
struct Schedule {
    iterations: usize,
    /// Iterations without gain before the step size halves.
    max_stalled: usize,
}

const IN_A_BRANCH: Schedule = Schedule { iterations: 15, max_stalled: 5 };

pub(super) fn search<const R: usize>(
    exact: &ExactSearch<R>,
    rewards: Vec<f64>,
    budget: &mut Budget,
) -> ExactResult {
    let model = exact.model;
    let free = (0..model.items.len()).collect();
    let mut root =
        Branch { free, outs: exact.unplaced, room: model.capacity.clone(), loss: 0.0, rewards };
    // The longer the search may take, the more a good bound at its root is worth.
    let iterations = (budget.work_left() / (10 * model.pairs() as u64)).clamp(40, 1_000) as usize;
    let mut tree = Tree {
        relaxation: Relaxation::new(exact),
        budget,
        to_beat: exact.to_beat as f64,
        best: None,
        cut_short: false,
    };
    let (bound, _) = tree.tighten(&mut root, Schedule { iterations, max_stalled: iterations / 10 });
    let known = tree.to_beat;
    let mut least_loss = bound.ceil().clamp(0.0, known);
    // The best answer usually lies just above the bound, where there is least to search. So look there first.
    let mut leap = ((known - least_loss) / 16.0).ceil().max(1.0);
    while least_loss < known {
        let ceiling = known.min(least_loss + leap);
        tree.to_beat = ceiling;
        tree.explore(root.clone());
        if tree.cut_short {
            break;
        }
        if tree.to_beat < ceiling {
            return ExactResult { picks: tree.best, proved: true, least_loss: tree.to_beat as i64 };
        }
        (least_loss, leap) = (ceiling, (leap * 1.3).ceil());
    }
    ExactResult { picks: tree.best, proved: !tree.cut_short, least_loss: least_loss as i64 }
}

struct Tree<'a, const R: usize> {
    relaxation: Relaxation<'a, R>,
    budget: &'a mut Budget,
    /// Only a loss below this is of interest.
    to_beat: f64,
    best: Option<Picks>,
    cut_short: bool,
}

impl<'a, const R: usize> Tree<'a, R> {
    /// Losses are whole numbers, so a bound less than one short of the best known is enough.
    fn is_hopeless(&self, bound: f64) -> bool {
        bound.max(0.0) > self.to_beat - 1.0
    }

    fn explore(&mut self, mut branch: Branch<R>) {
        let (bound, contested) = self.tighten(&mut branch, IN_A_BRANCH);
        let Some(position) = contested.filter(|_| !self.is_hopeless(bound)) else { return };
        let item = branch.free.swap_remove(position);
        let model = self.relaxation.exact.model;

        let fits = |&pick: &u32| {
            model
                .needs_of(model.slot(item, pick))
                .fits(branch.room[model.slot(item, pick).node as usize])
        };
        let placed = (0..model.items[item].slots.len() as u32)
            .filter(fits)
            .filter(|_| branch.outs <= branch.free.len());
        let mut picks: Picks = placed.map(Some).chain((branch.outs > 0).then_some(None)).collect();
        let hint = self.relaxation.picks[item];
        picks.sort_by_key(|&pick| (pick != hint, pick.is_none(), model.loss(item, pick)));
        for pick in picks {
            let loss = self.relaxation.loss(item, pick);
            // A node that is forced to take a tester at more than its reward is worse off by the difference.
            let forced = if pick.is_some() {
                (loss - branch.rewards[item]).max(0.0) * (1.0 - ROUNDING)
            } else {
                0.0
            };
            if self.is_hopeless(bound + forced) {
                continue;
            }
            if self.budget.is_over() {
                self.cut_short = true;
                break;
            }
            let mut child = branch.clone();
            child.loss += loss;
            match pick.map(|pick| model.slot(item, pick)) {
                Some(slot) => child.room[slot.node as usize] -= model.needs_of(slot),
                None => child.outs -= 1,
            }
            self.relaxation.picks[item] = pick;
            self.budget.spend(10);
            self.explore(child);
        }
    }

    /// Subgradient ascent on the rewards. Leaves the best in `branch`, and returns their bound and the
    /// position in `free` of the tester to branch on.
    fn tighten(&mut self, branch: &mut Branch<R>, schedule: Schedule) -> (f64, Option<usize>) {
        let (mut best, mut rewards) = (f64::MIN, branch.rewards.clone());
        let mut direction = vec![0.0; branch.free.len()];
        let mut violation = vec![0.0; branch.free.len()];
        let (mut step_size, mut stalled) = (1.0, 0);
        for _ in 0..schedule.iterations {
            let (bound, steps) = self.relaxation.bound(branch);
            self.budget.spend(steps);
            stalled += 1;
            if bound > best {
                (best, stalled) = (bound, 0);
                rewards.clone_from(&branch.rewards);
            } else if stalled >= schedule.max_stalled {
                (step_size, stalled) = (step_size / 2.0, 0);
            }
            let settled = branch.free.iter().all(|&item| self.relaxation.taken[item] == 1);
            if settled {
                self.record();
            }
            if settled || self.is_hopeless(best) || self.budget.is_over() {
                break;
            }
            let mut norm = 0.0;
            for (position, &item) in branch.free.iter().enumerate() {
                let slope = f64::from(1 - self.relaxation.taken[item]);
                violation[position] += slope.abs();
                direction[position] = 0.5 * direction[position] + slope;
                norm += direction[position] * direction[position];
            }
            let step = step_size * (self.to_beat - bound) / norm.max(1.0);
            branch
                .free
                .iter()
                .zip(&direction)
                .for_each(|(&item, slope)| branch.rewards[item] += step * slope);
        }
        branch.rewards = rewards;
        // Branch on a tester that is valuable and that the nodes could not agree on.
        let urgency = |position: usize| {
            (violation[position] + 1.0) * (branch.rewards[branch.free[position]].abs() + 0.01)
        };
        (best, (0..branch.free.len()).max_by(|&a, &b| urgency(a).total_cmp(&urgency(b))))
    }

    fn record(&mut self) {
        let model = self.relaxation.exact.model;
        let picks = Packing::of(model, &self.relaxation.picks, Amounts::ZERO).picks;
        let score = model.score(&picks);
        let loss = if self.relaxation.exact.for_profit { score.loss as f64 } else { 0.0 };
        if score.unplaced == self.relaxation.exact.unplaced && loss < self.to_beat {
            (self.to_beat, self.best) = (loss, Some(picks));
        }
    }
}
