//! A system: its graph, and each component's status.

use std::collections::{BTreeMap, HashMap};

use askama::Template;
use indexmap::IndexSet;
use insitu_model::{Component, Mark, System, Technique};
use insitu_planner::Obstacles;
use serde::Deserialize;

use crate::{
    Page, Scoreboard,
    graph::{self, Card, Cover, Graph},
    links,
    parts::{Badge, NavLink, Pager, matches},
    words::{counted, plain, some_of},
};

const PER_PAGE: usize = 50;
/// How many components are drawn around the one in focus, in a system too large to draw.
const NEIGHBOURS: usize = 16;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    pub name: String,
    focus: String,
    search: String,
    page: usize,
}

pub struct Facts<'a> {
    pub system: &'a System,
    /// The names of all systems.
    pub systems: &'a [String],
    pub scoreboard: &'a Scoreboard,
    /// In the order of the components.
    pub techniques: &'a [Result<Technique, Obstacles>],
    pub marks: &'a [Mark],
}

struct TestRow<'a> {
    name: &'a str,
    badge: Badge,
    run: Option<insitu_model::RunId>,
}

struct Row<'a> {
    name: &'a str,
    href: String,
    /// The worst of its tests' last verdicts.
    verdict: Badge,
    marks: Vec<(Badge, String)>,
    technique: String,
    obstacles: Vec<&'a str>,
    nodes: String,
    version: &'a str,
    tests: Vec<TestRow<'a>>,
}

impl Row<'_> {
    /// The one thing to say of it where there is room for one.
    fn headline(&self) -> Badge {
        self.marks.first().map_or(self.verdict, |(badge, _)| *badge)
    }
}

#[derive(Template)]
#[template(path = "system.html")]
struct Overview<'a> {
    name: &'a str,
    query: &'a Query,
    systems: Vec<NavLink>,
    size: String,
    counts: Vec<(usize, Badge)>,
    graph: Option<Graph>,
    /// In place of a graph of the whole.
    layers: Vec<Vec<&'a Row<'a>>>,
    focus: Option<&'a Row<'a>>,
    rows: Vec<&'a Row<'a>>,
    pager: Pager,
}

fn rows<'a>(facts: &Facts<'a>) -> Vec<Row<'a>> {
    let Facts { system, scoreboard, .. } = *facts;
    let mut covering = HashMap::<&str, Vec<&str>>::new();
    for (name, test) in system.all_tests() {
        test.covers.iter().for_each(|covered| covering.entry(covered).or_default().push(name));
    }
    let test_row = |name: &'a str| {
        let last = scoreboard.last(name);
        let badge = last.map_or(Badge::NOT_RUN, |(verdict, _)| Badge::of(verdict));
        TestRow { name, badge, run: last.map(|(_, run)| run) }
    };
    let row = |((name, component), technique): (
        (&'a String, &'a Component),
        &'a Result<Technique, Obstacles>,
    )| {
        let tests = covering.get(name.as_str()).map_or(&[][..], Vec::as_slice);
        let worst = tests.iter().filter_map(|test| Some(scoreboard.last(test)?.0)).max();
        let marks = facts.marks.iter().filter(|mark| mark.component == *name).map(|mark| {
            let kind = match mark.kind {
                insitu_model::MarkKind::Dirty { .. } => "dirty",
                insitu_model::MarkKind::LostTag { .. } => "lost tag",
                insitu_model::MarkKind::LateTag { .. } => "late tag",
                insitu_model::MarkKind::UndeclaredCall { .. } => "undeclared call",
            };
            (Badge::warning(kind), plain(&mark.to_string()))
        });
        let nodes = component.instances().filter_map(|(node, _)| node);
        Row {
            name,
            href: links::component(&system.name, name),
            verdict: match worst {
                Some(verdict) => Badge::of(verdict),
                None if tests.is_empty() => Badge::UNTESTED,
                None => Badge::NOT_RUN,
            },
            marks: marks.collect(),
            technique: match technique {
                Ok(technique) => *technique,
                Err(_) if component.built_in_test.is_some() => Technique::BuiltIn,
                Err(_) => Technique::ReadOnly,
            }
            .to_string(),
            obstacles: technique
                .as_ref()
                .err()
                .into_iter()
                .flat_map(|why| &why.0)
                .map(String::as_str)
                .collect(),
            nodes: some_of(nodes.chain(component.node.as_deref()).collect::<IndexSet<_>>(), 3),
            version: component.version.as_deref().unwrap_or_default(),
            tests: tests.iter().copied().map(test_row).collect(),
        }
    };
    system.components.iter().zip(facts.techniques).map(row).collect()
}

/// The component and those nearest to it, in either direction.
fn neighbourhood(edges: &[(usize, usize)], focus: usize) -> IndexSet<usize> {
    let mut found = IndexSet::from([focus]);
    let mut next = 0;
    while let Some(&at) = found.get_index(next).filter(|_| found.len() < NEIGHBOURS) {
        let touching = edges.iter().filter(|(from, to)| *from == at || *to == at);
        found.extend(touching.flat_map(|&(from, to)| [from, to]));
        next += 1;
    }
    found.truncate(NEIGHBOURS);
    found
}

pub fn page(facts: &Facts, query: &Query) -> Page {
    let (system, rows) = (facts.system, rows(facts));
    let names: IndexSet<&str> = rows.iter().map(|row| row.name).collect();
    let edges_among = |names: &IndexSet<&str>| {
        [graph::undeclared(facts.marks, names), graph::edges(system, names)].concat()
    };
    let edges: Vec<_> = edges_among(&names).into_iter().map(|(ends, _)| ends).collect();
    let fits = names.len() <= graph::MAX_BOXES && edges.len() <= graph::MAX_ARROWS;
    let focus = names.get_index_of(query.focus.as_str());
    let card = |name: &str| {
        let row = &rows[names.get_index_of(name).unwrap_or_default()];
        Card {
            name: name.into(),
            href: Some(row.href.clone()),
            badge: row.headline(),
            note: row.technique.clone(),
            choosable: fits,
            stands_out: name == query.focus,
        }
    };
    let mut layers = BTreeMap::<usize, Vec<&Row>>::new();
    let drawn = if fits {
        Some(names.clone())
    } else {
        let placed = graph::layers(rows.len(), &edges).into_iter().zip(&rows);
        placed.for_each(|(layer, row)| layers.entry(layer).or_default().push(row));
        focus.map(|focus| neighbourhood(&edges, focus).iter().map(|&index| names[index]).collect())
    };
    let mut counts = BTreeMap::<&str, (usize, Badge)>::new();
    for badge in rows.iter().map(Row::headline) {
        counts.entry(badge.text).or_insert((0, badge)).0 += 1;
    }
    let is_wanted =
        |row: &&Row| matches(row.name, &query.search) || row.headline().text == query.search;
    let found: Vec<_> = rows.iter().filter(is_wanted).collect();
    let address = links::to("system", [("name", &*system.name), ("search", &*query.search)]);
    let pager = Pager::new(&address, query.page, PER_PAGE, found.len());
    let other = |name: &String| NavLink {
        text: name.clone(),
        href: links::system(name),
        current: *name == system.name,
    };
    let tests = counted(system.all_tests().count(), "test");
    let draw = |names: IndexSet<&str>| {
        let declared = insitu_planner::declared_calls(system);
        let cover = |from: &str, to: &str| {
            let evidence = facts.scoreboard.last_evidence(from, to);
            Some(Cover { is_declared: declared.contains(&(from, to)), evidence })
        };
        Graph::new(&names, edges_among(&names), card, cover)
    };
    let overview = Overview {
        name: &system.name,
        query,
        systems: facts.systems.iter().map(other).collect(),
        size: format!("{}, {tests}", counted(rows.len(), "component")),
        counts: counts.into_values().collect(),
        graph: drawn.map(draw),
        layers: layers.into_values().collect(),
        focus: focus.and_then(|focus| rows.get(focus)),
        rows: pager.pick(found).collect(),
        pager,
    };
    Page::new(&system.name, "system", overview)
}

#[derive(Template)]
#[template(path = "no_system.html")]
struct NoSystem;

pub fn none_yet() -> Page {
    Page::new("System", "system", NoSystem)
}
