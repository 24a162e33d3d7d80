//! The `block` key of a component, and its checks.

use std::{path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Address, Checker, Component, Definition, Period};

const MAX_HOLD: Duration = Duration::from_secs(10 * 60);
const DEFAULT_HOLD: Period = Period::from_millis(2000);
const OVERTIME: Duration = Duration::from_secs(8);

/// Holds business traffic at the gate while a test runs, and puts the state back afterwards.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Block {
    /// Confirms that nothing but requests through the gate changes the component's state.
    #[serde(default)]
    pub sole_writer: bool,
    /// Saves the state. The gate runs it.
    #[serde(deserialize_with = "crate::step::command")]
    pub snapshot: Vec<String>,
    /// Puts the saved state back. The gate runs it.
    #[serde(deserialize_with = "crate::step::command")]
    pub restore: Vec<String>,
    /// How the gate sees the state. Without it the component is not blocked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<BlockState>,
    /// How long the component may go on writing after its last answer. The gate waits at least this
    /// long, and longer if it sees later writes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settle: Option<Period>,
    /// Makes your own proxy hold and drain business traffic.
    #[serde(default)]
    pub hold: Option<Vec<String>>,
    /// Makes your own proxy let business traffic through again.
    #[serde(default)]
    pub release: Option<Vec<String>>,
    /// The longest that a business request waits, drain and restore included. Without it a hold is
    /// planned for 2s, and takes up to 8s more if a write of the test is still running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_hold: Option<Period>,
}

/// Everything that the restore puts back. Give one of the two keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BlockState {
    /// Files and directories, compared by content.
    pub files: Vec<PathBuf>,
    /// Prints a digest of the state. The gate runs it often.
    #[serde(deserialize_with = "crate::step::command")]
    pub command: Vec<String>,
}

impl Block {
    /// The time that the phases of a hold share.
    pub fn planned_hold(&self) -> Period {
        self.max_hold.unwrap_or(DEFAULT_HOLD)
    }

    /// How much longer business may wait for a test's write, which would else land after the restore.
    /// Gates of several instances have no way to agree on it.
    pub fn overtime(&self, instances: usize) -> Duration {
        if self.max_hold.is_none() && instances <= 1 { OVERTIME } else { Duration::ZERO }
    }

    /// Every command that the gate may run.
    pub fn commands_mut(&mut self) -> impl Iterator<Item = &mut Vec<String>> {
        let state = self.state.as_mut().map(|state| &mut state.command);
        let optional = [self.hold.as_mut(), self.release.as_mut(), state];
        [&mut self.snapshot, &mut self.restore].into_iter().chain(optional.into_iter().flatten())
    }

    pub(crate) fn validate(&self, checker: &mut Checker) {
        let state_command = self.state.as_ref().map(|state| &state.command);
        let commands = [
            ("snapshot", Some(&self.snapshot)),
            ("restore", Some(&self.restore)),
            ("hold", self.hold.as_ref()),
            ("release", self.release.as_ref()),
            ("state", state_command.filter(|command| !command.is_empty())),
        ];
        for (key, command) in commands {
            let Some(command) = command else { continue };
            if command.is_empty() {
                let remedy = "write it as [program, argument, …]";
                checker.report_at(key, format!("`{key}` names no program"), remedy);
            } else if command.iter().any(|word| word.contains("{{") && word.contains("secret.")) {
                let cause =
                    "the gate writes this command to its journal, so it cannot hold a secret";
                let remedy = "have the program read it from the gate's environment";
                checker.report_at(key, cause, remedy);
            }
        }
        if self.state.as_ref().is_some_and(|it| it.files.is_empty() == it.command.is_empty()) {
            let remedy = "give exactly one of `files` and `command`";
            checker.report_at("state", "the gate sees the state in one way", remedy);
        }
        if self.hold.is_some() != self.release.is_some() {
            checker.report("`hold` and `release` go together", "give both or neither");
        }
        if self.planned_hold().is_zero() {
            checker.report_at("max_hold", "no test fits in a hold of no time", "write one like 2s");
        } else if self.settle.is_some_and(|settle| *settle * 2 >= *self.planned_hold()) {
            let cause = "the gate waits this long twice in each hold, which leaves no time to test";
            checker.report_at("settle", cause, "raise `max_hold` to four times `settle`");
        }
    }

    /// For `insitu check`. A system that breaks these rules still loads, and the planner refuses to
    /// block the component.
    pub(crate) fn validate_strictly(&self, name: &str, system: &Definition, checker: &mut Checker) {
        if self.holds_too_long() {
            checker.report_at("max_hold", "a gate holds for at most 10 minutes", "use 10m or less");
        }
        if let Some((store, alias)) = system.store_alias(name) {
            let cause = format!(
                "`{store}` and `{alias}` have one address, so a restore of `{name}` would undo what \
                 others write to `{alias}`"
            );
            let remedy = "list the store once; if others use it, give this component a \
                          `duplicate` in place of `block`";
            checker.report(cause, remedy);
        }
    }

    pub fn holds_too_long(&self) -> bool {
        *self.planned_hold() > MAX_HOLD
    }
}

impl Definition {
    /// One of the component's stores, and a second name for it that another component uses.
    pub fn store_alias(&self, component: &str) -> Option<(&str, &str)> {
        let is_used_by_others = |store: &String| {
            let mut others = self.components.iter().filter(|(name, _)| *name != component);
            others.any(|(_, other)| other.dependencies().any(|used| used == store))
        };
        self.components.get(component)?.stores.iter().find_map(|store| {
            let own = self.components.get(store)?;
            let (alias, _) = self.components.iter().find(|&(name, other)| {
                name != store && share_an_address(own, other) && is_used_by_others(name)
            })?;
            Some((store.as_str(), alias.as_str()))
        })
    }
}

fn share_an_address(a: &Component, b: &Component) -> bool {
    fn places(component: &Component) -> impl Iterator<Item = (Option<&str>, &Address)> {
        let others = component.also_at.iter().map(|address| (component.node.as_deref(), address));
        component.instances().chain(others)
    }
    places(a).any(|a| places(b).any(|b| is_one_store(a, b)))
}

/// The scheme is left out, as `tcp` and `postgres` reach the same server. So does an address
/// without a database name reach every database there.
fn is_one_store(
    (node_a, a): (Option<&str>, &Address),
    (node_b, b): (Option<&str>, &Address),
) -> bool {
    let same_host = if a.is_loopback() && b.is_loopback() {
        node_a.zip(node_b).is_none_or(|(a, b)| a == b)
    } else {
        a.host().trim_end_matches('.') == b.host().trim_end_matches('.')
    };
    let paths = [a.base_path(), b.base_path()];
    same_host && a.port() == b.port() && (paths[0] == paths[1] || paths.contains(&""))
}
