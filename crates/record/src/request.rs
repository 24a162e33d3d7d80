//! A recorded request, in the keys of an `http` step.

use base64::{Engine, engine::general_purpose::STANDARD};
use insitu_model::step::{number, stray_path};
use insitu_proto::v1;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use crate::{
    Skipped,
    credentials::MIN_RECOGNISED,
    values::{
        Leaf, MAX_LEAVES, Part, embeds_a_credential, is_distinctive, leaves, looks_like_id,
        names_a_credential, names_a_key, names_a_password, names_an_id, names_credentials, noun,
    },
};

const MAX_BODY_BYTES: usize = 64 << 10;
/// Besides those that start with `x-`, and credentials. The others describe the client or the connection.
const KEPT_HEADERS: [&str; 5] =
    ["accept", "accept-language", "idempotency-key", "if-match", "prefer"];
/// Whatever its name, a cookie that is this long may be a session's.
const OPAQUE_COOKIE: usize = 16;
const PASSING_HEADERS: [&str; 9] = [
    "x-amzn-trace",
    "x-b3-",
    "x-correlation-id",
    "x-datadog-",
    "x-envoy-",
    "x-forwarded-",
    "x-insitu-",
    "x-real-ip",
    "x-request-id",
];

#[derive(Clone)]
pub struct Request {
    pub method: String,
    /// The step's other keys, with `path` as a list of segments, and no text escaped.
    pub keys: Value,
    /// That of `Authorization`, if `auth.bearer` stands for another, such as `Token`.
    pub scheme: Option<String>,
}

/// One value of a request.
pub struct Slot {
    /// Into [`Request::keys`].
    pub pointer: String,
    pub text: String,
    /// What it stands for: `order` in `/orders/7` and in `order_id: 7`.
    pub role: String,
    pub kind: SlotKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SlotKind {
    /// A segment of the path, or a field that is named as an id.
    Id,
    Credential,
    Password,
    Cookie,
    Other,
}

impl Request {
    /// `base` is the path of the component's address.
    pub fn read(exchange: &v1::Exchange, base: &str) -> Result<Self, Skipped> {
        let message = exchange.request();
        let target = str::from_utf8(&exchange.target).map_err(|_| Skipped::Unusual)?;
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let path = path.strip_prefix(base).filter(|it| it.is_empty() || it.starts_with('/'));
        let path = path.ok_or(Skipped::Elsewhere)?;
        let is_text = percent_decode_str(query).decode_utf8().is_ok();
        if stray_path(path).is_some() || exchange.method == "CONNECT" || !is_text {
            return Err(Skipped::Unusual);
        }
        let mut keys = json!({ "path": Vec::from_iter(path.split('/').skip(1)) });
        let mut add = |key: &str, value: Map<String, Value>| {
            if !value.is_empty() {
                keys[key] = value.into();
            }
        };
        add("query", pairs(query.as_bytes()));
        let (mut headers, mut cookies, mut auth) = (Map::new(), Map::new(), Map::new());
        let mut scheme = None;
        for (name, value) in message
            .headers
            .iter()
            .filter_map(|it| Some((&*it.name, str::from_utf8(&it.value).ok()?)))
        {
            if name == "cookie" {
                let all = value.split(';').filter_map(|it| it.trim().split_once('='));
                // By custom, these belong to the browser's analytics.
                let own =
                    all.filter(|(name, _)| !name.starts_with('_') || names_a_credential(name));
                cookies.extend(own.map(|(name, value)| (name.into(), value.into())));
            } else if let Some(known) =
                (name == "authorization").then(|| read_authorization(value)).flatten()
            {
                let own = value.split(' ').next().filter(|it| !it.eq_ignore_ascii_case(&known.0));
                scheme = own.map(String::from);
                auth.extend([known]);
            } else if is_kept(name, value) {
                headers.insert(name.into(), value.into());
            }
        }
        let kind = message
            .header("content-type")
            .and_then(|it| str::from_utf8(it).ok())
            .unwrap_or_default();
        let body = read_body(message, kind)?;
        let usual = match body.as_ref().map(|(key, _)| *key) {
            Some("json") => "application/json",
            Some("form") | None => "",
            Some(_) => "text/plain",
        };
        if !kind.is_empty() && !kind.starts_with(usual) {
            headers.insert("content-type".into(), kind.into());
        }
        add("headers", headers);
        add("cookies", cookies);
        add("auth", auth);
        if let Some((key, value)) = body {
            keys[key] = value;
        }
        // A credential among the values that are not looked at would get into the file.
        if leaves(&keys).len() >= MAX_LEAVES {
            return Err(Skipped::Large);
        }
        let request = Self { method: exchange.method.clone(), keys, scheme };
        // A secret takes the place of a whole text, and of no number.
        let cannot_hide = |slot: &Slot| match slot.is_secret() {
            true => request.keys.pointer(&slot.pointer).is_some_and(number::is_number),
            false => embeds_a_credential(&slot.text),
        };
        if request.slots().iter().any(cannot_hide) {
            return Err(Skipped::Credential);
        }
        Ok(request)
    }

    pub fn segments(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.keys["path"].as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    /// What the path is about.
    pub fn noun(&self) -> Option<String> {
        self.segments().rev().filter(|it| !looks_like_id(it)).find_map(noun)
    }

    pub fn writes(&self) -> bool {
        !["GET", "HEAD", "OPTIONS"].contains(&&*self.method)
    }

    pub fn slots(&self) -> Vec<Slot> {
        let slot = |leaf: Leaf| {
            let (name, text) = (leaf.name(), leaf.text()?);
            let (kind, role, text) = match leaf.place[..] {
                [Part::Key("path"), Part::Item(at)] => {
                    let before = self.segments().take(at).filter(|it| !looks_like_id(it)).last();
                    (
                        SlotKind::Id,
                        before.and_then(noun),
                        percent_decode_str(&text).decode_utf8_lossy().into(),
                    )
                }
                [Part::Key("cookies"), ..] => (SlotKind::Cookie, Some(name.into()), text.into()),
                [Part::Key("auth"), Part::Key("bearer")] => {
                    (SlotKind::Credential, Some("token".into()), text.into())
                }
                _ if names_a_password(name) => (SlotKind::Password, noun(name), text.into()),
                _ if names_a_credential(name) => (SlotKind::Credential, noun(name), text.into()),
                [Part::Key(place @ ("headers" | "query")), ..]
                    if names_a_key(name) && (place == "headers" || is_distinctive(&text)) =>
                {
                    (SlotKind::Credential, noun(name), text.into())
                }
                _ if text.len() >= MIN_RECOGNISED && leaf.keys().any(names_credentials) => {
                    (SlotKind::Password, noun(name), text.into())
                }
                _ if names_an_id(name) => {
                    (SlotKind::Id, noun(name).or_else(|| self.noun()), text.into())
                }
                _ => (SlotKind::Other, noun(name), text.into()),
            };
            Some(Slot {
                pointer: leaf.pointer(),
                text,
                role: role.unwrap_or_else(|| "id".into()),
                kind,
            })
        };
        leaves(&self.keys)
            .into_iter()
            .filter_map(slot)
            .filter(|slot| !slot.text.is_empty())
            .collect()
    }
}

impl Slot {
    pub fn is_secret(&self) -> bool {
        self.identifies() || self.kind == SlotKind::Password
    }

    /// It tells the component whose request this is.
    pub fn identifies(&self) -> bool {
        let is_opaque = || self.text.len() >= OPAQUE_COOKIE || is_distinctive(&self.text);
        self.kind == SlotKind::Credential
            || (self.kind == SlotKind::Cookie && (names_a_credential(&self.role) || is_opaque()))
    }
}

fn is_kept(name: &str, value: &str) -> bool {
    let is_own = name.starts_with("x-") && !PASSING_HEADERS.iter().any(|it| name.starts_with(it));
    let is_credential =
        (names_a_credential(name) || names_a_key(name)) && name != "proxy-authorization";
    (is_own || is_credential || KEPT_HEADERS.contains(&name)) && value != "*/*"
}

fn read_authorization(value: &str) -> Option<(String, Value)> {
    let (scheme, rest) = value.split_once(' ')?;
    match &*scheme.to_lowercase() {
        "bearer" => Some(("bearer".into(), rest.trim().into())),
        "basic" => {
            let both = String::from_utf8(STANDARD.decode(rest.trim()).ok()?).ok()?;
            // Without a password, the user is an API key.
            let (user, password) =
                both.split_once(':').filter(|(_, password)| password.len() > 1)?;
            Some(("basic".into(), json!({ "user": user, "password": password })))
        }
        _ if is_distinctive(rest.trim()) => Some(("bearer".into(), rest.trim().into())),
        _ => None,
    }
}

/// With the step's key for it.
fn read_body(
    message: &v1::HttpMessage,
    kind: &str,
) -> Result<Option<(&'static str, Value)>, Skipped> {
    let body =
        message.whole_body().filter(|it| it.len() <= MAX_BODY_BYTES).ok_or(Skipped::Large)?;
    if body.is_empty() {
        return Ok(None);
    }
    let is_plain = message.header("content-encoding").is_none() && !kind.starts_with("multipart/");
    let text = str::from_utf8(body).ok().filter(|_| is_plain).ok_or(Skipped::Binary)?;
    // curl calls whatever it sends a form.
    let may_be_json = kind.contains("json") || text.trim_start().starts_with(['{', '[']);
    Ok(Some(match may_be_json.then(|| number::read(body, true).ok()).flatten() {
        Some(json) => ("json", json),
        None if kind.starts_with("application/x-www-form-urlencoded") && text.contains('=') => {
            ("form", pairs(body).into())
        }
        // A credential in free text could not be told from the rest.
        None if text
            .split(|c: char| !c.is_alphanumeric() && !"_-".contains(c))
            .any(names_a_credential) =>
        {
            return Err(Skipped::Credential);
        }
        None => ("body", text.into()),
    }))
}

fn pairs(encoded: &[u8]) -> Map<String, Value> {
    let mut all = Map::new();
    for (name, value) in form_urlencoded::parse(encoded) {
        match all.get_mut(&*name) {
            None => drop(all.insert(name.into(), value.into())),
            Some(Value::Array(earlier)) => earlier.push(value.into()),
            Some(first) => *first = json!([first.take(), value]),
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values that would become secrets.
    fn secrets(target: &str, header: (&str, &str), body: &str) -> Result<Vec<String>, Skipped> {
        let request = v1::HttpMessage {
            headers: vec![v1::HttpField {
                name: header.0.into(),
                value: header.1.to_owned().into(),
            }],
            body: body.to_owned().into(),
            ..Default::default()
        };
        let (method, target) = ("POST".into(), target.to_owned().into());
        let exchange =
            v1::Exchange { method, target, request: Some(request), ..Default::default() };
        let slots = Request::read(&exchange, "")?.slots();
        Ok(slots.into_iter().filter(Slot::is_secret).map(|slot| slot.text).collect())
    }

    #[test]
    fn a_credential_becomes_a_secret_or_its_request_is_left_out() {
        const KEY: &str = "5f2a9c77e1d04b36";
        let (none, found) = (("accept", "*/*"), Ok(vec![KEY.to_owned()]));
        assert_eq!(secrets("/", ("cookie", &format!("lang=en-US; i_like_it={KEY}")), ""), found);
        assert_eq!(secrets("/", ("authorization", &format!("Token {KEY}")), ""), found);
        assert_eq!(secrets("/", ("subscription-key", KEY), ""), found);
        assert_eq!(secrets(&format!("/?key={KEY}"), none, ""), found);
        assert_eq!(secrets("/", none, &json!({ "tokens": [KEY] }).to_string()), found);
        assert_eq!(secrets("/", none, &json!({ "credentials": { "a": KEY } }).to_string()), found);
        for body in [
            json!({ "pin": 482913 }),
            json!({ "url": "postgres://ann:sesame@db/shop" }),
            json!({ "query": r#"mutation { login(password: "sesame") }"# }),
        ] {
            assert_eq!(secrets("/", none, &body.to_string()), Err(Skipped::Credential), "{body}");
        }
        let sound = json!({
            "key": "Zm9v", "max_tokens": 100, "url": "http://shop:80/@ann",
            "query": "mutation($password: String!) { login(password: $password) }",
        });
        assert_eq!(secrets("/?key=name", ("idempotency-key", KEY), &sound.to_string()), Ok(vec![]));
    }
}
