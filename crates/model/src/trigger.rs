//! Why a run started by itself, and who was told of its verdict.

use derive_more::Display;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Outcome, Run, RunId, System, Technique, TestResult, Verdict};

/// The triggers that were merged into one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Trigger {
    pub sources: Vec<Source>,
    /// Users, pipelines and nodes, as they named themselves.
    pub by: Vec<String>,
    pub changes: Vec<Change>,
    /// How many triggers there were.
    pub merged: usize,
    /// The number of the last of them.
    pub last: u64,
    pub notifications: Vec<Notification>,
    /// By component, the version that the run was for. Of merged triggers, the last one decides.
    pub versions: IndexMap<String, String>,
    /// The components whose canaries the run is about.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub canaries: Vec<String>,
    /// The components that stayed down past `ready_within`, each with what was seen.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub down: Vec<Change>,
}

impl Trigger {
    /// The run's outcome, given the one that its tests lead to.
    pub fn judge(&self, system: &System, run: &Run, outcome: Outcome) -> Outcome {
        if let Some(Change { name, what }) = self.down.first() {
            return Outcome::new(Verdict::Fail, format!("{name} is down: {what}"));
        }
        let is_missed = |name: &&String| !run.results().any(|test| reached(system, test, name));
        match self.canaries.iter().find(is_missed) {
            Some(name) if outcome.verdict == Verdict::Pass => Outcome::new(
                Verdict::Inconc,
                format!(
                    "no test sent a request to the canary of {name}, as callers reach the primary \
                     and a copy is not the canary; add a test that enters there, such as \
                     `{name}-answers: {{ covers: {name}, steps: {{ http: / }} }}`"
                ),
            ),
            _ => outcome,
        }
    }

    /// Why the run's verdict is not about these versions, if it is not.
    pub fn supersedes(&self, wanted: &IndexMap<String, String>) -> Option<String> {
        wanted.iter().find_map(|(name, wanted)| {
            let tested = self.versions.get(name).filter(|tested| *tested != wanted)?;
            Some(format!(
                "version {wanted} of {name} was not tested: a later trigger asked for {tested}"
            ))
        })
    }
}

/// Whether the test's traffic got to the address that `system` has for the component.
fn reached(system: &System, result: &TestResult, component: &String) -> bool {
    let test = system.test(&result.name);
    let enters = test.is_some_and(|it| it.entries().iter().any(|at| at.component == component));
    // A gate that did not prove to answer at this address may be the primary's.
    let was_seen = result.witnessed.contains(component) && !result.unproven.contains(component);
    result.isolation.get(component) != Some(&Technique::Duplicate)
        && (was_seen || enters && !result.silent.contains(component))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Source {
    Apply,
    Http,
    Flagger,
    Argo,
    Files,
    Version,
    Container,
    Kubernetes,
    Schedule,
    /// A watch saw a component stay down.
    Outage,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, Display)]
#[display("{name}: {what}")]
pub struct Change {
    /// A component, a test or the system.
    pub name: String,
    /// For people: `replaced: version 1 → 2`.
    pub what: String,
}

impl Change {
    pub fn new(name: impl Into<String>, what: impl Into<String>) -> Self {
        Self { name: name.into(), what: what.into() }
    }
}

/// A webhook or the `on_fail` command, with each attempt at it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Notification {
    /// `on_fail`, or a webhook's origin. It holds no secret.
    pub target: String,
    pub state: NotificationState,
    pub attempts: Vec<Attempt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NotificationState {
    Pending,
    Done,
    Failed,
    /// Its one entry under `attempts` says why.
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    /// Milliseconds since 1970.
    pub at: u64,
    /// For people: `503 Service Unavailable`.
    pub result: String,
}

/// One trigger, and what became of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TriggerRecord {
    pub id: u64,
    pub system: String,
    pub source: Source,
    pub by: Option<String>,
    /// Milliseconds since 1970.
    pub at: u64,
    pub changes: Vec<Change>,
    pub fate: Fate,
    /// The run that it was merged into.
    pub run: Option<RunId>,
    /// What it waits for, or why it led to no run.
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    Waiting,
    Merged,
    /// Nothing that a test could see differs from the last state that passed.
    NoDifference,
    /// It matched no component.
    Unmatched,
    /// No run could be made of it.
    Failed,
}
