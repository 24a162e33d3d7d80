//! Prometheus metrics. Each scrape reads the state afresh, so the counters outlast a restart.

use std::collections::BTreeMap;

use axum::{extract::State, http::header, response::IntoResponse};
use insitu_console::{Scoreboard, Usage};
use insitu_model::{BATTERY, CPU, DISK, MEMORY, NodeState, NodeStatus, Verdict};

use super::{Operation, Shared, exposition::Exposition};
use crate::Error;

const VERDICTS: [Verdict; 5] =
    [Verdict::None, Verdict::Pass, Verdict::Inconc, Verdict::Fail, Verdict::Error];

/// A resource, its metric, and how many of insitu's units make one of Prometheus's.
const RESOURCES: [(&str, &str, f64); 4] = [
    (CPU, "node_cpu_cores", 1000.0),
    (MEMORY, "node_memory_bytes", 1.0),
    (DISK, "node_disk_bytes", 1.0),
    (BATTERY, "node_battery_ratio", 100.0),
];

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/metrics", "Read Prometheus metrics", scrape)
            .answers_as::<String>("text/plain"),
    ]
}

fn add_nodes(metrics: &mut Exposition, nodes: &[NodeStatus]) {
    metrics.gauge("nodes", "Nodes in each state.");
    for state in [NodeState::Online, NodeState::Stale, NodeState::Lost] {
        let count = nodes.iter().filter(|node| node.state == state).count();
        metrics.sample(&[("state", state.name())], count as f64);
    }
    metrics.gauge("node_online", "Whether the node's agent reports.");
    nodes.iter().for_each(|node| metrics.sample(&[("node", &node.name)], node.online.into()));
    metrics.gauge("node_drained", "Whether the node is drained of tests.");
    nodes.iter().for_each(|node| metrics.sample(&[("node", &node.name)], node.drained.into()));
    for (resource, name, scale) in RESOURCES {
        metrics.gauge(name, &format!("How an online node's {resource} is divided up."));
        for node in nodes.iter().filter(|node| node.online) {
            let Some(usage) = Usage::of(node, resource) else { continue };
            let uses = [
                ("total", usage.total),
                ("business", usage.business),
                ("reserved", usage.reserved),
                ("keep_free", usage.keep_free),
            ];
            for (kind, amount) in uses.into_iter().chain(usage.free.map(|free| ("free", free))) {
                metrics.sample(&[("node", &node.name), ("use", kind)], amount as f64 / scale);
            }
        }
    }
}

fn add_verdicts<'a>(
    metrics: &mut Exposition,
    by_system: impl Iterator<Item = (&'a String, &'a BTreeMap<Verdict, u64>)>,
) {
    for (system, counts) in by_system {
        for verdict in VERDICTS {
            let count = counts.get(&verdict).copied().unwrap_or(0);
            metrics.sample(&[("system", system), ("verdict", verdict.name())], count as f64);
        }
    }
}

fn add_runs(metrics: &mut Exposition, scoreboards: &BTreeMap<String, Scoreboard>) {
    metrics.counter("runs_total", "Runs that have ended.");
    add_verdicts(metrics, scoreboards.iter().map(|(system, board)| (system, &board.runs)));
    metrics.counter("tests_total", "Tests of those runs.");
    add_verdicts(metrics, scoreboards.iter().map(|(system, board)| (system, &board.tests)));
    metrics.counter("held_seconds_total", "For how long tests have held business traffic.");
    for (system, scoreboard) in scoreboards {
        for (component, held_ms) in &scoreboard.held_ms {
            let labels = [("component", component.as_str()), ("system", system)];
            metrics.sample(&labels, held_ms.max(0.0) / 1000.0);
        }
    }
    let latest = || scoreboards.iter().filter_map(|(system, board)| Some((system, board.latest?)));
    metrics
        .gauge("last_run_passed", "Whether the last run passed, leaving aside those of canaries.");
    for (system, (verdict, _)) in latest() {
        metrics.sample(&[("system", system)], (verdict == Verdict::Pass).into());
    }
    metrics.gauge("last_run_timestamp_seconds", "When that run ended.");
    for (system, (_, at)) in latest() {
        metrics.sample(&[("system", system)], at as f64 / 1000.0);
    }
}

async fn scrape(State(coordinator): Shared) -> Result<impl IntoResponse, Error> {
    coordinator.catch_up().await?;
    let scoreboards = coordinator.store.scoreboards().await?;
    let mut metrics = Exposition::default();
    add_nodes(&mut metrics, &coordinator.known_nodes());
    add_runs(&mut metrics, &scoreboards);
    let in_review = coordinator.awaiting_review();
    let running = coordinator.live.lock().len().saturating_sub(in_review);
    metrics.gauge("runs_active", "Runs that go on.");
    metrics.sample(&[("state", "running")], running as f64);
    metrics.sample(&[("state", "review")], in_review as f64);
    Ok(([(header::CONTENT_TYPE, Exposition::MEDIA_TYPE)], metrics.finish()))
}
