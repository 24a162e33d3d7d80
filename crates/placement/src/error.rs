/// Why a problem has no answer. Running out of room is not among the causes: those testers stay unplaced.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The text is not JSON or YAML of the right shape.
    #[error("{}", located(.0))]
    Syntax(insitu_config::yaml::Error),
    /// The problem contradicts itself or passes a limit.
    #[error("{place}: {cause}")]
    Invalid { place: String, cause: String },
    /// The integer programming back end refused the model or failed on it.
    #[error("the milp solver failed: {0}")]
    Milp(String),
    /// An assignment failed the independent check. From [`crate::solve`], this is a bug in the solver.
    #[error("the placement failed its check: {0}")]
    Rejected(String),
}

fn located(error: &insitu_config::yaml::Error) -> String {
    let place = error.position.map(|at| format!("line {}, column {}: ", at.line, at.column));
    format!("{}{error}", place.unwrap_or_default())
}

impl Error {
    pub(crate) fn invalid(place: impl Into<String>, cause: impl Into<String>) -> Self {
        Self::Invalid { place: place.into(), cause: cause.into() }
    }
}
