//! Adds the tests of a system's models, and tells the user what they leave out.

use insitu_config::{LoadError, Sources};
use insitu_generate::Completed;
use insitu_model::{Checker, Problem, System};

use crate::report;

/// Also returns whether each transition and purpose has a test.
pub fn complete(system: System, sources: &Sources) -> Result<(System, bool), LoadError> {
    let (system, gaps) = with_gaps(system, sources)?;
    let is_covered = gaps.is_empty();
    warn(gaps, sources);
    Ok((system, is_covered))
}

/// Leaves it to the caller to report the transitions and purposes that have no test.
pub fn with_gaps(system: System, sources: &Sources) -> Result<(System, Vec<Problem>), LoadError> {
    let Completed { system, gaps, outdated } =
        insitu_generate::complete(system).map_err(|problems| sources.error(problems))?;
    warn(outdated, sources);
    Ok((system, gaps))
}

pub fn warn(mut problems: Vec<Problem>, sources: &Sources) {
    let more = problems.len().saturating_sub(Checker::MAX_SHOWN);
    problems.truncate(Checker::MAX_SHOWN);
    sources.locate(problems).iter().for_each(|fault| report::warn(&format!("{fault}\n")));
    if more > 0 {
        report::warn(&format!("and {more} more, which `insitu generate COMPONENT --json` lists"));
    }
}
