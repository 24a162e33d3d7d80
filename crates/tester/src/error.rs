//! Why a step got no reply to judge.

use std::{error::Error, fmt::Display};

use insitu_model::{Invalid, Verdict};
use insitu_tls::Explanation;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct StepError {
    pub verdict: Verdict,
    pub kind: ErrorKind,
    pub reason: String,
    /// What had come so far, such as a program's output.
    pub transcript: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A request was still unanswered at the deadline.
    Unanswered,
    /// The subscription worked and no message came. Unlike `Unanswered`, this is evidence of
    /// absence.
    NoMessage,
    Peer,
}

impl From<Invalid> for StepError {
    fn from(invalid: Invalid) -> Self {
        Self::error(invalid.cause)
    }
}

impl StepError {
    pub fn new(verdict: Verdict, reason: impl Into<String>) -> Self {
        Self { verdict, kind: ErrorKind::Peer, reason: reason.into(), transcript: String::new() }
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

    /// A connection failed. The message includes the error's sources, which name the cause.
    pub fn broken(what: impl Display, error: &(dyn Error + 'static)) -> Self {
        let mut reason = what.to_string();
        for cause in std::iter::successors(Some(error), |&error| error.source()) {
            if let Some(Explanation { words, is_own_limit }) = insitu_tls::explain(cause) {
                let verdict = if is_own_limit { Verdict::Inconc } else { Verdict::Fail };
                return Self::new(verdict, format!("{what}: {words}"));
            }
            let cause = cause.to_string();
            if !reason.contains(&cause) {
                reason = format!("{reason}: {cause}");
            }
        }
        Self::fail(reason)
    }

    pub fn of_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub fn after(self, transcript: String) -> Self {
        Self { transcript, ..self }
    }
}
