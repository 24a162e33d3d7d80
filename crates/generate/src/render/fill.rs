//! Fills the holes of a step, given as JSON, with values that are known.
//!
//! A value stays data: it is written out only where that means the same as filling it in at run time.

use insitu_model::{Invalid, Piece, Template, invalid, step::number::unmarked};
use serde_json::{Map, Value, json};

/// Gives a name's value, whose text is in the form of a [`Template`], or `None` to leave the hole.
pub type Lookup<'a> = &'a mut dyn FnMut(&str) -> Result<Option<Value>, Invalid>;

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// The keys of an action.
    Action,
    Capture,
    Expect,
    /// Keys are JSONPaths, and values are matchers.
    Paths,
    /// Keys are names, and values are matchers.
    Headers,
    Matcher,
    Matchers,
    Json,
    /// Text in which a value may need escaping.
    Text,
    Path,
}

impl Place {
    fn under(self, key: &str) -> Self {
        match (self, key) {
            (Self::Json, _) | (Self::Action, "json" | "parameters" | "params") => Self::Json,
            (Self::Expect, "json" | "xpath") => Self::Paths,
            (Self::Expect, "headers") => Self::Headers,
            (Self::Capture, "json" | "xpath") => Self::Path,
            (Self::Matcher | Self::Capture, "regex") => Self::Text,
            (Self::Matcher, "not" | "count" | "length" | "base64") => Self::Matcher,
            (Self::Matcher, "any_of" | "all_of") => Self::Matchers,
            (Self::Matcher, _) => Self::Json,
            (Self::Expect | Self::Paths | Self::Headers, _) => Self::Matcher,
            _ => Self::Text,
        }
    }

    fn takes_as_it_is(self, text: &str) -> bool {
        match self {
            Self::Json | Self::Matcher => !text.contains('{'),
            _ => text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)),
        }
    }
}

pub fn fill(value: &mut Value, place: Place, lookup: Lookup<'_>) -> Result<(), Invalid> {
    match value {
        Value::String(text) if text.contains("{{") => *value = fill_value(text, place, lookup)?,
        Value::Array(items) => {
            let place = match place {
                Place::Matchers => Place::Matcher,
                Place::Matcher => Place::Json,
                other => other,
            };
            items.iter_mut().try_for_each(|item| fill(item, place, lookup))?;
        }
        Value::Object(entries) => {
            let mut filled = Map::new();
            for (key, mut inner) in std::mem::take(entries) {
                fill(&mut inner, place.under(&key), lookup)?;
                let key = match place {
                    Place::Paths => fill_text(&key, Place::Path, lookup)?,
                    Place::Json => fill_text(&key, place, lookup)?,
                    _ => key,
                };
                // Two paths may now be one, and neither check may be lost.
                if let Some(other) = filled.get_mut(&key).filter(|_| place == Place::Paths) {
                    *other = json!({ "all_of": [other.take(), inner] });
                } else {
                    filled.insert(key, inner);
                }
            }
            *entries = filled;
        }
        _ => {}
    }
    Ok(())
}

/// In JSON, a hole by itself keeps its value's type.
fn fill_value(text: &str, place: Place, lookup: Lookup<'_>) -> Result<Value, Invalid> {
    if matches!(place, Place::Json | Place::Matcher)
        && let Ok(template) = text.parse::<Template>()
        && let [Piece::Variable(name)] = template.pieces()
        && let Some(value) = lookup(name)?
    {
        let looks_like_rules = place == Place::Matcher && value.is_object();
        return Ok(if looks_like_rules { json!({ "equals": value }) } else { value });
    }
    fill_text(text, place, lookup).map(Value::from)
}

fn fill_text(text: &str, place: Place, lookup: Lookup<'_>) -> Result<String, Invalid> {
    let Ok(template) = text.parse::<Template>() else { return Ok(text.into()) };
    let mut filled = String::new();
    for piece in template.pieces() {
        match piece {
            Piece::Text(text) => filled += text,
            Piece::Data(data) => filled += &hole(Value::from(data.as_str())),
            Piece::Variable(name) => match lookup(name)? {
                None => filled += &hole(name),
                Some(value) => filled += &spell(name, &value, place)?,
            },
        }
    }
    Ok(filled)
}

pub fn hole(inside: impl std::fmt::Display) -> String {
    format!("{{{{ {inside} }}}}")
}

fn spell(name: &str, value: &Value, place: Place) -> Result<String, Invalid> {
    let data = |text: &str| match place {
        Place::Path if !text.contains('{') => Value::from(text).to_string(),
        _ if place != Place::Path && !text.is_empty() && place.takes_as_it_is(text) => text.into(),
        _ => hole(Value::from(text)),
    };
    match value {
        Value::String(text) if let Some(number) = unmarked(text) => {
            Ok(if place == Place::Path { number.into() } else { data(number) })
        }
        Value::String(text) => {
            let template: Template = text.parse()?;
            if place == Place::Path && template.pieces().len() > 1 {
                return Err(invalid!(
                    "`{name}` is made of pieces, so it cannot be put into a JSONPath",
                    "compare with it instead"
                ));
            }
            let pieces = template.pieces().iter().map(|piece| match piece {
                Piece::Text(text) | Piece::Data(text) => data(text),
                Piece::Variable(name) => hole(name),
            });
            Ok(if text.is_empty() { data("") } else { pieces.collect() })
        }
        Value::Array(_) | Value::Object(_) => Err(invalid!(
            "`{name}` has several values, so it cannot be part of a text",
            "write it by itself in JSON"
        )),
        _ if place == Place::Path => Ok(value.to_string()),
        Value::Null => {
            Err(invalid!("a step needs `{name}`, which is null", "add `when: {name} != null`"))
        }
        _ => Ok(data(&value.to_string())),
    }
}
