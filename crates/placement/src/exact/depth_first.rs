//! Depth-first search, largest tester first, with very cheap bounds.
//!
//! When a few nodes are nearly full, relaxations prune little, so fast enumeration works best.

use super::{ExactResult, ExactSearch};
use crate::amounts::Amounts;
use crate::bounds::ROUNDING;
use crate::budget::Budget;
use crate::model::Picks;

#[derive(Clone, Copy)]
struct Candidate<const R: usize> {
    pick: Option<u32>,
    node: usize,
    needs: Amounts<R>,
    loss: i64,
    /// Its cost at the prices, above that of the tester's cheapest candidate.
    regret: f64,
}

/// One tester, and what is known of it together with those after it.
struct Level<const R: usize> {
    item: usize,
    candidates: Vec<Candidate<R>>,
    /// The least that any one of them needs.
    smallest: Amounts<R>,
    /// The least that they need together, by how many of them stay out.
    demand: Vec<Amounts<R>>,
}

struct DepthFirst<'a, const R: usize> {
    exact: &'a ExactSearch<'a, R>,
    levels: &'a [Level<R>],
    budget: &'a mut Budget,
    room: Vec<Amounts<R>>,
    picks: Picks,
    to_beat: i64,
    finding: ExactResult,
}

pub(super) fn search<const R: usize>(exact: &ExactSearch<R>, budget: &mut Budget) -> ExactResult {
    let ExactSearch { model, prices, unplaced, .. } = *exact;
    let refund: f64 = prices
        .by_node
        .iter()
        .zip(&model.capacity)
        .map(|(price, &capacity)| price.dot(capacity))
        .sum();
    let (mut bound, mut size) =
        (-refund - prices.out * unplaced as f64, refund + prices.out.abs() * unplaced as f64);
    let mut levels: Vec<Level<R>> = Vec::new();
    // For each resource on its own, the needs so far in rising order.
    let mut sorted = vec![Vec::new(); R];
    for &item in exact.smallest_first {
        let mut candidates = candidates(exact, item);
        let cheapest = candidates[0].regret;
        candidates.iter_mut().for_each(|candidate| candidate.regret -= cheapest);
        (bound, size) = (bound + cheapest, size + cheapest.abs());

        let least = model.least_needs(item);
        for (needs, need) in sorted.iter_mut().zip(least.0) {
            needs.insert(needs.partition_point(|&other| other < need), need);
        }
        let demand = |outs: usize| {
            Amounts(std::array::from_fn(|r| {
                sorted[r].iter().rev().skip(outs).sum::<f64>() * (1.0 - ROUNDING)
            }))
        };
        let smallest = Amounts(std::array::from_fn(|r| sorted[r][0]));
        levels.push(Level {
            item,
            candidates,
            smallest,
            demand: (0..=unplaced).map(demand).collect(),
        });
    }
    budget.spend(model.pairs() as u64);

    let finding = ExactResult { picks: None, proved: true, least_loss: 0 };
    let (room, picks) = (model.capacity.clone(), vec![None; levels.len()]);
    let mut descent =
        DepthFirst { exact, levels: &levels, budget, room, picks, to_beat: exact.to_beat, finding };
    descent.place(levels.len(), unplaced, 0, bound - ROUNDING * (size + exact.to_beat as f64));
    descent.finding
}

/// Cheapest first, with `regret` holding the whole cost.
fn candidates<const R: usize>(exact: &ExactSearch<R>, item: usize) -> Vec<Candidate<R>> {
    let ExactSearch { model, prices, .. } = *exact;
    let candidate = |pick: Option<u32>| {
        let loss = exact.loss(item, pick);
        let Some(slot) = pick.map(|pick| model.slot(item, pick)) else {
            return Candidate {
                pick,
                node: 0,
                needs: Amounts::ZERO,
                loss,
                regret: loss as f64 + prices.out,
            };
        };
        let (node, needs) = (slot.node as usize, model.needs_of(slot));
        Candidate { pick, node, needs, loss, regret: loss as f64 + needs.dot(prices.by_node[node]) }
    };
    let picks = (0..model.items[item].slots.len() as u32)
        .map(Some)
        .chain((exact.unplaced > 0).then_some(None));
    let mut candidates: Vec<_> = picks.map(candidate).collect();
    candidates.sort_by(|a, b| a.regret.total_cmp(&b.regret));
    candidates
}

impl<const R: usize> DepthFirst<'_, R> {
    /// Tries every candidate for the first `left` levels, of which `outs` stay out.
    fn place(&mut self, left: usize, outs: usize, loss: i64, bound: f64) {
        let Some(level) = self.levels[..left].last() else {
            (self.to_beat, self.finding.picks) = (loss, Some(self.picks.clone()));
            return;
        };
        self.budget.spend(1 + self.room.len() as u64 / 3);
        let (mut usable, mut wasted) = (Amounts::ZERO, 0.0);
        for (&room, price) in self.room.iter().zip(&self.exact.prices.by_node) {
            if level.smallest.fits(room) {
                usable += room;
            } else {
                wasted += price.dot(room);
            }
        }
        if !level.demand[outs].fits(usable) {
            return;
        }
        for candidate in &level.candidates {
            if bound + wasted + candidate.regret > (self.to_beat - 1) as f64 {
                break;
            }
            let possible = if candidate.pick.is_some() {
                outs < left && candidate.needs.fits(self.room[candidate.node])
            } else {
                outs > 0
            };
            if !possible || loss + candidate.loss >= self.to_beat {
                continue;
            }
            if self.budget.is_over() {
                self.finding.proved = false;
                break;
            }
            self.picks[level.item] = candidate.pick;
            self.room[candidate.node] -= candidate.needs;
            self.place(
                left - 1,
                outs - usize::from(candidate.pick.is_none()),
                loss + candidate.loss,
                bound + candidate.regret,
            );
            self.room[candidate.node] += candidate.needs;
        }
    }
}
