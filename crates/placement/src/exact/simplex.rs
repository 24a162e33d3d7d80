//! A primal simplex method for a few hundred equations, to which rows and columns are added as it runs.
//!
//! It only steers the search. No bound or proof depends on its accuracy.

use crate::budget::Budget;

const MIN_PIVOT: f64 = 1e-7;
const NEGLIGIBLE: f64 = 1e-11;
/// The steepest edge is sought among this many columns with the least reduced costs.
const SHORTLIST: usize = 24;
const PIVOTS_PER_SHORTLIST: usize = 3;

pub(super) struct Column<T> {
    pub rows: Vec<u32>,
    /// Its coefficient in each of `rows`: 1 or -1.
    pub sign: f64,
    pub cost: f64,
    pub meaning: T,
}

pub(super) struct Simplex<T> {
    pub columns: Vec<Column<T>>,
    pub duals: Vec<f64>,
    /// By row: its right-hand side, and the column that has a 1 there and nothing else.
    rows: Vec<(f64, usize)>,
    basis: Vec<usize>,
    values: Vec<f64>,
    /// The columns of the inverse of the basis.
    inverse: Vec<Vec<f64>>,
    /// A reduced cost nearer to zero than this counts as zero.
    pub tolerance: f64,
}

impl<T> Simplex<T> {
    pub fn new(tolerance: f64) -> Self {
        let (columns, duals, rows, basis, values, inverse) = Default::default();
        Self { columns, duals, rows, basis, values, inverse, tolerance }
    }

    /// Adds a row, and a column at no cost that satisfies it alone.
    pub fn add_row(&mut self, total: f64, meaning: T) -> u32 {
        let row = self.rows.len();
        self.rows.push((total, self.columns.len()));
        self.basis.push(self.columns.len());
        self.columns.push(Column { rows: vec![row as u32], sign: 1.0, cost: 0.0, meaning });
        self.values.push(total);
        self.duals.push(0.0);
        self.inverse.iter_mut().for_each(|column| column.push(0.0));
        self.inverse.push((0..=row).map(|other| f64::from(other == row)).collect());
        row as u32
    }

    /// The columns of the basis, each with its number and its value.
    pub fn solution(&self) -> impl Iterator<Item = (usize, &Column<T>, f64)> {
        let entry = |(&index, &value)| (index, &self.columns[index], value);
        self.basis.iter().zip(&self.values).map(entry)
    }

    pub fn reduced_cost(&self, column: &Column<T>) -> f64 {
        let paid: f64 = column.rows.iter().map(|&row| self.duals[row as usize]).sum();
        column.cost - column.sign * paid
    }

    /// Minimises from the last basis, bringing in only `eligible` columns. Costs may have changed.
    pub fn minimize(&mut self, eligible: &[usize], budget: &mut Budget) {
        self.compute_duals(budget);
        let error = |(_, column, _)| self.reduced_cost(column).abs();
        if !self.solution().map(error).all(|error| error < 10.0 * self.tolerance) {
            self.restart();
            self.compute_duals(budget);
        }
        let (mut shortlist, mut direction) = (Vec::new(), Vec::new());
        // The limit ends a cycle of degenerate pivots.
        for _ in 0..20 * self.rows.len() {
            shortlist.clear();
            shortlist.extend(eligible.iter().map(|&index| (0.0, index)));
            self.keep_improving(&mut shortlist, budget);
            if shortlist.is_empty() || budget.is_over() {
                return;
            }
            if shortlist.len() > SHORTLIST {
                shortlist.select_nth_unstable_by(SHORTLIST, |a, b| a.0.total_cmp(&b.0));
                shortlist.truncate(SHORTLIST);
            }
            for _ in 0..PIVOTS_PER_SHORTLIST {
                let steepness = |&(reduced_cost, index): &(f64, usize)| {
                    self.find_direction(index, &mut direction, budget);
                    (reduced_cost.powi(2) / (1.0 + squared_length(&direction)), reduced_cost, index)
                };
                let steepest = shortlist.iter().map(steepness).max_by(|a, b| a.0.total_cmp(&b.0));
                let Some((_, reduced_cost, entering)) = steepest else { break };
                if !self.pivot(entering, reduced_cost, &mut direction, budget) {
                    return self.restart();
                }
                self.keep_improving(&mut shortlist, budget);
            }
        }
    }

    /// Drops the columns outside the basis for which `keep` fails, given their reduced cost.
    pub fn retain(&mut self, keep: impl Fn(&Column<T>, f64) -> bool) {
        let mut kept: Vec<bool> =
            self.columns.iter().map(|column| keep(column, self.reduced_cost(column))).collect();
        let mut needed: Vec<&mut usize> =
            self.basis.iter_mut().chain(self.rows.iter_mut().map(|row| &mut row.1)).collect();
        needed.iter().for_each(|index| kept[**index] = true);
        let survivors: Vec<usize> = (0..kept.len()).filter(|&index| kept[index]).collect();
        for index in &mut needed {
            **index = survivors.partition_point(|&other| other < **index);
        }
        let mut kept = kept.into_iter();
        self.columns.retain(|_| kept.next() == Some(true));
    }

    fn keep_improving(&self, columns: &mut Vec<(f64, usize)>, budget: &mut Budget) {
        budget.spend(columns.len() as u64 * 2 / 3);
        columns.retain_mut(|(reduced_cost, index)| {
            *reduced_cost = self.reduced_cost(&self.columns[*index]);
            *reduced_cost < -self.tolerance
        });
    }

    fn compute_duals(&mut self, budget: &mut Budget) {
        let costs: Vec<f64> = self.solution().map(|(_, column, _)| column.cost).collect();
        for (dual, column) in self.duals.iter_mut().zip(&self.inverse) {
            *dual = column.iter().zip(&costs).map(|(share, cost)| share * cost).sum();
        }
        budget.spend((costs.len() * costs.len() / 10) as u64);
    }

    /// Returns to the first basis, which sheds all rounding error.
    fn restart(&mut self) {
        for (row, &(total, column)) in self.rows.iter().enumerate() {
            (self.values[row], self.basis[row]) = (total, column);
            self.inverse[row].fill(0.0);
            self.inverse[row][row] = 1.0;
        }
    }

    /// How fast the value of each column of the basis falls as this one comes in.
    fn find_direction(&self, entering: usize, direction: &mut Vec<f64>, budget: &mut Budget) {
        let column = &self.columns[entering];
        direction.clear();
        direction.resize(self.rows.len(), 0.0);
        for &row in &column.rows {
            add_multiple(direction, column.sign, &self.inverse[row as usize]);
        }
        budget.spend(((column.rows.len() + 3) * self.rows.len() / 40) as u64);
    }

    /// False if no column can leave, which only rounding error brings about.
    fn pivot(
        &mut self,
        entering: usize,
        reduced_cost: f64,
        direction: &mut Vec<f64>,
        budget: &mut Budget,
    ) -> bool {
        self.find_direction(entering, direction, budget);
        let (mut leaving, mut length) = (None, f64::INFINITY);
        for (position, (&rate, &value)) in direction.iter().zip(&self.values).enumerate() {
            // The small addition prefers a large pivot among ties.
            let value = value.max(0.0) + NEGLIGIBLE;
            if (rate > MIN_PIVOT) & (value < length * rate) {
                (leaving, length) = (Some(position), value / rate);
            }
        }
        let Some(leaving) = leaving else { return false };
        let scale = direction[leaving].recip();
        let eliminate = |column: &mut [f64]| {
            let share = column[leaving] * scale;
            add_multiple(column, -share, direction);
            column[leaving] = share;
            share
        };
        self.values[leaving] = self.values[leaving].max(0.0);
        eliminate(&mut self.values);
        let mut passes = 16;
        for (column, dual) in self.inverse.iter_mut().zip(&mut self.duals) {
            if column[leaving].abs() > NEGLIGIBLE {
                *dual += reduced_cost * eliminate(column);
                passes += 1;
            }
        }
        self.basis[leaving] = entering;
        budget.spend((passes * self.rows.len() / 40) as u64);
        true
    }
}

fn add_multiple(sum: &mut [f64], factor: f64, terms: &[f64]) {
    sum.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

fn squared_length(terms: &[f64]) -> f64 {
    // Four separate sums compile to vector instructions.
    let mut sums = [0.0; 4];
    let fours = terms.chunks_exact(4);
    let rest = fours.remainder();
    for four in fours {
        sums.iter_mut().zip(four).for_each(|(sum, term)| *sum += term * term);
    }
    sums.into_iter().chain(rest.iter().map(|term| term * term)).sum()
}
