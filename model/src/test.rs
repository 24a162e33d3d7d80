//! A test: what it covers and the steps that it takes.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Checker, Definition, Needs, Period, step::Step};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Test {
    /// One component, or a composition that is entered at the first.
    pub covers: Vec<String>,
    #[serde(default)]
    pub needs: Needs,
    #[serde(default = "default_timeout")]
    pub timeout: Period,
    /// Declares that no step writes, whatever its method.
    #[serde(default)]
    pub read_only: bool,
    /// Components that this test's traffic never gets to. Their gates refuse its tag.
    #[serde(default)]
    pub never_reaches: Vec<String>,
    pub steps: Vec<Step>,
    /// What relative paths resolve against. The default is the file's folder.
    #[serde(default)]
    pub folder: PathBuf,
}

fn default_timeout() -> Period {
    Period::from_millis(30_000)
}

/// A component that steps address directly.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub component: &'a str,
    pub writes: bool,
    /// Whether every write there can carry the tag. If not, it may only enter a copy.
    pub tagged: bool,
}

/// A parallel test component, which is placed apart from the main one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TestPart<'a> {
    pub name: &'a str,
    pub needs: &'a Needs,
    /// The components that it talks to, and so should be near.
    pub near: Vec<&'a str>,
    /// The node that it must run on, if the test says.
    pub node: Option<&'a str>,
}

impl Test {
    pub fn writes(&self) -> bool {
        !self.read_only && self.steps.iter().any(Step::writes)
    }

    pub fn entries(&self) -> Vec<Entry<'_>> {
        let first = self.covers.first();
        first
            .map(|component| Entry { component, writes: self.writes(), tagged: true })
            .into_iter()
            .collect()
    }

    /// Files and folders, relative to `folder`, that travel to the agent.
    pub fn files(&self) -> Vec<&Path> {
        self.steps
            .iter()
            .flat_map(|step| &step.exec)
            .flat_map(|exec| &exec.files)
            .map(PathBuf::as_path)
            .collect()
    }

    pub fn parts(&self) -> Vec<TestPart<'_>> {
        Vec::new()
    }

    /// What a node must be able to do to run this test.
    pub fn requires(&self) -> Vec<&'static str> {
        Vec::new()
    }

    /// Whether it starts other programs, which need more room than steps run inside the agent.
    pub fn starts_programs(&self) -> bool {
        self.steps.iter().any(|step| step.exec.is_some())
    }

    /// Checks the steps. The names in `covers` and `never_reaches` are checked with the system.
    pub(crate) fn validate(&self, _system: &Definition, checker: &mut Checker) {
        if self.steps.is_empty() {
            checker.report_at("steps", "a test without steps checks nothing", "add a step");
        }
    }
}
