//! Tests that send the same requests and expect replies that exclude each other.
//!
//! All paths go into one tree of histories, so that only claims about the same reply ever meet.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use insitu_model::{Definition, Rule, Verdict};

use crate::{
    claims::{Claim, Claims, Subject},
    fact::Fact,
    flow::{Flow, Id},
    names::Names,
    report::Report,
    rows::Budget,
};

/// Each claim about a reply is compared with this many different ones, and with an exact value.
const MAX_COMPARISONS: usize = 16;

/// Stands for all that a test has sent so far.
type History = usize;

struct Stated {
    test: usize,
    row: Option<usize>,
    node: Id,
    claim: Claim,
}

#[derive(Default)]
struct Tree {
    histories: HashMap<(History, String), History>,
    claims: IndexMap<(History, Subject), Vec<Stated>>,
}

pub fn review(flows: &[Flow<'_>], system: &Definition, report: &mut Report) {
    let has_copies = system.components.values().any(|component| component.duplicate.is_some());
    let (mut tree, mut budget) = (Tree::default(), Budget::default());
    for (test, flow) in flows.iter().enumerate() {
        // What parts send has no one order.
        if flow.parts.len() > 1 || flow.silences(Rule::ContradictingTests) {
            continue;
        }
        let (rows, writes) = (&flow.test.parameters, flow.test.writes());
        // A copy need not answer as the live component does.
        let setting = (&flow.test.tls, &flow.test.never_reaches, writes && has_copies);
        let start = tree.after(0, Names::default().spell(&setting));
        let most_rows = budget.rows(flow, "compared with other tests", report);
        let mut visited = writes.then(HashSet::new);
        for index in 0..most_rows.max(1) {
            let names = rows.get(index).map(Names::of_row).unwrap_or_default();
            let row = rows.get(index).map(|_| index);
            let mut walk = Walk { tree: &mut tree, flow, test, row, names, visited: &mut visited };
            walk.steps(&flow.parts[0].steps, start);
        }
    }
    let mut reported = HashSet::new();
    for (earlier, later) in tree.claims.values().flat_map(|claims| conflicts(claims)) {
        if reported.insert((earlier.test, later.test)) {
            describe(flows, earlier, later, report);
        }
    }
}

/// If all claims agree with an exact value, they agree with each other.
fn conflicts(claims: &[Stated]) -> impl Iterator<Item = (&Stated, &Stated)> {
    let exact = claims.iter().position(|it| matches!(it.claim.fact, Fact::Equals(_)));
    (0..claims.len()).filter_map(move |index| {
        let mut rivals =
            (0..index.min(MAX_COMPARISONS)).chain(exact.filter(|exact| *exact != index));
        let rival =
            rivals.find(|&rival| claims[rival].claim.fact.excludes(&claims[index].claim.fact))?;
        Some((&claims[rival.min(index)], &claims[rival.max(index)]))
    })
}

fn describe(flows: &[Flow<'_>], earlier: &Stated, later: &Stated, report: &mut Report) {
    let (flow, subject) = (&flows[later.test], &later.claim);
    let other = flows[earlier.test].name;
    let other =
        earlier.row.map_or(format!("`{other}`"), |row| format!("row {} of `{other}`", row + 1));
    let this = later.row.map_or("this step".into(), |row| format!("row {}", row + 1));
    let cause = format!(
        "{this} expects {subject} to be {}, but after the same requests {other} expects {}",
        subject.fact, earlier.claim.fact
    );
    let remedy = "correct one of them, or send what makes the replies differ";
    report.warn(Rule::ContradictingTests, flow.at(later.node).keys(&subject.keys), cause, remedy);
}

impl Tree {
    fn after(&mut self, history: History, event: String) -> History {
        let next = self.histories.len() + 1;
        *self.histories.entry((history, event)).or_insert(next)
    }
}

/// One row's way through a test.
struct Walk<'w, 'a> {
    tree: &'w mut Tree,
    flow: &'w Flow<'a>,
    test: usize,
    row: Option<usize>,
    names: Names<'a>,
    /// The histories of a test that writes. A row that repeats one meets what the first left behind.
    visited: &'w mut Option<HashSet<History>>,
}

impl Walk<'_, '_> {
    fn steps(&mut self, steps: &[Id], history: History) -> History {
        steps.iter().fold(history, |history, &id| self.step(id, history))
    }

    fn step(&mut self, id: Id, before: History) -> History {
        let (flow, node) = (self.flow, &self.flow[id]);
        let mut history = self.tree.after(before, self.names.request_key(flow, id));
        let tolerated = |&judge: &Id| flow[judge].step.verdict != Some(Verdict::Fail);
        let judges: Vec<Id> = match node.branches.as_slice() {
            [] => vec![id],
            branches => branches.iter().copied().filter(tolerated).collect(),
        };
        // A poll or a listener picks the reply that it wants out of several.
        let gets_one_reply =
            node.step.eventually.is_none() && node.action.is_some_and(|action| !action.listens());
        if gets_one_reply && self.visited.as_mut().is_none_or(|seen| seen.insert(history)) {
            self.state(id, &judges, history);
        }
        let ways: Vec<Id> = judges.into_iter().filter(|&judge| !flow[judge].halts()).collect();
        let start = history;
        for &way in &ways {
            let step = flow[way].step;
            let mut within = start;
            if !gets_one_reply || ways.len() > 1 {
                let condition = self.names.spell(&(&step.expect, step.after));
                within = self.tree.after(start, condition + &self.names.request_key(flow, way));
            }
            for (name, source) in step.capture.iter() {
                self.names.set(name, format!("{within} {}", self.names.spell(source)));
            }
            let end = self.steps(&flow[way].then, within);
            history =
                if ways.len() > 1 { self.tree.after(history, format!("or {end}")) } else { end };
        }
        history
    }

    fn state(&mut self, step: Id, judges: &[Id], history: History) {
        let each = judges
            .iter()
            .map(|&judge| Claims::of(&self.flow[judge], &self.names).with_members(&self.names));
        let node = if let [only] = judges { *only } else { step };
        for (subject, claim) in each.reduce(Claims::either).unwrap_or_default().0 {
            let claims = self.tree.claims.entry((history, subject)).or_default();
            let is_new = claims.iter().take(MAX_COMPARISONS).all(|it| it.claim.fact != claim.fact);
            if is_new && !claim.fact.is_impossible() {
                claims.reserve_exact(usize::from(claims.is_empty()));
                claims.push(Stated { test: self.test, row: self.row, node, claim });
            }
        }
    }
}
