//! The `schema` rule. A schema can refer only to itself: nothing is fetched.

use std::sync::{Arc, Mutex};

use boon::{Compiler, ErrorKind, SchemaIndex, SchemeUrlLoader, ValidationError};
use insitu_model::step::{
    SchemaSource, Verbatim,
    number::{self, rounded},
};
use serde_json::{Number, Value};

use super::stand_ins::{SchemaNumbers, StandIns};
use crate::{context::Context, error::StepError, lock};

const LOCATION: &str = "urn:insitu:schema";
const MAX_KEPT: usize = 256;
/// The keywords that can refuse a value. JSON Schema ignores all others.
const ASSERTIONS: &str = "$ref $dynamicRef $recursiveRef type const enum format allOf anyOf oneOf not if \
    minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength pattern items \
    prefixItems unevaluatedItems contains minItems maxItems uniqueItems properties patternProperties \
    additionalProperties unevaluatedProperties propertyNames minProperties maxProperties required \
    dependencies dependentRequired dependentSchemas";

/// Those that a test has compiled.
#[derive(Default)]
pub struct Schemas(Mutex<Vec<(SchemaSource, Arc<Schema>)>>);

pub struct Schema {
    document: Value,
    pointer: String,
    numbers: SchemaNumbers,
    with_floats: Compiled,
}

impl Schemas {
    pub fn get(&self, source: &SchemaSource, context: &Context) -> Result<Arc<Schema>, StepError> {
        let mut kept = lock(&self.0);
        if let Some((_, known)) = kept.iter().find(|(own, _)| own == source) {
            return Ok(known.clone());
        }
        let schema = read(source, context).map_err(unusable)?;
        if kept.len() == MAX_KEPT {
            kept.clear();
        }
        let schema = Arc::new(schema);
        kept.push((source.clone(), schema.clone()));
        Ok(schema)
    }
}

fn read(source: &SchemaSource, context: &Context) -> Result<Schema, String> {
    let (document, pointer) = match source.file() {
        None => (source.0.clone(), ""),
        Some((file, pointer)) => {
            let named = |error: &dyn std::fmt::Display| format!("{}: {error}", file.display());
            let text = insitu_config::read_text(&context.file(file)).map_err(|it| named(&it))?;
            let document = number::read(text.as_bytes(), false)
                .or_else(|_| insitu_config::yaml::from_str(&text).map(|Verbatim(value)| value));
            (document.map_err(|it| named(&it))?, pointer)
        }
    };
    let with_floats = Compiled::new(rounded(&document).into_owned(), pointer)?;
    let checks = |key: &String| ASSERTIONS.split(' ').any(|keyword| keyword == key);
    if document.pointer(pointer).and_then(Value::as_object).is_some_and(|it| !it.keys().any(checks))
    {
        return Err("it has no keyword that checks anything; correct the spelling, or point to a \
                    schema as in api.yaml#/components/schemas/Order"
            .into());
    }
    let numbers = SchemaNumbers::of(&document)?;
    Ok(Schema { document, pointer: pointer.into(), numbers, with_floats })
}

fn unusable(cause: String) -> StepError {
    StepError::error(format!("cannot use the schema: {cause}"))
}

impl Schema {
    /// The first thing that is wrong with each of the values, and where.
    pub fn violations(&self, values: &[&Value]) -> Result<Vec<Option<String>>, StepError> {
        let Some(stand_ins) = self.numbers.stand_ins(values) else {
            return Ok(values
                .iter()
                .map(|value| self.with_floats.violation(value, |_| None))
                .collect());
        };
        let exact = Compiled::new(stand_ins.in_schema(&self.document), &self.pointer);
        let exact = exact.map_err(unusable)?;
        let words = |kind: &ErrorKind<'_, '_>| with_real_numbers(kind, &stand_ins);
        Ok(values.iter().map(|value| exact.violation(&stand_ins.in_value(value), words)).collect())
    }
}

struct Compiled(boon::Schemas, SchemaIndex);

impl Compiled {
    fn new(document: Value, pointer: &str) -> Result<Self, String> {
        let (mut compiler, mut schemas) = (Compiler::new(), boon::Schemas::new());
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        compiler.enable_format_assertions();
        let words = |error| format!("{error:#}").replace(LOCATION, "");
        compiler.add_resource(LOCATION, document).map_err(words)?;
        let index = compiler.compile(&format!("{LOCATION}#{pointer}"), &mut schemas);
        Ok(Self(schemas, index.map_err(words)?))
    }

    fn violation(
        &self,
        value: &Value,
        reword: impl Fn(&ErrorKind<'_, '_>) -> Option<String>,
    ) -> Option<String> {
        let mut error: &ValidationError<'_, '_> = &self.0.validate(value, self.1).err()?;
        while let Some(cause) = error.causes.first() {
            error = cause;
        }
        let words = reword(&error.kind).unwrap_or_else(|| error.kind.to_string());
        Some(format!("at '{}': {words}", error.instance_location))
    }
}

/// `None` if the validator's own words name no stand-in.
fn with_real_numbers(kind: &ErrorKind<'_, '_>, stand_ins: &StandIns<'_>) -> Option<String> {
    let real = |number: &Number| stand_ins.number(number.as_f64()?);
    let (words, want, got) = match kind {
        ErrorKind::Minimum { got, want } => ("at least", real(want), got),
        ErrorKind::Maximum { got, want } => ("at most", real(want), got),
        ErrorKind::ExclusiveMinimum { got, want } => ("above", real(want), got),
        ErrorKind::ExclusiveMaximum { got, want } => ("below", real(want), got),
        ErrorKind::MultipleOf { got, want } => {
            ("a multiple of", stand_ins.divisor(want.as_f64()?), got)
        }
        ErrorKind::Const { want: Value::Number(want) } => {
            return Some(format!("must be {}", real(want)?));
        }
        ErrorKind::Enum { want } if want.iter().any(Value::is_number) => {
            return Some("must be one of its `enum`".into());
        }
        _ => return None,
    };
    Some(format!("must be {words} {}, but got {}", want?, real(got)?))
}
