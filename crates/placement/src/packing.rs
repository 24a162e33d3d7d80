//! An assignment that is feasible at every moment. Whatever a solver proposes passes through one.

use crate::amounts::Amounts;
use crate::model::{Model, Picks, Slot};

pub(crate) struct Packing<const R: usize> {
    pub picks: Picks,
    pub room: Vec<Amounts<R>>,
    /// By node: what one unit of each resource adds to its load.
    load_weights: Vec<Amounts<R>>,
}

impl<const R: usize> Packing<R> {
    pub fn empty(model: &Model<R>, weights: Amounts<R>) -> Self {
        let load_weights = model
            .capacity
            .iter()
            .map(|capacity| capacity.reciprocal().zip(weights, |a, b| a * b))
            .collect();
        Self { picks: vec![None; model.items.len()], room: model.capacity.clone(), load_weights }
    }

    /// Keeps as many of `picks` as fit, in order.
    pub fn of(model: &Model<R>, picks: &[Option<u32>], weights: Amounts<R>) -> Self {
        let mut packing = Self::empty(model, weights);
        for (item, pick) in
            picks.iter().enumerate().filter_map(|(item, pick)| Some((item, (*pick)?)))
        {
            if packing.has_room(model, model.slot(item, pick)) {
                packing.put(model, item, pick);
            }
        }
        packing
    }

    /// Keeps what fits of `picks`, then places whatever else it can.
    pub fn complete(model: &Model<R>, picks: &[Option<u32>]) -> Picks {
        let mut packing = Self::of(model, picks, Amounts::ZERO);
        for item in 0..picks.len() {
            if packing.picks[item].is_none()
                && let Some(pick) = packing.best(model, item, |slot| slot.loss as f64)
            {
                packing.put(model, item, pick);
            }
        }
        packing.picks
    }

    pub fn put(&mut self, model: &Model<R>, item: usize, pick: u32) {
        let slot = model.slot(item, pick);
        self.room[slot.node as usize] -= model.needs_of(slot);
        self.picks[item] = Some(pick);
    }

    /// The slot with room that costs least, and of those the one that leaves its node least loaded.
    pub fn best(&self, model: &Model<R>, item: usize, cost: impl Fn(Slot) -> f64) -> Option<u32> {
        let (mut best, mut least) = (None, (f64::INFINITY, 0.0));
        for (pick, &slot) in model.items[item].slots.iter().enumerate() {
            if cost(slot) <= least.0 && self.has_room(model, slot) {
                let rank = (cost(slot), self.load(model, slot));
                if rank < least {
                    (best, least) = (Some(pick as u32), rank);
                }
            }
        }
        best
    }

    /// Moves single items to more profit, or at equal profit to less load, until none can move.
    pub fn settle(&mut self, model: &Model<R>, passes: usize) {
        for _ in 0..passes {
            let mut moved = false;
            for item in 0..self.picks.len() {
                let Some(old) = self.picks[item] else { continue };
                let slot = model.slot(item, old);
                self.room[slot.node as usize] += model.needs_of(slot);
                let rank =
                    |pick| (model.slot(item, pick).loss, self.load(model, model.slot(item, pick)));
                let better = self
                    .best(model, item, |slot| slot.loss as f64)
                    .filter(|&new| rank(new) < rank(old));
                moved |= better.is_some();
                self.put(model, item, better.unwrap_or(old));
            }
            if !moved {
                break;
            }
        }
    }

    fn has_room(&self, model: &Model<R>, slot: Slot) -> bool {
        model.needs_of(slot).fits(self.room[slot.node as usize])
    }

    /// The weighted share of the slot's node that would be in use with the slot taken.
    fn load(&self, model: &Model<R>, slot: Slot) -> f64 {
        let node = slot.node as usize;
        (model.capacity[node] - self.room[node] + model.needs_of(slot)).dot(self.load_weights[node])
    }
}
