//! Real processes for tests and benchmarks: insitu itself, and a small service to test.

// Each program that includes this uses a part of it, and here a panic is a failed test.
#![allow(dead_code, unused_imports, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod api;
mod browser;
mod business;
mod calling;
mod cluster;
mod daemon;
mod machine;
mod notes;
pub mod postgres;
mod puppet;
mod site;
mod traffic;
mod world;

use std::time::{Duration, Instant};

pub use api::Api;
pub use browser::{Browser, ENTER};
pub use business::during;
pub use cluster::{APPS, CORE, Cluster, free_port, has_own_network};
pub use daemon::Daemon;
pub use machine::{Machine, NOBODY, own_seal};
pub use puppet::{Puppet, echo_tag};
pub use rustix::process::Signal;
pub use site::{Site, Sleeper, shop, tests_of};
pub use traffic::{Traffic, get, http, notes_at, post};
pub use world::{POSTGRES_SERVER, Ran, Started, World, binary, notes_program};

/// Far above what any step takes, even on a crowded machine. It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(90);

/// Asks until there is an answer.
#[track_caller]
pub fn wait_for<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
