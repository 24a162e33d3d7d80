//! What a value must be like.

use std::{borrow::Cow, path::Path};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, MapAccess, value::MapAccessDeserializer},
};

use super::{
    Json, Operand, TemplateVisitor, Text,
    json::{FromValue, ValueVisitor, given, present},
    number::{Decimal, is_number, string},
    time_in,
};
use crate::{Invalid, Template, invalid};

/// A bare value to equal, or rules that must all hold.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Matcher<V> {
    Equals(V),
    Rules(Box<Rules<V>>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, bound(deserialize = "V: Operand + Deserialize<'de>"))]
#[schemars(rename = "{V}Rules", bound = "V: JsonSchema + Serialize")]
pub struct Rules<V> {
    /// The same value. This is the way to compare with keys and values.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub equals: Option<V>,
    /// The value is there, and does not match this.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub not: Option<Matcher<V>>,
    /// Part of a text, or an element of a list.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub contains: Option<V>,
    /// A regular expression that matches somewhere in the text.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub regex: Option<Pattern>,
    /// At least this number.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub min: Option<Json>,
    /// At most this number.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub max: Option<Json>,
    /// More than this number.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub above: Option<Json>,
    /// Less than this number.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub below: Option<Json>,
    /// How many values there are, or how many elements the list has.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub count: Option<Matcher<Json>>,
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub exists: Option<bool>,
    #[serde(rename = "type", default, deserialize_with = "json_type")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<JsonType>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub any_of: Vec<Matcher<V>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub all_of: Vec<Matcher<V>>,
    /// JSON that the value includes: more keys, and more elements in any order, do not matter.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub subset: Option<Json>,
    /// How many characters the text has.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub length: Option<Matcher<Json>>,
    /// A time earlier than this one, such as `{{ now+1h }}`.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub before: Option<Json>,
    /// A time later than this one.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub after: Option<Json>,
    /// Base64 whose content matches this.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub base64: Option<Matcher<Text>>,
    /// A JSON Schema, or its file, as in `order.json` or `api.yaml#/components/schemas/Order`.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub schema: Option<SchemaSource>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct SchemaSource(
    #[serde(deserialize_with = "super::Verbatim::value")] pub serde_json::Value,
);

impl SchemaSource {
    /// The file, and the JSON pointer into it.
    pub fn file(&self) -> Option<(&Path, &str)> {
        let text = string(&self.0)?;
        let (file, pointer) = text.split_once('#').unwrap_or((text, ""));
        Some((Path::new(file), pointer))
    }

    fn is_empty(&self) -> bool {
        self.0.as_object().is_none_or(|keywords| keywords.is_empty())
            && self.file().is_none_or(|(file, _)| file.as_os_str().is_empty())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum JsonType {
    Null,
    Boolean,
    Number,
    Integer,
    String,
    Array,
    Object,
}

impl JsonType {
    pub fn is_of(self, value: &serde_json::Value) -> bool {
        match self {
            Self::Null => value.is_null(),
            Self::Boolean => value.is_boolean(),
            Self::Number => is_number(value),
            Self::Integer => Decimal::of(value).is_some_and(|number| number.is_integer()),
            Self::String => string(value).is_some(),
            Self::Array => value.is_array(),
            Self::Object => value.is_object(),
        }
    }
}

/// YAML reads `type: null` as no value.
fn json_type<'de, D: Deserializer<'de>>(from: D) -> Result<Option<JsonType>, D::Error> {
    Option::deserialize(from).map(|kind| kind.or(Some(JsonType::Null)))
}

/// A regular expression. What fills a hole matches itself only.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Template")]
pub struct Pattern(Template);

impl Pattern {
    pub fn template(&self) -> &Template {
        &self.0
    }

    pub fn render<E>(&self, lookup: impl FnMut(&str) -> Result<String, E>) -> Result<String, E> {
        self.0.render_with(lookup, regex_syntax::escape_into)
    }
}

impl TryFrom<Template> for Pattern {
    type Error = Invalid;

    fn try_from(template: Template) -> Result<Self, Invalid> {
        let pattern = Self(template);
        let cause = match regex_syntax::parse(&pattern.render::<Invalid>(|_| Ok("0".into()))?) {
            Ok(_) => return Ok(pattern),
            Err(regex_syntax::Error::Parse(error)) => error.kind().to_string(),
            Err(regex_syntax::Error::Translate(error)) => error.kind().to_string(),
            Err(error) => error.to_string(),
        };
        let text = pattern.0;
        Err(invalid!(
            "`{text}` is not a regular expression ({cause})",
            "put `\\` before a sign that stands for itself"
        ))
    }
}

impl<V: Operand> Rules<V> {
    pub fn bounds(&self) -> impl Iterator<Item = &Json> {
        [&self.min, &self.max, &self.above, &self.below].into_iter().flatten()
    }

    pub fn times(&self) -> impl Iterator<Item = &Json> {
        self.before.iter().chain(&self.after)
    }

    fn inner(&self) -> impl Iterator<Item = &Matcher<V>> {
        self.not.iter().chain(&self.any_of).chain(&self.all_of)
    }

    fn check(&self) -> Result<(), Invalid> {
        let is_number = |bound: &Json| match bound {
            Json::Number(_) | Json::Digits(_) => true,
            Json::Text(text) => text.literal().is_none_or(|text| text.parse::<f64>().is_ok()),
            _ => false,
        };
        let is_time = |time: &Json| match time {
            Json::Text(text) => text.literal().is_none_or(|text| time_in(&text.into()).is_some()),
            other => is_number(other),
        };
        let is_empty_text =
            |part: &Json| matches!(part, Json::Text(text) if text.literal() == Some(""));
        let given = [
            self.equals.is_some() || self.contains.is_some() || self.subset.is_some(),
            self.regex.is_some() || self.count.is_some() || self.exists.is_some(),
            self.kind.is_some() || self.bounds().next().is_some() || self.inner().next().is_some(),
            self.length.is_some() || self.base64.is_some() || self.schema.is_some(),
            self.times().next().is_some(),
        ];
        if !given.contains(&true) {
            Err(Invalid::new(
                "this matcher checks nothing",
                "give a value, or a rule such as `exists: true`",
            ))
        } else if self.contains.iter().flat_map(|part| part.json().items()).any(is_empty_text) {
            Err(Invalid::new(
                "every text contains \"\", so this checks nothing",
                "give the part to look for",
            ))
        } else if !self.bounds().all(is_number) {
            Err(Invalid::new("`min`, `max`, `above` and `below` compare numbers", "write a number"))
        } else if !self.times().all(is_time) {
            Err(Invalid::new(
                "`before` and `after` compare times",
                "write one like 2030-01-31T12:00:00Z or \"{{ now-5m }}\"",
            ))
        } else if self.schema.is_some() && V::AS_TYPED {
            Err(Invalid::new("a schema is for JSON", "write json: { $: { schema: … } }"))
        } else if self.schema.as_ref().is_some_and(SchemaSource::is_empty) {
            Err(Invalid::new(
                "this schema checks nothing",
                "write its keywords, or its file's name",
            ))
        } else {
            Ok(())
        }
    }
}

impl<V: Operand> Matcher<V> {
    /// Whether more text could turn a match into a mismatch by a `not`.
    pub fn negates(&self) -> bool {
        matches!(self, Self::Rules(rules) if rules.not.is_some() || rules.inner().any(Self::negates))
    }

    /// Whether it accepts this number by name, not by a range, a variable or a `not`.
    pub fn names(&self, number: i32) -> bool {
        let is_it = |value: &V| {
            value.json().items().iter().any(|choice| match choice {
                Json::Number(own) => own.as_i64() == Some(number.into()),
                Json::Text(text) => text.literal() == Some(number.to_string().as_str()),
                _ => false,
            })
        };
        match self {
            Self::Equals(value) => is_it(value),
            Self::Rules(rules) => {
                rules.equals.iter().any(is_it)
                    || rules.any_of.iter().chain(&rules.all_of).any(|inner| inner.names(number))
            }
        }
    }

    /// Whether `is_valid` holds for each value that it compares with, at any depth.
    pub(super) fn compares_only(&self, is_valid: &impl Fn(&V) -> bool) -> bool {
        match self {
            Self::Equals(value) => is_valid(value),
            Self::Rules(rules) => {
                rules.equals.iter().chain(&rules.contains).all(is_valid)
                    && rules.inner().all(|inner| inner.compares_only(is_valid))
            }
        }
    }

    pub(super) fn schema_files<'a>(&'a self, files: &mut Vec<&'a Path>) {
        if let Self::Rules(rules) = self {
            files.extend(rules.schema.iter().filter_map(|schema| Some(schema.file()?.0)));
            rules.inner().for_each(|inner| inner.schema_files(files));
        }
    }

    pub(super) fn templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>) {
        let rules = match self {
            Self::Equals(value) => return value.json().templates(visit),
            Self::Rules(rules) => rules,
        };
        let operands = rules.equals.iter().chain(&rules.contains).map(V::json);
        let operands = operands.chain(rules.bounds()).chain(rules.times());
        operands.chain(&rules.subset).for_each(|json| json.templates(visit));
        rules.regex.iter().for_each(|pattern| visit(&pattern.0));
        rules.count.iter().chain(&rules.length).for_each(|count| count.templates(visit));
        rules.base64.iter().for_each(|content| content.templates(visit));
        rules.inner().for_each(|inner| inner.templates(visit));
    }
}

impl<'de, V: Operand + Deserialize<'de>> FromValue<'de> for Matcher<V> {
    type Item = V;

    fn from_item(item: V) -> Self {
        Self::Equals(item)
    }

    fn from_map<A: MapAccess<'de>>(map: A) -> Result<Self, A::Error> {
        let rules = Rules::deserialize(MapAccessDeserializer::new(map))?;
        rules.check().map_err(de::Error::custom)?;
        Ok(Self::Rules(Box::new(rules)))
    }
}

impl<'de, V: Operand + Deserialize<'de>> Deserialize<'de> for Matcher<V> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        ValueVisitor::read(from)
    }
}

impl<V: JsonSchema + Serialize> JsonSchema for Matcher<V> {
    fn schema_name() -> Cow<'static, str> {
        format!("{}Matcher", V::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A value to equal, or rules that must all hold",
            "anyOf": [{ "not": { "type": "object" } }, generator.subschema_for::<Rules<V>>()],
        })
    }
}
