//! Two complete searches, which give the proofs for small problems. Each is quick where the other is slow.

mod depth_first;
mod knapsack;
mod relaxation;
mod tree;

use crate::bounds::Prices;
use crate::budget::Budget;
use crate::model::{Model, Picks};

/// The search for an assignment that leaves out exactly `unplaced` testers and loses less than `to_beat`.
pub(crate) struct ExactSearch<'a, const R: usize> {
    /// It must be complete.
    pub model: &'a Model<R>,
    pub smallest_first: &'a [usize],
    pub prices: &'a Prices<R>,
    pub unplaced: usize,
    pub to_beat: i64,
    /// If not, every loss counts as zero.
    pub for_profit: bool,
}

pub(crate) struct ExactResult {
    /// The best that was found.
    pub picks: Option<Picks>,
    /// The search was complete: there is no better one, or none at all.
    pub proved: bool,
    /// No assignment that leaves out as many loses less.
    pub least_loss: i64,
}

impl<const R: usize> ExactSearch<'_, R> {
    pub fn optimize(&self, budget: &mut Budget) -> ExactResult {
        let few_nodes = self.model.nodes.len() <= 8 && self.model.items.len() <= 40;
        let share = if few_nodes { 0.7 } else { 0.05 };
        let quick = budget.lend(share, u64::MAX, |budget| depth_first::search(self, budget));
        if quick.proved || quick.picks.is_some() {
            return quick;
        }
        tree::search(
            self,
            (0..self.model.items.len()).map(|item| self.first_reward(item)).collect(),
            budget,
        )
    }

    fn first_reward(&self, item: usize) -> f64 {
        let Self { model, prices, .. } = *self;
        if !self.for_profit {
            return 1.0;
        }
        let out = if self.unplaced > 0 {
            model.loss(item, None) as f64 + prices.out
        } else {
            f64::INFINITY
        };
        model.items[item].slots.iter().map(|&slot| prices.cost(model, slot)).fold(out, f64::min)
            + 0.1
    }

    fn loss(&self, item: usize, pick: Option<u32>) -> i64 {
        if self.for_profit { self.model.loss(item, pick) } else { 0 }
    }
}
