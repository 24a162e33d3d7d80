//! What is known about a node that runs an agent.

use serde::{Deserialize, Serialize};

use crate::Resources;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub name: String,
    pub online: bool,
    /// The size of the machine, or of the agent's cgroup.
    pub total: Resources,
    /// What business leaves unused.
    pub measured: Resources,
    pub keep_free: Resources,
    /// What tests may use in all: measured, less `keep_free`, within the agent's `--capacity`.
    pub offered: Resources,
    /// What running tests were promised.
    pub reserved: Resources,
    /// Offered less reserved.
    pub free: Resources,
    /// What it can run beyond plain steps and programs, such as `docker`.
    pub abilities: Vec<String>,
    pub gates: Vec<GateStatus>,
    /// Equal for agents that share one loopback interface.
    pub host: String,
}

/// A gate that a node's agent can drive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GateStatus {
    pub id: String,
    pub component: String,
    pub port: u16,
    pub dirty: Option<String>,
}
