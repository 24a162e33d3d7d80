//! Two complete searches, which give the proofs for small problems. Each is quick where the other is slow.

mod depth_first;
mod domains;
mod generation;
mod knapsack;
mod master;
mod offers;
mod relaxation;
mod simplex;
mod tree;

use crate::bounds::Prices;
use crate::budget::Budget;
use crate::model::{Model, Picks};
pub(crate) use tree::Tree;

/// The search for an assignment that leaves out `unplaced` testers and loses less than `to_beat`.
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
    /// Resumes `tree`, which must come from a search with the same `unplaced` and `for_profit`.
    pub fn optimize(&self, tree: &mut Option<Tree<R>>, budget: &mut Budget) -> ExactResult {
        let few_nodes = self.model.nodes.len() <= 8 && self.model.items.len() <= 40;
        if few_nodes || tree.is_none() {
            let share = if few_nodes { 0.7 } else { 0.05 };
            let quick = budget.lend(share, u64::MAX, |budget| depth_first::search(self, budget));
            if quick.proved || quick.picks.is_some() || budget.is_over() {
                return quick;
            }
        }
        tree.get_or_insert_with(|| Tree::new(self)).search(self, budget)
    }

    /// The cost of its second choice at the prices, so that only its first choice wants it.
    fn first_reward(&self, item: usize) -> f64 {
        let Self { model, prices, .. } = *self;
        if !self.for_profit {
            return 1.0;
        }
        let out = (self.unplaced > 0).then(|| model.loss(item, None) as f64 + prices.out);
        let costs = model.items[item].slots.iter().map(|&slot| prices.cost(model, slot));
        let (first, second) =
            costs.chain(out).fold((f64::MAX, f64::MAX), |(first, second), cost| {
                (first.min(cost), second.min(first.max(cost)))
            });
        if second < f64::MAX { second } else { first }
    }

    fn loss(&self, item: usize, pick: Option<u32>) -> i64 {
        if self.for_profit { self.model.loss(item, pick) } else { 0 }
    }
}
