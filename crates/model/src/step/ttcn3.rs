//! The `ttcn3` step.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Json, Pairs, Protocol, ReplyKind, TemplateVisitor, is_default};
use crate::Checker;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ttcn3 {
    /// Modules and test ports, or folders of them. They travel to the agent.
    pub files: Vec<PathBuf>,
    /// `Module.test_case` or `Module.control`. The default is every test case without parameters.
    #[serde(skip_serializing_if = "is_default")]
    pub execute: Vec<String>,
    /// Module parameters, by `name` or `Module.name`.
    #[serde(skip_serializing_if = "is_default")]
    pub parameters: Pairs<String, Json>,
}

impl Ttcn3 {
    /// The key of the step, and the ability of a node that has Titan.
    pub const NAME: &str = "ttcn3";
    /// The variables that only this kind of step has.
    pub const VARIABLES: [&str; 3] = ["address", "host", "port"];

    pub fn is_identifier(name: &str) -> bool {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    }
}

impl Protocol for Ttcn3 {
    fn access(&self) -> Access {
        Access::TaggedWrite
    }

    fn reply(&self) -> ReplyKind {
        ReplyKind::ProgramCases
    }

    fn templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>) {
        self.parameters.values().for_each(|json| json.templates(visit));
    }

    fn validate(&self, checker: &mut Checker) {
        if self.files.is_empty() {
            checker.report_at(
                "files",
                "this names no module",
                "list the .ttcn files under `files`",
            );
        }
        let is_qualified = |name: &str| {
            name.split_once('.').is_some_and(|(module, name)| {
                Self::is_identifier(module) && Self::is_identifier(name)
            })
        };
        for name in self.execute.iter().filter(|name| !is_qualified(name)) {
            checker.report_at(
                "execute",
                format!("{name:?} names no test case"),
                "write Module.test_case or Module.control",
            );
        }
        for name in
            self.parameters.keys().filter(|name| !Self::is_identifier(name) && !is_qualified(name))
        {
            checker.report_at(
                "parameters",
                format!("{name:?} cannot name a module parameter"),
                "write name or Module.name",
            );
        }
    }

    fn files(&self) -> Vec<&Path> {
        self.files.iter().map(PathBuf::as_path).collect()
    }

    fn variables(&self) -> &'static [&'static str] {
        &Self::VARIABLES
    }
}

impl fmt::Display for Ttcn3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAME)?;
        self.files.iter().try_for_each(|file| write!(f, " {}", file.display()))
    }
}
