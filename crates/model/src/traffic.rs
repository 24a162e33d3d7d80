use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// The requests that a gate or a copy saw during one trial.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, prost::Message)]
pub struct TrafficCounts {
    /// Carried the trial's token and were let through. A process or container counts connections.
    #[prost(uint64, tag = "1")]
    pub tagged: u64,
    /// Carried no token.
    #[prost(uint64, tag = "2")]
    pub untagged: u64,
    /// Carried the token and were refused.
    #[prost(uint64, tag = "3")]
    pub refused: u64,
}

impl AddAssign for TrafficCounts {
    fn add_assign(&mut self, other: Self) {
        self.tagged = self.tagged.saturating_add(other.tagged);
        self.untagged = self.untagged.saturating_add(other.untagged);
        self.refused = self.refused.saturating_add(other.refused);
    }
}
