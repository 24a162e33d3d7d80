//! The question and the answer, in numbers.

use crate::{Error, Network, Violation, error::each};

pub const MAX_TESTERS: usize = 1_000_000;
pub const MAX_NODES: usize = 1_000_000;
pub const MAX_RESOURCES: usize = 32;
/// 2^53 − 1: up to here, floating point adds and subtracts whole numbers exactly.
pub const MAX_CAPACITY: u64 = (1 << 53) - 1;
/// The largest size of one tester's profit, of either sign. With [`MAX_TESTERS`], any total fits an `i64`.
pub const MAX_PROFIT: i64 = 1_000_000_000_000;

/// Every list of amounts has one entry for each resource, in the same order.
#[derive(Debug, Clone)]
pub struct Problem<'a> {
    pub network: &'a Network,
    /// The profit of a [`Tester::Near`] at no distance from its targets.
    pub max_profit: i64,
    /// By node, then by resource. `None` is unlimited.
    pub capacity: Vec<Vec<Option<u64>>>,
    /// By resource. Among nodes of equal profit, a tester goes to the one whose weighted share in use
    /// would be least. Empty leaves ties to the solver.
    pub weights: Vec<u32>,
    pub testers: Vec<Tester>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Tester {
    /// Runs on any node that reaches all `targets` and is not `forbidden`. A target named twice counts twice.
    Near { needs: Vec<u64>, targets: Vec<usize>, forbidden: Vec<usize> },
    /// Runs only on the listed nodes, each named once.
    Options(Vec<Choice>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Choice {
    pub node: usize,
    pub profit: i64,
    pub needs: Vec<u64>,
}

/// Solutions rank by testers placed, then by profit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Solution {
    /// The node of each tester.
    pub nodes: Vec<Option<usize>>,
    pub profit: i64,
    /// Neither this solution nor the best one has a higher profit.
    pub bound: Option<i64>,
    /// No solution places more testers than this.
    pub placed_bound: usize,
    /// Proved: no solution ranks higher.
    pub optimal: bool,
}

impl Solution {
    pub fn placed(&self) -> usize {
        self.nodes.iter().flatten().count()
    }
}

impl Problem<'_> {
    pub(crate) fn resources(&self) -> usize {
        self.capacity.first().map_or(0, Vec::len)
    }

    /// After this, every index is in range and every list of amounts has the same length.
    pub(crate) fn validate(&self) -> Result<(), Error> {
        let nodes = self.network.nodes();
        if self.capacity.len() != nodes {
            return Err(Violation::RowCount { rows: self.capacity.len(), nodes }.at("capacity"));
        }
        within_limit("nodes", nodes, MAX_NODES)?;
        within_limit("testers", self.testers.len(), MAX_TESTERS)?;
        within_limit("resources", self.resources(), MAX_RESOURCES)?;
        check_profit(self.max_profit).map_err(|cause| cause.at("max_profit"))?;
        each("nodes", &self.capacity, |row| self.check_capacity(row))?;
        if !self.weights.is_empty() {
            self.check_amounts(self.weights.len()).map_err(|cause| cause.at("weights"))?;
        }
        each("testers", &self.testers, |tester| self.check_tester(tester)).map(drop)
    }

    fn check_tester(&self, tester: &Tester) -> Result<(), Violation> {
        match tester {
            Tester::Near { needs, targets, forbidden } => {
                self.check_amounts(needs.len())?;
                targets.iter().chain(forbidden).try_for_each(|&node| self.check_node(node))?;
                let farthest =
                    targets.iter().map(|&target| i128::from(self.network.farthest_bound(target)));
                if i128::from(self.max_profit) - farthest.sum::<i128>() < -i128::from(MAX_PROFIT) {
                    return Err(Violation::LinksTooLong);
                }
            }
            Tester::Options(choices) => {
                for choice in choices {
                    self.check_node(choice.node)?;
                    self.check_amounts(choice.needs.len())?;
                    check_profit(choice.profit)?;
                }
                if !choices.is_sorted_by(|a, b| a.node < b.node) {
                    let mut nodes: Vec<usize> = choices.iter().map(|choice| choice.node).collect();
                    nodes.sort_unstable();
                    if let Some(pair) = nodes.windows(2).find(|pair| pair[0] == pair[1]) {
                        return Err(Violation::RepeatedOption(pair[0]));
                    }
                }
            }
        }
        Ok(())
    }

    fn check_capacity(&self, row: &[Option<u64>]) -> Result<(), Violation> {
        match row.iter().flatten().find(|&&limit| limit > MAX_CAPACITY) {
            Some(limit) => Err(Violation::CapacityTooLarge(*limit)),
            None => self.check_amounts(row.len()),
        }
    }

    fn check_node(&self, node: usize) -> Result<(), Violation> {
        let nodes = self.capacity.len();
        if node < nodes { Ok(()) } else { Err(Violation::NodeOutOfRange { node, nodes }) }
    }

    fn check_amounts(&self, length: usize) -> Result<(), Violation> {
        // Without nodes, nothing says how many resources there are.
        if length == self.resources() || self.capacity.is_empty() {
            Ok(())
        } else {
            Err(Violation::AmountCount { amounts: length, resources: self.resources() })
        }
    }
}

pub(crate) fn within_limit(what: &str, count: usize, limit: usize) -> Result<(), Error> {
    if count <= limit { Ok(()) } else { Err(Violation::TooMany { count, limit }.at(what)) }
}

fn check_profit(profit: i64) -> Result<(), Violation> {
    if (-MAX_PROFIT..=MAX_PROFIT).contains(&profit) {
        Ok(())
    } else {
        Err(Violation::ProfitOutOfRange(profit))
    }
}
