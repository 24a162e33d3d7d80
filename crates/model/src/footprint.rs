//! What one component uses of its node.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Sample;

/// Of all its processes together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Footprint {
    /// In millicores.
    pub cpu: u64,
    /// Resident bytes.
    pub memory: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ComponentUse {
    pub system: String,
    pub name: String,
    #[serde(flatten)]
    pub footprint: Footprint,
}

/// One component on one node.
pub struct ComponentPast {
    pub system: String,
    pub name: String,
    /// Oldest first.
    pub samples: Vec<Sample<Footprint>>,
}

impl Footprint {
    /// CPU is averaged. Of memory the peak is kept, as that is what runs out.
    pub fn merge(samples: &[Sample<Self>]) -> Option<Sample<Self>> {
        let cpu = samples.iter().map(|it| it.levels.cpu).fold(0, u64::saturating_add);
        let memory = samples.iter().map(|it| it.levels.memory).max()?;
        let levels = Self { cpu: cpu / samples.len() as u64, memory };
        Some(Sample { at: samples.last()?.at, levels })
    }
}
