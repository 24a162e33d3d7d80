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
    /// Those of `untagged` that had the values of one of the test's unmarked writes.
    #[prost(uint64, tag = "6")]
    pub alike: u64,
    /// `alike`, if the gate was idle before the test and got no other untagged write during it.
    #[prost(uint64, tag = "7")]
    pub leaked: u64,
    /// `untagged`, if the gate has lately had such writes only during this test and the one before.
    #[prost(uint64, tag = "8")]
    pub suspected: u64,
    /// Tagged writes that may have been business, and failed as the gate could not save them.
    #[prost(uint64, tag = "9")]
    pub unsaved: u64,
}

impl AddAssign for TrafficCounts {
    fn add_assign(&mut self, other: Self) {
        self.tagged = self.tagged.saturating_add(other.tagged);
        self.untagged = self.untagged.saturating_add(other.untagged);
        self.refused = self.refused.saturating_add(other.refused);
        self.stopped = self.stopped.saturating_add(other.stopped);
        self.others_refused = self.others_refused.saturating_add(other.others_refused);
        self.alike = self.alike.saturating_add(other.alike);
        self.leaked = self.leaked.saturating_add(other.leaked);
        self.suspected = self.suspected.saturating_add(other.suspected);
        self.unsaved = self.unsaved.saturating_add(other.unsaved);
    }
}

/// The values that one unmarked write of a test sends, by which a gate may know it without its tag.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriteValues(pub Vec<String>);

/// What a gate tells whoever asks at its public port about a token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GateView {
    pub counts: TrafficCounts,
    /// For a long time no untagged write has come that must have been business.
    pub is_idle: bool,
}
