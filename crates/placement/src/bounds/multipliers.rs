//! Finds prices for a large part in a few sweeps, by the method of multipliers.
//!
//! Each tester in turn moves to its cheapest slot, where a node's price rises with its present overload.
//! So testers do not all rush to one cheap node, as they do under subgradient steps, and every node's price
//! moves at its own pace.

use super::Prices;
use crate::amounts::Amounts;
use crate::budget::Budget;
use crate::model::{Model, Picks};

const MAX_SWEEPS: usize = 100;
/// What an overload of one typical tester adds to the cost of another, for each resource, as a share of
/// the mean loss. The first moves prices quickly, and the last settles them.
const STIFFNESS: (f64, f64) = (0.1, 0.02);

impl<const R: usize> Prices<R> {
    /// Starts from `picks`, and returns an assignment that suits the new prices. That leaves out `unplaced`
    /// testers, which must be fewer than all, and may overload nodes.
    pub fn balance(
        &mut self,
        model: &Model<R>,
        picks: &[Option<u32>],
        unplaced: usize,
        budget: &mut Budget,
    ) -> Picks {
        let mut favourites: Vec<u32> = picks.iter().map(|pick| pick.unwrap_or(0)).collect();
        let mut placed: Vec<bool> = picks.iter().map(Option::is_some).collect();
        let mut excess: Vec<_> = model.capacity.iter().map(|&all| Amounts::ZERO - all).collect();
        let (mut squares, mut loss) = (Amounts::ZERO, 1.0);
        for (item, &pick) in favourites.iter().enumerate() {
            let slot = model.slot(item, pick);
            squares += model.needs_of(slot).map(|need| need * need);
            loss += slot.loss as f64;
            if placed[item] {
                excess[slot.node as usize] += model.needs_of(slot);
            }
        }
        let mut surcharges = vec![0.0; picks.len()];
        let mut dearest_first: Vec<usize> = (0..picks.len()).collect();
        for sweep in 0..MAX_SWEEPS {
            let progress = budget.progress().max(sweep as f64 / MAX_SWEEPS as f64);
            let level = loss * STIFFNESS.0 * (STIFFNESS.1 / STIFFNESS.0).powf(progress);
            let stiffness = squares.reciprocal().map(|share| share * level);
            for (item, pick) in favourites.iter_mut().enumerate() {
                let old = model.slot(item, *pick);
                if placed[item] {
                    excess[old.node as usize] -= model.needs_of(old);
                }
                let cost;
                (*pick, cost) = self.cheapest(model, item, &excess, stiffness);
                surcharges[item] = cost - model.loss(item, None) as f64;
                placed[item] = match (unplaced, sweep) {
                    (0, _) => true,
                    (_, 0) => placed[item],
                    _ => surcharges[item] <= self.out,
                };
                let new = model.slot(item, *pick);
                if placed[item] {
                    excess[new.node as usize] += model.needs_of(new);
                }
            }
            for (price, &excess) in self.by_node.iter_mut().zip(&excess) {
                *price = raised(*price, excess, stiffness);
            }
            if unplaced > 0 {
                let dearer = |&a: &usize, &b: &usize| surcharges[b].total_cmp(&surcharges[a]);
                self.out = surcharges[*dearest_first.select_nth_unstable_by(unplaced, dearer).1];
            }
            budget.spend(model.pairs() as u64 / 2);
            if budget.is_over() {
                break;
            }
        }
        let mut picks: Picks = favourites.into_iter().map(Some).collect();
        dearest_first[..unplaced].iter().for_each(|&item| picks[item] = None);
        picks
    }

    /// The slot that costs least once the tester's own needs have raised its prices, and that cost.
    fn cheapest(
        &self,
        model: &Model<R>,
        item: usize,
        excess: &[Amounts<R>],
        stiffness: Amounts<R>,
    ) -> (u32, f64) {
        let (mut best, mut least) = (0, f64::INFINITY);
        for (&slot, pick) in model.items[item].slots.iter().zip(0..) {
            if (slot.loss as f64) < least {
                let (node, needs) = (slot.node as usize, model.needs_of(slot));
                let midway = excess[node] + needs.map(|need| need / 2.0);
                let cost =
                    slot.loss as f64 + needs.dot(raised(self.by_node[node], midway, stiffness));
                if cost < least {
                    (best, least) = (pick, cost);
                }
            }
        }
        (best, least)
    }
}

fn raised<const R: usize>(
    price: Amounts<R>,
    excess: Amounts<R>,
    stiffness: Amounts<R>,
) -> Amounts<R> {
    let price = price + excess.zip(stiffness, |excess, stiffness| excess * stiffness);
    price.map(|price| if price > 0.0 { price } else { 0.0 })
}
