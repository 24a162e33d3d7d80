//! Each tester's slots in the order of their cost at the Lagrangian prices.

use crate::amounts::Amounts;
use crate::bounds::Prices;
use crate::budget::Budget;
use crate::model::Model;

/// A slot, or staying out, which the search treats as one more node.
#[derive(Debug, Clone, Copy)]
pub(super) struct Entry {
    /// Above that of the tester's cheapest entry.
    pub cost: f32,
    pub node: u32,
    pub needs: u32,
    pub pick: u32,
}

pub(crate) struct PricedSlots<'a, const R: usize> {
    pub(super) model: &'a Model<R>,
    pub(super) prices: &'a Prices<R>,
    entries: Vec<Entry>,
    starts: Vec<usize>,
    /// The number that stands for the node of those left out.
    pub(super) out: u32,
    /// What a tester typically pays to leave its favourite slot. Temperatures are shares of this.
    pub(super) step: f64,
    /// The penalty at which an overload of one typical tester costs one `step`.
    pub(super) penalty_unit: Amounts<R>,
}

impl<'a, const R: usize> PricedSlots<'a, R> {
    /// `None` if the budget ends first.
    pub fn new(
        model: &'a Model<R>,
        prices: &'a Prices<R>,
        anyone_out: bool,
        budget: &mut Budget,
    ) -> Option<Self> {
        let out = model.nodes.len() as u32;
        let mut entries = Vec::with_capacity(model.pairs() + model.items.len());
        let (mut starts, mut costs, mut steps, mut demand) =
            (vec![0], Vec::new(), Vec::new(), Amounts::ZERO);
        for (index, item) in model.items.iter().enumerate() {
            budget.spend(item.slots.len() as u64);
            if budget.is_over() {
                return None;
            }
            costs.clear();
            costs.extend(item.slots.iter().map(|&slot| prices.cost(model, slot)));
            let staying_out = anyone_out.then(|| model.loss(index, None) as f64 + prices.out);
            let least = costs.iter().copied().chain(staying_out).fold(f64::INFINITY, f64::min);
            let start = entries.len();
            entries.extend(item.slots.iter().zip(&costs).zip(0..).map(|((slot, cost), pick)| {
                Entry { cost: (cost - least) as f32, node: slot.node, needs: slot.needs, pick }
            }));
            entries[start..].sort_unstable_by_key(|entry| entry.cost.to_bits());
            let favourite = model.slot(index, entries[start].pick);
            let other = entries[start..]
                .iter()
                .find(|entry| model.slot(index, entry.pick).loss != favourite.loss);
            steps.extend(other.map(|other| f64::from(other.cost - entries[start].cost)));
            demand += model.needs_of(favourite);
            if let Some(cost) = staying_out.map(|cost| (cost - least) as f32) {
                let place = start + entries[start..].partition_point(|entry| entry.cost < cost);
                entries.insert(place, Entry { cost, node: out, needs: favourite.needs, pick: 0 });
            }
            starts.push(entries.len());
        }
        steps.sort_unstable_by(f64::total_cmp);
        let step = steps.get(steps.len() / 2).map_or(1.0, |step| step.max(1.0));
        let penalty_unit = demand.map(|demand| step * model.items.len() as f64 / demand.max(1.0));
        Some(Self { model, prices, entries, starts, out, step, penalty_unit })
    }

    pub(super) fn of(&self, item: usize) -> &[Entry] {
        &self.entries[self.starts[item]..self.starts[item + 1]]
    }

    pub(super) fn needs(&self, entry: Entry) -> Amounts<R> {
        self.model.needs[entry.needs as usize]
    }
}
