//! The list of nodes, and one node.

use std::{collections::BTreeSet, sync::Arc};

use askama::Template;
use insitu_model::{ComponentPast, NodeState, NodeStatus, System};
use serde::Deserialize;

use crate::{
    MEASURED, Page, RunSummary, Sample, Span, Usage,
    chart::{Chart, Window},
    footprints::Footprints,
    history::RunTable,
    links,
    parts::{Badge, Bar, NavLink, Pager, TimelineBar, matches},
    words::{plain, some_of},
};

const PER_PAGE: usize = 25;
/// How many samples make one step of a chart in the list.
const THINNING: usize = 3;
const STATES: [&str; 5] = ["online", "stale", "lost", "drained", "testing"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    search: String,
    state: String,
    page: usize,
}

struct Gauge {
    resource: String,
    chart: Option<Chart>,
    bar: Option<Bar>,
}

struct Row {
    name: String,
    href: String,
    badges: Vec<Badge>,
    components: String,
    gates: String,
    gauges: Vec<Gauge>,
}

#[derive(Template)]
#[template(path = "nodes.html")]
struct List<'a> {
    query: &'a Query,
    any: bool,
    filters: Vec<NavLink>,
    rows: Vec<Row>,
    pager: Pager,
}

fn is_in(node: &NodeStatus, state: &str) -> bool {
    match state {
        "" => true,
        "drained" => node.drained,
        "testing" => node.reserved.iter().any(|(_, amount)| amount > 0),
        _ => node.state.name() == state,
    }
}

fn badges(node: &NodeStatus) -> Vec<Badge> {
    let drained = node.drained.then_some(Badge::warning("drained"));
    let testing = is_in(node, "testing").then_some(Badge { text: "testing", ..Badge::RUNNING });
    [Some(Badge::of_node(node.state)), drained, testing].into_iter().flatten().collect()
}

/// As (system, component).
fn components_on<'a>(node: &str, systems: &'a [Arc<System>]) -> Vec<(&'a str, &'a str)> {
    let mut found = Vec::new();
    for system in systems {
        let here = system.components.iter().filter(|(_, component)| {
            component.node.as_deref() == Some(node)
                || component.instances().any(|(at, _)| at == Some(node))
        });
        found.extend(here.map(|(name, _)| (system.name.as_str(), name.as_str())));
    }
    found
}

fn gauges(node: &NodeStatus, samples: &[Sample], window: Window) -> Vec<Gauge> {
    let gauge = |(position, resource): (usize, &str)| {
        let has_a_past = samples.iter().any(|sample| sample.levels[position].is_some());
        let usage = Usage::of(node, resource);
        Gauge {
            resource: resource.into(),
            chart: (has_a_past || usage.is_some()).then(|| Chart::new(samples, position, window)),
            // A lost node's last report is out of date.
            bar: usage.filter(|_| node.state != NodeState::Lost).map(Bar::new),
        }
    };
    MEASURED.into_iter().enumerate().map(gauge).collect()
}

/// `recent` gives a node's samples of the shortest span.
pub fn list(
    nodes: &[NodeStatus],
    systems: &[Arc<System>],
    recent: impl Fn(&str) -> Vec<Sample>,
    query: &Query,
    now: u64,
) -> Page {
    let address = |state: &str| links::to("nodes", [("search", &*query.search), ("state", state)]);
    let named: Vec<_> = nodes.iter().filter(|node| matches(&node.name, &query.search)).collect();
    let filter = |state: &'static str| {
        let count = named.iter().filter(|node| is_in(node, state)).count();
        let text = format!("{} {count}", if state.is_empty() { "all" } else { state });
        NavLink { text, href: address(state), current: query.state == state }
    };
    let found: Vec<_> = named.iter().copied().filter(|node| is_in(node, &query.state)).collect();
    let pager = Pager::new(&address(&query.state), query.page, PER_PAGE, found.len());
    let step_ms = Span::Minutes.step_ms() * THINNING as u64;
    let window = Window { now, length_ms: Span::Minutes.length_ms(), step_ms };
    let row = |node: &NodeStatus| {
        let samples = recent(&node.name);
        let steps = samples.chunk_by(|a, b| a.at / step_ms == b.at / step_ms);
        let thinned: Vec<_> = steps.filter_map(Sample::merge).collect();
        Row {
            name: node.name.clone(),
            href: links::node(&node.name),
            badges: badges(node),
            components: some_of(components_on(&node.name, systems).iter().map(|one| one.1), 3),
            gates: some_of(node.gates.iter().map(|gate| plain(&gate.component)), 3),
            gauges: gauges(node, &thinned, window),
        }
    };
    let rows = pager.pick(found).map(row).collect();
    let filters = [""].into_iter().chain(STATES).map(filter).collect();
    Page::new("Nodes", "nodes", List { query, any: !nodes.is_empty(), filters, rows, pager })
}

pub(crate) struct RunMark {
    pub href: String,
    pub title: String,
    pub stretch: TimelineBar,
}

#[derive(Template)]
#[template(path = "node.html")]
struct Detail<'a> {
    node: &'a NodeStatus,
    badges: Vec<Badge>,
    span: &'static str,
    spans: Vec<NavLink>,
    gauges: Vec<Gauge>,
    marks: Vec<RunMark>,
    footprints: Vec<Footprints>,
    components: Vec<NavLink>,
    runs: RunTable,
    all_runs: String,
}

/// `runs` are those that used the node, newest first. Each measured component has those that named it.
pub fn detail(
    node: &NodeStatus,
    systems: &[Arc<System>],
    (span, samples): (Span, &[Sample]),
    measured: &[(ComponentPast, Vec<RunSummary>)],
    runs: &[RunSummary],
    now: u64,
) -> Page {
    let window = Window { now, length_ms: span.length_ms(), step_ms: span.step_ms() };
    let mut gauges = gauges(node, samples, window);
    gauges.retain(|gauge| gauge.chart.is_some());
    let declared: BTreeSet<_> = node.offered.iter().map(|(name, _)| name).collect();
    gauges.extend(declared.into_iter().filter(|name| !MEASURED.contains(name)).map(|name| Gauge {
        resource: plain(name),
        chart: None,
        bar: Usage::of(node, name).map(Bar::new),
    }));
    let mark = |run: &RunSummary| {
        let ended =
            run.verdict.map_or(now, |_| run.started_at.saturating_add(run.duration_ms as u64));
        let (start, end) = (window.position(run.started_at), window.position(ended));
        let badge = Badge::of_run(run.verdict, run.awaits_review);
        (end > 0.0 && !run.awaits_review).then(|| RunMark {
            href: links::run(run.id),
            title: format!("Run {}: {}", run.id, badge.text),
            stretch: TimelineBar::new(badge.tone, start, end - start, 1.0),
        })
    };
    let span_link = |other: Span| NavLink {
        text: other.name().into(),
        href: links::with(&links::node(&node.name), "span", other.key()),
        current: other == span,
    };
    let component = |(system, name): (&str, &str)| NavLink {
        text: name.into(),
        href: links::component(system, name),
        current: false,
    };
    let mut components = BTreeSet::from_iter(components_on(&node.name, systems));
    components.extend(measured.iter().map(|(past, _)| (past.system.as_str(), past.name.as_str())));
    let detail = Detail {
        node,
        badges: badges(node),
        span: span.name(),
        spans: Span::ALL.map(span_link).into(),
        gauges,
        marks: runs.iter().filter_map(mark).collect(),
        footprints: measured
            .iter()
            .map(|(past, runs)| Footprints::new(past, runs, window))
            .collect(),
        components: components.into_iter().map(component).collect(),
        runs: RunTable::new(runs.iter().take(10), now),
        all_runs: links::to("runs", [("node", node.name.as_str())]),
    };
    Page::new(&node.name, "nodes", detail)
}
