use serde::{Deserialize, Serialize};

/// A file that is sent to the node on which a tester or a copy runs.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize, prost::Message)]
pub struct TestFile {
    /// Relative to the folder of the test or the copy.
    #[prost(string, tag = "1")]
    pub path: String,
    /// Of its content.
    #[prost(string, tag = "2")]
    pub hash: String,
    #[prost(bool, tag = "3")]
    pub executable: bool,
}
