//! End-to-end tests of the real binary.

// Helper functions of tests may panic too.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod api;
mod applications;
mod block;
mod branches;
mod check;
mod cluster;
mod commands;
mod console;
mod console_access;
mod container_twins;
mod copies;
mod coverage;
mod discover;
mod gate;
mod generate;
mod gitea;
mod import;
mod late_tags;
mod layout;
mod leaks;
mod marks;
mod middleware;
mod monitoring;
mod observe;
mod orders;
mod outages;
mod place;
mod plan_details;
mod probe;
mod proxy;
mod reach;
mod record;
mod rehearsal;
mod review;
mod schema;
mod seal;
mod security;
mod steps;
mod store;
mod tap;
mod techniques;
mod triggers;
mod ttcn3;
mod twin_owners;
mod twins;
mod upgrade;
mod verdicts;
