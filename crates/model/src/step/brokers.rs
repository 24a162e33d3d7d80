//! The `nats` and `amqp` steps.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use super::{
    Access, Json, Pairs, Protocol, ReplyKind, TemplateVisitor, Text, is_default,
    json::present,
    message::{Content, Verbs},
};
use crate::{Checker, Template};

/// Exactly one of `publish`, `request`, `subscribe` and `await` is given.
#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Nats {
    /// The subject to publish on.
    pub publish: Option<Template>,
    /// Publishes on this subject, and waits for the reply.
    pub request: Option<Template>,
    /// Starts to queue the messages of a subject, for a later `await`.
    pub subscribe: Option<Template>,
    /// Waits for a message of this subject that meets `expect`.
    #[serde(rename = "await")]
    pub wait_for: Option<Template>,
    #[serde(deserialize_with = "present")]
    pub json: Option<Json>,
    pub body: Option<Template>,
    pub headers: Pairs<String, Text>,
}

impl Nats {
    pub fn content(&self) -> Content<'_> {
        Content { json: self.json.as_ref(), body: self.body.as_ref(), headers: Some(&self.headers) }
    }

    /// The subject that it sends to.
    pub fn destination(&self) -> Option<&Template> {
        self.publish.as_ref().or(self.request.as_ref())
    }

    pub fn filter(&self) -> Option<&Template> {
        self.wait_for.as_ref().or(self.subscribe.as_ref())
    }

    fn verbs(&self) -> Verbs<'_, 4> {
        Verbs([
            ("publish", &self.publish),
            ("request", &self.request),
            ("subscribe", &self.subscribe),
            ("await", &self.wait_for),
        ])
    }
}

impl Protocol for Nats {
    fn access(&self) -> Access {
        match self.destination() {
            None => Access::Read,
            // The server itself acts on `$JS.`, `$KV.` and the like, and it reads no tag.
            Some(subject) if subject.starts_with('$') => Access::UntaggedWrite,
            Some(_) => Access::TaggedWrite,
        }
    }

    fn reply(&self) -> ReplyKind {
        match (&self.wait_for, &self.request) {
            (Some(_), _) => ReplyKind::Message,
            (_, Some(_)) => ReplyKind::Answer,
            _ => ReplyKind::Nothing,
        }
    }

    fn templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>) {
        self.verbs().templates(visit);
        self.content().templates(visit);
    }

    fn validate(&self, checker: &mut Checker) {
        let Some((verb, subject)) = self.verbs().only_one(checker) else { return };
        self.content().validate(self.destination().is_some(), checker);
        let subject = subject.sample();
        if subject.contains(char::is_whitespace) || subject.split('.').any(str::is_empty) {
            checker.report_at(verb, "this is not a subject", "write one like orders.created");
        } else if self.destination().is_some() && subject.split('.').any(|it| "*>".contains(it)) {
            checker.report_at(verb, "a message goes to one subject", "remove the wildcard");
        }
        super::http::validate_headers(&self.headers, checker);
    }

    fn schemes(&self) -> &'static [&'static str] {
        &["nats"]
    }
}

impl fmt::Display for Nats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.verbs().fmt(f)
    }
}

/// Exactly one of `publish`, `subscribe`, `await` and `take` is given.
#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Amqp {
    /// The routing key to publish with. Without an `exchange`, it is the name of a queue.
    pub publish: Option<Template>,
    /// Starts to queue the messages of a binding key, for a later `await`.
    pub subscribe: Option<Template>,
    /// Waits for a message of this binding key that meets `expect`. It takes none from business.
    #[serde(rename = "await")]
    pub wait_for: Option<Template>,
    /// Takes messages from this queue until one meets `expect`. It runs only on a copy.
    pub take: Option<Template>,
    pub exchange: Option<String>,
    #[serde(deserialize_with = "present")]
    pub json: Option<Json>,
    pub body: Option<Template>,
    pub headers: Pairs<String, Text>,
    pub properties: Pairs<AmqpProperty, Template>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AmqpProperty {
    ContentType,
    ContentEncoding,
    CorrelationId,
    ReplyTo,
    MessageId,
    Type,
}

impl Amqp {
    pub fn content(&self) -> Content<'_> {
        Content { json: self.json.as_ref(), body: self.body.as_ref(), headers: Some(&self.headers) }
    }

    pub fn filter(&self) -> Option<&Template> {
        self.wait_for.as_ref().or(self.subscribe.as_ref())
    }

    fn verbs(&self) -> Verbs<'_, 4> {
        Verbs([
            ("publish", &self.publish),
            ("subscribe", &self.subscribe),
            ("await", &self.wait_for),
            ("take", &self.take),
        ])
    }
}

impl Protocol for Amqp {
    fn access(&self) -> Access {
        match (&self.publish, &self.take) {
            (_, Some(_)) => Access::UntaggedWrite,
            (Some(_), _) => Access::TaggedWrite,
            _ => Access::Read,
        }
    }

    fn reply(&self) -> ReplyKind {
        let waits = self.wait_for.is_some() || self.take.is_some();
        if waits { ReplyKind::Message } else { ReplyKind::Nothing }
    }

    fn templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>) {
        self.verbs().templates(visit);
        self.content().templates(visit);
        self.properties.values().for_each(visit);
    }

    fn validate(&self, checker: &mut Checker) {
        if self.verbs().only_one(checker).is_none() {
            return;
        }
        self.content().validate(self.publish.is_some(), checker);
        if self.publish.is_none() && !self.properties.is_empty() {
            checker.report_at("properties", "this step sends nothing", "remove them");
        }
        let has_exchange = self.exchange.as_ref().is_some_and(|name| !name.is_empty());
        if self.filter().is_some() && !has_exchange {
            let remedy = "name the `exchange`, or read a copy's queue with `take`";
            checker.report("a test listens at an exchange, through a queue of its own", remedy);
        } else if self.take.is_some() && has_exchange {
            checker.report_at("exchange", "`take` reads a queue", "remove it, or use `await`");
        }
    }

    fn schemes(&self) -> &'static [&'static str] {
        &["amqp", "amqps"]
    }

    fn needs_copy(&self) -> bool {
        self.take.is_some()
    }
}

impl fmt::Display for Amqp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.verbs().fmt(f)?;
        self.exchange.iter().try_for_each(|exchange| write!(f, " on {exchange}"))
    }
}
