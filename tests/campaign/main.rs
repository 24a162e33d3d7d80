//! The fault campaign: real processes under business traffic, one or two faults a trial, and a ledger that
//! does not take insitu's word for the outcome.
//!
//! ```sh
//! cargo test --test campaign                # one scenario for each kind of fault
//! CAMPAIGN_SEED=3 CAMPAIGN_TRIALS=944 cargo test --test campaign faults_break -- --nocapture   # all
//! cargo test --test campaign -- --ignored   # with Docker, twins and branches
//! ```
//!
//! `CAMPAIGN_ONLY` filters scenarios by their description, and `CAMPAIGN_AT_ONCE` (8) sets how many run
//! together.
//!
//! The ledger judges by the clients' records and the services' files. Acknowledged writes must be stored
//! once, no test write may stay unless the component is marked dirty, and no process may be left. Requests
//! may fail only at a killed gate or over damaged state, and wait only `max_hold` (4 s) for each gate, plus
//! time in the kernel's run queue. Three tests here show that these checks can fail. A scenario that is
//! late, misses its phase, or is undecided or dirty without cause is replayed with twice the `max_hold`,
//! and is a violation after three replays.
//!
//! It does not cover other pairs of faults, network cuts, full disks, reboots, a user's own proxy, or one
//! component's gates on different machines. It fails by itself at loads above 50.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod business;
mod containers;
mod ledger;
mod scenario;
mod series;
mod shape;
mod site;
mod system;
mod trial;

use std::time::Duration;

use scenario::{Lie, Mishap, Scenario};
use support::assert_mentions;

const AMPLE_HOLD: Duration = Duration::from_secs(30);

#[test]
fn faults_break_no_safety_rule() {
    series::run(shape::OF_PROCESSES, 41);
}

#[test]
#[ignore = "needs docker"]
fn containers_are_gone_after_faults() {
    series::run(&[shape::CONTAINER], 4);
}

#[test]
#[ignore = "needs namespaces and PostgreSQL"]
fn twins_and_branches_are_gone_after_faults() {
    series::run(&[shape::TWIN], 6);
}

/// Why the trial does not count as sound, when the system file says something untrue.
fn objections_to(lie: Lie, shape: shape::Shape, mishap: Mishap) -> String {
    let scenario = Scenario { lie: Some(lie), ..Scenario::with_mishap(shape, mishap) };
    let facts = trial::play(&scenario, AMPLE_HOLD);
    ledger::audit(&scenario, AMPLE_HOLD, &facts).violations.join("\n")
}

#[test]
fn the_ledger_finds_a_test_write_in_a_service_that_only_echoes_the_tag() {
    let objections = objections_to(Lie::TestAware, shape::TAG, Mishap::Nothing);
    assert_mentions(objections, &["a test write is left in web"]);
}

#[test]
fn the_ledger_finds_business_writes_lost_beside_a_gate() {
    let objections = objections_to(Lie::State, shape::BLOCK, Mishap::OtherWriter);
    assert_mentions(objections, &["was acknowledged, and web holds it 0 times"]);
}

#[test]
fn the_ledger_finds_a_hold_that_is_too_long() {
    let scenario = Scenario::with_mishap(shape::BLOCK, Mishap::SnapshotHangs);
    let facts = trial::play(&scenario, AMPLE_HOLD);
    let audit = ledger::audit(&scenario, Duration::from_secs(1), &facts);
    assert_mentions(audit.doubts.join("\n"), &["past max_hold"]);
}
