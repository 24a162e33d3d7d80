//! End-to-end tests of the real binary.

// Helper functions of tests may panic too.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod commands;
mod copies;
mod gate;
mod import;
mod marks;
mod outages;
mod place;
mod schema;
mod steps;
mod techniques;
mod triggers;
mod ttcn3;
