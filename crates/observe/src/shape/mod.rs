//! The fields and types of JSON replies, with how often each was seen.

mod change;
mod outline;

use std::{
    collections::{BTreeMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::names::is_field_name;

/// In place of a field's name: the elements of a list, and the members whose keys are values.
const ELEMENTS: &str = "[]";
const ANY_KEY: &str = "*";

const MAX_DEPTH: usize = 12;
const MAX_FIELDS: usize = 256;
/// Of each list and each object.
const MAX_READ: usize = 1000;
const MAX_READ_ELEMENTS: usize = 20;
/// Replies are told apart by their fields down to here.
const TELLING_DEPTH: usize = 3;

const TYPES: [&str; 7] = ["null", "boolean", "number", "string", "array", "object", "not JSON"];
const NULL: usize = 0;
const OBJECT: usize = 5;
const NOT_JSON: usize = 6;

/// One place in the replies of a route.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Shape {
    /// How many values of each of [`TYPES`] there were.
    types: [u64; TYPES.len()],
    /// How many replies had any.
    pub replies: u64,
    /// How often a reply had more or fewer of them than the one before. Few changes mean that the
    /// replies showed the same data again and again.
    changes: u64,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    fields: BTreeMap<String, Shape>,
    /// Some fields found no room, so one that is missing may have been there.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_partial: bool,
    /// The number of the latest reply that had any, how many it had, and how many the one before had.
    #[serde(skip)]
    latest: (u64, u64, u64),
}

impl Shape {
    /// `room` is how many more places may be added.
    pub fn add_reply(&mut self, json: Option<&Value>, room: &mut usize) {
        match json {
            Some(json) => self.add(json, self.replies + 1, 0, room),
            None => {
                self.types[NOT_JSON] += 1;
                self.replies += 1;
            }
        }
    }

    fn add(&mut self, value: &Value, reply: u64, depth: usize, room: &mut usize) {
        let (latest, count, count_before) = self.latest;
        if latest != reply {
            self.replies += 1;
            self.changes += u64::from(latest + 1 != reply || count != count_before);
            self.latest = (reply, 0, count);
        }
        self.latest.1 += 1;
        self.types[match value {
            Value::Null => NULL,
            Value::Bool(_) => 1,
            Value::Number(_) => 2,
            Value::String(_) => 3,
            Value::Array(_) => 4,
            Value::Object(_) => OBJECT,
        }] += 1;
        match value {
            _ if depth == MAX_DEPTH => {}
            Value::Array(elements) => {
                for element in elements.iter().take(MAX_READ_ELEMENTS) {
                    self.add_at(ELEMENTS, element, reply, depth, room);
                }
            }
            Value::Object(members) => {
                self.is_partial |= members.len() > MAX_READ;
                for (key, member) in members.iter().take(MAX_READ) {
                    let is_name = self.fields.contains_key(key) || is_field_name(key);
                    let key = if is_name && key != ELEMENTS { key } else { ANY_KEY };
                    self.add_at(key, member, reply, depth, room);
                }
            }
            _ => {}
        }
    }

    fn add_at(&mut self, key: &str, value: &Value, reply: u64, depth: usize, room: &mut usize) {
        if let Some(field) = self.fields.get_mut(key) {
            field.add(value, reply, depth + 1, room);
        } else if *room > 0 && self.fields.len() < MAX_FIELDS {
            *room -= 1;
            self.fields.entry(key.into()).or_default().add(value, reply, depth + 1, room);
        } else {
            self.is_partial = true;
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.types
            .iter_mut()
            .zip(other.types)
            .for_each(|(own, more)| *own = own.saturating_add(more));
        self.replies = self.replies.saturating_add(other.replies);
        self.changes = self.changes.saturating_add(other.changes);
        self.is_partial |= other.is_partial;
        for (key, field) in &other.fields {
            self.fields.entry(key.clone()).or_default().merge(field);
        }
    }

    /// All members of an object as one, as for a map.
    fn members(&self) -> Self {
        let mut all = Self::default();
        self.fields.iter().filter(|(key, _)| *key != ELEMENTS).for_each(|(_, it)| all.merge(it));
        all.limit_replies(self.replies);
        all
    }

    fn limit_replies(&mut self, most: u64) {
        self.replies = self.replies.min(most);
        self.fields.values_mut().for_each(|field| field.limit_replies(most));
    }

    fn values(&self) -> f64 {
        self.types.iter().map(|&count| count as f64).sum()
    }

    /// The share of this place's objects that have the field.
    fn presence(&self, key: &str) -> f64 {
        let values = self.fields.get(key).map_or(0.0, Self::values);
        (values / (self.types[OBJECT] as f64).max(1.0)).min(1.0)
    }

    fn named(&self) -> impl Iterator<Item = (&String, &Self)> {
        self.fields.iter().filter(|(key, _)| ![ELEMENTS, ANY_KEY].contains(&key.as_str()))
    }

    pub fn has_json(&self) -> bool {
        self.replies > self.types[NOT_JSON]
    }

    /// Adds a hash of the path of each of the upper fields.
    pub fn field_paths(&self, paths: &mut HashSet<u64>) {
        self.paths_below(&DefaultHasher::new(), 0, paths);
    }

    fn paths_below(&self, above: &DefaultHasher, depth: usize, paths: &mut HashSet<u64>) {
        for (key, field) in self.fields.iter().filter(|_| depth < TELLING_DEPTH) {
            let mut path = above.clone();
            key.hash(&mut path);
            paths.extend((key != ELEMENTS).then(|| path.finish()));
            field.paths_below(&path, depth + 1, paths);
        }
    }
}
