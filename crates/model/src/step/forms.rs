//! Compact containers. A file may hold a hundred thousand steps, so each byte of a step counts.

use std::{borrow::Cow, fmt, marker::PhantomData, str::FromStr};

use derive_more::Deref;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{
        self, MapAccess, SeqAccess,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};

use crate::{Invalid, Piece, TEMPLATE, Template};

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Keys and values in the order of the file.
#[derive(Clone, Debug, PartialEq, Deref)]
#[deref(forward)]
pub struct Pairs<K, V>(Box<[(K, V)]>);

impl<K, V> Default for Pairs<K, V> {
    fn default() -> Self {
        Self(Box::default())
    }
}

impl<K, V> Pairs<K, V> {
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }
}

impl<K, V> FromIterator<(K, V)> for Pairs<K, V> {
    fn from_iter<T: IntoIterator<Item = (K, V)>>(pairs: T) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl<K: Serialize, V: Serialize> Serialize for Pairs<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(key, value)| (key, value)))
    }
}

impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Deserialize<'de> for Pairs<K, V> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(PairsVisitor(PhantomData))
    }
}

struct PairsVisitor<K, V>(PhantomData<(K, V)>);

impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> de::Visitor<'de> for PairsVisitor<K, V> {
    type Value = Pairs<K, V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("keys and values")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut pairs = Vec::with_capacity(1);
        while let Some(pair) = map.next_entry()? {
            pairs.push(pair);
        }
        Ok(Pairs(pairs.into()))
    }
}

impl<K, V: JsonSchema> JsonSchema for Pairs<K, V> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("MapOf{}", V::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object", "additionalProperties": generator.subschema_for::<V>() })
    }
}

/// Settings that one piece of text can stand for, as `http: /health` does for `{ path: /health }`.
pub trait Shorthand: Sized {
    /// Whether `1.10` and `true` are such text too.
    const AS_TYPED: bool = false;

    fn expand(text: Template) -> Result<Self, Invalid>;
}

/// Settings, written in full or as their [`Shorthand`].
#[derive(Clone, Debug, PartialEq, Serialize, Deref)]
#[serde(transparent)]
#[deref(forward)]
pub struct Short<T>(Box<T>);

impl<'de, T: Shorthand + Deserialize<'de>> Deserialize<'de> for Short<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let settings = if T::AS_TYPED {
            from.deserialize_newtype_struct(TEMPLATE, ShortVisitor(PhantomData))
        } else {
            from.deserialize_any(ShortVisitor(PhantomData))
        };
        settings.map(|settings| Self(Box::new(settings)))
    }
}

struct ShortVisitor<T>(PhantomData<T>);

impl<'de, T: Shorthand + Deserialize<'de>> de::Visitor<'de> for ShortVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, or keys and values")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, from: D) -> Result<T, D::Error> {
        from.deserialize_any(self)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().and_then(T::expand).map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map))
    }
}

impl<T: JsonSchema> JsonSchema for Short<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Short{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "string" }, generator.subschema_for::<T>()] })
    }
}

/// Reads a list of words, or a program's name alone. A whole command line would be taken for a name.
pub(crate) fn command<'de, D: Deserializer<'de>, W: Word>(from: D) -> Result<Vec<W>, D::Error> {
    from.deserialize_any(CommandVisitor(PhantomData))
}

pub(crate) trait Word: FromStr<Err: fmt::Display> + de::DeserializeOwned {
    fn has_space(&self) -> bool;
}

impl Word for String {
    fn has_space(&self) -> bool {
        self.contains(char::is_whitespace)
    }
}

impl Word for Template {
    fn has_space(&self) -> bool {
        self.pieces()
            .iter()
            .any(|piece| matches!(piece, Piece::Text(text) if text.contains(char::is_whitespace)))
    }
}

struct CommandVisitor<W>(PhantomData<W>);

impl<'de, W: Word> de::Visitor<'de> for CommandVisitor<W> {
    type Value = Vec<W>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of a program and its arguments")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(Vec::new())
    }

    /// `true` and `false` are programs too.
    fn visit_bool<E: de::Error>(self, name: bool) -> Result<Self::Value, E> {
        self.visit_str(&name.to_string())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        let program: W = text.parse().map_err(E::custom)?;
        if program.has_space() {
            return Err(E::custom(Invalid::new(
                "no shell splits this command into words",
                "write a list, such as [pytest, -q, smoke/]",
            )));
        }
        Ok(vec![program])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, words: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(words))
    }
}
