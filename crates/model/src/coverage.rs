//! Coverage of call paths: what is asked for, and what a plan or a run found.

use std::str::FromStr;

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Invalid, invalid, text_form::text_form};

/// Which call paths are counted, and how many of them a run needs to pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CoverageGoal {
    /// The most calls in a path, from 1 to 10. What lies deeper is one more step. The default is 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_length: Option<PathLength>,
    /// A run is `inconc` if its tests declare a smaller share of the paths.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_declared: Option<Percent>,
    /// A run is `inconc` if gates and copies witness a smaller share of the paths.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_witnessed: Option<Percent>,
}

impl CoverageGoal {
    pub fn is_unset(&self) -> bool {
        *self == Self::default()
    }

    /// Takes from `fallback` what is not set here.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            path_length: self.path_length.or(fallback.path_length),
            min_declared: self.min_declared.or(fallback.min_declared),
            min_witnessed: self.min_witnessed.or(fallback.min_witnessed),
        }
    }
}

const MAX_PATH_LENGTH: usize = 10;

/// A number of calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "i64")]
pub struct PathLength(usize);

impl PathLength {
    pub fn calls(self) -> usize {
        self.0
    }
}

impl Default for PathLength {
    fn default() -> Self {
        Self(2)
    }
}

impl FromStr for PathLength {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let calls = text.trim().parse().ok().filter(|calls| (1..=MAX_PATH_LENGTH).contains(calls));
        calls.map(Self).ok_or_else(|| {
            invalid!("`{text}` is not a path length", "write a number from 1 to {MAX_PATH_LENGTH}")
        })
    }
}

impl TryFrom<i64> for PathLength {
    type Error = Invalid;

    fn try_from(calls: i64) -> Result<Self, Invalid> {
        calls.to_string().parse()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{_0}%")]
pub struct Percent(u8);

text_form!(Percent, "A whole share from 0% to 100%");

impl Percent {
    /// Rounded down, so that 100% leaves nothing out.
    pub fn of(part: usize, whole: usize) -> Self {
        Self((part.min(whole) * 100).checked_div(whole).map_or(100, |share| share as u8))
    }
}

impl FromStr for Percent {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let number = text.trim().strip_suffix('%').unwrap_or(text).trim();
        // A bare 1 may be meant as all, and as 1% it would let nearly any run pass.
        let share = number.parse().ok().filter(|&share| share <= 100 && text.trim() != "1");
        share.map(Self).ok_or_else(|| {
            invalid!("`{text}` is not a share", "write a whole one from 0% to 100%, such as 80%")
        })
    }
}

/// The call paths that start in the affected part.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Coverage {
    pub goal: CoverageGoal,
    /// The length that was used. It is below the goal's, down to 0, if that gives too many paths.
    pub path_length: usize,
    pub declared: usize,
    /// Absent until the run has ended.
    pub witnessed: Option<usize>,
    /// Why a threshold keeps the run from passing.
    pub shortfall: Option<String>,
    /// Those that start nearest to a change first.
    pub paths: Vec<CallPath>,
}

impl Coverage {
    pub const MAX_PATHS: usize = 20_000;

    /// The length that was asked for, if it gave too many paths.
    pub fn cut_from(&self) -> Option<usize> {
        Some(self.goal.path_length.unwrap_or_default().calls())
            .filter(|&asked| asked > self.path_length)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CallPath {
    /// As `a → b → c`. A last step `…` stands for any call that goes deeper.
    pub path: String,
    /// The first selected test that declares it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declared_by: Option<String>,
    /// The first step at which no gate or copy can see the call arrive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unwatched_at: Option<String>,
    /// Absent until the run has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<PathEvidence>,
    /// The first test whose traffic was witnessed on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub witnessed_by: Option<String>,
}

impl CallPath {
    /// Stands between steps. No component's name holds it.
    pub const ARROW: &str = " → ";
    pub const DEEPER: &str = "…";

    pub fn steps(&self) -> impl Iterator<Item = &str> {
        self.path.split(Self::ARROW)
    }

    /// The caller and the called, if the path is one call.
    pub fn as_call(&self) -> Option<(&str, &str)> {
        self.path.split_once(Self::ARROW).filter(|(_, called)| !called.contains(Self::ARROW))
    }

    /// For people: what was seen of it, or before the run whether anything can be.
    pub fn status_text(&self) -> String {
        match (self.evidence, self.unwatched_at.as_deref()) {
            (Some(PathEvidence::Witnessed), _) => "witnessed".into(),
            (Some(PathEvidence::Ambiguous), _) => "seen, but perhaps from another caller".into(),
            (_, Some(Self::DEEPER)) => "no gate or copy further on".into(),
            (_, Some(step)) => format!("no gate or copy at {step}"),
            (Some(_), None) => "not seen".into(),
            (None, None) => "watched".into(),
        }
    }
}

/// What gates and copies can tell about a path.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum PathEvidence {
    /// Gates or copies watched every call on it, and no test's traffic took it.
    Unseen,
    /// No gate or copy was there to see one of its calls.
    Unwatched,
    /// One test's traffic arrived at each step, but may have come from another caller.
    Ambiguous,
    /// One test's traffic arrived at each step, and can only have come this way.
    Witnessed,
}
