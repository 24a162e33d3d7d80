//! The bound of the exact search: each node fills itself as it likes, and is paid a reward for each tester.
//!
//! A tester may then be on several nodes or on none. Any rewards give a true bound. Since nodes take whole
//! testers, the best rewards give a tighter one than prices on capacity do.

use super::domains::{Domains, Pair};
use super::knapsack::{Ceiling, Knapsack};
use super::offers::Offer;
use crate::amounts::Amounts;
use crate::bounds::ROUNDING;
use crate::budget::Budget;

/// The relaxation at one set of rewards.
pub(super) struct Bound<const R: usize> {
    /// No assignment within the domains loses less.
    pub loss: f64,
    /// What `loss` would be if no node could beat the best load that was found for it.
    pub estimate: f64,
    /// By node: the worth of that load.
    pub worths: Vec<f64>,
    pub rewards: Vec<f64>,
    ceilings: Vec<Ceiling<R>>,
    /// The worth of the last place among those left out.
    out: f64,
}

impl<const R: usize> Bound<R> {
    /// Whether the search of this node was cut short.
    pub fn doubts(&self, node: usize) -> bool {
        self.ceilings[node].found < self.ceilings[node].value
    }

    /// No assignment that uses this open pair loses less.
    pub fn with(&self, pair: &Pair<R>) -> f64 {
        let value = self.rewards[pair.item] - pair.loss;
        let penalty = match pair.pick {
            Some(_) => self.ceilings[pair.node].penalty(value, pair.needs),
            None => (self.out - value).max(0.0),
        };
        self.loss + penalty * (1.0 - ROUNDING)
    }
}

pub(super) struct Relaxation<const R: usize> {
    unplaced: usize,
    offers: Vec<Vec<Offer<R>>>,
    weights: Vec<Amounts<R>>,
    knapsack: Knapsack<R>,
    /// The loads of the last bound that beat their floors, as a node and its pairs.
    pub loads: Vec<(usize, Vec<u32>)>,
}

impl<const R: usize> Relaxation<R> {
    pub fn new(nodes: usize, unplaced: usize) -> Self {
        Self {
            unplaced,
            offers: vec![Vec::new(); nodes],
            weights: vec![Amounts([1.0; R]); nodes],
            knapsack: Knapsack::default(),
            loads: Vec::new(),
        }
    }

    /// A node is searched only for loads worth more than its floor, and for at most about `max_steps`.
    pub fn bound(
        &mut self,
        pairs: &[Pair<R>],
        domains: &Domains<R>,
        rewards: Vec<f64>,
        floors: &[f64],
        max_steps: u64,
        budget: &mut Budget,
    ) -> Bound<R> {
        self.offers.iter_mut().for_each(Vec::clear);
        self.loads.clear();
        let value = |index: u32| rewards[pairs[index as usize].item] - pairs[index as usize].loss;
        let mut leavers = Vec::new();
        for &index in domains.open.iter().filter(|&&index| value(index) > 0.0) {
            let Pair { pick, node, needs, .. } = pairs[index as usize];
            let offer = Offer { pair: index, value: value(index), needs, size: 0.0 };
            match pick {
                Some(_) => self.offers[node].push(offer),
                None => leavers.push(offer.value),
            }
        }
        budget.spend((domains.open.len() / 2 + self.offers.len()) as u64);

        let mut loss: f64 = rewards.iter().sum();
        let mut size: f64 = rewards.iter().map(|reward| reward.abs()).sum();
        let (mut ceilings, mut worths, mut doubt) = (Vec::new(), Vec::new(), 0.0);
        for (node, offers) in self.offers.iter_mut().enumerate() {
            let fixed = &domains.fixed[node];
            let settled: f64 = fixed.iter().map(|&index| value(index)).sum();
            let left = if budget.is_over() { 0 } else { budget.work_left() };
            self.knapsack.max_steps = max_steps.min(left);
            let (room, weights) = (domains.room[node], &mut self.weights[node]);
            let ceiling = self.knapsack.solve(offers, room, floors[node] - settled, weights);
            budget.spend(self.knapsack.steps);
            if !self.knapsack.chosen.is_empty() {
                self.loads.push((node, [&fixed[..], &self.knapsack.chosen].concat()));
            }
            loss -= settled + ceiling.value;
            size += settled.abs() + ceiling.value;
            doubt += ceiling.value - ceiling.found;
            worths.push(settled + ceiling.found);
            ceilings.push(ceiling);
        }
        leavers.sort_unstable_by(|a, b| b.total_cmp(a));
        let left: f64 = leavers.iter().take(self.unplaced).sum();
        let out = leavers.get(self.unplaced.wrapping_sub(1)).copied().unwrap_or(0.0);
        loss -= left + (size + left) * ROUNDING;
        Bound { loss, estimate: loss + doubt, worths, rewards, ceilings, out }
    }
}
