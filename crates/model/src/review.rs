//! Reviewing a plan: holding it for a decision, and approving it in a file.

use std::fmt;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Address, Plan, Technique};

/// Which plans of triggered runs wait for `insitu approve`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReviewPolicy {
    Always,
    /// Those that would hold business traffic.
    Blocking,
    #[default]
    Never,
}

impl ReviewPolicy {
    /// A plan that runs nothing leaves nothing to decide.
    pub fn holds(self, plan: &Plan) -> bool {
        let mut techniques = plan.tests.iter().flat_map(|test| test.isolation.values());
        match self {
            Self::Always => !plan.tests.is_empty(),
            Self::Blocking => techniques.any(|&technique| technique == Technique::Block),
            Self::Never => false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Review {
    /// How often the plan was edited. A decision can name it, so as to apply to no later edit.
    pub revision: u32,
    /// Absent while the plan waits.
    pub decision: Option<Decision>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    pub approved: bool,
    pub by: String,
    /// Milliseconds since 1970.
    pub at: u64,
    pub comment: Option<String>,
}

impl fmt::Display for Decision {
    /// `approved by NAME: it is quiet now`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} by {}", if self.approved { "approved" } else { "rejected" }, self.by)?;
        self.comment.iter().try_for_each(|comment| write!(f, ": {comment}"))
    }
}

/// One test of a plan file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgreedTest {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<Address>,
    /// Where its tester must run. Without it, the planner chooses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Empty for a test that could not run when the file was written.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub isolation: IndexMap<String, Technique>,
    /// The steps as the reviewer saw them. A file of release 0.1.0 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps: Option<Vec<String>>,
    /// What a YAML file has as comments, for a file in JSON. Nothing reads them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}
