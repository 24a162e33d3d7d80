//! Runs a writing test on copies before it may write live.

use std::sync::Arc;

use insitu_model::{Outcome, PlannedTest, RunEvent, Test, Verdict, tag};
use insitu_trial::{Findings, Trial};

use super::{context::RunContext, undeclared::CallGuard, unstored};
use crate::Error;

pub(super) enum Rehearsed {
    Wholly,
    /// A reply on the copies was wrong at this step, from 1, so later writes were not tried.
    UpTo(usize),
    /// The test ends so.
    Stopped(Box<Findings>),
}

/// The trial is not stored. It writes nothing live, so a restarted coordinator rehearses again.
pub(super) async fn run(
    context: &RunContext,
    position: usize,
    planned: &PlannedTest,
    guard: Option<&CallGuard>,
) -> Result<Rehearsed, Error> {
    let system = Arc::new(context.submission.system.for_rehearsal(&planned.name));
    let test = system.test(&planned.name).ok_or_else(|| context.misfit(&planned.name))?;
    context
        .live
        .publish(RunEvent::Progress { test: position, doing: "rehearsing on copies".into() });
    let token = tag::new_token(&insitu_state::random_token()?, true);
    let files = |role: &_| context.submission.wire.files_of(&planned.name, role);
    let trial = Trial::new(token, planned.clone(), files);
    let mut findings = unstored::run(context, system.clone(), position, trial, guard).await?;
    // A copy may lack data or be a stub, so whether a reply is wrong is for the live run to say.
    let verdict = match findings.outcome.verdict {
        Verdict::Pass | Verdict::None => return Ok(Rehearsed::Wholly),
        Verdict::Fail => match failed_step(test, &findings.outcome) {
            Some(step) if writes_after(test, step) => return Ok(Rehearsed::UpTo(step)),
            Some(_) => return Ok(Rehearsed::Wholly),
            None => Verdict::Inconc,
        },
        other => other,
    };
    let reason = findings.outcome.reason.take().unwrap_or_default();
    let reason = format!("nothing was written live, as its rehearsal went wrong: {reason}");
    let (outcome, marks) = (Outcome::new(verdict, reason), findings.marks);
    Ok(Rehearsed::Stopped(Findings { outcome, marks, ..Findings::default() }.into()))
}

/// Absent unless the test is one plain list of steps, of which a first part can run alone.
fn failed_step(test: &Test, outcome: &Outcome) -> Option<usize> {
    let is_plain = test.parallel.is_empty() && test.parameters.is_empty();
    let place = outcome.failures.first().filter(|_| is_plain)?.step.strip_prefix("step ")?;
    place.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

fn writes_after(test: &Test, step: usize) -> bool {
    let mut writes = false;
    test.steps.iter().skip(step).for_each(|it| it.walk(&mut |step| writes |= step.writes()));
    writes
}
