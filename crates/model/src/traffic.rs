use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// The requests that a gate or a copy saw during one trial.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, prost::Message)]
#[serde(default)]
pub struct TrafficCounts {
    /// Carried the trial's token and were let through. A process or container counts connections.
    #[prost(uint64, tag = "1")]
    pub tagged: u64,
    /// Carried no token, and had a method that may write.
    #[prost(uint64, tag = "2")]
    pub untagged: u64,
    /// Carried the token where it may not pass. A read-only test's went on without it.
    #[prost(uint64, tag = "3")]
    pub refused: u64,
    /// Had the token elsewhere than in the tag, and were stopped.
    #[prost(uint64, tag = "4")]
    pub stopped: u64,
    /// Carried the tag of a writing test that was not registered, and were refused.
    #[prost(uint64, tag = "5")]
    pub others_refused: u64,
}

impl AddAssign for TrafficCounts {
    fn add_assign(&mut self, other: Self) {
        self.tagged = self.tagged.saturating_add(other.tagged);
        self.untagged = self.untagged.saturating_add(other.untagged);
        self.refused = self.refused.saturating_add(other.refused);
        self.stopped = self.stopped.saturating_add(other.stopped);
        self.others_refused = self.others_refused.saturating_add(other.others_refused);
    }
}

/// What a gate tells whoever asks at its public port about a token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GateView {
    pub counts: TrafficCounts,
    /// No business write has come for a long time.
    pub is_idle: bool,
}
