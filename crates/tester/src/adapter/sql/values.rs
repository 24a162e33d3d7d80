//! Turns JSON into PostgreSQL's text form for parameters, and that form into JSON for rows.

use fallible_iterator::FallibleIterator;
use postgres_protocol::{
    Oid,
    message::backend::{DataRowBody, RowDescriptionBody},
};
use serde_json::Value;

use super::session::garbled;
use crate::{
    error::StepError,
    reply::{BODY_LIMIT, too_large},
    scope::as_text,
};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Boolean,
    Number,
    Json,
    Timestamp,
    Text,
}

/// With whether it is an array of that kind. The numbers are fixed in the server's `pg_type.dat`.
fn kind_of(oid: Oid) -> (Kind, bool) {
    match oid {
        16 => (Kind::Boolean, false),
        1000 => (Kind::Boolean, true),
        20 | 21 | 23 | 26 | 700 | 701 | 1700 => (Kind::Number, false),
        1005 | 1007 | 1016 | 1021 | 1022 | 1028 | 1231 => (Kind::Number, true),
        114 | 3802 => (Kind::Json, false),
        199 | 3807 => (Kind::Json, true),
        1114 | 1184 => (Kind::Timestamp, false),
        1115 | 1185 => (Kind::Timestamp, true),
        1003 | 1009 | 1014 | 1015 | 1041 | 1182 | 2951 => (Kind::Text, true),
        _ => (Kind::Text, false),
    }
}

/// `None` is NULL. A list is an array, unless the statement wants JSON there.
pub fn parameter(value: &Value, wanted: Option<&Oid>) -> Option<String> {
    let wants_json = wanted.is_some_and(|&oid| kind_of(oid) == (Kind::Json, false));
    match value {
        Value::Null => None,
        Value::Array(_) if !wants_json => Some(array_element(value)),
        _ => Some(as_text(value).into()),
    }
}

fn array_element(value: &Value) -> String {
    match value {
        Value::Null => "NULL".into(),
        Value::Array(items) => {
            format!("{{{}}}", items.iter().map(array_element).collect::<Vec<_>>().join(","))
        }
        _ => format!("\"{}\"", as_text(value).replace('\\', r"\\").replace('"', "\\\"")),
    }
}

/// A JSON list of objects. It is written as text, which keeps every digit of a number.
#[derive(Default)]
pub struct Rows {
    /// Each name as JSON.
    columns: Vec<(String, Oid)>,
    json: String,
}

impl Rows {
    pub fn describe(&mut self, description: &RowDescriptionBody) -> Result<(), StepError> {
        let mut fields = description.fields();
        while let Some(field) = fields.next().map_err(garbled)? {
            let name = Value::from(field.name()).to_string();
            if self.columns.iter().any(|(earlier, _)| *earlier == name) {
                let reason = format!("two columns are named {name}; rename one with `as`");
                return Err(StepError::error(reason));
            }
            self.columns.push((name, field.type_oid()));
        }
        Ok(())
    }

    pub fn push(&mut self, row: &DataRowBody) -> Result<(), StepError> {
        let ranges: Vec<_> = row.ranges().collect().map_err(garbled)?;
        self.json += if self.json.is_empty() { "{" } else { ",{" };
        for (index, ((name, oid), range)) in self.columns.iter().zip(ranges).enumerate() {
            self.json.extend([if index == 0 { "" } else { "," }, name, ":"]);
            let text = range.and_then(|range| row.buffer().get(range)).map(String::from_utf8_lossy);
            match (text, kind_of(*oid)) {
                (None, _) => self.json += "null",
                (Some(text), (kind, true)) => write_array(&text, kind, &mut self.json),
                (Some(text), (kind, false)) => write_scalar(&text, kind, &mut self.json),
            }
        }
        self.json.push('}');
        if self.json.len() > BODY_LIMIT { Err(too_large("the result")) } else { Ok(()) }
    }

    pub fn finish(self) -> Vec<u8> {
        format!("[{}]", self.json).into()
    }
}

/// As the server's own `to_json` writes it.
fn write_scalar(text: &str, kind: Kind, json: &mut String) {
    let ends_in_digit = text.ends_with(|c: char| c.is_ascii_digit());
    match kind {
        Kind::Boolean => *json += if text == "t" { "true" } else { "false" },
        Kind::Json => *json += text,
        Kind::Number if ends_in_digit => *json += text,
        Kind::Timestamp if ends_in_digit => {
            let has_short_offset = matches!(text.as_bytes(), [.., b'+' | b'-', _, _]);
            let text = text.replacen(' ', "T", 1) + if has_short_offset { ":00" } else { "" };
            *json += &Value::from(text).to_string();
        }
        _ => *json += &Value::from(text).to_string(),
    }
}

/// Reads `{1,NULL}` or `{{"a b"},{c}}`, which may follow bounds such as `[0:1]=`.
fn write_array(text: &str, kind: Kind, json: &mut String) {
    let mut chars = text.chars().skip_while(|&c| c != '{').peekable();
    while let Some(c) = chars.next() {
        let mut element = String::new();
        match c {
            '{' => json.push('['),
            '}' => json.push(']'),
            ',' => json.push(','),
            '"' => {
                while let Some(c) = chars.next().filter(|&c| c != '"') {
                    element.extend(if c == '\\' { chars.next() } else { Some(c) });
                }
                write_scalar(&element, kind, json);
            }
            first => {
                element.push(first);
                element.extend(std::iter::from_fn(|| chars.next_if(|c| !",}".contains(*c))));
                if element == "NULL" { *json += "null" } else { write_scalar(&element, kind, json) }
            }
        }
    }
}
