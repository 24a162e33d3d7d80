//! Draws components and their dependencies.

mod layout;

use std::fmt::Write;

use askama::{Template, filters::HtmlSafe};
use indexmap::IndexSet;
use insitu_model::System;
pub(crate) use layout::layers;
use layout::{BOX_HEIGHT, BOX_WIDTH, Point};

use crate::parts::Badge;

/// More boxes or arrows than these cannot be read.
pub(crate) const MOST_BOXES: usize = 40;
pub(crate) const MOST_ARROWS: usize = 120;
const MARGIN: f64 = 4.0;

/// What one box says.
pub(crate) struct Card {
    pub name: String,
    pub href: String,
    pub badge: Badge,
    pub note: String,
    /// It has a checkbox.
    pub choosable: bool,
    pub stands_out: bool,
}

struct Placed {
    card: Card,
    x: f64,
    y: f64,
}

struct Arrow {
    path: String,
    kind: &'static str,
    title: String,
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
}

impl HtmlSafe for Graph {}

/// The dependencies among these components, by their positions, each with its kind.
pub(crate) fn edges(
    system: &System,
    names: &IndexSet<&str>,
) -> Vec<((usize, usize), &'static str)> {
    let mut edges = Vec::new();
    for (from, name) in names.iter().enumerate() {
        let Some(one) = system.components.get(*name) else { continue };
        for (kind, others) in
            [("calls", &one.calls), ("reads", &one.reads), ("stores in", &one.stores)]
        {
            let ends = others.iter().filter_map(|other| names.get_index_of(other.as_str()));
            edges.extend(ends.filter(|&to| to != from).map(|to| ((from, to), kind)));
        }
    }
    edges
}

impl Graph {
    pub fn new(system: &System, names: &IndexSet<&str>, card: impl Fn(&str) -> Card) -> Self {
        let mut edges = edges(system, names);
        let omitted_arrows = edges.len().saturating_sub(MOST_ARROWS);
        edges.truncate(MOST_ARROWS);
        let ends: Vec<_> = edges.iter().map(|&(ends, _)| ends).collect();
        let layout = layout::lay_out(names.len(), &ends);
        let arrow =
            |(route, ((from, to), kind)): (&Vec<Point>, ((usize, usize), &'static str))| Arrow {
                path: path(route),
                title: format!("{} {kind} {}", names[from], names[to]),
                kind,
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
            arrows: layout.routes.iter().zip(edges).map(arrow).collect(),
            omitted_arrows,
        }
    }
}

fn path(route: &[Point]) -> String {
    // An arrow that closes a cycle runs leftwards, and lower, so as not to hide its opposite.
    let is_backward = route.first().zip(route.last()).is_some_and(|(from, to)| from.0 > to.0);
    let (leave, enter, lower) =
        if is_backward { (0.0, BOX_WIDTH, 6.0) } else { (BOX_WIDTH, 0.0, 0.0) };
    let mut path = String::new();
    for pair in route.windows(2) {
        let (from, to) = (pair[0], pair[1]);
        let (x1, y1, x2, y2) = (from.0 + leave, from.1 + lower, to.0 + enter, to.1 + lower);
        let (verb, middle) = (if path.is_empty() { 'M' } else { 'L' }, (x1 + x2) / 2.0);
        let _ = write!(path, "{verb}{x1} {y1}C{middle} {y1} {middle} {y2} {x2} {y2}");
    }
    path
}
