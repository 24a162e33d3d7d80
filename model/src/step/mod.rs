//! The steps of a test.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Template;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    pub http: Option<Http>,
    pub exec: Option<Exec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    pub method: Option<String>,
    pub path: Template,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Exec {
    pub command: Vec<Template>,
    pub files: Vec<PathBuf>,
}

impl Step {
    pub fn writes(&self) -> bool {
        let safe = |method: &String| {
            ["GET", "HEAD", "OPTIONS"].iter().any(|safe| method.eq_ignore_ascii_case(safe))
        };
        !self.http.as_ref().is_some_and(|http| http.method.as_ref().is_none_or(safe))
    }
}
