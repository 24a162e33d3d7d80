//! Reads typed values from a document's tree.

use std::{borrow::Cow, marker::PhantomData};

use insitu_model::{
    Environment, TEMPLATE, Template,
    step::{CELL, OPERAND, number::Decimal},
};
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, Error as _, IntoDeserializer, MapAccess,
    SeqAccess, Visitor, value::MapAccessDeserializer,
};

use super::{
    Entry, Error, Node, Position, Value,
    number::{Number, as_typed, number, visit_number},
    parse,
};

/// Reads one document. `{{ env.X }}` is ordinary text.
pub fn from_str<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    read_document(text, None)
}

/// Reads one document, and fills in `{{ env.X }}`.
pub fn from_str_with<T: DeserializeOwned>(
    text: &str,
    environment: Environment<'_>,
) -> Result<T, Error> {
    read_document(text, Some(environment))
}

fn read_document<T: DeserializeOwned>(
    text: &str,
    environment: Option<Environment<'_>>,
) -> Result<T, Error> {
    let mut documents = parse(text)?;
    if let Some(second) = documents.get(1) {
        let error = Error::new("a second YAML document starts here", "remove the `---` above it");
        return Err(error.at(second.position));
    }
    let empty = Node { position: Position::START, value: Value::Plain("".into()) };
    let mut node = documents.pop().unwrap_or(empty);
    if let Value::Map(entries) = &mut node.value {
        // Top-level `x-` keys hold anchors, as in Compose files.
        *entries = entries.iter().filter(|entry| !entry.key.starts_with("x-")).cloned().collect();
    }
    Reader { environment, node: &node }.read(PhantomData)
}

#[derive(Clone, Copy)]
struct Reader<'r> {
    environment: Option<Environment<'r>>,
    node: &'r Node,
}

impl<'r> Reader<'r> {
    /// Reads this node, and gives its position to an error that has none yet.
    fn read<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self).map_err(|error| error.at(self.node.position))
    }

    /// The scalar as typed, if this is one.
    fn spelling(self) -> Option<&'r str> {
        match &self.node.value {
            Value::Text(text) => Some(text),
            Value::Plain(text) if !text.is_empty() => Some(text),
            _ => None,
        }
    }

    fn with_environment(self, text: &str) -> Result<Option<Template>, Error> {
        let Some(environment) =
            self.environment.filter(|_| text.contains("{{") && text.contains("env."))
        else {
            return Ok(None);
        };
        let lookup = |name: &str| {
            let Some(variable) = name.strip_prefix("env.") else { return Ok(None) };
            environment(variable).map(Some).ok_or_else(|| {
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
        if let Some(text) = self.spelling() {
            let text = self.plain_text(text)?;
            let whole = text.trim().parse().ok().map(Number::Integer);
            if let Some(number) = whole.or_else(|| number(text.trim())) {
                return visit_number(number, visitor);
            }
        }
        self.deserialize_any(visitor)
    }

    /// As a number `1.10` is 1.1, which is wrong if it is a version that goes into a path.
    fn refuse_ambiguous_number(self) -> Result<(), Error> {
        let Value::Plain(typed) = &self.node.value else { return Ok(()) };
        let Some(Number::Float(float)) = number(typed) else { return Ok(()) };
        match serde_json::Value::from(float).to_string() {
            // A float cannot stand for a long number, which is kept as it was typed.
            float if float == **typed || Decimal::parse(&float) != Decimal::parse(typed) => Ok(()),
            float => Err(Error::new(
                format!("`{typed}` could be a number or text"),
                format!("write {float} or \"{typed}\""),
            )),
        }
    }

    fn items<'de, V: Visitor<'de>>(self, items: &'r [Node], visitor: V) -> Result<V::Value, Error> {
        let mut access = Items { reader: self, rest: items.iter().enumerate() };
        let value = visitor.visit_seq(&mut access)?;
        match access.rest.next() {
            Some((_, extra)) => {
                Err(Error::new("one value too many", "remove it").at(extra.position))
            }
            None => Ok(value),
        }
    }

    fn entries<'de>(self) -> impl MapAccess<'de, Error = Error> + use<'de, 'r> {
        let entries = if let Value::Map(entries) = &self.node.value { &entries[..] } else { &[] };
        Entries { key: "", value: self, rest: entries.iter() }
    }
}

macro_rules! numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.number(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.node.value {
            _ if self.node.is_null() => visitor.visit_unit(),
            Value::Plain(text) => match &**text {
                "true" | "True" | "TRUE" => visitor.visit_bool(true),
                "false" | "False" | "FALSE" => visitor.visit_bool(false),
                _ if let Some(number) = number(text) => visit_number(number, visitor),
                _ => visitor.visit_str(&self.template_text(text)?),
            },
            Value::Text(text) => visitor.visit_str(&self.template_text(text)?),
            Value::Tagged(_) => Err(Error::new(
                "a `!` tag has no meaning here",
                "put quotes around text that starts with `!`",
            )),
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
        if name == OPERAND
            && let Value::Plain(typed) = &self.node.value
            && let Some(marked) = as_typed(typed)
        {
            return visitor.visit_str(&marked);
        }
        match (name == TEMPLATE).then(|| self.spelling()).flatten() {
            Some(text) => visitor.visit_str(&self.template_text(text)?),
            None => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if let Some(text) = self.spelling() {
            match self.plain_text(text)?.to_lowercase().as_str() {
                "true" | "yes" | "on" => return visitor.visit_bool(true),
                "false" | "no" | "off" => return visitor.visit_bool(false),
                _ => {}
            }
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.node.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.node.value {
            Value::List(items) => self.items(items, visitor),
            _ if self.node.is_null() => self.items(&[], visitor),
            _ => self.items(std::slice::from_ref(self.node), visitor),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.node.value {
            Value::List(_) => Err(Error::invalid_type(de::Unexpected::Seq, &visitor)),
            _ if self.node.is_null() => visitor.visit_map(self.entries()),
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
        if let Value::Map(entries) = &self.node.value {
            if entries.len() != 1 {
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

struct Items<'r> {
    reader: Reader<'r>,
    rest: std::iter::Enumerate<std::slice::Iter<'r, Node>>,
}

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some((index, node)) = self.rest.next() else { return Ok(None) };
        let item = Reader { node, ..self.reader }.read(seed);
        item.map(Some).map_err(|error| error.within(&format!("[{index}]")))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.rest.len())
    }
}

struct Entries<'r> {
    /// The key that was read last, and its value.
    key: &'r str,
    value: Reader<'r>,
    rest: std::slice::Iter<'r, Entry>,
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some(Entry { key, position, value }) = self.rest.next() else { return Ok(None) };
        (self.key, self.value.node) = (key, value);
        let key = Node { position: *position, value: Value::Text(key.clone()) };
        Reader { node: &key, environment: self.value.environment }.read(seed).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.value.read(seed).map_err(|error| error.within(self.key))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.rest.len())
    }
}
