//! One part of a problem as the solvers see it: each tester has a list of slots, each with a loss.

mod candidates;
mod parts;

use crate::Tester;
use crate::amounts::Amounts;
pub(crate) use candidates::CandidateFinder;
use candidates::NearTester;
pub(crate) use parts::{Part, split};

/// A part with at most this many (tester, node) pairs lists them all, which a proof needs.
pub(crate) const COMPLETE_PAIRS: usize = 40_000;

/// A node that one tester may run on, and that could hold it alone.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Slot {
    pub node: u32,
    /// An index into [`Model::needs`].
    pub needs: u32,
    /// How far the profit here is below [`Item::top`].
    pub loss: i64,
}

/// A tester that fits somewhere.
#[derive(Debug)]
pub(crate) struct Item {
    /// Its index in the problem.
    pub tester: usize,
    /// No node gives it more profit.
    pub top: i64,
    pub slots: Vec<Slot>,
    /// If `slots` leaves nodes out, none of those has a smaller loss.
    pub unlisted: Option<i64>,
}

/// For each item, the index of its slot.
pub(crate) type Picks = Vec<Option<u32>>;

/// Lower is better.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Score {
    pub unplaced: usize,
    pub loss: i64,
}

#[derive(Debug)]
pub(crate) struct Model<const R: usize> {
    /// The index of each node in the problem.
    pub nodes: Vec<usize>,
    pub capacity: Vec<Amounts<R>>,
    pub items: Vec<Item>,
    pub needs: Vec<Amounts<R>>,
    /// The least `top` of any item.
    pub base: i64,
}

impl<const R: usize> Model<R> {
    pub fn new(part: Part, finder: &mut CandidateFinder<R>, pairs: usize) -> Self {
        let Part { testers, nodes } = part;
        nodes.iter().enumerate().for_each(|(local, &node)| finder.local[node] = local as u32);
        let capacity = nodes.iter().map(|&node| finder.capacity[node]).collect();
        let mut model = Self {
            nodes,
            capacity,
            items: Vec::with_capacity(testers.len()),
            needs: Vec::new(),
            base: 0,
        };
        let (problem, mut found) = (finder.problem, Vec::new());
        for &tester in &testers {
            // Losses start as negated profits, until the top profit is known.
            let (mut slots, mut unlisted) = (Vec::new(), None);
            match &problem.testers[tester] {
                Tester::Near { needs, targets, forbidden } => {
                    let near_tester =
                        NearTester { needs: Amounts::needs(needs), targets, forbidden };
                    let loss = |distance: u64| distance as i64 - problem.max_profit;
                    unlisted =
                        finder.shortlist(near_tester, pairs / testers.len(), &mut found).map(loss);
                    let needs = model.add_needs(near_tester.needs);
                    slots.extend(found.iter().map(|&(node, d)| Slot {
                        node: finder.local[node],
                        needs,
                        loss: loss(d),
                    }));
                }
                Tester::Options(choices) => {
                    for choice in choices {
                        let needs = Amounts::needs(&choice.needs);
                        if needs.fits(finder.capacity[choice.node]) {
                            let needs = model.add_needs(needs);
                            slots.push(Slot {
                                node: finder.local[choice.node],
                                needs,
                                loss: -choice.profit,
                            });
                        }
                    }
                }
            }
            let Some(listed) = slots.iter().map(|slot| slot.loss).min() else { continue };
            let top = -listed.min(unlisted.unwrap_or(listed));
            slots.iter_mut().for_each(|slot| slot.loss += top);
            model.items.push(Item {
                tester,
                top,
                slots,
                unlisted: unlisted.map(|loss| loss + top),
            });
        }
        model.base = model.items.iter().map(|item| item.top).min().unwrap_or(0);
        model
    }

    fn add_needs(&mut self, needs: Amounts<R>) -> u32 {
        self.needs.push(needs);
        self.needs.len() as u32 - 1
    }

    /// Looks beyond an item's list for a node with room, and adds it to the list.
    pub fn widen(
        &mut self,
        item: usize,
        room: &[Amounts<R>],
        finder: &mut CandidateFinder<R>,
    ) -> Option<u32> {
        let Item { tester, top, slots, unlisted: Some(_) } = &mut self.items[item] else {
            return None;
        };
        let problem = finder.problem;
        let Tester::Near { needs, targets, forbidden } = &problem.testers[*tester] else {
            return None;
        };
        let near_tester = NearTester { needs: Amounts::needs(needs), targets, forbidden };
        let (node, distance) = finder
            .any_with_room(near_tester, |node| near_tester.needs.fits(room[node as usize]))?;
        let loss = *top - problem.max_profit + distance as i64;
        slots.push(Slot { node: finder.local[node], needs: slots[0].needs, loss });
        Some(slots.len() as u32 - 1)
    }

    pub fn slot(&self, item: usize, pick: u32) -> Slot {
        self.items[item].slots[pick as usize]
    }

    pub fn needs_of(&self, slot: Slot) -> Amounts<R> {
        self.needs[slot.needs as usize]
    }

    /// For each resource, the least that an item needs in any slot.
    pub fn least_needs(&self, item: usize) -> Amounts<R> {
        // The slots of one item share one entry of `needs`, or hold consecutive ones.
        let slots = &self.items[item].slots;
        let (first, last) = (slots[0].needs as usize, slots[slots.len() - 1].needs as usize);
        self.needs[first..=last]
            .iter()
            .fold(self.needs[first], |least, &needs| least.zip(needs, f64::min))
    }

    pub fn pairs(&self) -> usize {
        self.items.iter().map(|item| item.slots.len()).sum()
    }

    pub fn is_complete(&self) -> bool {
        self.items.iter().all(|item| item.unlisted.is_none())
    }

    /// Leaving an item out loses its profit. All that counts is how that compares with leaving out another.
    pub fn loss(&self, item: usize, pick: Option<u32>) -> i64 {
        pick.map_or(self.items[item].top - self.base, |pick| self.slot(item, pick).loss)
    }

    pub fn score(&self, picks: &[Option<u32>]) -> Score {
        let loss = picks.iter().enumerate().map(|(item, &pick)| self.loss(item, pick)).sum();
        Score { unplaced: picks.iter().filter(|pick| pick.is_none()).count(), loss }
    }

    pub fn profit(&self, score: Score) -> i64 {
        self.items.iter().map(|item| item.top).sum::<i64>()
            - score.loss
            - score.unplaced as i64 * self.base
    }
}
