//! Draws components and their dependencies.

mod layout;

use std::{collections::BTreeSet, fmt::Write};

use askama::{Template, filters::HtmlSafe};
use indexmap::IndexSet;
use insitu_model::{Mark, PathEvidence, System};
pub(crate) use layout::layers;
use layout::{BOX_HEIGHT, BOX_WIDTH, Point};

use crate::parts::Badge;

/// More boxes or arrows than these cannot be read.
pub(crate) const MAX_BOXES: usize = 40;
pub(crate) const MAX_ARROWS: usize = 120;
/// For a graph that does not tell the kinds of dependency apart.
pub(crate) const ANY_KIND: &str = "depends on";
/// Its words are also the arrow's classes.
const UNDECLARED: &str = "makes an undeclared call to";
const MARGIN: f64 = 4.0;

/// What one box says.
pub(crate) struct Card {
    pub name: String,
    pub href: Option<String>,
    pub badge: Badge,
    pub note: String,
    /// It has a checkbox.
    pub choosable: bool,
    pub stands_out: bool,
}

/// How tests cover the call that one arrow stands for.
#[derive(Clone, Copy)]
pub(crate) struct Cover {
    pub is_declared: bool,
    pub evidence: Option<PathEvidence>,
}

/// Its ends by their positions, and its kind.
pub(crate) type Edge = ((usize, usize), &'static str);

struct Placed {
    card: Card,
    x: f64,
    y: f64,
}

struct Arrow {
    path: String,
    kind: &'static str,
    title: String,
    is_declared: bool,
    sign: Option<(Badge, Point)>,
}

#[derive(Template)]
#[template(path = "graph.html")]
pub(crate) struct Graph {
    width: f64,
    height: f64,
    box_size: Point,
    boxes: Vec<Placed>,
    arrows: Vec<Arrow>,
    omitted_arrows: usize,
    tells_kinds: bool,
    has_undeclared: bool,
    /// Those that its arrows bear.
    signs: Vec<Badge>,
}

impl HtmlSafe for Graph {}

/// The dependencies among these components.
pub(crate) fn edges(system: &System, names: &IndexSet<&str>) -> Vec<Edge> {
    let mut edges = Vec::new();
    for (from, name) in names.iter().enumerate() {
        let Some(one) = system.components.get(*name) else { continue };
        for (kind, others) in [
            ("calls", &one.calls),
            ("reads", &one.reads),
            ("stores in", &one.stores),
            ("consumes", &one.consumes),
        ] {
            let ends = others.iter().filter_map(|other| names.get_index_of(other.as_str()));
            edges.extend(ends.filter(|&to| to != from).map(|to| ((from, to), kind)));
        }
    }
    edges
}

/// The calls among these components that were seen, and that the file leaves out.
pub(crate) fn undeclared(marks: &[Mark], names: &IndexSet<&str>) -> Vec<Edge> {
    let calls = marks.iter().filter_map(Mark::undeclared_call);
    let ends = calls.filter_map(|(from, to)| names.get_index_of(from).zip(names.get_index_of(to)));
    ends.map(|ends| (ends, UNDECLARED)).collect()
}

impl Graph {
    /// It has more than three layers, and so no room for anything beside it.
    pub fn is_wide(&self) -> bool {
        self.width > 4.0 * BOX_WIDTH
    }

    pub fn new(
        names: &IndexSet<&str>,
        mut edges: Vec<Edge>,
        card: impl Fn(&str) -> Card,
        cover: impl Fn(&str, &str) -> Option<Cover>,
    ) -> Self {
        let omitted_arrows = edges.len().saturating_sub(MAX_ARROWS);
        edges.truncate(MAX_ARROWS);
        let ends: Vec<_> = edges.iter().map(|&(ends, _)| ends).collect();
        let layout = layout::lay_out(names.len(), &ends);
        let evidence =
            ends.iter().filter_map(|&(from, to)| cover(names[from], names[to])?.evidence);
        let signs = evidence.collect::<BTreeSet<_>>().into_iter().rev().map(Badge::of_evidence);
        let arrow = |(route, ((from, to), kind)): (&Vec<Point>, Edge)| {
            Arrow::new(route, (names[from], kind, names[to]), cover(names[from], names[to]))
        };
        let place = |(name, &(x, y)): (&&str, &Point)| Placed {
            card: card(name),
            x,
            y: y - BOX_HEIGHT / 2.0,
        };
        let points = || layout.boxes.iter().chain(layout.routes.iter().flatten());
        Self {
            width: points().map(|at| at.0 + BOX_WIDTH).fold(0.0, f64::max) + MARGIN,
            height: points().map(|at| at.1 + BOX_HEIGHT / 2.0).fold(0.0, f64::max) + MARGIN,
            box_size: (BOX_WIDTH, BOX_HEIGHT),
            boxes: names.iter().zip(&layout.boxes).map(place).collect(),
            tells_kinds: edges.iter().any(|&(_, kind)| kind != ANY_KIND),
            has_undeclared: edges.iter().any(|&(_, kind)| kind == UNDECLARED),
            signs: signs.collect(),
            arrows: layout.routes.iter().zip(edges).map(arrow).collect(),
            omitted_arrows,
        }
    }
}

impl Arrow {
    fn new(
        route: &[Point],
        (from, kind, to): (&str, &'static str, &str),
        cover: Option<Cover>,
    ) -> Self {
        let (mut path, mut sign_at) = (String::new(), Point::default());
        for ((x1, y1), (x2, y2)) in curves(route) {
            let (verb, middle) = (if path.is_empty() { 'M' } else { 'L' }, (x1 + x2) / 2.0);
            sign_at = match verb {
                // The curve at 0.6: past the middle, where arrows cross, and before they meet.
                'M' => ((x1 + (x2 - x1) * 0.576).round(), (y1 + (y2 - y1) * 0.648).round()),
                // A long arrow has a lane of its own, and so has room there.
                _ => (x1 - (x2 - x1).signum() * BOX_WIDTH / 2.0, y1),
            };
            let _ = write!(path, "{verb}{x1} {y1}C{middle} {y1} {middle} {y2} {x2} {y2}");
        }
        let mut title = format!("{from} {kind} {to}");
        let badge = cover.and_then(|cover| cover.evidence).map(Badge::of_evidence);
        if let Some(Cover { is_declared, .. }) = cover {
            title += if is_declared { ": a test declares it" } else { ": no test declares it" };
            title.extend(badge.iter().flat_map(|badge| ["; ", badge.text]));
        }
        let is_declared = cover.is_some_and(|cover| cover.is_declared);
        Self { path, kind, title, is_declared, sign: badge.map(|badge| (badge, sign_at)) }
    }
}

/// Where an arrow starts and ends in each gap between two layers.
fn curves(route: &[Point]) -> impl Iterator<Item = (Point, Point)> {
    // An arrow that closes a cycle runs leftwards, and lower, so as not to hide its opposite.
    let is_backward = route.first().zip(route.last()).is_some_and(|(from, to)| from.0 > to.0);
    let (leave, enter, lower) =
        if is_backward { (0.0, BOX_WIDTH, 18.0) } else { (BOX_WIDTH, 0.0, 0.0) };
    route.windows(2).map(move |pair| {
        ((pair[0].0 + leave, pair[0].1 + lower), (pair[1].0 + enter, pair[1].1 + lower))
    })
}
