//! Places testers on nodes: as many as fit, then for the most profit.
//!
//! The model is a generalized assignment problem with several resources. [`solve`] works on numbers
//! alone; [`file`] puts names on them. `docs/placement.md` explains the model and the algorithm.

mod check;
mod error;
pub mod file;
mod network;
mod problem;
mod settings;
mod solve;

pub use check::check;
pub use error::Error;
pub use network::Network;
pub use problem::{
    Choice, MAX_NODES, MAX_PROFIT, MAX_RESOURCES, MAX_TESTERS, Problem, Solution, Tester,
};
pub use settings::{Settings, Solver};
pub use solve::solve;
