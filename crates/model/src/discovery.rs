//! The calls that were seen, beside those that the file declares.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::{Definition, Mark, MarkKind, Sightings, Whereabouts};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Discovery {
    pub calls: Vec<SeenCall>,
    /// Declared by a component that was watched.
    pub never_seen: Vec<Call>,
    /// The components whose own calls could not be watched, or not everywhere.
    pub unwatched: Vec<Unwatched>,
    /// Connections that had closed before their owner was seen.
    pub unattributed: Vec<Unattributed>,
    pub outside: Vec<OutsideCall>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeenCall {
    pub from: String,
    pub to: String,
    pub declared: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub from: String,
    pub to: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unwatched {
    pub component: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unattributed {
    pub to: String,
    pub connections: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutsideCall {
    pub from: String,
    pub address: SocketAddr,
}

impl Discovery {
    pub fn new(system: &Definition, seen: &Sightings) -> Self {
        let mut found = Self::default();
        for (from, to) in &seen.calls {
            let declared = !system.leaves_out(from, to);
            found.calls.push(SeenCall { from: from.clone(), to: to.clone(), declared });
        }
        for (name, component) in &system.components {
            let is_watched = seen.watched.contains(name);
            let reason = match seen.hidden.get(name) {
                Some(reason) => Some(reason.as_str()),
                None if is_watched => None,
                None if Whereabouts::of(name, component, |_| true).can_be_found() => {
                    Some("it is down, or runs where no agent does")
                }
                None => Some(
                    "it has no address: name its `pid_file` or `unit` under `duplicate.twin`, or its \
                     `container` under `watch`",
                ),
            };
            found
                .unwatched
                .extend(reason.map(|it| Unwatched { component: name.clone(), reason: it.into() }));
            let calls = component.dependencies().filter(|to| is_watched && *to != name);
            let missing =
                calls.map(|to| (name.clone(), to.clone())).filter(|it| !seen.calls.contains(it));
            found.never_seen.extend(missing.map(|(from, to)| Call { from, to }));
        }
        for (to, counts) in seen.unowned.iter().filter(|(_, counts)| counts.during > 0) {
            found.unattributed.push(Unattributed { to: to.clone(), connections: counts.during });
        }
        let outside = seen.outside.iter().cloned();
        found.outside.extend(outside.map(|(from, address)| OutsideCall { from, address }));
        found
    }

    pub fn undeclared(&self) -> impl Iterator<Item = &SeenCall> {
        self.calls.iter().filter(|call| !call.declared)
    }
}

impl Sightings {
    /// One for each call that the file leaves out.
    pub fn marks(&self, system: &Definition) -> Vec<Mark> {
        let undeclared =
            self.calls.iter().filter(|(from, to)| system.leaves_out(from, to)).cloned();
        undeclared
            .map(|(component, to)| Mark { component, kind: MarkKind::UndeclaredCall { to } })
            .collect()
    }
}

impl Definition {
    /// Whether both are components, and the one does not declare that it uses the other.
    pub fn leaves_out(&self, from: &str, to: &str) -> bool {
        let caller =
            self.components.get(from).filter(|_| from != to && self.components.contains_key(to));
        caller.is_some_and(|caller| caller.dependencies().all(|it| it != to))
    }
}
