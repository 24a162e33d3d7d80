use insitu_model::RunId;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An address or a file that the user gave.
    #[error("{0}")]
    Unusable(String),
    #[error("{0} is not empty; restore into a new INSITU_HOME or a new database")]
    NotEmpty(String),
    #[error("there is no run {0}; `insitu runs` lists them")]
    NoSuchRun(RunId),
    #[error("there is no plan of run {run}; plans are kept for the last {kept} runs")]
    NoSuchPlan { run: RunId, kept: i64 },
    /// It may work again, as when a full disk has room.
    #[error("the coordinator's database failed: {}", cause(.0))]
    Database(#[from] sqlx::Error),
    #[error("cannot open the coordinator's database {store}: {cause}")]
    Unopened { store: String, cause: String },
    #[error("the coordinator's database cannot be opened by this version of insitu: {0}")]
    Migration(#[from] sqlx::migrate::MigrateError),
    #[error("a stored value is unreadable: {0}")]
    Json(#[from] serde_json::Error),
    #[error("a stored system is unreadable: {0}")]
    Decode(#[from] prost::DecodeError),
    #[error(transparent)]
    State(#[from] insitu_state::Error),
    #[error("the coordinator is shutting down")]
    Closed,
}

/// Without the line of the database's own source code.
pub(crate) fn cause(error: &sqlx::Error) -> String {
    error.as_database_error().map_or_else(|| error.to_string(), |error| error.message().into())
}
