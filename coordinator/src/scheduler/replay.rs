//! Plays recorded requests on copies, for their replies. They hold production's values, so nothing is stored.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use insitu_model::{Outcome, PlannedTest, Run, RunId, Verdict, tag};
use insitu_trial::Trial;

use super::{
    context::{RunContext, Services},
    live::LiveRun,
    submission::Submission,
    unstored,
};
use crate::Error;

/// One outcome for each of the selected tests. Dropping this undoes the trials.
pub(super) async fn replay(
    services: Arc<Services>,
    submission: Submission,
) -> Result<Vec<Outcome>, Error> {
    let (plan, _) = services.planner.plan(&submission).await?;
    if let Some(obstacle) = plan.why_not_on_copies() {
        return Err(Error::Conflict(obstacle));
    }
    // No stored run has a negative id.
    let id = RunId(
        -i64::from_str_radix(&format!("{:.15}", insitu_state::random_token()?), 16).unwrap_or(1),
    );
    let live = Arc::new(LiveRun::new(Run { id, ..submission.blank_run(&plan) }));
    let context =
        Erasing(Arc::new(RunContext::new(services, submission, live, Default::default())));
    let play = |name: &String| {
        let found = plan.tests.iter().position(|test| test.name == *name);
        play(context.0.clone(), found.map(|position| (position, plan.tests[position].clone())))
    };
    let plays: Vec<_> = context.0.submission.selection.tests.iter().map(play).collect();
    stream::iter(plays).buffered(4).try_collect().await
}

async fn play(
    context: Arc<RunContext>,
    planned: Option<(usize, PlannedTest)>,
) -> Result<Outcome, Error> {
    let Some((position, test)) = planned else {
        return Ok(Outcome::new(Verdict::Inconc, "it was not planned"));
    };
    let token = tag::new_token(&insitu_state::random_token()?, true);
    let files = |role: &_| context.submission.wire.files_of(&test.name, role);
    let trial = Trial { keeps_replies: true, ..Trial::new(token, test.clone(), files) };
    let system = context.submission.system.clone();
    Ok(unstored::run(&context, system, position, trial, None).await?.outcome)
}

/// Has what was copied from live stores erased, also if the client hangs up.
struct Erasing(Arc<RunContext>);

impl Drop for Erasing {
    fn drop(&mut self) {
        let context = self.0.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                context.branch_nodes.erase(&context.services.registry, context.live.id).await
            });
        }
    }
}
