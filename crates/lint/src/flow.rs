//! A test as a graph of steps and branches. Every edge leads to a higher number, so one pass over
//! the nodes covers all paths, however many there are.

use std::ops::Index;

use insitu_model::{
    Rule, Test, Verdict,
    step::{Action, Expect, ReplyKind, Step, Tcp},
};

use crate::report::Location;

pub type Id = usize;

pub struct Flow<'a> {
    pub name: &'a str,
    pub test: &'a Test,
    pub nodes: Vec<Node<'a>>,
    /// The main part, then the parallel ones.
    pub parts: Vec<Part<'a>>,
}

pub struct Part<'a> {
    pub name: &'a str,
    pub steps: Vec<Id>,
    /// With `cleanup` and `residue`, which also run after a failure.
    pub finally: Vec<Id>,
}

/// A step, or a branch of one.
pub struct Node<'a> {
    pub step: &'a Step,
    /// Its own action, or for a branch the one whose reply it chooses by.
    pub action: Option<Action<'a>>,
    pub part: usize,
    pub in_finally: bool,
    pub parent: Option<Id>,
    pub branches: Vec<Id>,
    pub then: Vec<Id>,
    /// What comes after it and all that is within it. `None` at the part's end.
    follower: Option<Id>,
    key: &'static str,
    pub index: usize,
}

impl Part<'_> {
    pub fn first(&self) -> Option<Id> {
        self.steps.first().or(self.finally.first()).copied()
    }
}

impl Node<'_> {
    pub fn is_branch(&self) -> bool {
        self.key == "alt"
    }

    /// Whether it is a branch whose verdict ends the steps.
    pub fn halts(&self) -> bool {
        self.step.verdict > Some(Verdict::Pass)
    }

    /// Where a path goes on from a branch, or from a step without branches.
    pub fn next(&self) -> Option<Id> {
        self.then.first().copied().or(self.follower)
    }

    /// `None` stands for the part's end.
    pub fn successors(&self) -> impl Iterator<Item = Option<Id>> {
        let goes_on = self.branches.is_empty() && !self.halts();
        self.branches.iter().copied().map(Some).chain(goes_on.then(|| self.next()))
    }

    /// Whether its own action goes to a component.
    pub fn has_target(&self) -> bool {
        self.step.action().is_some_and(Action::has_target)
    }

    pub fn expects(&self) -> bool {
        self.step.expect.as_deref().is_some_and(|expect| *expect != Expect::default())
    }

    /// Whether the tester counts it as evidence for a pass.
    pub fn checks(&self) -> bool {
        let step = self.step;
        if !self.branches.is_empty() || step.verdict.is_some_and(|it| it != Verdict::Pass) {
            return false;
        }
        let is_evidence = match self.action {
            // It only connects.
            Some(Action::Tcp(Tcp { send: None, until: None, bytes: None, .. })) => {
                step.expect.is_none() && step.capture.is_empty() && !self.is_branch()
            }
            Some(action) => !matches!(action.reply(), ReplyKind::Nothing | ReplyKind::Body),
            None => false,
        };
        is_evidence || self.expects() || step.after.is_some() || step.latency.is_some()
    }

    /// Excludes clean-up steps that have no expectations.
    pub fn checks_on_purpose(&self) -> bool {
        self.checks() && (!self.in_finally || self.expects() || self.is_branch())
    }
}

impl<'a> Flow<'a> {
    pub fn new(name: &'a str, test: &'a Test) -> Self {
        let mut flow = Self { name, test, nodes: Vec::new(), parts: Vec::new() };
        for script in test.scripts() {
            let steps = flow.add("steps", script.steps, None);
            let [_, last @ ..] = script.sections();
            let finally: Vec<_> =
                last.into_iter().flat_map(|(key, steps)| flow.add(key, steps, None)).collect();
            flow.chain(&steps, finally.first().copied());
            flow.chain(&finally, None);
            flow.parts.push(Part { name: script.name, steps, finally });
        }
        flow
    }

    fn add(&mut self, key: &'static str, steps: &'a [Step], parent: Option<Id>) -> Vec<Id> {
        let outer = parent.map(|parent| &self[parent]);
        let in_finally = outer.map_or(key != "steps", |outer| outer.in_finally);
        let shared = outer.filter(|_| key == "alt").and_then(|outer| outer.action);
        let add = |(index, step): (usize, &'a Step)| {
            let id = self.nodes.len();
            self.nodes.push(Node {
                step,
                action: step.action().or(shared.filter(|_| step.after.is_none())),
                part: self.parts.len(),
                in_finally,
                parent,
                branches: Vec::new(),
                then: Vec::new(),
                follower: None,
                key,
                index,
            });
            self.nodes[id].branches = self.add("alt", &step.alt, Some(id));
            self.nodes[id].then = self.add("then", &step.then, Some(id));
            id
        };
        steps.iter().enumerate().map(add).collect()
    }

    fn chain(&mut self, steps: &[Id], last: Option<Id>) {
        for (index, &id) in steps.iter().enumerate() {
            let follower = steps.get(index + 1).copied().or(last);
            self.nodes[id].follower = follower;
            for branch in self[id].branches.clone() {
                self.nodes[branch].follower = follower;
                self.chain(&self[branch].then.clone(), follower);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id, &Node<'a>)> {
        self.nodes.iter().enumerate()
    }

    pub fn branches(&self, id: Id) -> impl Iterator<Item = (Id, &Node<'a>)> {
        self[id].branches.iter().map(|&branch| (branch, &self[branch]))
    }

    /// Carries a value along all paths: `step` gives what leaves a node, or `None` to end the path,
    /// and where paths meet the least value stays. Returns what gets to each part's end.
    pub fn carry<T: Copy + Ord>(
        &self,
        start: T,
        mut step: impl FnMut(Id, T) -> Option<T>,
    ) -> Vec<Option<T>> {
        let mut arriving = vec![None; self.nodes.len()];
        let mut ends = vec![None; self.parts.len()];
        for (part, end) in self.parts.iter().zip(&mut ends) {
            *part.first().map_or(end, |first| &mut arriving[first]) = Some(start);
        }
        for (id, node) in self.iter() {
            let Some(value) = arriving[id].and_then(|value| step(id, value)) else { continue };
            for next in node.successors() {
                let slot = next.map_or(&mut ends[node.part], |next| &mut arriving[next]);
                *slot = Some(slot.map_or(value, |other: T| other.min(value)));
            }
        }
        ends
    }

    /// The component that a node's action, or its step's, goes to.
    pub fn target(&self, id: Id) -> Option<&'a str> {
        let node = &self[id];
        let shares = node.is_branch() && node.step.action().is_none();
        self.test.target_of(node.parent.filter(|_| shares).map_or(node.step, |it| self[it].step))
    }

    pub fn silences(&self, rule: Rule) -> bool {
        self.test.silence.contains(&rule)
    }

    pub fn whole(&self) -> Location<'_> {
        Location { flow: self, path: vec!["tests".into(), self.name.into()] }
    }

    pub fn at_part(&self, part: usize) -> Location<'_> {
        let keys = ["parallel", self.parts[part].name];
        self.whole().keys(keys.into_iter().filter(|_| part > 0))
    }

    pub fn at(&self, id: Id) -> Location<'_> {
        let node = &self[id];
        let outer = node.parent.map_or_else(|| self.at_part(node.part), |parent| self.at(parent));
        outer.key(node.key).key(node.index)
    }
}

impl<'a> Index<Id> for Flow<'a> {
    type Output = Node<'a>;

    fn index(&self, id: Id) -> &Node<'a> {
        &self.nodes[id]
    }
}
