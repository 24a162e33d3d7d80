//! Compose's `${VARIABLE}` and its `.env` files.

use std::path::Path;

use indexmap::IndexMap;

use crate::{
    Location, Result,
    files::Files,
    mentions::names_a_secret,
    tree::{Node, Value},
};

const MAX_DEPTH: usize = 32;

pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<Node>;

/// Fills the values of a tree. Keys stay as they are.
pub fn interpolate(node: &mut Node, lookup: Lookup<'_>, files: &Files) -> Result<()> {
    match &mut node.value {
        Value::Text(text) if text.contains('$') => {
            let mut filler = Filler { lookup, files, place: &node.place, is_secret: false };
            *text = filler.fill(text, 0)?;
            node.is_secret |= filler.is_secret;
            Ok(())
        }
        Value::List(items) => items.iter_mut().try_for_each(|it| interpolate(it, lookup, files)),
        Value::Map(map) => map.values_mut().try_for_each(|it| interpolate(it, lookup, files)),
        _ => Ok(()),
    }
}

struct Filler<'a> {
    lookup: Lookup<'a>,
    files: &'a Files,
    place: &'a Location,
    is_secret: bool,
}

impl Filler<'_> {
    fn fill(&mut self, mut text: &str, depth: usize) -> Result<String> {
        if depth > MAX_DEPTH {
            return Err(self
                .place
                .error(format!("variables are nested more than {MAX_DEPTH} deep")));
        }
        let mut filled = String::new();
        while let Some((before, after)) = text.split_once('$') {
            filled += before;
            let (value, rest) = if let Some(braced) = after.strip_prefix('{') {
                let (inside, rest) =
                    split_at_closing_brace(braced).ok_or_else(|| self.invalid())?;
                (self.value(inside, depth)?, rest)
            } else {
                match split_name(after) {
                    ("", _) => ("$".into(), after.strip_prefix('$').unwrap_or(after)),
                    (name, rest) => (self.value(name, depth)?, rest),
                }
            };
            self.files.spend(value.len(), self.place)?;
            filled += &value;
            text = rest;
        }
        Ok(filled + text)
    }

    fn invalid(&self) -> crate::Error {
        self.place.error("`${` is not followed by a variable and `}`; write `$$` for a dollar sign")
    }

    fn value(&mut self, inside: &str, depth: usize) -> Result<String> {
        let (name, modifier) = split_name(inside);
        let variable = (self.lookup)(name);
        self.is_secret |= names_a_secret(name) || variable.as_ref().is_some_and(|it| it.is_secret);
        let mut value = variable.as_ref().and_then(Node::text);
        let operation = modifier.strip_prefix(':').unwrap_or(modifier);
        if operation != modifier {
            value = value.filter(|value| !value.is_empty());
        }
        match (operation.split_at_checked(1), value) {
            _ if name.is_empty() => Err(self.invalid()),
            (Some(("-", other)), None) | (Some(("+", other)), Some(_)) => {
                self.fill(other, depth + 1)
            }
            (Some(("+", _)), None) => Ok(String::new()),
            _ if !modifier.is_empty() && !operation.starts_with(['-', '?']) => Err(self.invalid()),
            (_, Some(value)) => Ok(value.into()),
            // Compose stops at a missing `${X:?}`, but an import has no need of production's secrets.
            (_, None) => {
                if !names_a_secret(name) {
                    let message = format!("the variable {name} is not set, so it counts as empty");
                    self.files.warn(self.place, message);
                }
                Ok(String::new())
            }
        }
    }
}

fn split_name(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    text.split_at(if text.starts_with(|c: char| c.is_ascii_digit()) { 0 } else { end })
}

fn split_at_closing_brace(text: &str) -> Option<(&str, &str)> {
    let mut open = 1_usize;
    let (end, _) = text.char_indices().find(|&(_, letter)| {
        open = open + usize::from(letter == '{') - usize::from(letter == '}');
        open == 0
    })?;
    Some((&text[..end], &text[end + 1..]))
}

/// Adds a file's variables. A value sees `outer` first, and then the variables before it.
/// With `raw`, quotes and `$` are part of the value.
pub fn read_env_file(
    path: &Path,
    raw: bool,
    outer: Lookup<'_>,
    variables: &mut IndexMap<String, Node>,
    files: &Files,
) -> Result<()> {
    let (text, file) = (files.read(path)?, Location::of(path));
    let mut lines = text.lines().zip(1..);
    while let Some((line, number)) = lines.next() {
        let (line, place) = (line.trim_start(), file.at_line(number));
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let line = line.strip_prefix("export ").unwrap_or(line);
        let (name, value) = line.split_once(['=', ':']).map_or((line, None), |(n, v)| (n, Some(v)));
        let name = name.trim();
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_.-[]".contains(c)) {
            return Err(place.error("this line is not NAME=value"));
        }
        let Some(value) = value else {
            variables.extend(outer(name).map(|value| (name.into(), value)));
            continue;
        };
        let template = match value.trim_start().split_at_checked(1) {
            _ if raw => value.replace('$', "$$"),
            Some((quote @ ("\"" | "'"), start)) => {
                let following = lines.by_ref().map(|(line, _)| line);
                unquote(quote == "\"", [start].into_iter().chain(following))
                    .ok_or_else(|| place.error("the quote that opens here is never closed"))?
            }
            _ => value.trim_start().split(" #").next().unwrap_or_default().trim_end().into(),
        };
        let mut node = Node::new(Value::Text(template), &place);
        interpolate(
            &mut node,
            &|name| outer(name).or_else(|| variables.get(name).cloned()),
            files,
        )?;
        variables.insert(name.into(), node);
    }
    Ok(())
}

/// Reads up to the closing quote, and doubles each `$` that stands for itself.
fn unquote<'a>(is_double: bool, lines: impl Iterator<Item = &'a str>) -> Option<String> {
    let (quote, mut value) = (if is_double { '"' } else { '\'' }, String::new());
    for line in lines {
        let mut letters = line.chars();
        while let Some(letter) = letters.next() {
            match letter {
                _ if letter == quote => return Some(value),
                '$' if !is_double => value += "$$",
                '\\' => match letters.next() {
                    Some(escaped) if escaped == quote => value.push(quote),
                    Some('$') => value += if is_double { "$$" } else { "\\$$" },
                    Some('n') if is_double => value.push('\n'),
                    Some('r') if is_double => value.push('\r'),
                    Some('t') if is_double => value.push('\t'),
                    Some('\\') if is_double => value.push('\\'),
                    other => value.extend(['\\'].into_iter().chain(other)),
                },
                _ => value.push(letter),
            }
        }
        value.push('\n');
    }
    None
}
