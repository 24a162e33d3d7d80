//! Business traffic: a random client that knows only the operations and examples in `openapi.yaml`.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::Result;

/// How often it sends a wrong value, uses an older token or id, and repeats a refused request.
const MISTAKES: f64 = 0.15;
const OLD_VALUES: f64 = 0.1;
const RETRIES: f64 = 0.3;

struct Operation {
    method: String,
    path: String,
    /// By name, the schemas of the path's parameters and of the body's fields.
    parameters: Vec<(String, Value)>,
    fields: Vec<(String, Value)>,
    needs_token: bool,
}

pub struct Client {
    url: String,
    agent: ureq::Agent,
    operations: Vec<Operation>,
    random: fastrand::Rng,
    /// The values that replies had, by field, the newest last.
    seen: HashMap<String, Vec<Value>>,
    last_number: Option<i64>,
    /// The last request's operation, path and body, with its status.
    last: Option<((usize, String, Value), u16)>,
}

fn operations() -> Result<Vec<Operation>> {
    let description: Value = serde_yaml::from_str(include_str!("openapi.yaml"))?;
    let entries = |map: &Value| map.as_object().cloned().unwrap_or_default();
    let mut all = Vec::new();
    for (path, item) in entries(&description["paths"]) {
        let parameter =
            |it: &Value| (it["name"].as_str().unwrap_or_default().into(), it["schema"].clone());
        for (method, operation) in entries(&item).into_iter().filter(|it| it.0 != "parameters") {
            let body = &operation["requestBody"]["content"]["application/json"]["schema"];
            all.push(Operation {
                method: method.to_uppercase(),
                path: path.clone(),
                parameters: item["parameters"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(parameter)
                    .collect(),
                fields: entries(&body["properties"]).into_iter().collect(),
                needs_token: operation["security"] != json!([]),
            });
        }
    }
    Ok(all)
}

impl Client {
    pub fn new(url: &str, seed: u64) -> Result<Self> {
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build();
        Ok(Self {
            url: url.into(),
            agent: agent.into(),
            operations: operations()?,
            random: fastrand::Rng::with_seed(seed),
            seen: HashMap::new(),
            last_number: None,
            last: None,
        })
    }

    fn recall(&mut self, name: &str) -> Option<Value> {
        let back = usize::from(self.random.f64() < OLD_VALUES);
        let mut newest_first = self.seen.get(name)?.iter().rev();
        newest_first.clone().nth(back).or(newest_first.next()).cloned()
    }

    /// One of the choices, the example or something like it, or else what a reply had under this name.
    fn value(&mut self, name: &str, schema: &Value) -> Value {
        let is_mistake = self.random.f64() < MISTAKES;
        match (&schema["enum"], &schema["example"]) {
            (Value::Array(choices), _) => choices[self.random.usize(..choices.len())].clone(),
            (_, Value::String(example)) if is_mistake => {
                example.chars().rev().collect::<String>().into()
            }
            (_, Value::Number(_)) if is_mistake => self.random.i64(-1..=0).into(),
            (_, Value::Number(example)) => {
                let example = example.as_i64().unwrap_or(1);
                [example, example, 2 * example, self.last_number.unwrap_or(example)]
                    [self.random.usize(..4)]
                .into()
            }
            (_, Value::Null) => self.recall(name).unwrap_or("unknown".into()),
            (_, example) => example.clone(),
        }
    }

    fn next_request(&mut self) -> (usize, String, Value) {
        let status = self.last.as_ref().map_or(401, |(_, status)| *status);
        if let Some((request, _)) =
            self.last.take().filter(|_| status >= 400 && self.random.f64() < RETRIES)
        {
            return request;
        }
        let is_shut_out = [401, 423].contains(&status);
        let usable = (0..self.operations.len())
            .filter(|&it| !(is_shut_out && self.operations[it].needs_token));
        let usable: Vec<_> = usable.collect();
        let index = usable[self.random.usize(..usable.len())];
        let Operation { path, parameters, fields, .. } = &self.operations[index];
        let (mut path, parameters, fields) = (path.clone(), parameters.clone(), fields.clone());
        for (name, schema) in parameters {
            path = path.replace(
                &format!("{{{name}}}"),
                self.value(&name, &schema).as_str().unwrap_or_default(),
            );
        }
        let body =
            fields.iter().map(|(name, schema)| (name.clone(), self.value(name, schema))).collect();
        (index, path, body)
    }

    pub fn send_one(&mut self) -> Result<()> {
        let (index, path, body) = self.next_request();
        let token = self.recall("token").filter(|_| self.operations[index].needs_token);
        let method = self.operations[index].method.as_str();
        let mut request =
            ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        if let Some(Value::String(token)) = token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let mut reply = match body == json!({}) {
            true => self.agent.run(request.body(())?)?,
            false => self
                .agent
                .run(request.header("content-type", "application/json").body(body.to_string())?)?,
        };
        let fields: Value = serde_json::from_str(&reply.body_mut().read_to_string()?)?;
        for (name, value) in fields.as_object().into_iter().flatten() {
            self.last_number = value.as_i64().filter(|&it| it > 0).or(self.last_number);
            self.seen.entry(name.clone()).or_default().push(value.clone());
        }
        self.last = Some(((index, path, body), reply.status().as_u16()));
        Ok(())
    }
}
