//! An assignment that may overload nodes, at a cost.

use super::priced_slots::{Entry, PricedSlots};
use crate::amounts::{Amounts, UNLIMITED};
use crate::model::{Picks, Score};

#[derive(Clone)]
pub(super) struct Node<const R: usize> {
    /// Negative where overloaded.
    pub room: Amounts<R>,
    /// The cost of a unit left idle. With it, entry costs add up to the loss, less a constant.
    pub price: Amounts<R>,
    /// The cost of a unit of overload.
    pub penalty: Amounts<R>,
    /// [`Self::cost_with`] the present room.
    pub cost: f64,
    pub members: Vec<u32>,
    /// Its position in [`State::overloaded`].
    listed: Option<u32>,
}

impl<const R: usize> Node<R> {
    pub fn set_penalty(&mut self, penalty: Amounts<R>) {
        self.penalty = penalty;
        self.cost = self.cost_with(self.room);
    }

    pub fn cost_with(&self, room: Amounts<R>) -> f64 {
        let (idle, over) = (
            room.zip(self.price, |room, price| room * price),
            room.zip(self.penalty, |room, fine| -room * fine),
        );
        idle.zip(over, |idle, over| if idle > over { idle } else { over }).total()
    }
}

pub(super) struct State<'a, const R: usize> {
    pub priced: &'a PricedSlots<'a, R>,
    pub nodes: Vec<Node<R>>,
    pub entries: Vec<Entry>,
    /// Each tester's position among the members of its node.
    positions: Vec<u32>,
    pub overloaded: Vec<u32>,
    loss: i64,
    pub rng: fastrand::Rng,
}

impl<'a, const R: usize> State<'a, R> {
    pub fn new(priced: &'a PricedSlots<R>, picks: &[Option<u32>], seed: u64) -> Self {
        let node = |(&room, &price)| Node {
            room,
            price,
            penalty: Amounts::ZERO,
            cost: 0.0,
            members: Vec::new(),
            listed: None,
        };
        let real = priced.model.capacity.iter().zip(&priced.prices.by_node);
        let nodes = real.chain([(&Amounts([UNLIMITED; R]), &Amounts::ZERO)]).map(node).collect();
        let entry = |(item, &pick): (usize, &Option<u32>)| {
            let entries = priced.of(item);
            *entries.iter().find(|&&entry| pick_of(priced, entry) == pick).unwrap_or(&entries[0])
        };
        let mut state = Self {
            priced,
            nodes,
            entries: picks.iter().enumerate().map(entry).collect(),
            positions: vec![0; picks.len()],
            overloaded: Vec::new(),
            loss: 0,
            rng: fastrand::Rng::with_seed(seed),
        };
        (0..picks.len()).for_each(|item| state.enter(item, state.entries[item]));
        (0..priced.out).for_each(|node| state.refresh(node));
        state
    }

    pub fn picks(&self) -> Picks {
        self.entries.iter().map(|&entry| pick_of(self.priced, entry)).collect()
    }

    pub fn score(&self) -> Score {
        Score { unplaced: self.left_out().len(), loss: self.loss }
    }

    pub fn left_out(&self) -> &[u32] {
        &self.nodes[self.priced.out as usize].members
    }

    pub fn shift(&mut self, item: usize, to: Entry) {
        let from = self.entries[item];
        let (node, position) = (&mut self.nodes[from.node as usize], self.positions[item]);
        node.room += self.priced.needs(from);
        node.members.swap_remove(position as usize);
        if let Some(&moved) = node.members.get(position as usize) {
            self.positions[moved as usize] = position;
        }
        self.loss -= self.priced.model.loss(item, pick_of(self.priced, from));
        self.enter(item, to);
        self.refresh(from.node);
        self.refresh(to.node);
    }

    fn enter(&mut self, item: usize, entry: Entry) {
        let node = &mut self.nodes[entry.node as usize];
        node.room -= self.priced.needs(entry);
        self.positions[item] = node.members.len() as u32;
        node.members.push(item as u32);
        self.entries[item] = entry;
        self.loss += self.priced.model.loss(item, pick_of(self.priced, entry));
    }

    /// Brings a node's cost and its place in `overloaded` up to date.
    pub fn refresh(&mut self, index: u32) {
        let node = &mut self.nodes[index as usize];
        node.cost = node.cost_with(node.room);
        match (Amounts::ZERO.fits(node.room), node.listed) {
            (false, None) => {
                node.listed = Some(self.overloaded.len() as u32);
                self.overloaded.push(index);
            }
            (true, Some(position)) => {
                node.listed = None;
                self.overloaded.swap_remove(position as usize);
                if let Some(&moved) = self.overloaded.get(position as usize) {
                    self.nodes[moved as usize].listed = Some(position);
                }
            }
            _ => {}
        }
    }

    /// How much worse the next move may make things: `-temperature * ln(uniform)`.
    pub fn allowance(&mut self, temperature: f64) -> f64 {
        // The bits of a float are close to its logarithm, and far quicker to get.
        let logarithm =
            |value: f32| f64::from(value.to_bits()) / f64::from(1 << 23) * std::f64::consts::LN_2;
        temperature * (logarithm(u32::MAX as f32) - logarithm((self.rng.u32(..) | 1) as f32))
    }

    /// A random number below `count`, without the division of an exactly uniform one.
    pub fn below(&mut self, count: usize) -> usize {
        ((u64::from(self.rng.u32(..)) * count as u64) >> 32) as usize
    }
}

fn pick_of<const R: usize>(priced: &PricedSlots<R>, entry: Entry) -> Option<u32> {
    (entry.node != priced.out).then_some(entry.pick)
}
