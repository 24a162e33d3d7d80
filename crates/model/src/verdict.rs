use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A TTCN-3 verdict. The order is the overwriting rule: combine verdicts with `max`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Nothing was checked.
    #[default]
    None,
    Pass,
    /// The test could not decide.
    Inconc,
    /// The system under test is wrong.
    Fail,
    /// The test system itself broke.
    Error,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Pass => "pass",
            Self::Inconc => "inconc",
            Self::Fail => "fail",
            Self::Error => "error",
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
