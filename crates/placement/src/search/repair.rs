//! Gets rid of overload by working on the overloaded nodes alone, and uses that to place more testers.

use super::priced_slots::PricedSlots;
use super::state::State;
use crate::amounts::Amounts;
use crate::budget::Budget;
use crate::merge::merge;
use crate::model::Picks;
use crate::packing::Packing;

/// How much a node's penalty grows with each try that leaves it overloaded.
const GROWTH: f64 = 0.04;
/// Most added testers find room within this many tries of a cheaper search.
const QUICK_TRIES: usize = 50;

/// Tries to place more testers, down to `least_unplaced` left out. The result is feasible.
pub(crate) fn place_more<const R: usize>(
    priced: &PricedSlots<R>,
    picks: &[Option<u32>],
    least_unplaced: usize,
    seed: u64,
    budget: &mut Budget,
) -> Picks {
    let mut state = State::new(priced, picks, seed);
    let mut best = picks.to_vec();
    state.set_penalties(30.0);
    while state.left_out().len() > least_unplaced && !budget.is_over() {
        for _ in 0..=(state.left_out().len() - least_unplaced) / 32 {
            state.admit();
        }
        let effort =
            |tries, _: &Budget| if tries < QUICK_TRIES { (0.3, 0.15) } else { (GROWTH, 1.0) };
        if state.relieve(0.2 * priced.step, effort, budget) {
            best = state.picks();
            budget.spend(1 + picks.len() as u64 / 8);
        }
    }
    merge(priced.model, &best, &Packing::complete(priced.model, &state.picks()))
}

impl<const R: usize> State<'_, R> {
    /// Gives up profit sparingly at first, and freely as the budget runs out. Returns whether it succeeded.
    pub fn repair(&mut self, temperature: f64, budget: &mut Budget) -> bool {
        let began = budget.progress();
        self.relieve(
            temperature,
            |_, budget| (GROWTH + (budget.progress() - began) / (1.0 - began), 0.15),
            budget,
        )
    }

    /// From the tries so far, `effort` gives the growth of penalties and the chance of trying a trade.
    fn relieve(
        &mut self,
        temperature: f64,
        effort: impl Fn(usize, &Budget) -> (f64, f64),
        budget: &mut Budget,
    ) -> bool {
        let mut tries = 0;
        while !self.overloaded.is_empty() && !budget.is_over() {
            let (growth, trading) = effort(tries, budget);
            let position = self.below(self.overloaded.len());
            let node = self.overloaded[position];
            let Some(item) = self.any_member(node) else {
                // Only rounding, after an overload beyond 2^53, can leave an empty node overloaded.
                self.nodes[node as usize].room = self.priced.model.capacity[node as usize];
                self.refresh(node);
                continue;
            };
            let allowance = self.allowance(temperature);
            budget.spend(2 + self.try_chain(item, allowance, 0.0));
            if self.rng.f64() < trading && !Amounts::ZERO.fits(self.nodes[node as usize].room) {
                budget.spend(self.try_trade(item, allowance));
            }
            self.adapt_node(node, 1.0 + growth, 1.0);
            tries += 1;
            if tries % (4 * self.nodes.len()) == 0 {
                self.adapt(1.0, 0.97);
                self.rescale(node);
            }
        }
        self.overloaded.is_empty()
    }

    /// Places the cheapest of a few testers that are left out, whether or not it fits.
    fn admit(&mut self) {
        let priced = self.priced;
        let (mut best, mut least) = (None, f64::INFINITY);
        for _ in 0..8 {
            let Some(item) = self.any_member(priced.out) else { return };
            for &entry in priced.of(item).iter().filter(|entry| entry.node != priced.out) {
                let node = &self.nodes[entry.node as usize];
                let cost = f64::from(entry.cost) + node.cost_with(node.room - priced.needs(entry))
                    - node.cost;
                if cost < least {
                    (best, least) = (Some((item, entry)), cost);
                }
            }
        }
        if let Some((item, entry)) = best {
            self.shift(item, entry);
        }
    }

    fn any_member(&mut self, node: u32) -> Option<usize> {
        let position = self.below(self.nodes[node as usize].members.len());
        self.nodes[node as usize].members.get(position).map(|&item| item as usize)
    }
}
