//! Who watches what, what each watch last saw, and the triggers that follow from a difference.

mod assignments;
mod cluster;
mod spec;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

pub(crate) use assignments::AgentWatches;
use insitu_model::{Address, Change, Instance, Source, System};
use insitu_store::{Digests, QueuedTrigger, TriggerWrite};
use parking_lot::Mutex;
use spec::Spec;

use super::inbox::{Inbox, log_failure};
use crate::registry::Registry;

/// The place of what looks the same from every node.
const ANYWHERE: &str = "";
const VERSION: &str = "version";

pub(super) struct Watches {
    inbox: Arc<Inbox>,
    registry: Arc<Registry>,
    /// By key.
    specs: BTreeMap<String, Spec>,
    /// By system and component, the keys of its watches.
    keys: HashMap<String, HashMap<String, Vec<String>>>,
    /// By key and place, the last thing seen. It is stored, and so outlasts every process.
    known: HashMap<String, HashMap<String, Digests>>,
    /// By key and place.
    present: HashMap<String, HashMap<String, Present>>,
    /// By node.
    agents: BTreeMap<String, assignments::Assignment>,
    /// By system.
    clusters: HashMap<String, cluster::Following>,
}

/// What a watch sees now.
#[derive(Default)]
struct Present {
    sees_something: bool,
    unready: Option<String>,
    instances: Vec<Instance>,
}

/// Starts and stops watches to match a system that was applied.
pub(super) fn update(shared: &Arc<Mutex<Watches>>, system: &System) {
    let specs = spec::all(system);
    let watches = &mut *shared.lock();
    let mut keys = HashMap::<_, Vec<_>>::new();
    for (key, spec) in &specs {
        keys.entry(spec.component.clone()).or_default().push(key.clone());
    }
    let before = watches.keys.insert(system.name.clone(), keys).unwrap_or_default();
    for key in before.into_values().flatten().filter(|key| !specs.contains_key(key)) {
        watches.specs.remove(&key);
        watches.known.remove(&key);
        watches.present.remove(&key);
        log_failure(watches.inbox.write(TriggerWrite::Unwatched(key)));
    }
    watches.follow_cluster(shared, &system.name, &specs);
    watches.specs.extend(specs);
    watches.assign();
}

impl Watches {
    pub fn new(inbox: Arc<Inbox>, registry: Arc<Registry>) -> Self {
        let (specs, keys, known, present, agents, clusters) = Default::default();
        Self { inbox, registry, specs, keys, known, present, agents, clusters }
    }

    /// Notes a version that a run is about to test.
    pub fn accept_version(
        &mut self,
        system: &str,
        component: &str,
        address: &Address,
        version: String,
    ) {
        let polls = |(_, spec): &(_, &Spec)| spec.polled.as_ref() == Some(address);
        let key = self.of(system, component).find(polls).map(|(key, _)| key.clone());
        if let Some(key) = key {
            self.remember(&key, ANYWHERE, Digests::from([(VERSION.into(), version)]));
        }
    }

    pub fn recall(&mut self, observations: Vec<(String, String, Digests)>) {
        for (key, place, parts) in observations {
            self.known.entry(key).or_default().insert(place, parts);
        }
    }

    fn of(
        &self,
        system: &str,
        component: &str,
    ) -> impl Iterator<Item = (&String, &Spec)> + use<'_> {
        let keys = self.keys.get(system).and_then(|components| components.get(component));
        keys.into_iter().flatten().filter_map(|key| self.specs.get_key_value(key))
    }

    /// Why a component is not ready, as far as its watches can tell.
    pub fn unready(&self, system: &str, component: &str) -> Option<String> {
        self.of(system, component).find_map(|(key, spec)| {
            let mut present: Vec<_> =
                self.present.get(key).into_iter().flat_map(HashMap::values).collect();
            if spec.source == Source::Kubernetes {
                let unread = Some("Kubernetes has not answered yet".into());
                return present.first().map_or(unread, |present| present.unready.clone());
            }
            // A container is missed only if no node has it now, and one has had it.
            let was_seen = || {
                self.known.get(key).is_some_and(|all| all.values().any(|parts| !parts.is_empty()))
            };
            if present.iter().any(|present| present.sees_something) || !was_seen() {
                present.retain(|present| present.sees_something);
            }
            present.iter().find_map(|present| present.unready.clone())
        })
    }

    /// By component, the instances that were found rather than declared.
    pub fn instances(&self, system: &str) -> HashMap<String, Vec<Instance>> {
        let components = self.keys.get(system).into_iter().flatten();
        let found = components.filter_map(|(component, keys)| {
            let mut present = keys.iter().filter_map(|key| self.present.get(key)?.get(ANYWHERE));
            let found = present.find(|present| !present.instances.is_empty())?;
            Some((component.clone(), found.instances.clone()))
        });
        found.collect()
    }

    fn last_seen(&self, key: &str, place: &str) -> Option<&Digests> {
        self.known.get(key)?.get(place)
    }

    fn remember(&mut self, key: &str, place: &str, parts: Digests) {
        if self.last_seen(key, place) != Some(&parts) {
            let places = self.known.entry(key.into()).or_default();
            if places.insert(place.into(), parts.clone()).is_none() {
                tracing::info!(watch = key.replace('\n', " "), place, "a watch began");
            }
            let observation =
                TriggerWrite::Observed { watch: key.into(), place: place.into(), digests: parts };
            log_failure(self.inbox.write(observation));
        }
    }

    /// The first observation is the baseline. Seeing nothing, as during a restart, is no change.
    fn observe(
        &mut self,
        (key, place): (&str, &str),
        by: Option<&str>,
        parts: Digests,
        present: Present,
    ) {
        let Some(spec) = self.specs.get(key) else { return };
        let mut trigger = QueuedTrigger::new(&spec.system, spec.source, by.map(String::from));
        let before = self.last_seen(key, place);
        let is_first = before.is_none();
        if let Some(before) = before.filter(|_| !parts.is_empty()) {
            let differences = parts.iter().filter(|(name, now)| before.get(*name) != Some(now));
            trigger.record.changes = differences
                .map(|(name, now)| {
                    Change::new(&spec.component, spec.describe(name, before.get(name), now))
                })
                .collect();
        }
        let was_unready = (self.present.get(key).and_then(|places| places.get(place)))
            .is_some_and(|before| before.unready.is_some());
        if !trigger.record.changes.is_empty() {
            trigger.selection.changed.push(spec.component.clone());
        } else if was_unready
            && present.unready.is_none()
            && let Some(queue) = self.inbox.queue(&spec.system)
            && let late = &mut *queue.late.lock()
            && late.contains(&spec.component)
        {
            trigger.selection.changed = std::mem::take(late);
            trigger.record.changes.push(Change::new(&spec.component, "it is ready at last"));
        }
        // The trigger is stored before the observation: a crash between the two repeats it, and loses nothing.
        if !trigger.selection.changed.is_empty() {
            log_failure(self.inbox.enqueue(trigger));
        }
        self.present.entry(key.into()).or_default().insert(place.into(), present);
        if is_first || !parts.is_empty() {
            self.remember(key, place, parts);
        }
    }
}
