//! The bound of the exact search: each node fills itself as it likes, and is paid a reward for each tester.
//!
//! A tester may then be on several nodes or on none. Rewards rise for those on none and fall for those on
//! several. Since nodes take whole testers, this is tighter than prices on capacity.

use super::ExactSearch;
use super::knapsack::{Knapsack, Offer};
use crate::amounts::Amounts;
use crate::bounds::ROUNDING;
use crate::model::Picks;

/// A partial assignment.
#[derive(Clone)]
pub(super) struct Branch<const R: usize> {
    pub free: Vec<usize>,
    /// How many of `free` must still be left out.
    pub outs: usize,
    pub room: Vec<Amounts<R>>,
    pub loss: f64,
    pub rewards: Vec<f64>,
}

pub(super) struct Relaxation<'a, const R: usize> {
    pub exact: &'a ExactSearch<'a, R>,
    /// For a free tester, the last node that took it; for the others, their place in the branch.
    pub picks: Picks,
    /// For a free tester, how often it was taken or left out.
    pub taken: Vec<i32>,
    offers: Vec<Vec<Offer<R>>>,
    leavers: Vec<(f64, usize)>,
}

impl<'a, const R: usize> Relaxation<'a, R> {
    pub fn new(exact: &'a ExactSearch<R>) -> Self {
        let model = exact.model;
        let (items, offers) = (model.items.len(), vec![Vec::new(); model.nodes.len()]);
        Self { exact, picks: vec![None; items], taken: vec![0; items], offers, leavers: Vec::new() }
    }

    pub fn loss(&self, item: usize, pick: Option<u32>) -> f64 {
        self.exact.loss(item, pick) as f64
    }

    /// A loss that no completion of `branch` is below, and the steps taken.
    pub fn bound(&mut self, branch: &Branch<R>) -> (f64, u64) {
        let (model, loss_weight) = (self.exact.model, f64::from(self.exact.for_profit));
        let (mut bound, mut size, mut steps) =
            (branch.loss, branch.loss, model.nodes.len() as u64 / 2);
        self.offers.iter_mut().for_each(Vec::clear);
        self.leavers.clear();
        for &item in &branch.free {
            let reward = branch.rewards[item];
            bound += reward;
            size += reward.abs();
            self.taken[item] = 0;
            self.leavers.push((reward - self.loss(item, None), item));
            for (&slot, pick) in model.items[item].slots.iter().zip(0..) {
                let value = reward - slot.loss as f64 * loss_weight;
                if value > 0.0 && model.needs_of(slot).fits(branch.room[slot.node as usize]) {
                    self.offers[slot.node as usize].push(Offer {
                        item,
                        pick,
                        value,
                        needs: model.needs_of(slot),
                        size: 0.0,
                    });
                }
            }
            steps += 1 + model.items[item].slots.len() as u64 / 4;
        }
        for (offers, &room) in
            self.offers.iter_mut().zip(&branch.room).filter(|(offers, _)| !offers.is_empty())
        {
            let knapsack = Knapsack::solve(offers, room);
            bound -= knapsack.value;
            size += knapsack.value;
            steps += knapsack.steps;
            for offer in knapsack.chosen() {
                self.taken[offer.item] += 1;
                self.picks[offer.item] = Some(offer.pick);
            }
        }
        if branch.outs > 0 {
            self.leavers.select_nth_unstable_by(branch.outs - 1, |a, b| b.0.total_cmp(&a.0));
            for &(value, item) in &self.leavers[..branch.outs] {
                bound -= value;
                size += value.abs();
                self.taken[item] += 1;
                self.picks[item] = None;
            }
        }
        (bound - size * ROUNDING, steps)
    }
}
