//! What a node can tell about a trial once its share is undone.

use std::{collections::BTreeMap, time::Duration};

use indexmap::IndexMap;
use insitu_model::{Loss, Resources, Token, TrafficCounts};
use serde::{Deserialize, Serialize};

use crate::{Answer, Order};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// By component, for each that has a copy or a proven gate on this node.
    pub traffic: IndexMap<String, TrafficCounts>,
    /// The components with an address at which no gate proved that it answers.
    pub unproven: Vec<String>,
    pub holds: Vec<HoldReport>,
    /// By component, the requests that programs sent through this node's tagging proxies.
    pub proxied: IndexMap<String, u64>,
    pub losses: Vec<TagLoss>,
    /// The components whose idle gates got an untagged write just during one of the test's, which
    /// was stopped for that. The write may have been business.
    pub coincidences: Vec<String>,
    /// The components at whose gates the test's tag kept coming after the test.
    pub never_quiet: Vec<String>,
    /// Components in which test data may remain, and why.
    pub dirty: Vec<(String, String)>,
    /// Why the testers' verdict cannot be trusted, such as a gate or a copy that was lost.
    pub broken: Vec<String>,
    /// What a seal refused that programs can often do without. It may be why they failed.
    pub doubts: Vec<String>,
    /// How branches differ from their live stores, and the errors that copies printed, which may explain a failure.
    pub omissions: Vec<String>,
    /// The trial gave way because the node ran short.
    pub yielded: bool,
    /// A tester was paused or starved for this long, and so may have run into a limit on time.
    pub stalled: Option<Duration>,
    /// The most that each part used, by its position.
    pub peaks: BTreeMap<usize, Resources>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HoldReport {
    pub component: String,
    /// How long business traffic waited.
    pub held: Duration,
    /// The gate ended the test because `max_hold` was near.
    pub expired: bool,
}

/// A request of the test got to this component's gate without its tag.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TagLoss {
    pub at: String,
    pub loss: Loss,
}

impl Evidence {
    pub fn traffic_at(&mut self, component: &str) -> &mut TrafficCounts {
        self.traffic.entry(component.into()).or_default()
    }
}

/// A share that has ended. An agent keeps it on disk while the coordinator is away.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub token: Token,
    /// Of the testers that started, by position.
    pub testers: BTreeMap<usize, Answer>,
    pub evidence: Evidence,
}

impl Report {
    /// Absent for an order that only a running share could carry out.
    pub fn answer(mut self, order: &Order) -> Option<Answer> {
        match order {
            Order::Run { tester, .. } | Order::Collect(tester) => {
                let not_started = || Answer::NotStarted("its agent restarted".into());
                Some(self.testers.remove(tester).unwrap_or_else(not_started))
            }
            Order::Undo { .. } => Some(Answer::Undone(self.evidence.into())),
            _ => None,
        }
    }
}
