//! What a reply must be like, and what to keep of it.

use std::{path::Path, str::FromStr};

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use super::{
    Json, JsonPath, Matcher, Pairs, Pattern, Shorthand, TemplateVisitor, Text, XPath, is_default,
    json::given,
};
use crate::{Invalid, Period, Template, invalid, text_form::text_form};

#[apply(_ => #[serde(deserialize_with = "given", skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    /// An HTTP or gRPC status: 200, 4xx, NOT_FOUND, or a list of these. The default is success.
    pub status: Option<Matcher<Json>>,
    /// A program's exit code. The default is 0.
    pub exit_code: Option<Matcher<Json>>,
    /// HTTP headers, gRPC metadata or a message's headers, by name.
    pub headers: Pairs<String, Matcher<Text>>,
    /// Places in a JSON body or output, by JSONPath.
    pub json: Pairs<JsonPath, Matcher<Json>>,
    /// Places in an XML body or output, by XPath 1.0.
    pub xpath: Pairs<XPath, Matcher<Text>>,
    pub body: Option<Matcher<Text>>,
    pub stdout: Option<Matcher<Text>>,
    pub stderr: Option<Matcher<Text>>,
    /// The whole days until the server's certificate expires.
    pub certificate_days: Option<Box<Matcher<Json>>>,
    /// The longest that the whole reply may take.
    pub within: Option<Period>,
}

impl Expect {
    pub(super) fn templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>) {
        self.json.keys().for_each(|path| visit(path.template()));
        let values = self.status.iter().chain(&self.exit_code).chain(self.json.values());
        values.for_each(|matcher| matcher.templates(visit));
        let texts = [&self.body, &self.stdout, &self.stderr].into_iter().flatten();
        texts.chain(self.headers.values()).for_each(|matcher| matcher.templates(visit));
        for (path, matcher) in self.xpath.iter() {
            visit(path.template());
            matcher.templates(visit);
        }
        if let Some(days) = &self.certificate_days {
            days.templates(visit);
        }
    }

    pub(super) fn schema_files<'a>(&'a self, files: &mut Vec<&'a Path>) {
        self.json.values().for_each(|matcher| matcher.schema_files(files));
    }

    /// Whether it looks at the certificate, and at nothing that the server says.
    pub fn is_only_of_certificate(&self) -> bool {
        self.certificate_days.is_some()
            && self.body.is_none()
            && self.json.is_empty()
            && self.xpath.is_empty()
    }
}

/// Where a variable's value comes from. With no key, it is the whole body.
#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Capture {
    pub json: Option<JsonPath>,
    pub xpath: Option<XPath>,
    pub header: Option<String>,
    /// Keeps the first group, or else the whole match.
    pub regex: Option<Pattern>,
    /// Keeps a list of all that is found, which may be empty.
    pub all: bool,
    /// Keeps the text that the value encodes.
    pub decode: Option<Encoding>,
    /// Masks the value in all output.
    pub secret: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    Base64,
}

impl Shorthand for Capture {
    fn expand(text: Template) -> Result<Self, Invalid> {
        if matches!(text.literal(), Some("body" | "stdout")) {
            return Ok(Self::default());
        }
        Ok(Self { json: Some(text.try_into()?), ..Self::default() })
    }
}

/// Limits on the times of a step's repeated requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Latency {
    pub p50: Option<Period>,
    pub p90: Option<Period>,
    pub p95: Option<Period>,
    pub p99: Option<Period>,
    pub max: Option<Period>,
    /// By how much p95 may pass that of the last passing version.
    pub regression: Option<Percent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Display)]
#[display("{_0}%")]
pub struct Percent(pub f64);

text_form!(Percent, "A percentage, such as 25%");

impl FromStr for Percent {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
        let number = number.filter(|number: &f64| number.is_finite() && *number >= 0.0);
        number
            .map(Self)
            .ok_or_else(|| invalid!("`{text}` is not a percentage", "write one like 25%"))
    }
}
