//! The steps of a test.

pub mod compare;
mod expect;
mod forms;
mod http;
mod json;
mod json_path;
mod matcher;
mod protocols;
mod status;
mod ttcn3;
mod validate;

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::http::{Auth, Http, Method, Tls, stray_path};
use crate::{Period, Template, Verdict};
pub use expect::{Capture, Expect, Latency, Percent};
pub use forms::{Pairs, Short, Shorthand};
pub(crate) use forms::{command, is_default};
pub use json::CELL;
pub(crate) use json::given;
pub use json::{Cell, Json, Operand, Text};
pub use json_path::{JsonPath, Selected};
pub use matcher::{JsonType, Matcher, Pattern, Rules};
pub use protocols::{Exec, Grpc, Mqtt, Tcp};
pub use status::status_codes;
pub use ttcn3::Ttcn3;
pub(crate) use validate::{Walk, check_variable_name};

type Visit<'v, 'a> = &'v mut dyn FnMut(&'a Template);

/// One action, what its reply must be like, and what to keep of it. A branch of `alt` is a step too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    /// Shown beside the step's number.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<Box<str>>,
    /// The component to talk to. The default is the first of `covers`.
    #[serde(skip_serializing_if = "is_default")]
    pub at: Option<Box<str>>,

    #[serde(skip_serializing_if = "is_default")]
    pub http: Option<Short<Http>>,
    #[serde(skip_serializing_if = "is_default")]
    pub grpc: Option<Short<Grpc>>,
    #[serde(skip_serializing_if = "is_default")]
    pub tcp: Option<Short<Tcp>>,
    #[serde(skip_serializing_if = "is_default")]
    pub mqtt: Option<Box<Mqtt>>,
    #[serde(skip_serializing_if = "is_default")]
    pub exec: Option<Box<Exec>>,
    #[serde(skip_serializing_if = "is_default")]
    pub ttcn3: Option<Box<Ttcn3>>,
    /// Passes named values to the other parallel parts.
    #[serde(skip_serializing_if = "is_default")]
    pub send: Option<Pairs<String, Json>>,
    /// Waits for the next value of this name from another part, and makes it a variable.
    #[serde(skip_serializing_if = "is_default")]
    pub receive: Option<Box<str>>,
    /// Waits until every part that has a `sync` of this name has come to it.
    #[serde(skip_serializing_if = "is_default")]
    pub sync: Option<Box<str>>,
    /// Does nothing for this long.
    #[serde(skip_serializing_if = "is_default")]
    pub wait: Option<Period>,

    #[serde(skip_serializing_if = "is_default")]
    pub expect: Option<Box<Expect>>,
    /// Variables for later steps, each with a JSONPath or another source.
    #[serde(skip_serializing_if = "is_default")]
    pub capture: Pairs<String, Short<Capture>>,
    /// Declares that this step does not write, whatever its method.
    #[serde(skip_serializing_if = "is_default")]
    pub read_only: bool,
    /// Tries again until the reply is as expected, for up to this long.
    #[serde(skip_serializing_if = "is_default")]
    pub eventually: Option<Period>,
    /// The longest wait for one reply. The default is what is left of the test's timeout.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Period>,
    /// Takes the step this many times, and checks each reply.
    #[serde(skip_serializing_if = "is_default")]
    pub repeat: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub latency: Option<Box<Latency>>,

    /// Branches, of which the first that matches is taken.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub alt: Vec<Step>,
    /// Makes a branch a timer, which matches after this long.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Option<Period>,
    /// What it means that this branch is taken. The default is pass.
    #[serde(skip_serializing_if = "is_default")]
    pub verdict: Option<Verdict>,
    /// Explains a branch's verdict.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<Box<str>>,
    /// Steps that follow if this branch is taken.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub then: Vec<Step>,
}

/// What a step does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action<'a> {
    Http(&'a Http),
    Grpc(&'a Grpc),
    Tcp(&'a Tcp),
    Mqtt(&'a Mqtt),
    Exec(&'a Exec),
    Ttcn3(&'a Ttcn3),
    Send(&'a Pairs<String, Json>),
    Receive(&'a str),
    Sync(&'a str),
    Wait(Period),
}

impl Action<'_> {
    /// Its key in the file.
    pub fn key(self) -> &'static str {
        match self {
            Self::Http(_) => "http",
            Self::Grpc(_) => "grpc",
            Self::Tcp(_) => "tcp",
            Self::Mqtt(_) => "mqtt",
            Self::Exec(_) => "exec",
            Self::Ttcn3(_) => Ttcn3::NAME,
            Self::Send(_) => "send",
            Self::Receive(_) => "receive",
            Self::Sync(_) => "sync",
            Self::Wait(_) => "wait",
        }
    }

    /// Whether it talks to a component.
    pub fn has_target(self) -> bool {
        !matches!(self, Self::Send(_) | Self::Receive(_) | Self::Sync(_) | Self::Wait(_))
    }

    /// Whether it waits for a message, as opposed to asking for a reply.
    pub fn listens(self) -> bool {
        matches!(self, Self::Receive(_) | Self::Mqtt(Mqtt { wait_for: Some(_), .. }))
    }
}

/// The action as written, with its holes unfilled, and so without secrets.
impl std::fmt::Display for Action<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Http(http) => write!(f, "{} {}", http.method, http.path),
            Self::Grpc(grpc) => write!(f, "grpc {}", grpc.method),
            Self::Tcp(Tcp { send: Some(send), .. }) => write!(f, "tcp {:?}", send.to_string()),
            Self::Tcp(_) => f.write_str("tcp"),
            Self::Mqtt(Mqtt { publish: Some(topic), .. }) => write!(f, "publish {topic}"),
            Self::Mqtt(Mqtt { wait_for: Some(filter), .. }) => write!(f, "await {filter}"),
            Self::Mqtt(mqtt) => mqtt.filter().map_or(Ok(()), |all| write!(f, "subscribe {all}")),
            Self::Exec(exec) => {
                f.write_str("exec")?;
                exec.command.iter().try_for_each(|word| write!(f, " {word}"))
            }
            Self::Ttcn3(suite) => suite.fmt(f),
            Self::Send(values) => {
                f.write_str("send")?;
                values.keys().try_for_each(|name| write!(f, " {name}"))
            }
            Self::Receive(name) | Self::Sync(name) => write!(f, "{} {name}", self.key()),
            Self::Wait(period) => write!(f, "wait {period}"),
        }
    }
}

impl Step {
    /// A valid step has at most one.
    fn actions(&self) -> impl Iterator<Item = Action<'_>> {
        let actions = [
            self.http.as_deref().map(Action::Http),
            self.grpc.as_deref().map(Action::Grpc),
            self.tcp.as_deref().map(Action::Tcp),
            self.mqtt.as_deref().map(Action::Mqtt),
            self.exec.as_deref().map(Action::Exec),
            self.ttcn3.as_deref().map(Action::Ttcn3),
            self.send.as_ref().map(Action::Send),
            self.receive.as_deref().map(Action::Receive),
            self.sync.as_deref().map(Action::Sync),
            self.wait.map(Action::Wait),
        ];
        actions.into_iter().flatten()
    }

    /// `None` for an `alt` whose branches act, and for a branch that only looks.
    pub fn action(&self) -> Option<Action<'_>> {
        self.actions().next()
    }

    /// Whether another program does the talking, through an entrance.
    pub fn runs_program(&self) -> bool {
        self.exec.is_some() || self.ttcn3.is_some()
    }

    /// Whether the step's own action may change a component's state.
    pub fn writes(&self) -> bool {
        !self.read_only
            && self.action().is_some_and(|action| match action {
                Action::Http(http) => http.writes(),
                Action::Grpc(grpc) => !grpc.is_health_check(),
                Action::Tcp(tcp) => tcp.send.is_some(),
                Action::Mqtt(mqtt) => mqtt.publish.is_some(),
                _ => action.has_target(),
            })
    }

    /// Whether what it writes bears the tag. A retained message replaces the broker's live one.
    pub fn carries_tag(&self) -> bool {
        self.tcp.is_none() && !self.mqtt.as_ref().is_some_and(|mqtt| mqtt.retain)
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

    pub fn action_templates<'a>(&'a self, visit: Visit<'_, 'a>) {
        match self.action() {
            Some(Action::Http(http)) => http.templates(visit),
            Some(Action::Grpc(grpc)) => grpc.templates(visit),
            Some(Action::Tcp(tcp)) => tcp.send.iter().chain(&tcp.until).for_each(visit),
            Some(Action::Mqtt(mqtt)) => mqtt.templates(visit),
            Some(Action::Exec(exec)) => {
                exec.command.iter().chain(exec.env.values()).chain(&exec.junit).for_each(visit);
            }
            Some(Action::Ttcn3(suite)) => {
                suite.parameters.values().for_each(|json| json.templates(visit))
            }
            Some(Action::Send(values)) => values.values().for_each(|json| json.templates(visit)),
            Some(Action::Receive(_) | Action::Sync(_) | Action::Wait(_)) | None => {}
        }
    }

    pub fn reply_templates<'a>(&'a self, visit: Visit<'_, 'a>) {
        self.expect.iter().for_each(|expect| expect.templates(visit));
        for capture in self.capture.values() {
            capture.json.iter().for_each(|path| visit(path.template()));
            capture.regex.iter().for_each(|pattern| visit(pattern.template()));
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let files = match self.action() {
            Some(Action::Http(http)) => http.body_file.as_slice(),
            Some(Action::Grpc(grpc)) => &grpc.proto,
            Some(Action::Exec(exec)) => &exec.files,
            Some(Action::Ttcn3(suite)) => &suite.files,
            _ => &[],
        };
        files.iter().map(PathBuf::as_path)
    }
}
