//! A path with wildcards, such as `/orders/*/items` or `/shipments?order={{ key }}`.

use std::{borrow::Cow, fmt};

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Invalid, Template, invalid};

/// Stands for `{{ key }}` while the text is split.
const KEY: &str = "\0";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Template", into = "Template")]
pub struct PathPattern {
    text: Template,
    segments: Vec<Part>,
    query: Vec<(String, Part)>,
}

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Exactly(String),
    Any,
    Key,
}

fn decoded(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

/// The rest of a path that starts with an address's own.
pub fn path_below<'a>(path: &'a str, base: &str) -> Option<&'a str> {
    path.strip_prefix(base).filter(|rest| rest.starts_with('/'))
}

impl Part {
    fn parse(text: &str) -> Result<Self, Invalid> {
        match text {
            KEY => Ok(Self::Key),
            _ if text.contains(KEY) => Err(Invalid::new(
                "`{{ key }}` is only a part of a segment",
                "let it stand alone between slashes, as in /orders/{{ key }}/items",
            )),
            _ if text == "*" || text.starts_with('{') && text.ends_with('}') => Ok(Self::Any),
            _ if text.contains(['*', '{', '}']) => Err(invalid!(
                "`{text}` has a wildcard within a segment",
                "write `*` or {{name}} for one whole segment"
            )),
            _ => Ok(Self::Exactly(decoded(text).into())),
        }
    }

    fn admits(&self, value: Cow<'_, str>, key: &mut Option<String>) -> bool {
        match self {
            Self::Exactly(own) => return *own == value,
            Self::Key => *key = Some(value.to_string()),
            Self::Any => {}
        }
        !value.is_empty()
    }
}

impl TryFrom<Template> for PathPattern {
    type Error = Invalid;

    fn try_from(text: Template) -> Result<Self, Invalid> {
        let plain = text.render(|name| match name {
            "key" => Ok(KEY.into()),
            _ => Err(invalid!("`{name}` has no value here", "write `*` for any segment")),
        })?;
        let Some(rest) = plain.strip_prefix('/') else {
            return Err(invalid!("`{text}` is not a path", "write one like /orders/*"));
        };
        if plain.matches(KEY).count() > 1 {
            return Err(Invalid::new("`{{ key }}` stands twice", "write `*` for one of them"));
        }
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let segments = path.split('/').map(Part::parse).collect::<Result<_, _>>()?;
        let query = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            Ok((decoded(name).into(), Part::parse(&value.replace('+', " "))?))
        });
        Ok(Self { segments, query: query.collect::<Result<_, Invalid>>()?, text })
    }
}

impl From<PathPattern> for Template {
    fn from(pattern: PathPattern) -> Self {
        pattern.text
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text.render(|_| Ok("{key}".into()))?)
    }
}

impl PathPattern {
    pub fn has_key(&self) -> bool {
        self.text.variables().next().is_some()
    }

    pub fn has_query(&self) -> bool {
        !self.query.is_empty()
    }

    /// Absent unless the target matches. Then it has the key, if the pattern has one.
    pub fn find(&self, target: &str) -> Option<Option<String>> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let (mut segments, mut key) = (path.strip_prefix('/')?.split('/'), None);
        let is_match = (self.segments.iter())
            .all(|part| segments.next().is_some_and(|it| part.admits(decoded(it), &mut key)))
            && segments.next().is_none()
            && self.query.iter().all(|(name, part)| {
                let mut pairs = url::form_urlencoded::parse(query.as_bytes());
                pairs.any(|(other, value)| other == *name && part.admits(value, &mut key))
            });
        is_match.then_some(key)
    }

    /// What a matching target starts with, unless it escapes signs that need no escape.
    pub fn prefix(&self) -> String {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
        let words = self.segments.iter().map_while(|part| match part {
            Part::Exactly(word) if word.chars().all(is_plain) => Some(format!("/{word}")),
            _ => None,
        });
        words.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Result<PathPattern, Invalid> {
        text.parse::<Template>()?.try_into()
    }

    #[test]
    fn a_wildcard_is_one_whole_segment_and_a_key_is_decoded() {
        for (text, target, found) in [
            ("/orders", "/orders?page=2", Some(None)),
            ("/orders", "/orders/7", None),
            ("/orders/*", "/orders/", None),
            ("/orders/{id}/items", "/orders/7/items", Some(None)),
            ("/users/{{ key }}", "/users/a%40b", Some(Some("a@b"))),
            ("/ship?order={{ key }}&fast=1", "/ship?fast=1&x=&order=a+b", Some(Some("a b"))),
            ("/ship?order={{ key }}&fast=1", "/ship?order=7", None),
        ] {
            let pattern = pattern(text).unwrap();
            assert_eq!(pattern.find(target), found.map(|key| key.map(String::from)), "{text}");
            assert!(found.is_none() || target.starts_with(&pattern.prefix()));
        }
        for text in ["orders", "/o*", "/a-{{ key }}", "/{{ id }}", "/{{ key }}/{{ key }}"] {
            assert!(pattern(text).is_err(), "{text}");
        }
    }
}
