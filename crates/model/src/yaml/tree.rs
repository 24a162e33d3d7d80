//! A parsed YAML document whose values know where they stand.

use std::{
    borrow::Cow,
    cell::{Cell, OnceCell, RefCell},
    collections::HashSet,
    fmt,
};

use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess};

use super::{Environment, Error, Position, de::Reader};

/// Aliases may repeat a file's content, but not without end.
const MOST_VALUES: usize = 8_000_000;
const MOST_TEXT: usize = 256 << 20;
const DEEPEST: usize = 64;
const TOO_DEEP: &str = "values are nested more than 64 deep";

pub(super) struct Node<'a> {
    /// In bytes from the start of the text.
    pub offset: u32,
    pub value: Value<'a>,
}

pub(super) enum Value<'a> {
    Text(Cow<'a, str>),
    /// A number, boolean or null, and its rank among these in the document.
    Typed(Typed, u32),
    List(Vec<Node<'a>>),
    Map(Vec<(Node<'a>, Node<'a>)>),
}

#[derive(Clone, Copy)]
pub(super) enum Typed {
    Null,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    /// An integer beyond 64 bits, which is usable as text only.
    Huge,
}

impl<'a> Node<'a> {
    pub fn key(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// A map's own entries, then those that its `<<` brings and that it does not override.
    pub fn entries(&self) -> Vec<&(Node<'a>, Node<'a>)> {
        match &self.value {
            Value::Map(entries) => {
                let is_merge = |entry: &&(Node, Node)| entry.0.key() == Some("<<");
                let own = entries.iter().filter(|entry| !is_merge(entry));
                match entries.iter().find(is_merge) {
                    Some((_, merged)) => first_of_each_key(own.chain(merged.entries())),
                    None => own.collect(),
                }
            }
            Value::List(maps) => first_of_each_key(maps.iter().flat_map(Node::entries)),
            _ => Vec::new(),
        }
    }
}

fn first_of_each_key<'n, 'a>(
    entries: impl Iterator<Item = &'n (Node<'a>, Node<'a>)>,
) -> Vec<&'n (Node<'a>, Node<'a>)> {
    let mut seen = HashSet::new();
    entries.filter(|(key, _)| seen.insert(key.key())).collect()
}

/// The parser reads the whole text before any depth is checked, in time that grows with the square
/// of the depth. This rough count leaves much room for brackets that are only text.
pub fn runaway_bracket(text: &str) -> Option<usize> {
    const MOST_OPEN: usize = 4096;
    let (mut open, mut quote, mut escaped) = (0usize, None, false);
    text.bytes().position(|byte| {
        match (byte, quote) {
            _ if std::mem::take(&mut escaped) => {}
            (b'\\', _) => escaped = true,
            (b'\n', _) => quote = None,
            // Also within quotes, as an apostrophe opens none.
            (b']' | b'}', _) => open = open.saturating_sub(1),
            (_, Some(opening)) => quote = (byte != opening).then_some(opening),
            (b'"' | b'\'', None) => quote = Some(byte),
            (b'[' | b'{', None) => open += 1,
            _ => {}
        }
        open > MOST_OPEN
    })
}

pub struct Document<'a> {
    pub(super) text: &'a str,
    pub(super) root: Node<'a>,
    spellings: OnceCell<Vec<String>>,
}

impl<'a> Document<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Error> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        if let Some(offset) = runaway_bracket(text) {
            let position = Some(Position::of(text, offset));
            return Err(Error { position, ..Error::new(TOO_DEEP, "flatten them") });
        }
        let builder = Builder { text, ..Builder::default() };
        let root = Build { builder: &builder, depth: 0 }
            .deserialize(serde_yaml::Deserializer::from_str(text))
            .map_err(|error| builder.fault.take().unwrap_or_else(|| Error::syntax(&error, text)))?;
        Ok(Self { text, root, spellings: OnceCell::new() })
    }

    pub fn read<T: DeserializeOwned>(&self, environment: Environment<'_>) -> Result<T, Error> {
        Reader { document: self, environment, node: &self.root }.read(std::marker::PhantomData)
    }

    pub(super) fn is_root(&self, node: &Node<'a>) -> bool {
        std::ptr::eq(node, &self.root)
    }

    /// How a number or boolean was typed. `serde_yaml` tells only when asked for text, so the first
    /// call parses again, now knowing which values are scalars.
    pub(super) fn spelling(&self, rank: u32) -> Option<&str> {
        let spellings = self.spellings.get_or_init(|| {
            let mut found = Vec::new();
            let parser = serde_yaml::Deserializer::from_str(self.text);
            let read = Spell { node: &self.root, found: &mut found }.deserialize(parser);
            read.map(|()| found).unwrap_or_default()
        });
        spellings.get(rank as usize).map(String::as_str)
    }
}

#[derive(Default)]
struct Builder<'a> {
    text: &'a str,
    /// Of the latest text that the parser lent from the input. Other values stand close behind it.
    offset: Cell<u32>,
    values: Cell<usize>,
    text_bytes: Cell<usize>,
    typed: Cell<u32>,
    /// Kept here because the parser's error type would flatten it into a string.
    fault: RefCell<Option<Error>>,
}

#[derive(Clone, Copy)]
struct Build<'b, 'a> {
    builder: &'b Builder<'a>,
    depth: usize,
}

impl<'a> Build<'_, 'a> {
    fn refuse<E: de::Error>(self, offset: u32, cause: &str, remedy: &str) -> E {
        let position = Some(Position::of(self.builder.text, offset as usize));
        self.builder.fault.replace(Some(Error { position, ..Error::new(cause, remedy) }));
        E::custom(cause)
    }

    fn node<E: de::Error>(self, offset: u32, value: Value<'a>) -> Result<Node<'a>, E> {
        let Builder { values, text_bytes, .. } = self.builder;
        values.set(values.get() + 1);
        if let Value::Text(text) = &value {
            text_bytes.set(text_bytes.get() + text.len());
        }
        if values.get() > MOST_VALUES || text_bytes.get() > MOST_TEXT {
            let cause = "with its aliases expanded, the file passes 8 million values or 256 MiB";
            return Err(self.refuse(offset, cause, "use fewer aliases within aliases"));
        }
        Ok(Node { offset, value })
    }

    fn typed<E: de::Error>(self, typed: Typed) -> Result<Node<'a>, E> {
        let rank = self.builder.typed.replace(self.builder.typed.get() + 1);
        self.node(self.builder.offset.get(), Value::Typed(typed, rank))
    }

    fn deeper<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == DEEPEST {
            return Err(self.refuse(self.builder.offset.get(), TOO_DEEP, "flatten them"));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }

    fn check_keys<E: de::Error>(self, entries: &[(Node<'a>, Node<'a>)]) -> Result<(), E> {
        let mut seen = HashSet::new();
        for (key, value) in entries {
            let Some(name) = key.key() else { continue };
            if entries.len() > 1 && !seen.insert(name) {
                let cause = format!("the key `{name}` is given twice");
                return Err(self.refuse(key.offset, &cause, "remove or rename one of them"));
            }
            let is_map = |node: &Node| matches!(node.value, Value::Map(_));
            let all_maps =
                || matches!(&value.value, Value::List(items) if items.iter().all(is_map));
            if name == "<<" && !is_map(value) && !all_maps() {
                let cause = "`<<` merges only keys and values";
                return Err(self.refuse(key.offset, cause, "write `<<: *anchor`"));
            }
        }
        Ok(())
    }
}

impl<'a> DeserializeSeed<'a> for Build<'_, 'a> {
    type Value = Node<'a>;

    fn deserialize<D: Deserializer<'a>>(self, from: D) -> Result<Node<'a>, D::Error> {
        from.deserialize_any(self)
    }
}

/// Reads a key as the text that was typed, whatever it looks like.
struct Key<'b, 'a>(Build<'b, 'a>);

impl<'a> DeserializeSeed<'a> for Key<'_, 'a> {
    type Value = Node<'a>;

    fn deserialize<D: Deserializer<'a>>(self, from: D) -> Result<Node<'a>, D::Error> {
        let before = self.0.builder.offset.get();
        from.deserialize_str(self.0).map_err(|error| {
            if !error.to_string().contains("invalid type") {
                return error;
            }
            let remedy = "put quotes around text that starts with `{{`";
            self.0.refuse(before, "a key here is not text", remedy)
        })
    }
}

impl<'a> de::Visitor<'a> for Build<'_, 'a> {
    type Value = Node<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value without a `!` tag")
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'a str) -> Result<Node<'a>, E> {
        let offset = text.as_ptr().addr().wrapping_sub(self.builder.text.as_ptr().addr());
        self.builder.offset.set(u32::try_from(offset).unwrap_or(0));
        self.node(self.builder.offset.get(), Value::Text(text.into()))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node<'a>, E> {
        self.node(self.builder.offset.get(), Value::Text(text.to_owned().into()))
    }

    fn visit_none<E: de::Error>(self) -> Result<Node<'a>, E> {
        self.typed(Typed::Null)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node<'a>, E> {
        self.typed(Typed::Null)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Node<'a>, E> {
        self.typed(Typed::Bool(value))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Node<'a>, E> {
        self.typed(Typed::Unsigned(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Node<'a>, E> {
        self.typed(Typed::Signed(value))
    }

    fn visit_u128<E: de::Error>(self, _: u128) -> Result<Node<'a>, E> {
        self.typed(Typed::Huge)
    }

    fn visit_i128<E: de::Error>(self, _: i128) -> Result<Node<'a>, E> {
        self.typed(Typed::Huge)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Node<'a>, E> {
        self.typed(Typed::Float(value))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<Node<'a>, A::Error> {
        let (inner, before) = (self.deeper()?, self.builder.offset.get());
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(inner)? {
            items.push(item);
        }
        items.shrink_to_fit();
        self.node(items.first().map_or(before, |first| first.offset), Value::List(items))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Node<'a>, A::Error> {
        let (inner, before) = (self.deeper()?, self.builder.offset.get());
        let mut entries = Vec::with_capacity(2);
        while let Some(entry) = map.next_entry_seed(Key(inner), inner)? {
            entries.push(entry);
        }
        self.check_keys(&entries)?;
        self.node(entries.first().map_or(before, |(key, _)| key.offset), Value::Map(entries))
    }
}

/// Walks the text beside its tree and collects the spelling of each typed scalar.
struct Spell<'s, 'a> {
    node: &'s Node<'a>,
    found: &'s mut Vec<String>,
}

impl<'de> DeserializeSeed<'de> for Spell<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        match self.node.value {
            Value::Text(_) => from.deserialize_ignored_any(de::IgnoredAny).map(drop),
            Value::Typed(..) => {
                de::Deserialize::deserialize(from).map(|text| self.found.push(text))
            }
            Value::List(_) | Value::Map(_) => from.deserialize_any(self),
        }
    }
}

impl<'de> de::Visitor<'de> for Spell<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the same document")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let Value::List(items) = &self.node.value else { return Ok(()) };
        items.iter().try_for_each(|node| {
            list.next_element_seed(Spell { node, found: self.found }).map(drop)
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Value::Map(entries) = &self.node.value else { return Ok(()) };
        entries.iter().try_for_each(|(_, node)| {
            map.next_key::<de::IgnoredAny>()?;
            map.next_value_seed(Spell { node, found: self.found })
        })
    }
}
