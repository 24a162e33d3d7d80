//! A plan, as a reviewer needs to see it.

use std::collections::{BTreeMap, HashMap};

use askama::Template;
use indexmap::IndexSet;
use insitu_model::{
    CPU, MEMORY, NodeStatus, Plan, PlannedTest, Resources, Run, Selection, System, Technique, label,
};
use insitu_planner::Fit;
use serde::Deserialize;

use crate::{
    Choice, Page, Usage,
    coverage::{self, Section},
    details,
    graph::{self, Card, Graph},
    links,
    parts::{Badge, Bar, Pager, TimelineBar},
    words::{self, plain, some_of},
};

const PER_PAGE: usize = 50;
/// Of nodes, of alternatives and of tests that cannot run.
const MAX_LISTED: usize = 20;
/// For a test that has never passed, when no other has either.
const GUESS_MS: f64 = 100.0;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    page: usize,
    /// The label of the test whose alternatives are shown.
    explain: String,
}

impl Query {
    pub fn explained<'p>(&self, plan: &'p Plan) -> Option<&'p PlannedTest> {
        plan.tests.iter().find(|test| label(&test.name, test.instance.as_ref()) == self.explain)
    }
}

pub struct Facts<'a> {
    pub system: &'a System,
    pub selection: &'a Selection,
    pub plan: &'a Plan,
    /// The nodes that it uses, as they were when it was made.
    pub nodes: &'a [NodeStatus],
    /// Absent for a preview.
    pub run: Option<&'a Run>,
    /// Identifies the system's definition, so that a preview is run only against what it showed.
    pub definition: &'a str,
    /// For the test that is explained.
    pub alternatives: Result<Vec<(Fit, String)>, String>,
}

struct Row<'a> {
    test: &'a PlannedTest,
    label: String,
    explain: String,
    is_pinned: bool,
    isolation: String,
    effect: String,
    holds: bool,
    parts: Vec<String>,
    expected: String,
    stretch: TimelineBar,
    details: Option<details::Section>,
}

struct NodeRow<'a> {
    name: &'a str,
    href: String,
    /// A resource, before and after.
    bars: Vec<(&'a str, Bar, Bar)>,
}

struct Alternative {
    node: String,
    verdict: String,
    can_pin: bool,
}

struct Explained<'a> {
    test: &'a PlannedTest,
    alternatives: Vec<Alternative>,
    trouble: String,
    more: usize,
}

#[derive(Template)]
#[template(path = "plan.html")]
struct View<'a> {
    plan: &'a Plan,
    run: Option<&'a Run>,
    badge: Option<Badge>,
    is_editable: bool,
    /// What each of the page's forms sends along.
    hidden: Vec<(&'static str, String)>,
    decision: Option<String>,
    extent: String,
    observations: Vec<String>,
    changes: Vec<String>,
    changed: String,
    affected: String,
    untested: String,
    warnings: Vec<String>,
    gap: String,
    /// Absent if it would be an arbitrary piece of everything.
    graph: Option<Graph>,
    undrawn: usize,
    coverage: Option<Section>,
    rows: Vec<Row<'a>>,
    pager: Pager,
    explained: Option<Explained<'a>>,
    skipped: Vec<(String, &'a str, String)>,
    left_out: &'a [String],
    pins: Vec<(&'a String, &'a String)>,
    nodes: Vec<NodeRow<'a>>,
    more_nodes: usize,
}

/// Each test's start and length, were every wave to wait for the one before, and the whole length.
fn timeline(plan: &Plan) -> (Vec<(f64, f64)>, f64) {
    let longest = plan.tests.iter().filter_map(|test| test.expected_ms).max();
    let guess = longest.map_or(GUESS_MS, |ms| ms.max(1) as f64);
    let length = |test: &PlannedTest| test.expected_ms.map_or(guess, |ms| ms as f64);
    let (mut times, mut start) = (Vec::new(), 0.0);
    for wave in plan.tests.chunk_by(|a, b| a.wave == b.wave) {
        times.extend(wave.iter().map(|test| (start, length(test))));
        start += wave.iter().map(length).fold(0.0, f64::max);
    }
    (times, start)
}

fn rows<'a>(facts: &Facts<'a>, pager: &Pager, address: &str) -> Vec<Row<'a>> {
    let (times, whole) = timeline(facts.plan);
    let row = |(test, (start, length)): (&'a PlannedTest, (f64, f64))| {
        let label = label(&test.name, test.instance.as_ref());
        let holds = test.isolation.values().any(|&technique| technique == Technique::Block);
        let tone = if test.expected_ms.is_some() { "busy" } else { "guess" };
        let parts = test.parts.iter().map(|part| {
            format!(
                "{} on {}: {}",
                words::role(&part.role),
                words::sealed(part.node.clone(), part),
                words::needs(part)
            )
        });
        Row {
            test,
            explain: links::with(address, "explain", &label),
            is_pinned: facts.selection.pins.contains_key(&test.name),
            isolation: words::isolation(&test.isolation),
            effect: words::effect(test, facts.system),
            parts: parts.take(6).collect(),
            expected: (test.expected_ms)
                .map_or("not timed yet".into(), |ms| words::duration(ms as f64)),
            stretch: TimelineBar::new(tone, start, length, whole),
            details: facts.plan.details.get(&test.name).map(details::Section::new),
            label,
            holds,
        }
    };
    pager.pick(facts.plan.tests.iter().zip(times)).map(row).collect()
}

/// By node, the most that any one wave takes.
fn peaks(plan: &Plan) -> HashMap<&str, Resources> {
    let mut peaks = HashMap::<&str, Resources>::new();
    for wave in plan.tests.chunk_by(|a, b| a.wave == b.wave) {
        let mut taken = BTreeMap::<&str, Resources>::new();
        for part in wave.iter().flat_map(|test| &test.parts) {
            taken.entry(&part.node).or_default().add(&part.needs);
        }
        for (node, taken) in taken {
            let peak = peaks.entry(node).or_default();
            taken
                .iter()
                .for_each(|(name, used)| peak.set(name, used.max(peak.get(name).unwrap_or(0))));
        }
    }
    peaks
}

/// The nodes that the plan takes most memory from.
fn node_rows<'a>(facts: &Facts<'a>) -> Vec<NodeRow<'a>> {
    let peaks = peaks(facts.plan);
    let mut used: Vec<_> =
        facts.nodes.iter().filter_map(|node| Some((node, peaks.get(&*node.name)?))).collect();
    used.sort_by_key(|(_, peak)| std::cmp::Reverse(peak.get(MEMORY)));
    let row = |(node, peak): (&'a NodeStatus, &Resources)| {
        let offered = node.offered.iter().map(|(name, _)| name);
        let resources: IndexSet<&str> = [CPU, MEMORY].into_iter().chain(offered).collect();
        let bars = resources.into_iter().filter_map(|resource| {
            let before = Usage::of(node, resource)?;
            Some((resource, Bar::new(before), Bar::new(before.plus(peak.get(resource)?))))
        });
        NodeRow { name: &node.name, href: links::node(&node.name), bars: bars.collect() }
    };
    used.into_iter().take(MAX_LISTED).map(row).collect()
}

fn explain<'a>(test: &'a PlannedTest, facts: &Facts) -> Explained<'a> {
    let fits = facts.alternatives.as_deref().unwrap_or_default();
    let chosen = fits.iter().find(|(_, node)| *node == test.node);
    let alternative = |(fit, node): &(Fit, String)| Alternative {
        node: node.clone(),
        can_pin: matches!(fit, Fit::At(_)),
        verdict: match (fit, chosen) {
            (Fit::Not(why), _) => why.clone(),
            (Fit::At(distance), _) if *node == test.node => {
                format!("chosen, at distance {distance}")
            }
            (Fit::At(distance), Some((Fit::At(own), _))) if distance > own => {
                format!("further from what is tested, at distance {distance}")
            }
            (Fit::At(distance), Some((Fit::At(own), _))) if distance == own => {
                "as near, so either would do".into()
            }
            (Fit::At(distance), _) => {
                format!("at distance {distance}, but passed over for lack of capacity or by a pin")
            }
        },
    };
    let others = fits.iter().filter(|(_, node)| *node != test.node);
    Explained {
        test,
        alternatives: chosen.into_iter().chain(others).take(MAX_LISTED).map(alternative).collect(),
        trouble: facts.alternatives.as_ref().err().cloned().unwrap_or_default(),
        more: fits.len().saturating_sub(MAX_LISTED),
    }
}

fn affected_graph(facts: &Facts) -> Graph {
    let Facts { plan, system, .. } = facts;
    let names = coverage::drawn(plan.affected.iter().map(String::as_str), plan.coverage.as_deref());
    let card = |name: &str| {
        let is_among = |names: &[String]| names.iter().any(|other| other == name);
        let used = plan.tests.iter().filter_map(|test| test.isolation.get(name));
        let used: IndexSet<_> = used.map(ToString::to_string).collect();
        Card {
            name: name.into(),
            href: Some(links::component(&system.name, name)),
            badge: if is_among(&plan.untested) {
                Badge::warning("untested")
            } else {
                Badge::of_change(is_among(&plan.changed), is_among(&plan.affected))
            },
            note: some_of(used, 2),
            choosable: false,
            stands_out: is_among(&plan.changed),
        }
    };
    let covers = coverage::covers(plan.coverage.as_deref());
    let cover = |from: &str, to: &str| covers.get(&(from, to)).copied();
    Graph::new(&names, graph::edges(system, &names), card, cover)
}

pub fn page(facts: &Facts, query: &Query) -> Page {
    let Facts { plan, system, selection, run, .. } = *facts;
    let choice = Choice::of(&system.name, selection);
    let address = run.map_or_else(|| choice.preview(), |run| links::plan(run.id));
    let review = run.and_then(|run| run.review.as_ref());
    let hidden = match review {
        Some(review) => vec![("revision", review.revision.to_string())],
        None => (choice.fields().into_iter().chain([("definition", facts.definition)]))
            .map(|(name, value)| (name, value.into()))
            .collect(),
    };
    let pager = Pager::new(&address, query.page, PER_PAGE, plan.tests.len());
    let changes = run.iter().flat_map(|run| &run.trigger).flat_map(|trigger| &trigger.changes);
    let skipped = plan.skipped.iter().take(MAX_LISTED).map(|test| {
        (label(&test.name, test.instance.as_ref()), test.name.as_str(), plain(&test.reason))
    });
    let nodes = node_rows(facts);
    let undrawn = plan.affected.len().saturating_sub(graph::MAX_BOXES);
    let view = View {
        plan,
        run,
        badge: run.map(|run| Badge::of_run(run.verdict, run.awaits_review())),
        is_editable: run.is_none_or(Run::awaits_review),
        hidden,
        decision: review.and_then(|review| review.decision.as_ref()).map(words::decision),
        extent: words::extent(plan),
        observations: words::observations(plan).collect(),
        changes: changes.take(MAX_LISTED).map(|change| plain(&change.to_string())).collect(),
        changed: some_of(&plan.changed, 12),
        affected: some_of(&plan.affected, 12),
        untested: some_of(&plan.untested, 12),
        warnings: (words::uncovered(plan).into_iter().chain(words::holds(plan, system)))
            .take(MAX_LISTED)
            .chain(details::concerns(plan))
            .collect(),
        gap: words::gap(plan),
        graph: (undrawn == 0 || !plan.changed.is_empty()).then(|| affected_graph(facts)),
        undrawn,
        coverage: plan.coverage.as_deref().map(|paths| Section::new(paths, coverage::MAX_LISTED)),
        rows: rows(facts, &pager, &links::with(&address, "page", &query.page.max(1).to_string())),
        pager,
        explained: query.explained(plan).map(|test| explain(test, facts)),
        skipped: skipped.collect(),
        left_out: &plan.left_out,
        pins: selection.pins.iter().collect(),
        more_nodes: facts.nodes.len().saturating_sub(nodes.len()),
        nodes,
    };
    match run {
        Some(run) => Page::new(format!("Plan of run {}", run.id), "runs", view)
            .live_if(run.verdict.is_none()),
        None => Page::new("Plan", "system", view).live_if(false),
    }
}
