use std::{io, net::SocketAddr, time::Duration};

use insitu_store::Error as StoreError;
use tokio::time::{Instant, sleep};
use tonic::Status;

const RETRY_EVERY: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    BadRequest(String),
    #[error("{0}")]
    NotFound(String),
    /// The request is sound, but not in the present state.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Forbidden(String),
    #[error(transparent)]
    Plan(#[from] insitu_planner::Error),
    #[error("there is no trigger {0}")]
    NoSuchTrigger(u64),
    #[error("trigger {0} had this Idempotency-Key with another body; use a new key")]
    KeyReused(u64),
    #[error("{0} triggers are waiting; try again later")]
    QueueFull(usize),
    #[error("cannot listen on {address}: {source}")]
    Listen { address: SocketAddr, source: io::Error },
    #[error("the coordinator's credentials are unusable: {0}")]
    Credentials(String),
    #[error(transparent)]
    Certificate(#[from] insitu_proto::tls::FileError),
    #[error(transparent)]
    Agent(#[from] AgentError),
    #[error(transparent)]
    State(#[from] insitu_state::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("a stored value is unreadable: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the gRPC services cannot be described: {0}")]
    Reflection(#[from] tonic_reflection::server::Error),
    #[error("a task of the coordinator broke: {0}")]
    Task(#[from] tokio::task::JoinError),
    #[error("the coordinator cannot start its threads: {0}")]
    Threads(io::Error),
}

/// Why an agent did not do what it was asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AgentError {
    #[error("the node {0} was lost: its agent fell silent or restarted")]
    Lost(String),
    #[error("its agent is silent")]
    Silent,
    #[error("connection refused")]
    ConnectionRefused,
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub(crate) fn is_store_outage(&self) -> bool {
        matches!(self, Self::Store(StoreError::Database(_)))
    }
}

/// Tries again while the database fails, for up to `patience`. `on_failure` gets each error.
pub(crate) async fn despite_outage<T, F: Future<Output = Result<T, Error>>>(
    patience: Duration,
    on_failure: impl Fn(&Error, Duration),
    work: impl Fn() -> F,
) -> Result<T, Error> {
    let began = Instant::now();
    loop {
        match work().await {
            Err(error) if error.is_store_outage() && began.elapsed() < patience => {
                on_failure(&error, began.elapsed());
                sleep(RETRY_EVERY).await;
            }
            outcome => return outcome,
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::BadRequest(_)
            | Error::Certificate(_)
            | Error::Plan(_)
            | Error::KeyReused(_)
            | Error::Store(StoreError::Unusable(_)) => Self::invalid_argument(message),
            Error::Forbidden(_) => Self::permission_denied(message),
            Error::Conflict(_) | Error::Store(StoreError::NotEmpty(_)) => {
                Self::failed_precondition(message)
            }
            Error::NotFound(_)
            | Error::NoSuchTrigger(_)
            | Error::Store(StoreError::NoSuchRun(_) | StoreError::NoSuchPlan { .. }) => {
                Self::not_found(message)
            }
            Error::QueueFull(_) | Error::Store(StoreError::Closed) => Self::unavailable(message),
            _ => Self::internal(message),
        }
    }
}
