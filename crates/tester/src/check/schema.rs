//! The `schema` rule. A schema can refer only to itself: nothing is fetched.

use std::sync::{Arc, Mutex};

use boon::{Compiler, SchemaIndex, SchemeUrlLoader, ValidationError};
use insitu_model::step::{SchemaSource, number::rounded};
use serde_json::Value;

use crate::{context::Context, error::StepError, lock};

const LOCATION: &str = "urn:insitu:schema";
const MAX_KEPT: usize = 256;

/// Those that a test has compiled.
#[derive(Default)]
pub struct Schemas(Mutex<Vec<(SchemaSource, Arc<Schema>)>>);

pub struct Schema(boon::Schemas, SchemaIndex);

impl Schemas {
    pub fn get(&self, source: &SchemaSource, context: &Context) -> Result<Arc<Schema>, StepError> {
        let mut kept = lock(&self.0);
        if let Some((_, known)) = kept.iter().find(|(own, _)| own == source) {
            return Ok(known.clone());
        }
        let schema = compile(source, context)
            .map_err(|cause| StepError::error(format!("cannot use the schema: {cause}")))?;
        if kept.len() == MAX_KEPT {
            kept.clear();
        }
        let schema = Arc::new(schema);
        kept.push((source.clone(), schema.clone()));
        Ok(schema)
    }
}

fn compile(source: &SchemaSource, context: &Context) -> Result<Schema, String> {
    let (document, pointer) = match source.file() {
        None => (source.0.clone(), ""),
        Some((file, pointer)) => {
            let named = |error: &dyn std::fmt::Display| format!("{}: {error}", file.display());
            let text = insitu_config::read_text(&context.file(file)).map_err(|it| named(&it))?;
            let document =
                serde_json::from_str(&text).or_else(|_| insitu_config::yaml::from_str(&text));
            (document.map_err(|it| named(&it))?, pointer)
        }
    };
    let (mut compiler, mut schemas) = (Compiler::new(), boon::Schemas::new());
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    compiler.enable_format_assertions();
    let words = |error| format!("{error:#}").replace(LOCATION, "");
    compiler.add_resource(LOCATION, document).map_err(words)?;
    let index = compiler.compile(&format!("{LOCATION}#{pointer}"), &mut schemas).map_err(words)?;
    Ok(Schema(schemas, index))
}

impl Schema {
    /// The first thing that is wrong with the value, and where.
    pub fn violation(&self, value: &Value) -> Option<String> {
        let value = rounded(value);
        let mut error: &ValidationError<'_, '_> = &self.0.validate(&value, self.1).err()?;
        while let Some(cause) = error.causes.first() {
            error = cause;
        }
        Some(format!("at '{}': {}", error.instance_location, error.kind))
    }
}
