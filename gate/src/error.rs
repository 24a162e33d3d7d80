//! What can go wrong, and how it crosses the control socket.

use std::{fmt::Display, io};

use insitu_proto::gate::{Failure, failure::Kind};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Another test has the lease or the token, or the gate is shutting down.
    #[error("the gate is busy: {0}")]
    Busy(String),
    /// Requests stayed inside the upstream past their time.
    #[error("the gate could not drain: {0}")]
    NotDrained(String),
    /// An earlier test may have left data behind.
    #[error("the component is marked dirty: {0}")]
    Dirty(String),
    /// `max_hold` leaves no time for what was asked.
    #[error("the hold ran out of time: {0}")]
    Expired(String),
    /// What the gate has seen of the component makes a hold unsafe.
    #[error("{0}")]
    Refused(String),
    /// A snapshot, restore, hold or release command failed or was too slow.
    #[error("{0}")]
    Command(String),
    /// A setting, token or term that cannot work.
    #[error("{0}")]
    Invalid(String),
    /// The gate, or an address, does not answer.
    #[error("{0}")]
    Unreachable(String),
    #[error("the gate runs another version of insitu than its agent; restart it with the same one")]
    OtherVersion,
    /// The operating system refused something.
    #[error("{0}")]
    System(String),
}

impl Error {
    /// For `map_err`: says what was being attempted.
    pub(crate) fn cannot(action: impl Display) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::System(format!("cannot {action}: {cause}"))
    }
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        Self::Unreachable(format!("lost the gate: {}", status.message()))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (kind, detail) = match error {
            Error::Busy(detail) => (Kind::Busy, detail),
            Error::NotDrained(detail) => (Kind::NotDrained, detail),
            Error::Dirty(detail) => (Kind::Dirty, detail),
            Error::Expired(detail) => (Kind::Expired, detail),
            Error::Refused(detail) => (Kind::Refused, detail),
            Error::Command(detail) => (Kind::Command, detail),
            Error::OtherVersion => (Kind::Other, Error::OtherVersion.to_string()),
            Error::Invalid(detail) => (Kind::Invalid, detail),
            Error::Unreachable(detail) | Error::System(detail) => (Kind::Other, detail),
        };
        Self { kind: kind.into(), detail }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let variant = match failure.kind() {
            Kind::Busy => Self::Busy,
            Kind::NotDrained => Self::NotDrained,
            Kind::Dirty => Self::Dirty,
            Kind::Expired => Self::Expired,
            Kind::Refused => Self::Refused,
            Kind::Command => Self::Command,
            Kind::Invalid => Self::Invalid,
            Kind::Other => Self::System,
        };
        variant(failure.detail)
    }
}
