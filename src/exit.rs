//! The one place where verdicts and errors become exit codes.

use std::fmt::Display;

use insitu_config::LoadError;
use insitu_model::Verdict;
use tonic::{Code, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Pass = 0,
    Fail = 1,
    BadInput = 2,
    Inconclusive = 3,
    Error = 4,
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Pass => Self::Pass,
            Verdict::Fail => Self::Fail,
            Verdict::None | Verdict::Inconc => Self::Inconclusive,
            Verdict::Error => Self::Error,
        }
    }
}

/// A command that could not do its job.
#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
}

impl Failure {
    pub fn input(message: impl Display) -> Self {
        Self { exit: Exit::BadInput, message: message.to_string() }
    }

    pub fn error(message: impl Display) -> Self {
        Self { exit: Exit::Error, message: message.to_string() }
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::InvalidArgument
            | Code::NotFound
            | Code::FailedPrecondition
            | Code::Unauthenticated
            | Code::PermissionDenied => Self::input(status.message()),
            Code::Unavailable | Code::Aborted => {
                Self::error(format!("cannot reach the coordinator: {}", status.message()))
            }
            _ => Self::error(status.message()),
        }
    }
}

impl From<LoadError> for Failure {
    fn from(error: LoadError) -> Self {
        Self::input(error)
    }
}

impl From<insitu_state::Error> for Failure {
    fn from(error: insitu_state::Error) -> Self {
        Self::error(error)
    }
}

impl From<insitu_coordinator::Error> for Failure {
    fn from(error: insitu_coordinator::Error) -> Self {
        Status::from(error).into()
    }
}

impl From<insitu_store::Error> for Failure {
    fn from(error: insitu_store::Error) -> Self {
        insitu_coordinator::Error::from(error).into()
    }
}

impl From<insitu_agent::Error> for Failure {
    fn from(error: insitu_agent::Error) -> Self {
        match error {
            insitu_agent::Error::Rejected(_) => Self::input(error),
            _ => Self::error(error),
        }
    }
}
