//! What production costs: `cargo bench --bench fleet`, or with `-- PART` one part of it.
//!
//! It needs node_exporter and PostgreSQL, and exits with 1 if a target is missed.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../../tests/support/mod.rs"]
mod support;

mod crowd;
mod failover;
mod footprint;
#[path = "../shared/simulated.rs"]
mod simulated;
#[path = "../shared/stopwatch.rs"]
mod stopwatch;

use std::{
    fs,
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering},
};

use clap::{Parser, ValueEnum};
use support::Daemon;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Crowd,
    Idle,
    Runs,
    Failover,
}

#[derive(Parser)]
struct Options {
    part: Option<Part>,
    #[arg(long, default_value_t = 5000)]
    agents: usize,
    /// For the crowd's coordinator.
    #[arg(long)]
    postgres: bool,
    /// Cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

static MISSED: AtomicBool = AtomicBool::new(false);

fn report(what: &str, figure: f64, limit: Option<f64>) {
    let is_missed = limit.is_some_and(|limit| figure > limit);
    MISSED.fetch_or(is_missed, Ordering::Relaxed);
    let limit = limit.map_or(String::new(), |limit| format!("at most {limit:.2}"));
    println!("{what:66} {figure:>9.2}   {limit}{}", if is_missed { "   MISSED" } else { "" });
}

/// A line of `/proc/PID/status`: `VmRSS` now, or `VmHWM` at its most.
fn mebibytes(process: &Daemon, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

/// Of the threads that it has now, to the nanosecond.
fn cpu_seconds(process: &Daemon) -> f64 {
    let threads = fs::read_dir(format!("/proc/{}/task", process.id())).unwrap().flatten();
    let stats =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum()
}

fn main() -> ExitCode {
    let options = Options::parse();
    let parts: [(Part, &dyn Fn()); 4] = [
        (Part::Idle, &footprint::idle_agent),
        (Part::Runs, &footprint::many_runs),
        (Part::Failover, &failover::measure),
        (Part::Crowd, &|| crowd::measure(options.agents, options.postgres)),
    ];
    let chosen = parts.iter().filter(|(part, _)| options.part.is_none_or(|only| only == *part));
    chosen.for_each(|(_, measure)| measure());
    ExitCode::from(u8::from(MISSED.load(Ordering::Relaxed)))
}
