//! The JSON Schema of a system file, generated from the types and as lenient as the YAML reader.

use insitu_model::Definition;
use schemars::{Schema, generate::SchemaSettings, transform::transform_subschemas};
use serde_json::{Value, json};

pub fn schema() -> Schema {
    // Draft 7 is the one that editors know best.
    let settings = SchemaSettings::draft07().with_transform(widen_all);
    let mut schema = settings.into_generator().into_root_schema_for::<Definition>();
    schema.insert("title".into(), "insitu system file".into());
    schema.insert("patternProperties".into(), json!({ "^x-": true }));
    schema
}

/// From the inside out, so that what is added is not widened again.
fn widen_all(schema: &mut Schema) {
    transform_subschemas(&mut widen_all, schema);
    widen(schema);
}

/// Adds the other spellings that the reader takes for a value of this schema's type.
fn widen(schema: &mut Schema) {
    let mut types = match schema.get("type") {
        Some(Value::Array(several)) => several.clone(),
        Some(one) => vec![one.clone()],
        None => return,
    };
    let has = |name: &str| types.iter().any(|kind| kind == name);
    let more: &[&str] = if has("array") && schema.get("minItems").is_none() {
        if let Some(item) = schema.get("items").filter(|item| item.is_object()).cloned() {
            // The keywords for a list say nothing of other values, so one bare item needs its own.
            schema.insert("if".into(), json!({ "type": ["array", "null"] }));
            schema.insert("else".into(), item);
        }
        schema.remove("type");
        return;
    } else if has("object") {
        &["null"]
    } else if has("string") && schema.get("enum").is_none() && schema.get("const").is_none() {
        &["number", "boolean"]
    } else if has("boolean") || has("integer") || has("number") {
        // As in `yes`, `"8080"` and `"{{ env.PORT }}"`.
        &["string"]
    } else {
        return;
    };
    let missing: Vec<Value> =
        more.iter().filter(|name| !has(name)).map(|&name| name.into()).collect();
    types.extend(missing);
    schema.insert("type".into(), types.into());
}
