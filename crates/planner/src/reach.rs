//! Isolates everything that a test's traffic can reach.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
    sync::Arc,
};

use fixedbitset::FixedBitSet;
use indexmap::IndexSet;
use insitu_model::{ByComponent, Duplicate, GateUse, LockMode, Locks, Mark, Route, Technique};

use crate::{IsolationError, fleet::Fleet, graph::Graph, policy::Policy, select::Choice};

/// Shared between tests that enter the system in the same way.
#[derive(Clone)]
pub(crate) struct Isolation {
    pub techniques: Arc<ByComponent<Technique>>,
    pub gates: Arc<Vec<GateUse>>,
    pub locks: Arc<Locks>,
    pub copies: Rc<[usize]>,
    touched: Rc<FixedBitSet>,
}

/// All about a test that its isolation depends on.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct EntryPoints {
    writes_at: Vec<usize>,
    reads_at: Vec<usize>,
    /// Entered by writes that cannot carry the tag.
    untagged_at: Vec<usize>,
    /// Must be a copy, whatever the steps do there.
    fresh_at: Option<usize>,
    built_in_of: Option<usize>,
    never_reaches: Vec<usize>,
}

pub(crate) struct IsolationPlanner<'g, 'a> {
    graph: &'g Graph<'a>,
    pub policy: Policy<'g, 'a>,
    /// The marks that bar one test each.
    suspicions: Vec<&'g Mark>,
    known: HashMap<EntryPoints, Result<Isolation, IsolationError>>,
}

/// Components in the order that writes get to them, each with its technique.
type Written = Vec<(usize, Technique)>;

impl<'g, 'a> IsolationPlanner<'g, 'a> {
    pub fn new(graph: &'g Graph<'a>, fleet: &Fleet<'a>, marks: &'g [Mark]) -> Self {
        let standing = marks.iter().filter(|mark| mark.stands_in(graph.system));
        let suspicions = standing.filter(|mark| mark.suspected_test().is_some()).collect();
        Self { graph, policy: Policy::new(graph, fleet, marks), suspicions, known: HashMap::new() }
    }

    pub fn isolate(&mut self, choice: &Choice<'a>) -> Result<Isolation, IsolationError> {
        let entry_points = self.entry_points(choice);
        let mut isolation = match self.known.get(&entry_points) {
            Some(known) => known.clone(),
            None => {
                let found = self.compute(&entry_points);
                self.known.entry(entry_points).or_insert(found).clone()
            }
        }?;
        let mut suspicions = self.suspicions.iter();
        if let Some(mark) = suspicions.find(|mark| mark.suspected_test() == Some(choice.name)) {
            return Err(IsolationError::LostTag(Mark::clone(mark)));
        }
        if !choice.test.cleanup.is_empty() {
            self.check_cleanup(choice, &isolation)?;
        }
        let mut only_read = IndexSet::new();
        for index in self.graph.indices(&choice.test.covers) {
            let name = self.graph.names[index];
            if !isolation.touched.contains(index) {
                return Err(IsolationError::CoversUnreached(name.into()));
            }
            if !isolation.techniques.contains_key(name) {
                only_read.insert((index, Technique::ReadOnly));
            }
        }
        if !only_read.is_empty() {
            let (system, written) = (self.graph.system, isolation.techniques);
            isolation.techniques =
                ByComponent::numbered(system, written.numbers(system).chain(only_read)).into();
        }
        Ok(isolation)
    }

    /// `cleanup` is not isolated, so it may only go where the test's data can be.
    fn check_cleanup(
        &self,
        choice: &Choice<'a>,
        isolation: &Isolation,
    ) -> Result<(), IsolationError> {
        let components = &self.graph.system.components;
        let may_hold_data = |name: &str| {
            let mut written = isolation.techniques.iter().filter(|(_, it)| it.writes());
            written.any(|(written, _)| {
                written == name
                    || components
                        .get(written)
                        .is_some_and(|it| it.stores.iter().any(|it| it == name))
            })
        };
        match choice.test.entries().iter().find(|it| it.is_cleaned && !may_hold_data(it.component))
        {
            Some(entry) => Err(IsolationError::CleansElsewhere(entry.component.into())),
            None => Ok(()),
        }
    }

    /// What would isolate a test that writes at this component, or why such a test may not run.
    pub fn try_writing_at(&self, index: usize, tagged: bool) -> Result<Written, IsolationError> {
        let untagged_at = Vec::from_iter((!tagged).then_some(index));
        let entry_points =
            EntryPoints { writes_at: vec![index], untagged_at, ..EntryPoints::default() };
        let written = self.follow_writes(&entry_points, &self.graph.empty_set())?;
        let mut technique = vec![None; self.graph.len()];
        written.iter().for_each(|&(index, chosen)| technique[index] = Some(chosen));
        self.check_hops(&written, &technique).map(|()| written)
    }

    /// Each (caller, called) at which a test that was isolated here has its traffic go to a copy.
    pub fn calls_into_copies(&self) -> HashSet<(usize, usize)> {
        let (graph, mut calls) = (self.graph, HashSet::new());
        for isolation in self.known.values().flatten().filter(|known| !known.copies.is_empty()) {
            let mut copies = graph.empty_set();
            copies.extend(isolation.copies.iter().copied());
            for (caller, _) in isolation.techniques.numbers(graph.system) {
                let called = match copies.contains(caller) {
                    true if graph.is_stub(caller) => continue,
                    true => &graph.dependencies[caller],
                    false => &graph.calls[caller],
                };
                calls.extend(
                    called.iter().filter(|&&to| copies.contains(to)).map(|&to| (caller, to)),
                );
            }
        }
        calls
    }

    fn entry_points(&self, choice: &Choice<'a>) -> EntryPoints {
        let never_reaches = self.graph.indices(&choice.test.never_reaches).collect();
        let mut entry_points = EntryPoints { never_reaches, ..EntryPoints::default() };
        entry_points.fresh_at =
            self.graph.indices(&choice.test.covers).next().filter(|_| choice.test.fresh);
        entry_points.writes_at.extend(entry_points.fresh_at);
        for entry in choice.test.entries() {
            let Some(index) = self.graph.index(entry.component) else { continue };
            if self.graph.system.is_built_in(choice.name) {
                entry_points.built_in_of = Some(index);
                entry_points.reads_at.push(index);
            } else if entry.writes {
                entry_points.writes_at.push(index);
                let mut instances = self.graph.components[index].instances();
                let has_no_tagging_proxy = instances.any(|(_, address)| !address.is_http());
                let untagged = !entry.tagged || (entry.by_program && has_no_tagging_proxy);
                entry_points.untagged_at.extend(untagged.then_some(index));
            } else {
                entry_points.reads_at.push(index);
            }
        }
        entry_points
    }

    fn compute(&self, entry_points: &EntryPoints) -> Result<Isolation, IsolationError> {
        let graph = self.graph;
        let mut barred = graph.empty_set();
        barred.extend(entry_points.never_reaches.iter().copied());
        let written = self.follow_writes(entry_points, &barred)?;
        let mut written =
            self.with_twins_to_read(entry_points, &barred, &written).unwrap_or(written);
        let mut technique = vec![None; graph.len()];
        written.iter().for_each(|&(index, chosen)| technique[index] = Some(chosen));
        self.check_hops(&written, &technique)?;
        if let Some(index) = entry_points.built_in_of {
            written.push((index, Technique::BuiltIn));
            technique[index] = Some(Technique::BuiltIn);
        }

        let (touched, called_by_live) = self.follow_all(entry_points, &barred, &technique);
        let mut gate_roles = Vec::new();
        let mut modes = Vec::new();
        for index in touched.ones().chain(barred.ones()) {
            let may_be_held = || graph.components[index].block.is_some();
            let (role, mode) = match technique[index] {
                _ if barred.contains(index) => (Some(Route::Refuse), None),
                Some(Technique::Duplicate) => {
                    (called_by_live.contains(index).then_some(Route::Divert), None)
                }
                Some(Technique::Block) => (Some(Route::Admit), Some(LockMode::Hold)),
                Some(Technique::Forward) => (Some(Route::Pass), None),
                Some(_) => (Some(Route::Pass), Some(LockMode::Write)),
                None => (Some(Route::Pass), may_be_held().then_some(LockMode::Read)),
            };
            modes.extend(mode.map(|mode| (index, mode)));
            if mode == Some(LockMode::Hold) {
                // A restore rewrites the stores, under any test that enters there.
                modes.extend(graph.stores[index].iter().map(|&store| (store, LockMode::Hold)));
            }
            if !self.policy.gates[index].drivers.is_empty() {
                gate_roles.extend(role.map(|role| (index, role)));
            }
        }
        // A blocked component is on no cycle, so each of its callers has fewer dependents than it has.
        gate_roles.sort_by_cached_key(|&(index, role)| {
            (role == Route::Admit).then(|| graph.dependents_of(&[index]).len())
        });

        let name = |index: usize| graph.names[index].to_owned();
        let gate_uses = gate_roles.iter().flat_map(|&(index, role)| {
            self.policy.gates[index].drivers.iter().map(move |&(address, node)| GateUse {
                component: name(index),
                address: address.clone(),
                node: node.into(),
                role,
            })
        });
        Ok(Isolation {
            techniques: ByComponent::numbered(graph.system, written.iter().copied()).into(),
            gates: Arc::new(gate_uses.collect()),
            locks: Locks(ByComponent::numbered(graph.system, modes)).into(),
            copies: written
                .iter()
                .filter(|(_, chosen)| *chosen == Technique::Duplicate)
                .map(|&(index, _)| index)
                .collect(),
            touched: Rc::new(touched),
        })
    }

    /// What a test writes to a copy may show in another component, through a common store or folder,
    /// but never in a live one. So it reads from twins, if that takes nothing but further copies.
    fn with_twins_to_read(
        &self,
        entry_points: &EntryPoints,
        barred: &FixedBitSet,
        written: &Written,
    ) -> Option<Written> {
        let graph = self.graph;
        let has_twin = |index: &usize| {
            graph.components[*index].duplicate.as_ref().is_some_and(Duplicate::is_twin)
                && written.iter().all(|(other, _)| other != index)
        };
        let readers: Vec<_> = entry_points.reads_at.iter().copied().filter(has_twin).collect();
        let live = |all: &Written| all.iter().filter(|it| it.1 != Technique::Duplicate).count();
        let keeps_data = |&(index, how): &_| how == Technique::Duplicate && !graph.is_stub(index);
        if readers.is_empty() || !written.iter().any(keeps_data) {
            return None;
        }
        let mut widened = entry_points.clone();
        widened.writes_at.extend(&readers);
        widened.untagged_at.extend(&readers);
        let all = self.follow_writes(&widened, barred).ok()?;
        (live(&all) == live(written)).then_some(all)
    }

    fn follow_writes(
        &self,
        entry_points: &EntryPoints,
        barred: &FixedBitSet,
    ) -> Result<Written, IsolationError> {
        let graph = self.graph;
        let mut must_be_copy: HashMap<usize, String> = entry_points
            .untagged_at
            .iter()
            .map(|&index| (index, "a step's writes cannot carry the tag".into()))
            .chain(entry_points.fresh_at.map(|index| (index, "the test is `fresh`".into())))
            .collect();
        // A copy forces others to be copies, even some already treated as live, so this repeats.
        loop {
            let compelled_before = must_be_copy.len();
            let mut seen = barred.clone();
            let mut reached: Vec<usize> =
                entry_points.writes_at.iter().copied().filter(|&index| !seen.put(index)).collect();
            let mut written = Vec::new();
            while let Some(&index) = reached.get(written.len()) {
                let technique = self.choose(index, must_be_copy.get(&index))?;
                written.push((index, technique));
                // No probe can show that a message keeps its tag, so a worker is always a copy.
                for &worker in graph.consumers[index].iter().filter(|&&it| !barred.contains(it)) {
                    let why = || format!("it takes what the test puts into {}", graph.names[index]);
                    must_be_copy.entry(worker).or_insert_with(why);
                    reached.extend((!seen.put(worker)).then_some(worker));
                }
                if technique == Technique::Duplicate {
                    if self.graph.is_stub(index) {
                        continue;
                    }
                    let name = graph.names[index];
                    for &store in &graph.stores[index] {
                        must_be_copy
                            .entry(store)
                            .or_insert_with(|| format!("it holds the state of the copy of {name}"));
                        reached.extend((!seen.put(store)).then_some(store));
                    }
                    for &queue in &graph.consumes[index] {
                        must_be_copy.entry(queue).or_insert_with(|| {
                            format!("the copy of {name} would take its live messages")
                        });
                        reached.extend((!seen.put(queue)).then_some(queue));
                    }
                    let takes_no_tag = |callee: &&usize| {
                        !graph.components[**callee].first_address().is_some_and(|at| at.is_http())
                    };
                    for &callee in graph.calls[index].iter().filter(takes_no_tag) {
                        must_be_copy.entry(callee).or_insert_with(|| {
                            format!("the copy of {name} cannot tag what is not HTTP")
                        });
                    }
                }
                reached.extend(graph.calls[index].iter().filter(|&&callee| !seen.put(callee)));
            }
            if must_be_copy.len() == compelled_before {
                return Ok(written);
            }
        }
    }

    fn choose(
        &self,
        index: usize,
        must_be_copy: Option<&String>,
    ) -> Result<Technique, IsolationError> {
        let name = self.graph.names[index];
        let Some(why) = must_be_copy else {
            return self
                .policy
                .technique(index)
                .map_err(|why| IsolationError::NoTechnique(name.into(), why));
        };
        self.policy.duplicate_obstacle(index, true).map_or(Ok(Technique::Duplicate), |obstacle| {
            Err(IsolationError::NeedsCopy { component: name.into(), why: why.clone(), obstacle })
        })
    }

    /// A live component calls live addresses: it must pass the tag on, and a copy behind it needs a gate.
    fn check_hops(
        &self,
        written: &Written,
        technique: &[Option<Technique>],
    ) -> Result<(), IsolationError> {
        let graph = self.graph;
        for &(caller, _) in written.iter().filter(|(_, chosen)| *chosen != Technique::Duplicate) {
            let mut marks = self.policy.lost_tags[caller].iter();
            if let Some((_, mark)) =
                marks.find(|(to, mark)| technique[*to].is_some() && mark.suspected_test().is_none())
            {
                return Err(IsolationError::LostTag(Mark::clone(mark)));
            }
            let is_ungated_copy = |callee: &&usize| {
                technique[**callee] == Some(Technique::Duplicate)
                    && !self.policy.gates[**callee].at_every_instance
            };
            if let Some(&callee) = graph.calls[caller].iter().find(is_ungated_copy) {
                let [caller, callee] = [caller, callee].map(|index| graph.names[index].into());
                return Err(IsolationError::UngatedCopy { caller, callee });
            }
        }
        Ok(())
    }

    /// All that the tag can get to, reads included, and those of them that a live component addresses.
    fn follow_all(
        &self,
        entry_points: &EntryPoints,
        barred: &FixedBitSet,
        technique: &[Option<Technique>],
    ) -> (FixedBitSet, FixedBitSet) {
        let (mut seen, mut called_by_live) = (barred.clone(), self.graph.empty_set());
        let mut waiting: Vec<usize> =
            [&entry_points.writes_at[..], &entry_points.reads_at].concat();
        seen.extend(waiting.iter().copied());
        while let Some(index) = waiting.pop() {
            let is_copy = technique[index] == Some(Technique::Duplicate);
            if is_copy && self.graph.is_stub(index) {
                continue;
            }
            for &dependency in &self.graph.dependencies[index] {
                if !is_copy {
                    called_by_live.insert(dependency);
                }
                if !seen.put(dependency) {
                    waiting.push(dependency);
                }
            }
        }
        seen.difference_with(barred);
        (seen, called_by_live)
    }
}
