//! Writes values as YAML that reads back the same.

use insitu_model::step::number::unmarked;
use serde_json::{Map, Value};

const MAX_LINE_WIDTH: usize = 100;

/// Text as a YAML value, also between brackets.
pub fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || "/$".contains(c))
        && !text.ends_with(':')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=:$".contains(c))
        && !["true", "false", "null", "yes", "no", "on", "off"].contains(&&*text.to_lowercase());
    if is_plain {
        return text.into();
    }
    let mut quoted = String::new();
    for c in Value::from(text).to_string().chars() {
        if is_unfit(c) { quoted += &format!("\\u{:04x}", u32::from(c)) } else { quoted.push(c) }
    }
    quoted
}

/// For a comment.
pub fn one_line(text: &str) -> String {
    text.replace(is_unfit, " ")
}

/// YAML ends a line at more characters than `\n`, and refuses some others.
fn is_unfit(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Any value, on one line.
pub fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => unmarked(text).map_or_else(|| scalar(text), String::from),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(flow)).join(", ")),
        Value::Object(keys) if !keys.is_empty() => {
            let entries =
                keys.iter().map(|(key, value)| format!("{}: {}", scalar(key), flow(value)));
            format!("{{ {} }}", Vec::from_iter(entries).join(", "))
        }
        _ => value.to_string(),
    }
}

/// Appends the keys of a test, to follow its name under `tests`.
pub fn test_keys(keys: &Map<String, Value>, yaml: &mut String) {
    for (key, value) in keys {
        let Some(steps) = value.as_array().filter(|_| key == "steps") else {
            entry("    ", key, value, yaml);
            continue;
        };
        *yaml += "    steps:\n";
        for keys in steps.iter().filter_map(Value::as_object) {
            for (index, (key, value)) in keys.iter().enumerate() {
                entry(if index == 0 { "      - " } else { "        " }, key, value, yaml);
            }
        }
    }
}

/// On one line if that fits, else with a line for each of its keys.
fn entry(lead: &str, key: &str, value: &Value, yaml: &mut String) {
    let (key, line) = (scalar(key), flow(value));
    match value {
        Value::Object(keys)
            if !keys.is_empty() && lead.len() + key.len() + line.len() + 2 > MAX_LINE_WIDTH =>
        {
            *yaml += &format!("{lead}{key}:\n");
            let lead = " ".repeat(lead.len() + 2);
            keys.iter().for_each(|(key, value)| entry(&lead, key, value, yaml));
        }
        _ => *yaml += &format!("{lead}{key}: {line}\n"),
    }
}
