//! The `http` step.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use derive_more::Display;
use http::{HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use super::{
    Access, Auth, Json, Multipart, Operand, Pairs, Protocol, ReplyKind, Shorthand, TemplateVisitor,
    Text, is_default, json::present,
};
use crate::{Checker, Invalid, Piece, Template, invalid, text_form::text_form};

/// The client writes these, from the body and the connection.
const FRAMING: [&str; 3] = ["content-length", "transfer-encoding", "upgrade"];
/// By these, frameworks let a GET stand for another method.
const OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(default, deny_unknown_fields)]
#[display("{method} {}", link.as_ref().unwrap_or(path))]
pub struct Http {
    /// The default is GET.
    pub method: Method,
    /// Follows the component's address. It may hold a query.
    #[serde_with(skip_apply)]
    pub path: Template,
    /// In place of `path`: a captured URL, relative or absolute, that leads to the same component.
    pub link: Option<Template>,
    pub query: Pairs<String, Text>,
    pub headers: Pairs<String, Text>,
    /// Sent beside those that earlier replies of the test have set.
    pub cookies: Pairs<String, Template>,
    #[serde(deserialize_with = "present")]
    pub json: Option<Json>,
    pub form: Option<Pairs<String, Text>>,
    /// Fields and files, sent as multipart/form-data.
    pub multipart: Option<Multipart>,
    /// A body that is sent as it is.
    pub body: Option<Template>,
    /// A file whose bytes are the body. It travels to the agent.
    pub body_file: Option<PathBuf>,
    pub auth: Option<Box<Auth>>,
    /// Follows up to 10 redirects that stay within the component's address.
    pub follow_redirects: bool,
    pub http2: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Display)]
pub struct Method(pub http::Method);

text_form!(Method, "An HTTP method, such as GET or POST");

impl FromStr for Method {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let method = text.trim().to_uppercase().parse().ok();
        // CONNECT would open a tunnel to another host.
        let method = method.filter(|method| method != http::Method::CONNECT);
        method
            .map(Self)
            .ok_or_else(|| invalid!("a step cannot send `{text}`", "use GET, POST or the like"))
    }
}

impl Shorthand for Http {
    fn expand(path: Template) -> Result<Self, Invalid> {
        if let Some(Piece::Text(text)) = path.pieces().first()
            && let Some((method, _)) = text.split_once(" /").filter(|_| !text.starts_with('/'))
        {
            return Err(invalid!(
                "this is more than a path",
                "write {{ method: {method}, path: /… }}"
            ));
        }
        Ok(Self { path, ..Self::default() })
    }
}

/// Why a path, with its holes filled, could lead away from the address that it follows.
pub fn stray_path(path: &str) -> Option<&'static str> {
    let path = path.split(['?', '#']).next().unwrap_or_default();
    let is_dots = |segment: &str| {
        let segment = segment.split(';').next().unwrap_or_default();
        segment.starts_with(['.', '%'])
            && matches!(segment.to_lowercase().replace("%2e", ".").as_str(), "." | "..")
    };
    if path.starts_with("//") || (!path.starts_with('/') && path.contains("://")) {
        Some("it names a host")
    } else if path.contains('\\') {
        Some("it holds a backslash")
    } else {
        path.split('/').any(is_dots).then_some("it holds a `.` or `..` segment")
    }
}

pub(super) fn overrides_method(name: &str) -> bool {
    OVERRIDES.iter().any(|key| name.eq_ignore_ascii_case(key))
}

impl Http {
    pub fn writes(&self) -> bool {
        !matches!(self.method.0.as_str(), "GET" | "HEAD" | "OPTIONS")
            || self.method_override().is_some()
    }

    /// The method that a header asks the server to take in place of the request's own.
    pub fn method_override(&self) -> Option<&Text> {
        self.headers.iter().find(|(name, _)| overrides_method(name)).map(|(_, method)| method)
    }
}

impl Protocol for Http {
    fn access(&self) -> Access {
        if self.writes() { Access::TaggedWrite } else { Access::Read }
    }

    fn reply(&self) -> ReplyKind {
        ReplyKind::Response
    }

    fn templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>) {
        visit(&self.path);
        let form = self.form.iter().flat_map(Pairs::values);
        let texts = self.query.values().chain(self.headers.values()).chain(form);
        texts.map(Text::json).chain(&self.json).for_each(|json| json.templates(visit));
        self.cookies.values().chain(&self.body).chain(&self.link).for_each(&mut *visit);
        self.auth.iter().for_each(|auth| auth.templates(visit));
        if let Some(parts) = &self.multipart {
            parts.values().flatten().for_each(|part| part.templates(visit));
        }
    }

    fn validate(&self, checker: &mut Checker) {
        let stray = match self.path.literal() {
            Some(path) => stray_path(path),
            None => stray_path(&self.path.sample()),
        };
        if let Some(why) = stray {
            let remedy = "write a path such as /health, and choose the component with `at`";
            checker.report_at(
                "path",
                format!("this path could leave the component: {why}"),
                remedy,
            );
        }
        if self.link.is_some() && !self.path.pieces().is_empty() {
            checker.report("a request goes to one place", "keep `path` or `link`");
        }
        let bodies = [
            self.json.is_some(),
            self.form.is_some(),
            self.multipart.is_some(),
            self.body.is_some(),
            self.body_file.is_some(),
        ];
        if bodies.into_iter().filter(|&given| given).count() > 1 {
            let remedy = "keep one of `json`, `form`, `multipart`, `body` and `body_file`";
            checker.report("a request has one body", remedy);
        }
        validate_headers(&self.headers, checker);
        for (name, parts) in self.multipart.iter().flat_map(|parts| parts.iter()) {
            checker.within("multipart", |checker| {
                checker.within(name, |checker| parts.iter().for_each(|part| part.validate(checker)))
            });
        }
    }

    fn files(&self) -> Vec<&Path> {
        let mut files = Vec::from_iter(self.body_file.as_deref());
        if let Some(parts) = &self.multipart {
            files.extend(parts.values().flatten().filter_map(|part| part.file.as_deref()));
        }
        files
    }
}

pub(super) fn validate_headers(headers: &Pairs<String, Text>, checker: &mut Checker) {
    for (name, value) in headers.iter() {
        let is_malformed = |text: &Template| {
            text.literal()
                .is_some_and(|text| HeaderValue::from_bytes(text.trim().as_bytes()).is_err())
        };
        let has_variables = value.items().any(|text| text.variables().next().is_some());
        let (cause, remedy) = match HeaderName::from_str(name) {
            Err(_) => ("this cannot name a header", "use letters, digits and `-`"),
            Ok(name) if FRAMING.contains(&name.as_str()) => {
                ("insitu sets this header itself", "remove it")
            }
            Ok(name) if name == "host" && has_variables => {
                ("a variable here could lead to another component", "write the host's name")
            }
            Ok(_) if value.items().any(is_malformed) => {
                ("a header cannot hold a line break or control character", "remove it")
            }
            Ok(_) => continue,
        };
        checker.within("headers", |checker| checker.report_at(name, cause, remedy));
    }
}
