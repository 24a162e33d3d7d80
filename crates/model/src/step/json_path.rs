//! JSONPath (RFC 9535), with holes for variables.

use std::{borrow::Cow, cell::RefCell, collections::HashMap, rc::Rc};

use regex::{Captures, Regex};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Checker, Invalid, Piece, Template, invalid};

/// The parser takes time exponential in the nesting of filters.
const MAX_DEPTH: usize = 6;
const MAX_BYTES: usize = 1000;
const MAX_CACHED: usize = 1024;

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

struct Query {
    parsed: serde_json_path::JsonPath,
    is_singular: bool,
}

impl TryFrom<Template> for JsonPath {
    type Error = Invalid;

    fn try_from(template: Template) -> Result<Self, Invalid> {
        let path = Self(template);
        path.query(|_| Ok("0".into())).map(|_| path)
    }
}

impl JsonPath {
    pub fn template(&self) -> &Template {
        &self.0
    }

    /// `$.items.0` looks like an index and is none. Stored systems may hold such a name; new ones may not.
    pub(crate) fn check_new(&self, checker: &mut Checker) {
        let texts = self.0.pieces().iter().filter_map(|piece| match piece {
            Piece::Text(text) => Some(text.as_str()),
            _ => None,
        });
        let has_digit_after_dot =
            texts.clone().flat_map(unquoted).any(|rest| matches!(rest, [b'.', b'0'..=b'9', ..]));
        if has_digit_after_dot && texts.clone().all(is_singular) {
            let cause =
                format!("`{}` is not a JSONPath (a name after `.` starts with a digit)", self.0);
            checker.report(cause, "write [0] for an index, or ['0'] for a key");
        }
    }

    /// `literal` gives a variable's value as JSON text.
    pub fn select<'a, E: From<Invalid>>(
        &self,
        root: &'a Value,
        literal: impl FnMut(&str) -> Result<String, E>,
    ) -> Result<Selected<'a>, E> {
        let query = self.query(literal)?;
        let found = query.parsed.query(root);
        Ok(if query.is_singular {
            Selected::One(found.first())
        } else {
            Selected::Many(found.all())
        })
    }

    /// Steps mostly repeat a few paths, and parsing one costs more than the rest of a check.
    fn query<E: From<Invalid>>(
        &self,
        mut literal: impl FnMut(&str) -> Result<String, E>,
    ) -> Result<Rc<Query>, E> {
        thread_local!(static CACHE: RefCell<HashMap<String, Rc<Query>>> = RefCell::default());
        let mut path = Cow::Borrowed("");
        for piece in self.0.pieces() {
            path += match piece {
                Piece::Text(text) => Cow::Borrowed(text.as_str()),
                Piece::Data(data) => Value::from(data.as_str()).to_string().into(),
                Piece::Variable(name) => literal(name)?.into(),
            };
        }
        CACHE.with_borrow_mut(|cache| {
            if let Some(query) = cache.get(&*path) {
                return Ok(query.clone());
            }
            let query = Rc::new(parse(&path, &self.0)?);
            if cache.len() == MAX_CACHED {
                cache.clear();
            }
            cache.extend((path.len() <= MAX_BYTES).then(|| (path.into(), query.clone())));
            Ok(query)
        })
    }
}

/// An error quotes `written`, as `path` may hold a secret.
fn parse(path: &str, written: &Template) -> Result<Query, Invalid> {
    let is_singular = is_singular(path);
    if depth(path) > MAX_DEPTH || (path.len() > MAX_BYTES && !is_singular) {
        return Err(invalid!(
            "a JSONPath may have {MAX_BYTES} bytes and be nested {MAX_DEPTH} deep, and this one is beyond that",
            "write one like $.items[0].id"
        ));
    }
    let parse = serde_json_path::JsonPath::parse;
    let parsed = parse(path).or_else(|error| {
        let quoted = is_singular.then(|| parse(&quote_names(path)?).ok()).flatten();
        quoted.ok_or_else(|| {
            invalid!("`{written}` is not a JSONPath ({error})", "write one like $.items[0].id")
        })
    });
    Ok(Query { parsed: parsed?, is_singular })
}

/// Rewrites `$.trace-id`, `$.@type` and `$.$ref`, which most tools accept, in the RFC's bracket form.
fn quote_names(path: &str) -> Option<String> {
    static NAME: std::sync::LazyLock<Option<Regex>> = std::sync::LazyLock::new(|| {
        Regex::new(r#""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\.([\w@$-]+)"#).ok()
    });
    let quote = |found: &Captures| {
        found.get(1).map_or(found[0].into(), |name| format!("['{}']", name.as_str()))
    };
    Some(NAME.as_ref()?.replace_all(path, quote).into())
}

/// The rest of the path from each byte that is outside quotes.
fn unquoted(path: &str) -> impl Iterator<Item = &[u8]> {
    let (mut quote, mut escaped) = (None, false);
    path.bytes().enumerate().filter_map(move |(index, byte)| {
        match (quote, byte) {
            _ if std::mem::take(&mut escaped) => {}
            (Some(_), b'\\') => escaped = true,
            (Some(open), _) => quote = (byte != open).then_some(open),
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, _) => return Some(&path.as_bytes()[index..]),
        }
        None
    })
}

/// Whether it has only names and indexes.
fn is_singular(path: &str) -> bool {
    !unquoted(path).any(|rest| matches!(rest, [b'*' | b',' | b':' | b'?', ..] | [b'.', b'.', ..]))
}

fn depth(path: &str) -> usize {
    let depths = unquoted(path).scan(0usize, |depth, rest| {
        *depth = (*depth + usize::from(b"[(".contains(&rest[0])))
            .saturating_sub(b"])".contains(&rest[0]).into());
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn path(text: &str) -> Result<JsonPath, Invalid> {
        text.parse::<Template>()?.try_into()
    }

    #[test]
    fn only_names_and_indexes_make_a_path_singular() {
        let root = json!({ "a": [1, 2], "*,:?..": 3, "trace-id": { "@type": { "x.y-z": 4 } } });
        let select =
            |text| path(text).unwrap().select(&root, |_| Ok::<_, Invalid>("0".into())).unwrap();
        for (text, found) in [
            ("$.a[-1]", 2),
            ("$[ '*,:?..' ]", 3),
            ("$.trace-id.@type['x.y-z']", 4),
            ("$.a[{{ i }}]", 1),
        ] {
            assert_eq!(select(text), Selected::One(Some(&found.into())), "{text}");
        }
        assert_eq!(select("$.a[9].b"), Selected::One(None));
        for text in ["$..a", "$.*", "$[*]", "$[0,1]", "$['a','0']", "$[0:1]", "$[?@.a]"] {
            assert!(matches!(select(text), Selected::Many(_)), "{text}");
        }
    }

    #[test]
    fn what_the_rfc_forbids_is_refused() {
        for text in ["$[01]", "$[+1]", "$[-0]", "$[9007199254740992]", "$['\t']", "$.", "$[", "a"] {
            assert!(path(text).is_err(), "{text}");
        }
        assert!(path(&format!("${}{}", "[?@".repeat(40), "]".repeat(40))).is_err());
    }
}
