//! Values as a test writes them: JSON whose text may have `{{ }}` holes.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, MapAccess, SeqAccess, value::MapAccessDeserializer},
};
use serde_json::Number;

use super::{Pairs, TemplateVisitor, number::unmarked};
use crate::{Invalid, Template, template::TEMPLATE};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Json {
    Null,
    Bool(bool),
    Number(Number),
    /// A number that is kept as it was typed, in its [marked](super::number) form.
    Digits(Box<str>),
    Text(Template),
    List(Vec<Json>),
    Map(Pairs<Template, Json>),
}

/// Text, or a list of texts. What looks like a number stays as it was typed.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Text(Json);

/// The newtype name by which the YAML reader knows that a value may be used as text or as a number.
pub const CELL: &str = "Cell";

/// The newtype name by which the YAML reader knows to keep a number as it was typed.
pub const OPERAND: &str = "Operand";

/// A value in a parameter table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cell(pub Json);

/// A value that a matcher compares with: [`Json`] or [`Text`].
pub trait Operand: Sized {
    /// Whether `1.10` is the text as typed, not a number.
    const AS_TYPED: bool;

    fn from_json(json: Json) -> Result<Self, Invalid>;

    fn json(&self) -> &Json;
}

impl Operand for Json {
    const AS_TYPED: bool = false;

    fn from_json(json: Json) -> Result<Self, Invalid> {
        Ok(json)
    }

    fn json(&self) -> &Json {
        self
    }
}

impl Operand for Text {
    const AS_TYPED: bool = true;

    fn from_json(json: Json) -> Result<Self, Invalid> {
        let text = match json {
            Json::Null => String::new(),
            Json::Bool(value) => value.to_string(),
            Json::Number(number) => number.to_string(),
            Json::Digits(marked) => unmarked(&marked).unwrap_or_default().into(),
            Json::Map(_) => {
                return Err(Invalid::new(
                    "found keys and values where text should be",
                    "put quotes around text that starts with `{`",
                ));
            }
            Json::Text(_) | Json::List(_) => return Ok(Self(json)),
        };
        text.parse().map(|text| Self(Json::Text(text)))
    }

    fn json(&self) -> &Json {
        &self.0
    }
}

impl Text {
    /// The one text, or each of the list.
    pub fn items(&self) -> impl Iterator<Item = &Template> {
        let items = self.0.items();
        items.iter().filter_map(|item| if let Json::Text(text) = item { Some(text) } else { None })
    }
}

impl Json {
    /// The elements of a list, or else the one value.
    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            one => std::slice::from_ref(one),
        }
    }

    pub fn templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>) {
        match self {
            Self::Text(text) => visit(text),
            Self::List(items) => items.iter().for_each(|item| item.templates(visit)),
            Self::Map(pairs) => pairs.iter().for_each(|(key, value)| {
                visit(key);
                value.templates(visit);
            }),
            Self::Null | Self::Bool(_) | Self::Number(_) | Self::Digits(_) => {}
        }
    }
}

/// Says what a [`ValueVisitor`] makes of a scalar or list, and of keys and values.
pub(super) trait FromValue<'de>: Sized {
    type Item: Operand + Deserialize<'de>;

    fn from_item(item: Self::Item) -> Self;

    fn from_map<A: MapAccess<'de>>(map: A) -> Result<Self, A::Error>;
}

/// The one visitor behind operands and matchers. An untagged enum would lose the file's positions.
pub(super) struct ValueVisitor<T>(std::marker::PhantomData<T>);

impl<'de, T: FromValue<'de>> ValueVisitor<T> {
    pub fn read<D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
        let name = if T::Item::AS_TYPED { TEMPLATE } else { OPERAND };
        from.deserialize_newtype_struct(name, Self(std::marker::PhantomData))
    }

    fn found<E: de::Error>(json: Json) -> Result<T, E> {
        T::Item::from_json(json).map(T::from_item).map_err(E::custom)
    }
}

impl<'de, T: FromValue<'de>> de::Visitor<'de> for ValueVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, from: D) -> Result<T, D::Error> {
        from.deserialize_any(self)
    }

    fn visit_unit<E: de::Error>(self) -> Result<T, E> {
        Self::found(Json::Null)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<T, E> {
        Self::found(Json::Bool(value))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<T, E> {
        Self::found(Json::Number(value.into()))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<T, E> {
        Self::found(Json::Number(value.into()))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<T, E> {
        let number = Number::from_f64(value).ok_or_else(|| E::custom("JSON has no such number"))?;
        Self::found(Json::Number(number))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        if unmarked(text).is_some() {
            return Self::found(Json::Digits(text.into()));
        }
        Self::found(Json::Text(text.parse().map_err(E::custom)?))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<T, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element::<T::Item>()? {
            items.push(item.json().clone());
        }
        Self::found(Json::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::from_map(map)
    }
}

macro_rules! operand {
    ($type:ident, $schema:tt) => {
        impl<'de> FromValue<'de> for $type {
            type Item = Self;

            fn from_item(item: Self) -> Self {
                item
            }

            fn from_map<A: MapAccess<'de>>(map: A) -> Result<Self, A::Error> {
                let pairs = Pairs::deserialize(MapAccessDeserializer::new(map))?;
                Self::from_json(Json::Map(pairs)).map_err(de::Error::custom)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                ValueVisitor::read(from)
            }
        }

        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

operand!(Json, { "description": "Any value. Text may hold {{ name }}" });
operand!(Text, {
    "description": "Text, or a list of texts, which may hold {{ name }}",
    "not": { "type": "object" },
});

/// Reads `key: null` as a null value, not as a missing key.
pub(super) fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

/// Refuses `key:` with nothing after it, which would be read as if the key were not there.
pub(crate) fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<T, D::Error> {
    let empty = || {
        Invalid::new("this key has no value, so it checks nothing", "give one (\"\" is empty text)")
    };
    Option::deserialize(from)?.ok_or_else(|| de::Error::custom(empty()))
}
