//! Raises an alert when a node is lost or stays below its `keep_free`, and again when that is over.

use std::{
    collections::{BTreeMap, HashSet, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use insitu_model::{NodeState, NodeStatus, System, show_amount, some_of};
use insitu_store::Store;
use tokio::time::{Instant, sleep};

use crate::{api::Api, registry::Registry, webhook};

const RECHECK: Duration = Duration::from_secs(1);
/// Longer than an agent's restart, a failover, or a burst of business.
const ALERT_AFTER: Duration = Duration::from_secs(60);

/// A node, and the resource that it is short of. Without one, it is lost.
type Trouble = (String, Option<String>);

#[derive(Default)]
struct Alerts {
    raised: HashSet<Trouble>,
    /// Since when each has been otherwise than was last told.
    changing: BTreeMap<Trouble, Instant>,
}

pub(super) async fn watch_nodes(api: Arc<Api>, store: Arc<Store>) {
    let mut by_system = BTreeMap::<String, Alerts>::new();
    loop {
        sleep(RECHECK).await;
        let systems = api.triggers.inbox().applied_systems();
        for system in systems.iter().map(|applied| &applied.system) {
            let alerts = match by_system.entry(system.name.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let Ok(raised) = store.node_alerts(&system.name).await else { continue };
                    new.insert(Alerts { raised, ..Alerts::default() })
                }
            };
            let nodes = nodes_of(&api.registry, system);
            let present = nodes.iter().flat_map(troubles_of).collect();
            let patience = |node: &str| {
                system.nodes.get(node).and_then(|it| it.alert_after).map_or(ALERT_AFTER, |it| *it)
            };
            let mut news = alerts.advance(&present, patience, Instant::now());
            if news.is_empty() {
                continue;
            }
            // First, so that the next coordinator tells the end of every trouble that was told.
            if let Err(error) = store.set_node_alerts(&system.name, &alerts.raised).await {
                tracing::warn!("cannot store the alerts about nodes: {error}");
            }
            // One that has been drained or forgotten is not back.
            let names: HashSet<_> = nodes.iter().map(|node| &node.name).collect();
            news.retain(|(node, _)| names.contains(node));
            // A fleet that is cut off makes one message.
            if !news.is_empty() {
                let texts = some_of(news.into_iter().map(|(_, text)| text), 10);
                webhook::alert(system, None, &format!("{}: {texts}", system.name));
            }
        }
    }
}

/// A system that names no node may use any.
fn nodes_of(registry: &Registry, system: &System) -> Vec<NodeStatus> {
    let places = system.components.values().flat_map(|component| {
        component.instances().filter_map(|(node, _)| node).chain(component.node.as_deref())
    });
    let named: HashSet<&str> = places.chain(system.nodes.keys().map(String::as_str)).collect();
    let mut nodes = registry.statuses_for(system);
    nodes.extend(registry.absent_nodes(&nodes));
    nodes.retain(|node| !node.drained && (named.is_empty() || named.contains(node.name.as_str())));
    nodes
}

fn troubles_of(node: &NodeStatus) -> Vec<(Trouble, String)> {
    let name = &node.name;
    if node.state == NodeState::Lost {
        return vec![((name.clone(), None), format!("the node {name} is lost"))];
    }
    let shortages = node.keep_free.iter().filter_map(|(resource, kept)| {
        // A battery on mains power is not offered, as it cannot run out.
        let left =
            node.offered.get(resource).and(node.measured.get(resource)).filter(|&it| it < kept)?;
        let [left, kept] = [left, kept].map(|amount| show_amount(resource, amount));
        let text = format!(
            "the node {name} stays below its keep_free of {kept} of {resource}, with only {left} unused"
        );
        Some(((name.clone(), Some(resource.into())), text))
    });
    shortages.collect()
}

impl Alerts {
    /// Returns what has begun or ended, and has stayed so for its node's `patience`, each after its node.
    fn advance(
        &mut self,
        present: &BTreeMap<Trouble, String>,
        patience: impl Fn(&str) -> Duration,
        now: Instant,
    ) -> Vec<(String, String)> {
        let begun = present.keys().filter(|it| !self.raised.contains(*it));
        // Nothing is known of a lost node's resources.
        let is_over = |it: &&Trouble| {
            !present.contains_key(*it) && !present.contains_key(&(it.0.clone(), None))
        };
        let changing = begun.chain(self.raised.iter().filter(is_over));
        self.changing =
            changing.map(|it| (it.clone(), *self.changing.get(it).unwrap_or(&now))).collect();
        let due = self.changing.extract_if(.., |(node, _), since| now - *since >= patience(node));
        let news = due.map(|(trouble, _)| match (present.get(&trouble), &trouble) {
            (Some(text), _) => {
                self.raised.insert(trouble.clone());
                (trouble.0, text.clone())
            }
            (None, (node, resource)) => {
                self.raised.remove(&trouble);
                let text = match resource {
                    Some(resource) => format!("the node {node} no longer lacks {resource}"),
                    None => format!("the node {node} is back"),
                };
                (node.clone(), text)
            }
        });
        news.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_lasts_is_told_and_only_once() {
        let (mut alerts, start) = (Alerts::default(), Instant::now());
        let short = BTreeMap::from([(("n".into(), Some("cpu".into())), "short".into())]);
        let told = "..xx.xxxxxx.xx.....".chars().zip(0..).flat_map(|(state, second)| {
            let present = if state == 'x' { short.clone() } else { BTreeMap::new() };
            let news = alerts.advance(
                &present,
                |_| Duration::from_secs(3),
                start + Duration::from_secs(second),
            );
            news.into_iter().map(move |(_, text)| format!("{second}: {text}"))
        });
        assert_eq!(Vec::from_iter(told), ["8: short", "17: the node n no longer lacks cpu"]);
    }
}
