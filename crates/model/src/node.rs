//! What is known about a node that runs an agent.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AllowLists, Component, ComponentUse, Mark, Resources, System};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeStatus {
    pub name: String,
    pub online: bool,
    pub state: NodeState,
    /// An operator has taken it out of use for tests. Its agent still drives its gates.
    pub drained: bool,
    /// The size of the machine, or of the agent's cgroup.
    pub total: Resources,
    /// What business leaves unused.
    pub measured: Resources,
    pub keep_free: Resources,
    /// What tests may use in all: measured, less `keep_free`, within the agent's `--capacity`.
    pub offered: Resources,
    /// The resources of which it offers less than it could, because of `--capacity`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub capped: Vec<String>,
    /// What running tests were promised.
    pub reserved: Resources,
    /// Offered less reserved.
    pub free: Resources,
    /// What it can run beyond plain steps and programs, such as `docker`.
    pub abilities: Vec<String>,
    #[serde(default, skip_serializing_if = "AllowLists::is_unlimited")]
    pub allows: AllowLists,
    pub gates: Vec<GateStatus>,
    /// What the components of applied systems use here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub components: Vec<ComponentUse>,
    /// Equal for agents that share one loopback interface.
    pub host: String,
}

impl NodeStatus {
    pub fn is_capped(&self, resource: &str) -> bool {
        self.capped.iter().any(|capped| capped == resource)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    #[default]
    Online,
    /// Its agent is silent, so it gets no new test.
    Stale,
    /// Its agent has been silent for so long that its tests were given up.
    Lost,
}

impl NodeState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Online => "online",
            Self::Stale => "stale",
            Self::Lost => "lost",
        }
    }
}

/// A gate that a node's agent can drive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GateStatus {
    pub id: String,
    pub component: String,
    pub port: u16,
    pub dirty: Option<String>,
    /// The system whose test last held it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system: Option<String>,
    /// For test traffic that came when its test was not registered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<Mark>,
}

impl GateStatus {
    /// Systems may share a component's name. A gate that another system has held counts for this
    /// one only if it listens where one of this one's instances is.
    pub fn may_serve(&self, system: &System, node: &str) -> bool {
        let listens_for = |component: &Component| {
            let mut instances = component.instances();
            instances
                .any(|(at, address)| address.port() == self.port && at.is_none_or(|at| at == node))
        };
        system.components.get(&self.component).is_some_and(|component| {
            self.system.as_ref().is_none_or(|name| *name == system.name) || listens_for(component)
        })
    }
}
