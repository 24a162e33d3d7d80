//! Column generation: the master proposes rewards, and the relaxation answers with a bound and new loads.
//!
//! Hasty searches of the nodes steer the rewards. A thorough one follows where it could end the branch.

use super::domains::{Domains, Pair};
use super::master::{Master, TRACE};
use super::relaxation::{Bound, Relaxation};
use crate::budget::Budget;

/// The steps of a hasty and of a thorough search of one node.
const HASTY: u64 = 4_000;
const THOROUGH: u64 = 500_000;
/// A branch is split after this many answers, even if its bound could still rise.
const MAX_ITERATIONS: usize = 300;

/// Losses are whole numbers, so a bound less than one short of the best known is enough.
pub(super) fn is_hopeless(bound: f64, to_beat: f64) -> bool {
    bound > to_beat - 1.0
}

pub(super) struct Generation<'a, const R: usize> {
    pub master: &'a mut Master,
    pub relaxation: &'a mut Relaxation<R>,
    pub pairs: &'a [Pair<R>],
    pub domains: &'a Domains<R>,
    pub to_beat: f64,
    pub budget: &'a mut Budget,
}

impl<const R: usize> Generation<'_, R> {
    /// Goes on until the bound can rise no further, or need not. `inherited` is the parent's estimate.
    pub fn run(&mut self, rewards: Vec<f64>, inherited: f64) -> Bound<R> {
        let to_beat = self.to_beat;
        self.master.restrict(self.pairs, self.domains, self.budget);
        let (mut best, _) = self.answer(self.master.worths(&rewards), rewards, HASTY, true);
        let gap = (to_beat - best.estimate.max(inherited)).max(1.0);
        let (mut width, close) = (gap / best.rewards.len() as f64, (0.04 * gap).max(0.4));
        for _ in 0..MAX_ITERATIONS {
            if is_hopeless(best.estimate, to_beat) && !is_hopeless(best.loss, to_beat) {
                best = self.confirm(best);
            }
            if is_hopeless(best.estimate, to_beat) || self.budget.is_over() {
                break;
            }
            let (rewards, worths) = self.master.solve(&best.rewards, width, self.budget);
            // No bound will be above the master's loss.
            let limit = self.master.loss();
            let is_reached = |limit: f64| {
                limit < best.estimate.max(inherited) + close && !is_hopeless(limit - TRACE, to_beat)
            };
            if self.budget.is_over() || limit.is_some_and(is_reached) {
                break;
            }
            let (bound, added) = self.answer(worths, rewards, HASTY, false);
            if bound.estimate > best.estimate || added == 0 {
                best = bound;
            }
            if added == 0 {
                if limit.is_some() && !is_hopeless(best.estimate, to_beat) {
                    break;
                }
                width = (2.0 * width).min(to_beat);
            }
        }
        best
    }

    /// Searches the doubtful nodes thoroughly, but only for loads good enough to keep the branch alive.
    fn confirm(&mut self, bound: Bound<R>) -> Bound<R> {
        let mut floors = bound.worths.clone();
        let doubtful: Vec<_> = (0..floors.len()).filter(|&node| bound.doubts(node)).collect();
        let margin = 0.9 * (bound.estimate - (self.to_beat - 1.0));
        doubtful.iter().for_each(|&node| floors[node] += margin / doubtful.len() as f64);
        self.answer(floors, bound.rewards, THOROUGH, true).0
    }

    /// The bound at `rewards`, and how many of its loads the master took. It takes all with `always`.
    fn answer(
        &mut self,
        floors: Vec<f64>,
        rewards: Vec<f64>,
        max_steps: u64,
        always: bool,
    ) -> (Bound<R>, usize) {
        let Self { master, relaxation, pairs, domains, budget, .. } = self;
        let bound = relaxation.bound(pairs, domains, rewards, &floors, max_steps, budget);
        (bound, master.add(pairs, relaxation.loads.drain(..), always))
    }
}
