//! The kinds of defect that a review of tests finds.

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum Rule {
    /// A path ends without a check.
    NoVerdict,
    /// A verdict comes before any communication with a component.
    EarlyVerdict,
    /// A pass takes the place of a failure.
    PassOverwritesFail,
    /// A branch or step can never be taken.
    UnreachableBranch,
    /// Only the end of the whole test ends a wait.
    WaitWithoutTimer,
    /// A limit or an expectation cannot be met.
    ImpossibleLimit,
    /// A variable is used before it has a value.
    UndefinedVariable,
    /// Nothing uses a value.
    UnusedVariable,
    /// A parallel part does nothing.
    IdlePart,
    /// A part waits for what no other will do.
    Deadlock,
    /// A part polls for what another does only after that poll.
    EndlessLoop,
    /// The same requests are expected to get replies that exclude each other.
    ContradictingTests,
    /// A test does just what another does.
    DuplicateTest,
    /// What is declared `read_only` writes.
    ReadOnlyWrites,
    /// A transition or purpose of a model has no test.
    UntestedBehaviour,
    /// A test is too large to be reviewed in full.
    ReviewLimit,
}
