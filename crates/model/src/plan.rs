//! A plan settles every choice before anything acts.

use std::{collections::HashSet, sync::Arc};

use derive_more::Deref;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::{
    Address, AgreedTest, ByComponent, Coverage, CoverageGoal, MAX_NAMED, NodeStatus,
    PlannedObservation, Rehearsal, Resources, SealKind, Technique, TestDetails, some_of,
    step::is_default,
};

/// What to retest. With nothing named, everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    pub changed: Vec<String>,
    /// Only these tests.
    pub tests: Vec<String>,
    /// Any affected component that no test covers makes the run `inconc`.
    pub strict: bool,
    /// What is set here replaces the system file's.
    pub coverage: CoverageGoal,
    /// Every test, whatever else is named.
    pub everything: bool,
    /// Components that are gone. Their callers are among `changed`, as they were reconnected.
    pub removed: Vec<String>,
    /// Tests to run beside those that `changed` selects.
    pub changed_tests: Vec<String>,
    /// By component: more copies of what has passed already, which affect no caller.
    pub new_instances: IndexMap<String, Vec<Address>>,
    /// Tests that a reviewer left out. What only they cover counts as untested.
    pub leave_out: Vec<String>,
    /// By test, the node on which its tester must run.
    pub pins: IndexMap<String, String>,
    /// The tests of a plan file. Others are left out, and a plan that differs is refused.
    pub agreed: Option<Vec<AgreedTest>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    pub system: String,
    pub changed: Vec<String>,
    pub affected: Vec<String>,
    /// For each affected component that did not change, its dependency one step nearer to a change.
    pub affected_through: IndexMap<String, String>,
    /// Affected components that no selected test covers.
    pub untested: Vec<String>,
    /// The untested components that keep the run from passing.
    pub must_be_tested: Vec<String>,
    /// The untested components that have a test, which was left out or not among those named.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub untested_by_choice: Vec<String>,
    /// Absent if no call path starts in the affected part.
    #[serde(default)]
    pub coverage: Option<Arc<Coverage>>,
    /// In the order of their waves.
    pub tests: Vec<PlannedTest>,
    /// By the name of a test in `tests`: what a reviewer needs to know of it.
    #[serde(default)]
    pub details: IndexMap<String, TestDetails>,
    pub skipped: Vec<Skipped>,
    /// The looks at business traffic that follow the tests.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub observations: Vec<PlannedObservation>,
    /// Tests that would have been selected, had a reviewer not left them out.
    #[serde(default)]
    pub left_out: Vec<String>,
    /// How far the placement's profit may be from the best, as a share, in the wave where that is
    /// furthest. Absent if the solver gave no bound.
    pub gap: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedTest {
    pub name: String,
    /// The instance that it enters, if the component has several.
    pub instance: Option<Address>,
    /// Where its main tester runs.
    pub node: String,
    /// From 1. A test starts sooner if its room and its components are free.
    pub wave: u32,
    pub isolation: Arc<ByComponent<Technique>>,
    /// How many entries of `isolation` an abridged plan leaves out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_isolated: usize,
    /// Why it was selected.
    pub why: String,
    /// The main tester first.
    pub parts: Vec<Part>,
    /// Callers first.
    pub gates: Arc<Vec<GateUse>>,
    pub locks: Arc<Locks>,
    /// How long it took before.
    pub expected_ms: Option<u64>,
    /// What must go well before it writes live.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rehearsal: Option<Box<Rehearsal>>,
    /// In a rehearsal, the copies that stand for live components, and so must tag their own calls.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub must_tag: Vec<String>,
}

impl PlannedTest {
    pub fn is_rehearsal(&self) -> bool {
        !self.must_tag.is_empty()
    }
}

/// Something of a test's that takes room on a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Part {
    #[serde(flatten)]
    pub role: Role,
    pub node: String,
    pub needs: Resources,
    /// The resources whose amounts come from earlier runs.
    pub learned: Vec<String>,
    /// What confines its programs on that node, if it has any that need it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seal: Option<SealKind>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "role", content = "name", rename_all = "lowercase")]
pub enum Role {
    Tester,
    /// A parallel test component.
    Parallel(String),
    /// A copy of this component.
    Copy(String),
}

/// A gate at which a test's token is registered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GateUse {
    pub component: String,
    pub address: Address,
    /// Whose agent drives it.
    pub node: String,
    pub role: Route,
}

/// Where a gate sends the requests that carry a test's token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "GateRole")]
pub enum Route {
    /// The test's requests go to the live component, like business requests.
    Pass,
    /// Business is held, and only the test's requests go through.
    Admit,
    /// The test's requests go to a copy.
    Divert,
    Refuse,
}

/// A component may have several.
#[derive(Clone, Debug, Default, PartialEq, Deref, Deserialize, JsonSchema)]
#[serde(from = "Vec<Lock<String>>")]
#[schemars(inline, with = "Vec<Lock<String>>")]
pub struct Locks(pub ByComponent<LockMode>);

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Lock")]
struct Lock<Name> {
    component: Name,
    mode: LockMode,
}

impl From<Vec<Lock<String>>> for Locks {
    fn from(locks: Vec<Lock<String>>) -> Self {
        Self(locks.into_iter().map(|lock| (lock.component, lock.mode)).collect())
    }
}

impl Serialize for Locks {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter().map(|(component, &mode)| Lock { component, mode }))
    }
}

/// How a test uses a live component.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum LockMode {
    Read,
    Write,
    /// Readers are kept away too: a hold would delay them and spoil their timing.
    Hold,
}

impl LockMode {
    pub const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Hold];

    #[inline]
    pub fn excludes(self, other: Self) -> bool {
        self.max(other) == Self::Hold || self.min(other) == Self::Write
    }
}

/// A selected test that cannot run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Skipped {
    pub name: String,
    pub instance: Option<Address>,
    pub reason: String,
}

/// Untested components as two lists: those that no test covers, and those whose tests were left out.
pub fn untested(names: &[String], by_choice: &[String]) -> [String; 2] {
    let by_choice: HashSet<_> = by_choice.iter().collect();
    [false, true]
        .map(|chosen| some_of(names.iter().filter(|name| by_choice.contains(name) == chosen), 30))
}

impl Plan {
    /// What keeps recorded requests from being played by this plan.
    pub fn why_not_on_copies(&self) -> Option<String> {
        let mut techniques = self.tests.iter().flat_map(|test| test.isolation.iter());
        let live = techniques.find(|(_, technique)| technique.writes_live()).map(|(name, _)| {
            format!("they would get to the live {name}: give it a `duplicate` and `isolation: duplicate`")
        });
        let cause = self.skipped.first().map(|it| it.reason.to_string()).or(live)?;
        Some(format!("recorded requests are played only on copies, but {cause}"))
    }

    /// What keeps a run from passing even if all its tests do.
    pub fn shortfall(&self, coverage: Option<&Coverage>) -> Option<String> {
        let [bare, left_out] = untested(&self.must_be_tested, &self.untested_by_choice);
        let lacks = [
            (!bare.is_empty()).then(|| format!("no test covers {bare}")),
            (!left_out.is_empty()).then(|| format!("the tests of {left_out} were left out")),
            coverage.and_then(|coverage| coverage.shortfall.clone()),
        ];
        lacks.into_iter().flatten().reduce(|all, next| format!("{all}, and {next}"))
    }

    /// Leaves out what the plan's outline does not show, and what may be most of it. It can then
    /// no longer be run.
    pub fn abridge(&mut self) {
        for test in &mut self.tests {
            let shown =
                test.isolation.filtered(|at, how| at < MAX_NAMED || how == Technique::Block);
            test.more_isolated = test.isolation.len() - shown.len();
            (test.isolation, test.gates, test.locks) =
                (shown.into(), Arc::default(), Arc::default());
        }
    }

    pub fn nodes_used(&self, nodes: &[NodeStatus]) -> Vec<NodeStatus> {
        let parts = self.tests.iter().flat_map(|test| &test.parts);
        let used: HashSet<_> = parts.map(|part| &part.node).collect();
        nodes.iter().filter(|node| used.contains(&node.name)).cloned().collect()
    }

    /// The chain of dependencies from an affected component to the change that affects it.
    pub fn chain<'a>(&'a self, component: &'a str) -> impl Iterator<Item = &'a str> {
        std::iter::successors(Some(component), |name| {
            self.affected_through.get(*name).map(String::as_str)
        })
        .take(self.affected.len() + 1)
    }
}
