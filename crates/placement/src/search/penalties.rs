//! What overload costs. Levels are in [`super::PricedSlots::step`]s for an overload of one typical tester.

use super::state::State;

const MIN_PENALTY: f64 = 0.2;
const MAX_PENALTY: f64 = 1e12;

impl<const R: usize> State<'_, R> {
    pub fn set_penalties(&mut self, level: f64) {
        let penalty = self.priced.penalty_unit.map(|unit| unit * level);
        self.nodes.iter_mut().for_each(|node| node.set_penalty(penalty));
    }

    /// Multiplies each penalty by `up` where there is overload, and by `down` elsewhere.
    pub fn adapt(&mut self, up: f64, down: f64) {
        (0..self.priced.out).for_each(|node| self.adapt_node(node, up, down));
    }

    pub fn adapt_node(&mut self, node: u32, up: f64, down: f64) {
        let node = &mut self.nodes[node as usize];
        let scaled = node
            .penalty
            .zip(node.room, |penalty, room| penalty * if room < 0.0 { up } else { down });
        node.set_penalty(scaled.zip(self.priced.penalty_unit, |penalty, unit| {
            penalty.clamp(unit * MIN_PENALTY, unit * MAX_PENALTY)
        }));
    }

    /// Scales all penalties down once those of `node` near the top, where they would stop telling nodes apart.
    pub fn rescale(&mut self, node: u32) {
        if self.nodes[node as usize].penalty.dot(self.priced.penalty_unit.reciprocal())
            > MAX_PENALTY.sqrt()
        {
            self.adapt(0.01, 0.01);
        }
    }
}
