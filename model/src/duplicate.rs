//! How to start a copy of a component that takes test traffic in its place.

use std::path::PathBuf;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Checker, Component, Needs, Template};

/// Exactly one of `command`, `docker` and `stub` is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Duplicate {
    /// A program that serves on `{{ port }}`. It starts in an empty folder.
    pub command: Vec<Template>,
    pub docker: Option<DockerCopy>,
    /// Canned replies in place of a third party.
    pub stub: Option<Vec<StubReply>>,
    /// The copy's whole environment.
    pub env: IndexMap<String, Template>,
    /// Files and folders that travel to the copy's folder.
    pub files: Vec<PathBuf>,
    /// A program that fills the copy before the test.
    pub seed: Vec<Template>,
    pub needs: Needs,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DockerCopy {
    pub image: Option<String>,
    /// A running container whose image to use.
    pub container: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StubReply {
    pub path: String,
    #[serde(default)]
    pub status: Option<u16>,
}

impl Duplicate {
    /// What a node must be able to do to run this copy.
    pub fn requires(&self) -> Option<&'static str> {
        self.docker.is_some().then_some("docker")
    }

    pub(crate) fn validate(&self, _owner: &Component, checker: &mut Checker) {
        let kinds = [!self.command.is_empty(), self.docker.is_some(), self.stub.is_some()];
        if kinds.into_iter().filter(|&given| given).count() != 1 {
            checker.report(
                "a duplicate is of one kind",
                "give exactly one of `command`, `docker` and `stub`",
            );
        }
    }
}
