//! The verdict of a whole run.

use insitu_model::{Outcome, Plan, Run, Verdict};

use super::confirmation::Confirmation;

pub(super) const STOPPED: &str = "the run was stopped";
pub(super) const ORPHANED: &str = "the process that drove the run ended before the run did";

/// A run passes only if every selected test ran and passed, every change was covered, and its call
/// paths reach their thresholds.
pub(super) fn of_run(
    run: &Run,
    plan: &Plan,
    confirmation: &Confirmation,
    was_stopped: bool,
) -> Outcome {
    let verdicts = || run.results().map(|test| test.outcome.verdict);
    let worst = verdicts().max().unwrap_or_default();
    // A test that fails ends early, so the paths that it then misses are no reason of their own.
    let coverage = run.coverage.as_deref().filter(|_| worst < Verdict::Fail);
    let doubt = if let Some(rejection) = run.decision().filter(|decision| !decision.approved) {
        format!("its plan was {rejection}")
    } else if was_stopped {
        STOPPED.into()
    } else if let Some(down) =
        confirmation.shortfall.as_ref().filter(|_| !confirmation.down.is_empty())
    {
        return Outcome::new(worst.max(Verdict::Fail), down);
    } else if let Some(shortfall) = plan.shortfall(coverage).or(confirmation.shortfall.clone()) {
        shortfall
    } else if worst == Verdict::None {
        return Outcome::new(Verdict::None, "no test checked anything");
    } else if verdicts().any(|verdict| verdict == Verdict::None) {
        "a test checked nothing".into()
    } else {
        return Outcome { verdict: worst, ..Outcome::default() };
    };
    Outcome::new(worst.max(Verdict::Inconc), doubt)
}

#[cfg(test)]
mod tests {
    use Verdict::{Fail, Inconc, Pass};
    use insitu_model::TestResult;

    use super::*;

    fn verdict(tests: &[Verdict], untested: &[&str], was_stopped: bool) -> Verdict {
        let result =
            |&verdict| TestResult { outcome: Outcome::new(verdict, ""), ..TestResult::default() };
        let run = Run { tests: tests.iter().map(result).collect(), ..Run::default() };
        let plan = Plan {
            must_be_tested: untested.iter().map(|&name| name.into()).collect(),
            ..Plan::default()
        };
        of_run(&run, &plan, &Confirmation::default(), was_stopped).verdict
    }

    #[test]
    fn a_run_passes_only_if_nothing_is_missing_and_a_failure_always_shows() {
        assert_eq!(verdict(&[Pass, Pass], &[], false), Pass);
        assert_eq!(verdict(&[], &[], false), Verdict::None);
        assert_eq!(verdict(&[Pass, Verdict::None], &[], false), Inconc);
        assert_eq!(verdict(&[Pass], &["db"], false), Inconc);
        assert_eq!(verdict(&[Pass], &[], true), Inconc);
        assert_eq!(verdict(&[Fail, Inconc], &["db"], true), Fail);
    }
}
