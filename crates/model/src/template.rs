//! Text with `{{ name }}` holes. What fills a hole is data, which each user escapes in its own way.

use std::{borrow::Cow, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Invalid;

/// The newtype name by which the YAML reader knows to keep `{{ env.X }}` values apart as data.
pub const TEMPLATE: &str = "Template";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    /// Written by the file's author.
    Text(String),
    /// `{{ name }}`.
    Variable(String),
    /// `{{ "quoted" }}`: a literal `{{`, or what an `env.X` held when the file was loaded.
    Data(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template(Vec<Piece>);

impl Template {
    /// Text that is taken as it is, whatever signs it holds.
    pub fn data(text: impl Into<String>) -> Self {
        Self(vec![Piece::Data(text.into())])
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    /// The whole text, if it has no variables and is all of one piece.
    pub fn literal(&self) -> Option<&str> {
        match self.0.as_slice() {
            [] => Some(""),
            [Piece::Text(text) | Piece::Data(text)] => Some(text),
            _ => None,
        }
    }

    /// The author's own text, with an `x` in each hole.
    pub(crate) fn sample(&self) -> String {
        self.render_with(|_| Ok::<_, ()>(String::new()), |_, text| text.push('x'))
            .unwrap_or_default()
    }

    /// Whether the author's own text starts with this sign.
    pub fn starts_with(&self, sign: char) -> bool {
        matches!(self.0.first(), Some(Piece::Text(text)) if text.starts_with(sign))
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Variable(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// Fills the holes, passing each value through `escape`. The error is `lookup`'s.
    pub fn render_with<E>(
        &self,
        mut lookup: impl FnMut(&str) -> Result<String, E>,
        mut escape: impl FnMut(&str, &mut String),
    ) -> Result<String, E> {
        let mut rendered = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => rendered.push_str(text),
                Piece::Data(data) => escape(data, &mut rendered),
                Piece::Variable(name) => escape(&lookup(name)?, &mut rendered),
            }
        }
        Ok(rendered)
    }

    /// Fills the holes with the values as they are, as for one argument of a command.
    pub fn render<E>(&self, lookup: impl FnMut(&str) -> Result<String, E>) -> Result<String, E> {
        self.render_with(lookup, |value, rendered| rendered.push_str(value))
    }

    /// Turns the variables that `lookup` knows into data, and leaves the others.
    pub fn fill<E>(
        mut self,
        mut lookup: impl FnMut(&str) -> Result<Option<String>, E>,
    ) -> Result<Self, E> {
        for piece in &mut self.0 {
            if let Piece::Variable(name) = piece
                && let Some(value) = lookup(name)?
            {
                *piece = Piece::Data(value);
            }
        }
        Ok(self)
    }
}

/// Reads what follows `{{`, and returns the piece with the text after its `}}`.
fn parse_hole(inside: &str) -> Option<(Piece, &str)> {
    let inside = inside.trim_start();
    let (piece, length) = if inside.starts_with('"') {
        let mut values = serde_json::Deserializer::from_str(inside).into_iter::<String>();
        (Piece::Data(values.next()?.ok()?), values.byte_offset())
    } else {
        let in_name = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '.' | '+');
        let length = inside.find(|c| !in_name(c)).filter(|&length| length > 0)?;
        (Piece::Variable(inside.get(..length)?.to_owned()), length)
    };
    Some((piece, inside.get(length..)?.trim_start().strip_prefix("}}")?))
}

impl FromStr for Template {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut pieces = Vec::with_capacity(1);
        let mut rest = text;
        while let Some(found) = rest.find("{{") {
            // In `{{{ x }}` the first brace is text.
            let braces = rest[found..].bytes().take_while(|&byte| byte == b'{').count();
            let (before, inside) = (&rest[..found + braces - 2], &rest[found + braces..]);
            let (piece, after) = parse_hole(inside).ok_or_else(|| {
                Invalid::new(
                    "`{{` is not followed by a name and `}}`",
                    "write {{ name }}, or {{ \"{{\" }} for the braces themselves",
                )
            })?;
            pieces.extend((!before.is_empty()).then(|| Piece::Text(before.to_owned())));
            pieces.push(piece);
            rest = after;
        }
        pieces.extend((!rest.is_empty()).then(|| Piece::Text(rest.to_owned())));
        Ok(Self(pieces))
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|piece| match piece {
            Piece::Text(text) => f.write_str(text),
            Piece::Variable(name) => write!(f, "{{{{ {name} }}}}"),
            Piece::Data(data) => write!(f, "{{{{ {} }}}}", serde_json::Value::from(data.as_str())),
        })
    }
}

impl Serialize for Template {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Text;

        impl<'de> de::Visitor<'de> for Text {
            type Value = Template;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Template, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_newtype_struct<D: Deserializer<'de>>(
                self,
                from: D,
            ) -> Result<Template, D::Error> {
                from.deserialize_str(self)
            }
        }

        from.deserialize_newtype_struct(TEMPLATE, Text)
    }
}

impl JsonSchema for Template {
    fn schema_name() -> Cow<'static, str> {
        TEMPLATE.into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["string", "number", "boolean"],
            "description": "Text, which may hold {{ name }}",
        })
    }
}
