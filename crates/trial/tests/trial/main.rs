// Helper functions of tests may panic too.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod judge;
mod shapes;
mod share;
mod simulation;
mod world;
