//! Other tools' YAML as a tree that can be merged, in which each value knows its file and line.
//!
//! Unlike a system file, it may hold several documents and `!` tags, and `{{ }}` means nothing.

use std::path::Path;

use indexmap::IndexMap;
use insitu_config::yaml;

use crate::{Location, Result, files::Files};

#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub place: Location,
    /// Compose's `!reset` or `!override`.
    pub tag: Option<Tag>,
    /// Its text holds the value of a secret.
    pub is_secret: bool,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    /// Numbers and booleans too.
    Text(String),
    List(Vec<Node>),
    Map(Box<IndexMap<String, Node>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    Reset,
    Override,
}

impl Node {
    pub fn new(value: Value, place: &Location) -> Self {
        Self { value, place: place.clone(), tag: None, is_secret: false }
    }

    pub fn map(entries: impl IntoIterator<Item = (String, Self)>, place: &Location) -> Self {
        Self::new(Value::Map(Box::new(entries.into_iter().collect())), place)
    }

    /// Other text from the same source.
    pub fn with_text(&self, text: impl Into<String>) -> Self {
        Self { is_secret: self.is_secret, ..Self::new(Value::Text(text.into()), &self.place) }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    pub fn as_map_mut(&mut self) -> Option<&mut IndexMap<String, Self>> {
        match &mut self.value {
            Value::Map(entries) => Some(entries),
            _ => None,
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        match &self.value {
            Value::Map(entries) => entries.get(key),
            _ => None,
        }
    }

    /// Follows keys that are joined by dots. An empty value counts as none.
    pub fn at(&self, path: &str) -> Option<&Self> {
        path.split('.').try_fold(self, Self::get).filter(|node| !matches!(node.value, Value::Null))
    }

    pub fn text_at(&self, path: &str) -> Option<&str> {
        self.at(path)?.text().filter(|text| !text.is_empty())
    }

    pub fn flag_at(&self, path: &str) -> Option<bool> {
        let text = self.text_at(path)?.to_lowercase();
        Some(matches!(text.as_str(), "true" | "yes" | "y" | "on"))
    }

    /// A single value counts as a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            Value::Null => &[],
            _ => std::slice::from_ref(self),
        }
    }

    pub fn items_at(&self, path: &str) -> &[Self] {
        self.at(path).map_or(&[], Self::items)
    }

    pub fn entries_at(&self, path: &str) -> impl Iterator<Item = (&str, &Self)> + use<'_> {
        let entries = self.at(path).and_then(|node| match &node.value {
            Value::Map(entries) => Some(entries.iter()),
            _ => None,
        });
        entries.into_iter().flatten().map(|(key, node)| (key.as_str(), node))
    }

    pub fn port(&self) -> Result<u16> {
        let port = self.text().and_then(|text| text.trim().parse().ok()).filter(|&port| port > 0);
        port.ok_or_else(|| self.place.error("this is not a port; write a number from 1 to 65535"))
    }

    /// Roughly the memory that a copy takes.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match &self.value {
                Value::Null => 0,
                Value::Text(text) => text.len(),
                Value::List(items) => items.iter().map(Self::size).sum(),
                Value::Map(map) => map.iter().map(|(key, node)| key.len() + node.size()).sum(),
            }
    }
}

/// The documents of a file, without empty ones.
pub fn parse(path: &Path, files: &Files) -> Result<Vec<Node>> {
    let (text, file) = (files.read(path)?, Location::of(path));
    let documents = yaml::parse(&text).map_err(|error| {
        file.at_line(error.position.map_or(0, |at| at.line)).error(error.to_string())
    })?;
    documents.iter().map(|root| expand(root, file.at_line(root.position.line), files)).collect()
}

/// Copies what aliases share, so that it can be changed. A map's value gets the place of its key.
fn expand(node: &yaml::Node, place: Location, files: &Files) -> Result<Node> {
    let value = match &node.value {
        _ if node.is_null() => Value::Null,
        yaml::Value::Plain(text) | yaml::Value::Text(text) => Value::Text(text.to_string()),
        yaml::Value::List(items) => {
            let item = |item: &yaml::Node| expand(item, place.at_line(item.position.line), files);
            Value::List(items.iter().map(item).collect::<Result<_>>()?)
        }
        yaml::Value::Map(_) => {
            let entries = node.entries().map(|(key, at, value)| {
                files.spend(size_of::<Node>() + key.len(), &place)?;
                Ok((key.to_string(), expand(value, place.at_line(at.line), files)?))
            });
            Value::Map(Box::new(entries.collect::<Result<_>>()?))
        }
        yaml::Value::Tagged(tagged) => {
            let tag = match tagged.0.as_str() {
                "reset" => Some(Tag::Reset),
                "override" => Some(Tag::Override),
                _ => None,
            };
            return Ok(Node { tag, ..expand(&tagged.1, place, files)? });
        }
    };
    let length = if let Value::Text(text) = &value { text.len() } else { 0 };
    files.spend(size_of::<Node>() + length, &place)?;
    Ok(Node::new(value, &place))
}
