//! Branch and price: each branch is bounded by column generation. It is slow per branch and needs few.
//!
//! The search dives from the open branch that promises the least loss, and can be resumed.

use super::domains::{Domains, Pair, pairs};
use super::generation::{Generation, is_hopeless};
use super::master::{Master, TRACE};
use super::relaxation::Relaxation;
use super::{ExactResult, ExactSearch};
use crate::budget::Budget;
use crate::model::Picks;
use crate::packing::Packing;

/// With more open branches than this the newest goes first, which keeps memory bounded.
const MAX_OPEN: usize = 500;
/// The first dive settles one more tester at a time for every this many that have a choice.
const TESTERS_PER_DECISION: usize = 40;

#[derive(Clone)]
struct Branch {
    /// In order.
    allowed: Vec<u32>,
    bound: f64,
    /// See [`super::relaxation::Bound::estimate`].
    estimate: f64,
    rewards: Vec<f64>,
}

/// Losses here are in units of `grain`.
pub(crate) struct Tree<const R: usize> {
    pairs: Vec<Pair<R>>,
    /// Every loss is a multiple of this.
    grain: i64,
    master: Master,
    relaxation: Relaxation<R>,
    open: Vec<Branch>,
    /// Whether the last of `open` goes first.
    diving: bool,
    /// The first dive is after a good assignment, and later ones are after a proof.
    first_dive: bool,
    /// Only a loss below this is of interest.
    to_beat: f64,
    best: Option<Picks>,
}

impl<const R: usize> Tree<R> {
    pub(super) fn new(exact: &ExactSearch<R>) -> Self {
        let (model, mut pairs) = (exact.model, pairs(exact));
        let grain = pairs.iter().fold(0, |grain, pair| gcd(pair.loss as i64, grain)).max(1);
        pairs.iter_mut().for_each(|pair| pair.loss /= grain as f64);
        let reward = |item| exact.first_reward(item).max(0.0) / grain as f64;
        let rewards: Vec<f64> = (0..model.items.len()).map(reward).collect();
        let scale = rewards.iter().copied().fold(1.0, f64::max);
        let size = (model.items.len(), model.nodes.len());
        Self {
            master: Master::new(&pairs, size, exact.unplaced, scale),
            relaxation: Relaxation::new(model.nodes.len(), exact.unplaced),
            open: vec![Branch {
                allowed: (0..pairs.len() as u32).collect(),
                bound: 0.0,
                estimate: 0.0,
                rewards,
            }],
            diving: true,
            first_dive: true,
            to_beat: f64::INFINITY,
            best: None,
            pairs,
            grain,
        }
    }

    /// `exact` may differ from the last call's only in a lower `to_beat` and in its prices.
    pub(super) fn search(&mut self, exact: &ExactSearch<R>, budget: &mut Budget) -> ExactResult {
        self.to_beat = self.to_beat.min((exact.to_beat as f64 / self.grain as f64).ceil());
        while !budget.is_over() {
            let Some(branch) = self.next() else { break };
            self.explore(exact, branch, budget);
        }
        let least = self.open.iter().map(|branch| branch.bound.ceil()).fold(self.to_beat, f64::min);
        ExactResult {
            picks: self.best.take(),
            proved: least >= self.to_beat,
            least_loss: least as i64 * self.grain,
        }
    }

    fn next(&mut self) -> Option<Branch> {
        if std::mem::take(&mut self.diving) {
            return self.open.pop();
        }
        self.first_dive = false;
        if self.open.len() > MAX_OPEN {
            return self.open.pop();
        }
        let estimate = |&index: &usize| self.open[index].estimate;
        let least = (0..self.open.len()).min_by(|a, b| estimate(a).total_cmp(&estimate(b)))?;
        Some(self.open.remove(least))
    }

    fn is_hopeless(&self, bound: f64) -> bool {
        is_hopeless(bound, self.to_beat)
    }

    fn explore(&mut self, exact: &ExactSearch<R>, mut branch: Branch, budget: &mut Budget) {
        if self.is_hopeless(branch.bound) {
            return;
        }
        budget.spend(10 + branch.allowed.len() as u64);
        let Some(domains) = Domains::new(exact, &self.pairs, &branch.allowed) else { return };
        let Self { master, relaxation, pairs, to_beat, .. } = self;
        let bound =
            Generation { master, relaxation, pairs, domains: &domains, to_beat: *to_beat, budget }
                .run(branch.rewards, branch.estimate);
        branch.bound = branch.bound.max(bound.loss);
        branch.estimate = branch.bound.max(bound.estimate);
        if self.is_hopeless(branch.bound) {
            return;
        }
        let promising = |&index: &u32| !self.is_hopeless(bound.with(&self.pairs[index as usize]));
        branch.allowed = domains.open.iter().copied().filter(promising).collect();
        branch.allowed.extend(domains.fixed.iter().flatten());
        branch.allowed.sort();
        branch.rewards = bound.rewards;
        if budget.is_over() {
            self.open.push(branch);
            self.diving = true;
            return;
        }
        let shares = self.master.shares(self.pairs.len());
        self.round(exact, &branch.allowed, &shares, budget);
        self.split(branch, &shares);
    }

    /// Opens a branch in which a tester takes a pair, to go on with, and one in which it does not.
    fn split(&mut self, mut branch: Branch, shares: &[f64]) {
        let item = |index: u32| self.pairs[index as usize].item;
        let contested = self.contested(&branch, shares);
        let Some(&(_, first)) = contested.first() else { return };
        let haste = if self.first_dive { contested.len() / TESTERS_PER_DECISION } else { 0 };
        let others = contested[1..].iter().take(haste).map(|&(_, index)| index);
        for chosen in [first].into_iter().chain(others.filter(|&pair| shares[pair as usize] > 0.5))
        {
            let mut without = branch.clone();
            without.allowed.retain(|&index| index != chosen);
            self.open.push(without);
            branch.allowed.retain(|&index| index == chosen || item(index) != item(chosen));
        }
        self.open.push(branch);
        self.diving = true;
    }

    /// Gives each tester the allowed pair with the largest share, and keeps the result if it is the best.
    fn round(
        &mut self,
        exact: &ExactSearch<R>,
        allowed: &[u32],
        shares: &[f64],
        budget: &mut Budget,
    ) {
        let model = exact.model;
        let mut largest = vec![(f64::MIN, None); model.items.len()];
        for &index in allowed {
            let (pair, share) = (&self.pairs[index as usize], shares[index as usize]);
            if share > largest[pair.item].0 {
                largest[pair.item] = (share, pair.pick);
            }
        }
        let picks: Picks = largest.into_iter().map(|(_, pick)| pick).collect();
        let picks = Packing::complete(model, &picks);
        budget.spend(4 * picks.len() as u64);
        let loss: i64 = picks.iter().enumerate().map(|(item, &pick)| exact.loss(item, pick)).sum();
        let loss = (loss / self.grain) as f64;
        if model.score(&picks).unplaced <= exact.unplaced && loss < self.to_beat {
            (self.to_beat, self.best) = (loss, Some(picks));
        }
    }

    /// A pair to branch on for each tester that has a choice, the most urgent first.
    fn contested(&self, branch: &Branch, shares: &[f64]) -> Vec<(f64, u32)> {
        let item = |index: u32| self.pairs[index as usize].item;
        // The share at which a pair is most urgent.
        let aim = if self.first_dive { 0.85 } else { 0.5 };
        let urgency = |&index: &u32| {
            let share = shares[index as usize].clamp(0.0, 1.0);
            let doubt = (share / aim).min((1.0 - share) / (1.0 - aim));
            (doubt + TRACE * share) * (branch.rewards[item(index)] + 0.01).powi(2)
        };
        let choices = branch.allowed.chunk_by(|&a, &b| item(a) == item(b));
        let most_urgent = |own: &[u32]| {
            own.iter().map(|index| (urgency(index), *index)).max_by(|a, b| a.0.total_cmp(&b.0))
        };
        let mut contested: Vec<_> =
            choices.filter(|own| own.len() > 1).filter_map(most_urgent).collect();
        contested.sort_by(|a, b| b.0.total_cmp(&a.0));
        contested
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
