//! Places testers on nodes: as many as fit, then for the most profit.
//!
//! The model is a generalized assignment problem with several resources. [`solve`] works on numbers
//! alone; [`file`] puts names on them. `docs/placement.md` explains the model and the algorithm.

mod amounts;
mod bounds;
mod budget;
mod check;
mod error;
mod exact;
pub mod file;
mod greedy;
mod improve;
mod incumbent;
mod merge;
mod milp;
mod model;
mod network;
mod packing;
mod problem;
mod search;
mod settings;
mod solve;

pub use check::check;
pub use error::{Error, Violation};
pub use network::Network;
pub use problem::{
    Choice, MAX_CAPACITY, MAX_NODES, MAX_PROFIT, MAX_RESOURCES, MAX_TESTERS, Problem, Solution,
    Tester,
};
pub use settings::{Settings, Solver};
pub use solve::solve;
