//! One declaration for each route, from which both the router and the OpenAPI description are made.

use std::sync::Arc;

use axum::{
    handler::Handler,
    routing::{self, MethodRouter},
};
use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::Api;

type SchemaOf = fn(&mut SchemaGenerator) -> Schema;

pub(crate) struct Operation {
    pub(super) path: &'static str,
    pub(super) route: MethodRouter<Arc<Api>>,
    method: &'static str,
    summary: &'static str,
    query: Option<SchemaOf>,
    body: Option<SchemaOf>,
    answer: Option<(&'static str, SchemaOf)>,
}

impl Operation {
    /// `{name}` in the path is a parameter.
    pub fn get<T: 'static>(
        path: &'static str,
        summary: &'static str,
        handler: impl Handler<T, Arc<Api>>,
    ) -> Self {
        let route = routing::get(handler);
        Self { path, route, method: "get", summary, query: None, body: None, answer: None }
    }

    pub fn post<T: 'static>(
        path: &'static str,
        summary: &'static str,
        handler: impl Handler<T, Arc<Api>>,
    ) -> Self {
        let route = routing::post(handler);
        Self { path, route, method: "post", summary, query: None, body: None, answer: None }
    }

    /// The fields of `T` are the query's parameters.
    pub fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    pub fn body<T: JsonSchema>(self) -> Self {
        Self { body: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    pub fn answers<T: JsonSchema>(self) -> Self {
        self.answers_as::<T>("application/json")
    }

    pub fn answers_as<T: JsonSchema>(self, media_type: &'static str) -> Self {
        Self { answer: Some((media_type, SchemaGenerator::subschema_for::<T>)), ..self }
    }

    fn parameters(&self, schemas: &mut SchemaGenerator) -> Vec<Value> {
        let in_path = self.path.split('/').filter_map(|part| {
            let name = part.strip_prefix('{')?.strip_suffix('}')?;
            Some(json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }))
        });
        let query = self.query.map(|schema_of| schema_of(schemas).to_value()).unwrap_or_default();
        let in_query =
            query["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
                let required =
                    query["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
                json!({ "name": name, "in": "query", "required": required, "schema": schema })
            });
        in_path.chain(in_query).collect()
    }

    fn describe(&self, schemas: &mut SchemaGenerator) -> Value {
        let mut described = json!({
            "summary": self.summary,
            "parameters": self.parameters(schemas),
            "responses": {
                "2XX": { "description": "Done" },
                "default": {
                    "description": "Refused or failed",
                    "content": { "application/json": { "schema": schemas.subschema_for::<super::ErrorBody>() } },
                },
            },
        });
        if let Some(body) = self.body {
            described["requestBody"] =
                json!({ "content": { "application/json": { "schema": body(schemas) } } });
        }
        if let Some((media_type, answer)) = self.answer {
            described["responses"]["2XX"]["content"] =
                json!({ media_type: { "schema": answer(schemas) } });
        }
        described
    }
}

/// OpenAPI 3.1, whose schemas are those of JSON Schema 2020-12.
pub(super) fn description(operations: &[Operation]) -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    settings.definitions_path = "/components/schemas".into();
    let mut schemas = settings.into_generator();
    let mut paths = json!({});
    for operation in operations {
        paths[operation.path][operation.method] = operation.describe(&mut schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "insitu coordinator", "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "schemas": schemas.take_definitions(true),
        },
    })
}
