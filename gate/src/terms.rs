//! What a gate is asked to do with a token, and what it reports back.

use std::{ffi::OsString, os::unix::ffi::OsStringExt, path::PathBuf, time::Duration};

use insitu_model::{TrafficCounts, WriteValues};
use insitu_proto::gate as wire;
use serde::{Deserialize, Serialize};

/// Stored in the journal. Version 0.1.0 wrote only some of the fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub system: String,
    pub snapshot: Vec<String>,
    pub restore: Vec<String>,
    pub state: State,
    /// How long the component is declared to go on writing after its last answer.
    pub settle: Duration,
    /// Makes another proxy hold its traffic; returns once that has drained.
    pub hold: Option<Vec<String>>,
    pub release: Option<Vec<String>>,
    /// The commands' working folder, if it exists where the gate runs.
    pub folder: PathBuf,
    /// What the gate learned about one version does not count for the next.
    pub version: Option<String>,
    pub max_hold: Duration,
    /// How much longer the gate may hold while a write of the test is still running.
    pub overtime: Duration,
    /// Other instances, behind other gates, may share the state.
    pub siblings: bool,
    /// Some of those gates have another gates folder.
    pub remote_siblings: bool,
    /// As in [`crate::Routing`]. Test data stays out of the journal.
    #[serde(skip)]
    pub unmarked: Vec<WriteValues>,
}

/// How the gate sees the component's state. One of the two is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub files: Vec<PathBuf>,
    /// Prints a digest.
    pub command: Vec<String>,
}

/// How a lease went.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub traffic: TrafficCounts,
    pub held: Duration,
    /// The gate ended the test before it was asked to revoke.
    pub expired: bool,
    /// Why test data may remain.
    pub dirty: Option<String>,
    /// Why the test's verdict does not count, though no test data is known to remain.
    pub unverified: Option<String>,
}

pub(crate) fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

impl Terms {
    /// Whether every request that can change the state passes this gate.
    pub(crate) fn sees_all_requests(&self) -> bool {
        !self.siblings && self.hold.is_none()
    }

    pub(crate) fn into_wire(self, token: &str) -> wire::Terms {
        let bytes = |path: PathBuf| path.into_os_string().into_vec();
        wire::Terms {
            token: token.to_owned(),
            system: self.system,
            snapshot: self.snapshot,
            restore: self.restore,
            hold: self.hold.unwrap_or_default(),
            release: self.release.unwrap_or_default(),
            folder: bytes(self.folder),
            max_hold_micros: micros(self.max_hold),
            overtime_micros: micros(self.overtime),
            siblings: self.siblings,
            remote_siblings: self.remote_siblings,
            state_files: self.state.files.into_iter().map(bytes).collect(),
            state_command: self.state.command,
            settle_micros: micros(self.settle),
            version: self.version,
            unmarked_json: serde_json::to_vec(&self.unmarked).unwrap_or_default(),
        }
    }
}

impl From<wire::Terms> for Terms {
    fn from(terms: wire::Terms) -> Self {
        let path = |bytes| PathBuf::from(OsString::from_vec(bytes));
        let optional = |command: Vec<String>| (!command.is_empty()).then_some(command);
        Self {
            system: terms.system,
            snapshot: terms.snapshot,
            restore: terms.restore,
            hold: optional(terms.hold),
            release: optional(terms.release),
            folder: path(terms.folder),
            max_hold: Duration::from_micros(terms.max_hold_micros),
            overtime: Duration::from_micros(terms.overtime_micros),
            siblings: terms.siblings,
            remote_siblings: terms.remote_siblings,
            state: State {
                files: terms.state_files.into_iter().map(path).collect(),
                command: terms.state_command,
            },
            settle: Duration::from_micros(terms.settle_micros),
            version: terms.version,
            unmarked: serde_json::from_slice(&terms.unmarked_json).unwrap_or_default(),
        }
    }
}

impl From<Report> for wire::Reply {
    fn from(report: Report) -> Self {
        Self {
            traffic: Some(report.traffic),
            held_micros: micros(report.held),
            expired: report.expired,
            dirty: report.dirty,
            unverified: report.unverified,
            ..Self::default()
        }
    }
}

impl From<wire::Reply> for Report {
    fn from(reply: wire::Reply) -> Self {
        Self {
            traffic: reply.traffic.unwrap_or_default(),
            held: Duration::from_micros(reply.held_micros),
            expired: reply.expired,
            dirty: reply.dirty,
            unverified: reply.unverified,
        }
    }
}
