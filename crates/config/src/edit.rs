//! Adds calls and sets addresses in the text of a system's files, and leaves all else as it was typed.

use std::{ops::Range, path::PathBuf};

use indexmap::IndexMap;
use insitu_model::{Address, Component, Definition, Environment};

use crate::{
    Sources,
    yaml::{self, Node, Position, Value},
};

/// An anchor that other components share would give them the calls too, for one.
#[derive(Debug, thiserror::Error)]
#[error("cannot edit {} without changing more than that, as with a shared anchor", .0.display())]
pub struct NotEditable(PathBuf);

type Edit = (Range<usize>, String);

impl Sources {
    /// The new text of each file that defines one of these callers, without a byte-order mark.
    pub fn with_calls(
        &self,
        calls: &IndexMap<&str, Vec<&str>>,
        environment: Environment<'_>,
    ) -> Result<Vec<(PathBuf, String)>, NotEditable> {
        self.edited(|text| add_calls(text, calls, environment))
    }

    /// The same for the files that define these components.
    pub fn with_addresses(
        &self,
        addresses: &IndexMap<&str, Address>,
        environment: Environment<'_>,
    ) -> Result<Vec<(PathBuf, String)>, NotEditable> {
        self.edited(|text| {
            edit_components(text, addresses, environment, |address, component, editor, at, node| {
                component.address = Some(address.clone());
                let value = editor.word(&address.to_string());
                editor.set(at, node, ("address", &value), |at, old| {
                    editor.replace_value(at, old, &value)
                })
            })
        })
    }

    fn edited(
        &self,
        edit: impl Fn(&str) -> Option<String>,
    ) -> Result<Vec<(PathBuf, String)>, NotEditable> {
        let mut edited = Vec::new();
        for (path, text) in &self.0 {
            let new = edit(text).ok_or_else(|| NotEditable(path.clone()))?;
            edited.extend((new != *text).then(|| (path.clone(), new)));
        }
        Ok(edited)
    }
}

fn add_calls(
    text: &str,
    calls: &IndexMap<&str, Vec<&str>>,
    environment: Environment<'_>,
) -> Option<String> {
    edit_components(text, calls, environment, |callees, component, editor, at, node| {
        component.calls.extend(callees.iter().map(|&callee| callee.into()));
        let list = editor.list(&component.calls);
        editor.set(at, node, ("calls", &list), |at, old| editor.extend(at, old, callees, &list))
    })
}

/// `change` makes each change both to the component and to its text. Absent unless the new text reads
/// as the changed definition.
fn edit_components<T>(
    text: &str,
    changes: &IndexMap<&str, T>,
    environment: Environment<'_>,
    change: impl Fn(&T, &mut Component, Editor<'_>, Position, &Node) -> Option<Edit>,
) -> Option<String> {
    let mut wanted: Definition = yaml::from_str_with(text, environment).ok()?;
    let root = yaml::parse(text).ok()?.pop();
    let section = root.as_ref().and_then(|root| root.child("components"));
    let mut edits = Vec::new();
    for (name, at, node) in section.iter().flat_map(|(_, section)| section.entries()) {
        if let Some((new, component)) = changes.get(name).zip(wanted.components.get_mut(name)) {
            let editor = Editor { text, is_json: text[at.offset as usize..].starts_with('"') };
            edits.push(change(new, component, editor, at, node)?);
        }
    }
    edits.sort_by_key(|(range, _)| range.start);
    let (mut new, mut copied) = (String::new(), 0);
    for (range, replacement) in edits {
        new.extend([text.get(copied..range.start)?, &replacement]);
        copied = range.end;
    }
    new += text.get(copied..)?;
    (yaml::from_str_with::<Definition>(&new, environment).ok()? == wanted).then_some(new)
}

/// For one component.
struct Editor<'a> {
    text: &'a str,
    is_json: bool,
}

impl Editor<'_> {
    fn word(&self, word: &str) -> String {
        if self.is_json { serde_json::Value::from(word).to_string() } else { yaml::scalar(word) }
    }

    fn list(&self, words: &[String]) -> String {
        format!("[{}]", Vec::from_iter(words.iter().map(|it| self.word(it))).join(", "))
    }

    /// Gives the component a key with this value. `update` is for one that has the key already.
    fn set(
        &self,
        key: Position,
        node: &Node,
        (name, value): (&str, &str),
        update: impl Fn(Position, &Node) -> Option<Edit>,
    ) -> Option<Edit> {
        let (start, entry) = (self.value_after(key)?, format!("{}: {value}", self.word(name)));
        let rest = &self.text[start..];
        if node.is_null() {
            return self.replace_value(key, node, &format!("{{ {entry} }}"));
        } else if rest.starts_with('*') {
            let alias = start..self.token_end(start);
            return Some((alias.clone(), format!("{{ <<: {}, {entry} }}", &self.text[alias])));
        }
        // Merged entries stand earlier in the text.
        let mut own = node.entries().filter(|(_, at, _)| at.offset > key.offset).peekable();
        let first = own.peek().map(|&(_, at, value)| (at, value));
        if let Some((_, at, old)) = own.find(|(other, ..)| *other == name) {
            return update(at, old);
        }
        let begin = node.position.offset as usize;
        let is_flow = self.text[begin..].starts_with('{');
        let indent = " ".repeat(node.position.column as usize - 1);
        let after_first = first.and_then(|(at, value)| {
            self.scalar_end(value).filter(|_| value.position.line == at.line)
        });
        Some(match (is_flow, after_first) {
            (true, Some(end)) => (end..end, format!(", {entry}")),
            (true, None) if node.entries().next().is_none() => {
                (begin + 1..begin + 1, format!(" {entry} "))
            }
            (true, None) => (begin + 1..begin + 1, format!(" {entry},")),
            (false, Some(end)) => self.after_line(end, &format!("\n{indent}{entry}")),
            (false, None) => self.after_line(key.offset as usize, &format!("\n{indent}{entry}")),
        })
    }

    fn extend(&self, key: Position, calls: &Node, new: &[&str], whole: &str) -> Option<Edit> {
        let added = |before: &str| {
            String::from_iter(new.iter().map(|it| format!("{before}{}", self.word(it))))
        };
        let (Value::List(items), false) =
            (&calls.value, self.text[self.value_after(key)?..].starts_with('*'))
        else {
            return self.replace_value(key, calls, whole);
        };
        let begin = calls.position.offset as usize;
        let Some(last) = items.last() else {
            return Some((begin + 1..begin + 1, added(", ").split_off(2)));
        };
        let end = self.scalar_end(last)?;
        if self.text[begin..].starts_with('[') {
            return Some((end..end, added(", ")));
        }
        let line = &self.text[self.text[..end].rfind('\n')?..last.position.offset as usize];
        Some(self.after_line(end, &added(line)))
    }

    /// For an empty value, a word or an alias.
    fn replace_value(&self, key: Position, old: &Node, new: &str) -> Option<Edit> {
        if matches!(&old.value, Value::Plain(text) if text.is_empty()) {
            let colon = self.colon_after(key)?;
            return Some((colon + 1..colon + 1, format!(" {new}")));
        }
        let start = self.value_after(key)?;
        Some((start..self.token_end(start), new.into()))
    }

    fn colon_after(&self, key: Position) -> Option<usize> {
        let start = key.offset as usize;
        Some(start + self.text[start..].find(':')?)
    }

    fn value_after(&self, key: Position) -> Option<usize> {
        Some(self.text.len() - self.text[self.colon_after(key)? + 1..].trim_start().len())
    }

    fn token_end(&self, start: usize) -> usize {
        let rest = &self.text[start..];
        let quote = rest.chars().next().filter(|it| "\"'".contains(*it));
        if let Some(length) = quote.and_then(|it| rest[1..].find(it)) {
            return start + length + 2;
        }
        start + rest.find(|c: char| c.is_whitespace() || ",]}".contains(c)).unwrap_or(rest.len())
    }

    /// Absent unless it is typed as it reads, with or without quotes.
    fn scalar_end(&self, node: &Node) -> Option<usize> {
        let (Value::Plain(text) | Value::Text(text)) = &node.value else { return None };
        let typed = &self.text[node.position.offset as usize..];
        let quotes = usize::from(typed.starts_with(['"', '\'']));
        let is_whole = !text.is_empty() && typed[quotes..].starts_with(text.as_str());
        is_whole.then_some(node.position.offset as usize + text.len() + 2 * quotes)
    }

    /// Inserts lines, each of which `lines` begins with a line feed.
    fn after_line(&self, within: usize, lines: &str) -> Edit {
        let end = self.text[within..].find(['\r', '\n']).map_or(self.text.len(), |it| within + it);
        let has_returns =
            self.text.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r'));
        (end..end, if has_returns { lines.replace('\n', "\r\n") } else { lines.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(text: &str) -> Option<String> {
        add_calls(text, &IndexMap::from([("a", vec!["x", "y"])]), &|_| None)
    }

    #[test]
    fn each_way_to_write_a_component_keeps_its_form_and_comments() {
        for (before, after) in [
            ("a: { address: 'h:1' } # é", "a: { address: 'h:1', calls: [x, y] } # é"),
            ("a: { stores: [s] }", "a: { calls: [x, y], stores: [s] }"),
            ("a: {}", "a: { calls: [x, y] }"),
            ("a: # none", "a: { calls: [x, y] } # none"),
            ("a: ~", "a: { calls: [x, y] }"),
            ("a: { calls: [b,] }", "a: { calls: [b, x, y,] }"),
            ("a: { calls: [] }", "a: { calls: [x, y] }"),
            ("a: { calls: \"b\" }", "a: { calls: [b, x, y] }"),
            ("\"a\": {\"calls\": [\"b\"]}", "\"a\": {\"calls\": [\"b\", \"x\", \"y\"]}"),
            (
                "a:\n    # one\n    node: n # two\n    ready: /",
                "a:\n    # one\n    node: n # two\n    calls: [x, y]\n    ready: /",
            ),
            (
                "a: # one\n     stores:\n     - s",
                "a: # one\n     calls: [x, y]\n     stores:\n     - s",
            ),
            ("a:\n    calls: # none\n    node: n", "a:\n    calls: [x, y] # none\n    node: n"),
            (
                "a:\n    calls:\n      -  b # seen\n\n  b:",
                "a:\n    calls:\n      -  b # seen\n      -  x\n      -  y\n\n  b:",
            ),
            (
                "b: &b { calls: [c] }\n  a: *b",
                "b: &b { calls: [c] }\n  a: { <<: *b, calls: [c, x, y] }",
            ),
            (
                "b: &b { calls: [c] }\n  a:\n    <<: *b",
                "b: &b { calls: [c] }\n  a:\n    calls: [c, x, y]\n    <<: *b",
            ),
            (
                "b: { calls: &c [c] }\n  a: { calls: *c }",
                "b: { calls: &c [c] }\n  a: { calls: [c, x, y] }",
            ),
            ("b: { node: n }", "b: { node: n }"),
        ] {
            for (line_end, last) in [("\n", ""), ("\n", "\n"), ("\r\n", "\r\n")] {
                let file = |text: &str| {
                    format!("# top\ncomponents:\n  {text}").replace('\n', line_end) + last
                };
                assert_eq!(edited(&file(before)), Some(file(after)));
            }
        }
    }

    #[test]
    fn an_anchor_that_another_component_uses_is_left_alone() {
        assert_eq!(edited("components:\n  a: { calls: &c [c] }\n  b: { calls: *c }"), None);
        assert_eq!(edited("components:\n  a: &a { node: n }\n  b: *a"), None);
    }
}
