use std::fmt;

use serde::de::{self, Expected, Unexpected};

use crate::suggest;

/// A place in a file, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub(crate) const START: Self = Self { line: 1, column: 1 };

    pub(super) fn of(text: &str, offset: usize) -> Self {
        Self::START.after(text.get(..offset).unwrap_or(text))
    }

    /// Where `text` ends, if it starts here.
    pub(crate) fn after(self, text: &str) -> Self {
        let (column, last_line) =
            text.rsplit_once('\n').map_or((self.column, text), |(_, last)| (1, last));
        Self {
            line: self.line + text.matches('\n').count(),
            column: column + last_line.chars().count(),
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    pub cause: String,
    pub remedy: Option<String>,
    pub position: Option<Position>,
}

impl Error {
    pub(super) fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: Some(remedy.into()), position: None }
    }

    pub(super) fn syntax(error: &serde_yaml::Error, text: &str) -> Self {
        // What comes along when text is copied from a page, and is hard to see.
        let fence = text.trim_start().starts_with("```").then(|| text.find('`')).flatten();
        let pasted = [
            (fence, "this is a Markdown fence", "remove the ``` lines"),
            (text.find(":\u{a0}"), "a no-break space follows this colon", "type a plain space"),
        ];
        if let Some((Some(offset), cause, remedy)) =
            pasted.into_iter().find(|(at, ..)| at.is_some())
        {
            return Self { position: Some(Position::of(text, offset)), ..Self::new(cause, remedy) };
        }
        if error.to_string().contains("repetition limit") {
            return Self::new("aliases repeat too much", "use fewer aliases within aliases");
        }
        let position = error.location().map(|at| Position { line: at.line(), column: at.column() });
        let remedy = "check the indentation (spaces, no tabs), and quote text that holds `: `, \
                      ` #` or brackets";
        Self { position, ..Self::new(format!("this is not valid YAML: {error}"), remedy) }
    }
}

impl de::Error for Error {
    /// By convention a message is `cause; remedy`.
    fn custom<T: fmt::Display>(message: T) -> Self {
        let message = message.to_string();
        match message.rsplit_once("; ") {
            Some((cause, remedy)) => Self::new(cause, remedy),
            None => Self { cause: message, remedy: None, position: None },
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
