//! Variables that some path uses before it gives them a value, and values that no path uses.

use std::collections::{HashMap, HashSet};

use insitu_model::{Rule, Template, step::Step};

use crate::{
    flow::{Flow, Id, Node, Part},
    report::{Report, Severity},
};

/// Columns that are there to be read in a row's result.
const LABELS: [&str; 7] = ["name", "case", "label", "title", "description", "note", "comment"];

pub fn review(flow: &Flow<'_>, report: &mut Report) {
    let row = flow.test.parameters.first().into_iter().flat_map(|row| row.keys());
    let mut unused_columns: Vec<&str> = row.map(String::as_str).collect();
    for (index, part) in flow.parts.iter().enumerate() {
        let own = || flow.nodes.iter().filter(|node| node.part == index);
        let mut forward = Forward::new(flow, index, |node| node.halts());
        forward.steps(&part.steps);
        for (id, name) in forward.lacking {
            // Within a branch, the component may answer so that the two never meet.
            let severity =
                if flow[id].parent.is_some() { Severity::Warning } else { Severity::Error };
            let cause = format!("only some of the branches before this give `{name}` a value");
            let remedy = "capture it in each branch that goes on, or move this under `then`";
            report.note(severity, Rule::UndefinedVariable, flow.at(id), cause, remedy);
        }

        let cleanup = own().filter(|node| node.in_finally).flat_map(|node| used(node.step));
        let live =
            Backward { flow, live: Set::default(), cleanup: cleanup.collect(), report }.part(part);
        unused_columns.retain(|column| !live.contains(column));
    }
    unused_columns.retain(|column| !LABELS.contains(&column.to_lowercase().as_str()));
    for column in unused_columns {
        let spot = flow.whole().keys(["parameters", "0", column]);
        let cause = format!("no step uses the parameter `{column}`");
        report.warn(Rule::UnusedVariable, spot, cause, "use it in a step, or remove the column");
    }
}

/// A check in `finally` that is left out on a path with no other check. `None` if there are parts.
pub fn only_check_left_out(flow: &Flow<'_>) -> Option<Id> {
    let [main] = flow.parts.as_slice() else { return None };
    main.finally.first()?;
    let mut forward = Forward::new(flow, 0, |node| node.halts() || node.checks_on_purpose());
    let ends_unchecked = forward.steps(&main.steps) && forward.steps(&main.finally);
    let checks = |&id: &Id| with_branches(flow, id).any(Node::checks_on_purpose);
    forward.left_out.into_iter().find(checks).filter(|_| ends_unchecked)
}

fn with_branches<'f, 'a>(flow: &'f Flow<'a>, id: Id) -> impl Iterator<Item = &'f Node<'a>> {
    std::iter::once(&flow[id]).chain(flow.branches(id).map(|(_, branch)| branch))
}

fn defined(step: &Step) -> impl Iterator<Item = &str> {
    step.capture.keys().map(String::as_str).chain(step.receive.as_deref())
}

fn used<'a>(step: &'a Step) -> Vec<&'a str> {
    let mut names = Vec::new();
    step.templates(&mut |template: &'a Template| names.extend(template.variables()));
    names
}

/// A set whose changes can be taken back, so that a branch costs only what it changes.
#[derive(Default)]
struct Set<'a> {
    names: HashSet<&'a str>,
    flipped: Vec<&'a str>,
}

impl<'a> Set<'a> {
    fn of(names: impl Iterator<Item = &'a str>) -> Self {
        Self { names: names.collect(), flipped: Vec::new() }
    }

    fn put(&mut self, name: &'a str, is_in: bool) {
        if if is_in { self.names.insert(name) } else { self.names.remove(name) } {
            self.flipped.push(name);
        }
    }

    /// Goes back to when `flipped` had this length, and returns the names that differed from then.
    fn undo(&mut self, mark: usize) -> HashSet<&'a str> {
        let mut differing = HashSet::new();
        for name in self.flipped.split_off(mark) {
            for set in [&mut self.names, &mut differing] {
                if !set.remove(name) {
                    set.insert(name);
                }
            }
        }
        differing
    }

    /// Becomes the union of the sets that differ from it by these names.
    fn unite(&mut self, branches: Vec<HashSet<&'a str>>) {
        let mut counts: HashMap<&str, usize> = HashMap::new();
        branches.iter().flatten().for_each(|name| *counts.entry(name).or_default() += 1);
        for (name, count) in counts {
            self.put(name, !self.names.contains(name) || count < branches.len());
        }
    }
}

struct Forward<'r, 'a> {
    flow: &'r Flow<'a>,
    /// Without a value on some path to here.
    unset: Set<'a>,
    /// Given a value in an `alt` that lies behind. The loader refuses the use of any other.
    maybe_set: HashSet<&'a str>,
    /// Where a path is followed no further.
    ends: fn(&Node<'_>) -> bool,
    /// The uses of what only some paths have set.
    lacking: Vec<(Id, &'a str)>,
    /// The steps of `finally` that some path leaves out for lack of a value.
    left_out: Vec<Id>,
}

impl<'r, 'a> Forward<'r, 'a> {
    fn new(flow: &'r Flow<'a>, part: usize, ends: fn(&Node<'_>) -> bool) -> Self {
        let row = flow.test.parameters.first().into_iter().flat_map(|row| row.keys());
        let columns: HashSet<&str> = row.map(String::as_str).collect();
        let own = flow.nodes.iter().filter(|node| node.part == part);
        let given = own.flat_map(|node| defined(node.step));
        let unset = Set::of(given.filter(|name| !columns.contains(name)));
        Self {
            flow,
            unset,
            maybe_set: HashSet::new(),
            ends,
            lacking: Vec::new(),
            left_out: Vec::new(),
        }
    }

    /// Whether a path goes on after them.
    fn steps(&mut self, steps: &[Id]) -> bool {
        steps.iter().all(|&id| self.node(id))
    }

    fn node(&mut self, id: Id) -> bool {
        let (flow, node) = (self.flow, &self.flow[id]);
        let mut needed = with_branches(flow, id).flat_map(|node| used(node.step));
        if node.in_finally && needed.any(|name| self.unset.names.contains(name)) {
            self.left_out.push(id);
            return true;
        }
        for name in used(node.step) {
            if self.unset.names.contains(name) && self.maybe_set.contains(name) {
                self.lacking.push((id, name));
                self.unset.put(name, false);
            }
        }
        defined(node.step).for_each(|name| self.unset.put(name, false));
        if node.branches.is_empty() {
            return !(self.ends)(node) && self.steps(&node.then);
        }
        let (mark, mut ways, mut given) = (self.unset.flipped.len(), Vec::new(), Vec::new());
        for &branch in &node.branches {
            let goes_on = self.node(branch);
            let changes = self.unset.undo(mark);
            given.extend(changes.iter().copied());
            ways.extend(goes_on.then_some(changes));
        }
        self.maybe_set.extend(given);
        let goes_on = !ways.is_empty();
        self.unset.unite(ways);
        goes_on
    }
}

struct Backward<'r, 'a> {
    flow: &'r Flow<'a>,
    /// Used on some path from here, before it gets a new value.
    live: Set<'a>,
    /// Used in `finally`, which may follow any step.
    cleanup: HashSet<&'a str>,
    report: &'r mut Report,
}

impl<'a> Backward<'_, 'a> {
    /// Returns the variables whose first values are used.
    fn part(mut self, part: &Part<'_>) -> HashSet<&'a str> {
        part.steps.iter().chain(&part.finally).rev().for_each(|&id| self.node(id));
        self.live.names.extend(self.cleanup);
        self.live.names
    }

    fn node(&mut self, id: Id) {
        let (flow, node) = (self.flow, &self.flow[id]);
        if !node.branches.is_empty() {
            let (mark, mut ways) = (self.live.flipped.len(), Vec::new());
            for &branch in &node.branches {
                self.node(branch);
                ways.push(self.live.undo(mark));
            }
            self.live.unite(ways);
        }
        node.then.iter().rev().for_each(|&step| self.node(step));
        // A secret is captured so that it is masked.
        for (name, _) in node.step.capture.iter().filter(|(_, capture)| !capture.secret) {
            let name = name.as_str();
            let is_live = self.live.names.contains(name) && !node.halts();
            if !is_live && (node.in_finally || !self.cleanup.contains(name)) {
                let cause = format!("no later step uses this value of `{name}`");
                let remedy =
                    "use it, or only check that it is there: `exists: true` under `expect`";
                let spot = flow.at(id).keys(["capture", name]);
                self.report.warn(Rule::UnusedVariable, spot, cause, remedy);
            }
        }
        defined(node.step).for_each(|name| self.live.put(name, false));
        used(node.step).into_iter().for_each(|name| self.live.put(name, true));
    }
}
