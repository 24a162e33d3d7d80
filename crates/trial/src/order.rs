//! What the coordinator asks of an agent that has its share, and the answers.

use std::time::Duration;

use insitu_model::{Address, Echo, GateView, Outcome, Verdict};
use serde::{Deserialize, Serialize};

use crate::Evidence;

/// In the order of a trial. A number is the position of a gate, or of a tester among the parts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Compile the test, and register the token at the gates that do not hold.
    Prepare,
    StartCopies,
    /// What gates and copies have seen so far came from copies that were starting.
    ResetCounts,
    /// Answered once the gate has rested from its last hold, and is likely to drain.
    AwaitRest(usize),
    Hold(usize),
    /// Answered once the held component's state has stopped changing.
    Settle(usize),
    /// Answered with the time that the hold leaves for the test.
    Snapshot(usize),
    Run {
        tester: usize,
        time_limit: Option<Duration>,
    },
    /// From a restarted coordinator: answer as for `Run`, but start nothing, now or later.
    Collect(usize),
    /// Stop the testers, for this reason.
    Halt(String),
    Revoke(usize),
    Restore(usize),
    /// Refused if a gate has stopped an untagged request of the test by now.
    CheckGates,
    /// Release the holds, and answer once the test's traffic has been quiet for this long.
    Linger {
        quiet: Duration,
        all_restored: bool,
    },
    /// The one step of a share that has a probe.
    Probe,
    /// Ask these components' gates, if they have any, what they have seen of the token.
    AskGates(Vec<(String, Address)>),
    /// Answered with the evidence.
    Undo {
        /// Every gate of the trial has restored, so none need wait for its siblings.
        all_restored: bool,
        /// Why a tester may still be running elsewhere, and so may outlast this isolation.
        cut_short: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    TimeLeft(Duration),
    Tested(Box<Outcome>),
    /// The tester has not started and never will, for this reason.
    NotStarted(String),
    Undone(Box<Evidence>),
    /// One for each path. An error has the verdict that a step would get for it.
    Probed(Result<Vec<Echo>, Box<Outcome>>),
    /// One for each address, absent where no gate answered.
    Views(Vec<Option<GateView>>),
    /// Also stands for an answer that was lost with its node.
    Refused(Refusal),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RefusalKind {
    /// The test cannot run now.
    Inconclusive,
    /// Another test has one of the gates.
    Busy,
    /// The test system broke.
    Broken,
}

impl Refusal {
    pub fn inconc(reason: impl ToString) -> Self {
        Self { kind: RefusalKind::Inconclusive, reason: reason.to_string() }
    }

    pub fn error(reason: impl ToString) -> Self {
        Self { kind: RefusalKind::Broken, reason: reason.to_string() }
    }

    /// From an agent that does not know the token.
    pub fn unknown_trial(node: &str) -> Self {
        Self::inconc(format!("the agent {node} or the coordinator restarted during the test"))
    }
}

impl From<Refusal> for Outcome {
    fn from(Refusal { kind, reason }: Refusal) -> Self {
        Self::new(
            if kind == RefusalKind::Broken { Verdict::Error } else { Verdict::Inconc },
            reason,
        )
    }
}

impl Answer {
    /// For an answer of another kind than its order calls for.
    pub fn into_refusal(self) -> Refusal {
        match self {
            Self::Refused(refusal) => refusal,
            other => Refusal::error(format!("an agent gave the unexpected answer {other:?}")),
        }
    }
}
