//! Depth-first search, largest tester first, with bounds that cost next to nothing.
//!
//! When a few nodes are nearly full, no relaxation tells which ways of filling them work, and trying
//! them quickly is the best there is.

use super::{Finding, Quest};
use crate::amounts::Amounts;
use crate::bounds::ROUNDING;
use crate::budget::Budget;
use crate::model::Picks;

#[derive(Clone, Copy)]
struct Way<const R: usize> {
    pick: Option<u32>,
    node: usize,
    needs: Amounts<R>,
    loss: i64,
    /// Its cost at the prices, above the tester's cheapest way.
    regret: f64,
}

/// One tester, and what is known of it together with those after it.
struct Level<const R: usize> {
    item: usize,
    ways: Vec<Way<R>>,
    /// The least that any one of them needs.
    smallest: Amounts<R>,
    /// The least that they need together, by how many of them stay out.
    demand: Vec<Amounts<R>>,
}

struct Descent<'a, const R: usize> {
    quest: &'a Quest<'a, R>,
    levels: &'a [Level<R>],
    budget: &'a mut Budget,
    room: Vec<Amounts<R>>,
    picks: Picks,
    to_beat: i64,
    finding: Finding,
}

pub(super) fn search<const R: usize>(quest: &Quest<R>, budget: &mut Budget) -> Finding {
    let Quest { model, prices, unplaced, .. } = *quest;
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
    for &item in quest.smallest_first {
        let mut ways = ways(quest, item);
        let cheapest = ways[0].regret;
        ways.iter_mut().for_each(|way| way.regret -= cheapest);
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
        levels.push(Level { item, ways, smallest, demand: (0..=unplaced).map(demand).collect() });
    }
    budget.spend(model.pairs() as u64);

    let finding = Finding { picks: None, proved: true, least_loss: 0 };
    let (room, picks) = (model.capacity.clone(), vec![None; levels.len()]);
    let mut descent =
        Descent { quest, levels: &levels, budget, room, picks, to_beat: quest.to_beat, finding };
    descent.place(levels.len(), unplaced, 0, bound - ROUNDING * (size + quest.to_beat as f64));
    descent.finding
}

/// Cheapest first, with `regret` holding the whole cost.
fn ways<const R: usize>(quest: &Quest<R>, item: usize) -> Vec<Way<R>> {
    let Quest { model, prices, .. } = *quest;
    let way = |pick: Option<u32>| {
        let loss = quest.loss(item, pick);
        let Some(slot) = pick.map(|pick| model.slot(item, pick)) else {
            return Way {
                pick,
                node: 0,
                needs: Amounts::ZERO,
                loss,
                regret: loss as f64 + prices.out,
            };
        };
        let (node, needs) = (slot.node as usize, model.needs_of(slot));
        Way { pick, node, needs, loss, regret: loss as f64 + needs.dot(prices.by_node[node]) }
    };
    let picks = (0..model.items[item].slots.len() as u32)
        .map(Some)
        .chain((quest.unplaced > 0).then_some(None));
    let mut ways: Vec<_> = picks.map(way).collect();
    ways.sort_by(|a, b| a.regret.total_cmp(&b.regret));
    ways
}

impl<const R: usize> Descent<'_, R> {
    /// Tries every way for the first `left` levels, of which `outs` stay out.
    fn place(&mut self, left: usize, outs: usize, loss: i64, bound: f64) {
        let Some(level) = self.levels[..left].last() else {
            (self.to_beat, self.finding.picks) = (loss, Some(self.picks.clone()));
            return;
        };
        self.budget.spend(1 + self.room.len() as u64 / 3);
        let (mut usable, mut wasted) = (Amounts::ZERO, 0.0);
        for (&room, price) in self.room.iter().zip(&self.quest.prices.by_node) {
            if level.smallest.fits(room) {
                usable += room;
            } else {
                wasted += price.dot(room);
            }
        }
        if !level.demand[outs].fits(usable) {
            return;
        }
        for way in &level.ways {
            if bound + wasted + way.regret > (self.to_beat - 1) as f64 {
                break;
            }
            let possible = if way.pick.is_some() {
                outs < left && way.needs.fits(self.room[way.node])
            } else {
                outs > 0
            };
            if !possible || loss + way.loss >= self.to_beat {
                continue;
            }
            if self.budget.is_over() {
                self.finding.proved = false;
                break;
            }
            self.picks[level.item] = way.pick;
            self.room[way.node] -= way.needs;
            self.place(
                left - 1,
                outs - usize::from(way.pick.is_none()),
                loss + way.loss,
                bound + way.regret,
            );
            self.room[way.node] += way.needs;
        }
    }
}
