//! The variables that a step sees, and the filling of templates with them.

use std::{borrow::Cow, collections::HashMap, sync::atomic::Ordering};

pub use insitu_model::step::number::as_text;
use insitu_model::{
    Piece, TOKEN_VARIABLE, Template,
    step::{Generated, Json, JsonPath, Selected, number::write},
};
use jiff::Timestamp;
use serde_json::Value;

use crate::{context::Context, error::StepError};

#[derive(Clone)]
pub struct Scope<'a> {
    pub context: &'a Context,
    variables: HashMap<&'a str, Value>,
    /// The path of the request whose reply each captured value came from.
    sources: HashMap<&'a str, String>,
    /// These tell apart the UUIDs of each row and of each step.
    row: u64,
    step: u64,
}

impl<'a> Scope<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, variables: HashMap::new(), sources: HashMap::new(), row: 0, step: 0 }
    }

    pub fn of_row(context: &'a Context, index: usize) -> Self {
        Self { row: index as u64, ..Self::new(context) }
    }

    pub fn begin_step(&mut self) {
        self.step = self.context.steps_taken.fetch_add(1, Ordering::Relaxed) + 1;
    }

    /// A UUID follows from the token, which is random, so all parts of a test agree on a named one.
    fn generate(&self, generated: Generated<'_>) -> Value {
        let job = &self.context.job;
        let name = match generated {
            Generated::Time(format, offset) => {
                return Timestamp::now()
                    .checked_add(offset)
                    .map_or(Value::Null, |it| format.write(it));
            }
            Generated::NamedUuid(name) => format!("{} {name}", self.row),
            Generated::NewUuid => format!("{}/{:?}/{}", self.row, job.part, self.step),
        };
        let mut bytes = [0; 16];
        let mut hasher = blake3::Hasher::new();
        hasher.update(job.token.as_bytes()).update(name.as_bytes()).finalize_xof().fill(&mut bytes);
        uuid::Builder::from_random_bytes(bytes).into_uuid().to_string().into()
    }

    pub fn set(&mut self, name: &'a str, value: Value) {
        self.variables.insert(name, value);
    }

    pub fn set_source(&mut self, name: &'a str, path: &str) {
        self.sources.insert(name, path.into());
    }

    /// The path at which a relative link starts, if the link was captured from an HTTP reply.
    pub fn source_of(&self, link: &Template) -> Option<&str> {
        let path = self.sources.get(link.variables().next()?)?;
        Some(path.as_str()).filter(|path| !path.is_empty())
    }

    pub fn has(&self, name: &str) -> bool {
        self.variables.contains_key(name)
    }

    fn value(&self, name: &str) -> Result<Value, StepError> {
        if let Some(value) = self.variables.get(name) {
            Ok(value.clone())
        } else if let Some(secret) = name.strip_prefix("secret.") {
            self.context.secret(secret).map(Value::String)
        } else if name == TOKEN_VARIABLE {
            Ok(self.context.job.token.as_str().into())
        } else if let Some(generated) = Generated::parse(name) {
            Ok(self.generate(generated))
        } else {
            let reason = format!("`{name}` has no value, as no step that gives it one was taken");
            Err(StepError::error(reason))
        }
    }

    pub fn lookup(&self, name: &str) -> Result<String, StepError> {
        self.value(name).map(|value| as_text(&value).into_owned())
    }

    /// Fills the holes with the values as they are.
    pub fn text<'t>(&self, template: &'t Template) -> Result<Cow<'t, str>, StepError> {
        match template.literal() {
            Some(text) => Ok(text.into()),
            None => template.render(|name| self.lookup(name)).map(Cow::from),
        }
    }

    /// For places that have no way to escape: a value with one of `signs` is refused.
    pub fn text_without(
        &self,
        template: &Template,
        signs: &[char],
        place: &str,
    ) -> Result<String, StepError> {
        let mut found = None;
        let text = template.render_with(
            |name| self.lookup(name),
            |value, text| {
                found = found.or(value.chars().find(|c| signs.contains(c)));
                text.push_str(value);
            },
        )?;
        found.map_or(Ok(text), |sign| {
            Err(StepError::fail(format!(
                "a value holds {sign:?}, so it cannot be put into {place}"
            )))
        })
    }

    /// Text that is one hole and nothing else takes the variable's type.
    pub fn json(&self, json: &Json) -> Result<Value, StepError> {
        Ok(match json {
            Json::Null => Value::Null,
            Json::Bool(value) => Value::Bool(*value),
            Json::Number(number) => Value::Number(number.clone()),
            Json::Digits(marked) => Value::from(&**marked),
            Json::Text(text) => match text.pieces() {
                [Piece::Variable(name)] => self.value(name)?,
                _ => self.text(text)?.into(),
            },
            Json::List(items) => {
                items.iter().map(|item| self.json(item)).collect::<Result<_, _>>()?
            }
            Json::Map(pairs) => (pairs.iter())
                .map(|(key, value)| Ok((self.text(key)?, self.json(value)?)))
                .collect::<Result<_, StepError>>()?,
        })
    }

    pub fn select<'v>(&self, path: &JsonPath, root: &'v Value) -> Result<Selected<'v>, StepError> {
        path.select(root, |name| match self.value(name)? {
            value @ (Value::Array(_) | Value::Object(_)) => Err(StepError::error(format!(
                "`{name}` is {value}, which cannot be put into a JSONPath"
            ))),
            value => Ok(write(&value)),
        })
    }
}
