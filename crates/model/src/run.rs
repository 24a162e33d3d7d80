//! A run, and the one stream of events from which every view of it is built.

use std::{collections::HashSet, sync::Arc};

use derive_more::Display;
use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Address, ByComponent, Coverage, Decision, Outcome, Review, RunId, Technique, Trigger, Verdict,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    pub id: RunId,
    pub system: String,
    /// A digest of the system file that it ran.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub definition: String,
    /// Absent while the run goes on.
    pub verdict: Option<Verdict>,
    /// Why the run did not pass, where no single test says so.
    pub reason: Option<String>,
    /// Milliseconds since 1970.
    pub started_at: u64,
    pub duration_ms: f64,
    /// Absent for a run that somebody started by hand.
    #[serde(default)]
    pub trigger: Option<Trigger>,
    pub changed: Vec<String>,
    pub affected: Vec<String>,
    pub untested: Vec<String>,
    /// The untested components that have a test, which was left out or not among those named.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub untested_by_choice: Vec<String>,
    /// The untested components that a test covers without evidence, each with what is missing.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub unconfirmed: IndexMap<String, String>,
    /// Absent if no call path starts in the affected part.
    #[serde(default)]
    pub coverage: Option<Arc<Coverage>>,
    /// Tests that a reviewer left out of the plan.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// Present if the plan was held for review.
    pub review: Option<Review>,
    /// The components, and compositions as `a → b`, that the failures point to.
    pub suspects: Vec<String>,
    /// The plan's tests, then those that it skipped.
    pub tests: Vec<TestResult>,
    /// Of `observe` and of monitors. One that ends with `none` neither covers nor fails anything.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub observations: Vec<TestResult>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TestResult {
    pub name: String,
    pub instance: Option<Address>,
    pub covers: Vec<String>,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Absent for a test that was skipped.
    pub node: Option<String>,
    pub isolation: Arc<ByComponent<Technique>>,
    /// For each component in `covers`, whether the test ran on it or on a copy. Empty if it never started.
    #[serde(default)]
    pub evidence: IndexMap<String, Subject>,
    /// From the start of the run. Absent until the test starts.
    pub started_ms: Option<f64>,
    pub duration_ms: f64,
    /// The gates and copies that saw the test's traffic.
    pub witnessed: Vec<String>,
    /// The gates, copies and tagging proxies that watched for it, and saw none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub silent: Vec<String>,
    /// The components whose gates did not prove to answer at every address, and so may have missed it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unproven: Vec<String>,
    /// The covered components that the test does not enter, and that no gate or copy watched. Only
    /// the file says that it gets there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub assumed: Vec<String>,
    /// For how long each blocked component's business traffic was held.
    pub held_ms: IndexMap<String, f64>,
}

/// What a result is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Subject {
    Live,
    Copy,
}

impl TestResult {
    /// A test that ends with the verdict `none` has a reason.
    pub fn has_ended(&self) -> bool {
        self.outcome.verdict != Verdict::None || self.outcome.reason.is_some()
    }

    /// What `evidence` holds. Results that were stored without it have it too.
    pub fn subjects(&self) -> impl Iterator<Item = (&String, Subject)> {
        let is_unrun = self.has_ended() && self.started_ms.is_none();
        self.covers.iter().filter(move |_| !is_unrun).filter_map(|name| {
            let is_copy = *self.isolation.get(name)? == Technique::Duplicate;
            Some((name, if is_copy { Subject::Copy } else { Subject::Live }))
        })
    }

    /// Whether it covers the component without having been seen there.
    pub fn is_unseen_at(&self, component: &String) -> bool {
        self.silent.contains(component) || self.assumed.contains(component)
    }

    pub fn label(&self) -> String {
        label(&self.name, self.instance.as_ref())
    }
}

/// A test's name, with the instance where that is needed to tell its runs apart.
pub fn label(name: &str, instance: Option<&Address>) -> String {
    instance.map_or_else(|| name.into(), |instance| format!("{name} @ {}", instance.authority()))
}

/// `test` is a position in [`Run::tests`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunEvent {
    Began(Box<Run>),
    TestStarted {
        test: usize,
        started_ms: f64,
        /// Where its main tester runs, which a move may have changed. Absent in events of 0.1.0.
        #[serde(default)]
        node: Option<String>,
    },
    Progress {
        test: usize,
        doing: String,
    },
    /// Something needs an operator now, such as a restore that keeps business waiting.
    Alert {
        text: String,
    },
    TestEnded {
        test: usize,
        result: Box<TestResult>,
    },
    /// `observation` is a position in [`Run::observations`].
    Observed {
        observation: usize,
        result: Box<TestResult>,
    },
    Ended {
        verdict: Verdict,
        reason: Option<String>,
        suspects: Vec<String>,
        #[serde(default)]
        coverage: Option<Arc<Coverage>>,
        #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
        unconfirmed: IndexMap<String, String>,
        duration_ms: f64,
    },
}

impl Run {
    /// The tests, and the observations that have shown something.
    pub fn results(&self) -> impl Iterator<Item = &TestResult> + Clone {
        let decided = self.observations.iter().filter(|it| it.outcome.verdict != Verdict::None);
        self.tests.iter().chain(decided)
    }

    pub fn unpassed(&self) -> impl Iterator<Item = &TestResult> {
        self.tests.iter().filter(|test| test.has_ended() && test.outcome.verdict != Verdict::Pass)
    }

    pub fn tested_only_on_copies(&self) -> Vec<&String> {
        let mut is_live = IndexMap::<&String, bool>::new();
        for (name, subject) in self.results().flat_map(TestResult::subjects) {
            *is_live.entry(name).or_default() |= subject == Subject::Live;
        }
        is_live.into_iter().filter_map(|(name, is_live)| (!is_live).then_some(name)).collect()
    }

    /// The components at which a test is assumed, and none was seen.
    pub fn only_assumed(&self) -> Vec<&String> {
        let mut assumed: IndexSet<_> = self.tests.iter().flat_map(|test| &test.assumed).collect();
        let seen: HashSet<_> = (self.results())
            .flat_map(|test| test.evidence.keys().filter(|name| !test.is_unseen_at(name)))
            .collect();
        assumed.retain(|name| !seen.contains(name));
        assumed.into_iter().collect()
    }

    /// Whether what the test covers is among the suspects.
    pub fn is_suspect(&self, test: &TestResult) -> bool {
        test.outcome.verdict == Verdict::Fail && self.suspects.contains(&test.covers.join(" → "))
    }

    pub fn decision(&self) -> Option<&Decision> {
        self.review.as_ref()?.decision.as_ref()
    }

    pub fn awaits_review(&self) -> bool {
        self.verdict.is_none()
            && self.review.as_ref().is_some_and(|review| review.decision.is_none())
    }

    pub fn apply(&mut self, event: &RunEvent) {
        match event {
            RunEvent::Began(run) => self.clone_from(run),
            RunEvent::TestStarted { test, started_ms, node } => {
                if let Some(result) = self.tests.get_mut(*test) {
                    result.started_ms = Some(*started_ms);
                    result.node = node.clone().or(result.node.take());
                }
            }
            RunEvent::Progress { .. } | RunEvent::Alert { .. } => {}
            RunEvent::TestEnded { test, result } => {
                if let Some(slot) = self.tests.get_mut(*test) {
                    slot.clone_from(result);
                }
            }
            RunEvent::Observed { observation, result } => {
                if let Some(slot) = self.observations.get_mut(*observation) {
                    slot.clone_from(result);
                }
            }
            RunEvent::Ended { verdict, reason, suspects, coverage, unconfirmed, duration_ms } => {
                self.untested.retain(|name| !unconfirmed.contains_key(name));
                self.untested.extend(unconfirmed.keys().cloned());
                self.unconfirmed.clone_from(unconfirmed);
                self.verdict = Some(*verdict);
                self.reason.clone_from(reason);
                self.suspects.clone_from(suspects);
                self.coverage.clone_from(coverage);
                self.duration_ms = *duration_ms;
            }
        }
    }
}

/// Which runs to list. An empty value matches all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RunFilter {
    pub system: String,
    /// A verdict, `running` for runs that have none yet, or `review` for those held for review.
    pub verdict: String,
    /// A component that changed or is a suspect, or a test that did not pass at once.
    pub name: String,
    /// A node on which a tester ran.
    pub node: String,
    /// Only runs with a lower id.
    pub before: Option<u64>,
    /// At most this many. The default is 50, and the limit 10,000.
    pub limit: Option<u32>,
}

impl RunFilter {
    /// What `verdict` may be.
    pub const VERDICTS: [&str; 7] =
        ["pass", "fail", "inconc", "error", "none", "running", "review"];
}
