//! What every kind of copy must be able to do.
//!
//! To add a kind: give the model's `CopyKind` a variant, implement [`Driver`] in a new file here, and
//! add its line to `start` in `mod.rs`.

use std::{net::SocketAddr, sync::Arc};

use async_trait::async_trait;

use super::{CopyOrder, Deadline, Peer, ports::NamedPorts};
use crate::{copy_listener::Upstream, setup::Setup};

/// What a driver needs to start a copy.
#[derive(Clone, Copy)]
pub(super) struct Launch<'a> {
    pub order: &'a CopyOrder,
    /// The peers that the settings name, as this node reaches them.
    pub peers: &'a [Peer],
    pub setup: &'a Arc<Setup>,
    pub deadline: Deadline,
}

/// A copy that has started and is ready to serve.
#[async_trait]
pub(super) trait Driver: Send + Sync {
    /// Where it listens on loopback.
    fn socket(&self) -> SocketAddr;

    /// Where the test's connections go.
    fn upstream(&self) -> Upstream {
        Upstream::Tcp(self.socket())
    }

    /// Its further ports, if it runs directly on the node. The seed then gets these and its environment.
    fn node_ports(&self) -> Option<&NamedPorts> {
        None
    }

    /// Completes if the copy ends by itself.
    async fn ended(&self);

    async fn stop(self: Box<Self>, order: &CopyOrder) -> CopyReport;
}

/// What happened to a copy during the test.
#[derive(Default)]
pub(crate) struct CopyReport {
    /// If it ended early, how. It follows "the copy of NAME" in a message.
    pub fault: Option<String>,
    /// How many requests it received, if it counts them.
    pub requests: Option<u64>,
    /// How it differs from the live store. Each follows "the branch of NAME" in a message.
    pub omissions: Vec<String>,
}

impl CopyReport {
    pub(super) fn failed(fault: String) -> Self {
        Self { fault: Some(fault), ..Self::default() }
    }
}
