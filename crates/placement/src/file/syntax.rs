//! The shape of a problem file.

use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};

use crate::Error;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a problem with `max_profit`, `nodes` and `testers`")]
pub(super) struct File {
    pub max_profit: i64,
    pub nodes: Vec<Node>,
    pub links: Option<Vec<LinkEntry>>,
    #[serde(default)]
    pub weights: Entries<u32>,
    pub testers: Vec<Tester>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a node with `name` and `capacity`")]
pub(super) struct Node {
    pub name: String,
    #[serde(default)]
    pub capacity: Entries<Amount>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a link with `between` and `length`")]
pub(super) struct LinkEntry {
    pub between: [String; 2],
    pub length: Option<u32>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a tester with `name`, and `needs` and `targets` or `options`"
)]
pub(super) struct Tester {
    pub name: String,
    #[serde(default)]
    pub needs: Entries<Amount>,
    #[serde(default)]
    pub targets: Vec<String>,
    #[serde(default)]
    pub forbidden: Vec<String>,
    pub options: Option<Entries<Choice>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an option with `profit` and `needs`")]
pub(super) struct Choice {
    pub profit: i64,
    #[serde(default)]
    pub needs: Entries<Amount>,
}

#[derive(Clone, Copy)]
pub(super) struct Amount(pub u64);

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_u64(Amount(0))
    }
}

/// The type is its own visitor, which exists to say what is expected in plain words.
impl Visitor<'_> for Amount {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a whole number, 0 or more")
    }

    fn visit_u64<E>(self, amount: u64) -> Result<Self, E> {
        Ok(Self(amount))
    }
}

/// A map in file order. Unlike the standard maps, it refuses a repeated key.
pub(super) struct Entries<V>(pub Vec<(String, V)>);

impl<V> Default for Entries<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Entries<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(EntriesVisitor(PhantomData))
    }
}

struct EntriesVisitor<V>(PhantomData<V>);

impl<'de, V: Deserialize<'de>> Visitor<'de> for EntriesVisitor<V> {
    type Value = Entries<V>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut entries: Vec<(String, V)> = Vec::with_capacity(1);
        while let Some(entry) = map.next_entry()? {
            entries.push(entry);
        }
        let mut keys: Vec<&String> = entries.iter().map(|(key, _)| key).collect();
        keys.sort_unstable();
        match keys.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(de::Error::custom(format!("the key {:?} appears twice", pair[0]))),
            None => Ok(Entries(entries)),
        }
    }
}

pub(super) fn read(text: &str) -> Result<File, Error> {
    let text = text.trim_start_matches('\u{feff}');
    // YAML includes JSON, but the JSON reader is many times faster on large problems.
    if let Ok(file) = serde_json::from_str(text) {
        return Ok(file);
    }
    insitu_config::yaml::from_str(text).map_err(Error::Syntax)
}
