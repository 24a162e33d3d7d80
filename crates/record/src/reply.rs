//! A reply, from the traffic or from a copy, and the values in it that a later request may use.

use std::sync::LazyLock;

use insitu_model::{KeptReply, Outcome, step::number};
use regex::Regex;
use serde_json::{Value, json};

use crate::values::{is_distinctive, leaves, looks_like_id, names_a_credential, names_an_id, noun};

/// Keys around what a route is about.
const WRAPPERS: [&str; 5] = ["content", "data", "item", "record", "result"];

pub fn is_wrapper(key: &str) -> bool {
    WRAPPERS.contains(&key)
}

#[derive(Clone)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub json: Option<Value>,
    /// Absent if it is JSON, too long, or no text.
    pub text: Option<String>,
}

/// Where in a reply a value stands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Json(String),
    Header(String),
    /// The segment of `Location` that so many others follow.
    Location(usize),
    Cookie(String),
    /// A form's field in HTML.
    Input(String),
}

pub struct Issued {
    pub source: Source,
    pub text: String,
    /// What it is the id of, if its name or the name of its object says.
    pub noun: Option<String>,
    pub is_credential: bool,
}

impl From<KeptReply> for Reply {
    fn from(KeptReply { status, headers, body }: KeptReply) -> Self {
        let mut reply = Self { status, headers, json: None, text: None };
        let is_typed = reply.header("content-type").is_some_and(|it| it.contains("json"));
        let may_be_json = |body: &&String| is_typed || body.trim_start().starts_with(['{', '[']);
        reply.json = body
            .as_ref()
            .filter(may_be_json)
            .and_then(|it| number::read(it.as_bytes(), false).ok());
        reply.text = body.filter(|_| reply.json.is_none());
        reply
    }
}

impl Reply {
    /// By step. One that was not sent, or not answered, has none.
    pub fn all_of(outcome: &Outcome) -> Vec<Option<Self>> {
        outcome.replies.iter().map(|reply| reply.clone().map(Self::from)).collect()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// The segments of the path that it redirects to.
    pub fn location(&self) -> Vec<String> {
        let uri = self.header("location").and_then(|it| it.parse::<http::Uri>().ok());
        let path = uri.as_ref().map_or("", http::Uri::path);
        path.split('/').filter(|it| !it.is_empty()).map(String::from).collect()
    }

    pub fn is_success(&self) -> bool {
        self.status < 400
    }

    pub fn refuses_credentials(&self) -> bool {
        [401, 403].contains(&self.status)
    }

    pub fn issued(&self) -> Vec<Issued> {
        let mut all = Vec::new();
        for leaf in self.json.iter().flat_map(leaves) {
            let (name, Some(text)) = (leaf.name(), leaf.text()) else { continue };
            let is_credential = names_a_credential(name) && text.len() >= 8;
            if is_credential || names_an_id(name) || is_distinctive(&text) {
                let noun = leaf.keys().take(2).find_map(noun).filter(|it| !is_wrapper(it));
                all.push(Issued {
                    source: Source::Json(leaf.json_path()),
                    text: text.into(),
                    noun,
                    is_credential,
                });
            }
        }
        // Where an object has an `id` and an equal `number`, paths mostly take the number.
        all.sort_by_key(|it| matches!(&it.source, Source::Json(path) if path.ends_with(".id")));
        let location = self.location();
        all.extend(location.iter().rposition(|it| looks_like_id(it)).map(|at| Issued {
            source: Source::Location(location.len() - 1 - at),
            text: location[at].clone(),
            noun: location[..at].iter().rfind(|it| !looks_like_id(it)).and_then(|it| noun(it)),
            is_credential: false,
        }));
        for (name, value) in &self.headers {
            let (source, text) = match name.as_str() {
                "set-cookie" => {
                    let Some((name, text)) =
                        value.split(';').next().and_then(|it| it.split_once('='))
                    else {
                        continue;
                    };
                    (Source::Cookie(name.trim().into()), Some(text))
                }
                name if name == "etag" || names_a_credential(name) => {
                    (Source::Header(name.into()), Some(&**value))
                }
                _ => continue,
            };
            let is_credential = name != "etag";
            all.extend(text.map(|text| Issued {
                source,
                text: text.into(),
                noun: None,
                is_credential,
            }));
        }
        static INPUT: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r#"name="([\w-]+)"[^>]*?value="([^"]{8,})""#).ok());
        for found in INPUT
            .iter()
            .zip(&self.text)
            .flat_map(|(input, text)| input.captures_iter(text).take(20))
        {
            let (_, [name, text]) = found.extract();
            let is_credential = names_a_credential(name);
            all.push(Issued {
                source: Source::Input(name.into()),
                text: text.into(),
                noun: noun(name),
                is_credential,
            });
        }
        all.retain(|it| !it.text.is_empty());
        all
    }
}

impl Source {
    /// The keys of a capture.
    pub fn capture(&self) -> Value {
        match self {
            Self::Json(path) => json!({ "json": path }),
            Self::Header(name) => json!({ "header": name }),
            Self::Location(later) => {
                let regex = format!("([^/?#]+){}/?(?:[?#].*)?$", "/[^/?#]+".repeat(*later));
                json!({ "header": "location", "regex": regex })
            }
            Self::Cookie(name) => {
                json!({ "header": "set-cookie", "regex": format!("^{}=([^;]+)", regex::escape(name)) })
            }
            Self::Input(name) => {
                json!({ "regex": format!(r#"name="{name}"[^>]*?value="([^"]+)""#) })
            }
        }
    }
}
