//! The most valuable load for one node, by branch and bound.

use crate::amounts::Amounts;
use crate::bounds::ROUNDING;

#[derive(Clone, Copy)]
pub(super) struct Offer<const R: usize> {
    pub item: usize,
    pub pick: u32,
    pub value: f64,
    pub needs: Amounts<R>,
    /// All its needs as one number. Set by [`Knapsack::solve`].
    pub size: f64,
}

/// Past this many steps a fractional answer stands in for the exact one.
const MAX_STEPS: u64 = 4_000;
/// The chosen offers are bits of one word.
const MAX_OFFERS: usize = 128;

pub(super) struct Knapsack<'a, const R: usize> {
    offers: &'a [Offer<R>],
    scarcity: Amounts<R>,
    /// No load is worth more. It is the value of `chosen` unless the search was cut short.
    pub value: f64,
    chosen: u128,
    pub steps: u64,
}

impl<'a, const R: usize> Knapsack<'a, R> {
    /// Each offer has a positive value and fits `room` alone.
    pub fn solve(offers: &'a mut [Offer<R>], room: Amounts<R>) -> Self {
        let demand: Amounts<R> = offers.iter().map(|offer| offer.needs).sum();
        let steps = offers.len() as u64;
        if demand.fits(room) {
            let value = offers.iter().map(|offer| offer.value).sum();
            return Self { offers, scarcity: Amounts::ZERO, value, chosen: u128::MAX, steps };
        }
        // The more a resource is overdrawn, the more it counts.
        let scarcity = demand.zip(room, |demand, room| {
            if demand > room { ((demand - room) / room).powi(2) / room } else { 0.0 }
        });
        offers.iter_mut().for_each(|offer| offer.size = offer.needs.dot(scarcity));
        offers.sort_unstable_by(|a, b| (a.size / a.value).total_cmp(&(b.size / b.value)));
        let mut knapsack = Self { offers, scarcity, value: 0.0, chosen: 0, steps: 2 * steps };
        knapsack.branch(0, room, 0.0, 0);
        if knapsack.steps >= MAX_STEPS || knapsack.offers.len() > MAX_OFFERS {
            knapsack.value = knapsack.fractional(0, room);
        }
        knapsack
    }

    pub fn chosen(&self) -> impl Iterator<Item = &Offer<R>> {
        let taken = |index: usize| {
            self.chosen == u128::MAX || (index < MAX_OFFERS && self.chosen >> index & 1 == 1)
        };
        self.offers
            .iter()
            .enumerate()
            .filter(move |&(index, _)| taken(index))
            .map(|(_, offer)| offer)
    }

    fn branch(&mut self, first: usize, room: Amounts<R>, value: f64, chosen: u128) {
        if value > self.value {
            (self.value, self.chosen) = (value, chosen);
        }
        for (index, offer) in self.offers.iter().enumerate().take(MAX_OFFERS).skip(first) {
            if offer.needs.fits(room) {
                self.steps += 3;
                if self.steps >= MAX_STEPS || value + self.fractional(index, room) <= self.value {
                    return;
                }
                self.branch(
                    index + 1,
                    room - offer.needs,
                    value + offer.value,
                    chosen | 1 << index,
                );
            }
        }
    }

    /// The value of offers from `first` on, if resources were pooled and the last offer could be cut.
    fn fractional(&self, first: usize, room: Amounts<R>) -> f64 {
        let (mut space, mut value) = (room.dot(self.scarcity) * (1.0 + ROUNDING), 0.0);
        for offer in self.offers[first..].iter().filter(|offer| offer.needs.fits(room)) {
            if offer.size > space {
                return value + offer.value * space / offer.size;
            }
            space -= offer.size;
            value += offer.value;
        }
        value
    }
}
