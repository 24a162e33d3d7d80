//! The first answer: a few passes that each place one tester at a time.

use crate::amounts::Amounts;
use crate::bounds::CapacityBound;
use crate::budget::Budget;
use crate::model::{CandidateFinder, Model, Picks, Slot};
use crate::packing::Packing;

/// What a pass minimises when it chooses a slot.
type Cost<'a, const R: usize> = &'a dyn Fn(&Model<R>, Slot) -> f64;

/// The first pass always runs to its end. The others run only while testers are left out and the budget lasts.
pub(crate) fn start<const R: usize>(
    model: &mut Model<R>,
    finder: &mut CandidateFinder<R>,
    capacity_bound: &CapacityBound<R>,
    weights: Amounts<R>,
    budget: &mut Budget,
) -> Picks {
    // Among the testers that may fit, the large go first and the small fill the gaps.
    let mut largest_first = capacity_bound.smallest_first.clone();
    largest_first[..model.items.len() - capacity_bound.least_unplaced].reverse();
    let by_loss = |_: &Model<R>, slot: Slot| slot.loss as f64;
    let by_size = |model: &Model<R>, slot: Slot| model.needs_of(slot).dot(capacity_bound.scarcity);
    let mut pass = |model: &mut Model<R>, order: &[usize], cost: Cost<R>| {
        let mut packing = Packing::empty(model, weights);
        for &item in order {
            let listed = packing.best(model, item, |slot| cost(model, slot));
            if let Some(pick) = listed.or_else(|| model.widen(item, &packing.room, finder)) {
                packing.put(model, item, pick);
            }
        }
        packing.picks
    };

    let mut best = pass(model, &largest_first, &by_loss);
    let others: [(_, Cost<R>); 2] =
        [(&capacity_bound.smallest_first, &by_loss), (&largest_first, &by_size)];
    // Size tells slots apart only where a tester's needs depend on its node.
    for (order, cost) in
        others.into_iter().take(1 + usize::from(model.needs.len() > model.items.len()))
    {
        budget.spend(model.pairs() as u64 / 4);
        if model.score(&best).unplaced == capacity_bound.least_unplaced || budget.progress() > 0.3 {
            break;
        }
        let picks = pass(model, order, cost);
        if model.score(&picks) < model.score(&best) {
            best = picks;
        }
    }
    best
}
