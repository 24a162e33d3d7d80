//! The most valuable load for one node, by branch and bound.

use super::offers::{Offer, fractional, weigh};
use crate::amounts::Amounts;
use crate::bounds::ROUNDING;

/// The steps that a search may take with one weighing of the resources.
const SHORT_SEARCH: u64 = 1_500;

/// What is known of the loads of one node.
#[derive(Clone, Copy)]
pub(super) struct Ceiling<const R: usize> {
    /// No load is worth more.
    pub value: f64,
    /// The best that was found, or the floor. It is below `value` if the search was cut short.
    pub found: f64,
    /// The ceiling if offers could be cut, and the prices of the resources in that case.
    fractional: f64,
    prices: Amounts<R>,
}

impl<const R: usize> Ceiling<R> {
    pub fn flat(value: f64) -> Self {
        Self { value, found: value, fractional: value, prices: Amounts::ZERO }
    }

    /// Any load with this offer in it is worth at least this much less than the ceiling.
    pub fn penalty(&self, value: f64, needs: Amounts<R>) -> f64 {
        let charge = needs.dot(self.prices) * (1.0 - ROUNDING);
        (self.value - self.fractional + charge - value).max(-value).max(0.0)
    }
}

#[derive(Default)]
pub(super) struct Knapsack<const R: usize> {
    /// The offers that are still open at each depth of the search, one list after another.
    open: Vec<Offer<R>>,
    path: Vec<u32>,
    best: f64,
    /// The step at which the present short search ends.
    pause: u64,
    /// Past this many steps a fractional answer stands in for the exact one.
    pub max_steps: u64,
    /// The pairs of the best load, if that is worth more than the floor.
    pub chosen: Vec<u32>,
    pub steps: u64,
}

impl<const R: usize> Knapsack<R> {
    /// Looks for a load worth more than `floor`. Each offer has a positive value and fits `room` alone.
    /// `weights` makes one size of several resources, and is improved for the next call.
    pub fn solve(
        &mut self,
        offers: &mut [Offer<R>],
        room: Amounts<R>,
        floor: f64,
        weights: &mut Amounts<R>,
    ) -> Ceiling<R> {
        self.chosen.clear();
        (self.steps, self.best) = (1, floor.max(0.0));
        let ceiling = self.split(offers, room, 0.0, weights);
        Ceiling { found: self.best.min(ceiling.value), ..ceiling }
    }

    /// Extends the load in `path`, worth `value`. If a short search is not enough, decides on a large offer
    /// and weighs the resources afresh for both outcomes.
    fn split(
        &mut self,
        offers: &mut [Offer<R>],
        room: Amounts<R>,
        value: f64,
        weights: &mut Amounts<R>,
    ) -> Ceiling<R> {
        self.steps += offers.len() as u64;
        let demand: Amounts<R> = offers.iter().map(|offer| offer.needs).sum();
        if demand.fits(room) {
            let value = value + offers.iter().map(|offer| offer.value).sum::<f64>();
            if value > self.best {
                self.best = value;
                self.chosen.clone_from(&self.path);
                self.chosen.extend(offers.iter().map(|offer| offer.pair));
            }
            return Ceiling::flat(value);
        }
        let scarcity = weigh(offers, demand, room, weights, &mut self.steps);
        let space = room.dot(scarcity) * (1.0 + ROUNDING);
        let (more, rate) = fractional(offers, space);
        let prices = scarcity.map(|scarcity| scarcity * rate);
        let ceiling = Ceiling { prices, ..Ceiling::flat(value + more) };

        self.open.clear();
        self.open.extend_from_slice(offers);
        self.pause = self.steps + SHORT_SEARCH;
        self.branch(0, room, space, value);
        let spare = ceiling.value - self.best;
        if self.steps < self.pause || spare <= 0.0 {
            return Ceiling { value: self.best.min(ceiling.value), ..ceiling };
        }
        if self.steps >= self.max_steps {
            return ceiling;
        }
        let surplus = |offer: &Offer<R>| offer.value - offer.size * rate;
        let doubt = |offer: &Offer<R>| offer.size * rate - surplus(offer).abs();
        let largest = offers.iter().max_by(|a, b| doubt(a).total_cmp(&doubt(b)));
        let Some(&largest) = largest else { return ceiling };
        let mut most = self.best;
        for take in [surplus(&largest) >= 0.0, surplus(&largest) < 0.0] {
            let room = if take { room - largest.needs } else { room };
            let mut rest = offers.to_vec();
            rest.retain(|offer| {
                let possible =
                    if take { offer.needs.fits(room) } else { !largest.dominates(offer) };
                possible && offer.pair != largest.pair && -surplus(offer) < spare
            });
            let depth = self.path.len();
            self.path.extend(take.then_some(largest.pair));
            let value = if take { value + largest.value } else { value };
            most = most.max(self.split(&mut rest, room, value, &mut weights.clone()).value);
            self.path.truncate(depth);
        }
        Ceiling { value: most.min(ceiling.value), ..ceiling }
    }

    /// Extends the load in `path` with the offers from `first` on, which all fit `room`.
    fn branch(&mut self, first: usize, room: Amounts<R>, space: f64, value: f64) {
        if value > self.best {
            self.best = value;
            self.chosen.clone_from(&self.path);
        }
        let mut end = self.open.len();
        for index in first.. {
            let (more, rate) = fractional(&self.open[index..end], space);
            let spare = value + more - self.best;
            if index == end || spare <= 0.0 || self.steps >= self.pause {
                return;
            }
            self.steps += 4 + (end - index) as u64 / 2;
            let taken = self.open[index];
            let room = room - taken.needs;
            for other in index + 1..end {
                let offer = self.open[other];
                if offer.needs.fits(room) & (offer.size * rate - offer.value < spare) {
                    self.open.push(offer);
                }
            }
            self.path.push(taken.pair);
            self.branch(end, room, space - taken.size, value + taken.value);
            self.path.pop();
            let mut kept = index + 1;
            for other in index + 1..end {
                let offer = self.open[other];
                self.open[kept] = offer;
                kept += usize::from(!taken.dominates(&offer));
            }
            end = kept;
            self.open.truncate(end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Values that follow needs make the search long enough to be split, and to be cut short.
    #[test]
    fn ceilings_and_penalties_hold_for_every_load() {
        let (mut exact, mut cut_short) = (0, 0);
        for seed in 0..60 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let offer = |pair| {
                let needs = Amounts([0; 4].map(|_| f64::from(rng.u8(1..30))));
                Offer { pair, value: needs.total() + f64::from(rng.u8(..6)), needs, size: 0.0 }
            };
            let (offers, room): (Vec<_>, _) = ((0..18).map(offer).collect(), Amounts([120.0; 4]));
            let mut loads = vec![(0_u32, 0.0, Amounts::ZERO)];
            for offer in &offers {
                for index in 0..loads.len() {
                    let (set, value, used) = loads[index];
                    let load = (set | 1 << offer.pair, value + offer.value, used + offer.needs);
                    loads.extend(load.2.fits(room).then_some(load));
                }
            }
            let best_with = |wanted: u32| {
                let values = loads.iter().filter(|load| load.0 & wanted == wanted);
                values.map(|load| load.1).fold(0.0, f64::max)
            };
            let max_steps = if seed % 2 == 0 { u64::MAX } else { rng.u64(..6_000) };
            let mut knapsack = Knapsack { max_steps, ..Knapsack::default() };
            let (floor, mut weights) = (best_with(0) - f64::from(rng.u8(1..40)), Amounts([1.0; 4]));
            let ceiling = knapsack.solve(&mut offers.clone(), room, floor, &mut weights);

            assert!(ceiling.value >= best_with(0), "seed {seed}");
            for offer in &offers {
                let most = ceiling.value - ceiling.penalty(offer.value, offer.needs);
                assert!(most >= best_with(1 << offer.pair) - 1e-6, "seed {seed}");
            }
            if max_steps == u64::MAX {
                let chosen = knapsack.chosen.iter().map(|pair| 1 << pair).sum();
                assert_eq!((ceiling.value, best_with(chosen)), (best_with(0), best_with(0)));
                exact += usize::from(knapsack.steps > SHORT_SEARCH);
            }
            cut_short += usize::from(ceiling.found < ceiling.value);
        }
        assert!(exact > 10 && cut_short > 10, "{exact} were split, and {cut_short} cut short");
    }
}
