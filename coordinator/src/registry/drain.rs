//! Taking a node out of use for tests.

use insitu_model::Part;

use super::Registry;

impl Registry {
    pub fn set_drained(&self, name: &str, drained: bool) {
        self.state.lock().nodes.entry(name.into()).or_default().drained = drained;
        self.drains.send_replace(());
    }

    /// Waits until the node of one of these parts is drained, and returns its name.
    pub async fn until_drained<'a>(&self, parts: &'a [Part]) -> &'a str {
        let mut drains = self.drains.subscribe();
        loop {
            let drained = {
                let state = self.state.lock();
                parts
                    .iter()
                    .find(|part| state.nodes.get(&part.node).is_some_and(|node| node.drained))
            };
            if let Some(part) = drained {
                return &part.node;
            }
            // The sender lives as long as `self`.
            let _ = drains.changed().await;
        }
    }
}
