//! The stored value of a trial. Agents' rights and a restarted coordinator's knowledge derive from it.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use insitu_model::{GateUse, Part, PlannedTest, Role, Route, TestFile, Token};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub token: Token,
    /// Where its parts run and how its gates route it. After a move this differs from the run's plan.
    pub test: PlannedTest,
    /// By the position of the part. Parts without files are left out.
    pub files: BTreeMap<usize, Vec<TestFile>>,
    /// The test ends after this many steps, as its rehearsal got no further.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_step: Option<usize>,
    /// It plays recorded requests on copies, and its outcome has their replies. It is never stored.
    #[serde(skip)]
    pub keeps_replies: bool,
}

impl Trial {
    pub fn new(token: Token, test: PlannedTest, files_of: impl Fn(&Role) -> Vec<TestFile>) -> Self {
        let files = test.parts.iter().map(|part| files_of(&part.role)).enumerate();
        let files = files.filter(|(_, files)| !files.is_empty()).collect();
        Self { token, files, test, last_step: None, keeps_replies: false }
    }

    /// The nodes that run a part or drive a gate.
    pub fn nodes(&self) -> IndexSet<&str> {
        let of_parts = self.test.parts.iter().map(|part| part.node.as_str());
        of_parts.chain(self.test.gates.iter().map(|gate| gate.node.as_str())).collect()
    }

    pub fn runs_on(&self, part: usize, node: &str) -> bool {
        self.test.parts.get(part).is_some_and(|part| part.node == node)
    }

    pub fn may_download(&self, node: &str, hash: &str) -> bool {
        let own = self.files.iter().filter(|(part, _)| self.runs_on(**part, node));
        own.flat_map(|(_, files)| files).any(|file| file.hash == hash)
    }

    /// With their positions among the parts.
    pub fn testers(&self) -> impl Iterator<Item = (usize, &Part)> {
        self.test.parts.iter().enumerate().filter(|(_, part)| !matches!(part.role, Role::Copy(_)))
    }

    /// Each with its position among the parts, and the component that it is a copy of.
    pub fn copies(&self) -> impl Iterator<Item = (usize, &str, &Part)> {
        self.test.parts.iter().enumerate().filter_map(|(position, part)| match &part.role {
            Role::Copy(name) => Some((position, name.as_str(), part)),
            _ => None,
        })
    }

    /// The gates that hold business traffic, callers first, with their positions among all gates.
    pub fn holds(&self) -> impl Iterator<Item = (usize, &GateUse)> {
        self.test.gates.iter().enumerate().filter(|(_, gate)| gate.role == Route::Admit)
    }

    /// Whether it holds traffic, or has parts that talk through the coordinator.
    pub fn needs_coordinator(&self) -> bool {
        (self.test.parts.len() > 1 && self.nodes().len() > 1)
            || self.testers().nth(1).is_some()
            || self.holds().next().is_some()
    }
}
