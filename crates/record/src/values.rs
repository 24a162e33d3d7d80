//! The single values within JSON, and what their names and looks say of them.

use std::{borrow::Cow, sync::LazyLock};

use insitu_model::step::number::{as_text, is_number, string};
use regex::Regex;
use serde_json::Value;

/// Of one message. Those of a long list's later items add nothing.
pub const MAX_LEAVES: usize = 500;

/// A value that is neither an object nor a list.
pub struct Leaf<'a> {
    /// Each key or position on the way to it.
    pub place: Vec<Part<'a>>,
    pub value: &'a Value,
}

#[derive(Clone, Copy)]
pub enum Part<'a> {
    Key(&'a str),
    Item(usize),
}

pub fn leaves(value: &Value) -> Vec<Leaf<'_>> {
    fn collect<'a>(value: &'a Value, place: &mut Vec<Part<'a>>, found: &mut Vec<Leaf<'a>>) {
        let children: Vec<_> = match value {
            Value::Object(keys) => keys.iter().map(|(key, it)| (Part::Key(key), it)).collect(),
            Value::Array(items) => {
                items.iter().enumerate().map(|(at, it)| (Part::Item(at), it)).collect()
            }
            _ => return found.push(Leaf { place: place.clone(), value }),
        };
        for (part, child) in children {
            if found.len() < MAX_LEAVES {
                place.push(part);
                collect(child, place, found);
                place.pop();
            }
        }
    }
    let mut found = Vec::new();
    collect(value, &mut Vec::new(), &mut found);
    found
}

impl<'a> Leaf<'a> {
    /// The keys on the way to it, from the nearest.
    pub fn keys(&self) -> impl Iterator<Item = &'a str> {
        self.place
            .iter()
            .rev()
            .filter_map(|part| if let Part::Key(key) = part { Some(*key) } else { None })
    }

    pub fn name(&self) -> &'a str {
        self.keys().next().unwrap_or_default()
    }

    /// Absent unless it is text or a number.
    pub fn text(&self) -> Option<Cow<'a, str>> {
        (self.value.is_string() || self.value.is_number()).then(|| as_text(self.value))
    }

    /// As in RFC 6901.
    pub fn pointer(&self) -> String {
        let step = |part: &Part| match part {
            Part::Key(key) => format!("/{}", key.replace('~', "~0").replace('/', "~1")),
            Part::Item(at) => format!("/{at}"),
        };
        self.place.iter().map(step).collect()
    }

    pub fn json_path(&self) -> String {
        self.place.iter().fold("$".into(), |path, &part| child_path(&path, part))
    }

    /// The same for all items of a list, and for all ids that are keys.
    pub fn field(&self) -> String {
        let keys =
            self.keys().map(|key| if insitu_observe::is_field_name(key) { key } else { "*" });
        keys.collect::<Vec<_>>().join(" ")
    }
}

/// A JSONPath, as a template.
pub fn child_path(path: &str, part: Part) -> String {
    let is_plain = |key: &str| {
        key.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    match part {
        Part::Key(key) if is_plain(key) => format!("{path}.{key}"),
        Part::Key(key) => {
            format!("{path}[{}]", Value::from(key).to_string().replace('{', "\\u007b"))
        }
        Part::Item(at) => format!("{path}[{at}]"),
    }
}

pub fn type_of(value: &Value) -> &'static str {
    match value {
        _ if is_number(value) => "number",
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
        _ => "string",
    }
}

/// A copy in which no text or key reads as a template.
pub fn escaped(value: &Value) -> Value {
    let escape = |text: &str| text.replace("{{", r#"{{ "{{" }}"#);
    match value {
        Value::Object(keys) => keys.iter().map(|(key, it)| (escape(key), escaped(it))).collect(),
        Value::Array(items) => items.iter().map(escaped).collect(),
        _ => string(value).map_or_else(|| value.clone(), |text| escape(text).into()),
    }
}

/// In lower case. It takes `order_id`, `X-Order-Id` and `orderId` alike.
pub fn words(name: &str) -> Vec<String> {
    static WORD: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new("[A-Z]?[a-z]+[0-9]*|[A-Z]+[0-9]*").ok());
    WORD.iter().flat_map(|word| word.find_iter(name)).map(|it| it.as_str().to_lowercase()).collect()
}

pub fn names_an_id(name: &str) -> bool {
    words(name).last().is_some_and(|last| {
        ["id", "ids", "iid", "guid", "number", "pk", "slug", "uuid"].contains(&&**last)
    })
}

pub fn names_a_password(name: &str) -> bool {
    let is_it = |word: &String| {
        ["pass", "pw", "pwd", "pin", "otp"].contains(&&**word)
            || ["password", "passwd", "passphrase", "passcode", "secret"]
                .iter()
                .any(|it| word.contains(it))
    };
    words(name).iter().any(is_it)
}

pub fn names_a_credential(name: &str) -> bool {
    const WORDS: [&str; 10] = [
        "auth",
        "authorization",
        "bearer",
        "credential",
        "credentials",
        "cvc",
        "cvv",
        "jwt",
        "sid",
        "signature",
    ];
    const ENDINGS: [&str; 8] =
        ["token", "apikey", "accesskey", "privatekey", "session", "sessionid", "sessid", "csrf"];
    let words = words(name);
    names_a_password(name)
        || words.last().is_some_and(|last| WORDS.contains(&&**last))
        || ENDINGS.iter().any(|ending| words.concat().ends_with(ending))
}

/// It names an object or a list of credentials.
pub fn names_credentials(name: &str) -> bool {
    names_a_password(name)
        || words(name)
            .last()
            .is_some_and(|last| ["credential", "credentials", "tokens"].contains(&&**last))
}

/// Outside a body, such a name is nearly always that of an API key.
pub fn names_a_key(name: &str) -> bool {
    let words = words(name);
    words.last().is_some_and(|last| last == "key") && !words.iter().any(|it| it == "idempotency")
}

/// Whether a text has a login in a URL, or gives a credential's name a value, as GraphQL or a query does.
pub fn embeds_a_credential(text: &str) -> bool {
    static FORMS: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r#"://[^/\s:@]*:[^/\s@]+@|([A-Za-z0-9_-]+)["']?\s*(?::\s*["']|=[^\s=&])"#).ok()
    });
    let mut found = FORMS.iter().flat_map(|forms| forms.captures_iter(text));
    found.any(|it| it.get(1).is_none_or(|name| names_a_credential(name.as_str())))
}

/// A number, or a word with a digit that is too long to be a version or a name.
pub fn looks_like_id(text: &str) -> bool {
    let is_number = !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    is_number || is_distinctive(text)
}

/// If it turns up again, that is no chance.
pub fn is_distinctive(text: &str) -> bool {
    (8..=8192).contains(&text.len())
        && text.bytes().any(|it| it.is_ascii_digit())
        && !text.contains(char::is_whitespace)
        && !has_a_date(text)
}

pub fn has_a_date(text: &str) -> bool {
    static DATE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"(^|[^0-9a-f])(19|20)\d\d[-/]\d\d[-/]\d\d|\b\d\d?:\d\d:\d\d").ok()
    });
    DATE.iter().any(|date| date.is_match(text))
}

/// What a name or a path's segment is about, as a variable's name: `order` for `orders` and `orderId`.
pub fn noun(name: &str) -> Option<String> {
    let mut words = words(name);
    words.pop_if(|_| names_an_id(name));
    words.retain(|word| word != "x");
    let joined = words.join("_");
    let singular = match joined.strip_suffix("ies") {
        Some(stem) => format!("{stem}y"),
        None if joined.ends_with("ss") => joined,
        None => joined.strip_suffix('s').unwrap_or(&joined).into(),
    };
    (!singular.is_empty()).then(|| format!("{singular:.40}"))
}
