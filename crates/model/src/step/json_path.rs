//! JSONPath (RFC 9535), with holes for variables.

use std::{borrow::Cow, cell::RefCell, collections::HashMap, rc::Rc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    exact_filter,
    singular_path::{Deviation, SingularPath},
};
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
    deviation: Option<Deviation>,
    /// Its text if it has a filter, and whether that compares with a long number.
    filter: Option<(String, bool)>,
}

impl TryFrom<Template> for JsonPath {
    type Error = Invalid;

    fn try_from(template: Template) -> Result<Self, Invalid> {
        let path = Self(template);
        path.query(|_, _| Ok("0".into())).map(|_| path)
    }
}

impl JsonPath {
    pub fn template(&self) -> &Template {
        &self.0
    }

    /// Refuses the forms that only a stored system may have.
    pub(crate) fn check_new(&self, checker: &mut Checker) {
        if checker.is_for_stored_system {
            return;
        }
        // A hole is not the author's spelling, so it is filled with what is valid in its place.
        let sample = |_: &str, before: &str| {
            Ok::<_, Invalid>(if before.ends_with('.') { "a" } else { "1" }.into())
        };
        if let Some(deviation) = self.query(sample).ok().and_then(|query| query.deviation) {
            let cause = format!("`{}` is not a JSONPath ({deviation})", self.0);
            checker.report(cause, deviation.remedy());
        }
    }

    /// `literal` gives a variable's value as JSON text.
    pub fn select<'a, E: From<Invalid>>(
        &self,
        root: &'a Value,
        mut literal: impl FnMut(&str) -> Result<String, E>,
    ) -> Result<Selected<'a>, E> {
        let query = self.query(|name, _| literal(name))?;
        if let Some((path, has_long_literal)) = &query.filter
            && (*has_long_literal || exact_filter::has_long_number(root))
        {
            let written = &self.0;
            let found = exact_filter::select(path, root).ok_or_else(|| {
                invalid!("`{written}` cannot compare these numbers", "check them without a filter")
            });
            return Ok(Selected::Many(found?));
        }
        let found = query.parsed.query(root);
        Ok(if query.is_singular {
            Selected::One(found.first())
        } else {
            Selected::Many(found.all())
        })
    }

    /// Steps mostly repeat a few paths, and parsing one costs more than the rest of a check.
    /// `literal` gets a variable's name, and the path up to it.
    fn query<E: From<Invalid>>(
        &self,
        mut literal: impl FnMut(&str, &str) -> Result<String, E>,
    ) -> Result<Rc<Query>, E> {
        thread_local!(static CACHE: RefCell<HashMap<String, Rc<Query>>> = RefCell::default());
        let mut path = Cow::Borrowed("");
        for piece in self.0.pieces() {
            let next = match piece {
                Piece::Text(text) => Cow::Borrowed(text.as_str()),
                Piece::Data(data) => Value::from(data.as_str()).to_string().into(),
                Piece::Variable(name) => literal(name, &path)?.into(),
            };
            path += next;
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
    let singular = SingularPath::read(path);
    if singular.is_none() && (path.len() > MAX_BYTES || depth(path) > MAX_DEPTH) {
        return Err(invalid!(
            "a JSONPath may have {MAX_BYTES} bytes and be nested {MAX_DEPTH} deep, and this one is beyond that",
            "write one like $.items[0].id"
        ));
    }
    let standard = singular.as_ref().map_or(path, |singular| &singular.standard);
    let parsed = serde_json_path::JsonPath::parse(standard).map_err(|error| {
        invalid!("`{written}` is not a JSONPath ({error})", "write one like $.items[0].id")
    })?;
    let is_singular = singular.is_some();
    let has_filter = !is_singular && unquoted(path).any(|byte| byte == b'?');
    let filter = has_filter.then(|| (path.into(), exact_filter::has_long_literal(path)));
    let deviation = singular.and_then(|singular| singular.deviation);
    Ok(Query { parsed, is_singular, deviation, filter })
}

/// The bytes that are outside quotes.
fn unquoted(path: &str) -> impl Iterator<Item = u8> {
    let (mut quote, mut escaped) = (None, false);
    path.bytes().filter(move |&byte| {
        match (quote, byte) {
            _ if std::mem::take(&mut escaped) => {}
            (Some(_), b'\\') => escaped = true,
            (Some(open), _) => quote = (byte != open).then_some(open),
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, _) => return true,
        }
        false
    })
}

fn depth(path: &str) -> usize {
    let depths = unquoted(path).scan(0usize, |depth, byte| {
        *depth = (*depth + usize::from(b"[(".contains(&byte)))
            .saturating_sub(b"])".contains(&byte).into());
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

    fn problems(text: &str) -> usize {
        let mut checker = Checker::default();
        path(text).unwrap().check_new(&mut checker);
        checker.finish().len()
    }

    #[test]
    fn what_only_release_0_1_0_allowed_is_refused_in_a_file_and_keeps_its_meaning() {
        let root = json!({ "l": [{ "x": 1 }, { "x": 2 }], "200": 3, "\t\"": 4, "1€-": 5 });
        let select =
            |text| path(text).unwrap().select(&root, |_| Ok::<_, Invalid>("0".into())).unwrap();
        for (text, found) in [
            ("$.l[01].x", Some(2)),
            ("$.l[ +1 ].x", Some(2)),
            ("$.l[-0].x", Some(1)),
            ("$.l[-02].x", Some(1)),
            ("$.l[\u{a0}1\u{b}].x", Some(2)),
            ("$.l[9007199254740992]", None),
            ("$.l[-9223372036854775808]", None),
            ("$.200", Some(3)),
            ("$['\t\"']", Some(4)),
            ("$.1€-", Some(5)),
        ] {
            assert_eq!(select(text), Selected::One(found.map(Value::from).as_ref()), "{text}");
            assert_eq!(problems(text), 1, "{text}");
        }
        for text in ["$.l[1].x", "$['200']", "$.€-", "$.l[-{{ i }}]", "$.{{ i }}", "$[?@.a>1.5]"]
        {
            assert_eq!(problems(text), 0, "{text}");
        }
        // `count` and `contains` treat one place and a query differently.
        for text in [r"$['\u006c']", "$ .l"] {
            assert_eq!(select(text), Selected::Many(vec![&root["l"]]), "{text}");
        }
    }

    #[test]
    fn what_no_release_allowed_is_refused() {
        for text in ["$[01,2]", "$.a-b[*]", "$[9223372036854775808]", r#"$["\x"]"#, "$.", "$[", "a"]
        {
            assert!(path(text).is_err(), "{text}");
        }
        assert!(path(&format!("${}{}", "[?@".repeat(40), "]".repeat(40))).is_err());
    }
}
