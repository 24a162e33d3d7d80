//! The `grpc`, `tcp`, `mqtt` and `exec` steps.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use super::{
    Access, Auth, Json, Operand, Pairs, Protocol, ReplyKind, Shorthand, TemplateVisitor, Text,
    http::validate_headers,
    is_default,
    json::present,
    message::{Content, Verbs},
};
use crate::{Checker, Invalid, Piece, Template, invalid};

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(default, deny_unknown_fields)]
#[display("grpc {method}")]
pub struct Grpc {
    /// `package.Service/Method`, or `health` for the standard health check.
    #[serde_with(skip_apply)]
    pub method: String,
    /// The request message, or a list of them for a method that takes a stream.
    pub json: Option<Json>,
    /// Metadata.
    pub headers: Pairs<String, Text>,
    pub auth: Option<Box<Auth>>,
    /// `.proto` files, or folders of them, which travel to the agent. Without any, the server is asked.
    pub proto: Vec<PathBuf>,
    /// Ends a server stream after this many messages.
    pub messages: Option<u32>,
}

impl Shorthand for Grpc {
    fn expand(method: Template) -> Result<Self, Invalid> {
        let method = method
            .literal()
            .ok_or_else(|| invalid!("a method has no variables", "write its name"))?
            .into();
        Ok(Self { method, ..Self::default() })
    }
}

impl Grpc {
    /// The service's full name and the method's name.
    pub fn target(&self) -> Option<(&str, &str)> {
        if self.is_health_check() {
            return Some(("grpc.health.v1.Health", "Check"));
        }
        let is_name = |name: &str| {
            let in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
            name.split('.').all(|word| !word.is_empty() && word.chars().all(in_name))
        };
        let method = self.method.trim_start_matches('/');
        let names = method.split_once('/').or(method.rsplit_once('.'));
        names.filter(|(service, method)| is_name(service) && is_name(method))
    }

    pub fn is_health_check(&self) -> bool {
        self.method.eq_ignore_ascii_case("health")
            || self.method.trim_start_matches('/') == "grpc.health.v1.Health/Check"
    }
}

impl Protocol for Grpc {
    fn access(&self) -> Access {
        if self.is_health_check() { Access::Read } else { Access::TaggedWrite }
    }

    fn reply(&self) -> ReplyKind {
        ReplyKind::Response
    }

    fn templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>) {
        let values = self.headers.values().map(Text::json).chain(&self.json);
        values.for_each(|json| json.templates(visit));
        self.auth.iter().for_each(|auth| auth.templates(visit));
    }

    fn validate(&self, checker: &mut Checker) {
        if self.target().is_none() {
            let cause = format!("`{}` is not a gRPC method", self.method);
            checker.report_at("method", cause, "write package.Service/Method, or `health`");
        }
        if self.messages == Some(0) {
            checker.report_at("messages", "no message would be read", "write 1 or more");
        }
        validate_headers(&self.headers, checker);
    }

    fn files(&self) -> Vec<&Path> {
        self.proto.iter().map(PathBuf::as_path).collect()
    }
}

/// Sends and reads on one connection, which lasts for the whole test.
#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tcp {
    /// Without it, the step connects, and reads if it expects something.
    pub send: Option<Template>,
    /// The reply ends with this text.
    pub until: Option<Template>,
    /// The reply has this many bytes.
    pub bytes: Option<u32>,
    /// `send`, `until` and the reply are written in hexadecimal.
    pub hex: bool,
}

impl Shorthand for Tcp {
    fn expand(send: Template) -> Result<Self, Invalid> {
        Ok(Self { send: Some(send), ..Self::default() })
    }
}

impl Protocol for Tcp {
    fn access(&self) -> Access {
        if self.send.is_some() { Access::UntaggedWrite } else { Access::Read }
    }

    fn reply(&self) -> ReplyKind {
        ReplyKind::Body
    }

    fn templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>) {
        self.send.iter().chain(&self.until).for_each(visit);
    }

    fn validate(&self, checker: &mut Checker) {
        if self.until.is_some() && self.bytes.is_some() {
            checker.report("a reply has one end", "keep `until` or `bytes`");
        }
        if self.until.as_ref().is_some_and(|until| until.pieces().is_empty()) {
            checker.report_at("until", "this is empty", "write the text that ends the reply");
        }
    }
}

impl fmt::Display for Tcp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("tcp")?;
        self.send.iter().try_for_each(|text| write!(f, " {:?}", text.to_string()))
    }
}

/// Exactly one of `publish`, `subscribe` and `await` is given.
#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Mqtt {
    /// The topic to publish on.
    pub publish: Option<Template>,
    /// Starts to queue the messages of a topic filter, for a later `await`.
    pub subscribe: Option<Template>,
    /// Waits for a message of this topic filter that meets `expect`.
    #[serde(rename = "await")]
    pub wait_for: Option<Template>,
    #[serde(deserialize_with = "present")]
    pub json: Option<Json>,
    pub body: Option<Template>,
    /// User properties.
    pub headers: Pairs<String, Text>,
    /// 0 or 1. The default is 1.
    pub qos: Option<u8>,
    /// With `publish`, the broker keeps the message. With `await`, a kept message counts too.
    pub retain: bool,
    /// The test's first step at a broker logs in for all of them.
    pub user: Option<Template>,
    pub password: Option<Template>,
}

impl Mqtt {
    pub fn filter(&self) -> Option<&Template> {
        self.wait_for.as_ref().or(self.subscribe.as_ref())
    }

    pub fn content(&self) -> Content<'_> {
        Content { json: self.json.as_ref(), body: self.body.as_ref(), headers: Some(&self.headers) }
    }

    fn verbs(&self) -> Verbs<'_, 3> {
        Verbs([
            ("publish", &self.publish),
            ("subscribe", &self.subscribe),
            ("await", &self.wait_for),
        ])
    }
}

impl Protocol for Mqtt {
    fn access(&self) -> Access {
        match self.publish {
            None => Access::Read,
            // A retained message replaces the live one at the broker.
            Some(_) if self.retain => Access::UntaggedWrite,
            Some(_) => Access::TaggedWrite,
        }
    }

    fn reply(&self) -> ReplyKind {
        if self.wait_for.is_some() { ReplyKind::Message } else { ReplyKind::Nothing }
    }

    fn templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>) {
        self.verbs().templates(visit);
        self.content().templates(visit);
        self.user.iter().chain(&self.password).for_each(visit);
    }

    fn validate(&self, checker: &mut Checker) {
        let Some((_, topic)) = self.verbs().only_one(checker) else { return };
        let topic = topic.sample();
        if topic.is_empty() {
            checker.report("the topic is empty", "write one like alarms/nurse");
        } else if self.publish.is_some() && topic.contains(['+', '#']) {
            checker.report_at("publish", "a message goes to one topic", "remove the wildcard");
        }
        self.content().validate(self.publish.is_some(), checker);
        if self.qos.is_some_and(|qos| qos > 1) {
            checker.report_at(
                "qos",
                "a test never sends twice, so it needs no more than 1",
                "use 0 or 1",
            );
        }
        if topic.starts_with("$share/") || topic.starts_with("$queue/") {
            let cause = "a shared subscription would take messages away from business";
            checker.report(cause, "subscribe to the topic itself");
        }
    }
}

impl fmt::Display for Mqtt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.verbs().fmt(f)
    }
}

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Exec {
    /// The program and its arguments. No shell reads them.
    #[serde(deserialize_with = "super::forms::command")]
    #[serde_with(skip_apply)]
    pub command: Vec<Template>,
    /// Files and folders that travel to the agent.
    pub files: Vec<PathBuf>,
    pub env: Pairs<String, Template>,
    /// A JUnit file that the program writes, or a folder of them. Each case becomes a result.
    pub junit: Option<Template>,
    /// The program prints TAP. Each test point becomes a result.
    pub tap: bool,
}

impl Protocol for Exec {
    fn access(&self) -> Access {
        Access::TaggedWrite
    }

    fn reply(&self) -> ReplyKind {
        ReplyKind::ProgramOutput
    }

    fn templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>) {
        self.command.iter().chain(self.env.values()).chain(&self.junit).for_each(visit);
    }

    fn validate(&self, checker: &mut Checker) {
        let is_captured =
            |piece: &Piece| matches!(piece, Piece::Variable(name) if name != "scratch");
        match self.command.first().map(Template::pieces) {
            None | Some([]) => {
                let remedy = "write it as [program, argument, …]";
                checker.report_at("command", "this names no program", remedy);
            }
            Some(program) if program.iter().any(is_captured) => {
                let cause = "a variable stays data, so it cannot choose the program";
                checker.report_at("command", cause, "write the program's name");
            }
            Some(_) => {}
        }
        if self.junit.is_some() && self.tap {
            checker.report("a suite has one report", "keep `junit` or `tap`");
        }
        for name in self.env.keys().filter(|name| name.is_empty() || name.contains(['=', '\0'])) {
            let cause = format!("{name:?} cannot name an environment variable");
            checker.report_at("env", cause, "use letters, digits and `_`");
        }
    }

    fn files(&self) -> Vec<&Path> {
        self.files.iter().map(PathBuf::as_path).collect()
    }

    fn variables(&self) -> &'static [&'static str] {
        &["address", "host", "port", "scratch"]
    }
}

impl fmt::Display for Exec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("exec")?;
        self.command.iter().try_for_each(|word| write!(f, " {word}"))
    }
}
