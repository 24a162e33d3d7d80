//! What a plan tells a reviewer about one test. Nothing here decides how the test runs.

use std::{fmt, sync::Arc};

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use crate::{Technique, some_of, step::is_default};

/// How many components a claim, or a list of live reads, names.
pub const MAX_NAMED: usize = 10;

#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TestDetails {
    /// Every step that acts, also in branches and parallel parts.
    pub steps: Vec<PlannedStep>,
    /// The rows of its table, whose values fill the steps' holes.
    pub parameters: Vec<String>,
    /// What its isolation runs: each block's and each copy's commands.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub commands: Arc<[String]>,
    pub reach: Arc<Reach>,
    /// Claims that the tag probe must prove, in this run, before the test's first write.
    pub proved: Vec<Claim>,
    /// The components whose twins get the test first.
    pub rehearsed_on: Vec<String>,
    /// Those for which a stub answers then, as they have no `duplicate`.
    pub stubbed_in_rehearsal: Vec<String>,
    /// Claims that a gate makes true.
    pub enforced: Vec<Claim>,
    /// Claims that the test's safety rests on, and that nothing proves.
    pub declared: Vec<Claim>,
    /// From the last plan in which it passed.
    pub differences: Vec<Difference>,
}

impl TestDetails {
    /// One line for each step, each row of parameters and each command. Plan files hold these lines,
    /// so another wording makes older files stale.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let rows =
            (1usize..).zip(&self.parameters).map(|(number, row)| format!("row {number}: {row}"));
        self.steps
            .iter()
            .map(PlannedStep::to_string)
            .chain(rows)
            .chain(self.commands.iter().cloned())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedStep {
    /// Such as `step 2` or `finally 1`.
    pub place: String,
    /// As written, on one line. Variables and secrets are not filled in.
    pub action: String,
    /// Absent for a step that talks to no component.
    pub target: Option<StepTarget>,
    /// The live components whose addresses a program's arguments or environment seem to name.
    /// Nothing isolates what it sends there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names_live: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepTarget {
    pub component: String,
    pub on: TargetKind,
    pub effect: StepEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
pub enum TargetKind {
    #[display("live")]
    Live,
    #[display("a copy of")]
    Copy,
    #[display("a stub of")]
    Stub,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
pub enum StepEffect {
    #[display("reads")]
    Reads,
    #[display("writes to")]
    Writes,
    /// It could write, and only `read_only` says that it does not.
    #[display("is declared read_only, but could write to")]
    DeclaredReadOnly,
    #[display("runs the built-in test of")]
    BuiltIn,
    /// A write under `cleanup`.
    #[display("cleans up, without isolation, at")]
    Cleans,
}

/// `step 1 writes to live db: exec psql -c "truncate orders"`.
impl fmt::Display for PlannedStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.place)?;
        if let Some(StepTarget { component, on, effect }) = &self.target {
            write!(f, " {effect} {on} {component}")?;
        }
        if !self.names_live.is_empty() {
            write!(f, ", and names the address of live {}", some_of(&self.names_live, 10))?;
        }
        write!(f, ": {}", self.action)
    }
}

impl PlannedStep {
    pub fn may_write_live(&self) -> bool {
        let writes = |to: &StepTarget| to.on == TargetKind::Live && to.effect != StepEffect::Reads;
        self.target.as_ref().is_some_and(writes) || !self.names_live.is_empty()
    }
}

/// The components that a test's traffic can get to by the declared dependencies, nearest first.
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reach {
    /// The nearest 50, with the stores of those that it writes to.
    pub live_writes: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_live_writes: usize,
    /// Live proxies that only pass its writes on.
    pub forwarded_by: Vec<String>,
    /// The nearest 10.
    pub live_reads: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_live_reads: usize,
    pub copies: Vec<String>,
    pub stubs: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Claim {
    pub kind: ClaimKind,
    /// The first 10.
    pub about: Arc<[String]>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub more: usize,
}

impl Claim {
    /// `None` if it is about nothing. A plan has thousands of tests, and each may reach hundreds of components.
    pub fn about(
        kind: ClaimKind,
        all: impl IntoIterator<Item = impl fmt::Display>,
    ) -> Option<Self> {
        let mut all = all.into_iter().peekable();
        all.peek()?;
        let about = all.by_ref().take(MAX_NAMED).map(|one| one.to_string()).collect();
        Some(Self { kind, about, more: all.count() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClaimKind {
    /// Each instance of these components reads the tag.
    ReadsTag,
    /// On these hops, each written as `a → b`, the caller passes the tag on.
    PassesTag,
    /// These steps remove nothing but the test's data.
    Cleanup,
    /// These components keep no state.
    Stateless,
    /// These steps do not write.
    ReadOnly,
    /// The programs of these steps send only to the address that they are given.
    ProgramAddress,
    /// The built-in test of this component does no harm, which is the component's own responsibility.
    BuiltIn,
    /// These components keep tagged data apart from business data.
    TestAware,
    /// Only requests through the gate change the state of these components.
    SoleWriter,
    /// On these hops the caller only reads.
    Reads,
    /// The test's traffic never gets to these components.
    NeverReaches,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Difference {
    /// It has never passed.
    New,
    /// The release that ran or planned it kept nothing to compare.
    Unknown,
    Steps {
        /// The places of those that are new or changed.
        changed: Vec<String>,
        removed: usize,
    },
    Parameters,
    /// The content of the files that travel with it.
    Files,
    /// Those of a block or a copy.
    Commands,
    /// The order of its steps, or a key such as `timeout`. Given only if steps and parameters are the same.
    Settings,
    Isolation {
        component: String,
        before: Technique,
        now: Technique,
    },
}
