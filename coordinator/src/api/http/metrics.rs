//! Prometheus metrics. Each scrape reads the state afresh, so the counters outlast a restart.

use std::{collections::BTreeMap, fmt};

use axum::{extract::State, http::header, response::IntoResponse};
use insitu_console::Scoreboard;
use insitu_model::{BATTERY, CPU, DISK, MEMORY, NodeState, NodeStatus, Usage, Verdict};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, prometheus_text},
    metrics::{
        MetricType::{self, Counter, Gauge},
        counter::ConstCounter,
        gauge::ConstGauge,
    },
    registry::Registry,
};

use super::{Operation, Shared};
use crate::Error;

const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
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

async fn scrape(State(api): Shared) -> Result<impl IntoResponse, Error> {
    let scoreboards = api.history.scoreboards().await?;
    let mut registry = Registry::with_prefix("insitu");
    registry.register_collector(Box::new(Scrape {
        nodes: api.registry.known_nodes(),
        active: api.scheduler.active(),
        scoreboards,
    }));
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_text::encode(&mut text, &registry);
    Ok(([(header::CONTENT_TYPE, MEDIA_TYPE)], text))
}

/// A collector writes its samples straight out, where a metric family would hash and copy each.
#[derive(Debug)]
struct Scrape {
    nodes: Vec<NodeStatus>,
    scoreboards: BTreeMap<String, Scoreboard>,
    /// Running, and waiting for review.
    active: (usize, usize),
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        self.nodes(&mut out)?;
        self.runs(&mut out)
    }
}

impl Scrape {
    fn nodes(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let in_state = [NodeState::Online, NodeState::Stale, NodeState::Lost].map(|state| {
            (
                [("state", state.name())],
                self.nodes.iter().filter(|node| node.state == state).count() as f64,
            )
        });
        metric(out, Gauge, "nodes", "Nodes in each state.", in_state)?;
        let flag = |of: fn(&NodeStatus) -> bool| {
            self.nodes.iter().map(move |node| ([("node", &*node.name)], of(node).into()))
        };
        metric(
            out,
            Gauge,
            "node_online",
            "Whether the node's agent reports.",
            flag(|node| node.online),
        )?;
        metric(
            out,
            Gauge,
            "node_drained",
            "Whether the node is drained of tests.",
            flag(|node| node.drained),
        )?;
        for (resource, name, scale) in RESOURCES {
            let online = self.nodes.iter().filter(|node| node.online);
            let usages = online.filter_map(|node| Some((&*node.name, Usage::of(node, resource)?)));
            let samples = usages.flat_map(
                |(node, Usage { total, business, reserved, keep_free, free, .. })| {
                    let uses = [
                        ("total", total),
                        ("business", business),
                        ("reserved", reserved),
                        ("keep_free", keep_free),
                    ];
                    let uses = uses.into_iter().chain(free.map(|free| ("free", free)));
                    uses.map(move |(kind, amount)| {
                        ([("node", node), ("use", kind)], amount as f64 / scale)
                    })
                },
            );
            metric(
                out,
                Gauge,
                name,
                &format!("How an online node's {resource} is divided up."),
                samples,
            )?;
        }
        Ok(())
    }

    fn runs(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let boards = || self.scoreboards.iter().map(|(system, board)| (system.as_str(), board));
        let by_verdict = |counts: fn(&Scoreboard) -> &BTreeMap<Verdict, u64>| {
            boards().flat_map(move |(system, board)| {
                let count = |verdict| counts(board).get(&verdict).copied().unwrap_or(0) as f64;
                VERDICTS.map(|verdict| {
                    ([("system", system), ("verdict", verdict.name())], count(verdict))
                })
            })
        };
        metric(out, Counter, "runs", "Runs that have ended.", by_verdict(|board| &board.runs))?;
        metric(out, Counter, "tests", "Tests of those runs.", by_verdict(|board| &board.tests))?;
        let held = boards().flat_map(|(system, board)| {
            board.held_ms.iter().map(move |(name, ms)| {
                ([("component", &**name), ("system", system)], ms.max(0.0) / 1000.0)
            })
        });
        metric(
            out,
            Counter,
            "held_seconds",
            "For how long tests have held business traffic.",
            held,
        )?;
        let latest =
            || boards().filter_map(|(system, board)| Some(([("system", system)], board.latest?)));
        let passed =
            latest().map(|(labels, (verdict, _))| (labels, (verdict == Verdict::Pass).into()));
        metric(
            out,
            Gauge,
            "last_run_passed",
            "Whether the last run passed, leaving aside those of canaries.",
            passed,
        )?;
        let ended = latest().map(|(labels, (_, at))| (labels, at as f64 / 1000.0));
        metric(out, Gauge, "last_run_timestamp_seconds", "When that run ended.", ended)?;
        let active = [("running", self.active.0), ("review", self.active.1)];
        metric(
            out,
            Gauge,
            "runs_active",
            "Runs that go on.",
            active.map(|(state, n)| ([("state", state)], n as f64)),
        )
    }
}

/// A metric without samples is left out. A counter's name gains `_total`.
fn metric<'a, const N: usize>(
    out: &mut DescriptorEncoder,
    kind: MetricType,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = ([(&'a str, &'a str); N], f64)>,
) -> fmt::Result {
    let mut samples = samples.into_iter().peekable();
    if samples.peek().is_none() {
        return Ok(());
    }
    let mut family = out.encode_descriptor(name, help, None, kind)?;
    samples.try_for_each(|(labels, value)| match (kind, family.encode_family(&labels)?) {
        (Counter, sample) => ConstCounter::new(value).encode(sample),
        (_, sample) => ConstGauge::new(value).encode(sample),
    })
}
