//! Simulated annealing for profit, with the number of testers placed held fixed.

use super::priced_slots::PricedSlots;
use super::state::State;
use crate::amounts::Amounts;
use crate::budget::Budget;
use crate::merge::merge;
use crate::model::{Picks, Score};
use crate::packing::Packing;

/// The first and last temperatures, in [`PricedSlots::step`]s.
const TEMPERATURE: (f64, f64) = (0.25, 0.05);
/// The share of the time that a resource may be overloaded before its penalty tends to rise, first and last.
const TOLERANCE: (f64, f64) = (0.25, 0.03);
const FIRST_PENALTY: f64 = 0.3;
/// The share of the budget spent cooling. The rest turns nearly feasible states into feasible ones.
const COOLING: f64 = 0.75;
/// With fewer steps per tester than this, the search could not recover from a hot, lax start.
const MIN_WORK_FOR_HOT_START: f64 = 4_000.0;
/// A chain is assumed able to save this share of a node's mean cost, by filling idle room.
const REACH: f64 = 0.7;

struct Annealer<'a, const R: usize> {
    state: State<'a, R>,
    best: Picks,
    score: Score,
    /// How fast penalties change from one sweep to the next.
    rate: f64,
}

/// The result is feasible, and no worse than what fits of `picks`. Odd lanes run hotter. A short
/// search of a `crowded` part starts with higher penalties.
pub(crate) fn anneal<const R: usize>(
    priced: &PricedSlots<R>,
    picks: &[Option<u32>],
    lane: u64,
    crowded: bool,
    seed: u64,
    budget: &mut Budget,
) -> Picks {
    let heat = if lane.is_multiple_of(2) { 0.8 } else { 1.3 };
    let haste =
        (MIN_WORK_FOR_HOT_START * picks.len() as f64 / budget.work_left().max(1) as f64).max(1.0);
    let cold = TEMPERATURE.1 * priced.step * heat;
    let hot = (TEMPERATURE.0 * priced.step * heat / haste).max(cold);
    let mut state = State::new(priced, picks, seed);
    state.set_penalties(FIRST_PENALTY * haste.powf(if crowded { 2.5 } else { 1.5 }));
    let best = Packing::of(priced.model, picks, Amounts::ZERO).picks;
    let mut annealer = Annealer { state, score: priced.model.score(&best), best, rate: 0.0 };
    budget.lend(COOLING, u64::MAX, |budget| annealer.cool((hot, cold), budget));
    annealer.force_feasible(0.7 * cold, budget);
    annealer.keep(&Packing::complete(priced.model, &annealer.state.picks()));
    annealer.best
}

fn between((first, last): (f64, f64), progress: f64) -> f64 {
    first * (last / first).powf(progress)
}

impl<const R: usize> Annealer<'_, R> {
    fn cool(&mut self, temperatures: (f64, f64), budget: &mut Budget) {
        let mut sweeps = 0.0;
        while !budget.is_over() {
            self.sweep(between(temperatures, budget.progress()), budget);
            sweeps += 1.0;
            // The more sweeps there will be, the more gently penalties can move.
            self.rate = (1.3 * (budget.progress() / sweeps).sqrt()).min(0.5);
            self.state
                .adapt(1.0 + self.rate, 1.0 - self.rate * between(TOLERANCE, budget.progress()));
        }
    }

    /// Repeatedly forces a feasible state, as many nodes are seldom all within their limits by
    /// chance.
    fn force_feasible(&mut self, temperature: f64, budget: &mut Budget) {
        while !budget.is_over() {
            let penalties: Vec<_> = self.state.nodes.iter().map(|node| node.penalty).collect();
            if !self.state.repair(temperature, budget) {
                return;
            }
            self.keep(&self.state.picks());
            budget.spend(self.best.len() as u64);
            for (node, old) in self.state.nodes.iter_mut().zip(penalties) {
                node.set_penalty(
                    node.penalty.zip(old, |new, old| old + 0.06 * (new - old).min(old)),
                );
            }
            for _ in 0..4 {
                self.state.adapt(1.0 + self.rate, 1.0 - self.rate * 2.0 * TOLERANCE.1);
                self.sweep(temperature, budget);
            }
        }
    }

    /// Tries one chain from each tester.
    fn sweep(&mut self, temperature: f64, budget: &mut Budget) {
        let state = &mut self.state;
        budget.spend(state.nodes.len() as u64);
        let reach = REACH * state.nodes.iter().map(|node| node.cost).sum::<f64>()
            / state.nodes.len() as f64;
        for item in 0..self.best.len() {
            if budget.is_over() {
                break;
            }
            let allowance = state.allowance(temperature);
            budget.spend(state.try_chain(item, allowance, reach));
            if state.overloaded.is_empty() && state.score() < self.score {
                (self.best, self.score) = (state.picks(), state.score());
                budget.spend(self.best.len() as u64 / 8);
            }
        }
    }

    fn keep(&mut self, feasible: &[Option<u32>]) {
        let model = self.state.priced.model;
        self.best = merge(model, &self.best, feasible);
        self.score = model.score(&self.best);
    }
}
