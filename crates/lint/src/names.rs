//! What variables stand for, and one spelling for all ways to write the same request.

use std::{collections::HashMap, fmt::Write};

use insitu_model::{
    Piece, TOKEN_VARIABLE, Template,
    step::{Action, Cell, Http, Json, Pairs, number},
};
use serde::Serialize;
use serde_json::Value;

use crate::flow::{Flow, Id};

/// Stands for `{{ test.token }}` where a value is needed. No file holds it.
pub const TOKEN: &str = "\u{1}token\u{1}";

enum Meaning {
    Known(Value),
    /// Not known before the run. Variables with the same symbol have the same value.
    Symbol(String),
}

#[derive(Default)]
pub struct Names<'a>(HashMap<&'a str, Meaning>);

pub fn as_text(value: &Value) -> String {
    number::as_text(value).into()
}

/// As a template, in which the names and texts of `query` stay data.
fn path_with_query(http: &Http) -> String {
    let data = |text: &str| format!("{{{{ {} }}}}", Value::from(text));
    let (mut path, mut query) = (http.path.to_string(), Vec::from_iter(http.query.iter()));
    query.sort_by_key(|(name, _)| name.as_str());
    let mut sign = if path.contains('?') { '&' } else { '?' };
    for (name, values) in query {
        for value in values.items() {
            let _ = write!(path, "{}{}=", std::mem::replace(&mut sign, '&'), data(name));
            path.extend(value.pieces().iter().map(|piece| match piece {
                Piece::Text(text) | Piece::Data(text) => data(text),
                Piece::Variable(name) => format!("{{{{ {name} }}}}"),
            }));
        }
    }
    path
}

impl<'a> Names<'a> {
    pub fn with_token() -> Self {
        Self([(TOKEN_VARIABLE, Meaning::Known(TOKEN.into()))].into())
    }

    pub fn of_row(row: &'a Pairs<String, Cell>) -> Self {
        Self::default().row(row)
    }

    /// The names of a row, whose cells may hold these.
    pub fn row(&self, row: &'a Pairs<String, Cell>) -> Self {
        let meaning = |cell: &Cell| {
            self.value(&cell.0).map_or_else(|| Meaning::Symbol(self.spell(cell)), Meaning::Known)
        };
        Self(row.iter().map(|(name, cell)| (name.as_str(), meaning(cell))).collect())
    }

    pub fn set(&mut self, name: &'a str, symbol: String) {
        self.0.insert(name, Meaning::Symbol(symbol));
    }

    /// Gives a name the next number, unless it has one.
    pub fn number(&mut self, name: &'a str) -> String {
        let next = Meaning::Symbol(format!("#{}", self.0.len()));
        match self.0.entry(name).or_insert(next) {
            Meaning::Symbol(symbol) => symbol.clone(),
            Meaning::Known(value) => value.to_string(),
        }
    }

    pub fn known(&self, name: &str) -> Option<&Value> {
        if let Meaning::Known(value) = self.0.get(name)? { Some(value) } else { None }
    }

    pub fn text(&self, template: &Template) -> Option<String> {
        template.render(|name| self.known(name).map(as_text).ok_or(())).ok()
    }

    /// `None` if a part of it is not known before the run.
    pub fn value(&self, json: &Json) -> Option<Value> {
        match json {
            Json::Text(text) => match text.pieces() {
                [Piece::Variable(name)] => self.known(name).cloned(),
                _ => self.text(text).map(Value::from),
            },
            Json::List(items) => items.iter().map(|item| self.value(item)).collect(),
            Json::Map(pairs) => {
                pairs.iter().map(|(key, item)| Some((self.text(key)?, self.value(item)?))).collect()
            }
            plain => serde_json::to_value(plain).ok(),
        }
    }

    /// Is the same whatever the order of keys, and whatever the variables are called.
    pub fn spell(&self, what: &impl Serialize) -> String {
        let mut spelling = String::new();
        self.write(&serde_json::to_value(what).unwrap_or_default(), &mut spelling);
        spelling
    }

    /// What a node sends, and where.
    pub fn request_key(&self, flow: &Flow<'_>, id: Id) -> String {
        let step = flow[id].step;
        let Some(action) = step.action() else { return String::new() };
        if !action.has_target() && step.send.is_none() {
            return action.to_string();
        }
        let mut settings = serde_json::to_value(action).unwrap_or_default();
        if let (Action::Http(_) | Action::Grpc(_), Some(Value::Object(headers))) =
            (action, settings.get_mut("headers"))
        {
            let given = std::mem::take(headers).into_iter();
            headers.extend(given.map(|(name, value)| (name.to_lowercase(), value)));
        }
        if let (Action::Http(http), Some(keys)) = (action, settings.as_object_mut())
            && keys.shift_remove("query").is_some()
        {
            keys.insert("path".into(), path_with_query(http).into());
        }
        let target = flow.target(id).unwrap_or_default();
        let mut spelling = format!("{} {target} {} ", action.key(), step.repeat.unwrap_or(1));
        self.write(&settings, &mut spelling);
        if step.runs_program() || step.files().next().is_some() {
            let _ = write!(spelling, " in {}", flow.test.folder.display());
        }
        spelling
    }

    fn write(&self, value: &Value, out: &mut String) {
        match value {
            Value::String(text) => self.write_text(text, out),
            Value::Array(items) => {
                out.push('[');
                for item in items {
                    self.write(item, out);
                    out.push(',');
                }
                out.push(']');
            }
            Value::Object(entries) => {
                let mut entries: Vec<_> = entries.iter().collect();
                entries.sort_unstable_by_key(|(key, _)| *key);
                out.push('{');
                for (key, value) in entries {
                    self.write_text(key, out);
                    self.write(value, out);
                }
                out.push('}');
            }
            plain => _ = write!(out, "{plain}"),
        }
    }

    fn write_text(&self, text: &str, out: &mut String) {
        let template = text.contains("{{").then(|| text.parse::<Template>().ok()).flatten();
        let Some(template) = template else {
            let _ = write!(out, "{}:{text}", text.len());
            return;
        };
        if let [Piece::Variable(name)] = template.pieces()
            && let Some(value) = self.known(name)
        {
            return Self::default().write(value, out);
        }
        // What would be escaped differs from the same signs written out.
        let data = |text: String| {
            let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~".contains(c));
            if is_plain { text } else { format!("\0{text}\0") }
        };
        let pieces = template.pieces().iter().map(|piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Data(text) => data(text.clone()),
            Piece::Variable(name) => match self.0.get(name.as_str()) {
                Some(Meaning::Known(value)) => data(as_text(value)),
                Some(Meaning::Symbol(symbol)) => format!("\0\0{symbol}\0"),
                None => format!("\0\0{name}\0"),
            },
        });
        let text: String = pieces.collect();
        let _ = write!(out, "{}:{text}", text.len());
    }

    /// The texts, numbers and truth values in what a request or message carries, as far as known.
    pub fn payload(&self, action: Action<'_>) -> Vec<String> {
        let (json, body, form) = match action {
            Action::Http(http) => (&http.json, &http.body, &http.form),
            Action::Mqtt(mqtt) => (&mqtt.json, &mqtt.body, &None),
            Action::Nats(nats) => (&nats.json, &nats.body, &None),
            Action::Amqp(amqp) => (&amqp.json, &amqp.body, &None),
            Action::WebSocket(socket) => (&socket.json, &socket.body, &None),
            Action::Grpc(grpc) => (&grpc.json, &None, &None),
            _ => return Vec::new(),
        };
        let fields = form.iter().flat_map(Pairs::values).flat_map(|field| field.items());
        let mut found: Vec<_> = fields.chain(body).filter_map(|text| self.text(text)).collect();
        let mut waiting = Vec::from_iter(json);
        while let Some(json) = waiting.pop() {
            match json {
                Json::List(items) => waiting.extend(items),
                Json::Map(pairs) => waiting.extend(pairs.values()),
                leaf => found.extend(self.value(leaf).as_ref().map(as_text)),
            }
        }
        found
    }
}
