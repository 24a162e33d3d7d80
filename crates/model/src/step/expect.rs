//! What a reply must be like, and what to keep of it.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Json, JsonPath, Matcher, Pairs, Pattern, Shorthand, Text, Visit, is_default, json::given,
};
use crate::{Period, Template, text_form::text_form};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    /// An HTTP or gRPC status: 200, 4xx, NOT_FOUND, or a list of these. The default is success.
    #[serde(deserialize_with = "given", skip_serializing_if = "is_default")]
    pub status: Option<Matcher<Json>>,
    /// A program's exit code. The default is 0.
    #[serde(deserialize_with = "given", skip_serializing_if = "is_default")]
    pub exit_code: Option<Matcher<Json>>,
    /// HTTP headers, gRPC metadata or MQTT user properties, by name.
    #[serde(deserialize_with = "given", skip_serializing_if = "is_default")]
    pub headers: Pairs<String, Matcher<Text>>,
    /// Places in a JSON body or output, by JSONPath.
    #[serde(deserialize_with = "given", skip_serializing_if = "is_default")]
    pub json: Pairs<JsonPath, Matcher<Json>>,
    #[serde(deserialize_with = "given", skip_serializing_if = "is_default")]
    pub body: Option<Matcher<Text>>,
    #[serde(deserialize_with = "given", skip_serializing_if = "is_default")]
    pub stdout: Option<Matcher<Text>>,
    #[serde(deserialize_with = "given", skip_serializing_if = "is_default")]
    pub stderr: Option<Matcher<Text>>,
    /// The longest that the whole reply may take.
    #[serde(deserialize_with = "given", skip_serializing_if = "is_default")]
    pub within: Option<Period>,
}

impl Expect {
    pub(super) fn templates<'a>(&'a self, visit: Visit<'_, 'a>) {
        self.json.keys().for_each(|path| visit(path.template()));
        let values = self.status.iter().chain(&self.exit_code).chain(self.json.values());
        values.for_each(|matcher| matcher.templates(visit));
        let texts = [&self.body, &self.stdout, &self.stderr].into_iter().flatten();
        texts.chain(self.headers.values()).for_each(|matcher| matcher.templates(visit));
    }
}

/// Where a variable's value comes from. With no key, it is the whole body.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Capture {
    #[serde(skip_serializing_if = "is_default")]
    pub json: Option<JsonPath>,
    #[serde(skip_serializing_if = "is_default")]
    pub header: Option<String>,
    /// Keeps the first group, or else the whole match.
    #[serde(skip_serializing_if = "is_default")]
    pub regex: Option<Pattern>,
    /// Masks the value in all output.
    #[serde(skip_serializing_if = "is_default")]
    pub secret: bool,
}

impl Shorthand for Capture {
    fn expand(text: Template) -> Result<Self, String> {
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percent(pub f64);

text_form!(Percent, "A percentage, such as 25%");

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
        let number = number.filter(|number: &f64| number.is_finite() && *number >= 0.0);
        number.map(Self).ok_or_else(|| format!("`{text}` is not a percentage; write one like 25%"))
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.0)
    }
}
