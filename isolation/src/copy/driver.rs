//! What every kind of copy must be able to do.
//!
//! To add a kind: give the model's `CopyKind` a variant, implement [`Driver`] in a new file here, and
//! add its line to `start` in `mod.rs`.

use std::net::SocketAddr;

use async_trait::async_trait;

use super::{CopyOrder, ports::NamedPorts};
use crate::{seal::Seal, upstream::Upstream};

/// A copy that has started and is ready to serve.
#[async_trait]
pub(super) trait Driver: Send + Sync {
    /// Where its seed finds it.
    fn socket(&self) -> SocketAddr;

    /// Where the test's connections go. A worker takes none.
    fn upstream(&self) -> Option<Upstream> {
        Some(Upstream::Tcp(self.socket()))
    }

    /// Its seal and its further ports, if it has them. The seed then shares these and its environment.
    fn surroundings(&self) -> Option<(&Seal, &NamedPorts)> {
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
    /// The last lines that it printed, if they tell of trouble.
    pub complaints: Option<String>,
}

impl CopyReport {
    pub(super) fn failed(fault: String) -> Self {
        Self { fault: Some(fault), ..Self::default() }
    }
}
