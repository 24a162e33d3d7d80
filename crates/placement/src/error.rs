use crate::{MAX_CAPACITY, MAX_PROFIT, model::COMPLETE_PAIRS};

/// Why a problem has no answer. Running out of room is not among the causes: those testers stay unplaced.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The text is not JSON or YAML of the right shape.
    #[error("{}", located(.0))]
    Syntax(insitu_config::yaml::Error),
    /// The problem contradicts itself or passes a limit.
    #[error("{place}: {cause}")]
    Invalid { place: String, cause: Violation },
    /// The integer programming back end refused the model or failed on it.
    #[error("the milp solver failed: {0}")]
    Milp(String),
    /// An assignment failed the independent check. From [`crate::solve`], this is a bug in the solver.
    #[error("the placement failed its check: {0}")]
    Rejected(String),
}

/// What is wrong with one part of a problem.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("there are {count}; the limit is {limit}")]
    TooMany { count: usize, limit: usize },
    #[error(
        "the milp solver takes at most {COMPLETE_PAIRS} (tester, node) pairs; use the search solver"
    )]
    TooLargeForMilp,
    #[error("{rows} rows for {nodes} nodes")]
    RowCount { rows: usize, nodes: usize },
    #[error("{amounts} amounts for {resources} resources")]
    AmountCount { amounts: usize, resources: usize },
    #[error("there is no node {node} among {nodes}")]
    NodeOutOfRange { node: usize, nodes: usize },
    #[error("node {0} has two options")]
    RepeatedOption(usize),
    #[error("the capacity {0} is above {MAX_CAPACITY}; leave it out to mean unlimited")]
    CapacityTooLarge(u64),
    #[error("the profit {0} is not between -{MAX_PROFIT} and {MAX_PROFIT}")]
    ProfitOutOfRange(i64),
    #[error("its distances could take its profit below -{MAX_PROFIT}; shorten the links")]
    LinksTooLong,
    #[error("{first} already has the name {name:?}")]
    RepeatedName { first: String, name: String },
    #[error("{0:?} is not listed under `nodes`")]
    UnknownNode(String),
    #[error("no node has a capacity for {0:?}")]
    UnknownResource(String),
    #[error("no node lists {written:?}; did you mean {meant:?}?")]
    MisspeltResource { written: String, meant: String },
    #[error("{0:?} has `options`, which take the place of `needs`, `targets` and `forbidden`")]
    OptionsBesideNeeds(String),
}

fn located(error: &insitu_config::yaml::Error) -> String {
    let path = if error.path.is_empty() { String::new() } else { format!("{}: ", error.path) };
    let line = error.position.map(|at| format!("line {}, column {}: ", at.line, at.column));
    format!("{path}{}{error}", line.unwrap_or_default())
}

impl Violation {
    pub(crate) fn at(self, place: impl Into<String>) -> Error {
        Error::Invalid { place: place.into(), cause: self }
    }
}

/// Converts or checks each item, and names the position of the first that fails.
pub(crate) fn each<T, U>(
    list: &str,
    items: &[T],
    convert: impl Fn(&T) -> Result<U, Violation>,
) -> Result<Vec<U>, Error> {
    let placed =
        |(index, item)| convert(item).map_err(|cause| cause.at(format!("{list}[{index}]")));
    items.iter().enumerate().map(placed).collect()
}
