//! What a variable of a model can hold.

use indexmap::IndexMap;
use insitu_model::{
    Invalid, TOKEN_VARIABLE, Template, invalid,
    step::{
        Json,
        number::{as_text, string},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    Null,
    Bool(bool),
    Number(i64),
    /// Text that spells this number.
    Digits(i64),
    /// Other text, a fraction, a list or a map, by its place among the [`Constants`].
    Constant(usize),
    /// What the test's n-th capture will find. All that is known is that it is new.
    Captured(usize),
}

impl Value {
    pub fn kind(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "true or false",
            Self::Number(_) => "a number",
            Self::Digits(_) => "text",
            Self::Constant(_) => "text, a fraction or a list",
            Self::Captured(_) => "a captured value",
        }
    }
}

/// By their spelling in JSON. Text is in the form of a [`Template`].
#[derive(Default)]
pub struct Constants(IndexMap<String, serde_json::Value>);

impl Constants {
    /// The states come first, so that a state's place is its number.
    pub fn of_states(states: &[String]) -> Self {
        let texts = states.iter().map(|state| serde_json::Value::from(state.as_str()));
        Self(texts.map(|text| (text.to_string(), text)).collect())
    }

    pub fn add(&mut self, json: &Json) -> Result<Value, Invalid> {
        let mut unexpected_character = None;
        json.templates(&mut |template: &Template| {
            let is_known = |name: &&str| *name == TOKEN_VARIABLE || name.starts_with("secret.");
            unexpected_character =
                unexpected_character.or(template.variables().find(|name| !is_known(name)));
        });
        if let Some(name) = unexpected_character {
            return Err(invalid!(
                "a value cannot hold `{{{{ {name} }}}}`",
                "write the bare name in an expression under `let` or `set`"
            ));
        }
        let json = serde_json::to_value(json).unwrap_or_default();
        let spelling = json.to_string();
        let digits = || {
            let text = json.as_str().filter(|_| !self.0.contains_key(&spelling))?;
            text.parse().ok().filter(|number: &i64| number.to_string() == text)
        };
        let plain = (json.is_null().then_some(Value::Null))
            .or(json.as_bool().map(Value::Bool))
            .or(json.as_i64().map(Value::Number))
            .or(digits().map(Value::Digits));
        Ok(plain.unwrap_or_else(|| Value::Constant(self.0.insert_full(spelling, json).0)))
    }

    /// A captured value has no JSON yet, and is given as null.
    pub fn json(&self, value: Value) -> serde_json::Value {
        match value {
            Value::Null | Value::Captured(_) => serde_json::Value::Null,
            Value::Bool(value) => value.into(),
            Value::Number(number) => number.into(),
            Value::Digits(number) => number.to_string().into(),
            Value::Constant(place) => self.0[place].clone(),
        }
    }

    pub fn is_text(&self, place: usize) -> bool {
        string(&self.0[place]).is_some()
    }

    pub fn show(&self, value: Value) -> String {
        match self.json(value) {
            empty if empty == "" => empty.to_string(),
            other => as_text(&other).into(),
        }
    }
}
