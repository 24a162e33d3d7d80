//! Why a request got no reply, sorted by what that shows about the server.

use std::{error::Error as StdError, io, time::Duration};

type Cause = dyn StdError + 'static;

/// No message holds the request's path or headers.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no answer within {0:?}")]
    Late(Duration),
    /// The server's machine refused or reset the connection, or the server closed it unanswered.
    #[error("{0}")]
    Refused(String),
    /// A server answered, but not with HTTP/1 or not with TLS that this client accepts.
    #[error("{0}")]
    Unreadable(String),
    /// The request may not have reached the server's machine.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub(crate) fn caused_by(outermost: &Cause) -> Self {
        let causes = || std::iter::successors(Some(outermost), |&cause| inner(cause));
        let text = match causes().find_map(insitu_tls::explain) {
            Some(explanation) => explanation.words,
            None => causes().last().unwrap_or(outermost).to_string(),
        };
        if causes().any(is_unreadable) {
            Self::Unreadable(text)
        } else if causes().any(is_refusal) {
            Self::Refused(text)
        } else {
            Self::Failed(text)
        }
    }
}

/// The `source` of an `io::Error` skips the error that it wraps.
fn inner(cause: &Cause) -> Option<&Cause> {
    match cause.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|wrapped| wrapped as &Cause),
        None => cause.source(),
    }
}

fn is_unreadable(cause: &Cause) -> bool {
    cause.is::<rustls::Error>() || cause.downcast_ref().is_some_and(hyper::Error::is_parse)
}

fn is_refusal(cause: &Cause) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
    let kind = cause.downcast_ref().map(io::Error::kind);
    // A port forwarder such as Docker's accepts first, and closes if nothing listens behind it.
    let was_closed = |error: &hyper::Error| error.is_incomplete_message() || error.is_canceled();
    matches!(kind, Some(ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof))
        || cause.downcast_ref().is_some_and(was_closed)
}
