//! Taking a node out of use for tests.

use insitu_model::{NodeStatus, Part};

use super::Nodes;
use crate::{Coordinator, Error, access::Caller};

impl Nodes {
    pub fn set_drained(&self, name: &str, drained: bool) {
        self.0.state.lock().nodes.entry(name.into()).or_default().drained = drained;
        self.0.drains.send_replace(());
    }

    /// Waits until the node of one of these parts is drained, and says so.
    pub async fn until_drained(&self, parts: &[Part]) -> String {
        let mut drains = self.0.drains.subscribe();
        loop {
            let drained = {
                let state = self.0.state.lock();
                parts
                    .iter()
                    .find(|part| state.nodes.get(&part.node).is_some_and(|node| node.drained))
            };
            if let Some(part) = drained {
                return format!("the node {} was drained", part.node);
            }
            // The sender lives as long as `self`.
            let _ = drains.changed().await;
        }
    }
}

impl Coordinator {
    /// Draining ends the node's running tests as `inconc`, and moves those that wait.
    pub(crate) async fn drain(
        &self,
        name: &str,
        drained: bool,
        caller: &Caller,
    ) -> Result<NodeStatus, Error> {
        self.node(name)?;
        self.store.set_drained(name, drained).await?;
        self.nodes.set_drained(name, drained);
        caller.concerns(format_args!("{name}{}", if drained { "" } else { ", undone" }));
        self.node(name)
    }
}
