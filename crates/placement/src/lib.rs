//! Places testers on nodes: as many as fit, then for the most profit.
//!
//! The model is a generalized assignment problem with several resources. [`solve`] works on numbers
//! alone; [`file`] puts names on them. `docs/reference/placement.md` explains the model.
//!
//! 1. Split the problem into independent parts (`model`). Up to 40,000 pairs, each tester lists every
//!    node. Past that it keeps its nearest and a few random ones, and looks further when all are full.
//! 2. Place testers greedily, largest first (`greedy`). If each got its best node, that is the proof.
//! 3. Past 250 testers, find a Lagrangian price for each resource of each node, which gives a bound
//!    (`bounds`), and start again from the prices (`rebuild`).
//! 4. Force in a tester that was left out, and push the overload away (`search`).
//! 5. Refine the prices, anneal with ejection chains (`search`), and keep the best of each region (`merge`).
//! 6. Up to 250 testers, search completely meanwhile: depth first, and by branch and price (`exact`).
//!
//! Steps 4 to 6 repeat in rounds that triple in length (`improve`).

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
mod lanes;
mod merge;
mod milp;
mod model;
mod network;
mod packing;
mod problem;
mod rebuild;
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
