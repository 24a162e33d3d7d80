//! JSONPath (RFC 9535), with a short cut for paths that name one place.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Piece, Template};

/// The parser takes time exponential in the nesting of filters.
const DEEPEST: usize = 6;
const LONGEST: usize = 1000;

/// A path such as `$.items[0].id`. A hole stands for one JSON literal: `$.items[?@.id=={{ id }}]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Template")]
pub struct JsonPath(Template);

/// What a path finds.
#[derive(Debug, PartialEq)]
pub enum Selected<'a> {
    /// The path names one place, which may be absent.
    One(Option<&'a Value>),
    /// The path has a wildcard, slice, filter or descent, however many values match.
    Many(Vec<&'a Value>),
}

impl TryFrom<Template> for JsonPath {
    type Error = String;

    fn try_from(template: Template) -> Result<Self, String> {
        let path = Self(template);
        match path.select(&Value::Null, |_| Ok("0".into())) {
            Ok(_) => Ok(path),
            Err(cause) => Err(format!("{cause}; write one like $.items[0].id")),
        }
    }
}

impl JsonPath {
    pub fn template(&self) -> &Template {
        &self.0
    }

    /// `literal` gives a variable's value as JSON text.
    pub fn select<'a>(
        &self,
        root: &'a Value,
        mut literal: impl FnMut(&str) -> Result<String, String>,
    ) -> Result<Selected<'a>, String> {
        let mut path = Cow::Borrowed("");
        for piece in self.0.pieces() {
            path += match piece {
                Piece::Text(text) => Cow::Borrowed(text.as_str()),
                Piece::Data(data) => Value::from(data.as_str()).to_string().into(),
                Piece::Variable(name) => literal(name)?.into(),
            };
        }
        if let Some(found) = follow(&path, root) {
            return Ok(Selected::One(found));
        }
        if path.len() > LONGEST || nesting(&path) > DEEPEST {
            return Err(format!(
                "a JSONPath may have {LONGEST} bytes and be nested {DEEPEST} deep, and this one is beyond that"
            ));
        }
        let query = serde_json_path::JsonPath::parse(&path)
            .map_err(|error| format!("`{}` is not a JSONPath ({error})", self.0))?;
        Ok(Selected::Many(query.query(root).all()))
    }
}

/// Follows a path of plain names and positions. `None` if the path is of another kind.
fn follow<'a>(path: &str, root: &'a Value) -> Option<Option<&'a Value>> {
    let mut rest = path.strip_prefix('$')?;
    let mut here = Some(root);
    while !rest.is_empty() {
        if let Some(after) = rest.strip_prefix('.') {
            let in_name = |c: char| c.is_alphanumeric() || "_-@$".contains(c) || !c.is_ascii();
            let end = after.find(|c| !in_name(c)).unwrap_or(after.len());
            let name;
            (name, rest) = after.split_at_checked(end).filter(|_| end > 0)?;
            here = here.and_then(|value| value.get(name));
        } else {
            let inside = rest.strip_prefix('[')?.trim_start();
            let (name, after) = match inside.chars().next()? {
                '"' => {
                    let mut texts =
                        serde_json::Deserializer::from_str(inside).into_iter::<String>();
                    (Some(texts.next()?.ok()?), inside.get(texts.byte_offset()..)?)
                }
                '\'' => {
                    let (name, after) = inside.get(1..)?.split_once('\'')?;
                    (Some((!name.contains('\\')).then_some(name)?.to_owned()), after)
                }
                _ => (None, inside),
            };
            let index;
            (index, rest) = after.split_once(']')?;
            here = match name {
                Some(_) if !index.trim().is_empty() => return None,
                Some(name) => here.and_then(|value| value.get(name)),
                None => element(here, index.trim().parse().ok()?),
            };
        }
    }
    Some(here)
}

/// A negative position counts from the end.
fn element(list: Option<&Value>, position: isize) -> Option<&Value> {
    let items = list?.as_array()?;
    items.get(usize::try_from(position).ok().or(items.len().checked_add_signed(position))?)
}

/// How deep the brackets outside quotes go.
fn nesting(path: &str) -> usize {
    let (mut depth, mut deepest, mut quote, mut escaped) = (0usize, 0, None, false);
    for c in path.chars() {
        match (quote, c) {
            _ if std::mem::take(&mut escaped) => {}
            (Some(_), '\\') => escaped = true,
            (Some(open), _) => quote = (c != open).then_some(open),
            (None, '"' | '\'') => quote = Some(c),
            (None, '[' | '(') => depth += 1,
            (None, ']' | ')') => depth = depth.saturating_sub(1),
            (None, _) => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_short_cut_agrees_with_the_library() {
        let inner = json!({ "a": [1, { "a": 2 }], "0": 3, "b]": 4, "é": 5 });
        let root = json!({ "a": [inner, [6, 7]], "0": inner, "b]": [inner], "é": null });
        let segments =
            ["", ".a", ".é", "[0]", "[-1]", "[9]", "[-9]", "['0']", "[ \"b]\" ]", "['b]']"];
        for first in segments {
            for second in segments {
                for third in segments {
                    let path = format!("${first}{second}{third}");
                    let query = serde_json_path::JsonPath::parse(&path).unwrap();
                    assert_eq!(follow(&path, &root), Some(query.query(&root).first()), "{path}");
                }
            }
        }
        for query in
            ["$..a", "$.*", "$[*]", "$[0,1]", "$['a','0']", "$[0:1]", "$[?@.a]", "$.", "$["]
        {
            assert_eq!(follow(query, &root), None, "{query}");
        }
    }
}
