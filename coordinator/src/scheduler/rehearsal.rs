//! Runs a writing test on copies before it may write live.

use std::sync::Arc;

use insitu_model::{Outcome, PlannedTest, RunEvent, Test, Verdict, tag};
use insitu_trial::{Findings, Machine, Trial};

use super::{
    attempt::enrol, context::RunContext, driver::Driver, undeclared::CallGuard, verdict::STOPPED,
};
use crate::{
    Error,
    registry::{NotNow, Reservation},
};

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
    let reserved = context.live.stop.run_until_cancelled(reserve(context, planned)).await;
    let mut findings = match reserved.unwrap_or_else(|| Err(STOPPED.into())) {
        Ok(mut reservation) => {
            let doing = "rehearsing on copies".into();
            context.live.publish(RunEvent::Progress { test: position, doing });
            let token = tag::new_token(&insitu_state::random_token()?, true);
            let files = |role: &_| context.submission.wire.files_of(&planned.name, role);
            let (enrolment, losses) =
                enrol(context, position, Trial::new(token, planned.clone(), files));
            let machine = Machine::start(enrolment.trial.clone(), system.clone());
            let driver =
                Driver { context, system: &system, position, trial: &enrolment.trial, guard };
            driver.drive(machine, losses, &mut reservation).await?
        }
        Err(why) => Findings { outcome: Outcome::new(Verdict::Inconc, why), ..Findings::default() },
    };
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

async fn reserve(context: &RunContext, test: &PlannedTest) -> Result<Reservation, String> {
    let registry = &context.services.registry;
    let mut releases = registry.releases();
    loop {
        releases.mark_unchanged();
        match registry.reserve(&context.submission.system, test) {
            Ok(reservation) => return Ok(reservation),
            Err(NotNow::Unavailable(why)) => return Err(why),
            Err(NotNow::Busy) => releases.changed().await.map_err(|_| STOPPED)?,
        }
    }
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
