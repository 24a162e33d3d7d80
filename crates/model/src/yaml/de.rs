//! Reads typed values from a document's tree.

use std::borrow::Cow;

use serde::de::{
    self, DeserializeSeed, Deserializer, Error as _, IntoDeserializer, MapAccess, SeqAccess,
    Visitor, value::MapAccessDeserializer,
};

use super::{
    Document, Environment, Error, Position,
    tree::{Node, Typed, Value},
};
use crate::{Template, step::CELL, template::TEMPLATE};

#[derive(Clone, Copy)]
pub(super) struct Reader<'r, 'a> {
    pub document: &'r Document<'a>,
    pub environment: Environment<'r>,
    pub node: &'r Node<'a>,
}

impl<'r, 'a> Reader<'r, 'a> {
    /// Reads this node, and gives its position to an error that has none yet.
    pub fn read<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self).map_err(|error| self.place(error))
    }

    fn place(self, mut error: Error) -> Error {
        let offset = self.node.offset as usize;
        error.position.get_or_insert_with(|| Position::of(self.document.text, offset));
        error
    }

    fn at(self, node: &'r Node<'a>) -> Self {
        Self { node, ..self }
    }

    fn is_null(self) -> bool {
        matches!(self.node.value, Value::Typed(Typed::Null, _))
    }

    /// The scalar as typed, if this is one.
    fn spelling(self) -> Option<&'r str> {
        match &self.node.value {
            Value::Text(text) => Some(text),
            Value::Typed(_, rank) => self.document.spelling(*rank).filter(|text| !text.is_empty()),
            _ => None,
        }
    }

    fn with_environment(self, text: &str) -> Result<Option<Template>, Error> {
        if !text.contains("{{") || !text.contains("env.") {
            return Ok(None);
        }
        let lookup = |name: &str| {
            let Some(variable) = name.strip_prefix("env.") else { return Ok(None) };
            (self.environment)(variable).map(Some).ok_or_else(|| {
                Error::new(
                    format!("the environment variable {variable} is not set"),
                    format!("set it before you start insitu: export {variable}=…"),
                )
            })
        };
        text.parse::<Template>().map_err(Error::custom)?.fill(lookup).map(Some)
    }

    fn template_text(self, text: &'r str) -> Result<Cow<'r, str>, Error> {
        Ok(self.with_environment(text)?.map_or(text.into(), |filled| filled.to_string().into()))
    }

    fn plain_text(self, text: &'r str) -> Result<Cow<'r, str>, Error> {
        match self.with_environment(text)? {
            Some(filled) => filled.render(|name| Ok(format!("{{{{ {name} }}}}"))).map(Cow::from),
            None => Ok(text.into()),
        }
    }

    /// Quoted numbers, and numbers from the environment, count where a number is expected.
    fn number<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if let Value::Text(text) = &self.node.value {
            let text = self.plain_text(text)?;
            if let Ok(number) = text.trim().parse() {
                return visitor.visit_i64(number);
            } else if let Some(number) = text.trim().parse().ok().filter(|n: &f64| n.is_finite()) {
                return visitor.visit_f64(number);
            }
        }
        self.deserialize_any(visitor)
    }

    /// As a number `1.10` is 1.1, which is wrong if it is a version that goes into a path.
    fn refuse_ambiguous_number(self) -> Result<(), Error> {
        let Value::Typed(Typed::Float(number), _) = self.node.value else { return Ok(()) };
        let number = serde_json::Value::from(number).to_string();
        match self.spelling().filter(|typed| *typed != number) {
            Some(typed) => Err(Error::new(
                format!("`{typed}` could be a number or text"),
                format!("write {number} or \"{typed}\""),
            )),
            None => Ok(()),
        }
    }

    fn items<'de, V: Visitor<'de>>(
        self,
        items: &'r [Node<'a>],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let mut access = Items { reader: self, rest: items.iter() };
        let value = visitor.visit_seq(&mut access)?;
        match access.rest.next() {
            Some(extra) => Err(self.at(extra).place(Error::new("one value too many", "remove it"))),
            None => Ok(value),
        }
    }

    fn entries(self) -> Entries<'r, 'a> {
        Entries { reader: self, rest: self.node.entries().into_iter(), value: self.node }
    }
}

macro_rules! numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.number(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Reader<'_, '_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.node.value {
            Value::Text(text) => visitor.visit_str(&self.template_text(text)?),
            Value::Typed(Typed::Null, _) => visitor.visit_unit(),
            Value::Typed(Typed::Bool(value), _) => visitor.visit_bool(*value),
            Value::Typed(Typed::Unsigned(value), _) => visitor.visit_u64(*value),
            Value::Typed(Typed::Signed(value), _) => visitor.visit_i64(*value),
            Value::Typed(Typed::Float(value), _) if value.is_finite() => visitor.visit_f64(*value),
            Value::Typed(..) => {
                Err(Error::new("this number does not fit in 64 bits", "put quotes around it"))
            }
            Value::List(items) => self.items(items, visitor),
            Value::Map(_) => visitor.visit_map(self.entries()),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.spelling() {
            Some(text) => visitor.visit_str(&self.plain_text(text)?),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if name == CELL {
            self.refuse_ambiguous_number()?;
        }
        match (name == TEMPLATE).then(|| self.spelling()).flatten() {
            Some(text) => visitor.visit_str(&self.template_text(text)?),
            None => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if let Value::Text(text) = &self.node.value {
            match self.plain_text(text)?.to_lowercase().as_str() {
                "true" | "yes" | "on" => return visitor.visit_bool(true),
                "false" | "no" | "off" => return visitor.visit_bool(false),
                _ => {}
            }
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.node.value {
            Value::List(items) => self.items(items, visitor),
            _ if self.is_null() => self.items(&[], visitor),
            _ => self.items(std::slice::from_ref(self.node), visitor),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.node.value {
            Value::List(_) => Err(Error::invalid_type(de::Unexpected::Seq, &visitor)),
            _ if self.is_null() => visitor.visit_map(self.entries()),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        choices: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if let Value::Map(_) = self.node.value {
            if self.node.entries().len() != 1 {
                let remedy = format!("keep exactly one of: {}", choices.join(", "));
                return Err(Error::new("one key is expected here", remedy));
            }
            return visitor.visit_enum(MapAccessDeserializer::new(self.entries()));
        }
        let Some(word) = self.spelling() else { return self.deserialize_any(visitor) };
        let word = self.plain_text(word)?;
        let bare = |text: &str| text.replace(['-', '_', ' '], "").to_lowercase();
        let choice = choices.iter().find(|choice| bare(choice) == bare(&word));
        visitor.visit_enum(choice.map_or(&*word, |choice| choice).into_deserializer())
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    numbers! {
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_i8
        deserialize_i16 deserialize_i32 deserialize_i64 deserialize_f32 deserialize_f64
    }

    serde::forward_to_deserialize_any! {
        char bytes byte_buf unit unit_struct tuple tuple_struct identifier
    }
}

struct Items<'r, 'a> {
    reader: Reader<'r, 'a>,
    rest: std::slice::Iter<'r, Node<'a>>,
}

impl<'de> SeqAccess<'de> for Items<'_, '_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        self.rest.next().map(|item| self.reader.at(item).read(seed)).transpose()
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.rest.len())
    }
}

struct Entries<'r, 'a> {
    reader: Reader<'r, 'a>,
    rest: std::vec::IntoIter<&'r (Node<'a>, Node<'a>)>,
    value: &'r Node<'a>,
}

impl<'de> MapAccess<'de> for Entries<'_, '_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        // Top-level `x-` keys hold anchors, as in Compose files.
        let at_top = self.reader.document.is_root(self.reader.node);
        let is_anchor_store = |key: &Node| {
            at_top && matches!(&key.value, Value::Text(name) if name.starts_with("x-"))
        };
        let Some((key, value)) = self.rest.find(|(key, _)| !is_anchor_store(key)) else {
            return Ok(None);
        };
        self.value = value;
        self.reader.at(key).read(seed).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.reader.at(self.value).read(seed)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.rest.len())
    }
}
