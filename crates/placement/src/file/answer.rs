use std::time::Duration;

use indexmap::IndexMap;
use serde::Serialize;

use super::names::Names;
use crate::Solution;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Proved: no answer places more testers, or as many for more profit.
    Optimal,
    Feasible,
}

/// A [`Solution`] with names. Testers keep the order of the file.
#[derive(Debug, Clone, Serialize)]
pub struct Answer {
    pub status: Status,
    /// From tester to node.
    pub assignment: IndexMap<String, String>,
    pub unplaced: Vec<String>,
    pub profit: i64,
    pub bound: Option<i64>,
    /// How far `bound` lies above `profit`, as a share of the larger of their sizes.
    pub gap: Option<f64>,
    pub placed_bound: usize,
    pub solve_ms: f64,
}

impl Answer {
    pub(super) fn new(solution: &Solution, took: Duration, testers: &Names, nodes: &Names) -> Self {
        let (mut assignment, mut unplaced) = (IndexMap::new(), Vec::new());
        for (tester, node) in solution.nodes.iter().enumerate() {
            let tester = testers.name(tester).to_owned();
            match node {
                Some(node) => drop(assignment.insert(tester, nodes.name(*node).to_owned())),
                None => unplaced.push(tester),
            }
        }
        let Solution { profit, bound, placed_bound, optimal, .. } = *solution;
        Self {
            status: if optimal { Status::Optimal } else { Status::Feasible },
            assignment,
            unplaced,
            profit,
            bound,
            gap: bound
                .map(|bound| (bound - profit) as f64 / bound.abs().max(profit.abs()).max(1) as f64),
            placed_bound,
            solve_ms: took.as_micros() as f64 / 1000.0,
        }
    }
}
