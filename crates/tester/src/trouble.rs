//! Why a step got no reply to judge.

use std::{error::Error, fmt::Display};

use insitu_model::{Invalid, Verdict};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Trouble {
    pub verdict: Verdict,
    pub kind: Kind,
    pub reason: String,
    /// What had come so far, such as a program's output.
    pub transcript: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A request was still unanswered at the deadline.
    Silent,
    /// Listening worked, and no message came. Unlike silence, this is evidence of absence.
    Unheard,
    Other,
}

impl From<Invalid> for Trouble {
    fn from(invalid: Invalid) -> Self {
        Self::error(invalid.cause)
    }
}

impl Trouble {
    fn new(verdict: Verdict, reason: impl Into<String>) -> Self {
        Self { verdict, kind: Kind::Other, reason: reason.into(), transcript: String::new() }
    }

    /// The system is wrong, or out of reach.
    pub fn fail(reason: impl Into<String>) -> Self {
        Self::new(Verdict::Fail, reason)
    }

    /// The test cannot decide.
    pub fn inconc(reason: impl Into<String>) -> Self {
        Self::new(Verdict::Inconc, reason)
    }

    /// The test, or what runs it, is broken.
    pub fn error(reason: impl Into<String>) -> Self {
        Self::new(Verdict::Error, reason)
    }

    /// A connection failed. Libraries keep the telling part of an error in its sources.
    pub fn broken(what: impl Display, error: &(dyn Error + 'static)) -> Self {
        let mut reason = what.to_string();
        for cause in std::iter::successors(Some(error), |&error| error.source()) {
            let cause = cause.to_string();
            if !reason.contains(&cause) {
                reason = format!("{reason}: {cause}");
            }
        }
        Self::fail(reason)
    }

    pub fn of_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    pub fn after(self, transcript: String) -> Self {
        Self { transcript, ..self }
    }
}
