//! Writes a step's action on one line, with all that it sends and without credentials.

use std::fmt::Write;

use insitu_config::yaml;
use insitu_model::{
    Piece, Template,
    step::{Action, Cell, Pairs},
};
use serde::Serialize;
use serde_json::{Map, Value};

/// A plan goes to viewers and into pull requests, which the system file's environment does not.
const HIDDEN: &str = "{{ … }}";

/// It goes through the serialized form, so that no key of any protocol can be left out.
pub(super) fn action(action: Action<'_>, repeat: Option<u32>) -> String {
    let mut line = match (action, without_credentials(&action)) {
        (Action::Http(http), Value::Object(mut keys)) => {
            keys.shift_remove("method");
            let path = keys.shift_remove("path").unwrap_or_default();
            let path = keys.shift_remove("link").unwrap_or(path);
            let path = path.as_str().filter(|path| !path.is_empty()).unwrap_or("/");
            with_rest(format!("{} {path}", http.method), keys)
        }
        (Action::Exec(_), Value::Object(mut keys)) => {
            let command = keys.shift_remove("command").unwrap_or_default();
            let words = command.as_array().into_iter().flatten().filter_map(Value::as_str);
            with_rest(words.fold("exec".into(), |line, next| line + " " + &word(next)), keys)
        }
        (_, settings) => format!("{} {}", action.key(), yaml::flow(&settings)),
    };
    repeat.iter().for_each(|times| _ = write!(line, ", {times} times"));
    visible(line)
}

pub(super) fn row(row: &Pairs<String, Cell>) -> String {
    visible(yaml::flow(&without_credentials(row)))
}

pub(super) fn with_rest(line: String, keys: Map<String, Value>) -> String {
    if keys.is_empty() { line } else { format!("{line} {}", yaml::flow(&keys.into())) }
}

/// Quoted where the limits of the argument would be unclear.
pub(super) fn word(text: &str) -> String {
    let is_bare = |c: char| c.is_alphanumeric() || "-_./=:@%+,".contains(c);
    if !text.is_empty() && text.chars().all(is_bare) {
        text.into()
    } else {
        Value::from(text).to_string()
    }
}

/// Escapes the characters that could hide or reorder text on a screen.
pub(super) fn visible(text: String) -> String {
    let is_hidden = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
            || matches!(c, '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(is_hidden) {
        return text;
    }
    let escape = |c| if is_hidden(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    text.chars().map(escape).collect()
}

pub(super) fn without_credentials(settings: &impl Serialize) -> Value {
    let mut value = serde_json::to_value(settings).unwrap_or_default();
    hide(&mut value, false);
    value
}

fn names_credential(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    ["authorization", "bearer", "cookie", "cookies", "password", "client_secret"]
        .iter()
        .any(|it| key.ends_with(it))
}

fn hide(value: &mut Value, is_credential: bool) {
    match value {
        Value::String(text) => *text = hide_in(std::mem::take(text), is_credential),
        Value::Array(items) => items.iter_mut().for_each(|item| hide(item, is_credential)),
        Value::Object(keys) => {
            for (key, value) in keys.iter_mut() {
                hide(value, is_credential || names_credential(key));
            }
            if keys.keys().any(|key| key.contains("{{")) {
                for (mut key, value) in std::mem::take(keys) {
                    key = hide_in(key, false);
                    // Two hidden keys look the same, and neither value may be lost.
                    while keys.contains_key(&key) {
                        let _ = write!(key, "#{}", keys.len());
                    }
                    keys.insert(key, value);
                }
            }
        }
        Value::Number(_) if is_credential => *value = HIDDEN.into(),
        _ => {}
    }
}

/// Hides values from the environment, and a credential that is written out.
fn hide_in(text: String, is_credential: bool) -> String {
    let template = text.contains("{{").then(|| text.parse::<Template>().ok()).flatten();
    let has_variable = template.as_ref().is_some_and(|it| it.variables().next().is_some());
    if is_credential && !has_variable {
        return HIDDEN.into();
    }
    let Some(template) = template else { return text };
    let shown = template.pieces().iter().map(|piece| match piece {
        Piece::Text(text) => text.clone(),
        Piece::Variable(name) => format!("{{{{ {name} }}}}"),
        Piece::Data(braces) if braces.chars().all(|c| "{}".contains(c)) => braces.clone(),
        Piece::Data(_) => HIDDEN.into(),
    });
    shown.collect()
}
