use std::fmt;

use insitu_model::{Invalid, suggest};
use serde::de::{self, Expected, Unexpected};

use super::Position;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}{}", remedy.iter().map(|remedy| format!("; {remedy}")).collect::<String>())]
pub struct Error {
    pub cause: String,
    pub remedy: Option<String>,
    pub position: Option<Position>,
    /// The keys and indexes that lead to the value, as in `testers[1].needs`.
    pub path: Box<str>,
}

impl Error {
    pub(crate) fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: Some(remedy.into()), position: None, path: "".into() }
    }

    /// Keeps an earlier position, which is the more exact one.
    pub(crate) fn at(self, position: Position) -> Self {
        Self { position: self.position.or(Some(position)), ..self }
    }

    /// Puts a key, or an `[index]`, before the path.
    pub(crate) fn within(self, step: &str) -> Self {
        let dot = if self.path.is_empty() || self.path.starts_with('[') { "" } else { "." };
        Self { path: format!("{step}{dot}{}", self.path).into(), ..self }
    }
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        match Invalid::recover(&message) {
            Some(Invalid { cause, remedy }) => Self::new(cause, remedy),
            None => {
                Self { cause: message.to_string(), remedy: None, position: None, path: "".into() }
            }
        }
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Unit => "nothing".into(),
            Unexpected::Seq => "a list".into(),
            Unexpected::Map => "keys and values".into(),
            other => other.to_string(),
        };
        let expected = match expected.to_string() {
            name if name.starts_with("struct ") || name == "a map" => "keys and values".into(),
            name if name == "a boolean" => "true or false".into(),
            name if name == "a string" => "text".into(),
            name if name.starts_with('u') && name.len() <= 5 => "a whole number".into(),
            name => name,
        };
        Self::new(
            format!("found {found} where {expected} should be"),
            format!("write {expected} here"),
        )
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!("unknown key `{key}`"), suggest(key, known.iter().copied()))
    }

    fn unknown_variant(word: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!("unknown choice `{word}`"), suggest(word, known.iter().copied()))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::new(format!("`{key}` is missing"), format!("add `{key}:` here"))
    }
}
