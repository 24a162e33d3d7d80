//! A parsed YAML document.

use std::rc::Rc;

use smol_str::SmolStr;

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
    Plain(SmolStr),
    /// Quoted, a block, or tagged `!!str`.
    Text(SmolStr),
    List(Rc<[Node]>),
    /// Merged entries follow the map's own. Most maps are tiny and only read in order, so there is no index.
    Map(Rc<[Entry]>),
    /// A value with an application's own tag, such as Compose's `!reset`.
    Tagged(Rc<(String, Node)>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: SmolStr,
    /// Of the key.
    pub position: Position,
    pub value: Node,
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Plain(text) if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    /// A map's entries: the key, its position, and the value.
    pub fn entries(&self) -> impl Iterator<Item = (&str, Position, &Self)> {
        let entries = if let Value::Map(entries) = &self.value { &entries[..] } else { &[] };
        entries.iter().map(|entry| (entry.key.as_str(), entry.position, &entry.value))
    }

    /// The value under a key or at a list index, with the position of that key or item.
    pub(crate) fn child(&self, step: &str) -> Option<(Position, &Self)> {
        match &self.value {
            Value::List(items) => {
                items.get(step.parse::<usize>().ok()?).map(|item| (item.position, item))
            }
            _ => self.entries().find(|(key, ..)| *key == step).map(|(_, at, value)| (at, value)),
        }
    }
}
