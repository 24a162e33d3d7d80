//! The parts of a `multipart/form-data` body.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use super::{Json, Pairs, Short, Shorthand, TemplateVisitor, is_default};
use crate::{Checker, Invalid, Template};

/// Each name has a part or a list of parts.
pub type Multipart = Pairs<String, Vec<Short<FormPart>>>;

/// Exactly one of `text`, `json` and `file` is given.
#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FormPart {
    pub text: Option<Template>,
    pub json: Option<Json>,
    /// It travels to the agent.
    pub file: Option<PathBuf>,
    /// The default is the name of `file`.
    pub filename: Option<Template>,
    #[serde(rename = "type")]
    pub content_type: Option<String>,
}

impl Shorthand for FormPart {
    const AS_TYPED: bool = true;

    fn expand(text: Template) -> Result<Self, Invalid> {
        Ok(Self { text: Some(text), ..Self::default() })
    }
}

impl FormPart {
    pub(super) fn templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>) {
        self.text.iter().chain(&self.filename).for_each(&mut *visit);
        self.json.iter().for_each(|json| json.templates(visit));
    }

    pub(super) fn validate(&self, checker: &mut Checker) {
        let contents = [self.text.is_some(), self.json.is_some(), self.file.is_some()];
        if contents.into_iter().filter(|&given| given).count() != 1 {
            checker.report("a part has one content", "give one of `text`, `json` and `file`");
        }
        if self.content_type.as_ref().is_some_and(|name| name.contains(char::is_control)) {
            checker.report_at("type", "this is not a media type", "write one like image/png");
        }
    }
}
