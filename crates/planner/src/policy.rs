//! Which isolation technique applies at one component, and what to change when none does.

use std::cell::OnceCell;

use insitu_model::{Component, Mark, MarkKind, StoreKind, Technique};

use crate::{
    fleet::Fleet,
    gates::{self, Gates},
    graph::Graph,
};

/// Why each technique does not hold at one component.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct Obstacles(pub Vec<String>);

pub(crate) struct Policy<'g, 'a> {
    graph: &'g Graph<'a>,
    pub gates: Vec<Gates<'a>>,
    dirty: Vec<Option<Mark>>,
    /// By component: a call that its writes could take, and that no plan can isolate.
    undeclared: Vec<Option<&'g Mark>>,
    /// By component: the ends of the hops on which it lost the tag.
    pub lost_tags: Vec<Vec<(usize, &'g Mark)>>,
    live: Vec<OnceCell<Result<Technique, Obstacles>>>,
}

impl<'g, 'a> Policy<'g, 'a> {
    pub fn new(graph: &'g Graph<'a>, fleet: &Fleet<'a>, marks: &'g [Mark]) -> Self {
        let gates = gates::find(graph, fleet);
        let mut dirty: Vec<_> = (gates.iter().zip(&graph.names))
            .map(|(gates, &name)| {
                Some(Mark {
                    component: name.into(),
                    kind: MarkKind::Dirty { reason: gates.dirty?.into() },
                })
            })
            .collect();
        let mut lost_tags = vec![Vec::new(); graph.len()];
        let mut undeclared = vec![None; graph.len()];
        for mark in marks.iter().filter(|mark| mark.stands_in(graph.system)) {
            let Some(index) = graph.index(&mark.component) else { continue };
            match &mark.kind {
                MarkKind::LostTag { to, .. } => {
                    lost_tags[index].extend(graph.index(to).map(|to| (to, mark)));
                }
                MarkKind::Dirty { .. } => dirty[index] = Some(mark.clone()),
                MarkKind::UndeclaredCall { .. } => undeclared[index] = Some(mark),
                MarkKind::LateTag { .. } => {}
            }
        }
        Self {
            graph,
            gates,
            dirty,
            undeclared,
            lost_tags,
            live: vec![OnceCell::new(); graph.len()],
        }
    }

    /// The technique that lets a test write to the live component, or why there is none.
    fn live_technique(&self, index: usize) -> &Result<Technique, Obstacles> {
        self.live[index].get_or_init(|| {
            let component = self.graph.components[index];
            let allows = |technique| component.isolation.is_none_or(|chosen| chosen == technique);
            let mut obstacles = Vec::new();
            let mut state = std::iter::once(&index).chain(&self.graph.stores[index]);
            let dirty = state.find_map(|&holder| self.dirty[holder].as_ref());
            if let Some(mark) = dirty.or(self.undeclared[index]) {
                return Err(Obstacles(vec![mark.to_string()]));
            }
            if let Some(chosen) = component.isolation {
                obstacles.push(format!("it says `isolation: {chosen}`"));
            }
            for technique in [Technique::Tag, Technique::Block].into_iter().filter(|&t| allows(t)) {
                match self.obstacle(index, technique) {
                    None => return Ok(technique),
                    Some(obstacle) => obstacles.push(obstacle),
                }
            }
            // One that declares a copy or a restore has state, unless it says otherwise.
            let seems_stateless = component.forwards_tag
                && component.block.is_none()
                && component.duplicate.is_none();
            if component.isolation.map_or(seems_stateless, |chosen| chosen == Technique::Forward) {
                match self.obstacle(index, Technique::Forward) {
                    None => return Ok(Technique::Forward),
                    Some(obstacle) => obstacles.push(obstacle),
                }
            }
            Err(Obstacles(obstacles))
        })
    }

    /// The technique that a tagged write gets here: a live one if any holds, or else a copy.
    pub fn technique(&self, index: usize) -> Result<Technique, Obstacles> {
        self.live_technique(index).as_ref().copied().or_else(|live| {
            let Some(copy) = self.duplicate_obstacle(index, false) else {
                return Ok(Technique::Duplicate);
            };
            Err(Obstacles([&live.0[..], &[copy.into()]].concat()))
        })
    }

    /// Why one technique does not hold, leaving aside marks and the component's own choice.
    pub fn obstacle(&self, index: usize, technique: Technique) -> Option<String> {
        match technique {
            Technique::Tag => (!self.graph.components[index].test_aware)
                .then(|| "tag needs `test_aware: true`, if it keeps tagged data apart".into()),
            Technique::Block => self.block_obstacle(index).map(|why| format!("block {why}")),
            Technique::Duplicate => self.duplicate_obstacle(index, true).map(String::from),
            Technique::Forward => {
                let Component { forwards_tag, stores, calls, .. } = self.graph.components[index];
                (!forwards_tag || !stores.is_empty() || calls.is_empty()).then(|| {
                    "forward is for a stateless proxy, with `forwards_tag: true`, `calls` and no `stores`".into()
                })
            }
            Technique::ReadOnly | Technique::BuiltIn => None,
        }
    }

    fn block_obstacle(&self, index: usize) -> Option<String> {
        let graph = self.graph;
        let (component, name) = (graph.components[index], graph.names[index]);
        let Some(block) = &component.block else {
            return Some(
                "needs `block: { sole_writer: true, snapshot: [...], restore: [...], state: { files: [...] } }` and a gate"
                    .into(),
            );
        };
        let dependents = graph.dependents_of(&[index]);
        let mut waiting =
            [index].into_iter().chain(dependents.iter().map(|&(dependent, _)| dependent));
        let shared_store = graph.stores[index].iter().find_map(|&store| {
            graph.dependents[store].iter().find(|&&user| user != index).map(|&user| (store, user))
        });
        Some(
            if let Some(critical) = waiting.find(|&waiter| graph.components[waiter].time_critical) {
                format!("would make {} wait, which is `time_critical`", graph.names[critical])
            } else if !block.sole_writer {
                "needs `sole_writer: true`, if only requests through the gate change its state"
                    .into()
            } else if block.state.is_none() {
                "needs `state: { files: [PATH] }` or `state: { command: [PROGRAM] }` under `block`, by which the gate checks the restore".into()
            } else if block.holds_too_long() {
                "needs a `max_hold` of 10m or less".into()
            } else if let Some((store, alias)) = graph.system.store_alias(name) {
                format!("would restore {store}, which others use too as {alias}")
            } else if let Some((store, user)) = shared_store {
                format!(
                    "would restore {}, which {} uses too",
                    graph.names[store], graph.names[user]
                )
            } else if dependents.iter().any(|&(dependent, _)| dependent == index) {
                "cannot drain it, because it is on a call cycle".into()
            } else if !component.calls.is_empty()
                && !component.forwards_tag
                && !component.test_aware
            {
                "needs `forwards_tag: true`, if it passes the tag on to what it calls".into()
            } else if !self.gates[index].at_every_instance {
                format!("needs a gate at every instance: {}", start_a_gate(name))
            } else if self.gates[index].has_unlisted {
                "finds more gates than instances, and a restore would undo the writes of those that it did not hold: list each under `instances`".into()
            } else {
                return None;
            },
        )
    }

    /// Why a copy cannot stand in for this component, leaving aside how traffic would get to it.
    /// With `must_be_copy`, nothing but a copy will do, so the component's own choice is no obstacle.
    pub fn duplicate_obstacle(&self, index: usize, must_be_copy: bool) -> Option<&'static str> {
        let component = self.graph.components[index];
        if !must_be_copy && component.isolation.is_some_and(|chosen| chosen != Technique::Duplicate)
        {
            Some("duplicate needs `isolation` removed")
        } else if component.duplicate.is_none()
            && component.first_address().and_then(StoreKind::at).is_some()
        {
            Some("duplicate needs `duplicate: branch`")
        } else if component.duplicate.is_none() && component.first_address().is_none() {
            Some(
                "duplicate needs `duplicate: { twin: { pid_file: PATH } }`, or its `container` or `unit` there",
            )
        } else if component.duplicate.is_none() {
            Some(
                "duplicate needs `duplicate: twin`, or `duplicate: { stub: [...] }` for a third party",
            )
        } else {
            None
        }
    }
}

pub(crate) fn start_a_gate(component: &str) -> String {
    format!(
        "run `insitu gate {component} --listen ADDRESS --upstream URL` beside an agent, or start the agent beside its gate"
    )
}
