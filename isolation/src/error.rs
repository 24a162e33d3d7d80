use std::{fmt::Display, io};

use insitu_model::{Address, SealKind, Verdict};
use insitu_trial::{Refusal, RefusalKind};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "no gate of `{component}` answers at {address}: {detail}; run `insitu gate {component}` \
         there, with the same INSITU_HOME as the agent"
    )]
    NoGate { component: String, address: Box<Address>, detail: String },
    #[error("at `{component}`, {source}")]
    Gate { component: String, source: insitu_gate::Error },
    #[error("this test holds no gate at {0}")]
    NotHeld(Box<Address>),
    #[error(
        "the copy of `{component}` is refused: {setting} names {address}, the live address of \
         `{live}`; use {{{{ port }}}} for the copy itself and {{{{ address.NAME }}}} for what it calls"
    )]
    NamesLiveAddress { component: String, setting: String, live: String, address: Box<Address> },
    #[error("the copy of `{component}` cannot start: {cause}")]
    CannotStart { component: String, cause: String },
    #[error("{refused}. It did not start: {cause}")]
    Sealed { refused: String, cause: String },
    #[error("this node {}", SealKind::remedy(.0).unwrap_or_default())]
    NoSeal(&'static str),
    #[error("`{component}` can have no twin: {source}")]
    NoTwin { component: String, source: crate::copy::TwinError },
    #[error("`{component}` cannot be branched now: {cause}")]
    StoreBusy { component: String, cause: String },
    #[error(transparent)]
    Docker(#[from] crate::docker::DockerError),
    #[error("the test's isolation has been undone")]
    Undone,
    #[error("cannot {action}: {source}")]
    System { action: String, source: io::Error },
}

impl Error {
    /// `inconc` when the test could not be isolated, `error` when the means of isolation broke.
    pub fn verdict(&self) -> Verdict {
        use insitu_gate::Error::{
            Busy, Dirty, Expired, NotDrained, OtherVersion, Refused, Unreachable,
        };
        match self {
            Self::Gate {
                source:
                    Busy(_) | NotDrained(_) | Dirty(_) | Expired(_) | OtherVersion | Refused(_)
                    | Unreachable(_),
                ..
            }
            | Self::NoGate { .. }
            | Self::NamesLiveAddress { .. }
            | Self::Sealed { .. }
            | Self::NoSeal(_)
            | Self::NoTwin { .. }
            | Self::StoreBusy { .. }
            | Self::Undone => Verdict::Inconc,
            Self::Gate { .. }
            | Self::NotHeld(_)
            | Self::CannotStart { .. }
            | Self::Docker(_)
            | Self::System { .. } => Verdict::Error,
        }
    }

    pub(crate) fn cannot(action: impl Display) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::System { action: action.to_string(), source }
    }

    pub(crate) fn gate(component: &str) -> impl FnOnce(insitu_gate::Error) -> Self {
        move |source| Self::Gate { component: component.to_owned(), source }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Gate { source: insitu_gate::Error::Busy(_), .. } => RefusalKind::Busy,
            other if other.verdict() == Verdict::Error => RefusalKind::Broken,
            _ => RefusalKind::Inconclusive,
        };
        Self { kind, reason: error.to_string() }
    }
}
