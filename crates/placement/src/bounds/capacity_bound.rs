//! How many testers could fit if all nodes pooled their room.

use super::ROUNDING;
use crate::amounts::{Amounts, UNLIMITED};
use crate::model::Model;

const ATTEMPTS: usize = 8;

pub(crate) struct CapacityBound<const R: usize> {
    /// Every assignment leaves out at least this many.
    pub least_unplaced: usize,
    /// What a unit of each resource adds to a tester's size.
    pub scarcity: Amounts<R>,
    pub smallest_first: Vec<usize>,
}

impl<const R: usize> CapacityBound<R> {
    pub fn new(model: &Model<R>) -> Self {
        let needs: Vec<_> = (0..model.items.len()).map(|item| model.least_needs(item)).collect();
        let demand: Amounts<R> = needs.iter().copied().sum();
        let supply =
            model.capacity.iter().copied().sum::<Amounts<R>>().map(|supply| supply.min(UNLIMITED));
        if demand.fits(supply) {
            let scarcity = demand
                .reciprocal()
                .zip(supply, |share, supply| if supply < UNLIMITED { share } else { share / 4.0 });
            return Self { least_unplaced: 0, scarcity, smallest_first: by_size(&needs, scarcity) };
        }

        // Any weighting of the resources gives a bound. Weight shifts to those that the chosen testers overdraw.
        let mut scarcity = supply.reciprocal();
        let mut best = Self { least_unplaced: 0, scarcity, smallest_first: Vec::new() };
        for _ in 0..ATTEMPTS.min(R * R) {
            let smallest_first = by_size(&needs, scarcity);
            let (limit, mut used) = (supply.dot(scarcity) * (1.0 + ROUNDING), Amounts::ZERO);
            let fitting = smallest_first.iter().take_while(|&&item| {
                used += needs[item];
                used.dot(scarcity) <= limit
            });
            let least_unplaced = needs.len() - fitting.count();
            if least_unplaced >= best.least_unplaced {
                best = Self { least_unplaced, scarcity, smallest_first };
            }
            let drawn = used.zip(supply.reciprocal(), |used, share| (used * share).clamp(0.5, 2.0));
            scarcity = scarcity.zip(drawn, |scarcity, drawn| scarcity * drawn.powi(4));
        }
        best
    }
}

fn by_size<const R: usize>(needs: &[Amounts<R>], scarcity: Amounts<R>) -> Vec<usize> {
    // The bits of a float that is not negative sort as it does.
    let mut sizes: Vec<(u64, usize)> =
        needs.iter().map(|needs| needs.dot(scarcity).to_bits()).zip(0..).collect();
    sizes.sort_unstable();
    sizes.into_iter().map(|(_, item)| item).collect()
}
