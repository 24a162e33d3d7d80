//! What an agent is asked about the connections on its node, and what it answers.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use crate::{Address, Component, ComposeService, CopyKind, Duplicate};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallQuery {
    pub purpose: CallPurpose,
    pub components: Vec<Whereabouts>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CallPurpose {
    /// Every call, for some seconds.
    Discovery,
    /// Undeclared calls, while a test writes to live components.
    Test {
        /// The watch may take a moment longer to begin, to find out who keeps connecting to a bystander.
        may_wait: bool,
    },
    /// Undeclared calls, at next to no cost.
    Background,
}

/// How to recognise a component on one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Whereabouts {
    pub name: String,
    /// Where it may listen on this node.
    pub instances: Vec<Address>,
    /// What else leads to it.
    pub also_at: Vec<Address>,
    pub container: Option<String>,
    pub compose: Option<ComposeService>,
    pub unit: Option<String>,
    pub pid_file: Option<PathBuf>,
    /// Its own calls are wanted.
    pub is_caller: bool,
    /// Connections to it are counted if their owner is not seen.
    pub is_bystander: bool,
    pub dependencies: Vec<String>,
}

impl Whereabouts {
    /// `may_be_here` is asked about the nodes that the component names.
    pub fn of(name: &str, component: &Component, may_be_here: impl Fn(&str) -> bool) -> Self {
        let is_here = |node: Option<&str>| node.is_none_or(&may_be_here);
        let (here, away): (Vec<_>, Vec<_>) = component.instances().partition(|it| is_here(it.0));
        let may_run_here =
            !here.is_empty() || (away.is_empty() && is_here(component.node.as_deref()));
        let others = away.into_iter().map(|(_, address)| address).filter(|it| !it.is_loopback());
        let aliases = component.also_at.iter().chain(&component.canary);
        let aliases = aliases.filter(|it| may_run_here || !it.is_loopback());
        let anywhere = Self {
            name: name.into(),
            also_at: others.chain(aliases).cloned().collect(),
            dependencies: component.dependencies().cloned().collect(),
            ..Self::default()
        };
        if !may_run_here {
            return anywhere;
        }
        let twin = match component.duplicate.as_ref().map(Duplicate::kind) {
            Some(CopyKind::Twin(twin)) => twin.clone(),
            _ => Default::default(),
        };
        Self {
            instances: here.into_iter().map(|(_, address)| address.clone()).collect(),
            container: twin.container.or_else(|| component.watch.container.clone()),
            compose: component.watch.compose.clone(),
            unit: twin.unit,
            pid_file: twin.pid_file.map(|file| component.folder.join(file)),
            ..anywhere
        }
    }

    pub fn can_be_found(&self) -> bool {
        let is_named = self.container.is_some() || self.compose.is_some() || self.unit.is_some();
        is_named || self.pid_file.is_some() || !self.instances.is_empty()
    }

    pub fn may_call(&self, callee: &str) -> bool {
        self.name == callee || self.dependencies.iter().any(|it| it == callee)
    }
}

/// What agents have seen since a watch began.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sightings {
    /// Each caller with its callee.
    pub calls: BTreeSet<(String, String)>,
    /// The callers that were found, and whose sockets show.
    pub watched: BTreeSet<String>,
    /// Why the sockets of a caller do not show, though it seems to be there.
    pub hidden: BTreeMap<String, String>,
    /// Where callers connected to that is no single component's address.
    pub outside: BTreeSet<(String, SocketAddr)>,
    /// By callee.
    pub unowned: BTreeMap<String, Unowned>,
}

/// Counts of connections that a node made, and that had closed before their owner was seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unowned {
    /// In the minute before the watch.
    pub before: u64,
    pub during: u64,
}

impl Sightings {
    pub fn merge(mut self, other: Self) -> Self {
        self.calls.extend(other.calls);
        self.watched.extend(other.watched);
        self.hidden.extend(other.hidden);
        self.outside.extend(other.outside);
        for (callee, counts) in other.unowned {
            let sum = self.unowned.entry(callee).or_default();
            sum.before = sum.before.saturating_add(counts.before);
            sum.during = sum.during.saturating_add(counts.during);
        }
        self
    }
}

/// A server or a container that runs on a node, for a first system file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Running {
    pub name: String,
    /// The name of its program, if the agent can see it.
    pub program: Option<String>,
    /// Absent if all that runs is on one machine.
    pub node: Option<String>,
    /// Where it is reached, each with the port on which it listens itself.
    pub addresses: Vec<(SocketAddr, u16)>,
    pub container: Option<String>,
    pub compose: Option<ComposeService>,
}
