//! Finds where keys stand in a document, in time that does not grow with its length.

use std::collections::HashMap;

use super::{
    Document,
    tree::{Node, Value},
};

/// A map's values, each with the offset of its key.
type Index<'d> = HashMap<&'d str, (u32, &'d Node<'d>)>;

pub struct Locator<'d> {
    root: &'d Node<'d>,
    indexes: HashMap<*const Node<'d>, Index<'d>>,
}

impl<'d> Locator<'d> {
    pub fn new(document: &'d Document<'d>) -> Self {
        Self { root: &document.root, indexes: HashMap::new() }
    }

    fn index(&mut self, map: &'d Node<'d>) -> &Index<'d> {
        self.indexes.entry(map).or_insert_with(|| {
            let entries = map.entries().into_iter();
            entries.filter_map(|(key, value)| Some((key.key()?, (key.offset, value)))).collect()
        })
    }

    /// The keys under a top-level key.
    pub fn names_under(&mut self, section: &str) -> Vec<&'d str> {
        let section = self.index(self.root).get(section).copied();
        section.map_or(Vec::new(), |(_, map)| self.index(map).keys().copied().collect())
    }

    /// Follows keys and list positions as far as they exist: how many did, and the last one's
    /// offset in bytes, after any byte-order mark.
    pub fn locate(&mut self, path: &[String]) -> (usize, usize) {
        let (mut node, mut offset, mut depth) = (self.root, self.root.offset, 0);
        for step in path {
            let next = match (&node.value, step.parse::<usize>()) {
                (Value::List(items), Ok(index)) => items.get(index).map(|item| (item.offset, item)),
                // One bare value stands for a list.
                _ => (self.index(node).get(step.as_str()).copied())
                    .or((step == "0").then_some((offset, node))),
            };
            let Some(next) = next else { break };
            (offset, node) = next;
            depth += 1;
        }
        (depth, offset as usize)
    }
}
