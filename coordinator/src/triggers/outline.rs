//! As much of a system as it takes to tell what has changed.

use std::collections::{BTreeSet, HashSet};

use indexmap::IndexMap;
use insitu_model::{Address, Change, Component, Selection, System, Test};
use insitu_proto::v1::{self, Files};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Error;

/// The keys of a component that [`Shape`] keeps apart. `folder` differs between checkouts.
const NOT_SETTINGS: [&str; 9] =
    ["version", "node", "address", "instances", "calls", "reads", "stores", "watch", "folder"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outline {
    components: IndexMap<String, Shape>,
    tests: IndexMap<String, TestShape>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Shape {
    version: Option<String>,
    /// The node and address of each instance.
    places: Vec<(Option<String>, Option<Address>)>,
    /// Such as `calls nurse`.
    connections: BTreeSet<String>,
    /// A digest of all else, which is about how to test it.
    settings: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct TestShape {
    covers: Vec<String>,
    digest: String,
    /// Of a generated test: the parts of its model that it goes through, each with a digest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    basis: Vec<(String, String)>,
}

/// Of the generated tests that have passed.
struct Generated<'a> {
    parts: HashSet<&'a (String, String)>,
    digests: HashSet<&'a String>,
}

impl TestShape {
    fn of(test: &Test, files: Option<&Files>) -> Result<Self, Error> {
        let shared = digest(json!(test.covers), &[], files);
        let part = |(name, own): &(String, String)| (name.clone(), format!("{own}{shared:.16}"));
        Ok(Self {
            covers: test.covers.clone(),
            digest: digest(serde_json::to_value(test)?, &["folder"], files),
            basis: test.basis.iter().map(part).collect(),
        })
    }

    fn news(&self, before: Option<&Self>, passed: &Generated<'_>) -> Option<String> {
        let mut changed = self.basis.iter().filter(|part| !passed.parts.contains(part));
        match (before, changed.next()) {
            (_, Some((part, _))) => Some(match changed.count() {
                0 => format!("the model's {part} is new or changed"),
                more => format!("the model's {part} and {more} more are new or changed"),
            }),
            // The tests of a tour may have swapped their names.
            _ if !self.basis.is_empty() => (!passed.digests.contains(&self.digest))
                .then(|| "it takes a new way through the model".into()),
            (None, _) => Some("a new test".into()),
            (Some(before), _) => (before != self).then(|| "the test changed".into()),
        }
    }
}

/// What to retest, and why.
#[derive(Default)]
pub(super) struct Difference {
    pub selection: Selection,
    pub changes: Vec<Change>,
    /// By component, the version that is new.
    pub versions: IndexMap<String, String>,
}

fn digest(mut value: Value, without: &[&str], files: Option<&Files>) -> String {
    if let Value::Object(keys) = &mut value {
        keys.retain(|key, _| !without.contains(&key.as_str()));
    }
    let files = files.iter().flat_map(|files| &files.files);
    let files: Vec<_> = files.map(|file| (&file.path, &file.hash, file.executable)).collect();
    let mut whole = json!([value, files]);
    whole.sort_all_objects();
    insitu_state::content_hash(whole.to_string().as_bytes())
}

impl Shape {
    fn of(component: &Component, files: Option<&Files>) -> Result<Self, Error> {
        let instances = component.instances();
        let mut places: Vec<_> = instances
            .map(|(node, address)| (node.map(String::from), Some(address.clone())))
            .collect();
        if places.is_empty() {
            places.push((component.node.clone(), None));
        }
        let connections = component
            .connections()
            .into_iter()
            .flat_map(|(kind, names)| names.iter().map(move |name| format!("{kind} {name}")));
        Ok(Self {
            version: component.version.clone(),
            places,
            connections: connections.collect(),
            settings: digest(serde_json::to_value(component)?, &NOT_SETTINGS, files),
        })
    }

    fn compare(&self, name: &str, before: &Self, difference: &mut Difference) {
        let mut reasons = Vec::new();
        if self.version != before.version {
            let [old, new] = [before, self].map(|shape| shape.version.as_deref().unwrap_or("none"));
            reasons.push(format!("replaced: version {old} → {new}"));
            difference.versions.extend(self.version.clone().map(|new| (name.to_owned(), new)));
        }
        let gained =
            self.connections.difference(&before.connections).map(|new| format!("now {new}"));
        let lost = before.connections.difference(&self.connections);
        let rewired: Vec<_> = gained.chain(lost.map(|old| format!("no longer {old}"))).collect();
        if !rewired.is_empty() {
            reasons.push(format!("reconnected: {}", rewired.join(", ")));
        }
        let old_places: HashSet<_> = before.places.iter().collect();
        let new_places: Vec<_> =
            self.places.iter().filter(|place| !old_places.contains(place)).collect();
        let kept_all = self.places.len() - new_places.len() == old_places.len();
        if !new_places.is_empty() && !kept_all {
            let shown: Vec<_> = new_places.iter().map(|place| show_place(place)).collect();
            reasons.push(format!("moved to {}", shown.join(", ")));
        }
        if !reasons.is_empty() {
            difference.selection.changed.push(name.into());
            difference.changes.push(Change::new(name, reasons.join("; ")));
            return;
        }
        for address in new_places.into_iter().filter_map(|(_, address)| address.as_ref()) {
            difference.changes.push(Change::new(name, format!("a new instance at {address}")));
            difference
                .selection
                .new_instances
                .entry(name.into())
                .or_default()
                .push(address.clone());
        }
    }
}

fn show_place((node, address): &(Option<String>, Option<Address>)) -> String {
    match (node, address) {
        (Some(node), Some(address)) => format!("{address} on {node}"),
        (None, Some(address)) => address.to_string(),
        (node, None) => node.as_deref().unwrap_or("no node").into(),
    }
}

impl Outline {
    pub(super) fn of(system: &System, wire: &v1::Submission) -> Result<Self, Error> {
        let mut outline = Self { components: IndexMap::new(), tests: IndexMap::new() };
        for (name, component) in &system.components {
            outline
                .components
                .insert(name.clone(), Shape::of(component, wire.copy_files.get(name))?);
        }
        for (name, test) in system.all_tests() {
            outline.tests.insert(name.clone(), TestShape::of(test, wire.test_files.get(name))?);
        }
        Ok(outline)
    }

    pub(super) fn since(&self, passed: Option<&Self>) -> Difference {
        let mut difference = Difference::default();
        let mut resettled = BTreeSet::new();
        for (name, shape) in &self.components {
            let Some(before) = passed.and_then(|passed| passed.components.get(name)) else {
                difference.versions.extend(shape.version.clone().map(|new| (name.clone(), new)));
                if passed.is_some() {
                    difference.selection.changed.push(name.clone());
                    difference.changes.push(Change::new(name, "added"));
                }
                continue;
            };
            shape.compare(name, before, &mut difference);
            resettled.extend((shape.settings != before.settings).then_some(name));
        }
        let Some(passed) = passed else {
            difference.selection.everything = true;
            difference.changes.push(Change::new("everything", "no applied file has passed yet"));
            return difference;
        };
        for name in passed.components.keys().filter(|name| !self.components.contains_key(*name)) {
            difference.selection.removed.push(name.clone());
            difference.changes.push(Change::new(name, "removed"));
        }
        let generated = || passed.tests.values().filter(|test| !test.basis.is_empty());
        let generated = Generated {
            parts: generated().flat_map(|test| &test.basis).collect(),
            digests: generated().map(|test| &test.digest).collect(),
        };
        for (name, test) in &self.tests {
            let what = test.news(passed.tests.get(name), &generated).or_else(|| {
                let covered = test.covers.iter().find(|covered| resettled.contains(covered))?;
                Some(format!("the settings of {covered} changed"))
            });
            let Some(what) = what else { continue };
            difference.selection.changed_tests.push(name.clone());
            difference.changes.push(Change::new(name, what));
        }
        difference
    }
}
