//! Who watches what, what each watch last saw, and the triggers that follow from a difference.

mod assignments;
mod cluster;
mod outage;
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

use self::outage::OutageTimer;
use super::{
    inbox::{Inbox, log_failure},
    obstacle::{Kind, Obstacle},
    queue::Lateness,
};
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
    obstacles: Vec<Obstacle>,
    has_crashed: bool,
    instances: Vec<Instance>,
    outage: Option<OutageTimer>,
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
    pub fn obstacles(&self, system: &str, component: &str) -> Vec<Obstacle> {
        let of_watch = |(key, spec): (&String, &Spec)| match spec.source {
            Source::Kubernetes => match self.present.get(key).and_then(|all| all.get(ANYWHERE)) {
                Some(present) => present.obstacles.clone(),
                None => vec![spec.obstacle("", "Kubernetes has not answered yet", Kind::Pending)],
            },
            // The run asks for versions itself, through the agents that can tell.
            Source::Version => Vec::new(),
            _ => self.obstacles_on_nodes(key, spec),
        };
        self.of(system, component).flat_map(of_watch).collect()
    }

    fn obstacles_on_nodes(&self, key: &str, spec: &Spec) -> Vec<Obstacle> {
        let Some(present) = self.present.get(key) else { return Vec::new() };
        let known = self.known.get(key).into_iter().flatten();
        let seen_on: Vec<_> = known.filter(|(_, parts)| !parts.is_empty()).collect();
        let is_found = present.values().any(|it| it.sees_something);
        // A stopped container may be a leftover, while the real one is on a node whose agent is away.
        let is_in_doubt = seen_on.iter().any(|(node, _)| !present.contains_key(*node));
        let mut obstacles = Vec::new();
        for (node, it) in present {
            for mut obstacle in it.obstacles.iter().cloned() {
                // A container is missed only if no node has it now, and one has had it.
                let is_missed = !is_found && (!seen_on.is_empty() || obstacle.kind == Kind::Down);
                if !it.sees_something && is_in_doubt && !spec.nodes.contains(node) {
                    obstacle.kind = Kind::Pending;
                }
                obstacles.extend((it.sees_something || is_missed).then_some(obstacle));
            }
        }
        obstacles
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
        mut present: Present,
    ) {
        let Some(spec) = self.specs.get(key) else { return };
        let mut trigger = QueuedTrigger::new(&spec.system, spec.source, by.map(String::from));
        let before = self.last_seen(key, place);
        let is_first = before.is_none();
        if let Some(before) = before.filter(|_| !parts.is_empty()) {
            // Every container has the same parts, so a further one comes from a newer insitu.
            let is_fixed = spec.source == Source::Container && !before.is_empty();
            let differences = (parts.iter())
                .filter(|(name, now)| before.get(*name).map_or(!is_fixed, |then| then != *now));
            trigger.record.changes = differences
                .map(|(name, now)| {
                    Change::new(&spec.component, spec.describe(name, before.get(name), now))
                })
                .collect();
        }
        let last = self.present.get_mut(key).and_then(|places| places.remove(place));
        let was_unready = last.as_ref().is_some_and(|last| !last.obstacles.is_empty());
        if !trigger.record.changes.is_empty() {
            trigger.selection.changed.push(spec.component.clone());
        } else if was_unready
            && present.obstacles.is_empty()
            && let Some(queue) = self.inbox.queue(&spec.system)
            && let late = &mut *queue.late.lock()
            && late.contains_key(&spec.component)
        {
            let is_due =
                |name: &String, it: &mut _| *it != Lateness::Down || *name == spec.component;
            trigger.selection.changed.extend(late.extract_if(.., is_due).map(|(name, _)| name));
            trigger.record.changes.push(Change::new(&spec.component, "it is ready at last"));
        }
        // What has never told a version has not crashed: it may not be deployed yet.
        let was_up = spec.polled.is_none()
            || self.last_seen(key, place).is_some_and(|before| !before.is_empty());
        if present.has_crashed && was_up {
            let start = || OutageTimer::start(self.inbox.clone(), self.registry.clone(), spec);
            present.outage = Some(last.and_then(|last| last.outage).unwrap_or_else(start));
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
