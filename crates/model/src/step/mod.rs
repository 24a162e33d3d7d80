//! The steps of a test.

mod auth;
mod brokers;
mod client;
pub mod compare;
mod exact_filter;
mod expect;
mod forms;
mod generated;
mod http;
mod json;
mod json_path;
mod matcher;
mod message;
mod multipart;
pub mod number;
mod passive;
mod places;
mod protocol;
mod protocols;
mod singular_path;
mod sql;
mod status;
mod streams;
mod tls;
mod ttcn3;
mod validate;
mod verbatim;
mod xpath;

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

pub use self::http::{Http, Method, stray_path};
use crate::{Period, Template, Verdict};
pub use auth::{Auth, OAuth2};
pub use brokers::{Amqp, AmqpProperty, Nats};
pub use client::ClientSettings;
pub(crate) use client::attach_clients;
pub use expect::{Capture, Encoding, Expect, Latency, Percent};
pub use forms::{Pairs, Short, Shorthand};
pub(crate) use forms::{command, is_default};
pub use generated::{Generated, TimeFormat, time_in};
pub(crate) use json::given;
pub use json::{CELL, OPERAND};
pub use json::{Cell, Json, Operand, Text};
pub use json_path::{JsonPath, Selected};
pub use matcher::{JsonType, Matcher, Pattern, Rules, SchemaSource};
pub use message::Content;
pub use multipart::{FormPart, Multipart};
pub(crate) use passive::check_passive;
pub use places::PlacedStep;
pub use protocol::{Access, Protocol, ReplyKind};
pub use protocols::{Exec, Grpc, Mqtt, Tcp};
pub use sql::Sql;
pub use status::status_codes;
pub use streams::{Opening, Sse, WebSocket};
pub use tls::Tls;
pub use ttcn3::Ttcn3;
pub(crate) use validate::{StepValidator, check_variable_name};
pub use verbatim::Verbatim;
pub use xpath::XPath;

type TemplateVisitor<'v, 'a> = &'v mut dyn FnMut(&'a Template);

/// One action, what its reply must be like, and what to keep of it. A branch of `alt` is a step too.
#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    /// Shown beside the step's number.
    pub name: Option<Box<str>>,
    /// The component to talk to. The default is the first of `covers`.
    pub at: Option<Box<str>>,

    pub http: Option<Short<Http>>,
    pub grpc: Option<Short<Grpc>>,
    pub tcp: Option<Short<Tcp>>,
    pub mqtt: Option<Box<Mqtt>>,
    pub nats: Option<Box<Nats>>,
    pub amqp: Option<Box<Amqp>>,
    pub websocket: Option<Box<WebSocket>>,
    pub sse: Option<Box<Sse>>,
    pub sql: Option<Short<Sql>>,
    pub exec: Option<Box<Exec>>,
    pub ttcn3: Option<Box<Ttcn3>>,
    /// Passes named values to the other parallel parts.
    pub send: Option<Pairs<String, Json>>,
    /// Waits for the next value of this name from another part, and makes it a variable.
    pub receive: Option<Box<str>>,
    /// Waits until every part that has a `sync` of this name has come to it.
    pub sync: Option<Box<str>>,
    /// Does nothing for this long.
    pub wait: Option<Period>,

    pub expect: Option<Box<Expect>>,
    /// Variables for later steps, each with a JSONPath or another source.
    pub capture: Pairs<String, Short<Capture>>,
    /// Declares that this step does not write, whatever its method.
    pub read_only: bool,
    /// Tries again until the reply is as expected, for up to this long.
    pub eventually: Option<Period>,
    /// The longest wait for one reply. The default is what is left of the test's timeout.
    pub timeout: Option<Period>,
    /// Takes the step this many times, and checks each reply.
    pub repeat: Option<u32>,
    pub latency: Option<Box<Latency>>,

    /// Branches, of which the first that matches is taken.
    pub alt: Vec<Step>,
    /// Makes a branch a timer, which matches after this long.
    pub after: Option<Period>,
    /// What it means that this branch is taken. The default is pass.
    pub verdict: Option<Verdict>,
    /// Explains a branch's verdict.
    pub reason: Option<Box<str>>,
    /// Steps that follow if this branch is taken.
    pub then: Vec<Step>,
}

/// What a step does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Action<'a> {
    Http(&'a Http),
    Grpc(&'a Grpc),
    Tcp(&'a Tcp),
    Mqtt(&'a Mqtt),
    Nats(&'a Nats),
    Amqp(&'a Amqp),
    WebSocket(&'a WebSocket),
    Sse(&'a Sse),
    Sql(&'a Sql),
    Exec(&'a Exec),
    Ttcn3(&'a Ttcn3),
    Send(&'a Pairs<String, Json>),
    Receive(&'a str),
    Sync(&'a str),
    Wait(Period),
}

impl<'a> Action<'a> {
    /// Its key in the file, and its protocol if it talks to a component.
    fn describe(self) -> (&'static str, Option<&'a dyn Protocol>) {
        match self {
            Self::Http(http) => ("http", Some(http)),
            Self::Grpc(grpc) => ("grpc", Some(grpc)),
            Self::Tcp(tcp) => ("tcp", Some(tcp)),
            Self::Mqtt(mqtt) => ("mqtt", Some(mqtt)),
            Self::Nats(nats) => ("nats", Some(nats)),
            Self::Amqp(amqp) => ("amqp", Some(amqp)),
            Self::WebSocket(websocket) => ("websocket", Some(websocket)),
            Self::Sse(sse) => ("sse", Some(sse)),
            Self::Sql(sql) => ("sql", Some(sql)),
            Self::Exec(exec) => ("exec", Some(exec)),
            Self::Ttcn3(suite) => (Ttcn3::NAME, Some(suite)),
            Self::Send(_) => ("send", None),
            Self::Receive(_) => ("receive", None),
            Self::Sync(_) => ("sync", None),
            Self::Wait(_) => ("wait", None),
        }
    }

    pub fn key(self) -> &'static str {
        self.describe().0
    }

    pub fn protocol(self) -> Option<&'a dyn Protocol> {
        self.describe().1
    }

    /// Whether it talks to a component.
    pub fn has_target(self) -> bool {
        self.protocol().is_some()
    }

    pub fn reply(self) -> ReplyKind {
        let between_parts =
            if let Self::Receive(_) = self { ReplyKind::Body } else { ReplyKind::Nothing };
        self.protocol().map_or(between_parts, Protocol::reply)
    }

    /// Whether it only starts a queue for a later step.
    pub fn only_subscribes(self) -> bool {
        match self {
            Self::Mqtt(Mqtt { subscribe, .. })
            | Self::Nats(Nats { subscribe, .. })
            | Self::Amqp(Amqp { subscribe, .. })
            | Self::WebSocket(WebSocket { open: subscribe, .. })
            | Self::Sse(Sse { open: subscribe, .. }) => subscribe.is_some(),
            _ => false,
        }
    }

    /// Whether it waits for a message, as opposed to asking for a reply.
    pub fn listens(self) -> bool {
        matches!(self, Self::Receive(_)) || self.reply() == ReplyKind::Message
    }
}

/// The action as written, with its holes unfilled, and so without secrets.
impl std::fmt::Display for Action<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Send(values) => {
                f.write_str("send")?;
                values.keys().try_for_each(|name| write!(f, " {name}"))
            }
            Self::Receive(name) | Self::Sync(name) => write!(f, "{} {name}", self.key()),
            Self::Wait(period) => write!(f, "wait {period}"),
            _ => self.protocol().map_or(Ok(()), |protocol| protocol.fmt(f)),
        }
    }
}

/// The remedy for a step without an action.
const ADD_AN_ACTION: &str = "add http, grpc, websocket, sse, sql, tcp, mqtt, nats, amqp, exec, ttcn3, alt, send, receive, sync or wait";

impl Step {
    /// The first action that `is_wanted`. A valid step has at most one.
    fn find_action<'a>(
        &'a self,
        mut is_wanted: impl FnMut(&Action<'a>) -> bool,
    ) -> Option<Action<'a>> {
        let mut wanted = |action: Option<Action<'a>>| action.filter(&mut is_wanted);
        wanted(self.http.as_deref().map(Action::Http))
            .or_else(|| wanted(self.grpc.as_deref().map(Action::Grpc)))
            .or_else(|| wanted(self.tcp.as_deref().map(Action::Tcp)))
            .or_else(|| wanted(self.mqtt.as_deref().map(Action::Mqtt)))
            .or_else(|| wanted(self.nats.as_deref().map(Action::Nats)))
            .or_else(|| wanted(self.amqp.as_deref().map(Action::Amqp)))
            .or_else(|| wanted(self.websocket.as_deref().map(Action::WebSocket)))
            .or_else(|| wanted(self.sse.as_deref().map(Action::Sse)))
            .or_else(|| wanted(self.sql.as_deref().map(Action::Sql)))
            .or_else(|| wanted(self.exec.as_deref().map(Action::Exec)))
            .or_else(|| wanted(self.ttcn3.as_deref().map(Action::Ttcn3)))
            .or_else(|| wanted(self.send.as_ref().map(Action::Send)))
            .or_else(|| wanted(self.receive.as_deref().map(Action::Receive)))
            .or_else(|| wanted(self.sync.as_deref().map(Action::Sync)))
            .or_else(|| wanted(self.wait.map(Action::Wait)))
    }

    /// `None` for an `alt` whose branches act, and for a branch that only looks.
    pub fn action(&self) -> Option<Action<'_>> {
        self.find_action(|_| true)
    }

    fn second_action(&self) -> Option<Action<'_>> {
        let mut is_past_first = false;
        self.find_action(|_| std::mem::replace(&mut is_past_first, true))
    }

    fn protocol(&self) -> Option<&dyn Protocol> {
        self.action()?.protocol()
    }

    /// Whether another program does the talking, through a tagging proxy.
    pub fn runs_program(&self) -> bool {
        matches!(
            self.action().map(Action::reply),
            Some(ReplyKind::ProgramOutput | ReplyKind::ProgramCases)
        )
    }

    /// What the step's own action does to its component.
    pub fn access(&self) -> Access {
        self.protocol().filter(|_| !self.read_only).map_or(Access::Read, Protocol::access)
    }

    pub fn writes(&self) -> bool {
        self.access() != Access::Read
    }

    /// Whether its action may write, whatever `read_only` says.
    pub fn could_write(&self) -> bool {
        self.protocol().is_some_and(|protocol| protocol.access() != Access::Read)
    }

    /// Whether its action must never go to a live component, whatever `read_only` says.
    pub fn needs_copy(&self) -> bool {
        self.protocol().is_some_and(Protocol::needs_copy)
    }

    /// Whether its action has `{{ test.token }}` in it.
    pub fn names_token(&self) -> bool {
        let mut found = false;
        self.action_templates(&mut |it| {
            found |= it.variables().any(|it| it == crate::TOKEN_VARIABLE)
        });
        found
    }

    /// Visits this step, then those within it.
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Step)) {
        visit(self);
        self.alt.iter().chain(&self.then).for_each(|inner| inner.walk(visit));
    }

    /// Visits the templates of this step itself.
    pub fn templates<'a>(&'a self, visit: &mut dyn FnMut(&'a Template)) {
        self.action_templates(visit);
        self.reply_templates(visit);
    }

    pub fn action_templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>) {
        self.protocol().iter().for_each(|protocol| protocol.templates(visit));
        self.send.iter().flat_map(Pairs::values).for_each(|json| json.templates(visit));
    }

    pub fn reply_templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>) {
        self.expect.iter().for_each(|expect| expect.templates(visit));
        for capture in self.capture.values() {
            capture.json.iter().for_each(|path| visit(path.template()));
            capture.xpath.iter().for_each(|path| visit(path.template()));
            capture.regex.iter().for_each(|pattern| visit(pattern.template()));
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let mut files = self.protocol().map(Protocol::files).unwrap_or_default();
        if let Some(expect) = &self.expect {
            expect.schema_files(&mut files);
        }
        files.into_iter()
    }
}
