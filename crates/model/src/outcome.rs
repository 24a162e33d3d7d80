//! What a tester found.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Verdict;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Outcome {
    pub verdict: Verdict,
    /// One line on why the verdict is not a pass.
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    /// Results of their own within the test, such as the cases of a suite.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cases: Vec<Case>,
    /// How many expectations were checked.
    pub checks: u64,
    /// It passed only after a retry.
    pub flaky: bool,
    /// Whether a writing step may have reached the system.
    pub wrote: bool,
    /// The components in whose live state a `residue` step found the test's data.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub residue: Vec<String>,
    /// Figures that a later version is compared with.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub measures: BTreeMap<String, f64>,
    /// By step, for recorded requests that are played on a copy. Never in a run, as nothing is masked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub replies: Vec<Option<KeptReply>>,
}

/// An HTTP reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptReply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    /// Absent if it is no text, or too long.
    pub body: Option<String>,
}

impl KeptReply {
    const MAX_BODY_BYTES: usize = 64 << 10;

    pub fn new(status: u16, headers: Vec<(String, String)>, body: Option<&[u8]>) -> Self {
        let body = body.filter(|body| body.len() <= Self::MAX_BODY_BYTES);
        Self {
            status,
            headers,
            body: body.and_then(|it| str::from_utf8(it).ok()).map(String::from),
        }
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        let headers = self.headers.iter().map(|(name, value)| name.len() + value.len());
        headers.sum::<usize>() + self.body.as_ref().map_or(0, String::len)
    }
}

/// A step that went wrong.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// Which step, for people: `step 2`.
    pub step: String,
    /// What was sent: `POST http://127.0.0.1:8001/help`.
    pub request: String,
    pub mismatches: Vec<Mismatch>,
    /// The request and reply, or the program's output, cut to a readable length.
    pub transcript: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Mismatch {
    /// What was looked at: `status`, `json $.sent_to`.
    pub subject: String,
    pub expected: String,
    pub actual: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Case {
    pub name: String,
    /// `none` for a case that its suite skipped.
    pub verdict: Verdict,
    pub reason: Option<String>,
    pub duration_ms: f64,
}

impl Outcome {
    pub fn new(verdict: Verdict, reason: impl Into<String>) -> Self {
        Self { verdict, reason: Some(reason.into()), ..Self::default() }
    }

    /// Joins another outcome of the same test. The worse verdict wins and brings its reason.
    pub fn merge(&mut self, other: Self) {
        if other.verdict > self.verdict || (other.verdict == self.verdict && self.reason.is_none())
        {
            (self.verdict, self.reason) = (other.verdict, other.reason);
        }
        self.failures.extend(other.failures);
        self.cases.extend(other.cases);
        self.checks += other.checks;
        self.flaky |= other.flaky;
        self.wrote |= other.wrote;
        self.residue.extend(other.residue);
        self.measures.extend(other.measures);
        self.replies.extend(other.replies);
    }
}
