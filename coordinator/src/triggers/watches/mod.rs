//! Who watches what, what each watch last saw, and the triggers that follow from a difference.

mod agents;
mod cluster;
mod spec;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

pub(crate) use agents::Attendance;
use insitu_model::{Address, Change, Instance, Source, System};
use spec::Spec;
pub(super) use spec::version_probe;

use super::{Request, log_failure};
use crate::{Coordinator, store::TriggerWrite};

/// By name, a digest or a version for each thing that a watch sees.
pub(crate) type Parts = BTreeMap<String, String>;

/// The place of what looks the same from every node.
const ANYWHERE: &str = "";
const VERSION: &str = "version";

#[derive(Default)]
pub(super) struct Watches {
    /// By key.
    specs: BTreeMap<String, Spec>,
    /// By system and component, the keys of its watches.
    keys: HashMap<String, HashMap<String, Vec<String>>>,
    /// By key and place, the last thing seen. It is stored, and so outlasts every process.
    known: HashMap<String, HashMap<String, Parts>>,
    /// By key and place.
    present: HashMap<String, HashMap<String, Present>>,
    /// By node.
    agents: BTreeMap<String, agents::Assignment>,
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
pub(super) fn update(coordinator: &Arc<Coordinator>, system: &System) {
    let specs = spec::all(system);
    let watches = &mut *coordinator.triggers.watches.lock();
    let mut keys = HashMap::<_, Vec<_>>::new();
    for (key, spec) in &specs {
        keys.entry(spec.component.clone()).or_default().push(key.clone());
    }
    let before = watches.keys.insert(system.name.clone(), keys).unwrap_or_default();
    for key in before.into_values().flatten().filter(|key| !specs.contains_key(key)) {
        watches.specs.remove(&key);
        watches.known.remove(&key);
        watches.present.remove(&key);
        log_failure(coordinator.write(TriggerWrite::Unwatched(key)));
    }
    watches.follow_cluster(coordinator, &system.name, &specs);
    watches.specs.extend(specs);
    watches.assign(coordinator);
}

/// Notes a version that a run is about to test.
pub(super) fn accept_version(
    coordinator: &Coordinator,
    system: &str,
    component: &str,
    address: &Address,
    version: String,
) {
    let watches = &mut *coordinator.triggers.watches.lock();
    let mut own = watches.of(system, component);
    let key =
        own.find(|(_, spec)| spec.polled.as_ref() == Some(address)).map(|(key, _)| key.clone());
    drop(own);
    if let Some(key) = key {
        watches.remember(coordinator, &key, ANYWHERE, Parts::from([(VERSION.into(), version)]));
    }
}

impl Watches {
    pub fn recall(&mut self, sights: Vec<(String, String, Parts)>) {
        for (key, place, parts) in sights {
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

    fn last_seen(&self, key: &str, place: &str) -> Option<&Parts> {
        self.known.get(key)?.get(place)
    }

    fn remember(&mut self, coordinator: &Coordinator, key: &str, place: &str, parts: Parts) {
        if self.last_seen(key, place) != Some(&parts) {
            let places = self.known.entry(key.into()).or_default();
            if places.insert(place.into(), parts.clone()).is_none() {
                tracing::info!(watch = key.replace('\n', " "), place, "a watch began");
            }
            let sight = TriggerWrite::Sight { watch: key.into(), place: place.into(), parts };
            log_failure(coordinator.write(sight));
        }
    }

    /// The first sight is the baseline. Seeing nothing, as during a restart, is no change.
    fn observe(
        &mut self,
        coordinator: &Coordinator,
        (key, place): (&str, &str),
        by: Option<&str>,
        parts: Parts,
        present: Present,
    ) {
        let Some(spec) = self.specs.get(key) else { return };
        let mut request = Request::new(&spec.system, spec.source, by.map(String::from));
        let before = self.last_seen(key, place);
        let is_first = before.is_none();
        if let Some(before) = before.filter(|_| !parts.is_empty()) {
            let differences = parts.iter().filter(|(name, now)| before.get(*name) != Some(now));
            request.record.changes = differences
                .map(|(name, now)| {
                    Change::new(&spec.component, spec.describe(name, before.get(name), now))
                })
                .collect();
        }
        let was_unready = (self.present.get(key).and_then(|places| places.get(place)))
            .is_some_and(|before| before.unready.is_some());
        if !request.record.changes.is_empty() {
            request.selection.changed.push(spec.component.clone());
        } else if was_unready
            && present.unready.is_none()
            && let Some(queue) = coordinator.queue(&spec.system)
            && let late = &mut *queue.late.lock()
            && late.contains(&spec.component)
        {
            request.selection.changed = std::mem::take(late);
            request.record.changes.push(Change::new(&spec.component, "it is ready at last"));
        }
        // The trigger is stored before the sight: a crash between the two repeats it, and loses nothing.
        if !request.selection.changed.is_empty() {
            log_failure(coordinator.enqueue(request));
        }
        self.present.entry(key.into()).or_default().insert(place.into(), present);
        if is_first || !parts.is_empty() {
            self.remember(coordinator, key, place, parts);
        }
    }
}
