//! Lagrangian prices for each resource of each node.
//!
//! Let every tester take its cheapest slot, paying for what it uses, and refund the price of all capacity.
//! No feasible assignment loses less than that total. The prices that raise it most also tell the search
//! which slots are worth trying.

use super::ROUNDING;
use crate::amounts::{Amounts, UNLIMITED};
use crate::budget::Budget;
use crate::model::{Item, Model, Score, Slot};

/// The share of the last direction that the next one keeps.
const MOMENTUM: f64 = 0.8;
/// Steps without gain before the step size halves.
const MAX_STALLED_STEPS: usize = 8;

#[derive(Clone)]
pub(crate) struct Prices<const R: usize> {
    pub by_node: Vec<Amounts<R>>,
    /// The price of being left out at which exactly the required number of testers prefer that.
    pub out: f64,
}

/// A tester's cheapest slot at given prices.
#[derive(Clone, Copy)]
struct Preference {
    /// What placing it costs beyond leaving it out.
    surcharge: f64,
    slot: Option<Slot>,
}

impl<const R: usize> Prices<R> {
    pub fn zero(model: &Model<R>) -> Self {
        Self { by_node: vec![Amounts::ZERO; model.nodes.len()], out: 0.0 }
    }

    pub fn cost(&self, model: &Model<R>, slot: Slot) -> f64 {
        slot.loss as f64 + model.needs_of(slot).dot(self.by_node[slot.node as usize])
    }

    /// Subgradient ascent, for assignments that leave out as many as `known` does.
    pub fn tune(&mut self, model: &Model<R>, known: Score, budget: &mut Budget) {
        let steps = (model.pairs() / 3 + model.items.len() + model.nodes.len()) as u64;
        let mut trial = self.clone();
        let mut direction = vec![Amounts::ZERO; model.nodes.len()];
        // A step is measured in shares of a node, so that bytes and cores weigh alike.
        let scales: Vec<_> = model.capacity.iter().map(|capacity| capacity.reciprocal()).collect();
        let (mut best, mut step_size, mut stalled) = (f64::MIN, 0.5_f64, 0);
        while !budget.is_over() && step_size > 0.0005 && best < known.loss as f64 - 0.99 {
            budget.spend(steps);
            let mut preferences = trial.preferences(model, None);
            let placed = preferences.len() - known.unplaced;
            if known.unplaced > 0 {
                trial.out = preferences
                    .select_nth_unstable_by(placed, |a, b| a.surcharge.total_cmp(&b.surcharge))
                    .1
                    .surcharge;
            }
            let value = trial.fixed_terms(model).0
                + preferences[..placed].iter().map(|preference| preference.surcharge).sum::<f64>();
            stalled += 1;
            if value > best {
                (best, stalled) = (value, 0);
                self.clone_from(&trial);
                step_size = (step_size * 1.1).min(2.0);
            } else if stalled == MAX_STALLED_STEPS {
                (step_size, stalled) = (step_size / 2.0, 0);
                trial.clone_from(self);
                direction.fill(Amounts::ZERO);
                continue;
            }

            let mut excess: Vec<_> =
                model.capacity.iter().map(|&capacity| Amounts::ZERO - capacity).collect();
            for slot in preferences[..placed].iter().filter_map(|preference| preference.slot) {
                excess[slot.node as usize] += model.needs_of(slot);
            }
            let mut norm = 0.0;
            for (node, direction) in direction.iter_mut().enumerate() {
                let slope = excess[node].zip(scales[node], |excess, scale| excess * scale);
                *direction =
                    direction.zip(slope, |old, new| MOMENTUM * old + (1.0 - MOMENTUM) * new).zip(
                        trial.by_node[node],
                        |slope, price| if price > 0.0 { slope } else { slope.max(0.0) },
                    );
                let raw = slope.zip(trial.by_node[node], |slope, price| {
                    if price > 0.0 { slope } else { slope.max(0.0) }
                });
                norm += direction.dot(*direction) + 0.5 * raw.dot(raw);
            }
            if norm < 1e-12 {
                break;
            }
            let step = step_size * (1.0 - MOMENTUM) * (known.loss as f64 - best).max(1.0) / norm;
            for (node, price) in trial.by_node.iter_mut().enumerate() {
                let change = direction[node].zip(scales[node], |slope, scale| step * slope * scale);
                *price = (*price + change).map(|price| price.max(0.0));
            }
        }
    }

    /// No assignment that leaves out from `least_unplaced` to `unplaced` testers has a higher profit.
    pub fn profit_bound(&self, model: &Model<R>, least_unplaced: usize, unplaced: usize) -> i64 {
        let mut surcharges: Vec<f64> = self
            .preferences(model, Some(self.floor(model)))
            .iter()
            .map(|preference| preference.surcharge)
            .collect();
        if unplaced > 0 {
            surcharges.sort_unstable_by(f64::total_cmp);
        }
        let (fixed, size) = self.fixed_terms(model);
        let margin =
            ROUNDING * (size + surcharges.iter().map(|surcharge| surcharge.abs()).sum::<f64>());
        let (certain, optional) = surcharges.split_at(surcharges.len() - unplaced);
        let mut loss = fixed + certain.iter().sum::<f64>() - margin;
        let (ceiling, each) = (model.profit(Score::default()), model.base);
        let profit = |unplaced: usize, loss: f64| {
            ceiling - unplaced as i64 * each - loss.ceil().clamp(0.0, 4e18) as i64
        };
        let mut bound = profit(unplaced, loss);
        for (unplaced, surcharge) in (least_unplaced..unplaced).rev().zip(optional) {
            loss += surcharge;
            bound = bound.max(profit(unplaced, loss));
        }
        bound
    }

    /// The least price of each resource, on the nodes that have any of it to give.
    fn floor(&self, model: &Model<R>) -> Amounts<R> {
        let offered = self.by_node.iter().zip(&model.capacity).map(|(price, &capacity)| {
            price.zip(capacity, |price, capacity| if capacity > 0.0 { price } else { UNLIMITED })
        });
        offered.fold(Amounts([UNLIMITED; R]), |least, price| least.zip(price, f64::min))
    }

    /// With a `floor`, a node outside a tester's list counts at those prices, which keeps the bound true.
    fn preferences(&self, model: &Model<R>, floor: Option<Amounts<R>>) -> Vec<Preference> {
        let preference = |(index, item): (usize, &Item)| {
            let elsewhere = item
                .unlisted
                .zip(floor)
                .map(|(loss, floor)| loss as f64 + model.needs_of(item.slots[0]).dot(floor));
            let (mut least, mut choice) = (elsewhere.unwrap_or(UNLIMITED), None);
            for &slot in &item.slots {
                if (slot.loss as f64) < least && self.cost(model, slot) < least {
                    (least, choice) = (self.cost(model, slot), Some(slot));
                }
            }
            Preference { surcharge: least - model.loss(index, None) as f64, slot: choice }
        };
        model.items.iter().enumerate().map(preference).collect()
    }

    /// The loss of leaving everyone out less the refund, and the size of those two.
    fn fixed_terms(&self, model: &Model<R>) -> (f64, f64) {
        let all_out = (0..model.items.len()).map(|item| model.loss(item, None)).sum::<i64>() as f64;
        let refund: f64 = self
            .by_node
            .iter()
            .zip(&model.capacity)
            .map(|(price, &capacity)| price.dot(capacity))
            .sum();
        (all_out - refund, all_out + refund)
    }
}
