//! A copy that is the live program, started again.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Checker, Component, Template};

/// Without `container`, `unit` or `pid_file`, it is whatever listens at the component's address.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Twin {
    /// The live component's Docker container.
    pub container: Option<String>,
    /// The live component's systemd unit.
    pub unit: Option<String>,
    /// A file with the id of the live process.
    pub pid_file: Option<PathBuf>,
    /// The live command, for a program that overwrites its own.
    #[serde(deserialize_with = "crate::step::command")]
    pub command: Vec<Template>,
    /// Files and folders to copy before it starts, besides the files that the live process has open.
    pub data: Vec<PathBuf>,
    /// The live program reads its code and settings again when they change, so newer files are no other version.
    pub reloads: bool,
    /// The live program waits for a locked SQLite database, so a busy one may be locked while it is copied.
    pub waits_for_locks: bool,
}

impl Twin {
    pub(crate) fn validate(&self, owner: &Component, checker: &mut Checker) {
        let named = [self.container.is_some(), self.unit.is_some(), self.pid_file.is_some()];
        match named.iter().filter(|is_named| **is_named).count() {
            0 if owner.first_address().is_none() => checker.report(
                "the component has no address by which to find its process",
                "write `duplicate: { twin: { pid_file: PATH } }`, or name its `container` or `unit` there",
            ),
            0 | 1 => {}
            _ => checker.report("a twin has one original", "keep one of `container`, `unit` and `pid_file`"),
        }
        if let Some(name) = &self.container {
            checker
                .within("container", |checker| crate::duplicate::check_docker_name(name, checker));
        }
        crate::duplicate::check_arguments("command", &self.command, owner, checker);
    }
}
