use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Resources, Role};

/// What the last passing run of a test measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Learned {
    pub duration_ms: u64,
    pub peaks: Vec<(Role, Resources)>,
    /// The figures that its latency checks compare with.
    pub measures: BTreeMap<String, f64>,
    /// The declared versions of the covered components when those were measured.
    pub versions: Vec<String>,
}
