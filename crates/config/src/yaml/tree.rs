//! A parsed YAML document.

use std::rc::Rc;

use indexmap::IndexMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// Counted from 1.
    pub line: u32,
    /// In characters, counted from 1.
    pub column: u32,
    /// In bytes from the start of the text, after any byte-order mark.
    pub offset: u32,
}

impl Position {
    pub(crate) const START: Self = Self { line: 1, column: 1, offset: 0 };
}

/// Cloning is cheap: an alias shares the content of its anchor.
#[derive(Clone, Debug)]
pub struct Node {
    pub position: Position,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// Unquoted, so it may also stand for a number, a boolean or null.
    Plain(Rc<str>),
    /// Quoted, a block, or tagged `!!str`.
    Text(Rc<str>),
    List(Rc<[Node]>),
    /// Each value with the position of its key. Merged entries follow the map's own.
    Map(Rc<IndexMap<Rc<str>, (Position, Node)>>),
    /// A value with an application's own tag, such as Compose's `!reset`.
    Tagged(Rc<(String, Node)>),
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Plain(text) if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    /// A map's entries: the key, its position, and the value.
    pub fn entries(&self) -> impl Iterator<Item = (&Rc<str>, Position, &Self)> {
        let map = if let Value::Map(map) = &self.value { Some(map.iter()) } else { None };
        map.into_iter().flatten().map(|(key, (position, value))| (key, *position, value))
    }

    /// The value under a key or at a list index, with the position of that key or item.
    pub(crate) fn child(&self, step: &str) -> Option<(Position, &Self)> {
        match &self.value {
            Value::List(items) => {
                items.get(step.parse::<usize>().ok()?).map(|item| (item.position, item))
            }
            Value::Map(map) => map.get(step).map(|(position, value)| (*position, value)),
            _ => None,
        }
    }
}
