//! A whole system: as a file defines it, and once it is known to be valid.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use derive_more::Deref;
use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{
    Checker, Component, CoverageGoal, KeepFree, Monitor, Needs, OnFail, Period, Problem,
    ReviewPolicy, Test, Webhook,
    step::{Short, attach_clients},
    validate::{self, Strictness},
};

/// The content of a system file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Definition {
    /// Keeps this system's history and marks apart from those of others.
    pub name: String,
    /// More files with nodes, links, components and tests.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub include: Vec<PathBuf>,
    /// Which plans of triggered runs wait for `insitu approve`.
    pub review: ReviewPolicy,
    #[serde(skip_serializing_if = "CoverageGoal::is_unset")]
    pub coverage: CoverageGoal,
    /// What places the tests on nodes. The default is `search`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub solver: Option<Solver>,
    pub nodes: IndexMap<String, NodeSettings>,
    /// Which nodes reach each other. Without it every node reaches every other.
    pub links: Option<Vec<NodeLink>>,
    pub components: IndexMap<String, Component>,
    pub tests: IndexMap<String, Arc<Test>>,
    /// Rules that business traffic must keep.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub monitors: IndexMap<String, Monitor>,
    /// How often the coordinator retests everything, changed or not.
    pub schedule: Option<Period>,
    /// Changes that are no further apart share one run. The default is 2s.
    pub merge_window: Option<Period>,
    /// How long a triggered run waits for what changed to be ready. The default is 60s.
    pub ready_within: Option<Period>,
    pub notify: Vec<Short<Webhook>>,
    pub on_fail: Option<OnFail>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Solver {
    /// insitu's own, for any size. The same input always gives the same plan.
    Search,
    /// The 0/1 model through good_lp, for up to a second a wave. For small systems.
    Milp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodeSettings {
    /// What tests must leave to business: amounts, or percentages of the node's total.
    #[schemars(with = "Needs")]
    pub keep_free: KeepFree,
    /// For how long it must be lost, or below `keep_free`, before `notify` is told. The default is 1m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alert_after: Option<Period>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Link")]
pub struct NodeLink {
    pub between: [String; 2],
    #[serde(default = "one")]
    pub length: u32,
}

fn one() -> u32 {
    1
}

impl Definition {
    /// Makes the folders that relative paths resolve against absolute.
    pub fn anchor_at(&mut self, folder: &Path) {
        let anchor = |own: &mut PathBuf| *own = folder.join(&*own).components().collect();
        self.components.values_mut().for_each(|component| anchor(&mut component.folder));
        self.on_fail.iter_mut().for_each(|on_fail| anchor(&mut on_fail.folder));
        self.tests.values_mut().for_each(|test| anchor(&mut Arc::make_mut(test).folder));
    }

    /// Adds the content of an included file. The loader follows that file's own `include`.
    pub fn merge(&mut self, included: Self) -> Result<(), Problem> {
        // No `..` here, so that a new key does not compile until it is merged.
        let Self {
            name,
            include: _,
            review,
            coverage,
            solver,
            nodes,
            links,
            components,
            tests,
            monitors,
            schedule,
            merge_window,
            ready_within,
            notify,
            on_fail,
        } = included;
        if !name.is_empty() && name != self.name {
            let cause = "an included file names another system";
            return Err(Problem::new(&["name"], cause, "keep `name` in the main file only"));
        }
        if ![self.review, Default::default()].contains(&review) {
            let cause = "an included file sets `review`";
            return Err(Problem::new(&["review"], cause, "keep `review` in the main file only"));
        }
        if let Some(links) = links {
            self.links.get_or_insert_default().extend(links);
        }
        self.notify.extend(notify);
        if !self.coverage.is_unset() && !coverage.is_unset() {
            return Err(set_twice("coverage"));
        }
        self.coverage = self.coverage.or(coverage);
        set_once("solver", &mut self.solver, solver)?;
        set_once("schedule", &mut self.schedule, schedule)?;
        set_once("merge_window", &mut self.merge_window, merge_window)?;
        set_once("ready_within", &mut self.ready_within, ready_within)?;
        set_once("on_fail", &mut self.on_fail, on_fail)?;
        add_new("nodes", &mut self.nodes, nodes)?;
        add_new("components", &mut self.components, components)?;
        add_new("monitors", &mut self.monitors, monitors)?;
        add_new("tests", &mut self.tests, tests)
    }
}

fn add_new<T>(
    section: &str,
    into: &mut IndexMap<String, T>,
    from: IndexMap<String, T>,
) -> Result<(), Problem> {
    from.into_iter().try_for_each(|(name, value)| match into.insert(name.clone(), value) {
        None => Ok(()),
        Some(_) => Err(Problem::new(
            &[section, &name],
            format!("`{name}` is already among the {section} of another file"),
            "remove or rename one of them",
        )),
    })
}

fn set_once<T>(key: &str, into: &mut Option<T>, from: Option<T>) -> Result<(), Problem> {
    from.and_then(|value| into.replace(value)).map_or(Ok(()), |_| Err(set_twice(key)))
}

fn set_twice(key: &str) -> Problem {
    Problem::new(&[key], format!("`{key}` is already set in another file"), "keep one of them")
}

/// A definition that has passed validation: every name in it refers to something.
#[derive(Clone, Debug, PartialEq, Deref)]
pub struct System {
    #[deref]
    definition: Definition,
    built_in_tests: IndexMap<String, Arc<Test>>,
    /// Of the components, in their order.
    pub(crate) names: Arc<IndexSet<String>>,
    /// By component, the positions of those that it calls.
    pub calls: Vec<Vec<usize>>,
}

fn first_few(mut problems: Vec<Problem>) -> Vec<Problem> {
    problems.truncate(Checker::MAX_SHOWN);
    problems
}

impl System {
    pub fn new(definition: Definition) -> Result<Self, Vec<Problem>> {
        Self::checked(definition, Strictness::Stored).map_err(first_few)
    }

    /// As [`System::new`], with the rules that a system stored by an earlier version may break.
    pub fn from_file(definition: Definition) -> Result<Self, Vec<Problem>> {
        Self::checked(definition, Strictness::File).map_err(first_few)
    }

    /// As [`System::new`], but gives all the problems that a [`Checker`] collects, including those
    /// that only keep a component from being blocked.
    pub fn with_all_problems(definition: Definition) -> Result<Self, Vec<Problem>> {
        Self::checked(definition, Strictness::Review)
    }

    fn checked(mut definition: Definition, strictness: Strictness) -> Result<Self, Vec<Problem>> {
        if definition.name.is_empty() {
            definition.name = "default".into();
        }
        let mut built_in_tests = validate::check(&definition, strictness)?;
        for test in definition.tests.values_mut().chain(built_in_tests.values_mut()) {
            attach_clients(test, &definition.components);
        }
        Ok(Self::numbered(definition, built_in_tests))
    }

    fn numbered(definition: Definition, built_in_tests: IndexMap<String, Arc<Test>>) -> Self {
        let names: IndexSet<_> = definition.components.keys().cloned().collect();
        let calls =
            |it: &Component| it.calls.iter().filter_map(|to| names.get_index_of(to)).collect();
        let calls = definition.components.values().map(calls).collect();
        Self { definition, built_in_tests, names: names.into(), calls }
    }

    /// The system in which this test is rehearsed: all that has state is a copy there.
    pub fn for_rehearsal(&self, test: &str) -> Self {
        Self::numbered(self.definition.for_rehearsal(test), IndexMap::new())
    }

    /// The file's tests, then one for each `built_in_test`.
    pub fn all_tests(&self) -> impl Iterator<Item = (&String, &Arc<Test>)> {
        self.tests.iter().chain(&self.built_in_tests)
    }

    pub fn test(&self, name: &str) -> Option<&Arc<Test>> {
        self.tests.get(name).or_else(|| self.built_in_tests.get(name))
    }

    /// The declared versions that a `watch.version` can confirm, by component.
    pub fn watched_versions(&self) -> IndexMap<String, String> {
        let watched =
            self.components.iter().filter(|(_, component)| component.watch.version.is_some());
        watched
            .filter_map(|(name, component)| Some((name.clone(), component.version.clone()?)))
            .collect()
    }

    /// Whether the test has programs that run in a seal. Those of `cleanup` and `residue` must get
    /// to the live system, and a built-in test is the component's own.
    pub fn seals_programs_of(&self, name: &str) -> bool {
        let mut has_program = false;
        if let Some(test) = self.test(name).filter(|test| test.writes() && !self.is_built_in(name))
        {
            test.walk_tested(|step| has_program |= step.runs_program());
        }
        has_program
    }

    /// Whether any of its tests could need a seal.
    pub fn may_need_a_seal(&self) -> bool {
        let mut copies = self.components.values().filter_map(|it| it.duplicate.as_ref());
        copies.any(crate::Duplicate::is_sealed)
            || self.tests.keys().any(|name| self.seals_programs_of(name))
    }

    pub fn is_built_in(&self, test: &str) -> bool {
        self.built_in_tests.contains_key(test)
    }
}

impl Serialize for System {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.definition.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for System {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::new(Definition::deserialize(from)?).map_err(|problems| {
            D::Error::custom(problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))
        })
    }
}
