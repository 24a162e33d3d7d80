//! Other tools' YAML as a tree that can be merged, in which each value knows its file and line.
//!
//! Unlike a system file, it may hold several documents and `!` tags, and `{{ }}` means nothing.

use std::{cell::Cell, fmt, path::Path};

use indexmap::IndexMap;
use insitu_model::yaml::runaway_bracket;
use serde::de::{self, DeserializeSeed, Deserializer, EnumAccess, VariantAccess};

use super::{Place, Result, files::Files};

#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub place: Place,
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
    pub fn new(value: Value, place: &Place) -> Self {
        Self { value, place: place.clone(), tag: None, is_secret: false }
    }

    pub fn map(entries: impl IntoIterator<Item = (String, Self)>, place: &Place) -> Self {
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
    let (text, file) = (files.read(path)?, Place::of(path));
    let line_ends: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let reader = Reader { text: &text, line_ends, line: Cell::new(1), file: &file, files };
    if let Some(offset) = runaway_bracket(&text) {
        return Err(file
            .at_line(reader.line_of(offset))
            .error("brackets are nested too deep here"));
    }
    let mut documents = Vec::new();
    for document in serde_yaml::Deserializer::from_str(&text) {
        let node = (&reader).deserialize(document).map_err(|error| {
            let place = file.at_line(error.location().map_or(0, |at| at.line()));
            // A value that does not fit its `!!` tag is the one fault that quotes the input.
            let mut cause = error.to_string();
            cause.truncate(cause.find(": string ").unwrap_or(cause.len()));
            place.error(format!("this is not valid YAML: {cause}"))
        })?;
        if !matches!(node.value, Value::Null) {
            documents.push(node);
        }
    }
    Ok(documents)
}

struct Reader<'a> {
    text: &'a str,
    line_ends: Vec<usize>,
    /// Of the latest text that the parser lent from the input. Other values stand close behind it.
    line: Cell<usize>,
    file: &'a Place,
    files: &'a Files,
}

impl Reader<'_> {
    fn line_of(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    fn here(&self) -> Place {
        self.file.at_line(self.line.get())
    }

    fn node<E: de::Error>(&self, value: Value, place: Place) -> std::result::Result<Node, E> {
        let length = if let Value::Text(text) = &value { text.len() } else { 0 };
        let spent = self.files.spend(size_of::<Node>() + length, &place);
        spent.map(|()| Node::new(value, &place)).map_err(|error| E::custom(error.cause))
    }
}

impl<'de> DeserializeSeed<'de> for &Reader<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> std::result::Result<Node, D::Error> {
        from.deserialize_any(self)
    }
}

macro_rules! as_text {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method<E: de::Error>(self, value: $kind) -> std::result::Result<Node, E> {
            self.node(Value::Text(value.to_string()), self.here())
        }
    )*};
}

impl<'de> de::Visitor<'de> for &Reader<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    as_text!(visit_str: &str, visit_bool: bool, visit_f64: f64);
    as_text!(visit_u64: u64, visit_i64: i64, visit_u128: u128, visit_i128: i128);

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> std::result::Result<Node, E> {
        let offset = text.as_ptr().addr().wrapping_sub(self.text.as_ptr().addr());
        self.line.set(self.line_of(offset));
        self.visit_str(text)
    }

    fn visit_unit<E: de::Error>(self) -> std::result::Result<Node, E> {
        self.node(Value::Null, self.here())
    }

    fn visit_none<E: de::Error>(self) -> std::result::Result<Node, E> {
        self.visit_unit()
    }

    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> std::result::Result<Node, A::Error> {
        let (name, content) = tagged.variant::<String>()?;
        let tag = match name.as_str() {
            "reset" => Some(Tag::Reset),
            "override" => Some(Tag::Override),
            _ => None,
        };
        Ok(Node { tag, ..content.newtype_variant_seed(self)? })
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> std::result::Result<Node, A::Error> {
        let (place, mut items) = (self.here(), Vec::new());
        while let Some(item) = list.next_element_seed(self)? {
            items.push(item);
        }
        self.node(Value::List(items), place)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> std::result::Result<Node, A::Error> {
        let (mut entries, mut merged) = (IndexMap::new(), Vec::new());
        let mut place = None;
        while let Some((key, mut node)) = map.next_entry_seed(self, self)? {
            place.get_or_insert_with(|| key.place.clone());
            node.place = key.place.clone();
            match (key.value, node.value) {
                (Value::Text(name), Value::List(maps)) if name == "<<" => merged.extend(maps),
                (Value::Text(name), value) if name == "<<" => merged.push(Node { value, ..node }),
                (Value::Text(name), _) if entries.contains_key(&name) => {
                    let cause =
                        format!("the key `{name}` is given again on line {}", key.place.line);
                    return Err(de::Error::custom(format!("{cause}, in the map")));
                }
                (Value::Text(name), value) => drop(entries.insert(name, Node { value, ..node })),
                _ => {
                    let cause =
                        "a key is not text (render a template first, as with `helm template`)";
                    return Err(de::Error::custom(cause));
                }
            }
        }
        for source in merged {
            let Value::Map(source) = source.value else {
                return Err(de::Error::custom("`<<` merges only keys and values"));
            };
            for (name, node) in *source {
                entries.entry(name).or_insert(node);
            }
        }
        self.node(Value::Map(Box::new(entries)), place.unwrap_or_else(|| self.here()))
    }
}
