use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::{Resources, Role, Technique};

/// What the last passing run of a test measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Learned {
    pub duration_ms: u64,
    pub peaks: Vec<(Role, Resources)>,
    /// The figures that its latency checks compare with.
    pub measures: BTreeMap<String, f64>,
    /// The declared versions of the covered components when those were measured.
    pub versions: Vec<String>,
    /// Absent if release 0.1.0 ran it.
    #[serde(default)]
    pub fingerprint: Option<Fingerprint>,
}

/// As much of a planned test as it takes to tell a reviewer what differs. The texts are digests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub test: String,
    pub steps: Vec<String>,
    pub parameters: String,
    /// Absent if no file travels with it.
    pub files: Option<String>,
    /// Absent if its isolation runs none.
    #[serde(default)]
    pub commands: Option<String>,
    /// Without the components that it only reads.
    pub isolation: IndexMap<String, Technique>,
}
