//! Runs a trial that writes nothing live, and that a restarted coordinator therefore need not know.

use std::sync::Arc;

use insitu_model::{Outcome, PlannedTest, System, Verdict};
use insitu_trial::{Findings, Machine, Trial};

use super::{
    attempt::enrol, context::RunContext, driver::Driver, undeclared::CallGuard, verdict::STOPPED,
};
use crate::{
    Error,
    registry::{NotNow, Reservation},
};

/// Waits for room first.
pub(super) async fn run(
    context: &RunContext,
    system: Arc<System>,
    position: usize,
    trial: Trial,
    guard: Option<&CallGuard>,
) -> Result<Findings, Error> {
    let reserved = context.live.stop.run_until_cancelled(reserve(context, &trial.test)).await;
    let mut reservation = match reserved.unwrap_or_else(|| Err(STOPPED.into())) {
        Ok(reservation) => reservation,
        Err(why) => {
            return Ok(Findings {
                outcome: Outcome::new(Verdict::Inconc, why),
                ..Findings::default()
            });
        }
    };
    let (enrolment, losses) = enrol(context, position, trial);
    let machine = Machine::start(enrolment.trial.clone(), system.clone());
    let driver = Driver { context, system: &system, position, trial: &enrolment.trial, guard };
    driver.drive(machine, losses, &mut reservation).await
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
