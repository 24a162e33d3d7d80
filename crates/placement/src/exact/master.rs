//! The linear program that mixes known loads so that each tester is covered. Its duals are the next rewards.
//!
//! A tester can also be bought or sold at a price near its best reward so far. That keeps the program
//! feasible, and its duals within a box, without which they would swing widely (the boxstep method).

use super::domains::{Domains, Pair};
use super::simplex::{Column, Simplex};
use crate::budget::Budget;

/// A share below this counts as none. It is well above [`PERTURBATION`].
pub(super) const TRACE: f64 = 1e-3;
/// Each tester's row is lowered by up to this much at random, so that pivots seldom tie.
const PERTURBATION: f64 = 1e-6;
/// With more columns than this for each row, the dearer half of the loads is dropped.
const MAX_COLUMNS_PER_ROW: usize = 14;
/// Nodes get a row with their first load, and this many at a time.
const MAX_NEW_ROWS: usize = 64;
/// Past this many rows, only a node with a tester fixed on it gets one. Memory grows with their square.
const MAX_ROWS: usize = 1_000;

enum Meaning {
    Buy(usize),
    Sell(usize),
    /// A node with these pairs on it.
    Load(usize, Vec<u32>),
    /// The pair of a tester that stays out.
    Out(u32),
    /// A place among those left out that nobody takes.
    Spare,
}

pub(super) struct Master {
    simplex: Simplex<Meaning>,
    items: usize,
    node_rows: Vec<Option<u32>>,
    /// The columns that the present branch allows, and the others.
    eligible: Vec<usize>,
    barred: Vec<usize>,
}

impl Master {
    /// `scale` is the size of a large reward.
    pub fn new<const R: usize>(
        pairs: &[Pair<R>],
        (items, nodes): (usize, usize),
        unplaced: usize,
        scale: f64,
    ) -> Self {
        let (mut simplex, mut rng) = (Simplex::new(1e-6 * scale), fastrand::Rng::with_seed(0));
        for item in 0..items {
            let rows = vec![simplex.add_row(1.0 - PERTURBATION * rng.f64(), Meaning::Buy(item))];
            let meaning = Meaning::Sell(item);
            simplex.columns.push(Column { rows, sign: -1.0, cost: 0.0, meaning });
        }
        let outs = simplex.add_row(unplaced as f64, Meaning::Spare);
        for (pair, index) in pairs.iter().zip(0..).filter(|(pair, _)| pair.pick.is_none()) {
            let (rows, meaning) = (vec![pair.item as u32, outs], Meaning::Out(index));
            simplex.columns.push(Column { rows, sign: 1.0, cost: pair.loss, meaning });
        }
        let node_rows = vec![None; nodes];
        Self { simplex, items, node_rows, eligible: Vec::new(), barred: Vec::new() }
    }

    /// Bars the columns that `domains` rules out.
    pub fn restrict<const R: usize>(
        &mut self,
        pairs: &[Pair<R>],
        domains: &Domains<R>,
        budget: &mut Budget,
    ) {
        if self.simplex.columns.len() > MAX_COLUMNS_PER_ROW * self.simplex.duals.len() {
            self.drop_dear_loads();
        }
        // By pair: whether it is fixed, if it is allowed at all.
        let mut states = vec![None; pairs.len()];
        domains.open.iter().for_each(|&index| states[index as usize] = Some(false));
        for (node, fixed) in domains.fixed.iter().enumerate().filter(|(_, f)| !f.is_empty()) {
            fixed.iter().for_each(|&index| states[index as usize] = Some(true));
            let column = self.load(pairs, node, fixed.clone());
            self.simplex.columns.push(column);
        }
        self.eligible.clear();
        self.barred.clear();
        for (index, column) in self.simplex.columns.iter_mut().enumerate() {
            let (members, fixed) = match &column.meaning {
                Meaning::Load(node, members) => (&members[..], domains.fixed[*node].len()),
                Meaning::Out(pair) => (std::slice::from_ref(pair), 0),
                _ => (&[][..], 0),
            };
            let held = members.iter().map(|&pair| states[pair as usize].map(usize::from));
            column.cost = members.iter().map(|&pair| pairs[pair as usize].loss).sum();
            if held.sum::<Option<usize>>() == Some(fixed) {
                self.eligible.push(index);
            } else {
                self.barred.push(index);
            }
        }
        budget.spend((3 * self.simplex.columns.len() + pairs.len() / 8) as u64);
    }

    /// Solves the program with each reward within `width` of its `centre`. Returns the rewards, and their
    /// [`Self::worths`].
    pub fn solve(
        &mut self,
        centre: &[f64],
        width: f64,
        budget: &mut Budget,
    ) -> (Vec<f64>, Vec<f64>) {
        for column in &mut self.simplex.columns[..2 * self.items] {
            match column.meaning {
                Meaning::Buy(item) => column.cost = centre[item] + width,
                Meaning::Sell(item) => column.cost = -(centre[item] - width).max(0.0),
                _ => {}
            }
        }
        // Barred columns grow dearer until they leave the basis. One huge cost would upset all duals.
        self.barred.iter().for_each(|&index| self.simplex.columns[index].cost += 5.0 * width);
        self.simplex.minimize(&self.eligible, budget);
        let duals = &self.simplex.duals;
        let worth = |row: &Option<u32>| row.map_or(0.0, |row| -duals[row as usize]);
        let rewards = duals[..self.items].iter().map(|dual| dual.max(0.0));
        (rewards.collect(), self.node_rows.iter().map(worth).collect())
    }

    /// By node: the worth of its best known load at these rewards.
    pub fn worths(&self, rewards: &[f64]) -> Vec<f64> {
        let mut worths = vec![f64::MIN; self.node_rows.len()];
        for column in self.eligible.iter().map(|&index| &self.simplex.columns[index]) {
            if let Meaning::Load(node, _) = column.meaning {
                let paid: f64 =
                    column.rows.iter().filter_map(|&row| rewards.get(row as usize)).sum();
                worths[node] = worths[node].max(paid - column.cost);
            }
        }
        worths
    }

    /// Adds the loads that would improve the last solution, or all with `always`. Returns how many.
    pub fn add<const R: usize>(
        &mut self,
        pairs: &[Pair<R>],
        loads: impl Iterator<Item = (usize, Vec<u32>)>,
        always: bool,
    ) -> usize {
        let before = self.eligible.len();
        let max_rows = MAX_ROWS.min(self.simplex.duals.len() + MAX_NEW_ROWS);
        for (node, members) in loads {
            if self.node_rows[node].is_none() && self.simplex.duals.len() >= max_rows {
                continue;
            }
            let column = self.load(pairs, node, members);
            if always || self.simplex.reduced_cost(&column) < -2.0 * self.simplex.tolerance {
                self.eligible.push(self.simplex.columns.len());
                self.simplex.columns.push(column);
            }
        }
        self.eligible.len() - before
    }

    /// The loss of the last solution, unless it trades testers or uses a barred column.
    pub fn loss(&self) -> Option<f64> {
        let loss = |(index, column, share): (usize, &Column<Meaning>, f64)| match column.meaning {
            _ if share > TRACE && self.barred.binary_search(&index).is_ok() => None,
            Meaning::Buy(_) | Meaning::Sell(_) if column.cost != 0.0 && share > TRACE => None,
            _ => Some(column.cost * share),
        };
        self.simplex.solution().map(loss).sum()
    }

    /// The share of each pair in the last solution.
    pub fn shares(&self, pairs: usize) -> Vec<f64> {
        let mut shares = vec![0.0; pairs];
        for (_, column, share) in self.simplex.solution() {
            match &column.meaning {
                Meaning::Load(_, members) => {
                    members.iter().for_each(|&pair| shares[pair as usize] += share);
                }
                Meaning::Out(pair) => shares[*pair as usize] += share,
                _ => {}
            }
        }
        shares
    }

    fn load<const R: usize>(
        &mut self,
        pairs: &[Pair<R>],
        node: usize,
        members: Vec<u32>,
    ) -> Column<Meaning> {
        let row = *self.node_rows[node].get_or_insert_with(|| {
            self.eligible.push(self.simplex.columns.len());
            self.simplex.add_row(1.0, Meaning::Load(node, Vec::new()))
        });
        let held = || members.iter().map(|&index| &pairs[index as usize]);
        let rows = held().map(|pair| pair.item as u32).chain([row]).collect();
        let cost = held().map(|pair| pair.loss).sum();
        Column { rows, sign: 1.0, cost, meaning: Meaning::Load(node, members) }
    }

    fn drop_dear_loads(&mut self) {
        let simplex = &mut self.simplex;
        let mut costs: Vec<_> =
            simplex.columns.iter().map(|column| simplex.reduced_cost(column)).collect();
        let median = *costs.select_nth_unstable_by(simplex.columns.len() / 2, f64::total_cmp).1;
        simplex
            .retain(|column, cost| cost < median || !matches!(column.meaning, Meaning::Load(..)));
    }
}
