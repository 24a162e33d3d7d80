//! A whole system: as a file defines it, and once it is known to be valid.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use derive_more::Deref;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{
    Checker, Component, CoverageGoal, KeepFree, Needs, OnFail, Period, Problem, ReviewPolicy, Test,
    Webhook,
    step::Short,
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
    pub nodes: IndexMap<String, NodeSettings>,
    /// Which nodes reach each other. Without it every node reaches every other.
    pub links: Option<Vec<NodeLink>>,
    pub components: IndexMap<String, Component>,
    pub tests: IndexMap<String, Arc<Test>>,
    /// How often the coordinator retests everything, changed or not.
    pub schedule: Option<Period>,
    /// Changes that are no further apart share one run. The default is 2s.
    pub merge_window: Option<Period>,
    /// How long a triggered run waits for what changed to be ready. The default is 60s.
    pub ready_within: Option<Period>,
    pub notify: Vec<Short<Webhook>>,
    pub on_fail: Option<OnFail>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodeSettings {
    /// What tests must leave to business: amounts, or percentages of the node's total.
    #[schemars(with = "Needs")]
    pub keep_free: KeepFree,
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
}

/// A definition that has passed validation: every name in it refers to something.
#[derive(Clone, Debug, PartialEq, Deref)]
pub struct System {
    #[deref]
    definition: Definition,
    built_in_tests: IndexMap<String, Arc<Test>>,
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
        let built_in_tests = validate::check(&definition, strictness)?;
        Ok(Self { definition, built_in_tests })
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
