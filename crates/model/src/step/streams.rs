//! The `websocket` and `sse` steps. The first step that names a path opens its connection.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use super::{
    Access, Auth, Http, Json, Operand, Pairs, Protocol, ReplyKind, TemplateVisitor, Text,
    is_default,
    json::present,
    message::{Content, Verbs},
};
use crate::{Checker, Template};

const SCHEMES: &[&str] = &["http", "https", "grpc", "grpcs"];

/// The request that opens a connection.
#[derive(Clone, Copy)]
pub struct Opening<'a> {
    path: Option<&'a Template>,
    headers: &'a Pairs<String, Text>,
    auth: &'a Option<Box<Auth>>,
}

impl<'a> Opening<'a> {
    pub fn to_http(self) -> Http {
        let (headers, auth) = (self.headers.clone(), self.auth.clone());
        Http { path: self.path.cloned().unwrap_or_default(), headers, auth, ..Http::default() }
    }

    fn templates(self, visit: TemplateVisitor<'_, 'a>) {
        self.path.into_iter().for_each(&mut *visit);
        self.headers.values().for_each(|value| value.json().templates(visit));
        self.auth.iter().for_each(|auth| auth.templates(visit));
    }

    fn validate(self, checker: &mut Checker) {
        let http = self.to_http();
        http.validate(checker);
        if http.writes() {
            checker.report_at("headers", "a stream is opened by GET", "remove the method override");
        }
    }
}

/// Exactly one of `open`, `send` and `await` is given.
#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WebSocket {
    /// Connects to this path, and starts to queue its messages.
    pub open: Option<Template>,
    /// Sends `json` or `body` on the connection to this path.
    pub send: Option<Template>,
    /// Waits for a message from this path that meets `expect`.
    #[serde(rename = "await")]
    pub wait_for: Option<Template>,
    #[serde(deserialize_with = "present")]
    pub json: Option<Json>,
    pub body: Option<Template>,
    /// Of the request that opens the connection.
    pub headers: Pairs<String, Text>,
    pub auth: Option<Box<Auth>>,
}

impl WebSocket {
    pub fn opening(&self) -> Opening<'_> {
        let path = self.verbs().given().next().map(|(_, path)| path);
        Opening { path, headers: &self.headers, auth: &self.auth }
    }

    pub fn content(&self) -> Content<'_> {
        Content { json: self.json.as_ref(), body: self.body.as_ref(), headers: None }
    }

    fn verbs(&self) -> Verbs<'_, 3> {
        Verbs([("open", &self.open), ("send", &self.send), ("await", &self.wait_for)])
    }
}

impl Protocol for WebSocket {
    fn access(&self) -> Access {
        if self.send.is_some() { Access::TaggedWrite } else { Access::Read }
    }

    fn reply(&self) -> ReplyKind {
        if self.wait_for.is_some() { ReplyKind::Message } else { ReplyKind::Nothing }
    }

    fn templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>) {
        self.opening().templates(visit);
        self.content().templates(visit);
    }

    fn validate(&self, checker: &mut Checker) {
        if self.verbs().only_one(checker).is_none() {
            return;
        }
        self.opening().validate(checker);
        self.content().validate(self.send.is_some(), checker);
        if self.send.is_some() && self.json.is_none() && self.body.is_none() {
            let remedy = "write { send: /path, body: TEXT }, or `json` in place of `body`";
            checker.report_at("send", "there is no message to send", remedy);
        }
    }

    fn schemes(&self) -> &'static [&'static str] {
        SCHEMES
    }
}

impl fmt::Display for WebSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "websocket {}", self.verbs())
    }
}

/// Server-sent events. Exactly one of `open` and `await` is given.
#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sse {
    /// Requests this path, and starts to queue its events.
    pub open: Option<Template>,
    /// Waits for an event from this path that meets `expect`.
    #[serde(rename = "await")]
    pub wait_for: Option<Template>,
    /// Of the request that opens the stream.
    pub headers: Pairs<String, Text>,
    pub auth: Option<Box<Auth>>,
}

impl Sse {
    pub fn opening(&self) -> Opening<'_> {
        let path = self.open.as_ref().or(self.wait_for.as_ref());
        Opening { path, headers: &self.headers, auth: &self.auth }
    }

    fn verbs(&self) -> Verbs<'_, 2> {
        Verbs([("open", &self.open), ("await", &self.wait_for)])
    }
}

impl Protocol for Sse {
    fn access(&self) -> Access {
        Access::Read
    }

    fn reply(&self) -> ReplyKind {
        if self.wait_for.is_some() { ReplyKind::Message } else { ReplyKind::Nothing }
    }

    fn templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>) {
        self.opening().templates(visit);
    }

    fn validate(&self, checker: &mut Checker) {
        if self.verbs().only_one(checker).is_some() {
            self.opening().validate(checker);
        }
    }

    fn schemes(&self) -> &'static [&'static str] {
        SCHEMES
    }
}

impl fmt::Display for Sse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sse {}", self.verbs())
    }
}
