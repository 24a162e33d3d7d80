//! What a test does at each component that it reaches. Thousands of tests may each reach thousands
//! of components, so the tests of a plan share one table of names.

use std::{
    borrow::Cow,
    fmt,
    sync::{Arc, OnceLock},
};

use indexmap::{IndexMap, IndexSet};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::System;

/// So many entries are searched in turn. Most look-ups are for where a test enters, which comes first.
const SEARCHED: usize = 32;

/// A map from components' names that keeps its order.
#[derive(Clone)]
pub struct ByComponent<T> {
    names: Arc<IndexSet<String>>,
    /// With positions in `names`.
    entries: Vec<(u32, T)>,
    sorted: OnceLock<Vec<(u32, T)>>,
}

impl<T: Copy> ByComponent<T> {
    /// From positions among the system's components.
    pub fn numbered(system: &System, entries: impl IntoIterator<Item = (usize, T)>) -> Self {
        let entries = entries.into_iter().map(|(number, value)| (number as u32, value)).collect();
        Self { names: system.names.clone(), entries, sorted: OnceLock::new() }
    }

    /// With positions among the system's components.
    pub fn numbers<'a>(&'a self, system: &'a System) -> impl Iterator<Item = (usize, T)> + 'a {
        let is_its_own = Arc::ptr_eq(&self.names, &system.names);
        self.entries.iter().filter_map(move |&(number, value)| {
            let number = number as usize;
            let number =
                if is_its_own { number } else { system.names.get_index_of(&self.names[number])? };
            Some((number, value))
        })
    }

    pub fn get(&self, name: &str) -> Option<&T> {
        let wanted = self.names.get_index_of(name)? as u32;
        let early = self.entries.iter().take(SEARCHED).find(|(number, _)| *number == wanted);
        let late = || {
            let sorted = self.sorted.get_or_init(|| {
                let mut sorted = self.entries.get(SEARCHED..).unwrap_or_default().to_vec();
                sorted.sort_by_key(|&(number, _)| number);
                sorted
            });
            sorted.get(sorted.binary_search_by_key(&wanted, |&(number, _)| number).ok()?)
        };
        early.or_else(late).map(|(_, value)| value)
    }

    pub fn contains_key(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &T)> {
        self.entries.iter().map(|(number, value)| (&self.names[*number as usize], value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.iter().map(|(name, _)| name)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(_, value)| value)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The entries that `keeps`, given each one's position and value.
    pub fn filtered(&self, keeps: impl Fn(usize, T) -> bool) -> Self {
        let kept = self.entries.iter().enumerate().filter(|(at, (_, value))| keeps(*at, *value));
        let entries = kept.map(|(_, entry)| *entry).collect();
        Self { names: self.names.clone(), entries, sorted: OnceLock::new() }
    }

    pub fn to_map(&self) -> IndexMap<String, T> {
        self.iter().map(|(name, value)| (name.clone(), *value)).collect()
    }
}

impl<T> Default for ByComponent<T> {
    fn default() -> Self {
        Self::from_iter([])
    }
}

impl<T> FromIterator<(String, T)> for ByComponent<T> {
    fn from_iter<I: IntoIterator<Item = (String, T)>>(entries: I) -> Self {
        let mut names = IndexSet::new();
        let number = |(name, value)| (names.insert_full(name).0 as u32, value);
        let entries = entries.into_iter().map(number).collect();
        Self { names: names.into(), entries, sorted: OnceLock::new() }
    }
}

impl<T: Copy + PartialEq> PartialEq for ByComponent<T> {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len()
            && (self.iter().eq(other.iter()) || self.to_map() == other.to_map())
    }
}

impl<T: Copy + fmt::Debug> fmt::Debug for ByComponent<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<T: Copy + Serialize> Serialize for ByComponent<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ByComponent<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(IndexMap::<String, T>::deserialize(deserializer)?.into_iter().collect())
    }
}

impl<T: JsonSchema> JsonSchema for ByComponent<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        IndexMap::<String, T>::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        IndexMap::<String, T>::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_early_and_late_entries_and_keeps_their_order() {
        let all: ByComponent<usize> = (0..100).rev().map(|it| (format!("c{it}"), it)).collect();
        let even = all.filtered(|_, value| value % 2 == 0);
        for number in 0..101 {
            let expected = (number < 100 && number % 2 == 0).then_some(&number);
            assert_eq!(even.get(&format!("c{number}")), expected);
        }
        let read: ByComponent<usize> =
            serde_json::from_str(&serde_json::to_string(&even).unwrap()).unwrap();
        assert!(read.iter().eq(even.iter()) && read == even && read != all);
    }
}
