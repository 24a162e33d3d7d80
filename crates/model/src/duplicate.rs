//! How to start a copy of a component that takes test traffic in its place.

use std::{fmt, num::NonZeroU16, path::PathBuf};

use http::{HeaderName, HeaderValue, Method};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{
    Branch, Checker, Component, Needs, Period, SEALED_PROGRAMS, TWINS, Template, Twin, suggest,
};

/// Exactly one of `twin`, `branch`, `command`, `docker` and `stub` is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Duplicate {
    /// A program that serves on `{{ port }}`. It starts in an empty folder.
    #[serde(deserialize_with = "crate::step::command")]
    command: Vec<Template>,
    docker: Option<DockerCopy>,
    /// Canned replies in place of a third party. The first that matches is used.
    stub: Option<Vec<StubReply>>,
    /// A private PostgreSQL or Redis server that is filled from the live one.
    #[serde(skip_serializing_if = "Option::is_none")]
    branch: Option<Branch>,
    /// The live program, started again with its own settings and a private copy of its files.
    #[serde(skip_serializing_if = "Option::is_none")]
    twin: Option<Twin>,
    /// The copy's environment. A twin has the live program's as well, and other copies inherit none.
    pub env: IndexMap<String, Template>,
    /// Files and folders that travel to the copy's folder.
    pub files: Vec<PathBuf>,
    /// A program that fills the copy before the test.
    #[serde(deserialize_with = "crate::step::command")]
    pub seed: Vec<Template>,
    /// The time that the copy has to become ready and be seeded. The default is 60s.
    pub start_within: Option<Period>,
    pub needs: Needs,
    /// Paths that the seal lets the copy and its seed really write to, or connect to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shared: Vec<PathBuf>,
    /// It may run on a node that allows neither namespaces nor Landlock.
    #[serde(skip_serializing_if = "crate::step::is_default")]
    pub unconfined: bool,
}

/// A duplicate's settings, or the name of a kind that needs none.
#[derive(JsonSchema)]
#[schemars(untagged, inline)]
pub(crate) enum Written {
    Word(Word),
    Keys(Box<Duplicate>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub(crate) enum Word {
    Branch,
    Twin,
}

/// An untagged enum would lose the file's positions.
impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> de::Visitor<'de> for Either {
            type Value = Written;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("`twin`, `branch`, or keys and values")
            }

            fn visit_str<E: de::Error>(self, word: &str) -> Result<Written, E> {
                Word::deserialize(de::value::StrDeserializer::new(word)).map(Written::Word)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, keys: A) -> Result<Written, A::Error> {
                Box::deserialize(de::value::MapAccessDeserializer::new(keys)).map(Written::Keys)
            }
        }

        from.deserialize_any(Either)
    }
}

pub(crate) fn word_or_keys<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<Duplicate>, D::Error> {
    Ok(Option::deserialize(from)?.map(|written| match written {
        Written::Word(Word::Branch) => {
            Duplicate { branch: Some(Branch::default()), ..Duplicate::default() }
        }
        Written::Word(Word::Twin) => {
            Duplicate { twin: Some(Twin::default()), ..Duplicate::default() }
        }
        Written::Keys(duplicate) => *duplicate,
    }))
}

/// What runs as the copy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CopyKind<'a> {
    /// A program and its arguments.
    Process(&'a [Template]),
    Container(&'a DockerCopy),
    Stub(&'a [StubReply]),
    Branch(&'a Branch),
    Twin(&'a Twin),
}

/// Exactly one of `image` and `container` is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DockerCopy {
    /// An image that the node already has.
    pub image: Option<String>,
    /// A running container whose image to use. Nothing else of it is copied.
    pub container: Option<String>,
    /// Replaces the image's command.
    #[serde(deserialize_with = "crate::step::command")]
    pub command: Vec<Template>,
    /// Where it listens inside the container. The default is the one port that the image exposes,
    /// or else the port of the component's address.
    pub port: Option<NonZeroU16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StubReply {
    /// The default is any method.
    pub method: Option<String>,
    /// The path without its query. A `*` at the end matches any rest. The default is any path.
    pub path: Option<String>,
    /// The default is 200.
    pub status: Option<u16>,
    pub headers: IndexMap<String, String>,
    pub body: Option<String>,
    /// In place of `body`.
    #[serde(deserialize_with = "crate::step::Verbatim::optional")]
    pub json: Option<serde_json::Value>,
    /// How long to wait before replying.
    pub delay: Option<Period>,
}

/// What a `{{ }}` in a duplicate's settings stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyVariable<'a> {
    /// With a name, a peer's; without, the copy's own.
    Address(Option<&'a str>),
    Host(Option<&'a str>),
    /// A name that is no peer's stands for a further free port.
    Port(Option<&'a str>),
    Folder,
    Secret(&'a str),
}

impl<'a> CopyVariable<'a> {
    pub fn parse(variable: &'a str) -> Option<Self> {
        let (kind, name) = variable.split_once('.').map_or((variable, None), |(k, n)| (k, Some(n)));
        match (kind, name) {
            (_, Some("")) => None,
            ("address", _) => Some(Self::Address(name)),
            ("host", _) => Some(Self::Host(name)),
            ("port", _) => Some(Self::Port(name)),
            ("folder", None) => Some(Self::Folder),
            ("secret", Some(name)) => Some(Self::Secret(name)),
            _ => None,
        }
    }
}

impl Duplicate {
    /// Answers any request with 200 and `{}`.
    pub(crate) fn accepting_stub() -> Self {
        let reply = StubReply { json: Some(serde_json::json!({})), ..StubReply::default() };
        Self { stub: Some(vec![reply]), ..Self::default() }
    }

    /// A valid duplicate has exactly one.
    fn kinds(&self) -> impl Iterator<Item = CopyKind<'_>> {
        let kinds = [
            (!self.command.is_empty()).then_some(CopyKind::Process(&self.command)),
            self.docker.as_ref().map(CopyKind::Container),
            self.stub.as_deref().map(CopyKind::Stub),
            self.branch.as_ref().map(CopyKind::Branch),
            self.twin.as_ref().map(CopyKind::Twin),
        ];
        kinds.into_iter().flatten()
    }

    pub fn kind(&self) -> CopyKind<'_> {
        self.kinds().next().unwrap_or(CopyKind::Process(&[]))
    }

    /// A stub runs inside the agent, calls nothing, and says nothing about the real component.
    pub fn is_stub(&self) -> bool {
        matches!(self.kind(), CopyKind::Stub(_))
    }

    pub fn is_branch(&self) -> bool {
        matches!(self.kind(), CopyKind::Branch(_))
    }

    /// What a node must be able to do to run this copy.
    pub fn requires(&self) -> Vec<&'static str> {
        let of_kind = match self.kind() {
            CopyKind::Container(_) => Some("docker"),
            CopyKind::Twin(_) => Some(TWINS),
            _ => None,
        };
        of_kind
            .into_iter()
            .chain((self.is_sealed() && !self.unconfined).then_some(SEALED_PROGRAMS))
            .collect()
    }

    /// Whether it, or its seed, is a program that runs in a seal.
    pub fn is_sealed(&self) -> bool {
        matches!(self.kind(), CopyKind::Process(_) | CopyKind::Twin(_)) || !self.seed.is_empty()
    }

    pub fn is_twin(&self) -> bool {
        matches!(self.kind(), CopyKind::Twin(_))
    }

    /// The variables in all its settings.
    pub fn variables(&self) -> impl Iterator<Item = CopyVariable<'_>> {
        self.templates().flat_map(Template::variables).filter_map(CopyVariable::parse)
    }

    pub(crate) fn templates(&self) -> impl Iterator<Item = &Template> {
        let command = match self.kind() {
            CopyKind::Process(command) => command,
            CopyKind::Container(docker) => &docker.command,
            CopyKind::Twin(twin) => &twin.command,
            CopyKind::Stub(_) | CopyKind::Branch(_) => &[],
        };
        let settings = command.iter().chain(self.env.values());
        settings.chain(&self.seed)
    }

    pub(crate) fn validate(&self, owner: &Component, checker: &mut Checker) {
        if self.kinds().count() != 1 {
            checker.report(
                "a duplicate is of one kind",
                "give exactly one of `twin`, `branch`, `command`, `docker` and `stub`",
            );
        }
        check_arguments("seed", &self.seed, owner, checker);
        checker.within("env", |checker| {
            for (name, value) in &self.env {
                checker.within(name, |checker| check_setting(name, value, owner, checker));
            }
        });
        for kind in self.kinds() {
            match kind {
                CopyKind::Process(_) => self.validate_process(owner, checker),
                CopyKind::Container(docker) => {
                    checker.within("docker", |checker| docker.validate(owner, checker))
                }
                CopyKind::Stub(replies) => self.validate_stub(replies, owner, checker),
                CopyKind::Twin(twin) => {
                    if self.unconfined {
                        let cause = "a twin has the live settings, so it cannot run unconfined";
                        checker.report_at("unconfined", cause, "remove it");
                    }
                    checker.within("twin", |checker| twin.validate(owner, checker));
                }
                CopyKind::Branch(branch) => {
                    if !self.env.is_empty() {
                        checker.report_at("env", "a branch has no `env`", "remove it");
                    }
                    checker.within("branch", |checker| branch.validate(owner, checker));
                }
            }
        }
    }

    /// A worker is not.
    pub fn is_told_its_port(&self) -> bool {
        let mut settings = self.command.iter().chain(self.env.values());
        settings.any(|one| one.variables().any(|name| name == "port" || name == "address"))
    }

    fn validate_process(&self, owner: &Component, checker: &mut Checker) {
        check_arguments("command", &self.command, owner, checker);
        if !self.is_told_its_port()
            && (owner.consumes.is_empty() || owner.first_address().is_some())
        {
            let remedy = "put {{ port }} in `command` or `env`";
            checker.report_at("command", "the copy is not told where to listen", remedy);
        }
    }

    fn validate_stub(&self, replies: &[StubReply], owner: &Component, checker: &mut Checker) {
        if !(self.env.is_empty() && self.files.is_empty() && self.seed.is_empty()) {
            checker.report("a stub has no `env`, `files` or `seed`", "remove them");
        }
        if let Some(address) = owner.first_address().filter(|address| !address.is_http()) {
            let cause = format!("a stub speaks HTTP, and {address} does not");
            checker.report_at("stub", cause, "use `command` or `docker`");
        }
        checker.each("stub", replies, StubReply::validate);
    }
}

impl DockerCopy {
    fn validate(&self, owner: &Component, checker: &mut Checker) {
        match (&self.image, &self.container) {
            (Some(name), None) | (None, Some(name)) => check_docker_name(name, checker),
            _ => checker.report("a copy has one image", "give either `image` or `container`"),
        }
        check_arguments("command", &self.command, owner, checker);
    }
}

impl StubReply {
    fn validate(&self, checker: &mut Checker) {
        if let Some(method) = self.method.as_ref().filter(|name| name.parse::<Method>().is_err()) {
            checker.report_at(
                "method",
                format!("`{method}` is not a method"),
                "write one like POST",
            );
        }
        if let Some(path) = &self.path
            && (!path.starts_with(['/', '*']) || path.contains('?'))
        {
            let remedy = "write one like /send or /users/*, without a query";
            checker.report_at("path", format!("`{path}` is not a path"), remedy);
        }
        if let Some(status) = self.status.filter(|status| !(200..600).contains(status)) {
            checker.report_at("status", format!("{status} cannot end a reply"), "use 200 to 599");
        }
        if self.body.is_some() && self.json.is_some() {
            checker.report_at("json", "`body` and `json` are both given", "keep one");
        }
        for (name, value) in &self.headers {
            if name.parse::<HeaderName>().is_err() || value.parse::<HeaderValue>().is_err() {
                let remedy = "use a name without spaces and a value on one line";
                checker.report_at("headers", format!("{name:?} is not a valid header"), remedy);
            }
        }
    }
}

pub(crate) fn check_docker_name(name: &str, checker: &mut Checker) {
    let in_name = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
    if !name.starts_with(char::is_alphanumeric) || !name.chars().all(in_name) {
        checker.report(format!("{name:?} is no name in Docker"), "write one like redis:7");
    }
}

pub(crate) fn check_arguments(
    key: &str,
    arguments: &[Template],
    owner: &Component,
    checker: &mut Checker,
) {
    checker.each(key, arguments, |argument, checker| check_variables(argument, owner, checker));
}

fn check_setting(name: &str, value: &Template, owner: &Component, checker: &mut Checker) {
    if name.is_empty() || name.contains(['=', '\0']) {
        checker.report(format!("{name:?} cannot name a variable"), "write NAME: value");
    }
    check_variables(value, owner, checker);
}

fn check_variables(template: &Template, owner: &Component, checker: &mut Checker) {
    for variable in template.variables() {
        match CopyVariable::parse(variable) {
            None => {
                let known = [
                    "port",
                    "host",
                    "address",
                    "folder",
                    "address.NAME",
                    "secret.NAME",
                    "env.NAME",
                ];
                let cause = format!("a duplicate has no variable `{variable}`");
                checker.report(cause, suggest(variable, known));
            }
            Some(CopyVariable::Address(Some(peer)) | CopyVariable::Host(Some(peer)))
                if !owner.dependencies().any(|name| name == peer) =>
            {
                let remedy = "list it under the component's `calls`, `reads` or `stores`";
                checker.report(format!("the component does not depend on `{peer}`"), remedy);
            }
            Some(_) => {}
        }
    }
}
