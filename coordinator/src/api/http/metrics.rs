//! Prometheus metrics. Each scrape reads the state afresh, so the counters outlast a restart.

use std::collections::BTreeMap;

use axum::{extract::State, http::header, response::IntoResponse};
use insitu_model::{BATTERY, CPU, DISK, MEMORY, NodeState, NodeStatus, Verdict};
use insitu_views::{Scoreboard, Usage};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, Result, TEXT_FORMAT, TextEncoder};

use super::{Operation, Shared};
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

struct Metrics(Registry);

impl Metrics {
    fn gauge(&self, name: &str, help: &str, labels: &[&str]) -> Result<GaugeVec> {
        let gauge = GaugeVec::new(Opts::new(name, help).namespace("insitu"), labels)?;
        self.0.register(Box::new(gauge.clone())).map(|()| gauge)
    }

    fn counter(&self, name: &str, help: &str, labels: &[&str]) -> Result<CounterVec> {
        let counter = CounterVec::new(Opts::new(name, help).namespace("insitu"), labels)?;
        self.0.register(Box::new(counter.clone())).map(|()| counter)
    }

    fn add_nodes(&self, nodes: &[NodeStatus]) -> Result<()> {
        let by_state = self.gauge("nodes", "Nodes in each state.", &["state"])?;
        for state in [NodeState::Online, NodeState::Stale, NodeState::Lost] {
            let count = nodes.iter().filter(|node| node.state == state).count();
            by_state.with_label_values(&[state.name()]).set(count as f64);
        }
        let online = self.gauge("node_online", "Whether the node's agent reports.", &["node"])?;
        let drained =
            self.gauge("node_drained", "Whether the node is drained of tests.", &["node"])?;
        for node in nodes {
            online.with_label_values(&[&node.name]).set(f64::from(u8::from(node.online)));
            drained.with_label_values(&[&node.name]).set(f64::from(u8::from(node.drained)));
        }
        for (resource, name, scale) in RESOURCES {
            let help = format!("How an online node's {resource} is divided up.");
            let gauge = self.gauge(name, &help, &["node", "use"])?;
            for node in nodes.iter().filter(|node| node.online) {
                let Some(usage) = Usage::of(node, resource) else { continue };
                let uses = [
                    ("total", usage.total),
                    ("business", usage.business),
                    ("reserved", usage.reserved),
                    ("keep_free", usage.keep_free),
                ];
                for (kind, amount) in uses.into_iter().chain(usage.free.map(|free| ("free", free)))
                {
                    gauge.with_label_values(&[node.name.as_str(), kind]).set(amount as f64 / scale);
                }
            }
        }
        Ok(())
    }

    fn add_runs(&self, scoreboards: &BTreeMap<String, Scoreboard>) -> Result<()> {
        let runs = self.counter("runs_total", "Runs that have ended.", &["system", "verdict"])?;
        let tests = self.counter("tests_total", "Tests of those runs.", &["system", "verdict"])?;
        let help = "For how long tests have held business traffic.";
        let held = self.counter("held_seconds_total", help, &["system", "component"])?;
        let passed = self.gauge("last_run_passed", "Whether the last run passed.", &["system"])?;
        let ended = self.gauge("last_run_timestamp_seconds", "When it ended.", &["system"])?;
        for (system, scoreboard) in scoreboards {
            for (counter, counts) in [(&runs, &scoreboard.runs), (&tests, &scoreboard.tests)] {
                for verdict in VERDICTS {
                    let count = counts.get(&verdict).copied().unwrap_or(0);
                    counter
                        .with_label_values(&[system.as_str(), verdict.name()])
                        .inc_by(count as f64);
                }
            }
            for (component, held_ms) in &scoreboard.held_ms {
                held.with_label_values(&[system, component]).inc_by(held_ms.max(0.0) / 1000.0);
            }
            if let Some((verdict, at)) = scoreboard.latest {
                passed
                    .with_label_values(&[system])
                    .set(f64::from(u8::from(verdict == Verdict::Pass)));
                ended.with_label_values(&[system]).set(at as f64 / 1000.0);
            }
        }
        Ok(())
    }
}

async fn scrape(State(coordinator): Shared) -> std::result::Result<impl IntoResponse, Error> {
    coordinator.catch_up().await?;
    let scoreboards = coordinator.store.scoreboards().await?;
    let metrics = Metrics(Registry::new());
    metrics.add_nodes(&coordinator.known_nodes())?;
    metrics.add_runs(&scoreboards)?;
    let in_review = coordinator.awaiting_review();
    let running = coordinator.live.lock().len().saturating_sub(in_review);
    let active = metrics.gauge("runs_active", "Runs that go on.", &["state"])?;
    active.with_label_values(&["running"]).set(running as f64);
    active.with_label_values(&["review"]).set(in_review as f64);
    let text = TextEncoder::new().encode_to_string(&metrics.0.gather())?;
    Ok(([(header::CONTENT_TYPE, TEXT_FORMAT)], text))
}
